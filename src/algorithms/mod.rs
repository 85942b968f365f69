//! The algorithms, one to a file and in the paper's notation. None knows of manifests or the cache.

pub mod brm;
pub mod collect;
mod dataset;
pub mod decompose;
pub mod dynamics;
mod fit;
pub mod fqe;
pub mod kernel;
pub mod mc;
pub mod oracle;
pub mod replay;
mod scaling;
pub mod stable_fqe;
pub mod stacked;
pub mod td3;

pub use dataset::Dataset;
pub use fit::{Estimator, Loss, Settings, draw_batch, initial_weights};

/// Reports that so much of a total is done. An error asks the algorithm to stop.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) -> anyhow::Result<()> + Sync);
