//! What a store has in Slurm's hands, as seen without a driver.

use std::collections::BTreeSet;

use anyhow::Result;

use super::commands::{self, State};
use super::submission::Submission;
use crate::store::{Key, Store, StudyId};

/// A study's unfinished instances.
#[derive(Default)]
pub struct Queued {
    pub pending: usize,
    pub running: usize,
    /// Slurm's ids of their arrays.
    pub arrays: Vec<String>,
}

/// It asks Slurm only if the study has submissions.
pub fn queued(store: &Store, study: &StudyId) -> Result<Queued> {
    let mut submissions = Submission::all(store)?;
    submissions.retain(|it| it.contents.study == *study);
    let mut queued = Queued::default();
    if submissions.is_empty() {
        return Ok(queued);
    }
    let names: Vec<_> = submissions.iter().map(Submission::name).collect();
    let states = commands::squeue(&names)?;
    let mut arrays = BTreeSet::new();
    for submission in &submissions {
        for (index, keys) in submission.contents.tasks.iter().enumerate() {
            let state = states.get(&(submission.name().into(), index));
            let Some(state) = state.filter(|state| state.is_live()) else {
                continue;
            };
            let unfinished = keys.len() - count_stored(store, keys)?;
            if state.is_running() {
                queued.running += unfinished;
            } else {
                queued.pending += unfinished;
            }
            arrays.insert(state.array.clone());
        }
    }
    queued.arrays.extend(arrays);
    Ok(queued)
}

/// Stops the study's driver, wherever it runs, and its jobs. Returns what was queued.
pub fn cancel(store: &Store, study: &StudyId) -> Result<Queued> {
    // First, or the driver would take the jobs' end for an accident, and send them again.
    store.cancel(study)?;
    let queued = queued(store, study)?;
    commands::scancel(&queued.arrays)?;
    Ok(queued)
}

/// Removes the submissions that no driver follows and whose results are all stored. With `may_ask`, also those that
/// Slurm is done with.
pub fn tidy(store: &Store, may_ask: bool) -> Result<()> {
    for submission in Submission::all(store)? {
        if store.is_being_run(&submission.contents.study)? {
            continue;
        }
        let keys = submission.contents.tasks.concat();
        if count_stored(store, &keys)? == keys.len() || may_ask && is_over(&submission) {
            // A node may still hold a file open. Then a later run removes it.
            submission.folder.remove().ok();
        }
    }
    Ok(())
}

fn is_over(submission: &Submission) -> bool {
    let states = commands::squeue(&[submission.name()]);
    states.is_ok_and(|states| !states.values().any(State::is_live))
}

pub(super) fn count_stored(store: &Store, keys: &[Key]) -> Result<usize> {
    let mut count = 0;
    for &key in keys {
        count += usize::from(store.look_up(key)?.is_some());
    }
    Ok(count)
}
