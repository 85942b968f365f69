//! Carries out orders on this machine.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::host::{Progress, SharedSlot};
use super::job::{Runner, Started};
use super::order::{Assignment, Ending};
use super::queue::{Needs, Queue};
use super::threads::JobThreads;
use crate::digest::Digest;
use crate::store::Key;

pub(super) const TICK: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(5);

/// Tells the user something.
pub(super) type News<'a> = &'a mut dyn FnMut(&str);

/// What carries out orders.
pub(super) trait Executor {
    fn submit(&mut self, assignment: Assignment);
    /// Works for up to a tick, and returns the jobs that have ended.
    fn wait(&mut self, news: News) -> Result<Vec<(Key, Ending)>>;
    /// Nothing is left to wait for, or the run is stopping and nothing here would be cut off.
    fn is_done(&self) -> bool;
    fn standing(&self) -> Standing;
}

#[derive(Default)]
pub(super) struct Standing {
    pub running: Vec<Running>,
    /// How many jobs can run at once.
    pub slots: usize,
    /// What the rest are waiting for, if that is worth saying.
    pub waiting: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Running {
    pub key: Key,
    pub seconds: f64,
    pub fraction: f64,
    /// The share that was done before.
    pub inherited: f64,
}

type Ended = Vec<(Started, Option<Ending>)>;

pub(super) struct Pool<'scope, 'env> {
    runner: &'env Runner<'env>,
    scope: &'scope JobThreads<'env>,
    queue: Queue<Assignment>,
    shared: HashMap<Digest, SharedSlot>,
    threads: usize,
    /// With the size of each one's group.
    running: HashMap<Key, (Instant, Arc<Progress>, usize)>,
    claimed_elsewhere: Vec<Assignment>,
    channel: (mpsc::Sender<Ended>, mpsc::Receiver<Ended>),
    last_retry: Instant,
    last_heartbeat: Instant,
}

fn needs(
    Assignment {
        order,
        feeds_a_group,
        ..
    }: &Assignment,
) -> Needs {
    Needs {
        cost: order.cost,
        together: order.together,
        feeds_a_group: *feeds_a_group,
    }
}

impl<'scope, 'env> Pool<'scope, 'env> {
    pub fn new(runner: &'env Runner<'env>, scope: &'scope JobThreads<'env>) -> Self {
        Self {
            runner,
            scope,
            queue: Queue::new(runner.machine.memory, runner.machine.device_memory),
            shared: HashMap::new(),
            threads: 0,
            running: HashMap::new(),
            claimed_elsewhere: Vec::new(),
            channel: mpsc::channel(),
            last_retry: Instant::now(),
            last_heartbeat: Instant::now(),
        }
    }

    fn start_what_fits(&mut self) {
        while self.threads < self.runner.machine.jobs && !self.runner.is_stopping() {
            let group = self.queue.start(self.runner.machine.jobs - self.threads);
            let size = group.len();
            if size == 0 {
                break;
            }
            let group = group.into_iter().map(|assignment| {
                let shared = assignment
                    .order
                    .cost
                    .shared
                    .map(|(digest, _)| self.shared.entry(digest).or_default().clone());
                let progress = Arc::new(Progress::default());
                self.running.insert(
                    assignment.order.key,
                    (Instant::now(), progress.clone(), size),
                );
                Started {
                    assignment,
                    shared: shared.unwrap_or_default(),
                    progress,
                }
            });
            let (group, runner, sender): (Vec<_>, _, _) =
                (group.collect(), self.runner, self.channel.0.clone());
            self.threads += 1;
            self.scope.spawn(move || {
                let endings = runner.execute(&group);
                sender.send(group.into_iter().zip(endings).collect()).ok();
            });
        }
        // Only now, so that data passes from one job to the next without being loaded again.
        self.shared
            .retain(|&digest, _| self.queue.is_shared(digest));
    }
}

impl Executor for Pool<'_, '_> {
    fn submit(&mut self, assignment: Assignment) {
        self.queue
            .push(assignment.seconds_to_end, needs(&assignment), assignment);
    }

    fn wait(&mut self, _: News) -> Result<Vec<(Key, Ending)>> {
        if self.last_retry.elapsed() >= TICK {
            self.last_retry = Instant::now();
            std::mem::take(&mut self.claimed_elsewhere)
                .into_iter()
                .for_each(|assignment| self.submit(assignment));
        }
        if self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.last_heartbeat = Instant::now();
            self.runner.writer.heartbeat();
        }
        self.start_what_fits();
        let Ok(group) = self.channel.1.recv_timeout(TICK) else {
            return Ok(Vec::new());
        };
        self.threads -= 1;
        let mut ended = Vec::new();
        for (Started { assignment, .. }, ending) in group {
            self.running.remove(&assignment.order.key);
            self.queue.finish(&needs(&assignment));
            match ending {
                Some(ending) => ended.push((assignment.order.key, ending)),
                None => self.claimed_elsewhere.push(assignment),
            }
        }
        Ok(ended)
    }

    fn is_done(&self) -> bool {
        self.threads == 0
            && (self.runner.is_stopping()
                || self.queue.is_empty() && self.claimed_elsewhere.is_empty())
    }

    fn standing(&self) -> Standing {
        let running = self
            .running
            .iter()
            .map(|(&key, (started, progress, group))| Running {
                key,
                seconds: started.elapsed().as_secs_f64() / *group as f64,
                fraction: progress.fraction(),
                inherited: progress.inherited(),
            });
        let elsewhere = self.claimed_elsewhere.len();
        let waiting = (elsewhere > 0).then(|| format!("waiting for another run on {elsewhere}"));
        Standing {
            running: running.collect(),
            slots: self.runner.machine.jobs,
            waiting,
        }
    }
}
