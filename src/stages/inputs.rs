//! What the kinds pass to each other: the files, the facts, and the checks that inputs belong together.

use anyhow::Result;

use super::task::{is_declared, model_in};
use crate::algorithms::Dataset;
use crate::formats::tensors::TensorFile;
use crate::kind::{Artifact, Facts, Inputs, Job, Refusal, Role};
use crate::nn::{Engine, Policy};
use crate::sim::{MUJOCO_VERSION, Model, Task};

pub const POLICY_FILE: &str = "policy.safetensors";
pub const TRANSITIONS_FILE: &str = "transitions.parquet";
pub const VALUES_FILE: &str = "values.parquet";
pub const ESTIMATOR_FILE: &str = "estimator.safetensors";
pub const PREDICTIONS_FILE: &str = "predictions.parquet";
pub const SNAPSHOTS_FILE: &str = "snapshots.safetensors";
pub const SCORES_FILE: &str = "scores.parquet";
pub const ROWS_FILE: &str = "rows.parquet";
pub const LOG_FILE: &str = "log.parquet";

pub const TARGET_POLICY: Role = Role::new("policy", "policy", "The target policy.");
pub const TARGET_POLICY_OR_COLUMN: Role = Role {
    optional: true,
    ..Role::new(
        "policy",
        "policy",
        "The target policy. Without it, the dataset's `next_action` is the target's.",
    )
};

/// Raise this when a change under `nn` changes any bit of a finished network's output.
const INFERENCE_VERSION: u32 = 1;
/// Raise this when a change under `nn` changes any bit of training.
const TRAINING_VERSION: u32 = 1;
/// Raise this when a change to `sim::declared` or `sim::expression` changes any transition.
const DECLARED_VERSION: u32 = 1;

pub fn inference_code() -> (&'static str, String) {
    ("inference", INFERENCE_VERSION.to_string())
}

pub fn training_code() -> (&'static str, String) {
    ("networks", TRAINING_VERSION.to_string())
}

/// A declared task's model and formulas come with the inputs.
pub fn env_code(env: &str) -> (&'static str, String) {
    (
        "task",
        Task::named(env).map_or_else(
            |_| format!("declared {DECLARED_VERSION}, MuJoCo {MUJOCO_VERSION}"),
            Task::fingerprint,
        ),
    )
}

pub fn task_code(artifact: &Artifact) -> (&'static str, String) {
    env_code(artifact.fact("env"))
}

pub fn facts<const N: usize>(pairs: [(&str, &dyn ToString); N]) -> Facts {
    pairs
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.to_string()))
        .collect()
}

/// The facts that say what an artifact's observations and actions are. Without a simulator there is no `env`.
pub fn world(env: Option<&str>, (obs, action): (usize, usize)) -> Facts {
    let mut known = facts([("obs_width", &obs), ("action_width", &action)]);
    known.extend(env.map(|env| ("env".into(), env.into())));
    known
}

/// Of an observation and of an action.
pub fn widths(known: &Facts) -> (usize, usize) {
    let width = |name: &str| {
        known
            .get(name)
            .and_then(|width| width.parse().ok())
            .unwrap_or(0)
    };
    (width("obs_width"), width("action_width"))
}

/// The width of [obs, action].
pub fn pair_width(artifact: &Artifact) -> usize {
    widths(&artifact.facts).0 + widths(&artifact.facts).1
}

pub fn env_step_seconds(env: &str) -> f64 {
    Task::named(env).map_or(1e-4, Task::step_seconds)
}

pub fn step_seconds(artifact: &Artifact) -> f64 {
    env_step_seconds(artifact.fact("env"))
}

/// A dataset has at most this many rows.
pub fn max_rows(dataset: &Artifact) -> usize {
    dataset.fact("max_rows").parse().unwrap_or(0)
}

/// A dataset's facts as its file repeats them. The bound on rows depends on the format that they were imported
/// from, and the same transitions must give the same bytes.
pub fn metadata(known: &Facts) -> Facts {
    known
        .clone()
        .into_iter()
        .filter(|(name, _)| name != "max_rows")
        .collect()
}

/// What a dataset's episodes are numbered within. An imported one is its own source.
pub fn source(dataset: &Artifact) -> String {
    dataset
        .facts
        .get("source")
        .cloned()
        .unwrap_or_else(|| dataset.id.to_string())
}

pub fn is_on_policy(dataset: &Artifact, policy: &Artifact) -> bool {
    dataset.fact("noise") == "0" && dataset.fact("behavior_policy") == policy.id.to_string()
}

/// The inputs' `world`. Inputs of different tasks or widths are refused.
pub fn same_world(inputs: &Inputs) -> Result<Facts, Refusal> {
    let mut known = Facts::new();
    for (fact, what) in [
        ("env", ""),
        ("obs_width", " observations"),
        ("action_width", " actions"),
    ] {
        let mut knowing: Vec<_> = inputs
            .0
            .iter()
            .filter(|input| !input.artifact.fact(fact).is_empty())
            .collect();
        knowing.sort_by_key(|input| &*input.role != "policy");
        let Some(first) = knowing.first() else {
            continue;
        };
        let value = first.artifact.fact(fact);
        if let Some(other) = knowing
            .iter()
            .find(|input| input.artifact.fact(fact) != value)
        {
            let (role, own, verbs) = (
                &other.role,
                other.artifact.fact(fact),
                if what.is_empty() {
                    ["is from", "is for"]
                } else {
                    ["has"; 2]
                },
            );
            let message = format!(
                "`{role}` {} {own}{what}, but `{}` {} {value}",
                verbs[0], first.role, verbs[1]
            );
            return Err(Refusal::new(
                &**role,
                message,
                "give all inputs of a stage the same task",
            ));
        }
        known.insert(fact.into(), value.into());
    }
    Ok(known)
}

/// What identifies the target: the `policy` input, or else the dataset's own column.
pub fn target(inputs: &Inputs) -> Result<String, Refusal> {
    match inputs.optional("policy") {
        Some(policy) => Ok(policy.id.to_string()),
        None if inputs.get("dataset").fact("has_next_action") == "true" => Ok("next_action".into()),
        None => Err(Refusal::new(
            "dataset",
            "this stage needs `policy`, since its dataset has no `next_action`",
            "add `policy: STAGE`",
        )),
    }
}

pub fn needs_simulator(inputs: &Inputs) -> Result<(), Refusal> {
    if !inputs.get("policy").fact("env").is_empty() {
        return Ok(());
    }
    Err(Refusal::new(
        "policy",
        "this policy has no task, so there is no simulator to run it in",
        "give its `load_policy` an `env` or a `task`",
    ))
}

pub fn needs_network(estimator: &Artifact) -> Result<(), Refusal> {
    if estimator.fact("predicts").is_empty() {
        return Ok(());
    }
    Err(Refusal::new(
        "estimator",
        "this stage needs values at other pairs than a dataset's, which predictions lack",
        "give it a network",
    ))
}

/// For a table that has a column for each axis that a role pools.
pub fn refuse_label_clash(
    inputs: &Inputs,
    role: &str,
    columns: &[[&str; 3]],
) -> Result<(), Refusal> {
    let mut axes = inputs
        .group(role)
        .take(1)
        .flat_map(|member| member.labels.keys());
    match axes.find(|axis| {
        columns
            .iter()
            .any(|[name, ..]| name.eq_ignore_ascii_case(axis))
    }) {
        Some(axis) => Err(Refusal::new(
            "over",
            format!("the axis `{axis}` is also a column of this stage's table"),
            "rename the axis",
        )),
        None => Ok(()),
    }
}

/// Refuses an input that was made for another target or discount.
pub fn same_target(role: &str, input: &Artifact, target: &str, gamma: &str) -> Result<(), Refusal> {
    if input.fact("policy") != target {
        let message = format!("`{role}` was made for another policy than this stage's `policy`");
        return Err(Refusal::new(
            role,
            message,
            "give both stages the same `policy`",
        ));
    }
    if input.facts.get("gamma").is_some_and(|own| own != gamma) {
        let message = format!(
            "`{role}` has a discount of {}, but the estimator has {gamma}",
            input.fact("gamma")
        );
        return Err(Refusal::new(
            role,
            message,
            "give both stages the same `gamma`",
        ));
    }
    Ok(())
}

fn model_of(policy: &Artifact, file: &TensorFile) -> Result<Model> {
    let env = policy.fact("env");
    if is_declared(env) {
        model_in(env, file)
    } else {
        Task::named(env)?.compile()
    }
}

pub fn read_policy(job: &Job, policy: &Artifact) -> Result<Policy> {
    let file = TensorFile::read(&job.path(policy, POLICY_FILE)?)?;
    let bounds = file
        .bounds()?
        .map_or_else(|| model_of(policy, &file).map(|model| model.bounds), Ok)?;
    Ok(Policy::new(&file.policy()?, &bounds))
}

/// The job's `policy` input, and its task.
pub fn load_policy(job: &Job) -> Result<(Model, Policy)> {
    let file = TensorFile::read(&job.input("policy", POLICY_FILE)?)?;
    let model = model_of(job.inputs.get("policy"), &file)?;
    let policy = Policy::new(&file.policy()?, &model.bounds);
    Ok((model, policy))
}

/// The job's `dataset` input, with the target's next actions, and its `policy` if it has one.
pub fn load_dataset(job: &Job) -> Result<(Dataset, Option<Policy>)> {
    let policy = job
        .inputs
        .optional("policy")
        .map(|policy| read_policy(job, policy))
        .transpose()?;
    Ok((
        Dataset::read(&job.input("dataset", TRANSITIONS_FILE)?, policy.as_ref())?,
        policy,
    ))
}

/// For a network that is trained by itself.
pub fn engine(job: &Job) -> Result<Engine> {
    Engine::named(job.engine)
        .map(Engine::for_one_network)
        .map_err(anyhow::Error::msg)
}

/// The name of a checkpoint's part. The engines round differently, so neither goes on from the other's.
pub fn checkpoint_part(engine: Engine, part: &str) -> String {
    format!(
        "{}-{part}",
        if matches!(engine, Engine::Fused(_)) {
            "fused"
        } else {
            "candle"
        }
    )
}
