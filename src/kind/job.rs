//! A running job, and what it may ask for.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::inputs::{Artifact, Inputs, StoredFile};
use crate::facts::Facts;

/// The error with which a job stops when it is asked to.
#[derive(Debug)]
pub struct Interrupted;

impl std::error::Error for Interrupted {}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("interrupted")
    }
}

pub type Shared = Arc<dyn Any + Send + Sync>;

/// Environment variables, by name.
pub type Environment = BTreeMap<OsString, OsString>;

/// Code of the program that runs the study, by name. The kind that uses one knows its type.
pub type Functions = BTreeMap<String, Shared>;

/// What a running job may ask of whatever executes it.
pub trait Host: Sync {
    fn path(&self, file: &StoredFile) -> PathBuf;
    /// A private copy of the file or folder that a parameter names, as it was when the key was made. For a list,
    /// it is a folder that holds each item under its path as written.
    fn source(&self, parameter: &str) -> Result<PathBuf>;
    /// A new, empty folder, which goes when the job ends.
    fn scratch(&self) -> Result<PathBuf>;
    /// The variables of the process that runs the job. They are in no key, so a result must not depend on them.
    fn environment(&self) -> &Environment;
    /// A function that the run was given. No key shows what it does, so the kind that asks for it must see to that.
    fn function(&self, name: &str) -> Option<Shared>;
    /// Adds to the log that is kept if the job fails.
    fn log(&self, text: &str);
    /// Opens one of the products.
    fn create(&self, name: &str) -> Result<Box<dyn Write + Send + '_>>;
    /// Fails with [`Interrupted`] when the job should stop.
    fn progress(&self, done: usize, total: usize) -> Result<()>;
    /// True now and then, and before an interruption. Ask before `progress`.
    fn checkpoint_due(&self) -> bool;
    /// Replaces one named part of the checkpoint, whole or not at all.
    fn save_checkpoint(&self, part: &str, bytes: &[u8]) -> Result<()>;
    /// What a job with the same key saved, if it is intact.
    fn load_checkpoint(&self, part: &str) -> Result<Option<Vec<u8>>>;
    fn drop_checkpoint(&self, part: &str) -> Result<()>;
    /// The data that `Cost::shared` announced. Only the first job to ask calls `load`.
    fn shared(&self, load: &dyn Fn() -> Result<Shared>) -> Result<Shared>;
    /// Adds to the record. It is no part of the artifact.
    fn note(&self, name: &str, text: String);
    /// Adds something that whoever reads the result must know. It stays with the result, in [`Artifact::remarks`].
    fn remark(&self, text: String);
}

pub struct Job<'a> {
    pub inputs: &'a Inputs,
    /// What `describe` answered for these inputs.
    pub facts: &'a Facts,
    /// The value of `--engine`.
    pub engine: &'a str,
    pub host: &'a dyn Host,
}

impl Job<'_> {
    pub fn path(&self, artifact: &Artifact, file: &str) -> Result<PathBuf> {
        Ok(self.host.path(
            artifact
                .files
                .get(file)
                .with_context(|| format!("an input lacks {file}"))?,
        ))
    }

    pub fn input(&self, role: &str, file: &str) -> Result<PathBuf> {
        self.path(self.inputs.get(role), file)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        Ok(self.host.create(name)?.write_all(bytes)?)
    }
}
