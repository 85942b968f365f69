//! Sends ready jobs as arrays, within the site's limits.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Context, Result};

use super::{Driver, Followed, Task};
use crate::engine::order::Ending;
use crate::engine::pool::News;
use crate::engine::slurm::batches::Request;
use crate::engine::slurm::commands::{self, Submitted};
use crate::engine::slurm::submission::{ACCEPTED, Submission};
use crate::store::Key;

impl Driver<'_, '_> {
    /// The tasks without the jobs that need no run or cannot go, which are closed.
    fn sendable(&mut self, tasks: &[Vec<Key>]) -> Result<Vec<Vec<Key>>> {
        let (writer, mut kept) = (self.runner.writer, tasks.to_vec());
        for &key in tasks.iter().flatten() {
            let order = &self.open[&key].assignment.order;
            let frozen = order.sources.iter().try_for_each(|(name, path)| {
                writer
                    .keep_source(path, order.source_digest(name))
                    .map(drop)
            });
            match frozen {
                _ if !order.is_repeat && writer.store().look_up(key)?.is_some() => {
                    self.close(key, Ending::Found)
                }
                Err(error) => self.close(key, self.runner.failure(order, &error, "")),
                Ok(()) => {}
            }
        }
        kept.iter_mut()
            .for_each(|task| task.retain(|key| self.open.contains_key(key)));
        kept.retain(|task| !task.is_empty());
        Ok(kept)
    }

    pub(super) fn send_what_is_ready(&mut self, news: News) -> Result<()> {
        let held: HashSet<_> = self.unsettled().flat_map(|(keys, _)| keys).collect();
        let (ours, waiting): (Vec<_>, Vec<_>) = self
            .open
            .values()
            .partition(|job| held.contains(&job.assignment.order.key));
        // Jobs that have only just ended are about to make others ready.
        let arrays = self
            .packer
            .pack(waiting, !ours.is_empty() || !self.ended.is_empty());
        let size = [
            self.cluster.profile.max_array_size,
            self.packer.limits.array_size,
        ]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(1000);
        anyhow::ensure!(size > 0, "this cluster has job arrays turned off");
        for (request, tasks) in arrays {
            let mut rest = &tasks[..];
            while !rest.is_empty() {
                let queued = self.unsettled().count();
                let count = rest.len().min(size).min(self.room.saturating_sub(queued));
                // Topping the queue up one task at a time would mean a call for each.
                if Instant::now() < self.next_submission.0
                    || count < rest.len().min(size).min(self.room.div_ceil(4))
                {
                    return Ok(());
                }
                let tasks = self.sendable(rest.split_off(..count).unwrap_or_default())?;
                if !tasks.is_empty() {
                    self.send(&request, &tasks, queued, news)?;
                }
            }
        }
        Ok(())
    }

    fn send(
        &mut self,
        request: &Request,
        tasks: &[Vec<Key>],
        queued: usize,
        news: News,
    ) -> Result<()> {
        let assignments: Vec<Vec<_>> = tasks
            .iter()
            .map(|task| task.iter().map(|key| &self.open[key].assignment).collect())
            .collect();
        let submission = Submission::create(
            self.runner.writer,
            (self.cluster, self.program),
            self.settings,
            request,
            &assignments,
        )?;
        let answer = submission
            .sbatch_arguments(request)
            .and_then(commands::sbatch);
        let (stage, instances) = (&request.stage, tasks.iter().map(Vec::len).sum::<usize>());
        match answer
            .inspect_err(|_| drop(submission.folder.remove()))
            .with_context(|| format!("Slurm refuses the jobs of `{stage}`"))?
        {
            Submitted::Accepted(array) => {
                submission
                    .folder
                    .write(self.runner.writer, ACCEPTED, &array)?;
                news(&format!(
                    "sent {instances} of `{stage}` as the array {array}_[0-{}]",
                    tasks.len() - 1
                ));
                self.packer
                    .paces
                    .entry(stage.clone())
                    .or_default()
                    .first_sent
                    .get_or_insert_with(Instant::now);
                self.next_submission.1 = self.poll();
                self.room = (self.room + 1).min(self.cluster.profile.max_queued);
                // A `cancel` that came during the call has not seen this array.
                if self.is_cancelled()? {
                    commands::scancel(&[array])?;
                }
            }
            Submitted::Full(error) => {
                self.room = (queued + tasks.len() / 2).max(1);
                self.next_submission = self.backed_off(self.next_submission);
                news(&format!(
                    "{error}; keeping at most {} tasks in the queue",
                    self.room
                ));
                return Ok(submission.folder.remove()?);
            }
            Submitted::Unknown(error) => {
                // This also starts the time that the jobs have to appear.
                submission
                    .folder
                    .write(self.runner.writer, "unanswered.json", &error)?;
                self.next_submission = self.backed_off(self.next_submission);
                news(&format!(
                    "{error}; looking for the jobs before sending them again"
                ));
            }
        }
        self.next_query = (
            self.next_query
                .0
                .min(Instant::now() + self.poll())
                .max(Instant::now() + self.poll() / 2),
            self.poll(),
        );
        let tasks = tasks.iter().map(|_| Task::Live(None)).collect();
        self.followed.insert(
            submission.folder.name.clone(),
            Followed {
                submission,
                tasks,
                is_inherited: false,
            },
        );
        Ok(())
    }
}
