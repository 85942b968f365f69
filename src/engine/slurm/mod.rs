//! Carries out orders on a Slurm cluster.
//!
//! A live driver sends ready jobs as arrays. Each task of an array is a worker with a batch of jobs, which publishes
//! into the shared store and leaves a verdict. The store decides success, and Slurm only explains failure.

mod batches;
mod commands;
mod driver;
mod profile;
mod submission;
mod worker;

use std::path::PathBuf;

use anyhow::Result;

pub(super) use driver::Driver;
pub use profile::Profile;
pub use worker::Worker;

use crate::store::{Store, Study};
use commands::State;
use submission::Submission;

pub struct Cluster {
    pub profile: Profile,
    /// This program, for the workers to run.
    pub program: PathBuf,
}

/// A study's instances in Slurm's hands.
#[derive(Default)]
pub struct Queued {
    pub pending: usize,
    pub running: usize,
    /// Slurm's ids of their arrays.
    pub arrays: Vec<String>,
}

/// It asks Slurm only if the study has submissions.
pub fn queued(store: &Store, study: &Study) -> Result<Queued> {
    let submissions: Vec<_> = Submission::all(store)?
        .into_iter()
        .filter(|it| it.contents.study == *study)
        .collect();
    let mut queued = Queued::default();
    if submissions.is_empty() {
        return Ok(queued);
    }
    let states = commands::squeue(submissions.iter().map(|it| it.folder.name.as_str()))?;
    for submission in &submissions {
        for (index, keys) in submission.contents.tasks.iter().enumerate() {
            let Some(state) = states
                .get(&(submission.folder.name.clone(), index))
                .filter(|state| state.is_live())
            else {
                continue;
            };
            let unfinished = keys
                .iter()
                .map(|&key| Ok(usize::from(store.look_up(key)?.is_none())))
                .sum::<Result<usize>>()?;
            *(if state.is_running() {
                &mut queued.running
            } else {
                &mut queued.pending
            }) += unfinished;
            queued.arrays.push(state.array.clone());
        }
    }
    queued.arrays.sort();
    queued.arrays.dedup();
    Ok(queued)
}

/// Stops the study's driver, wherever it runs, and its jobs. Returns what was queued.
pub fn cancel(store: &Store, study: &Study) -> Result<Queued> {
    // First, or the driver would take the jobs' end for an accident, and send them again.
    store.cancel(study)?;
    let queued = queued(store, study)?;
    commands::scancel(&queued.arrays)?;
    Ok(queued)
}

/// Removes the submissions that no driver follows and whose results are all stored. With `may_ask`, also those that
/// Slurm is done with.
pub fn tidy(store: &Store, may_ask: bool) -> Result<()> {
    for Submission { folder, contents } in Submission::all(store)? {
        if store.is_being_run(&contents.study)? {
            continue;
        }
        let mut keys = contents.tasks.iter().flatten();
        let is_stored = keys.try_fold(true, |all, &key| {
            anyhow::Ok(all && store.look_up(key)?.is_some())
        })?;
        let is_over = || {
            commands::squeue([&*folder.name].into_iter())
                .is_ok_and(|it| !it.values().any(State::is_live))
        };
        if is_stored || may_ask && is_over() {
            // A node may still hold a file open. Then a later run removes it.
            folder.remove().ok();
        }
    }
    Ok(())
}
