//! Carries out orders on this machine.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::executor::{Executor, News, Running, TICK, Workload};
use super::host::{Progress, SharedSlot, Started};
use super::job::Runner;
use super::order::{Assignment, Ending};
use super::queue::{Needs, Queue};
use super::threads::JobThreads;
use crate::digest::Digest;
use crate::store::Key;

const HEARTBEAT: Duration = Duration::from_secs(5);

type Ended = Vec<(Started, Option<Ending>)>;

/// What the pool sees of a running job.
struct Watch {
    since: Instant,
    progress: Arc<Progress>,
    group_size: usize,
}

pub(super) struct Pool<'scope, 'env> {
    runner: &'env Runner<'env>,
    threads: &'scope JobThreads<'env>,
    queue: Queue<Assignment>,
    shared: HashMap<Digest, SharedSlot>,
    busy_threads: usize,
    running: HashMap<Key, Watch>,
    claimed_elsewhere: Vec<Assignment>,
    sender: mpsc::Sender<Ended>,
    receiver: mpsc::Receiver<Ended>,
    last_retry: Instant,
    last_heartbeat: Instant,
}

fn needs(assignment: &Assignment) -> Needs {
    Needs {
        cost: assignment.order.cost,
        together: assignment.order.together,
        feeds_a_group: assignment.feeds_a_group,
    }
}

impl<'scope, 'env> Pool<'scope, 'env> {
    pub fn new(runner: &'env Runner<'env>, threads: &'scope JobThreads<'env>) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            runner,
            threads,
            queue: Queue::new(runner.machine.memory, runner.machine.device_memory),
            shared: HashMap::new(),
            busy_threads: 0,
            running: HashMap::new(),
            claimed_elsewhere: Vec::new(),
            sender,
            receiver,
            last_retry: Instant::now(),
            last_heartbeat: Instant::now(),
        }
    }

    fn start_what_fits(&mut self) {
        let most_threads = self.runner.machine.jobs;
        while self.busy_threads < most_threads && !self.runner.stop.is_due() {
            let group = self.queue.start(most_threads - self.busy_threads);
            if group.is_empty() {
                break;
            }
            self.start(group);
        }
        // Only now, so that data passes from one job to the next without being loaded again.
        self.shared
            .retain(|&digest, _| self.queue.is_shared(digest));
    }

    fn start(&mut self, assignments: Vec<Assignment>) {
        let group_size = assignments.len();
        let mut group = Vec::new();
        for assignment in assignments {
            let shared = match assignment.order.cost.shared {
                Some((digest, _)) => self.shared.entry(digest).or_default().clone(),
                None => SharedSlot::default(),
            };
            let progress = Arc::new(Progress::default());
            let watch = Watch {
                since: Instant::now(),
                progress: progress.clone(),
                group_size,
            };
            self.running.insert(assignment.order.key, watch);
            group.push(Started {
                assignment,
                shared,
                progress,
            });
        }
        let runner = self.runner;
        let sender = self.sender.clone();
        self.busy_threads += 1;
        self.threads.spawn(move || {
            let endings = runner.execute(&group);
            // Nobody listens once the run has failed.
            sender.send(group.into_iter().zip(endings).collect()).ok();
        });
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
            for assignment in std::mem::take(&mut self.claimed_elsewhere) {
                self.submit(assignment);
            }
        }
        if self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.last_heartbeat = Instant::now();
            self.runner.writer.heartbeat();
        }
        self.start_what_fits();
        let Ok(group) = self.receiver.recv_timeout(TICK) else {
            return Ok(Vec::new());
        };
        self.busy_threads -= 1;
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
        let is_drained = self.queue.is_empty() && self.claimed_elsewhere.is_empty();
        self.busy_threads == 0 && (is_drained || self.runner.stop.is_due())
    }

    fn workload(&self) -> Workload {
        let running = self.running.iter().map(|(&key, watch)| Running {
            key,
            seconds: watch.since.elapsed().as_secs_f64() / watch.group_size as f64,
            fraction: watch.progress.fraction(),
            inherited: watch.progress.inherited(),
        });
        let elsewhere = self.claimed_elsewhere.len();
        Workload {
            running: running.collect(),
            slots: self.runner.machine.jobs,
            waiting: (elsewhere > 0).then(|| format!("waiting for another run on {elsewhere}")),
        }
    }
}
