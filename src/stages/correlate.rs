//! The `correlate` stage.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::facts::{GAMMA, POLICY, TRAINED_ON};
use super::inputs::SCORES_FILE;
use super::parameters::{BelowOne, OneOrMany};
use super::score::{Scores, inputs_behind};
use crate::digest::Digest;
use crate::evaluation::correlation::{Association, VERSION, trimmed};
use crate::formats::table::{Rows, Table, as_numbers, column, table};
use crate::kind::{
    Artifact, Cost, Facts, Gathers, Inputs, Job, Kind, Output, Refusal, Role, Signature,
};

const CORRELATIONS_FILE: &str = "correlations.parquet";

/// Correlates two scores across the final networks of a group.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Correlate {
    /// A column of `scores.parquet`, or a list of them for one row each.
    x: OneOrMany<Metric>,
    /// The column to correlate with.
    y: Metric,
    /// Drops some networks first, the same ones for every `x`.
    #[serde(default)]
    trim: Option<Trim>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Trim {
    /// The column to rank by. Values that are not finite count as highest.
    highest: Metric,
    /// Of n networks, ⌊fraction × n⌋ are dropped.
    fraction: BelowOne,
}

#[derive(Clone, Serialize, Deserialize)]
struct Metric(String);

impl JsonSchema for Metric {
    fn schema_name() -> Cow<'static, str> {
        "Metric".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let numeric = Scores::COLUMNS
            .iter()
            .filter(|[_, kind, _]| *kind != "boolean");
        json_schema!({"type": "string", "enum": numeric.map(|[name, ..]| name).collect::<Vec<_>>()})
    }
}

table! {
    pub struct Correlation {
        /// The first column.
        x: String,
        /// The second column.
        y: String,
        /// The networks that remain after trimming.
        n: u64,
        /// The networks that trimming dropped.
        dropped: u64,
        /// The diverged networks in the group, dropped or not.
        diverged: u64,
        /// Pearson's r. Null for one network, a constant column, or a null among the values.
        pearson: Option<f64>,
        /// Spearman's ρ, null in the same cases.
        spearman: Option<f64>,
        /// The low end of Fisher's 95% interval for r. Null for fewer than four networks.
        ci_low: Option<f64>,
        /// The high end of that interval.
        ci_high: Option<f64>,
        /// Members that do not count, since they repeat another: the same network on the same rows.
        duplicates: u64,
        /// The datasets that the remaining networks were trained on.
        datasets: u64,
        /// The low end of a 95% interval for r that counts datasets, not networks, as independent. Null for fewer than three.
        dataset_ci_low: Option<f64>,
        /// The high end of that interval.
        dataset_ci_high: Option<f64>,
    }
}

/// Refuses scores in which this column is null, or was measured against different things.
fn check_comparable(inputs: &Inputs, field: &str, Metric(name): &Metric) -> Result<(), Refusal> {
    for &fact in inputs_behind(name) {
        let role = fact.name;
        let mut first_by_target = HashMap::new();
        for scores in inputs.group("scores").map(|scores| &scores.artifact) {
            let Some(input) = scores.fact(fact) else {
                let message = format!("`{name}` is null in these scores");
                let help = format!("add `{role}` to the `score` stage");
                return Err(Refusal::new(field, message, help));
            };
            let target = (scores.fact(POLICY), scores.fact(GAMMA).map(f64::to_bits));
            let first = *first_by_target.entry(target).or_insert(input);
            // True values belong to the rows that were scored, which may well differ.
            if role != "oracle" && first != input {
                let message = format!(
                    "these scores have different `{role}` inputs, so their `{name}` cannot be compared"
                );
                let help = format!("give every `score` stage the same `{role}`");
                return Err(Refusal::new(field, message, help));
            }
        }
    }
    Ok(())
}

/// The scores of one final network.
struct Member {
    last_row: RecordBatch,
    trained_on: Option<Digest>,
}

impl Member {
    fn read(job: &Job, scores: &Artifact) -> Result<Self> {
        let table = Table::open(&job.path(scores, SCORES_FILE)?)?;
        let last_batch = table.batches()?.last().context("no scores")??;
        Ok(Self {
            last_row: last_batch.slice(last_batch.num_rows() - 1, 1),
            trained_on: scores.fact(TRAINED_ON),
        })
    }
}

fn values(members: &[&Member], name: &str) -> Result<Vec<f64>> {
    members
        .iter()
        .map(|member| Ok(as_numbers(column(&member.last_row, name)?)?[0]))
        .collect()
}

impl Kind for Correlate {
    const SIGNATURE: Signature = Signature {
        name: "correlate",
        roles: &[Role {
            gathers: Gathers::Over,
            ..Role::new("scores", "scores", "The scores to pool.")
        }],
        sources: &[],
        makes: "correlations",
        outputs: &[Output {
            headline: &["x", "y", "n", "dropped", "diverged", "pearson", "spearman"],
            // Fisher's interval takes networks of one dataset for independent, and so is too narrow.
            headline_if_any: &["dataset_ci_low", "dataset_ci_high"],
            ..Output::table(CORRELATIONS_FILE, Correlation::COLUMNS)
        }],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        if let [only] = self.x.all() {
            self.x = OneOrMany::One(only.clone());
        }
        self.trim.take_if(|trim| trim.fraction.0 == 0.0);
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        for metric in self.x.all() {
            check_comparable(inputs, "x", metric)?;
        }
        check_comparable(inputs, "y", &self.y)?;
        if let Some(trim) = &self.trim {
            check_comparable(inputs, "trim", &trim.highest)?;
        }
        Ok(Facts::new())
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("correlate", VERSION.to_string())]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        Cost {
            seconds: 0.01 + 3e-4 * inputs.0.len() as f64,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        // An axis that makes no difference, such as `tau` for BRM, must not pass for more evidence.
        let mut seen = HashSet::new();
        let mut members = Vec::new();
        let mut duplicates = 0;
        for scores in job.inputs.group("scores") {
            if seen.insert(scores.artifact.id) {
                members.push(Member::read(job, &scores.artifact)?);
            } else {
                duplicates += 1;
            }
        }
        let mut kept: Vec<_> = members.iter().collect();
        let diverged = values(&kept, "diverged")?.iter().sum::<f64>() as u64;
        if let Some(trim) = &self.trim {
            let indices = trimmed(&values(&kept, &trim.highest.0)?, trim.fraction.0);
            kept = indices.into_iter().map(|index| &members[index]).collect();
        }

        let y = values(&kept, &self.y.0)?;
        let datasets: Vec<_> = kept.iter().map(|member| member.trained_on).collect();
        let mut rows = Vec::new();
        for Metric(name) in self.x.all() {
            let association = Association::of(&values(&kept, name)?, &y, &datasets);
            rows.push(Correlation {
                x: name.clone(),
                y: self.y.0.clone(),
                n: kept.len() as u64,
                dropped: (members.len() - kept.len()) as u64,
                diverged,
                pearson: association.pearson,
                spearman: association.spearman,
                ci_low: association.interval.map(|[low, _]| low),
                ci_high: association.interval.map(|[_, high]| high),
                duplicates,
                datasets: association.clusters as u64,
                dataset_ci_low: association.clustered_interval.map(|[low, _]| low),
                dataset_ci_high: association.clustered_interval.map(|[_, high]| high),
            });
        }
        Correlation::write(&rows, job.facts, job.host.create(CORRELATIONS_FILE)?)
    }
}
