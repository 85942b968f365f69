//! Lets a training keep its checkpoints with the job that runs it.

use anyhow::Result;

use crate::algorithms::trainer::Checkpoints;
use crate::formats::tensors::TensorFile;
use crate::kind::{Host, Job};
use crate::nn::Engine;

/// The value of `--engine`.
pub fn engine(job: &Job) -> Result<Engine> {
    Engine::named(job.engine).map_err(anyhow::Error::msg)
}

#[derive(Clone, Copy)]
pub struct JobCheckpoints<'a> {
    host: &'a dyn Host,
    engine: Engine,
    steps_before: usize,
    total_steps: usize,
}

impl<'a> JobCheckpoints<'a> {
    /// For a job whose trainings have so many steps in all.
    pub fn new(job: &Job<'a>, engine: Engine, total_steps: usize) -> Self {
        Self {
            host: job.host,
            engine,
            steps_before: 0,
            total_steps,
        }
    }

    /// For a training that starts when so many steps of the job are done.
    pub fn after(self, steps_before: usize) -> Self {
        Self {
            steps_before,
            ..self
        }
    }

    /// The engines round differently, so neither goes on from the other's checkpoint.
    fn name(&self, part: &str) -> String {
        match self.engine {
            Engine::Fused(_) => format!("fused-{part}"),
            _ => format!("candle-{part}"),
        }
    }
}

impl Checkpoints for JobCheckpoints<'_> {
    fn is_due(&self) -> bool {
        self.host.checkpoint_due()
    }

    fn save(&self, part: &str, state: &TensorFile) -> Result<()> {
        self.host
            .save_checkpoint(&self.name(part), &state.to_bytes())
    }

    fn load(&self, part: &str) -> Result<Option<TensorFile>> {
        let bytes = self.host.load_checkpoint(&self.name(part))?;
        bytes.map(|bytes| TensorFile::parse(&bytes)).transpose()
    }

    fn remove(&self, part: &str) -> Result<()> {
        self.host.drop_checkpoint(&self.name(part))
    }

    fn resumed_at(&self, step: usize) {
        self.host.note("resumed_at_step", step.to_string());
    }

    fn progress(&self, steps: usize) -> Result<()> {
        self.host
            .progress(self.steps_before + steps, self.total_steps)
    }
}
