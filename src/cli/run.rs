//! `run`.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;

use super::arguments::{Device, Executor, Run};
use super::exit::{FAILED, INTERRUPTED, SUCCESS, bad_call};
use super::launch::Launch;
use super::progress::Progress;
use super::terminal::{Printout, notes, say};
use super::{cluster, show, signals, text};
use crate::manifest::Manifest;
use crate::nn::Engine;
use crate::study::{Finished, PreparedRun, Remark, RunOptions, Study};

pub const GRACE: Duration = Duration::from_millis(1500);
pub const HOW_TO_GO_ON: &str =
    "interrupted: finished results and checkpoints are kept, so run the same command to go on";
const JOBS_GO_ON: &str = "detached: the jobs that were sent go on. Run the same command to send the rest, or `trustbell cancel` to stop them";
/// A larger table is left to `show`.
const MOST_PRINTED_INSTANCES: usize = 100;
const MOST_PRINTED_ROWS: usize = 300;

pub fn run(study: &Study, arguments: &Run, launch: &Launch, out: &mut Printout) -> Result<u8> {
    let farewell = match arguments.executor {
        Executor::Local => HOW_TO_GO_ON,
        Executor::Slurm => JOBS_GO_ON,
    };
    let prepared = study.prepare(options(arguments, launch, farewell)?)?;
    if arguments.detach && !cluster::is_detached_driver()? {
        out.notes.extend(notes(&prepared.notices()));
        return cluster::detach(study.store(), study.id(), launch, &mut out.results);
    }
    let manifest = study.manifest();
    let notices = prepared.notices();
    let finished = run_with_progress(manifest, prepared, &notices, out)?;
    if arguments.json {
        writeln!(out.results, "{:#}", finished.to_json(&notices))?;
    } else {
        if !finished.was_interrupted {
            write_tables(&finished, &mut out.results)?;
        }
        write_summary(&finished, arguments.force, &mut out.results)?;
    }
    if finished.was_interrupted {
        out.notes.push(farewell.into());
        return Ok(INTERRUPTED);
    }
    Ok(if finished.ensure_complete().is_ok() {
        SUCCESS
    } else {
        FAILED
    })
}

/// Says each notice and remark once: notices first, a job's remarks soon after it ends, and the rest last.
pub fn run_with_progress<'a>(
    manifest: &Manifest,
    prepared: PreparedRun<'a>,
    notices: &[Remark],
    out: &mut Printout,
) -> Result<Finished<'a>> {
    for line in notes(notices) {
        say(&line);
    }
    let mut progress = Progress::new(manifest, notices);
    let finished = prepared.run(&mut progress)?;
    out.notes.extend(notes(&progress.unsaid(&finished)));
    for (id, files) in finished.differences() {
        out.notes.push(format!(
            "warning: {} gave other bytes in {}; the stored result is kept",
            manifest.name_of(id),
            files.join(", ")
        ));
    }
    Ok(finished)
}

fn options(arguments: &Run, launch: &Launch, farewell: &'static str) -> Result<RunOptions> {
    let defaults = RunOptions::default();
    let engine = match (arguments.device, arguments.engine.as_deref()) {
        (Device::Cpu, engine) => engine.unwrap_or(&defaults.engine),
        (Device::Cuda, None | Some("candle")) => Engine::CUDA,
        (Device::Cuda, Some(other)) => {
            let message = format!("the {other} engine runs only on the CPU");
            return Err(bad_call(message, "leave out --engine"));
        }
    };
    let cluster = match arguments.executor {
        Executor::Local if arguments.detach || arguments.profile.is_some() => {
            let message = "--detach and --profile are for a cluster";
            return Err(bad_call(message, "add --executor slurm"));
        }
        Executor::Local => None,
        Executor::Slurm => Some(cluster::cluster(arguments, launch)?),
    };
    Ok(RunOptions {
        targets: arguments.targets.targets(),
        jobs: arguments.targets.jobs,
        memory: arguments.memory.map(|gigabytes| (gigabytes * 1e9) as u64),
        engine: engine.into(),
        force: arguments.force,
        fail_fast: arguments.fail_fast,
        checkpoint_interval: Duration::from_secs_f64(arguments.checkpoint_every),
        cluster,
        interrupt: signals::watch_for_interrupt(GRACE, farewell)?,
        ..RunOptions::default()
    })
}

fn write_tables(finished: &Finished, out: &mut String) -> Result<()> {
    for sweep in finished.headlines() {
        let stage = &sweep.stage.name;
        let table_name = sweep.file.trim_end_matches(".parquet");
        let first_table = sweep.stage.products.table(None).map(|(file, _)| file);
        // A title has the words that `show` needs for this table.
        let (title, selection) = if first_table == Some(sweep.file) {
            (stage.clone(), stage.clone())
        } else {
            (
                format!("{stage} ({table_name})"),
                format!("{stage} --file {table_name}"),
            )
        };
        let count = sweep.instances();
        if count > MOST_PRINTED_INSTANCES {
            let command = format!("trustbell show MANIFEST {selection} --brief");
            writeln!(out, "{title}: {count} instances; `{command}` prints them\n")?;
            continue;
        }
        let table = show::render(&sweep, true, MOST_PRINTED_ROWS)?;
        let has_rows = table.lines().count() > 1;
        if has_rows {
            writeln!(out, "{title}\n{table}")?;
        }
    }
    Ok(())
}

fn write_summary(finished: &Finished, was_forced: bool, out: &mut String) -> Result<()> {
    let total = finished.total();
    write!(out, "{} ran, {} cached", total.ran, total.cached)?;
    if total.failed + total.skipped > 0 {
        write!(out, ", {} failed, {} not run", total.failed, total.skipped)?;
    }
    writeln!(out, ", in {}", text::duration(total.seconds))?;
    if was_forced {
        let instances = text::count(finished.differences().count(), "instance");
        writeln!(out, "{instances} came out differently from what was stored")?;
    }
    if finished.incomplete_groups() > 0 {
        let instances = text::count(finished.incomplete_groups(), "instance");
        writeln!(
            out,
            "{instances} skipped, since --where leaves out part of what they pool"
        )?;
    }
    writeln!(out, "results: {}", text::path(&finished.view))?;
    for (stage, page) in finished.pages() {
        writeln!(out, "{stage}: {}", text::path(&page))?;
    }
    Ok(())
}
