//! Follows the tasks that Slurm holds, and keeps it supplied.

mod send;
mod settle;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Cluster;
use super::batches::{Open, Packer};
use super::commands::{self, Limits, State};
use super::submission::{ACCEPTED, Submission};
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
        let (program, poll) = (
            store.source_digest(&cluster.program)?,
            Duration::from_secs_f64(cluster.profile.poll_seconds),
        );
        runner.writer.keep_source(&cluster.program, program)?;
        Ok(Self {
            cluster,
            settings,
            runner,
            local,
            program,
            packer: Packer {
                profile: &cluster.profile,
                limits: Limits::ask()?,
                paces: HashMap::new(),
            },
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

    /// A run that stops by itself takes its jobs along. After Ctrl-C they go on.
    pub fn finish(&self) -> Result<()> {
        if self.runner.is_stopping() && !self.settings.machine.interrupt.load(Relaxed) {
            commands::scancel(
                &super::queued(self.runner.writer.store(), &self.settings.study)?.arrays,
            )?;
        }
        Ok(())
    }

    fn poll(&self) -> Duration {
        Duration::from_secs_f64(self.cluster.profile.poll_seconds)
    }

    /// The next moment and the pause after it, for something that keeps coming to nothing.
    fn backed_off(&self, (_, pause): (Instant, Duration)) -> (Instant, Duration) {
        (Instant::now() + pause, (2 * pause).min(12 * self.poll()))
    }

    fn unsettled(&self) -> impl Iterator<Item = (&Vec<Key>, &Task)> {
        let tasks = self
            .followed
            .values()
            .flat_map(|it| it.submission.contents.tasks.iter().zip(&it.tasks));
        tasks.filter(|(_, task)| !matches!(task, Task::Settled))
    }

    fn is_cancelled(&self) -> Result<bool> {
        Ok(self
            .runner
            .writer
            .store()
            .cancellations(&self.settings.study)?
            != self.cancellations)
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
            let Some(submission) = Submission::open(folder)? else {
                continue;
            };
            let tasks = submission
                .contents
                .tasks
                .iter()
                .map(|_| Task::Live(None))
                .collect();
            self.followed.insert(
                submission.folder.name.clone(),
                Followed {
                    submission,
                    tasks,
                    is_inherited: true,
                },
            );
            self.next_query.0 = Instant::now();
        }
        Ok(())
    }

    /// One question about all tasks. If it fails, nothing changes.
    fn query(&mut self, news: News) -> Result<()> {
        self.next_query = self.backed_off(self.next_query);
        let names = self
            .followed
            .iter()
            .filter(|(_, it)| it.tasks.iter().any(|task| matches!(task, Task::Live(_))));
        let names: Vec<_> = names.map(|(name, _)| name.as_str()).collect();
        if names.is_empty() {
            return Ok(());
        }
        let Ok(states) = commands::squeue(names.into_iter())
            .map_err(|error| news(&format!("{error:#}; asking again later")))
        else {
            return Ok(());
        };
        let (grace, mut has_changed) = (POLLS_TO_APPEAR * self.poll(), false);
        for (
            name,
            Followed {
                submission,
                tasks,
                is_inherited,
            },
        ) in &mut self.followed
        {
            let is_known = states.keys().any(|(own, _)| own == name)
                || submission
                    .folder
                    .files()?
                    .iter()
                    .any(|file| file == ACCEPTED);
            if !is_known && submission.folder.age()? < grace {
                has_changed = true;
                continue;
            }
            for (index, task) in tasks.iter_mut().enumerate() {
                let (Task::Live(before), now) =
                    (&*task, states.get(&(name.clone(), index)).cloned())
                else {
                    continue;
                };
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
        let running = self
            .unsettled()
            .filter(|(_, task)| matches!(task, Task::Live(Some(state)) if state.is_running()));
        let progress = running.filter_map(|(keys, _)| keys.first()).map(|&key| {
            let fraction = self
                .runner
                .writer
                .store()
                .checkpoint_progress(key)?
                .unwrap_or(0.0);
            Ok(Running {
                key,
                seconds: 0.0,
                fraction,
                inherited: fraction,
            })
        });
        self.progress = progress.collect::<Result<_>>()?;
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
            Open {
                assignment,
                since: Instant::now(),
                setbacks: 0,
                floor: (0, 0),
                progress: 0.0,
            },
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
        if self.ended.is_empty() {
            self.local.wait(news)
        } else {
            Ok(std::mem::take(&mut self.ended))
        }
    }

    fn is_done(&self) -> bool {
        self.local.is_done() && (self.open.is_empty() || self.runner.is_stopping())
    }

    fn standing(&self) -> Standing {
        let states: Vec<_> = self
            .unsettled()
            .filter_map(|(_, task)| {
                if let Task::Live(state) = task {
                    Some(state)
                } else {
                    None
                }
            })
            .collect();
        let running = states
            .iter()
            .filter(|state| state.as_ref().is_some_and(State::is_running))
            .count();
        let reason = states
            .iter()
            .copied()
            .flatten()
            .find(|state| !state.is_running() && state.reason != "None");
        let reason = reason
            .map(|state| format!(" ({})", state.reason))
            .unwrap_or_default();
        let waiting = Some(format!(
            "{running} tasks running and {} pending{reason}",
            states.len() - running
        ));
        Standing {
            running: self.progress.clone(),
            slots: running,
            waiting,
        }
    }
}
