//! The scheduler.
//!
//! Each job has a thread of its own, and uses rayon's pool only for its inner loops. So a job that waits in rayon
//! can never be handed another, hour-long job.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rayon::prelude::*;

use super::job::{Ending, Executor, Progress, SharedSlot, Task};
use super::plan::{Artifacts, artifact};
use super::queue::Queue;
use super::{Plan, Selection};
use crate::digest::Digest;
use crate::kind::{Artifact, Cost};
use crate::manifest::{InstanceId, label_text};
use crate::store::{Key, RootedKey, Store, Study, ViewEntry};

const TICK: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(5);

pub struct Settings {
    pub study: Study,
    pub jobs: usize,
    /// Bytes that the running jobs may take between them.
    pub memory: u64,
    pub engine: String,
    pub host: String,
    /// Runs the stored targets again, and compares.
    pub force: bool,
    pub fail_fast: bool,
    pub checkpoint_interval: Duration,
    /// Set this to stop the run.
    pub interrupt: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    /// It was not asked for, an input failed, or the run stopped first.
    NotRun,
    /// It was stored, or an instance with the same key ran.
    Cached,
    /// `differing` names the files that came out differently from a stored result, which was kept.
    Ran {
        seconds: f64,
        differing: Vec<String>,
        remark: Option<String>,
    },
    Failed(Arc<Failure>),
}

#[derive(Debug)]
pub struct Failure {
    pub error: anyhow::Error,
    pub log: Option<PathBuf>,
}

pub struct Report {
    pub outcomes: Vec<Outcome>,
    pub artifacts: Artifacts,
    pub view: PathBuf,
}

/// How a run stands.
pub struct Activity {
    /// Each running instance, and how much of it is done.
    pub running: Vec<(InstanceId, f64)>,
    /// Instances that another run is working on.
    pub elsewhere: usize,
    pub finished: usize,
    pub total: usize,
    pub seconds_left: f64,
}

pub trait Observer {
    fn finished(&mut self, _id: InstanceId, _outcome: &Outcome) {}
    /// An input of this instance was damaged, and will be rebuilt.
    fn input_lost(&mut self, _id: InstanceId) {}
    /// Called about ten times a second while anything is running.
    fn tick(&mut self, _activity: &Activity) {}
}

/// Runs what the selection wants and the store lacks. An error is a failure of the store, not of a stage.
pub fn run(
    plan: &Plan,
    selection: &Selection,
    store: &Store,
    settings: &Settings,
    observer: &mut dyn Observer,
) -> Result<Report> {
    let fingerprint = plan.fingerprint();
    let writer = store.writer(&settings.study, fingerprint)?;
    let view = writer.view(&settings.study)?;
    let executor =
        Executor { plan, writer: &writer, settings, stopping: AtomicBool::new(false), confirmed: Default::default() };
    let show = |artifacts: &Artifacts| match writer.is_superseded(&settings.study, fingerprint)? {
        true => Ok(()),
        false => writer.show(&view, &view_entries(plan, artifacts)),
    };
    let mut outcomes = vec![Outcome::NotRun; plan.manifest.instances.len()];
    // Finding a damaged input changes what is stored, and perhaps the keys after it, so the run goes round again.
    // Each round mends at least one stage of the chain.
    for round in (0..=plan.manifest.stages.len()).rev() {
        let mut scheduler = Scheduler::new(&executor, selection, &mut outcomes, observer, round == 0);
        scheduler.advance()?;
        // At once, so that not even a killed run leaves stale files in view.
        show(&scheduler.artifacts)?;
        if !scheduler.in_flight.is_empty() {
            scheduler.work()?;
            // From the store, since another run may have made some of what this one left out.
            show(&plan.stored(store)?.1)?;
        }
        if !scheduler.lost_input || executor.is_stopping() {
            let artifacts = scheduler.artifacts;
            if artifacts.iter().all(Option::is_some) {
                writer.complete(&settings.study)?;
            }
            return Ok(Report { outcomes, artifacts, view });
        }
    }
    unreachable!("the last round treats a lost input as a failure")
}

struct Running {
    id: InstanceId,
    cost: Cost,
    started: Instant,
    progress: Arc<Progress>,
}

struct Scheduler<'a> {
    executor: &'a Executor<'a>,
    selection: &'a Selection,
    outcomes: &'a mut [Outcome],
    observer: &'a mut dyn Observer,
    is_last_round: bool,
    lost_input: bool,
    artifacts: Artifacts,
    /// For each instance, its inputs that have no artifact yet.
    missing_inputs: Vec<usize>,
    /// Instances that have all their inputs, and no key yet.
    frontier: Vec<InstanceId>,
    /// Keys that are queued, running or claimed elsewhere, with all the instances that have them.
    in_flight: HashMap<Key, Vec<InstanceId>>,
    queue: Queue<Task>,
    running: HashMap<Key, Running>,
    claimed_elsewhere: Vec<Task>,
    seconds_to_end: Vec<f64>,
    /// The seconds that finished jobs took, and the seconds that they were expected to take.
    pace: (f64, f64),
}

impl<'a> Scheduler<'a> {
    fn new(
        executor: &'a Executor<'a>,
        selection: &'a Selection,
        outcomes: &'a mut [Outcome],
        observer: &'a mut dyn Observer,
        is_last_round: bool,
    ) -> Self {
        let plan = executor.plan;
        let missing_inputs: Vec<_> = plan.manifest.instances.iter().map(|instance| instance.inputs.len()).collect();
        let mut seconds_to_end = vec![0.0; outcomes.len()];
        for id in plan.ids().rev().filter(|&id| selection.wants(id)) {
            seconds_to_end[id.0] =
                plan.cost(id).seconds + plan.dependants(id).map(|next| seconds_to_end[next.0]).fold(0.0, f64::max);
            if matches!(outcomes[id.0], Outcome::Cached) {
                outcomes[id.0] = Outcome::NotRun;
            }
        }
        Self {
            artifacts: vec![None; outcomes.len()],
            frontier: plan.ids().filter(|id| missing_inputs[id.0] == 0).collect(),
            queue: Queue::new(executor.settings.memory),
            executor,
            selection,
            outcomes,
            observer,
            is_last_round,
            lost_input: false,
            missing_inputs,
            in_flight: HashMap::new(),
            running: HashMap::new(),
            claimed_elsewhere: Vec::new(),
            seconds_to_end,
            pace: (1.0, 1.0),
        }
    }

    /// Keys every instance whose inputs exist, takes what is stored, and queues the rest. Instances that are not
    /// wanted are looked up too, so that a partial run keeps the view and the roots whole.
    fn advance(&mut self) -> Result<()> {
        let Executor { plan, writer, settings, .. } = *self.executor;
        while !self.frontier.is_empty() {
            let (ids, artifacts) = (std::mem::take(&mut self.frontier), &self.artifacts);
            // While jobs run, the pool may be busy for minutes.
            let in_parallel = self.running.is_empty() && ids.len() > 64;
            let tasks = map(in_parallel, &ids, |&id| {
                let inputs = plan.inputs(id, artifacts).expect("the frontier has its inputs");
                Task { id, key: plan.description(id, &inputs).key(), inputs, is_repeat: false }
            });
            writer.root_keys(tasks.iter().map(|task| RootedKey {
                key: task.key,
                stage: plan.manifest.stage_of(task.id).name.clone(),
                labels: plan.manifest.labels_of(task.id),
            }))?;
            let found = map(in_parallel, &tasks, |task| writer.store().look_up(task.key));
            for (task, stored) in tasks.into_iter().zip(found) {
                let (id, stored) = (task.id, stored?.map(artifact));
                let is_new = matches!(self.outcomes[id.0], Outcome::NotRun);
                let must_run = match &stored {
                    Some(_) => settings.force && is_new && self.selection.is_target(id),
                    None => self.selection.wants(id) && !matches!(self.outcomes[id.0], Outcome::Failed(_)),
                };
                if must_run {
                    self.enqueue(Task { is_repeat: stored.is_some(), ..task });
                } else if is_new && stored.is_some() && self.selection.wants(id) {
                    self.outcomes[id.0] = Outcome::Cached;
                }
                if let Some(artifact) = stored {
                    self.provide(id, artifact);
                }
            }
        }
        Ok(())
    }

    fn enqueue(&mut self, task: Task) {
        let twins = self.in_flight.entry(task.key).or_default();
        twins.push(task.id);
        if twins.len() == 1 {
            self.push(task);
        }
    }

    fn push(&mut self, task: Task) {
        let cost = self.executor.plan.manifest.instances[task.id.0].setup.params.work.cost(&task.inputs);
        self.queue.push(self.seconds_to_end[task.id.0], cost, task);
    }

    fn provide(&mut self, id: InstanceId, artifact: Arc<Artifact>) {
        if self.artifacts[id.0].is_none() {
            self.artifacts[id.0] = Some(artifact);
            for next in self.executor.plan.dependants(id) {
                self.missing_inputs[next.0] -= 1;
                self.frontier.extend((self.missing_inputs[next.0] == 0).then_some(next));
            }
        }
    }

    /// Runs jobs until none is left, or the run is stopped.
    fn work(&mut self) -> Result<()> {
        let executor = self.executor;
        let (sender, endings) = mpsc::channel();
        let mut shared: HashMap<Digest, SharedSlot> = HashMap::new();
        let (mut last_tick, mut last_heartbeat) = (Instant::now(), Instant::now());
        std::thread::scope(|scope| {
            loop {
                while self.running.len() < executor.settings.jobs && !executor.is_stopping() {
                    let Some((cost, task)) = self.queue.start() else { break };
                    let slot =
                        cost.shared.map(|(digest, _)| shared.entry(digest).or_default().clone()).unwrap_or_default();
                    let (progress, sender) = (Arc::new(Progress::default()), sender.clone());
                    self.running.insert(
                        task.key,
                        Running { id: task.id, cost, started: Instant::now(), progress: progress.clone() },
                    );
                    scope.spawn(move || {
                        let ending = executor.execute(&task, slot, &progress);
                        sender.send((task, ending)).ok();
                    });
                }
                // Only now, so that data passes from one job to the next without being loaded again.
                shared.retain(|&digest, _| self.queue.is_shared(digest));
                if self.running.is_empty() && (self.in_flight.is_empty() || executor.is_stopping()) {
                    return Ok(());
                }
                if let Ok((task, ending)) = endings.recv_timeout(TICK) {
                    self.finish(task, ending);
                    self.advance().inspect_err(|_| executor.stopping.store(true, Relaxed))?;
                }
                if last_tick.elapsed() >= TICK {
                    last_tick = Instant::now();
                    self.observer.tick(&self.activity());
                    std::mem::take(&mut self.claimed_elsewhere).into_iter().for_each(|task| self.push(task));
                }
                if last_heartbeat.elapsed() >= HEARTBEAT {
                    last_heartbeat = Instant::now();
                    executor.writer.heartbeat();
                }
            }
        })
    }

    fn finish(&mut self, task: Task, ending: Ending) {
        let running = self.running.remove(&task.key).expect("only a running job ends");
        self.queue.finish(&running.cost);
        let failed = |error, log| (Outcome::Failed(Arc::new(Failure { error, log })), None);
        let (outcome, outputs) = match ending {
            Ending::Claimed => return self.claimed_elsewhere.push(task),
            Ending::Found(outputs) => (Outcome::Cached, Some(outputs)),
            Ending::Ran { outputs, differing, remark } => {
                let seconds = running.started.elapsed().as_secs_f64();
                // Older jobs count less, so that a spell of suspension or a busy machine is forgotten.
                let expected = running.cost.seconds * (1.0 - running.progress.inherited());
                let memory = if expected > 1.0 { 0.75 } else { 1.0 };
                self.pace = (memory * self.pace.0 + seconds, memory * self.pace.1 + expected);
                (Outcome::Ran { seconds, differing, remark }, Some(outputs))
            }
            Ending::InputLost if self.is_last_round => {
                failed(anyhow!("its inputs keep being damaged: check the disk"), None)
            }
            Ending::InputLost => {
                self.lost_input = true;
                self.observer.input_lost(task.id);
                (Outcome::NotRun, None)
            }
            Ending::Interrupted => (Outcome::NotRun, None),
            Ending::Failed { error, log } => failed(error, log),
        };
        if matches!(outcome, Outcome::Failed(_)) && self.executor.settings.fail_fast {
            self.executor.stopping.store(true, Relaxed);
        }
        let artifact = outputs.map(artifact);
        for id in self.in_flight.remove(&task.key).unwrap_or_default() {
            self.outcomes[id.0] = if id != task.id && artifact.is_some() { Outcome::Cached } else { outcome.clone() };
            self.observer.finished(id, &self.outcomes[id.0]);
            if let Some(artifact) = &artifact {
                self.provide(id, artifact.clone());
            }
        }
    }

    fn activity(&self) -> Activity {
        let plan = self.executor.plan;
        let wanted = || plan.ids().filter(|&id| self.selection.wants(id));
        let unfinished = || wanted().filter(|id| matches!(self.outcomes[id.0], Outcome::NotRun));
        let (mut taken, mut expected) = self.pace;
        let mut left: f64 = unfinished().map(|id| plan.cost(id).seconds).sum();
        let mut longest: f64 = 0.0;
        for Running { cost, started, progress, .. } in self.running.values() {
            taken += started.elapsed().as_secs_f64();
            expected += cost.seconds * (progress.fraction() - progress.inherited());
            left -= cost.seconds * progress.fraction();
            longest = longest.max(cost.seconds * (1.0 - progress.fraction()));
        }
        let mut running: Vec<_> = self.running.values().map(|job| (job.id, job.progress.fraction())).collect();
        running.sort_by_key(|(id, _)| *id);
        Activity {
            running,
            elsewhere: self.claimed_elsewhere.len(),
            finished: wanted().count() - unfinished().count(),
            total: wanted().count(),
            seconds_left: (left / self.executor.settings.jobs as f64).max(longest) * taken / expected,
        }
    }
}

fn view_entries<'a>(plan: &Plan<'a>, artifacts: &'a Artifacts) -> Vec<ViewEntry<'a>> {
    let rows = plan.manifest.stages.iter().flat_map(|stage| stage.rows.iter().map(move |row| (stage, row)));
    let entries = rows.map(|(stage, row)| ViewEntry {
        stage: &stage.name,
        labels: plan
            .manifest
            .labels(stage, &row.point)
            .into_iter()
            .map(|(axis, it)| (axis, (!it.is_null()).then(|| label_text(&it))))
            .collect(),
        files: artifacts[row.instance.0].as_ref().map(|artifact| &artifact.files),
    });
    entries.collect()
}

fn map<T: Sync, U: Send>(in_parallel: bool, items: &[T], function: impl Fn(&T) -> U + Send + Sync) -> Vec<U> {
    if in_parallel { items.par_iter().map(function).collect() } else { items.iter().map(function).collect() }
}
