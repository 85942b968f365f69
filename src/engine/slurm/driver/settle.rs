//! Decides what happens to the jobs of a task that has ended.

use std::collections::HashMap;

use anyhow::{Result, anyhow};

use super::state::{Driver, Followed, Task};
use crate::engine::executor::News;
use crate::engine::order::Ending;
use crate::engine::slurm::queued::count_stored;
use crate::engine::slurm::submission::Verdict;
use crate::store::Key;

const COMPLETED: &str = "COMPLETED";
const OUT_OF_MEMORY: &str = "OUT_OF_MEMORY";
const TIMEOUT: &str = "TIMEOUT";
/// The states of a task that something other than its jobs has ended.
const CUT_OFF: [&str; 5] = [
    "CANCELLED",
    "NODE_FAIL",
    OUT_OF_MEMORY,
    "PREEMPTED",
    TIMEOUT,
];
/// Slurm does not always notice a lack of memory, but the task's log then has one of these.
const LACK_OF_MEMORY: [&str; 4] = [
    "oom-kill",
    "oom_kill",
    "exceeded memory limit",
    "memory allocation of",
];

/// How a task ended.
struct Fate {
    /// Slurm's word for it.
    state: String,
    log: String,
    /// What it had asked for.
    megabytes: u64,
}

impl Fate {
    fn cause(&self) -> String {
        match self.state.as_str() {
            OUT_OF_MEMORY => format!("ran out of memory at {} MB", self.megabytes),
            TIMEOUT => "ran out of time".into(),
            "FAILED" if self.log.is_empty() => {
                "could not start, as happens where the nodes do not see the store".into()
            }
            state => format!("was cut off (Slurm's state: {state})"),
        }
    }

    fn last_words(&self) -> String {
        match self.log.lines().rfind(|line| !line.trim().is_empty()) {
            Some(line) => format!("; its log ends: {line:.300}"),
            None => String::new(),
        }
    }
}

impl Driver<'_, '_> {
    /// Settles the tasks whose fate is clear, and removes the study's submissions that are over.
    pub(super) fn settle_what_ended(&mut self, news: News) -> Result<()> {
        for (name, mut followed) in std::mem::take(&mut self.followed) {
            if !followed.tasks.iter().all(Task::is_settled) {
                self.settle_tasks(&mut followed, news)?;
            }
            let is_over = followed.tasks.iter().all(Task::is_settled);
            let is_ours = followed.submission.contents.study == *self.runner.writer.study();
            // A file that a node still holds open can keep an NFS folder in place. A later run removes it.
            let is_removed = is_over && is_ours && followed.submission.folder.remove().is_ok();
            if !is_removed {
                self.followed.insert(name, followed);
            }
        }
        Ok(())
    }

    fn settle_tasks(&mut self, followed: &mut Followed, news: News) -> Result<()> {
        let submission = &followed.submission;
        let judged = submission.judged()?;
        for (index, task) in followed.tasks.iter_mut().enumerate() {
            if task.is_settled() {
                continue;
            }
            let mut verdict = Verdict::new();
            if judged.contains(&index) {
                verdict = submission.verdict(index)?.unwrap_or_default();
            }
            let keys = &submission.contents.tasks[index];
            let Some(state) = self.final_state(task, keys, &verdict)? else {
                continue;
            };
            let log = submission.log(index)?;
            let lacked_memory = LACK_OF_MEMORY.iter().any(|words| log.contains(words));
            let fate = Fate {
                state: if lacked_memory {
                    OUT_OF_MEMORY.into()
                } else {
                    state
                },
                log,
                megabytes: submission.contents.requested.memory >> 20,
            };
            self.settle_jobs(keys, verdict, &fate, news)?;
            *task = Task::Settled;
            self.submissions.hasten();
        }
        Ok(())
    }

    /// `None` while more may be learned of the task.
    fn final_state(
        &mut self,
        task: &Task,
        keys: &[Key],
        verdict: &Verdict,
    ) -> Result<Option<String>> {
        let successes = verdict.iter().filter(|(_, ending)| ending.has_result());
        let successes: Vec<_> = successes.map(|(key, _)| *key).collect();
        let in_sight = count_stored(self.store(), &successes)?;
        let Task::Ended(state, since) = task else {
            if in_sight == keys.len() {
                return Ok(Some(COMPLETED.into()));
            }
            // It may be on its way back into the queue, and a failure may turn out to be for want of memory.
            if !verdict.is_empty() {
                self.queries.hasten();
            }
            return Ok(None);
        };
        let state = state.as_ref().map(|state| state.name.as_str());
        // A worker that was killed leaves no verdict to wait for.
        let lacks_verdict = verdict.is_empty() && matches!(state, None | Some(COMPLETED));
        let lacks_files = lacks_verdict || in_sight < successes.len();
        if lacks_files && since.elapsed().as_secs_f64() < self.cluster.profile.file_system_lag {
            return Ok(None);
        }
        Ok(Some(state.unwrap_or("unknown").into()))
    }

    /// Jobs that stay open are sent again.
    fn settle_jobs(
        &mut self,
        keys: &[Key],
        verdict: Verdict,
        fate: &Fate,
        news: News,
    ) -> Result<()> {
        let mut endings: HashMap<_, _> = verdict.into_iter().collect();
        let was_cut_off = CUT_OFF.contains(&fate.state.as_str());
        let mut has_found_culprit = false;
        for &key in keys {
            let Some(job) = self.open.get(&key) else {
                continue;
            };
            let is_stored = self.store().look_up(key)?.is_some();
            match endings.remove(&key) {
                Some(ending) if is_stored && ending.has_result() => self.close(key, ending),
                _ if is_stored && !job.order().is_repeat => self.close(key, Ending::Found),
                Some(ending @ (Ending::Failed { .. } | Ending::InputLost)) if !was_cut_off => {
                    self.close(key, ending);
                }
                // Unless they are stacked, jobs run in order, so the first without a result was cut off.
                _ if !has_found_culprit || job.order().together.is_some() => {
                    has_found_culprit = true;
                    self.set_back(key, fate, news)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Prepares another attempt, or gives the job up.
    fn set_back(&mut self, key: Key, fate: &Fate, news: News) -> Result<()> {
        let progress = self.store().checkpoint_progress(key)?.unwrap_or(0.0);
        let job = self.open.get_mut(&key).expect("the job is open");
        let got_further = progress > job.progress;
        job.progress = progress;
        let lacked_memory = fate.state == OUT_OF_MEMORY;
        if lacked_memory {
            job.floor.megabytes = 2 * fate.megabytes;
        }
        if fate.state == TIMEOUT && !got_further {
            job.floor.minutes = 2 * self.packer.request(&[job]).amounts.minutes;
        }
        if lacked_memory || !got_further {
            job.setbacks += 1;
        }

        let cause = fate.cause();
        let retries = self.cluster.profile.retries;
        let next = self.packer.request(&[job]).amounts;
        let reason = if lacked_memory && next.megabytes <= fate.megabytes {
            "no more can be asked for".into()
        } else if job.setbacks > retries {
            format!("it has had its {retries} retries")
        } else {
            news(&format!(
                "{} {cause}, and is sent again",
                job.order().name()
            ));
            return Ok(());
        };
        let error = anyhow!("it {cause}, and {reason}{}", fate.last_words());
        let log = format!("Slurm's log of its task:\n{}\n", fate.log);
        let ending = self.runner.failure(job.order(), &error, &log);
        self.close(key, ending);
        Ok(())
    }
}
