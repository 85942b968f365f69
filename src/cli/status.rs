//! `status`.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::arguments::Targets;
use super::progress::say;
use super::{SUCCESS, machine, text};
use crate::engine::slurm::{self, Queued};
use crate::engine::{Forecast, Plan, Prospect, Selection, forecast};
use crate::store::{Store, Study};

const MOST_REASONS: usize = 4;

#[derive(Default, Serialize)]
struct Summary {
    cached: usize,
    will_run: usize,
    may_run: usize,
    /// On one core, if all that may run does.
    seconds: f64,
}

impl Summary {
    fn of<'a>(forecasts: impl IntoIterator<Item = &'a Forecast>) -> Self {
        let mut summary = Self::default();
        for forecast in forecasts {
            summary.seconds += forecast.seconds;
            match forecast.prospect {
                Prospect::Cached => summary.cached += 1,
                Prospect::WillRun => summary.will_run += 1,
                Prospect::MayRun => summary.may_run += 1,
            }
        }
        summary
    }
}

pub fn status(
    plan: &Plan,
    store: &Store,
    targets: &Targets,
    json: bool,
    out: &mut String,
) -> Result<u8> {
    let selection = Selection::new(plan.manifest, &targets.stages, &targets.filters)?;
    let study = Study::new(store, &targets.study.manifest, &targets.study.sets)?;
    let (forecasts, is_being_run) = (
        forecast(plan, &selection, store, &study)?,
        store.is_being_run(&study)?,
    );
    let queued = slurm::queued(store, &study).inspect_err(|error| {
        say(&format!(
            "warning: cannot tell what is on the cluster: {error:#}"
        ))
    });
    let Queued {
        pending,
        running,
        arrays,
    } = queued.unwrap_or_default();
    let (total, mut stages, mut rows) =
        (Summary::of(&forecasts), serde_json::Map::new(), Vec::new());
    for of_stage in forecasts.chunk_by(|a, b| {
        plan.manifest.instances[a.id.0].stage == plan.manifest.instances[b.id.0].stage
    }) {
        let (name, summary) = (
            &plan.manifest.stage_of(of_stage[0].id).name,
            Summary::of(of_stage),
        );
        let mut reasons: BTreeMap<&str, usize> = BTreeMap::new();
        for reason in of_stage.iter().flat_map(|forecast| &forecast.reasons) {
            *reasons.entry(reason).or_default() += 1;
        }
        let pending = summary.will_run + summary.may_run;
        let mut why: Vec<_> = reasons
            .iter()
            .map(|(reason, &count)| {
                if count < pending {
                    format!("{reason} ({count})")
                } else {
                    (*reason).into()
                }
            })
            .collect();
        if why.len() > MOST_REASONS {
            why.splice(
                MOST_REASONS..,
                [format!("and {} more", reasons.len() - MOST_REASONS)],
            );
        }
        let guess = if of_stage.iter().all(|forecast| forecast.is_measured) {
            ""
        } else {
            "?"
        };
        let time = if pending > 0 {
            text::duration(summary.seconds) + guess
        } else {
            String::new()
        };
        let counts =
            [summary.cached, summary.will_run, summary.may_run].map(|count| count.to_string());
        rows.push(
            [
                std::slice::from_ref(name),
                &counts[..],
                &[time, why.join("; ")],
            ]
            .concat(),
        );
        stages.insert(name.clone(), json!(summary));
        stages[name]["reasons"] = json!(reasons);
    }
    if json {
        let mut object = json!(total);
        object["stages"] = stages.into();
        object["is_being_run"] = is_being_run.into();
        object["slurm"] = json!({"pending": pending, "running": running, "arrays": arrays});
        writeln!(out, "{object:#}")?;
        return Ok(SUCCESS);
    }
    *out += &text::table(
        &["stage", "cached", "will run", "may run", "time", "why"],
        &rows,
    );
    if total.will_run + total.may_run == 0 {
        writeln!(out, "\nEverything is cached.")?;
        return Ok(SUCCESS);
    }
    let (jobs, longest) = (
        machine::jobs(targets.jobs),
        forecasts.iter().map(|it| it.seconds).fold(0.0, f64::max),
    );
    let time = text::duration((total.seconds / jobs as f64).max(longest));
    let maybe = if total.may_run > 0 {
        format!(
            ", and {} more if their inputs come out differently",
            total.may_run
        )
    } else {
        String::new()
    };
    writeln!(
        out,
        "\n{} will run{maybe}: about {time} with {}.",
        text::count(total.will_run, "instance"),
        text::count(jobs, "job")
    )?;
    if !arrays.is_empty() {
        writeln!(
            out,
            "On Slurm, {running} are in running tasks and {pending} are pending (arrays {}).",
            arrays.join(", ")
        )?;
    }
    if is_being_run {
        writeln!(out, "A run of this study is under way.")?;
    } else if !arrays.is_empty() {
        writeln!(
            out,
            "No driver is running: `run --executor slurm` takes these jobs over, and sends what follows them."
        )?;
    }
    if forecasts.iter().any(|forecast| !forecast.is_measured) {
        writeln!(
            out,
            "A time with ? is a guess, since no past run has measured such work."
        )?;
    }
    Ok(SUCCESS)
}
