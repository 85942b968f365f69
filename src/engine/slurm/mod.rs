//! Carries out orders on a Slurm cluster.
//!
//! A live driver sends ready jobs as arrays. Each task of an array is a worker with a batch of jobs, which publishes
//! into the shared store and leaves a verdict. The store decides success, and Slurm only explains failure.

mod batches;
mod commands;
mod driver;
mod limits;
mod profile;
mod queued;
mod request;
mod submission;
mod worker;

pub(super) use driver::Driver;
pub use profile::{Cluster, Profile};
pub use queued::{Queued, cancel, queued, tidy};
pub use submission::Requested;
pub use worker::Worker;
