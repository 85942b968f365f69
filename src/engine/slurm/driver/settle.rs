//! Decides what happens to the jobs of a task that has ended.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::{Driver, Followed, Task};
use crate::engine::order::Ending;
use crate::engine::pool::News;
use crate::engine::slurm::submission::{Submission, Verdict};
use crate::store::Key;

impl Driver<'_, '_> {
    /// Settles the tasks whose fate is clear.
    pub(super) fn collect(&mut self, news: News) -> Result<()> {
        for name in self.followed.keys().cloned().collect::<Vec<_>>() {
            let mut followed = self.followed.remove(&name).expect("it was just listed");
            let is_followed = followed
                .tasks
                .iter()
                .any(|task| !matches!(task, Task::Settled));
            let judged = if is_followed {
                followed.submission.judged()?
            } else {
                Vec::new()
            };
            for index in 0..followed.tasks.len() {
                if matches!(followed.tasks[index], Task::Settled) {
                    continue;
                }
                let verdict = if judged.contains(&index) {
                    followed.submission.verdict(index)?
                } else {
                    None
                };
                if self.settle(&followed, index, verdict.unwrap_or_default(), news)? {
                    followed.tasks[index] = Task::Settled;
                    self.next_submission.0 =
                        self.next_submission.0.min(Instant::now() + self.poll());
                }
            }
            let is_over = followed
                .tasks
                .iter()
                .all(|task| matches!(task, Task::Settled));
            // A file that a node still holds open can keep an NFS folder in place. A later run removes it.
            if !(is_over
                && followed.submission.contents.study == self.settings.study
                && followed.submission.folder.remove().is_ok())
            {
                self.followed.insert(name, followed);
            }
        }
        Ok(())
    }

    /// Whether the task is now settled. Its jobs that stay open are sent again.
    fn settle(
        &mut self,
        followed: &Followed,
        index: usize,
        verdict: Verdict,
        news: News,
    ) -> Result<bool> {
        let (keys, store) = (
            &followed.submission.contents.tasks[index],
            self.runner.writer.store(),
        );
        let succeeded = verdict
            .iter()
            .filter(|(_, ending)| ending.has_result())
            .map(|(key, _)| *key);
        let in_sight = succeeded
            .clone()
            .map(|key| Ok(usize::from(store.look_up(key)?.is_some())))
            .sum::<Result<usize>>()?;
        let state = match &followed.tasks[index] {
            Task::Ended(state, since) => {
                // A worker that was killed leaves no verdict to wait for.
                let may_follow = verdict.is_empty()
                    && state.as_ref().is_none_or(|it| it.name == "COMPLETED")
                    || in_sight < succeeded.count();
                if may_follow
                    && since.elapsed().as_secs_f64() < self.cluster.profile.file_system_lag
                {
                    return Ok(false);
                }
                state.as_ref().map_or("unknown", |state| &state.name)
            }
            _ if in_sight == keys.len() => "COMPLETED",
            // It may be on its way back into the queue, and a failure may turn out to be for want of memory.
            _ => {
                self.next_query.0 = if verdict.is_empty() {
                    self.next_query.0
                } else {
                    self.next_query.0.min(Instant::now() + self.poll())
                };
                return Ok(false);
            }
        };
        let (mut verdict, log): (HashMap<_, _>, _) = (
            verdict.into_iter().collect(),
            followed.submission.log(index)?,
        );
        let lacked_memory = state == "OUT_OF_MEMORY"
            || [
                "oom-kill",
                "oom_kill",
                "exceeded memory limit",
                "memory allocation of",
            ]
            .iter()
            .any(|it| log.contains(it));
        let was_cut_off =
            lacked_memory || ["CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL"].contains(&state);
        let mut is_to_blame = true;
        for &key in keys {
            let Some(is_repeat) = self
                .open
                .get(&key)
                .map(|job| job.assignment.order.is_repeat)
            else {
                continue;
            };
            let ending = match (verdict.remove(&key), store.look_up(key)?.is_some()) {
                (Some(ending), true) if ending.has_result() => Some(ending),
                (_, true) if !is_repeat => Some(Ending::Found),
                (Some(ending @ (Ending::Failed { .. } | Ending::InputLost)), _) if !was_cut_off => {
                    Some(ending)
                }
                // Unless they are stacked, jobs run in order, so the first without a result was cut off.
                _ if std::mem::take(&mut is_to_blame)
                    || self.open[&key].assignment.order.together.is_some() =>
                {
                    self.set_back(
                        key,
                        if lacked_memory {
                            "OUT_OF_MEMORY"
                        } else {
                            state
                        },
                        &followed.submission,
                        &log,
                        news,
                    )?
                }
                _ => None,
            };
            ending
                .into_iter()
                .for_each(|ending| self.close(key, ending));
        }
        Ok(true)
    }

    pub(super) fn close(&mut self, key: Key, ending: Ending) {
        if let (
            Some(job),
            Ending::Ran {
                seconds,
                expected_seconds,
                ..
            },
        ) = (self.open.remove(&key), &ending)
        {
            let pace = self
                .packer
                .paces
                .entry(job.assignment.order.made.stage)
                .or_default();
            (pace.seconds, pace.expected_seconds) = (
                pace.seconds + seconds,
                pace.expected_seconds + expected_seconds,
            );
        }
        self.ended.push((key, ending));
    }

    /// Prepares another attempt, or gives the job up.
    fn set_back(
        &mut self,
        key: Key,
        state: &str,
        submission: &Submission,
        log: &str,
        news: News,
    ) -> Result<Option<Ending>> {
        let (megabytes, progress) = (
            submission.contents.memory >> 20,
            self.runner
                .writer
                .store()
                .checkpoint_progress(key)?
                .unwrap_or(0.0),
        );
        let minutes = self.packer.request(&[&self.open[&key]]).minutes;
        let job = self.open.get_mut(&key).expect("the job is open");
        let got_further = progress > std::mem::replace(&mut job.progress, progress);
        let cause = match state {
            "OUT_OF_MEMORY" => format!("ran out of memory at {megabytes} MB"),
            "TIMEOUT" => "ran out of time".into(),
            "FAILED" if log.is_empty() => {
                "could not start, as happens where the nodes do not see the store".into()
            }
            _ => format!("was cut off (Slurm's state: {state})"),
        };
        job.floor.0 = if state == "OUT_OF_MEMORY" {
            2 * megabytes
        } else {
            job.floor.0
        };
        job.floor.1 = if state == "TIMEOUT" && !got_further {
            2 * minutes
        } else {
            job.floor.1
        };
        job.setbacks += usize::from(state == "OUT_OF_MEMORY" || !got_further);
        let (job, retries) = (&self.open[&key], self.cluster.profile.retries);
        let is_at_limit =
            state == "OUT_OF_MEMORY" && self.packer.request(&[job]).megabytes <= megabytes;
        if job.setbacks <= retries && !is_at_limit {
            news(&format!(
                "{} {cause}, and is sent again",
                job.assignment.order.name()
            ));
            return Ok(None);
        }
        let reason = if is_at_limit {
            "no more can be asked for".into()
        } else {
            format!("it has had its {retries} retries")
        };
        let last_words = log
            .lines()
            .rfind(|line| !line.trim().is_empty())
            .map(|line| format!("; its log ends: {line:.300}"));
        let error = anyhow!("it {cause}, and {reason}{}", last_words.unwrap_or_default());
        Ok(Some(self.runner.failure(
            &job.assignment.order,
            &error,
            &format!("Slurm's log of its task:\n{log}\n"),
        )))
    }
}
