//! A dataset's rows as the starts of rollouts, for `oracle` and `decompose`.

use anyhow::{Result, ensure};

use super::facts::{ACTION_LABELS, ENV, RANDOM_DYNAMICS, SAMPLES, STATE, State};
use super::inputs::{TRANSITIONS_FILE, is_tabular, needs_simulator};
use super::parameters::{Episodes, Positive};
use crate::domain::Transition;
use crate::formats::transitions;
use crate::kind::{Inputs, Job, Refusal};
use crate::sim::{CompiledTask, LoggedStates, ObservedStates, Task};

const RANDOM_ROLLOUTS: usize = 32;

pub fn tolerance() -> Positive {
    Positive(1e-3)
}

/// Whether two rollouts of the `policy` from one row can differ.
pub fn has_random_futures(inputs: &Inputs) -> bool {
    let policy = inputs.get("policy");
    policy.fact(SAMPLES) == Some(true) || policy.fact(RANDOM_DYNAMICS) == Some(true)
}

/// How many to take from each row, given the stage's parameter.
pub fn rollouts(given: &Option<Episodes>, inputs: &Inputs) -> usize {
    match given {
        Some(count) => count.0,
        None if has_random_futures(inputs) => RANDOM_ROLLOUTS,
        None => 1,
    }
}

pub fn needs_states(inputs: &Inputs) -> Result<(), Refusal> {
    let policy = inputs.get("policy");
    let task = policy.fact(ENV).and_then(|env| Task::named(&env).ok());
    if is_tabular(policy) || matches!(task, Some(Task::Classic(_))) {
        return Ok(());
    }
    let state = inputs.get("dataset").fact(STATE);
    if state == Some(State::None) && policy.fact(ACTION_LABELS).is_none() {
        return Err(Refusal::new(
            "dataset",
            "this dataset has no `qpos` and `qvel`, so the simulator cannot be put in its states",
            "`score`, `select` and `estimate` work without true values",
        ));
    }
    if state == Some(State::Logged) && policy.fact(RANDOM_DYNAMICS) == Some(true) {
        return Err(Refusal::new(
            "dataset",
            "its task has `action_noise`, so imported states cannot be checked against the logged steps",
            "start from rows of `collect`",
        ));
    }
    needs_simulator(inputs)
}

/// What `keep` takes of each row of the job's `dataset`, once the row has a whole state.
pub fn read_starts<T>(
    job: &Job,
    task: &CompiledTask,
    tolerance: f64,
    keep: fn(Transition) -> T,
) -> Result<Vec<T>> {
    let path = job.input("dataset", TRANSITIONS_FILE)?;
    let mut starts = Vec::new();
    let mut read = |complete: &mut dyn FnMut(&mut Transition) -> Result<()>| {
        transitions::read(&path, |row| {
            job.host.progress(0, 1)?;
            complete(row)?;
            starts.push(keep(row.clone()));
            Ok(())
        })
    };
    if job.inputs.get("dataset").fact(STATE) == Some(State::Exact) {
        read(&mut |_| Ok(()))?;
    } else if let Some(mujoco) = task.mujoco() {
        let logged = transitions::Layout::of_file(&path)?.state;
        for ((name, logged), (_, own)) in logged.into_iter().zip(task.state_fields()) {
            ensure!(
                logged == own,
                "the dataset's `{name}` has {logged} values, but that of {} has {own}",
                task.name
            );
        }
        let mut states = LoggedStates::new(mujoco, tolerance);
        read(&mut |row| {
            states.complete(row);
            Ok(())
        })?;
        job.host.remark(states.finish()?);
    } else {
        let mut states = ObservedStates::new(task, tolerance);
        read(&mut |row| states.complete(row))?;
        job.host.remark(states.finish()?);
    }
    Ok(starts)
}
