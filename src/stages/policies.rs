//! Reads a stored policy, fitted to the logs or the task that it meets.

use anyhow::{Result, ensure};

use super::facts::{ACTION_LABELS, ARE_LABELS_GIVEN, ENV, OBS_COLUMNS, OBS_WIDTH, SAMPLES};
use super::function::{FUNCTION_FIELD, function_in};
use super::guests::fitting;
use super::inputs::{POLICY_FILE, world};
use super::task::{is_declared, model_in};
use crate::algorithms::lookup::TablePolicy;
use crate::domain::{Bounds, Guest, HeadedPolicy, Policy};
use crate::facts::{Facts, Known};
use crate::formats::policies::{SavedBody, SavedPolicy};
use crate::formats::tensors::TensorFile;
use crate::kind::{Artifact, Job};
use crate::sim::{CompiledTask, Task};

/// What a policy knows of itself, before it meets logs or a task.
pub fn own_facts(policy: &SavedPolicy) -> Facts {
    let mut known = world(None, (policy.inputs(), policy.action_width()));
    known.set(ACTION_LABELS, policy.action_labels());
    known.set(SAMPLES, policy.head.samples().then_some(true));
    match &policy.body {
        SavedBody::Table(table) => known.set(OBS_COLUMNS, table.columns.clone()),
        _ => known.set(ARE_LABELS_GIVEN, policy.labels.as_ref().map(|_| true)),
    }
    known
}

/// The policy, for the observations and actions that `host` describes. Only a continuous one needs `bounds`.
pub fn fitted(saved: SavedPolicy, bounds: &[Bounds], host: &Facts) -> Result<Box<dyn Policy>> {
    fitted_as(&own_facts(&saved), saved, bounds, host)
}

fn fitted_as(
    own: &Facts,
    saved: SavedPolicy,
    bounds: &[Bounds],
    host: &Facts,
) -> Result<Box<dyn Policy>> {
    let space = saved.action_space(bounds);
    let policy: Box<dyn Policy> = match saved.body {
        SavedBody::Perceptron(perceptron) => {
            Box::new(HeadedPolicy::of(perceptron.freeze(), saved.head, space).within(saved.range))
        }
        SavedBody::Onnx(graph) => {
            Box::new(HeadedPolicy::of(graph.body()?, saved.head, space).within(saved.range))
        }
        SavedBody::Table(table) => Box::new(TablePolicy::new(table, space)),
    };
    if host.fact(OBS_WIDTH).is_none() {
        return Ok(policy);
    }
    Ok(Guest::fit(policy, fitting(own, host, "the logs'")?))
}

fn model_of(policy: &Artifact, file: &TensorFile) -> Result<CompiledTask> {
    let env = policy.facts.required(ENV)?;
    if is_declared(&env) {
        model_in(&env, file)
    } else {
        Task::named(&env)?.compile()
    }
}

pub fn read_policy(job: &Job, policy: &Artifact) -> Result<Box<dyn Policy>> {
    read_policy_for(job, policy, job.facts)
}

/// A policy that has a task is fitted to that, and any other to `host`.
pub fn read_policy_for(job: &Job, policy: &Artifact, host: &Facts) -> Result<Box<dyn Policy>> {
    let file = TensorFile::read(&job.path(policy, POLICY_FILE)?)?;
    match function_in(job, &file, &policy.facts, host)? {
        Some(function) => Ok(Box::new(function)),
        None => policy_in(&file, policy, host),
    }
}

/// The same from the policy's file, outside any job.
pub fn policy_in(file: &TensorFile, policy: &Artifact, host: &Facts) -> Result<Box<dyn Policy>> {
    ensure!(
        !file.metadata.contains_key(FUNCTION_FIELD),
        "this policy is a function, which only the program that gave it holds: call that"
    );
    let saved = SavedPolicy::from_file(file)?;
    let bounds = match file.bounds()? {
        Some(bounds) => bounds,
        None if saved.head.is_discrete() => Vec::new(),
        None => match Task::named(&policy.facts.required(ENV)?) {
            Ok(task) => task.action_bounds()?,
            Err(_) => model_of(policy, file)?.space.bounds,
        },
    };
    if policy.fact(ENV).is_some() {
        return fitted(saved, &bounds, &policy.facts);
    }
    // By its facts, a network that a `command` trained takes categories as its dataset numbered them.
    fitted_as(&policy.facts, saved, &bounds, host)
}

/// The job's `policy` input, if it has one.
pub fn optional_policy(job: &Job) -> Result<Option<Box<dyn Policy>>> {
    let policy = job.inputs.optional("policy");
    policy.map(|policy| read_policy(job, policy)).transpose()
}

pub fn read_policy_and_task(
    job: &Job,
    policy: &Artifact,
) -> Result<(CompiledTask, Box<dyn Policy>)> {
    let file = TensorFile::read(&job.path(policy, POLICY_FILE)?)?;
    let task = model_of(policy, &file)?;
    if let Some(function) = function_in(job, &file, &policy.facts, &policy.facts)? {
        return Ok((task, Box::new(function)));
    }
    let policy = fitted(
        SavedPolicy::from_file(&file)?,
        &task.space.bounds,
        &policy.facts,
    )?;
    Ok((task, policy))
}

/// The job's `policy` input, and its task.
pub fn policy_in_task(job: &Job) -> Result<(CompiledTask, Box<dyn Policy>)> {
    read_policy_and_task(job, job.inputs.get("policy"))
}
