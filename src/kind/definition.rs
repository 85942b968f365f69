//! The `Kind` trait, and what its methods answer.

use std::path::PathBuf;

use anyhow::Result;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::inputs::Inputs;
use super::job::Job;
use super::signature::{Products, Signature};
use crate::digest::Digest;
use crate::facts::Facts;

/// A kind of stage. The implementing type holds one instance's parameters.
///
/// Its JSON Schema checks manifests, so types, ranges, defaults and help are each declared once, on the fields.
/// Its serialised form goes into the key, nulls left out. So a parameter added later must serialise as null, or
/// not at all, for the value that gives the old behaviour.
pub trait Kind: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const SIGNATURE: Signature;

    /// It reads its sources where they lie, and not from `Host::source`. So it runs where the manifest was read.
    /// Beside each source `NAME` it is given `NAME_as_written`, the manifest's own spelling of the path.
    const READS_IN_PLACE: bool = false;

    /// Refuses parameters that contradict each other, and gives equal meanings one spelling.
    fn settle(&mut self) -> Result<(), Refusal> {
        Ok(())
    }

    /// Files that its sources bring along, such as a model's weights. Each has a name for `Host::source`,
    /// and is a part of the key.
    fn companions(&self) -> Vec<(String, PathBuf)> {
        Vec::new()
    }

    /// What this instance writes. Only a kind whose parameters name its files needs to say.
    fn products(&self) -> Products {
        Products::of(&Self::SIGNATURE)
    }

    /// What the result will be, or why these inputs do not belong together. It is asked once when the manifest
    /// is checked, and again before the job runs.
    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal>;

    /// What the user should know of this instance before it runs, such as the columns that an import ignores.
    /// `check` and `run` print each. `run` then leaves out a remark with the same text.
    fn notices(&self, _inputs: &Inputs) -> Vec<String> {
        Vec::new()
    }

    /// The versions of the code that this instance uses. A change to any of them reruns it.
    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)>;

    fn cost(&self, _inputs: &Inputs) -> Cost {
        Cost::default()
    }

    /// Writes the files of `products`, as a function of parameters and inputs alone.
    fn run(&self, job: &Job) -> Result<()>;

    /// Which other jobs this one can share a computation with, on this engine.
    fn together(&self, _inputs: &Inputs, _engine: &str) -> Option<Together> {
        None
    }

    /// Runs jobs of one [`Together::group`], with a result for each.
    fn run_together(jobs: &[(&Self, &Job)]) -> Vec<Result<()>> {
        jobs.iter().map(|(kind, job)| kind.run(job)).collect()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Together {
    pub group: Digest,
    /// For a job on the device, the bytes that it takes there, besides those of [`Cost::shared`].
    pub device_memory: Option<u64>,
}

/// Why an instance must not run.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The parameter or role to point at, or a path into one: `figures.curves.y`.
    pub field: String,
    pub message: String,
    pub help: String,
}

impl std::error::Error for Refusal {}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.help.as_str() {
            "" => formatter.write_str(&self.message),
            help => write!(formatter, "{}; {help}", self.message),
        }
    }
}

impl Refusal {
    pub fn new(
        field: impl Into<String>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self {
            field: field.into(),
            message: message.into(),
            help: help.into(),
        }
    }
}

/// A rough estimate, for ordering jobs and keeping them within memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cost {
    /// On one core.
    pub seconds: f64,
    pub memory: u64,
    /// Data that jobs with the same digest load once between them, and its size. Such jobs run together.
    pub shared: Option<(Digest, u64)>,
}

impl Default for Cost {
    fn default() -> Self {
        Self {
            seconds: 0.01,
            memory: 16 << 20,
            shared: None,
        }
    }
}
