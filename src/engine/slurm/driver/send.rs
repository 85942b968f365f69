//! Sends ready jobs as arrays, within the site's limits.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::state::Driver;
use crate::engine::executor::News;
use crate::engine::order::{Ending, Order};
use crate::engine::slurm::batches::Array;
use crate::engine::slurm::commands::{self, Crowd, Submitted};
use crate::engine::slurm::submission::Submission;
use crate::store::Key;

/// Within Slurm's own default.
const USUAL_ARRAY_SIZE: usize = 1000;
/// A job may end just after a refusal, so it takes many to show that the limit is 0.
const MOST_VAIN_ATTEMPTS: usize = 10;

impl Driver<'_, '_> {
    pub(super) fn send_what_is_ready(&mut self, news: News) -> Result<()> {
        let array_size = self.array_size();
        ensure!(array_size > 0, "this cluster has job arrays turned off");
        for array in self.ready_arrays() {
            let mut rest = &array.tasks[..];
            while !rest.is_empty() {
                let wanted = rest.len().min(array_size);
                let count = wanted.min(self.room.saturating_sub(self.unsettled().len()));
                // Topping the queue up one task at a time would mean a call for each.
                let is_worth_a_call = count >= wanted.min(self.room.div_ceil(4));
                if !is_worth_a_call || !self.submissions.is_due() {
                    return Ok(());
                }
                let tasks = self.sendable(&rest[..count])?;
                rest = &rest[count..];
                if !tasks.is_empty() {
                    self.send(&array, &tasks, news)?;
                }
            }
        }
        Ok(())
    }

    fn array_size(&self) -> usize {
        let own = self.cluster.profile.max_array_size;
        let limits = own.into_iter().chain(self.packer.site.limits.array_size);
        limits.min().unwrap_or(USUAL_ARRAY_SIZE)
    }

    fn ready_arrays(&self) -> Vec<Array> {
        let unsettled = self.unsettled().into_iter();
        let sent: HashSet<_> = unsettled.flat_map(|(_, keys)| keys).collect();
        let jobs = self.open.values();
        let waiting: Vec<_> = jobs
            .filter(|job| !sent.contains(&job.order().key))
            .collect();
        // Jobs that have only just ended are about to make others ready.
        let is_busy = waiting.len() < self.open.len() || !self.ended.is_empty();
        self.packer.pack(waiting, is_busy)
    }

    /// The tasks without the jobs that need no run or cannot go, which are closed.
    fn sendable(&mut self, tasks: &[Vec<Key>]) -> Result<Vec<Vec<Key>>> {
        let mut sendable = Vec::new();
        for task in tasks {
            let mut keys = Vec::new();
            for &key in task {
                match self.early_ending(self.open[&key].order())? {
                    Some(ending) => self.close(key, ending),
                    None => keys.push(key),
                }
            }
            if !keys.is_empty() {
                sendable.push(keys);
            }
        }
        Ok(sendable)
    }

    /// `None` if the job has to run, and its sources are now frozen for it.
    fn early_ending(&self, order: &Order) -> Result<Option<Ending>> {
        if !order.is_repeat && self.store().look_up(order.key)?.is_some() {
            return Ok(Some(Ending::Found));
        }
        for (name, path) in &order.sources {
            let digest = order.source_digest(name);
            if let Err(error) = self.runner.writer.keep_source(path, digest) {
                return Ok(Some(self.runner.failure(order, &error, "")));
            }
        }
        Ok(None)
    }

    /// `tasks` are some of the array's.
    fn send(&mut self, array: &Array, tasks: &[Vec<Key>], news: News) -> Result<()> {
        let Array { stage, request, .. } = array;
        let assignment = |key: &Key| &self.open[key].assignment;
        let of_task = |task: &Vec<Key>| task.iter().map(assignment).collect();
        let assignments: Vec<_> = tasks.iter().map(of_task).collect();
        let submission = Submission::create(
            self.runner,
            self.cluster,
            self.program,
            request,
            &assignments,
        )?;

        let arguments = submission.sbatch_arguments(request);
        let answer = arguments.and_then(|arguments| commands::sbatch(&arguments));
        if answer.is_err() {
            submission.folder.remove().ok();
        }
        let refusal = || format!("Slurm refuses the jobs of `{stage}`");
        match answer.with_context(refusal)? {
            Submitted::Accepted(id) => {
                submission.note_accepted(self.runner.writer, &id)?;
                self.after_acceptance(array, tasks, id, news)?;
            }
            Submitted::Full(crowd, error) => {
                submission.folder.remove()?;
                return self
                    .make_room(tasks.len(), crowd, &error, news)
                    .with_context(refusal);
            }
            Submitted::Unknown(error) => {
                submission.note_unanswered(self.runner.writer, &error)?;
                self.submissions.back_off();
                news(&format!(
                    "{error}; looking for the jobs before sending them again"
                ));
            }
        }
        self.follow(submission, false);
        // Soon, but not before the jobs have had a moment to start.
        self.queries.reset_pause();
        self.queries.hasten();
        self.queries.next = self.queries.next.max(Instant::now() + self.poll / 2);
        Ok(())
    }

    fn after_acceptance(
        &mut self,
        array: &Array,
        tasks: &[Vec<Key>],
        id: String,
        news: News,
    ) -> Result<()> {
        let stage = &array.stage;
        let instances: usize = tasks.iter().map(Vec::len).sum();
        let last = tasks.len() - 1;
        news(&format!(
            "sent {instances} of `{stage}` as the array {id}_[0-{last}]"
        ));
        let is_first = self.packer.note_sent(stage);
        if is_first && let Some(shortfall) = &array.request.shortfall {
            news(&format!("`{stage}` gets only {shortfall}"));
        }
        self.submissions.reset_pause();
        self.room = (self.room + 1).min(self.cluster.profile.max_queued);
        self.vain_attempts = 0;
        // A `cancel` that came during the call has not seen this array.
        if self.is_cancelled()? {
            commands::scancel(&[id])?;
        }
        Ok(())
    }

    /// Aims at fewer tasks in the queue. An error means that not even one will ever fit.
    fn make_room(&mut self, refused: usize, crowd: Crowd, error: &str, news: News) -> Result<()> {
        let queued = self.unsettled().len();
        let is_alone = refused == 1 && queued == 0 && crowd == Crowd::User;
        if is_alone && !commands::user_may_have_jobs() {
            self.vain_attempts += 1;
        } else {
            self.vain_attempts = 0;
        }
        ensure!(
            self.vain_attempts < MOST_VAIN_ATTEMPTS,
            "{error}; you have no job in the queue, so waiting will not help: \
             check the profile's `account`, `partition` and `qos`"
        );
        self.room = (queued + refused / 2).max(1);
        self.submissions.back_off();
        let room = self.room;
        news(&format!(
            "{error}; keeping at most {room} tasks in the queue"
        ));
        Ok(())
    }
}
