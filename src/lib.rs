//! Off-policy evaluation studies from YAML manifests. docs/architecture.md maps the modules.

pub mod algorithms;
pub mod cli;
pub mod digest;
pub mod domain;
pub mod engine;
pub mod evaluation;
pub mod facts;
pub mod formats;
pub mod kind;
mod late;
pub mod manifest;
pub mod nn;
pub mod parallel;
pub mod random;
pub mod report;
pub mod sim;
pub mod spelling;
pub mod stages;
pub mod store;
pub mod study;
