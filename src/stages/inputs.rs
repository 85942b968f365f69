//! What the kinds pass to each other, and the checks that inputs belong together.

use super::facts::{
    ACTION_LABELS, ACTION_WIDTH, ALTERED_TASK, ARE_ACTIONS_UNCHECKED, ARE_TERMINALS_UNCHECKED,
    BEHAVIOR_POLICY, ENV, GAMMA, HAS_NEXT_ACTION, MAX_ROWS, MULTIPLY_ADDS, NOISE, OBS_WIDTH,
    POLICY, PREDICTS, SNAPSHOTS, SOURCE, TIME_LIMIT, Target, WHOLE_EPISODES, discounting,
};
use super::parameters::multiply_adds;
use crate::digest::Digest;
use crate::domain::Discounting;
use crate::facts::Known;
use crate::kind::{Artifact, Facts, Inputs, Refusal, Role};
use crate::sim::{MUJOCO_VERSION, Task, tabular};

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
    let version = match Task::named(env) {
        Ok(task) => task.fingerprint(),
        Err(_) => format!("declared {DECLARED_VERSION}, MuJoCo {MUJOCO_VERSION}"),
    };
    ("task", version)
}

pub fn tabular_code() -> (&'static str, String) {
    ("task", format!("tabular {}", tabular::VERSION))
}

/// Of the tasks that users declare, only those have discrete actions.
pub fn is_tabular(artifact: &Artifact) -> bool {
    let is_declared = artifact
        .fact(ENV)
        .is_some_and(|it| Task::named(&it).is_err());
    is_declared && artifact.facts.contains_key(ACTION_LABELS.name)
}

pub fn task_code(artifact: &Artifact) -> (&'static str, String) {
    if is_tabular(artifact) {
        return tabular_code();
    }
    env_code(&artifact.fact(ENV).unwrap_or_default())
}

/// The facts that say what an artifact's observations and actions are.
pub fn world(env: Option<&str>, (obs, action): (usize, usize)) -> Facts {
    let mut known = Facts::new();
    known.set(OBS_WIDTH, obs);
    known.set(ACTION_WIDTH, action);
    known.set(ENV, env.map(str::to_owned));
    known
}

/// Of an observation and of an action.
pub fn widths(known: &Facts) -> (usize, usize) {
    let width = |fact| known.fact(fact).unwrap_or(0);
    (width(OBS_WIDTH), width(ACTION_WIDTH))
}

/// The width of [obs, action].
pub fn pair_width(artifact: &Artifact) -> usize {
    let (obs, action) = widths(&artifact.facts);
    obs + action
}

pub fn env_step_seconds(env: &str) -> f64 {
    Task::named(env).map_or(1e-4, Task::step_seconds)
}

pub fn step_seconds(artifact: &Artifact) -> f64 {
    if is_tabular(artifact) {
        return 1e-6;
    }
    env_step_seconds(&artifact.fact(ENV).unwrap_or_default())
}

/// For one multiply-add of a network, between what CPUs with AVX2 and with AVX-512 take.
pub const MULTIPLY_ADD_SECONDS: f64 = 1.4e-11;

/// For one row to pass through an estimator. A policy, or a network that does not say, is taken to be the paper's.
pub fn pass_seconds(network: &Artifact) -> f64 {
    let usual = multiply_adds(pair_width(network), &[256, 256]);
    network.fact(MULTIPLY_ADDS).unwrap_or(usual) * MULTIPLY_ADD_SECONDS
}

pub fn reading_seconds(dataset: &Artifact) -> f64 {
    (max_rows(dataset) * (pair_width(dataset) + 8)) as f64 * 2e-8
}

pub fn max_rows(dataset: &Artifact) -> usize {
    dataset.fact(MAX_ROWS).unwrap_or(0)
}

/// Facts as a file repeats them. The same content must give the same bytes, so it leaves out those that depend on
/// where a dataset was imported from, and those that only serve estimates of time.
pub fn metadata(known: &Facts) -> Facts {
    let mut metadata = known.clone();
    for name in [
        MAX_ROWS.name,
        TIME_LIMIT.name,
        ALTERED_TASK.name,
        ARE_ACTIONS_UNCHECKED.name,
        ARE_TERMINALS_UNCHECKED.name,
        MULTIPLY_ADDS.name,
        SNAPSHOTS.name,
    ] {
        metadata.remove(name);
    }
    metadata
}

/// What a dataset's episodes are numbered within. An imported one is its own source.
pub fn source(dataset: &Artifact) -> Digest {
    dataset.fact(SOURCE).unwrap_or(dataset.id)
}

pub fn is_on_policy(dataset: &Artifact, policy: &Artifact) -> bool {
    dataset.fact(NOISE) == Some(0.0) && dataset.fact(BEHAVIOR_POLICY) == Some(policy.id)
}

/// The `policy` input, or else the dataset's own column.
pub fn target(inputs: &Inputs) -> Result<Target, Refusal> {
    match inputs.optional("policy") {
        Some(policy) => Ok(Target::Policy(policy.id)),
        None if inputs.get("dataset").fact(HAS_NEXT_ACTION) == Some(true) => Ok(Target::NextAction),
        None => Err(Refusal::new(
            "dataset",
            "this stage needs `policy`, since its dataset has no `next_action`",
            "add `policy: STAGE`",
        )),
    }
}

/// Which quantity an input's values are.
pub fn discounting_of(role: &str, input: &Artifact) -> Result<Discounting, Refusal> {
    discounting(&input.facts).ok_or_else(|| {
        Refusal::new(
            role,
            format!("`{role}` has no discount"),
            "give the stage that makes it a `gamma`",
        )
    })
}

pub fn needs_simulator(inputs: &Inputs) -> Result<(), Refusal> {
    if inputs.get("policy").fact(ENV).is_some() {
        return Ok(());
    }
    Err(Refusal::new(
        "policy",
        "this policy has no task, so there is no simulator to run it in",
        "give its `load_policy` an `env` or a `task`",
    ))
}

pub fn needs_network(estimator: &Artifact) -> Result<(), Refusal> {
    if estimator.fact(PREDICTS).is_none() {
        return Ok(());
    }
    Err(Refusal::new(
        "estimator",
        "this stage needs a value for any state and action, and predictions cover only their dataset's rows",
        "name a `train` stage, or a `command` that writes an `estimator`",
    ))
}

/// `who` is the kind or the algorithm that needs them.
pub fn needs_whole_episodes(inputs: &Inputs, who: &str) -> Result<(), Refusal> {
    if inputs.get("dataset").fact(WHOLE_EPISODES) == Some(true) {
        return Ok(());
    }
    Err(Refusal::new(
        "dataset",
        format!("`{who}` needs whole episodes, and this dataset holds single rows"),
        "use a dataset that was made without `keep`",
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
pub fn same_target(
    role: &str,
    input: &Artifact,
    target: Target,
    gamma: f64,
) -> Result<(), Refusal> {
    if input.fact(POLICY) != Some(target) {
        let message = format!("`{role}` was made for another policy than this stage's `policy`");
        return Err(Refusal::new(
            role,
            message,
            "give both stages the same `policy`",
        ));
    }
    if let Some(own) = input.fact(GAMMA).filter(|&own| own != gamma) {
        let message = format!("`{role}` has a discount of {own}, but the estimator has {gamma}");
        return Err(Refusal::new(
            role,
            message,
            "give both stages the same `gamma`",
        ));
    }
    Ok(())
}

/// Refuses an input whose values sum over other steps than the estimator's.
pub fn same_horizon(role: &str, input: &Artifact, estimator: Discounting) -> Result<(), Refusal> {
    let own = discounting_of(role, input)?.horizon;
    if own == estimator.horizon {
        return Ok(());
    }
    Err(Refusal::new(
        role,
        format!(
            "the horizon of `{role}` is {own}, but the estimator's is {}",
            estimator.horizon
        ),
        format!("give both stages `horizon: {}`", estimator.horizon),
    ))
}
