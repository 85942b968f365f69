//! What the kinds pass to each other: the files, the facts, and the checks that inputs belong together.

use anyhow::Result;

use crate::formats::tensors::TensorFile;
use crate::kind::{Artifact, Facts, Inputs, Job, Refusal, Role};
use crate::nn::{Engine, Policy};
use crate::sim::{Model, Task};

pub const POLICY_FILE: &str = "policy.safetensors";
pub const TRANSITIONS_FILE: &str = "transitions.parquet";
pub const VALUES_FILE: &str = "values.parquet";
pub const ESTIMATOR_FILE: &str = "estimator.safetensors";
pub const SNAPSHOTS_FILE: &str = "snapshots.safetensors";
pub const SCORES_FILE: &str = "scores.parquet";
pub const LOG_FILE: &str = "log.parquet";

pub const TARGET_POLICY: Role = Role::new("policy", "policy", "The target policy.");

/// Raise this when a change under `nn` changes any bit of a finished network's output.
const INFERENCE_VERSION: u32 = 1;
/// Raise this when a change under `nn` changes any bit of training.
const TRAINING_VERSION: u32 = 1;

pub fn inference_code() -> (&'static str, String) {
    ("inference", INFERENCE_VERSION.to_string())
}

pub fn training_code() -> (&'static str, String) {
    ("networks", TRAINING_VERSION.to_string())
}

pub fn task_code(artifact: &Artifact) -> (&'static str, String) {
    ("task", task(artifact).map(Task::fingerprint).unwrap_or_default())
}

pub fn facts<const N: usize>(pairs: [(&str, &dyn ToString); N]) -> Facts {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_string())).collect()
}

pub fn task(artifact: &Artifact) -> Result<Task> {
    Task::named(artifact.fact("env"))
}

/// The width of [obs, action].
pub fn pair_width(artifact: &Artifact) -> usize {
    task(artifact).map_or(0, |task| task.widths().0 + task.widths().1)
}

pub fn step_seconds(artifact: &Artifact) -> f64 {
    task(artifact).map_or(0.0, Task::step_seconds)
}

/// A dataset has at most this many rows.
pub fn max_rows(dataset: &Artifact) -> usize {
    dataset.fact("max_rows").parse().unwrap_or(0)
}

pub fn is_on_policy(dataset: &Artifact, policy: &Artifact) -> bool {
    dataset.fact("noise") == "0" && dataset.fact("behavior_policy") == policy.id.to_string()
}

/// Refuses inputs of another task than the policy's. A task fixes the widths too.
pub fn same_task(inputs: &Inputs) -> Result<(), Refusal> {
    let env = inputs.get("policy").fact("env");
    match inputs.0.iter().find(|input| input.artifact.fact("env") != env) {
        None => Ok(()),
        Some(other) => Err(Refusal::new(
            &*other.role,
            format!("`{}` is from {}, but `policy` is for {env}", other.role, other.artifact.fact("env")),
            "give all inputs of a stage the same task",
        )),
    }
}

/// The job's `policy` input, and its task.
pub fn load_policy(job: &Job) -> Result<(Model, Policy)> {
    let model = task(job.inputs.get("policy"))?.compile()?;
    let policy = Policy::new(&TensorFile::read(&job.input("policy", POLICY_FILE)?)?.policy()?, &model.bounds);
    Ok((model, policy))
}

pub fn engine(job: &Job) -> Result<Engine> {
    Engine::named(job.engine).map_err(anyhow::Error::msg)
}

/// The name of a checkpoint's part. The engines round differently, so neither goes on from the other's.
pub fn checkpoint_part(engine: Engine, part: &str) -> String {
    format!("{}-{part}", if engine == Engine::Candle { "candle" } else { "fused" })
}

pub fn needs_simulator(_: &Inputs) -> Result<(), Refusal> {
    Ok(())
}
