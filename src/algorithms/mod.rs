//! The algorithms, in the paper's notation. None knows of manifests, jobs or files.

pub mod behavior;
pub mod collect;
pub mod decompose;
pub mod distances;
pub mod dynamics;
pub mod empirical;
pub mod estimators;
pub mod evidence;
pub mod fit;
pub mod lookup;
pub mod marginal;
pub mod oracle;
pub mod returns;
mod ridge;
mod scaling;
pub mod tabular_weights;
pub mod td3;
pub mod trainer;
