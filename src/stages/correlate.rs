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
use crate::evaluation::correlation::{
    VERSION, clustered_interval, interval, pearson, spearman, trimmed,
};
use crate::formats::table::{Rows, Table, as_numbers, column, table};
use crate::kind::{Facts, Gathers, Inputs, Job, Kind, Output, Refusal, Role, Signature};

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
        let others = [("y", &self.y)]
            .into_iter()
            .chain(self.trim.as_ref().map(|trim| ("trim", &trim.highest)));
        for (field, Metric(name)) in self
            .x
            .all()
            .iter()
            .map(|metric| ("x", metric))
            .chain(others)
        {
            for &fact in inputs_behind(name) {
                let role = fact.name;
                let mut yardsticks = HashMap::new();
                for scores in inputs.group("scores").map(|scores| &scores.artifact) {
                    let input = scores.fact(fact);
                    if input.is_none() {
                        let help = format!("add `{role}` to the `score` stage");
                        return Err(Refusal::new(
                            field,
                            format!("`{name}` is null in these scores"),
                            help,
                        ));
                    }
                    let first = *yardsticks
                        .entry((scores.fact(POLICY), scores.fact(GAMMA).map(f64::to_bits)))
                        .or_insert(input);
                    if role != "oracle" && first != input {
                        let message = format!(
                            "these scores have different `{role}` inputs, so their `{name}` cannot be compared"
                        );
                        return Err(Refusal::new(
                            field,
                            message,
                            format!("give every `score` stage the same `{role}`"),
                        ));
                    }
                }
            }
        }
        Ok(Facts::new())
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("correlate", VERSION.to_string())]
    }

    fn run(&self, job: &Job) -> Result<()> {
        // An axis that makes no difference, such as `tau` for BRM, must not pass for more evidence.
        let mut seen = HashSet::new();
        let members: Vec<_> = job
            .inputs
            .group("scores")
            .filter(|scores| seen.insert(scores.artifact.id))
            .collect();
        let finals = members.iter().map(|scores| {
            let last = Table::open(&job.path(&scores.artifact, SCORES_FILE)?)?
                .batches()?
                .last()
                .context("no scores")??;
            Ok(last.slice(last.num_rows() - 1, 1))
        });
        let finals = finals.collect::<Result<Vec<RecordBatch>>>()?;
        let values = |name: &str, members: &[usize]| -> Result<Vec<f64>> {
            members
                .iter()
                .map(|&member| Ok(as_numbers(column(&finals[member], name)?)?[0]))
                .collect()
        };
        let everyone: Vec<_> = (0..finals.len()).collect();
        let kept = match &self.trim {
            Some(trim) => trimmed(&values(&trim.highest.0, &everyone)?, trim.fraction.0),
            None => everyone.clone(),
        };
        let (y, diverged) = (
            values(&self.y.0, &kept)?,
            values("diverged", &everyone)?.iter().sum::<f64>() as u64,
        );
        let datasets: Vec<_> = kept
            .iter()
            .map(|&member| members[member].artifact.fact(TRAINED_ON))
            .collect();
        let rows = self.x.all().iter().map(|Metric(name)| {
            let x = values(name, &kept)?;
            let r = pearson(&x, &y);
            let interval = r.and_then(|r| interval(r, kept.len()));
            let clustered = clustered_interval(&x, &y, &datasets);
            Ok(Correlation {
                x: name.clone(),
                y: self.y.0.clone(),
                n: kept.len() as u64,
                dropped: (everyone.len() - kept.len()) as u64,
                diverged,
                pearson: r,
                spearman: spearman(&x, &y),
                ci_low: interval.map(|[low, _]| low),
                ci_high: interval.map(|[_, high]| high),
                duplicates: (job.inputs.group("scores").count() - everyone.len()) as u64,
                datasets: datasets.iter().collect::<HashSet<_>>().len() as u64,
                dataset_ci_low: clustered.map(|[low, _]| low),
                dataset_ci_high: clustered.map(|[_, high]| high),
            })
        });
        Correlation::write(
            &rows.collect::<Result<Vec<_>>>()?,
            job.facts,
            job.host.create(CORRELATIONS_FILE)?,
        )
    }
}
