//! Reads a job's inputs as the things that they are.

use anyhow::{Context, Result, bail, ensure};

use super::facts::{
    ALGORITHM, ARE_ACTIONS_UNCHECKED, ARE_TERMINALS_UNCHECKED, BEHAVIOR_LOGP, Density, ENV,
    TIME_LIMIT, discounting, is_discrete, obs_columns,
};
use super::inputs::{ESTIMATOR_FILE, TRANSITIONS_FILE, is_on_policy};
use super::parameters::{HorizonSteps, MOST_MEMBERS, horizon_of};
use crate::algorithms::estimators::ensemble::ENSEMBLE;
use crate::domain::{
    ActionSpace, Discounting, Distribution, Gap, Horizon, Logs, Policy, ValueFunction,
    distribution_at,
};
use crate::evaluation::kernel::Kernel;
use crate::evaluation::ratios::Ratios;
use crate::facts::Known;
use crate::formats::import::dataset::check_action_units;
use crate::formats::table::Table;
use crate::formats::tensors::TensorFile;
use crate::formats::transitions;
use crate::kind::{Artifact, Job};
use crate::sim::Task;

pub fn read_logs(job: &Job, role: &str) -> Result<Logs> {
    transitions::read_logs(&job.input(role, TRANSITIONS_FILE)?)
}

/// The job's `dataset`, for a kind that follows episodes from their start.
pub fn read_whole_episodes(job: &Job) -> Result<Logs> {
    let is_broken = transitions::is_broken(&job.input("dataset", TRANSITIONS_FILE)?)?;
    ensure!(
        !is_broken,
        "this stage needs whole episodes, and this dataset's rows are in no order that shows them"
    );
    read_logs(job, "dataset")
}

/// What the target may do at each next observation of the job's `dataset`, whose rows `logs` has.
pub fn next_actions(job: &Job, logs: &Logs, policy: Option<&dyn Policy>) -> Result<Distribution> {
    let Some(policy) = policy else {
        let column = transitions::read_next_actions(&job.input("dataset", TRANSITIONS_FILE)?)?;
        return Ok(match is_discrete(job.facts) {
            true => Distribution::Categorical(column),
            false => Distribution::Certain(column),
        });
    };
    check_against_policy(job, job.inputs.get("dataset"), logs, policy)?;
    let actions = distribution_at(policy, &logs.next_obs, logs.obs_width())?;
    if let Distribution::Categorical(chances) = &actions {
        let lacks =
            |row: &usize| !logs.terminal[*row] && chances.row(*row).iter().sum::<f32>() < 0.999;
        if let Some(obs) = (0..logs.rows())
            .find(lacks)
            .map(|row| logs.next_obs.row(row))
        {
            let place = obs_columns(job.facts).describe(obs);
            match policy.explain_gap(obs) {
                Some(Gap::UnknownAction(label)) => bail!(
                    "the policy takes the action `{label}` at {place}, and the logs never show that action, \
                     so they cannot tell what it is worth"
                ),
                _ => bail!(
                    "the policy has no action for {place}, which the logs reach; add a row for it"
                ),
            }
        }
    }
    Ok(actions)
}

/// A dataset that was imported without a task meets bounds and a time limit only with a policy.
pub fn check_against_policy(
    job: &Job,
    dataset: &Artifact,
    logs: &Logs,
    policy: &dyn Policy,
) -> Result<()> {
    if dataset.fact(ARE_ACTIONS_UNCHECKED) == Some(true) && !is_discrete(job.facts) {
        let actions = (0..logs.rows()).map(|row| logs.action(row));
        check_action_units(actions, &policy.action_space().bounds, "the policy's")?;
    }
    let task = job.facts.fact(ENV).and_then(|env| Task::named(&env).ok());
    if let Some(task) = task.filter(|_| dataset.fact(ARE_TERMINALS_UNCHECKED) == Some(true)) {
        let last_step = task.time_limit() as u64 - 1;
        let at_limit = || (0..logs.rows()).filter(|&row| logs.step[row] == last_step);
        let is_limit_flagged = at_limit().count() > 1 && at_limit().all(|row| logs.terminal[row]);
        let is_impossible = !task.has_terminals() && logs.terminal.contains(&true);
        ensure!(
            !is_limit_flagged && !is_impossible,
            "the dataset has terminals where {task} only cuts an episode. Give `load_dataset` `env: {task}`, which \
             reads them as cuts, or `terminals: as_logged`"
        );
    }
    Ok(())
}

/// Which quantity the job's values are.
pub fn job_discounting(job: &Job) -> Result<Discounting> {
    discounting(job.facts).context("this stage has no discount")
}

/// That of the job's `dataset`, or of its task.
fn given_time_limit(job: &Job) -> Option<usize> {
    let task = job.facts.fact(ENV).and_then(|env| Task::named(&env).ok());
    job.inputs
        .get("dataset")
        .fact(TIME_LIMIT)
        .or(task.map(|task| task.time_limit()))
}

/// For a stage whose `horizon` is the logs' time limit by default.
pub fn discounting_in_logs(
    job: &Job,
    logs: &Logs,
    gamma: f64,
    horizon: &Option<HorizonSteps>,
) -> Discounting {
    let horizon = match (horizon, logs.time_limit()) {
        (Some(_), _) => horizon_of(horizon),
        // Without next observations, a cut episode has lost its last row.
        (None, Some(limit)) if given_time_limit(job) == Some(limit + 1) => {
            Horizon::Steps(limit + 1)
        }
        (None, Some(limit)) => Horizon::Steps(limit),
        (None, None) if gamma < 1.0 => Horizon::Infinite,
        (None, None) => {
            let longest = logs.step.iter().max().map_or(1, |step| *step as usize + 1);
            job.host.remark(format!(
                "the logs show no time limit, so returns stop at {longest} steps, as their longest episode does; \
                 `horizon` sets another"
            ));
            Horizon::Steps(longest)
        }
    };
    Discounting { gamma, horizon }
}

/// An estimator's final network, which `file` holds.
pub fn value_function_in(file: &TensorFile, estimator: &Artifact) -> Result<ValueFunction> {
    let discounting = discounting(&estimator.facts).context("an estimator has no discount")?;
    if let Some(table) = file.value_table()? {
        return Ok(ValueFunction::of_table(table, discounting));
    }
    let is_ensemble = estimator
        .fact(ALGORITHM)
        .is_some_and(|name| name == ENSEMBLE.name());
    let members = file
        .weights("")?
        .into_members(if is_ensemble { MOST_MEMBERS } else { 1 });
    let columns = obs_columns(&estimator.facts);
    Ok(ValueFunction::new(&members, discounting).encoding(columns))
}

pub fn read_value_function(job: &Job, estimator: &Artifact) -> Result<ValueFunction> {
    value_function_in(
        &TensorFile::read(&job.path(estimator, ESTIMATOR_FILE)?)?,
        estimator,
    )
}

/// How the actions of the job's `dataset` compare with a target's.
pub fn ratios(
    job: &Job,
    logs: &Logs,
    target: &Artifact,
    policy: &dyn Policy,
    bandwidth: f64,
) -> Result<Ratios> {
    if is_on_policy(job.inputs.get("dataset"), target) {
        return Ok(Ratios::One);
    }
    logged_ratios(job, logs, policy.action_space(), bandwidth)
}

/// The same by the dataset's `behavior_logp`, whatever the target.
pub fn logged_ratios(
    job: &Job,
    logs: &Logs,
    space: &ActionSpace,
    bandwidth: f64,
) -> Result<Ratios> {
    let dataset = job.inputs.get("dataset");
    let density = dataset.fact(BEHAVIOR_LOGP).unwrap_or(Density::None);
    let kernel = match density {
        Density::Clipped => Kernel::clipped(space),
        Density::Logged | Density::Estimated => Kernel::fitting(logs, space),
        Density::None => return Ok(Ratios::Unknown),
    };
    let behavior_logp =
        Table::open(&job.path(dataset, TRANSITIONS_FILE)?)?.numbers("behavior_logp")?;
    if behavior_logp.iter().any(|logp| !logp.is_finite()) {
        return Ok(Ratios::Unknown);
    }
    Ok(Ratios::Known {
        behavior_logp,
        is_estimated: density == Density::Estimated,
        kernel,
        bandwidth,
    })
}
