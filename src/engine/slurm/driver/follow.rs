//! Learns from Slurm and the store how the tasks stand.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::state::{Driver, Followed, Task};
use crate::engine::executor::{News, Running};
use crate::engine::slurm::commands::{self, States};
use crate::engine::slurm::submission::Submission;

/// How long a submission without an answer from `sbatch` may take to appear, in polls.
const POLLS_TO_APPEAR: u32 = 6;

impl Driver<'_, '_> {
    /// Takes over what an earlier or another driver sent, so that nothing goes twice.
    pub(super) fn inherit(&mut self) -> Result<()> {
        for folder in self.store().submissions()? {
            if !self.followed.contains_key(&folder.name)
                && let Some(submission) = Submission::open(folder)?
            {
                self.follow(submission, true);
                self.queries.next = Instant::now();
            }
        }
        Ok(())
    }

    /// One question about all tasks. If it fails, nothing changes.
    pub(super) fn query(&mut self, news: News) -> Result<()> {
        self.queries.back_off();
        let live = self.followed.values().filter(|it| it.has_live_tasks());
        let names: Vec<_> = live.map(|it| it.submission.name()).collect();
        if names.is_empty() {
            return Ok(());
        }
        let states = match commands::squeue(&names) {
            Ok(states) => states,
            Err(error) => {
                news(&format!("{error:#}; asking again later"));
                return Ok(());
            }
        };
        let mut is_changing = false;
        for followed in self.followed.values_mut() {
            is_changing |= followed.update(&states, POLLS_TO_APPEAR * self.poll)?;
        }
        if is_changing {
            self.queries.reset_pause();
            self.queries.hasten();
        }
        self.progress = self.progress_of_running_tasks()?;
        Ok(())
    }

    fn progress_of_running_tasks(&self) -> Result<Vec<Running>> {
        let mut progress = Vec::new();
        for (task, keys) in self.unsettled() {
            if task.is_running()
                && let Some(&key) = keys.first()
            {
                let fraction = self.store().checkpoint_progress(key)?.unwrap_or(0.0);
                progress.push(Running {
                    key,
                    seconds: 0.0,
                    fraction,
                    inherited: fraction,
                });
            }
        }
        Ok(progress)
    }
}

impl Followed<'_> {
    fn has_live_tasks(&self) -> bool {
        self.tasks.iter().any(|task| matches!(task, Task::Live(_)))
    }

    /// Returns whether anything has changed, or is about to.
    fn update(&mut self, states: &States, time_to_appear: Duration) -> Result<bool> {
        let name = self.submission.name();
        let is_listed = states.keys().any(|(job, _)| job == name);
        let is_known = is_listed || self.submission.is_accepted()?;
        if !is_known && self.submission.folder.age()? < time_to_appear {
            return Ok(true);
        }
        let mut has_changed = false;
        for (index, task) in self.tasks.iter_mut().enumerate() {
            let Task::Live(before) = task else {
                continue;
            };
            let now = states.get(&(name.into(), index)).cloned();
            has_changed |= *before != now;
            *task = match now {
                Some(state) if state.is_live() => Task::Live(Some(state)),
                // Whatever became of these is history, and what they lack is simply sent.
                _ if self.is_inherited || !is_known => Task::Settled,
                state => Task::Ended(state, Instant::now()),
            };
        }
        self.is_inherited = false;
        Ok(has_changed)
    }
}
