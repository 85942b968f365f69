//! The `load_dataset` stage.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::facts::{
    BEHAVIOR_LOGP, Density, ENV, HAS_NEXT_ACTION, MAX_ROWS, STATE, State, WHOLE_EPISODES,
};
use super::inputs::{TRANSITIONS_FILE, metadata, widths, world};
use super::parameters::{Count, OneOrMany, Word};
use super::task::{OWN_TASK, TaskName, chosen};
use crate::facts::Known;
use crate::formats::import::dataset::{Dataset, Field, Options, Tally};
use crate::formats::transitions;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::sim::Task;

/// Brings logged transitions into the study.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoadDataset {
    /// A Minari folder, or a file of D4RL or d3rlpy, or a table as Parquet, Arrow, NPZ, HDF5 or CSV.
    path: PathBuf,
    /// Its task, if it has a simulator. A Minari dataset names its own.
    #[serde(default)]
    env: Option<TaskName>,
    /// For each part of a transition that goes by an unusual name: its column, a list of columns, or `none`.
    #[serde(default)]
    #[schemars(schema_with = "columns_schema")]
    columns: BTreeMap<Field, OneOrMany<Word>>,
    /// The length at which episodes were cut, where the file does not show it.
    #[serde(default)]
    time_limit: Option<Count>,
}

fn columns_schema(generator: &mut SchemaGenerator) -> Schema {
    let names = OneOrMany::<Word>::json_schema(generator);
    let properties: serde_json::Map<_, _> = Field::ALL
        .iter()
        .map(|(field, _)| (field.name().into(), names.clone().into()))
        .collect();
    json_schema!({"type": "object", "properties": properties})
}

impl LoadDataset {
    fn open(&self, path: &Path) -> Result<Dataset> {
        let names =
            |names: &OneOrMany<Word>| names.all().iter().map(|name| name.0.clone()).collect();
        let options = Options {
            columns: self
                .columns
                .iter()
                .map(|(field, own)| (*field, names(own)))
                .collect(),
            time_limit: self.time_limit.as_ref().map(|limit| limit.0),
            task_time_limit: self
                .env
                .as_ref()
                .and_then(|env| Task::named(&env.0).ok())
                .map(Task::time_limit),
        };
        Dataset::open(path, &options)
    }

    fn cannot(&self) -> String {
        format!("cannot use {} as a dataset", self.path.display())
    }
}

fn summary(origin: &str, (obs, action): (usize, usize), tally: &Tally) -> String {
    let Tally {
        episodes,
        transitions,
        terminals,
        without_next,
        jumps,
        cut_by_count,
        is_broken,
    } = tally;
    let mut parts = vec![format!(
        "read as {origin}: {episodes} episodes, {transitions} transitions, {terminals} terminals; widths {obs} and {action}"
    )];
    let details = [
        (
            without_next,
            "rows have no next observation, and only complete the transition before them",
        ),
        (
            jumps,
            "rows are not continued by the next one, so their episodes are cut there",
        ),
        (
            cut_by_count,
            "episodes were cut by counting steps up to the time limit",
        ),
    ];
    parts.extend(
        details
            .iter()
            .filter(|(count, _)| **count > 0)
            .map(|(count, text)| format!("{count} {text}")),
    );
    parts.extend(is_broken.then(|| "its episodes are not whole".into()));
    parts.join("; ")
}

impl Kind for LoadDataset {
    const SIGNATURE: Signature = Signature {
        name: "load_dataset",
        roles: &[OWN_TASK],
        sources: &["path"],
        makes: "dataset",
        outputs: &[Output::table(TRANSITIONS_FILE, transitions::COLUMNS)],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let refusal = |field, cause: String, help| {
            Refusal::new(field, format!("{}: {cause}", self.cannot()), help)
        };
        let dataset = self.open(&self.path).map_err(|error| {
            refusal(
                "path",
                format!("{error:#}"),
                "docs/import.md lists the layouts",
            )
        })?;
        let (outline, given) = (
            &dataset.outline,
            self.env.as_ref().map(|env| env.0.as_str()),
        );
        let own = outline.layout.widths;
        // Options of a task can change its widths, and then it is no longer ours.
        let stored = outline
            .env
            .as_deref()
            .filter(|env| Task::named(env).is_ok_and(|task| task.widths() == own));
        if let Some((_, stored)) = given.zip(stored).filter(|(given, stored)| given != stored) {
            return Err(refusal(
                "env",
                format!("it is from {stored}"),
                "remove `env`",
            ));
        }
        let mut known = chosen(
            given.or(stored.filter(|_| inputs.optional("task").is_none())),
            inputs,
        )?
        .unwrap_or(world(None, own));
        let (obs, action) = widths(&known);
        if own != (obs, action) {
            let cause = format!(
                "it has {} observations and {} actions, but {} has {obs} and {action}",
                own.0,
                own.1,
                known.fact(ENV).unwrap_or_default()
            );
            return Err(refusal("env", cause, ""));
        }
        let has_state = !outline.layout.state.is_empty();
        known.set(MAX_ROWS, outline.rows);
        known.set(WHOLE_EPISODES, true);
        known.set(
            STATE,
            if has_state {
                State::Logged
            } else {
                State::None
            },
        );
        known.set(HAS_NEXT_ACTION, outline.layout.has_next_action);
        known.set(
            BEHAVIOR_LOGP,
            if outline.has_logp {
                Density::Logged
            } else {
                Density::None
            },
        );
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("load_dataset", 1.to_string())]
    }

    fn cost(&self, _: &Inputs) -> Cost {
        // A folder is read an episode at a time.
        let size = self
            .path
            .metadata()
            .ok()
            .filter(|it| it.is_file())
            .map_or(100 << 20, |it| it.len());
        Cost {
            seconds: 0.05 + size as f64 * 3e-8,
            memory: (256 << 20) + 6 * size,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let dataset = self
            .open(&job.host.source("path")?)
            .with_context(|| self.cannot())?;
        let (origin, most, mut done) = (dataset.outline.origin, dataset.outline.rows, 0);
        let mut writer = transitions::Writer::new(
            &dataset.outline.layout,
            &metadata(job.facts),
            job.host.create(TRANSITIONS_FILE)?,
        )?;
        let tally = dataset.read(&mut |row| {
            done += 1;
            job.host.progress(done.min(most), most)?;
            writer.push(row)
        });
        let tally = tally.with_context(|| self.cannot())?;
        job.host.remark(summary(origin, widths(job.facts), &tally));
        writer.finish(tally.is_broken)
    }
}
