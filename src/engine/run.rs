//! A run, from the first look at the store to the finished view.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;

use super::executor::{Executor, TICK};
use super::frontier::{Context, Frontier};
use super::job::Runner;
use super::order::Assignment;
use super::outcome::{Observer, Outcome};
use super::plan::{Artifacts, Plan};
use super::pool::Pool;
use super::selection::Selection;
use super::settings::Settings;
use super::slurm::Driver;
use super::threads::JobThreads;
use crate::store::Store;

/// A larger file is copied only when a job needs it.
const LARGEST_SCRIPT: u64 = 16 << 20;

pub struct Report {
    pub outcomes: Vec<Outcome>,
    pub artifacts: Artifacts,
    pub view: PathBuf,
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
    let writer = store.writer(&settings.study, plan.fingerprint(), plan.manifest.text())?;
    let view = writer.view()?;
    let runner = Runner::new(&writer, &settings.machine);
    let context = Context {
        plan,
        selection,
        settings,
        runner: &runner,
    };
    let mut outcomes = vec![Outcome::NotRun; plan.manifest.instances.len()];
    // Finding a damaged input changes what is stored, and perhaps the keys after it, so the run goes round again.
    // Each round mends at least one stage of the chain.
    for rounds_left in (0..=plan.manifest.stages.len()).rev() {
        let mut frontier = Frontier::new(context, &mut outcomes, observer, rounds_left == 0);
        run_round(context, &mut frontier, &view)?;
        if frontier.has_lost_an_input && !runner.stop.is_due() {
            continue;
        }
        if frontier.is_whole() {
            writer.complete()?;
        }
        let artifacts = frontier.artifacts;
        return Ok(Report {
            outcomes,
            artifacts,
            view,
        });
    }
    unreachable!("the last round treats a lost input as a failure")
}

fn run_round(context: Context, frontier: &mut Frontier, view: &Path) -> Result<()> {
    let ready = frontier.advance()?;
    // At once, so that not even a killed run leaves stale files in view.
    show(context, view, &frontier.artifacts)?;
    if ready.is_empty() {
        return Ok(());
    }
    keep_scripts(context, frontier);
    let machine = context.runner.machine;
    let jobs = machine.jobs.min(context.plan.manifest.instances.len());
    JobThreads::scope(jobs, machine.cores, |threads| {
        let pool = Pool::new(context.runner, threads);
        // The scope waits for the jobs that are running.
        execute(context, frontier, ready, pool).inspect_err(|_| context.runner.stop.request())
    })?;
    if frontier.is_whole() {
        return show(context, view, &frontier.artifacts);
    }
    // Another run may have made some of what this one left out.
    let (_, artifacts) = context.plan.stored(context.runner.writer.store())?;
    show(context, view, &artifacts)
}

fn show(context: Context, view: &Path, artifacts: &Artifacts) -> Result<()> {
    let writer = context.runner.writer;
    if !writer.is_superseded()? {
        writer.show(view, &context.plan.view_entries(artifacts))?;
    }
    Ok(())
}

/// Copies the listed files of the jobs to come, so that the user can go on editing them during a long sweep.
fn keep_scripts(Context { plan, runner, .. }: Context, frontier: &Frontier) {
    for id in frontier.unfinished() {
        let setup = &plan.instance(id).setup;
        for (name, path) in setup.files.iter() {
            let Some((parameter, _)) = name.split_once('/') else {
                continue;
            };
            let is_listed = setup.params.given[parameter].is_array();
            if is_listed && path.metadata().is_ok_and(|it| it.len() <= LARGEST_SCRIPT) {
                // The job that needs the file reports what is wrong with it.
                runner.writer.keep_source(path, plan.file_digest(path)).ok();
            }
        }
    }
}

fn execute<'a>(
    context: Context<'a>,
    frontier: &mut Frontier,
    ready: Vec<Assignment>,
    mut pool: Pool<'_, 'a>,
) -> Result<()> {
    let Some(cluster) = &context.settings.cluster else {
        return work(frontier, ready, &mut pool);
    };
    let mut driver = Driver::new(cluster, context.runner, pool)?;
    work(frontier, ready, &mut driver)?;
    driver.finish()
}

/// Runs jobs until none is left, or the run is stopped.
fn work(
    frontier: &mut Frontier,
    mut ready: Vec<Assignment>,
    executor: &mut dyn Executor,
) -> Result<()> {
    let mut last_tick = Instant::now();
    loop {
        for assignment in ready {
            executor.submit(assignment);
        }
        if executor.is_done() {
            return Ok(());
        }
        for (key, ending) in executor.wait(&mut |text| frontier.observer.news(text))? {
            frontier.settle(key, ending)?;
        }
        ready = frontier.advance()?;
        if last_tick.elapsed() >= TICK {
            last_tick = Instant::now();
            let activity = frontier.activity(executor.workload());
            frontier.observer.tick(&activity);
        }
    }
}
