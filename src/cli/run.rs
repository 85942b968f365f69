//! `run`.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::arguments::{Device, Executor, Run};
use super::progress::{Progress, say};
use super::sweep::Sweep;
use super::{FAILED, INTERRUPTED, SUCCESS, bad_call, cluster, machine, text};
use crate::engine::{self, Machine, Outcome, Plan, Report, Selection, Settings};
use crate::manifest::{InstanceId, Row};
use crate::nn::Engine;
use crate::store::{Store, Study};

const GRACE: Duration = Duration::from_millis(1500);
const HOW_TO_GO_ON: &str =
    "interrupted: finished results and checkpoints are kept, so run the same command to go on";
const JOBS_GO_ON: &str = "detached: jobs that were sent go on. The same command sends the rest, and `trustbell cancel` stops them";
/// A larger table is left to `show`.
const MOST_PRINTED_INSTANCES: usize = 100;
const MOST_PRINTED_ROWS: usize = 300;

#[derive(Default, Serialize)]
struct Tally {
    ran: usize,
    cached: usize,
    failed: usize,
    /// Wanted, but an input failed or the run stopped.
    skipped: usize,
    seconds: f64,
}

impl Tally {
    fn of(ids: impl Iterator<Item = InstanceId>, selection: &Selection, report: &Report) -> Self {
        let mut tally = Self::default();
        for id in ids.filter(|&id| selection.wants(id)) {
            match &report.outcomes[id.0] {
                Outcome::NotRun => tally.skipped += 1,
                Outcome::Cached => tally.cached += 1,
                Outcome::Failed(_) => tally.failed += 1,
                Outcome::Ran { seconds, .. } => {
                    (tally.ran, tally.seconds) = (tally.ran + 1, tally.seconds + seconds)
                }
            }
        }
        tally
    }
}

fn settings(store: &Store, arguments: &Run) -> Result<Settings> {
    let (targets, is_local) = (&arguments.targets, arguments.executor == Executor::Local);
    let engine = match (arguments.device, arguments.engine.as_deref()) {
        (Device::Cpu, engine) => engine.unwrap_or("fused"),
        (Device::Cuda, None | Some("candle")) => Engine::CUDA,
        (Device::Cuda, Some(other)) => {
            return Err(bad_call(
                format!("the {other} engine runs only on the CPU"),
                "leave out --engine",
            ));
        }
    };
    if is_local && (arguments.detach || arguments.profile.is_some()) {
        return Err(bad_call(
            "--detach and --profile are for a cluster",
            "add --executor slurm",
        ));
    }
    // A login node has no GPU, but its program is the one that the nodes will run.
    let device_memory = match machine::device_memory(engine) {
        Err(error) if is_local || cfg!(not(feature = "cuda")) => {
            return Err(bad_call(format!("cannot use --device cuda: {error:#}"), ""));
        }
        memory => memory.unwrap_or(0),
    };
    Ok(Settings {
        study: Study::new(store, &targets.study.manifest, &targets.study.sets)?,
        machine: Machine {
            jobs: if is_local {
                machine::jobs(targets.jobs)
            } else {
                1
            },
            memory: arguments
                .memory
                .map_or(machine::memory() / 5 * 4, |gigabytes| {
                    (gigabytes * 1e9) as u64
                }),
            device_memory,
            engine: engine.into(),
            host: machine::host_name(),
            environment: std::env::vars_os().collect(),
            checkpoint_interval: Duration::from_secs_f64(arguments.checkpoint_every),
            interrupt: machine::watch_for_interrupt(GRACE, farewell(arguments))?,
        },
        force: arguments.force,
        fail_fast: arguments.fail_fast,
        cluster: (!is_local)
            .then(|| cluster::cluster(arguments))
            .transpose()?,
    })
}

fn farewell(arguments: &Run) -> &'static str {
    if arguments.executor == Executor::Local {
        HOW_TO_GO_ON
    } else {
        JOBS_GO_ON
    }
}

/// No stage reads the last tables, so nothing has checked them yet. Any that is damaged is made again.
fn run_and_mend(
    plan: &Plan,
    selection: &Selection,
    store: &Store,
    settings: &mut Settings,
) -> Result<Report> {
    let first = engine::run(
        plan,
        selection,
        store,
        settings,
        &mut Progress::new(plan.manifest),
    )?;
    let printed = headlines(plan, store, selection, &first)
        .filter(|(_, it)| it.instances() <= MOST_PRINTED_INSTANCES);
    if printed
        .map(|(_, sweep)| sweep.is_intact())
        .collect::<Result<Vec<_>>>()?
        .iter()
        .all(|&intact| intact)
    {
        return Ok(first);
    }
    say("a table is damaged, and will be rebuilt");
    settings.force = false;
    let mut report = engine::run(
        plan,
        selection,
        store,
        settings,
        &mut Progress::new(plan.manifest),
    )?;
    for (outcome, first) in report
        .outcomes
        .iter_mut()
        .zip(first.outcomes)
        .filter(|(it, _)| matches!(it, Outcome::Cached))
    {
        *outcome = first;
    }
    Ok(report)
}

pub fn run(plan: &Plan, store: &Store, arguments: &Run, out: &mut String) -> Result<u8> {
    let (manifest, targets, started) = (plan.manifest, &arguments.targets, Instant::now());
    let selection = Selection::new(manifest, &targets.stages, &targets.filters)?;
    let mut settings = settings(store, arguments)?;
    if arguments.detach && !cluster::is_detached_driver()? {
        return cluster::detach(store, &settings.study, out);
    }
    rayon::ThreadPoolBuilder::new()
        .num_threads(settings.machine.jobs.min(machine::jobs(None)))
        .build_global()?;
    let report = run_and_mend(plan, &selection, store, &mut settings)?;

    engine::slurm::tidy(store, false)?;

    let mut differences = Vec::new();
    for id in plan.ids() {
        if let Outcome::Ran { differing, .. } = &report.outcomes[id.0]
            && !differing.is_empty()
        {
            say(&format!(
                "warning: {} gave other bytes in {}; the stored result is kept",
                manifest.name_of(id),
                differing.join(", ")
            ));
            differences.push(
                json!({"stage": manifest.stage_of(id).name, "labels": manifest.labels_of(id), "files": differing}),
            );
        }
    }
    let total = Tally {
        seconds: started.elapsed().as_secs_f64(),
        ..Tally::of(plan.ids(), &selection, &report)
    };
    let interrupted = settings.machine.interrupt.load(Relaxed);
    if arguments.json {
        let stages = manifest.stages.iter().map(|stage| {
            (
                stage.name.clone(),
                json!(Tally::of(stage.instances(), &selection, &report)),
            )
        });
        let failures = plan.ids().filter_map(|id| {
            let Outcome::Failed(failure) = &report.outcomes[id.0] else { return None };
            let (error, log) = (&failure.error, failure.log.as_ref().map(|log| log.to_string_lossy()));
            Some(json!({"stage": manifest.stage_of(id).name, "labels": manifest.labels_of(id), "error": error, "log": log}))
        });
        let mut object = json!(total);
        object["stages"] = stages.collect();
        object["failures"] = failures.collect();
        object["differences"] = differences.into();
        object["view"] = report.view.to_string_lossy().into();
        writeln!(out, "{object:#}")?;
    } else {
        for (name, sweep) in headlines(plan, store, &selection, &report).filter(|_| !interrupted) {
            match sweep.instances() {
                0 => {}
                1..=MOST_PRINTED_INSTANCES => match sweep.render(true, MOST_PRINTED_ROWS)? {
                    table if table.lines().count() > 1 => writeln!(out, "{name}\n{table}")?,
                    _ => {}
                },
                count => writeln!(
                    out,
                    "{name}: {count} instances; `trustbell show MANIFEST {name} --brief` prints them\n"
                )?,
            }
        }
        let Tally {
            ran,
            cached,
            failed,
            skipped,
            seconds,
        } = total;
        let trouble = if failed + skipped > 0 {
            format!(", {failed} failed, {skipped} not run")
        } else {
            String::new()
        };
        writeln!(
            out,
            "{ran} ran, {cached} cached{trouble}, in {}",
            text::duration(seconds)
        )?;
        if arguments.force {
            writeln!(
                out,
                "{} came out differently from what was stored",
                text::count(differences.len(), "instance")
            )?;
        }
        if selection.incomplete_groups > 0 {
            writeln!(
                out,
                "{} skipped, since --where leaves out part of what they pool",
                text::count(selection.incomplete_groups, "instance")
            )?;
        }
        writeln!(out, "results: {}", text::path(&report.view))?;
        for (stage, page) in pages(plan, &selection, &report) {
            writeln!(out, "{stage}: {}", text::path(&page))?;
        }
    }
    if interrupted {
        say(farewell(arguments));
        return Ok(INTERRUPTED);
    }
    Ok(if total.failed + total.skipped > 0 {
        FAILED
    } else {
        SUCCESS
    })
}

/// The HTML pages in the view, by stage. Where a stage has several instances, its folder stands for them.
fn pages<'a>(
    plan: &Plan<'a>,
    selection: &Selection,
    report: &Report,
) -> impl Iterator<Item = (&'a str, PathBuf)> {
    plan.manifest.stages.iter().filter_map(|stage| {
        let (page, _) = stage
            .products
            .files()
            .find(|(name, _)| name.ends_with(".html"))?;
        stage
            .instances()
            .find(|&id| selection.is_target(id) && report.artifacts[id.0].is_some())?;
        let folder = report.view.join(&stage.name);
        Some((
            stage.name.as_str(),
            if stage.axes.is_empty() {
                folder.join(page)
            } else {
                folder
            },
        ))
    })
}

/// The tables that are printed at the end, by stage.
fn headlines<'a>(
    plan: &'a Plan,
    store: &'a Store,
    selection: &Selection,
    report: &Report,
) -> impl Iterator<Item = (&'a str, Sweep<'a>)> {
    plan.manifest
        .stages
        .iter()
        .filter(|stage| !stage.is_concat)
        .flat_map(move |stage| {
            let tables = stage
                .products
                .tables()
                .filter(|(_, output)| !output.headline.is_empty());
            tables.map(move |table| {
                let is_target = |row: &Row| selection.is_target(row.instance);
                (
                    stage.name.as_str(),
                    Sweep::new(
                        plan.manifest,
                        stage,
                        table,
                        store,
                        &report.artifacts,
                        is_target,
                    ),
                )
            })
        })
}
