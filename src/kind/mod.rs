//! What a kind of stage implements. The engine and the stages know of each other only through this module.

mod definition;
mod inputs;
mod job;
mod registration;
mod signature;

pub use definition::{Cost, Kind, Refusal, Together};
pub use inputs::{Artifact, Background, Input, Inputs, Labels, Remark, StoredFile};
pub use job::{Environment, Functions, Host, Interrupted, Job, Shared};
pub use registration::{Params, Registration, Work, schema_of};
pub use signature::{ANY, Gathers, Output, Place, Products, Role, Signature};

pub use crate::facts::Facts;
