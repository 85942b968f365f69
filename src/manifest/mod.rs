//! From YAML to typed stages and instances. This reads the manifest's files and touches nothing else.
//!
//! `expanded` takes the steps in turn: `definitions` merges the files, `outline` finds each stage's kind and
//! inputs, `shape` joins their axes, and `instances` gives each point its checked parameters.

mod axes;
mod axis_definitions;
mod definitions;
mod error;
mod expanded;
mod files;
mod filter;
mod input_outline;
mod instances;
mod node;
mod outline;
mod overrides;
mod parameters;
mod points;
mod references;
pub mod resources;
mod schema;
mod setup;
mod shape;
mod stage;
mod yaml;

pub use axes::{Axis, label_text};
pub use definitions::Document;
pub use error::Error;
pub use expanded::{LoadOptions, Manifest, instance_name};
pub use filter::Filter;
pub use parameters::describe;
pub use points::Point;
pub use resources::Resources;
pub use schema::json_schema;
pub use stage::{Instance, InstanceId, Link, Origin, Row, Setup, Stage, StageId};
