//! The `behavior` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checkpoints::{JobCheckpoints, engine};
use super::facts::{ACTION_LABELS, BEHAVIOR_LOGP, Density, SOURCE, is_discrete, obs_columns};
use super::inputs::{
    TRANSITIONS_FILE, inference_code, max_rows, metadata, pair_width, source, training_code, widths,
};
use super::loading::read_logs;
use crate::algorithms::behavior::{self, MOST_STEPS, Probabilities, Request, VERSION};
use crate::domain::Logs;
use crate::evaluation::statistics::{finite, mean};
use crate::facts::Known;
use crate::formats::table::{Rows, Table, table};
use crate::formats::transitions::{self, Layout, Writer};
use crate::kind::{Artifact, Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};

const FIT_FILE: &str = "behavior_fit.parquet";

/// Gives a dataset a `behavior_logp` that is estimated from its own rows.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EstimateBehavior {
    /// Seeds the folds, the weights and the batches.
    #[serde(default)]
    seed: u64,
}

table! {
    pub struct BehaviorFit {
        /// `counts`, `softmax` or `mixture`.
        model: String,
        /// The mean of the estimated `behavior_logp`. Each row's comes from a model that did not see its episode.
        log_likelihood: f64,
        /// The mean of the `behavior_logp` that it replaces, if there was one.
        logged_log_likelihood: Option<f64>,
        /// From 0 to 1. Predicted chances are put in ten bins, and this is the share of them that did not come true as often as predicted.
        calibration_error: f64,
    }
}

/// For the job's `dataset`, whose rows `logs` has.
pub(super) fn estimate_behavior(job: &Job, logs: &Logs, seed: u64) -> Result<Probabilities> {
    let dataset = job.inputs.get("dataset");
    let engine = engine(job)?.on_the_cpu();
    behavior::estimate(&Request {
        logs,
        is_discrete: dataset.fact(ACTION_LABELS).is_some(),
        columns: &obs_columns(&dataset.facts),
        seed,
        engine,
        checkpoints: &JobCheckpoints::new(job, engine, MOST_STEPS),
    })
}

pub(super) fn behavior_code() -> [(&'static str, String); 2] {
    [("behavior", VERSION.to_string()), training_code()]
}

/// Besides reading the logs. Small ones stop training early.
pub(super) fn behavior_cost(dataset: &Artifact) -> Cost {
    let rows = max_rows(dataset);
    let width = pair_width(dataset) + obs_columns(&dataset.facts).added_width();
    // Of all folds. A mixture's likelihood takes longer than its network.
    let components = match is_discrete(&dataset.facts) {
        true => 0,
        false => widths(&dataset.facts).1,
    };
    let update = 3e-4 + 6e-5 * components as f64;
    Cost {
        seconds: rows.clamp(800, MOST_STEPS) as f64 * update + 3e-6 * rows as f64,
        memory: Logs::memory(rows, width) / 2,
        ..Cost::default()
    }
}

impl Kind for EstimateBehavior {
    const SIGNATURE: Signature = Signature {
        name: "behavior",
        roles: &[Role::new("dataset", "dataset", "The logs.")],
        sources: &[],
        makes: "dataset",
        outputs: &[
            Output::table(TRANSITIONS_FILE, transitions::COLUMNS),
            Output {
                passed_on: false,
                headline: &["model", "log_likelihood", "calibration_error"],
                ..Output::table(FIT_FILE, BehaviorFit::COLUMNS)
            },
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let dataset = inputs.get("dataset");
        let mut known = dataset.facts.clone();
        known.set(SOURCE, source(dataset));
        known.set(BEHAVIOR_LOGP, Density::Estimated);
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        [&behavior_code()[..], &[inference_code()]].concat()
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let dataset = inputs.get("dataset");
        let mut cost = behavior_cost(dataset);
        cost.memory += (64 << 20) + Logs::memory(max_rows(dataset), pair_width(dataset));
        cost
    }

    fn run(&self, job: &Job) -> Result<()> {
        let path = job.input("dataset", TRANSITIONS_FILE)?;
        let estimated = estimate_behavior(job, &read_logs(job, "dataset")?, self.seed)?;
        let fit = BehaviorFit {
            model: estimated.model.into(),
            log_likelihood: mean(&estimated.logp),
            logged_log_likelihood: finite(mean(&Table::open(&path)?.numbers("behavior_logp")?)),
            calibration_error: estimated.calibration.error(),
        };
        BehaviorFit::write(&[fit], job.facts, job.host.create(FIT_FILE)?)?;

        let mut writer = Writer::new(
            &Layout::of_file(&path)?,
            &metadata(job.facts),
            job.host.create(TRANSITIONS_FILE)?,
        )?;
        let mut logp = estimated.logp.into_iter();
        transitions::read(&path, |row| {
            job.host.progress(MOST_STEPS, MOST_STEPS)?;
            row.behavior_logp = logp.next();
            writer.push(row)
        })?;
        writer.finish(transitions::is_broken(&path)?)
    }
}
