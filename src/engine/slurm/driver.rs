//! Sends tasks, follows them, and decides what happens to the jobs of one that ended badly.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::Cluster;
use super::batches::{Open, Packer, Request};
use super::commands::{self, Limits, State, Submitted};
use super::submission::{ACCEPTED, Submission, Verdict};
use crate::digest::Digest;
use crate::engine::Settings;
use crate::engine::job::Runner;
use crate::engine::order::{Assignment, Ending};
use crate::engine::pool::{Executor, News, Pool, Running, Standing};
use crate::store::Key;

const LOOK: Duration = Duration::from_millis(500);
/// How long a submission without an answer from `sbatch` may take to appear, in polls.
const POLLS_TO_APPEAR: u32 = 6;

enum Task {
    /// With what Slurm last said of it.
    Live(Option<State>),
    /// Slurm is done with it, and its files may not be in sight yet.
    Ended(Option<State>, Instant),
    Settled,
}

struct Followed<'a> {
    submission: Submission<'a>,
    tasks: Vec<Task>,
    /// Another driver made it, and Slurm has not been asked about it yet.
    is_inherited: bool,
}

pub(in crate::engine) struct Driver<'scope, 'a> {
    cluster: &'a Cluster,
    settings: &'a Settings,
    runner: &'a Runner<'a>,
    /// For the few kinds that must run where the manifest is.
    local: Pool<'scope, 'a>,
    program: Digest,
    packer: Packer<'a>,
    open: HashMap<Key, Open>,
    followed: BTreeMap<String, Followed<'a>>,
    ended: Vec<(Key, Ending)>,
    cancellations: u64,
    /// The most tasks in the queue, as far as Slurm has shown.
    room: usize,
    next_look: Instant,
    next_query: (Instant, Duration),
    next_submission: (Instant, Duration),
    progress: Vec<Running>,
}

impl<'scope, 'a> Driver<'scope, 'a> {
    pub fn new(
        cluster: &'a Cluster,
        settings: &'a Settings,
        runner: &'a Runner<'a>,
        local: Pool<'scope, 'a>,
    ) -> Result<Self> {
        let (store, now) = (runner.writer.store(), Instant::now());
        let (program, poll) =
            (store.source_digest(&cluster.program)?, Duration::from_secs_f64(cluster.profile.poll_seconds));
        runner.writer.keep_source(&cluster.program, program)?;
        Ok(Self {
            cluster,
            settings,
            runner,
            local,
            program,
            packer: Packer { profile: &cluster.profile, limits: Limits::ask()?, paces: HashMap::new() },
            open: HashMap::new(),
            followed: BTreeMap::new(),
            ended: Vec::new(),
            cancellations: store.cancellations(&settings.study)?,
            room: cluster.profile.max_queued,
            next_look: now,
            next_query: (now, poll),
            next_submission: (now, poll),
            progress: Vec::new(),
        })
    }

    fn poll(&self) -> Duration {
        Duration::from_secs_f64(self.cluster.profile.poll_seconds)
    }

    /// The next moment and the pause after it, for something that keeps coming to nothing.
    fn backed_off(&self, (_, pause): (Instant, Duration)) -> (Instant, Duration) {
        (Instant::now() + pause, (2 * pause).min(12 * self.poll()))
    }

    fn unsettled(&self) -> impl Iterator<Item = (&Vec<Key>, &Task)> {
        let tasks = self.followed.values().flat_map(|it| it.submission.contents.tasks.iter().zip(&it.tasks));
        tasks.filter(|(_, task)| !matches!(task, Task::Settled))
    }

    fn is_cancelled(&self) -> Result<bool> {
        Ok(self.runner.writer.store().cancellations(&self.settings.study)? != self.cancellations)
    }

    /// Takes over what an earlier or another driver sent, so that nothing goes twice.
    fn inherit(&mut self) -> Result<()> {
        for folder in self
            .runner
            .writer
            .store()
            .submissions()?
            .into_iter()
            .filter(|it| !self.followed.contains_key(&it.name))
            .collect::<Vec<_>>()
        {
            let Some(submission) = Submission::open(folder)? else { continue };
            let tasks = submission.contents.tasks.iter().map(|_| Task::Live(None)).collect();
            self.followed.insert(submission.folder.name.clone(), Followed { submission, tasks, is_inherited: true });
            self.next_query.0 = Instant::now();
        }
        Ok(())
    }

    /// One question about all tasks. If it fails, nothing changes.
    fn query(&mut self, news: News) -> Result<()> {
        self.next_query = self.backed_off(self.next_query);
        let names = self.followed.iter().filter(|(_, it)| it.tasks.iter().any(|task| matches!(task, Task::Live(_))));
        let names: Vec<_> = names.map(|(name, _)| name.as_str()).collect();
        if names.is_empty() {
            return Ok(());
        }
        let Ok(states) =
            commands::squeue(names.into_iter()).map_err(|error| news(&format!("{error:#}; asking again later")))
        else {
            return Ok(());
        };
        let (grace, mut has_changed) = (POLLS_TO_APPEAR * self.poll(), false);
        for (name, Followed { submission, tasks, is_inherited }) in &mut self.followed {
            let is_known = states.keys().any(|(own, _)| own == name)
                || submission.folder.files()?.iter().any(|file| file == ACCEPTED);
            if !is_known && submission.folder.age()? < grace {
                has_changed = true;
                continue;
            }
            for (index, task) in tasks.iter_mut().enumerate() {
                let (Task::Live(before), now) = (&*task, states.get(&(name.clone(), index)).cloned()) else { continue };
                has_changed |= *before != now;
                *task = match now {
                    Some(state) if state.is_live() => Task::Live(Some(state)),
                    // Whatever became of these is history, and what they lack is simply sent.
                    _ if *is_inherited || !is_known => Task::Settled,
                    state => Task::Ended(state, Instant::now()),
                };
            }
            *is_inherited = false;
        }
        if has_changed {
            self.next_query = (Instant::now() + self.poll(), self.poll());
        }
        self.look_at_progress()
    }

    fn look_at_progress(&mut self) -> Result<()> {
        let running =
            self.unsettled().filter(|(_, task)| matches!(task, Task::Live(Some(state)) if state.is_running()));
        let progress = running.filter_map(|(keys, _)| keys.first()).map(|&key| {
            let fraction = self.runner.writer.store().checkpoint_progress(key)?.unwrap_or(0.0);
            Ok(Running { key, seconds: 0.0, fraction, inherited: fraction })
        });
        self.progress = progress.collect::<Result<_>>()?;
        Ok(())
    }

    /// Settles the tasks whose fate is clear.
    fn collect(&mut self, news: News) -> Result<()> {
        for name in self.followed.keys().cloned().collect::<Vec<_>>() {
            let mut followed = self.followed.remove(&name).expect("it was just listed");
            let is_followed = followed.tasks.iter().any(|task| !matches!(task, Task::Settled));
            let judged = if is_followed { followed.submission.judged()? } else { Vec::new() };
            for index in 0..followed.tasks.len() {
                if matches!(followed.tasks[index], Task::Settled) {
                    continue;
                }
                let verdict = if judged.contains(&index) { followed.submission.verdict(index)? } else { None };
                if self.settle(&followed, index, verdict.unwrap_or_default(), news)? {
                    followed.tasks[index] = Task::Settled;
                    self.next_submission.0 = self.next_submission.0.min(Instant::now() + self.poll());
                }
            }
            let is_over = followed.tasks.iter().all(|task| matches!(task, Task::Settled));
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
    fn settle(&mut self, followed: &Followed, index: usize, verdict: Verdict, news: News) -> Result<bool> {
        let (keys, store) = (&followed.submission.contents.tasks[index], self.runner.writer.store());
        let succeeded = verdict.iter().filter(|(_, ending)| ending.has_result()).map(|(key, _)| *key);
        let in_sight =
            succeeded.clone().map(|key| Ok(usize::from(store.look_up(key)?.is_some()))).sum::<Result<usize>>()?;
        let state = match &followed.tasks[index] {
            Task::Ended(state, since) => {
                // A worker that was killed leaves no verdict to wait for.
                let may_follow = verdict.is_empty() && state.as_ref().is_none_or(|it| it.name == "COMPLETED")
                    || in_sight < succeeded.count();
                if may_follow && since.elapsed().as_secs_f64() < self.cluster.profile.file_system_lag {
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
        let (mut verdict, log): (HashMap<_, _>, _) = (verdict.into_iter().collect(), followed.submission.log(index)?);
        let lacked_memory = state == "OUT_OF_MEMORY"
            || ["oom-kill", "oom_kill", "exceeded memory limit", "memory allocation of"]
                .iter()
                .any(|it| log.contains(it));
        let mut is_to_blame = true;
        for &key in keys {
            let Some(is_repeat) = self.open.get(&key).map(|job| job.assignment.order.is_repeat) else { continue };
            let ending = match (verdict.remove(&key), store.look_up(key)?.is_some()) {
                (Some(ending), true) if ending.has_result() => Some(ending),
                (_, true) if !is_repeat => Some(Ending::Found),
                (Some(ending @ (Ending::Failed { .. } | Ending::InputLost)), _) if !lacked_memory => Some(ending),
                // Jobs run in order, so the first without a result is the one that was cut off.
                _ if std::mem::take(&mut is_to_blame) => self.set_back(
                    key,
                    if lacked_memory { "OUT_OF_MEMORY" } else { state },
                    &followed.submission,
                    &log,
                    news,
                )?,
                _ => None,
            };
            ending.into_iter().for_each(|ending| self.close(key, ending));
        }
        Ok(true)
    }

    fn close(&mut self, key: Key, ending: Ending) {
        if let (Some(job), Ending::Ran { seconds, expected_seconds, .. }) = (self.open.remove(&key), &ending) {
            let pace = self.packer.paces.entry(job.assignment.order.made.stage).or_default();
            (pace.seconds, pace.expected_seconds) = (pace.seconds + seconds, pace.expected_seconds + expected_seconds);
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
        let (megabytes, progress) =
            (submission.contents.memory >> 20, self.runner.writer.store().checkpoint_progress(key)?.unwrap_or(0.0));
        let minutes = self.packer.request(&[&self.open[&key]]).minutes;
        let job = self.open.get_mut(&key).expect("the job is open");
        let got_further = progress > std::mem::replace(&mut job.progress, progress);
        let cause = match state {
            "OUT_OF_MEMORY" => format!("ran out of memory at {megabytes} MB"),
            "TIMEOUT" => "ran out of time".into(),
            _ => format!("was cut off (Slurm's state: {state})"),
        };
        job.floor.0 = if state == "OUT_OF_MEMORY" { 2 * megabytes } else { job.floor.0 };
        job.floor.1 = if state == "TIMEOUT" && !got_further { 2 * minutes } else { job.floor.1 };
        job.setbacks += usize::from(state == "OUT_OF_MEMORY" || !got_further);
        let (job, retries) = (&self.open[&key], self.cluster.profile.retries);
        let is_at_limit = state == "OUT_OF_MEMORY" && self.packer.request(&[job]).megabytes <= megabytes;
        if job.setbacks <= retries && !is_at_limit {
            news(&format!("{} {cause}, and is sent again", job.assignment.order.name()));
            return Ok(None);
        }
        let reason =
            if is_at_limit { "no more can be asked for".into() } else { format!("it has had its {retries} retries") };
        let last_words =
            log.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!("; its log ends: {line:.300}"));
        let error = anyhow!("it {cause}, and {reason}{}", last_words.unwrap_or_default());
        Ok(Some(self.runner.failure(&job.assignment.order, &error, &format!("Slurm's log of its task:\n{log}\n"))))
    }

    /// The open jobs that no task holds, after closing those that need none or cannot go.
    fn waiting(&mut self, tasks: &[Vec<Key>]) -> Result<Vec<Vec<Key>>> {
        let (writer, mut kept) = (self.runner.writer, tasks.to_vec());
        for &key in tasks.iter().flatten() {
            let order = &self.open[&key].assignment.order;
            let frozen = order
                .sources
                .iter()
                .try_for_each(|(name, path)| writer.keep_source(path, order.source_digest(name)).map(drop));
            match frozen {
                _ if !order.is_repeat && writer.store().look_up(key)?.is_some() => self.close(key, Ending::Found),
                Err(error) => self.close(key, self.runner.failure(order, &error, "")),
                Ok(()) => {}
            }
        }
        kept.iter_mut().for_each(|task| task.retain(|key| self.open.contains_key(key)));
        kept.retain(|task| !task.is_empty());
        Ok(kept)
    }

    fn send_what_is_ready(&mut self, news: News) -> Result<()> {
        let held: HashSet<_> = self.unsettled().flat_map(|(keys, _)| keys).collect();
        let (ours, waiting): (Vec<_>, Vec<_>) =
            self.open.values().partition(|job| held.contains(&job.assignment.order.key));
        // Jobs that have only just ended are about to make others ready.
        let arrays = self.packer.pack(waiting, !ours.is_empty() || !self.ended.is_empty());
        let size = [self.cluster.profile.max_array_size, self.packer.limits.array_size]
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
                if Instant::now() < self.next_submission.0 || count < rest.len().min(size).min(self.room.div_ceil(4)) {
                    return Ok(());
                }
                let tasks = self.waiting(rest.split_off(..count).unwrap_or_default())?;
                if !tasks.is_empty() {
                    self.send(&request, &tasks, queued, news)?;
                }
            }
        }
        Ok(())
    }

    fn send(&mut self, request: &Request, tasks: &[Vec<Key>], queued: usize, news: News) -> Result<()> {
        let assignments: Vec<Vec<_>> =
            tasks.iter().map(|task| task.iter().map(|key| &self.open[key].assignment).collect()).collect();
        let submission =
            Submission::create(self.runner.writer, (self.cluster, self.program), self.settings, request, &assignments)?;
        let answer = commands::sbatch(submission.sbatch_arguments(request)?);
        let (stage, instances) = (&request.stage, tasks.iter().map(Vec::len).sum::<usize>());
        match answer
            .inspect_err(|_| drop(submission.folder.remove()))
            .with_context(|| format!("Slurm refuses the jobs of `{stage}`"))?
        {
            Submitted::Accepted(array) => {
                submission.folder.write(self.runner.writer, ACCEPTED, &array)?;
                news(&format!("sent {instances} of `{stage}` as array {array}, in {} tasks", tasks.len()));
                self.packer.paces.entry(stage.clone()).or_default().first_sent.get_or_insert_with(Instant::now);
                self.next_submission.1 = self.poll();
                self.room = (self.room + 1).min(self.cluster.profile.max_queued);
                // A `cancel` that came during the call has not seen this array.
                if self.is_cancelled()? {
                    commands::scancel(&[array])?;
                }
            }
            Submitted::Full => {
                self.room = (queued + tasks.len() / 2).max(1);
                self.next_submission = self.backed_off(self.next_submission);
                news(&format!("Slurm's queue is full, so at most {} tasks are kept in it", self.room));
                return Ok(submission.folder.remove()?);
            }
            Submitted::Unknown(error) => {
                self.next_submission = self.backed_off(self.next_submission);
                news(&format!("{error}; looking for the jobs before sending them again"));
            }
        }
        self.next_query =
            (self.next_query.0.min(Instant::now() + self.poll()).max(Instant::now() + self.poll() / 2), self.poll());
        let tasks = tasks.iter().map(|_| Task::Live(None)).collect();
        self.followed.insert(submission.folder.name.clone(), Followed { submission, tasks, is_inherited: false });
        Ok(())
    }
}

impl Executor for Driver<'_, '_> {
    fn submit(&mut self, assignment: Assignment) {
        if assignment.must_run_here {
            return self.local.submit(assignment);
        }
        self.open.insert(
            assignment.order.key,
            Open { assignment, since: Instant::now(), setbacks: 0, floor: (0, 0), progress: 0.0 },
        );
        self.next_look = Instant::now();
    }

    fn wait(&mut self, news: News) -> Result<Vec<(Key, Ending)>> {
        if Instant::now() >= self.next_look && !self.runner.is_stopping() {
            self.next_look = Instant::now() + LOOK;
            if self.is_cancelled()? {
                news("this study has been cancelled");
                self.runner.stop();
                return Ok(Vec::new());
            }
            self.inherit()?;
            if Instant::now() >= self.next_query.0 {
                self.query(news)?;
            }
            self.collect(news)?;
            if !self.is_cancelled()? {
                self.send_what_is_ready(news)?;
            }
        }
        if self.ended.is_empty() { self.local.wait(news) } else { Ok(std::mem::take(&mut self.ended)) }
    }

    fn is_done(&self) -> bool {
        self.local.is_done() && (self.open.is_empty() || self.runner.is_stopping())
    }

    fn standing(&self) -> Standing {
        let states: Vec<_> = self
            .unsettled()
            .filter_map(|(_, task)| if let Task::Live(state) = task { Some(state) } else { None })
            .collect();
        let running = states.iter().filter(|state| state.as_ref().is_some_and(State::is_running)).count();
        let reason = states.iter().copied().flatten().find(|state| !state.is_running() && state.reason != "None");
        let reason = reason.map(|state| format!(" ({})", state.reason)).unwrap_or_default();
        let waiting = Some(format!("{running} tasks running and {} pending{reason}", states.len() - running));
        Standing { running: self.progress.clone(), slots: running, waiting }
    }
}
