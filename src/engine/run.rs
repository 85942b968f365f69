//! A run, from the first look at the store to the finished view.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::frontier::{Context, Frontier};
use super::job::Runner;
use super::order::Assignment;
use super::plan::Artifacts;
use super::pool::{Executor, Pool, TICK};
use super::slurm::{Cluster, Driver};
use super::threads::JobThreads;
use super::{Plan, Selection};
use crate::kind::Environment;
use crate::manifest::{InstanceId, label_text};
use crate::store::{Store, Study, ViewEntry};

pub struct Settings {
    pub study: Study,
    pub machine: Machine,
    /// Runs the stored targets again, and compares.
    pub force: bool,
    pub fail_fast: bool,
    /// Sends the jobs there, and not to this machine.
    pub cluster: Option<Cluster>,
}

/// How jobs run in this process.
pub struct Machine {
    pub jobs: usize,
    /// What one job's inner loops may use.
    pub cores: usize,
    /// Bytes that the running jobs may take between them.
    pub memory: u64,
    /// The same on the GPU.
    pub device_memory: u64,
    pub engine: String,
    pub host: String,
    /// The process's variables. The engine reads none by itself.
    pub environment: Environment,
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
        remarks: Vec<String>,
    },
    Failed(Arc<Failure>),
}

#[derive(Debug)]
pub struct Failure {
    pub error: String,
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
    /// What the others are waiting for, if that is worth saying.
    pub waiting: Option<String>,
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
    /// Something that concerns no single instance, such as a submission to a cluster.
    fn news(&mut self, _text: &str) {}
}

/// Runs what the selection wants and the store lacks. An error is a failure of the store or the cluster, not of
/// a stage.
pub fn run(
    plan: &Plan,
    selection: &Selection,
    store: &Store,
    settings: &Settings,
    observer: &mut dyn Observer,
) -> Result<Report> {
    let fingerprint = plan.fingerprint();
    let writer = store.writer(&settings.study, fingerprint)?;
    let (view, runner) = (
        writer.view(&settings.study)?,
        Runner::new(&writer, &settings.machine),
    );
    let context = Context {
        plan,
        selection,
        settings,
        runner: &runner,
    };
    let show = |artifacts: &Artifacts| match writer.is_superseded(&settings.study, fingerprint)? {
        true => Ok(()),
        false => writer.show(&view, &view_entries(plan, artifacts)),
    };
    let mut outcomes = vec![Outcome::NotRun; plan.manifest.instances.len()];
    // Finding a damaged input changes what is stored, and perhaps the keys after it, so the run goes round again.
    // Each round mends at least one stage of the chain.
    for round in (0..=plan.manifest.stages.len()).rev() {
        let mut frontier = Frontier::new(context, &mut outcomes, observer, round == 0);
        let ready = frontier.advance()?;
        // At once, so that not even a killed run leaves stale files in view.
        show(&frontier.artifacts)?;
        if !ready.is_empty() {
            keep_scripts(context, &frontier);
            let jobs = settings.machine.jobs.min(plan.manifest.instances.len());
            JobThreads::scope(jobs, settings.machine.cores, |scope| {
                let mut pool = Pool::new(&runner, scope);
                let worked = match &settings.cluster {
                    Some(cluster) => {
                        Driver::new(cluster, settings, &runner, pool).and_then(|mut it| {
                            work(&mut frontier, ready, &mut it).and_then(|()| it.finish())
                        })
                    }
                    None => work(&mut frontier, ready, &mut pool),
                };
                worked.inspect_err(|_| runner.stop())
            })?;
            // Another run may have made some of what this one left out.
            let is_whole = frontier.artifacts.iter().all(Option::is_some);
            show(&if is_whole {
                frontier.artifacts.clone()
            } else {
                plan.stored(store)?.1
            })?;
        }
        if !frontier.lost_input || runner.is_stopping() {
            let artifacts = frontier.artifacts;
            if artifacts.iter().all(Option::is_some) {
                writer.complete(&settings.study)?;
            }
            return Ok(Report {
                outcomes,
                artifacts,
                view,
            });
        }
    }
    unreachable!("the last round treats a lost input as a failure")
}

/// Copies the listed files of the jobs to come, so that the user can go on editing them during a long sweep.
fn keep_scripts(Context { plan, runner, .. }: Context, frontier: &Frontier) {
    const LARGEST: u64 = 16 << 20;
    for setup in frontier
        .unfinished()
        .map(|id| &plan.manifest.instances[id.0].setup)
    {
        let is_listed = |name: &str| {
            name.split_once('/')
                .is_some_and(|(parameter, _)| setup.params.given[parameter].is_array())
        };
        for (_, path) in setup.files.iter().filter(|(name, path)| {
            is_listed(name) && path.metadata().is_ok_and(|it| it.len() <= LARGEST)
        }) {
            // The job that needs the file reports what is wrong with it.
            runner.writer.keep_source(path, plan.file_digest(path)).ok();
        }
    }
}

/// Runs jobs until none is left, or the run is stopped.
fn work(
    frontier: &mut Frontier,
    mut ready: Vec<Assignment>,
    executor: &mut dyn Executor,
) -> Result<()> {
    let mut last_tick = Instant::now();
    loop {
        ready
            .into_iter()
            .for_each(|assignment| executor.submit(assignment));
        if executor.is_done() {
            return Ok(());
        }
        let ended = executor.wait(&mut |text| frontier.observer.news(text))?;
        ended
            .into_iter()
            .try_for_each(|(key, ending)| frontier.settle(key, ending))?;
        ready = frontier.advance()?;
        if last_tick.elapsed() >= TICK {
            last_tick = Instant::now();
            let activity = frontier.activity(executor.standing());
            frontier.observer.tick(&activity);
        }
    }
}

pub(super) fn view_entries<'a>(plan: &'a Plan, artifacts: &'a Artifacts) -> Vec<ViewEntry<'a>> {
    let rows = plan
        .manifest
        .stages
        .iter()
        .flat_map(|stage| stage.rows.iter().map(move |row| (stage, row)));
    let entries = rows.map(|(stage, row)| ViewEntry {
        stage: &stage.name,
        labels: plan
            .manifest
            .labels(stage, &row.point)
            .into_iter()
            .map(|(axis, it)| (axis, (!it.is_null()).then(|| label_text(&it))))
            .collect(),
        files: artifacts[row.instance.0]
            .as_ref()
            .map(|artifact| &artifact.files),
    });
    entries.collect()
}
