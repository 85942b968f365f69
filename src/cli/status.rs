//! `status`.

use std::fmt::Write;
use std::num::NonZeroUsize;

use anyhow::Result;

use super::arguments::TargetArguments;
use super::exit::SUCCESS;
use super::terminal::Printout;
use super::text;
use crate::engine::slurm::Queued;
use crate::study::{StageStatus, Status, Study, machine};

const MOST_REASONS: usize = 4;

pub fn status(
    study: &Study,
    arguments: &TargetArguments,
    json: bool,
    out: &mut Printout,
) -> Result<u8> {
    let status = study.status(&arguments.targets())?;
    let nothing = Queued::default();
    let queued = status.queued.as_ref().unwrap_or(&nothing);
    if let Err(error) = &status.queued {
        out.notes.push(format!(
            "warning: cannot tell what is on the cluster: {error:#}"
        ));
    }
    if json {
        writeln!(out.results, "{:#}", status.to_json())?;
        return Ok(SUCCESS);
    }
    let header = ["stage", "cached", "will run", "may run", "time", "why"];
    let rows: Vec<_> = status.stages.iter().map(row).collect();
    writeln!(out.results, "{}", text::table(&header, &rows))?;
    let jobs = arguments
        .jobs
        .map_or_else(machine::cores, NonZeroUsize::get);
    write_summary(&status, queued, jobs, &mut out.results)?;
    Ok(SUCCESS)
}

fn row(
    StageStatus {
        name,
        outlook,
        reasons,
    }: &StageStatus,
) -> Vec<String> {
    let mut why = Vec::new();
    for (reason, &count) in reasons.iter().take(MOST_REASONS) {
        if count < outlook.pending() {
            why.push(format!("{reason} ({count})"));
        } else {
            why.push(reason.clone());
        }
    }
    if reasons.len() > MOST_REASONS {
        why.push(format!("and {} more", reasons.len() - MOST_REASONS));
    }
    let time = match outlook.pending() {
        0 => String::new(),
        _ if outlook.is_guess => text::duration(outlook.seconds) + "?",
        _ => text::duration(outlook.seconds),
    };
    vec![
        name.clone(),
        outlook.cached.to_string(),
        outlook.will_run.to_string(),
        outlook.may_run.to_string(),
        time,
        why.join("; "),
    ]
}

fn write_summary(status: &Status, queued: &Queued, jobs: usize, out: &mut String) -> Result<()> {
    let total = &status.total;
    if total.pending() == 0 {
        writeln!(out, "Everything is cached.")?;
        return Ok(());
    }
    write!(out, "{} will run", text::count(total.will_run, "instance"))?;
    if total.may_run > 0 {
        write!(
            out,
            ", and {} more if their inputs come out differently",
            total.may_run
        )?;
    }
    let time = text::duration((total.seconds / jobs as f64).max(total.longest));
    writeln!(out, ": about {time} with {}.", text::count(jobs, "job"))?;

    let Queued {
        pending,
        running,
        arrays,
    } = queued;
    if !arrays.is_empty() {
        let arrays = arrays.join(", ");
        writeln!(
            out,
            "On Slurm, {running} are in running tasks and {pending} are pending (arrays {arrays})."
        )?;
    }
    if status.is_being_run {
        writeln!(out, "A run of this study is under way.")?;
    } else if !arrays.is_empty() {
        writeln!(
            out,
            "No driver is running: `run --executor slurm` takes these jobs over, and sends what follows them."
        )?;
    }
    if total.is_guess {
        writeln!(
            out,
            "A time with ? is a guess, since no past run has measured such work."
        )?;
    }
    Ok(())
}
