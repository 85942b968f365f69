//! What the driver knows.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::digest::Digest;
use crate::engine::executor::Running;
use crate::engine::job::Runner;
use crate::engine::order::Ending;
use crate::engine::pool::Pool;
use crate::engine::slurm::batches::{Open, Packer};
use crate::engine::slurm::commands::State;
use crate::engine::slurm::limits::Limits;
use crate::engine::slurm::profile::Cluster;
use crate::engine::slurm::request::Site;
use crate::engine::slurm::submission::Submission;
use crate::store::{Key, Store};

/// The longest pause, in polls.
const LONGEST_BACKOFF: u32 = 12;

#[derive(Clone)]
pub(super) enum Task {
    /// With what Slurm last said of it.
    Live(Option<State>),
    /// Slurm is done with it, and its files may not be in sight yet.
    Ended(Option<State>, Instant),
    Settled,
}

impl Task {
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Settled)
    }

    pub fn is_running(&self) -> bool {
        matches!(self, Self::Live(Some(state)) if state.is_running())
    }
}

pub(super) struct Followed<'a> {
    pub submission: Submission<'a>,
    pub tasks: Vec<Task>,
    /// Another driver made it, and Slurm has not been asked about it yet.
    pub is_inherited: bool,
}

/// When to call Slurm next. The pause grows while calls come to nothing.
pub(super) struct Backoff {
    pub next: Instant,
    pause: Duration,
    poll: Duration,
}

impl Backoff {
    fn new(poll: Duration) -> Self {
        Self {
            next: Instant::now(),
            pause: poll,
            poll,
        }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next
    }

    pub fn back_off(&mut self) {
        self.next = Instant::now() + self.pause;
        self.pause = (2 * self.pause).min(LONGEST_BACKOFF * self.poll);
    }

    pub fn reset_pause(&mut self) {
        self.pause = self.poll;
    }

    /// Brings the next call to within one poll.
    pub fn hasten(&mut self) {
        self.next = self.next.min(Instant::now() + self.poll);
    }
}

pub(in crate::engine) struct Driver<'scope, 'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) runner: &'a Runner<'a>,
    /// For the few kinds that must run where the manifest is.
    pub(super) local: Pool<'scope, 'a>,
    pub(super) program: Digest,
    pub(super) packer: Packer<'a>,
    pub(super) open: HashMap<Key, Open>,
    pub(super) followed: BTreeMap<String, Followed<'a>>,
    /// What the frontier has yet to hear of.
    pub(super) ended: Vec<(Key, Ending)>,
    /// The study's count when the driver started.
    cancellations: u64,
    /// The most tasks in the queue, as far as Slurm has shown.
    pub(super) room: usize,
    /// How often in a row Slurm has had no room for a single task, though the user had no other.
    pub(super) vain_attempts: usize,
    pub(super) poll: Duration,
    pub(super) next_turn: Instant,
    pub(super) queries: Backoff,
    pub(super) submissions: Backoff,
    pub(super) progress: Vec<Running>,
}

impl<'scope, 'a> Driver<'scope, 'a> {
    pub fn new(
        cluster: &'a Cluster,
        runner: &'a Runner<'a>,
        local: Pool<'scope, 'a>,
    ) -> Result<Self> {
        let store = runner.writer.store();
        let program = store.source_digest(&cluster.program)?;
        runner.writer.keep_source(&cluster.program, program)?;
        let site = Site::new(
            &cluster.profile,
            Limits::ask()?,
            &runner.machine.environment,
        );
        let poll = Duration::from_secs_f64(cluster.profile.poll_seconds);
        Ok(Self {
            cluster,
            runner,
            local,
            program,
            packer: Packer::new(site),
            open: HashMap::new(),
            followed: BTreeMap::new(),
            ended: Vec::new(),
            cancellations: store.cancellations(runner.writer.study())?,
            room: cluster.profile.max_queued,
            vain_attempts: 0,
            poll,
            next_turn: Instant::now(),
            queries: Backoff::new(poll),
            submissions: Backoff::new(poll),
            progress: Vec::new(),
        })
    }

    pub(super) fn store(&self) -> &'a Store {
        self.runner.writer.store()
    }

    pub(super) fn is_cancelled(&self) -> Result<bool> {
        let now = self.store().cancellations(self.runner.writer.study())?;
        Ok(now != self.cancellations)
    }

    pub(super) fn follow(&mut self, submission: Submission<'a>, is_inherited: bool) {
        let name = submission.name().to_owned();
        let followed = Followed {
            tasks: vec![Task::Live(None); submission.contents.tasks.len()],
            submission,
            is_inherited,
        };
        self.followed.insert(name, followed);
    }

    /// Each such task, with the keys of its jobs.
    pub(super) fn unsettled(&self) -> Vec<(&Task, &[Key])> {
        let mut unsettled = Vec::new();
        for followed in self.followed.values() {
            for (task, keys) in followed
                .tasks
                .iter()
                .zip(&followed.submission.contents.tasks)
            {
                if !task.is_settled() {
                    unsettled.push((task, keys.as_slice()));
                }
            }
        }
        unsettled
    }

    pub(super) fn close(&mut self, key: Key, ending: Ending) {
        if let Some(job) = self.open.remove(&key)
            && let Ending::Ran {
                seconds,
                expected_seconds,
                ..
            } = ending
        {
            self.packer.note_time(&job, seconds, expected_seconds);
        }
        self.ended.push((key, ending));
    }
}
