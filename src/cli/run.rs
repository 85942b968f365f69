//! `run`.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::arguments::Run;
use super::progress::{Progress, say};
use super::sweep::Sweep;
use super::{FAILED, INTERRUPTED, SUCCESS, machine, text};
use crate::engine::{self, Outcome, Plan, Report, Selection, Settings};
use crate::manifest::{InstanceId, Row};
use crate::store::{Store, Study};

/// Jobs get this long to save their checkpoints. The store is valid whenever the process ends.
const GRACE: Duration = Duration::from_millis(1500);
const HOW_TO_GO_ON: &str = "interrupted: finished results and checkpoints are kept, so run the same command to go on";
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
                Outcome::Ran { seconds, .. } => (tally.ran, tally.seconds) = (tally.ran + 1, tally.seconds + seconds),
            }
        }
        tally
    }
}

pub fn run(plan: &Plan, store: &Store, arguments: &Run, out: &mut String) -> Result<u8> {
    let (manifest, targets, started) = (plan.manifest, &arguments.targets, Instant::now());
    let selection = Selection::new(manifest, &targets.stages, &targets.filters)?;
    let mut settings = Settings {
        study: Study::new(store, &targets.study.manifest, &targets.study.sets)?,
        jobs: machine::jobs(targets.jobs),
        memory: arguments.memory.map_or(machine::memory() / 5 * 4, |gigabytes| (gigabytes * 1e9) as u64),
        engine: arguments.engine.clone(),
        host: machine::host_name(),
        force: arguments.force,
        fail_fast: arguments.fail_fast,
        checkpoint_interval: Duration::from_secs_f64(arguments.checkpoint_every),
        interrupt: watch_for_interrupt()?,
    };
    rayon::ThreadPoolBuilder::new().num_threads(settings.jobs.min(machine::jobs(None))).build_global()?;
    let mut report = engine::run(plan, &selection, store, &settings, &mut Progress::new(manifest))?;
    // No stage reads the last tables, so nothing has checked them yet.
    let mut intact = true;
    for (_, sweep) in
        headlines(plan, store, &selection, &report).filter(|(_, it)| it.instances() <= MOST_PRINTED_INSTANCES)
    {
        intact &= sweep.is_intact()?;
    }
    if !intact {
        say("a table is damaged, and will be rebuilt");
        settings.force = false;
        let first = std::mem::replace(
            &mut report,
            engine::run(plan, &selection, store, &settings, &mut Progress::new(manifest))?,
        );
        for (outcome, first) in
            report.outcomes.iter_mut().zip(first.outcomes).filter(|(it, _)| matches!(it, Outcome::Cached))
        {
            *outcome = first;
        }
    }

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
    let total = Tally { seconds: started.elapsed().as_secs_f64(), ..Tally::of(plan.ids(), &selection, &report) };
    let interrupted = settings.interrupt.load(Relaxed);
    if arguments.json {
        let stages = manifest
            .stages
            .iter()
            .map(|stage| (stage.name.clone(), json!(Tally::of(stage.instances(), &selection, &report))));
        let failures = plan.ids().filter_map(|id| {
            let Outcome::Failed(failure) = &report.outcomes[id.0] else { return None };
            let (error, log) = (format!("{:#}", failure.error), failure.log.as_ref().map(|log| log.to_string_lossy()));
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
                count => {
                    writeln!(out, "{name}: {count} instances; `trustbell show MANIFEST {name} --brief` prints them\n")?
                }
            }
        }
        let Tally { ran, cached, failed, skipped, seconds } = total;
        let trouble =
            if failed + skipped > 0 { format!(", {failed} failed, {skipped} not run") } else { String::new() };
        writeln!(out, "{ran} ran, {cached} cached{trouble}, in {}", text::duration(seconds))?;
        if arguments.force {
            writeln!(out, "{} came out differently from what was stored", text::count(differences.len(), "instance"))?;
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
        say(HOW_TO_GO_ON);
        return Ok(INTERRUPTED);
    }
    Ok(if total.failed > 0 { FAILED } else { SUCCESS })
}

/// The HTML pages in the view, by stage. Where a stage has several instances, its folder stands for them.
fn pages<'a>(plan: &Plan<'a>, selection: &Selection, report: &Report) -> impl Iterator<Item = (&'a str, PathBuf)> {
    plan.manifest.stages.iter().filter_map(|stage| {
        let (page, _) = stage.products.files().find(|(name, _)| name.ends_with(".html"))?;
        stage.instances().find(|&id| selection.is_target(id) && report.artifacts[id.0].is_some())?;
        let folder = report.view.join(&stage.name);
        Some((stage.name.as_str(), if stage.axes.is_empty() { folder.join(page) } else { folder }))
    })
}

/// The tables that are printed at the end, by stage.
fn headlines<'a>(
    plan: &'a Plan,
    store: &'a Store,
    selection: &Selection,
    report: &Report,
) -> impl Iterator<Item = (&'a str, Sweep<'a>)> {
    plan.manifest.stages.iter().filter(|stage| !stage.is_concat).flat_map(move |stage| {
        let tables = stage.products.tables().filter(|(_, output)| !output.headline.is_empty());
        tables.map(move |table| {
            let is_target = |row: &Row| selection.is_target(row.instance);
            (stage.name.as_str(), Sweep::new(plan.manifest, stage, table, store, &report.artifacts, is_target))
        })
    })
}

fn watch_for_interrupt() -> Result<Arc<AtomicBool>> {
    let (interrupt, mut signals) = (Arc::new(AtomicBool::new(false)), Signals::new([SIGINT, SIGTERM])?);
    let flag = interrupt.clone();
    std::thread::spawn(move || {
        if signals.forever().next().is_some() {
            flag.store(true, Relaxed);
            std::thread::sleep(GRACE);
            say(HOW_TO_GO_ON);
            signal_hook::low_level::exit(INTERRUPTED.into());
        }
    });
    Ok(interrupt)
}
