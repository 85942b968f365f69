//! The study that answers which policy to deploy: its manifest, and its answer.

use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value};

use super::loaded::Study;
use super::sweep::Query;
use crate::formats::cells::Cells;

/// A stage's parameters.
pub type Parameters = Map<String, Value>;

pub struct Question {
    /// Of `load_dataset`.
    pub logs: Parameters,
    /// Of `load_policy`, or without a `path` of `function`, with each policy's name.
    pub policies: Vec<(String, Parameters)>,
    pub gamma: f64,
    /// A number or `infinite`. Without it, the logs decide.
    pub horizon: Option<Value>,
    pub effort: String,
}

const REPORT: &str = "  report:
    report:
      title: Which policy should I deploy?
      verdicts:
        values: {from: verdict}
      figures:
        strain:
          title: When each policy leaves the logs
          from: evidence
          file: strain
          draw: lines
          x: step
          y: strain
          log: strain
          color: name
          reference_lines: [{y: 1, label: as in the logs}, {y: 3, label: leaves the logs}]
";

/// Beyond so many policies, a figure runs out of colours and the table of pairs is too long to read.
pub const MOST_POLICIES: usize = 28;

impl Question {
    /// An ordinary manifest. A policy's stages do not depend on the other policies.
    pub fn manifest(&self) -> String {
        let mut quantity = format!("gamma: {}", self.gamma);
        if let Some(horizon) = &self.horizon {
            quantity += &format!(", horizon: {}", flow(horizon));
        }
        let mut lines = vec![
            format!("vars: {{effort: {}}}\n\nstages:", self.effort),
            format!("  logs:\n    load_dataset: {}", flow_map(&self.logs)),
        ];
        let mut members = String::new();
        for (number, (name, parameters)) in (1..).zip(&self.policies) {
            let kind = match parameters.contains_key("path") {
                true => "load_policy",
                false => "function",
            };
            lines.push(format!(
                "  policy_{number}:\n    {kind}: {}",
                flow_map(parameters)
            ));
            let _ = write!(
                members,
                "\n        {}: policy_{number}",
                Value::from(name.as_str())
            );
        }
        lines.extend([
            format!("  policies:\n    concat:\n      name:{members}"),
            "  models:\n    dynamics: {dataset: logs, effort: $effort}".into(),
            format!("  evidence:\n    evidence: {{policy: policies, dataset: logs, dynamics: models, effort: $effort, {quantity}}}"),
            "  verdict:\n    verdict: {evidence: evidence, dataset: logs, over: name}".into(),
        ]);
        format!("{}\n{REPORT}", lines.join("\n"))
    }
}

fn flow_map(entries: &Parameters) -> String {
    let is_plain = |key: &str| key.chars().all(|it| it.is_ascii_lowercase() || it == '_');
    let entries = entries.iter().map(|(key, value)| match is_plain(key) {
        true => format!("{key}: {}", flow(value)),
        false => format!("{}: {}", Value::from(key.as_str()), flow(value)),
    });
    format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
}

/// A value on one line. Text is quoted as JSON quotes it, and its dollar signs name no var.
fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => Value::from(text.replace('$', "$$")).to_string(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(flow).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(entries) => flow_map(entries),
        other => other.to_string(),
    }
}

#[derive(Debug, Serialize)]
pub struct Estimate {
    pub value: Option<f64>,
    pub ci_low: Option<f64>,
    pub ci_high: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct PolicyAnswer {
    pub name: String,
    #[serde(flatten)]
    pub estimate: Estimate,
    pub support: String,
    pub rank: usize,
    pub p_best: f64,
    /// `mode` or `sample`: which of its actions were valued.
    pub actions: String,
}

#[derive(Debug, Serialize)]
pub struct Answer {
    /// From the best.
    pub policies: Vec<PolicyAnswer>,
    /// What the logs' own behaviour earned.
    pub logged: Estimate,
    /// The pairs whose order is certain, the better first.
    pub better: Vec<[String; 2]>,
    pub verdict: String,
    pub gamma: f64,
    /// A number of steps, or `infinite`.
    pub horizon: Value,
}

impl Estimate {
    fn in_row(cells: &Cells, prefix: &str, row: usize) -> Result<Self> {
        let number = |name: &str| cells.number(&format!("{prefix}{name}"), row);
        Ok(Self {
            value: number("value")?,
            ci_low: number("ci_low")?,
            ci_high: number("ci_high")?,
        })
    }
}

impl Study<'_> {
    /// The result of a `verdict` stage that has one instance.
    pub fn answer(&self, stage: &str) -> Result<Answer> {
        let table = |file: &str| {
            let query = Query {
                file: Some(file.into()),
                ..Query::default()
            };
            self.sweep(stage, &query)?.table().map(Cells)
        };
        let cells = table("policies")?;
        let mut policies = Vec::new();
        for row in 0..cells.rows() {
            policies.push(PolicyAnswer {
                name: cells.text("name", row)?,
                estimate: Estimate::in_row(&cells, "", row)?,
                support: cells.text("support", row)?,
                rank: row + 1,
                p_best: cells.number("p_best", row)?.unwrap_or_default(),
                actions: cells.text("valued_as", row)?,
            });
        }
        let pairs = table("pairs")?;
        let mut better = Vec::new();
        for row in 0..pairs.rows() {
            if pairs.text("outcome", row)? == "decided" {
                better.push([pairs.text("first", row)?, pairs.text("second", row)?]);
            }
        }
        let summary = table("answer")?;
        let horizon = summary.text("horizon", 0)?;
        Ok(Answer {
            policies,
            logged: Estimate::in_row(&summary, "logged_", 0)?,
            better,
            verdict: summary.text("verdict", 0)?,
            gamma: summary.number("gamma", 0)?.unwrap_or_default(),
            horizon: horizon.parse::<u64>().map_or(horizon.into(), Value::from),
        })
    }
}
