//! What a verdict's tables say.

use std::path::Path;

use anyhow::Result;

use crate::formats::table::Table;
use crate::report::frame::{Datum, data};
use crate::report::markup::number;

/// The tables of one verdict.
pub struct VerdictFiles<'a> {
    pub policies: &'a Path,
    pub pairs: &'a Path,
    pub answer: &'a Path,
    pub beside_logs: &'a Path,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub value: Option<f64>,
    pub interval: Option<[f64; 2]>,
}

impl Estimate {
    pub fn value_in_words(&self) -> String {
        self.value
            .map_or("unknown".into(), |value| number(value, None))
    }

    pub fn interval_in_words(&self) -> Option<String> {
        let [low, high] = self.interval?;
        Some(format!("{} to {}", number(low, None), number(high, None)))
    }
}

pub struct Policy {
    pub name: String,
    pub estimate: Estimate,
    /// `good`, `weak` or `none`.
    pub support: String,
    pub chance_of_being_best: Option<f64>,
    /// It was valued as drawing its actions, and not at its mode.
    pub is_sampled: bool,
    pub strain: Option<f64>,
    pub leaves_at_step: Option<f64>,
    pub farthest_input: String,
    pub farthest_distance: Option<f64>,
    pub unlogged_share: Option<f64>,
}

impl Policy {
    pub fn is_guess(&self) -> bool {
        self.support == "none"
    }
}

pub struct Pair {
    /// The one with the higher value.
    pub first: String,
    pub second: String,
    pub difference: Option<f64>,
    pub margin: Option<f64>,
    pub is_decided: bool,
}

pub struct Findings {
    /// What to do, in a sentence or two.
    pub verdict: String,
    pub gamma: String,
    /// A number of steps, or `infinite`.
    pub horizon: String,
    /// From the best.
    pub policies: Vec<Policy>,
    /// What the logs' own behaviour earned.
    pub logged: Estimate,
    pub pairs: Vec<Pair>,
}

impl Findings {
    pub fn read(files: &VerdictFiles) -> Result<Self> {
        let names = Table::open(files.beside_logs)?.texts("name")?;
        let mut policies = Vec::new();
        for (row, name) in rows(files.policies)?.iter().zip(names) {
            policies.push(Policy {
                name,
                estimate: row.estimate(""),
                support: row.text("support"),
                chance_of_being_best: row.number("p_best"),
                is_sampled: row.text("actions") == "sample",
                strain: row.number("strain"),
                leaves_at_step: row.number("leaves_at_step"),
                farthest_input: row.text("farthest_input"),
                farthest_distance: row.number("farthest_distance"),
                unlogged_share: row.number("unlogged_share"),
            });
        }
        let mut pairs = Vec::new();
        for row in rows(files.pairs)? {
            pairs.push(Pair {
                first: row.text("first"),
                second: row.text("second"),
                difference: row.number("difference"),
                margin: row.number("margin"),
                is_decided: row.text("outcome") == "decided",
            });
        }
        let answer = &rows(files.answer)?[0];
        Ok(Self {
            verdict: answer.text("verdict"),
            gamma: answer.text("gamma"),
            horizon: answer.text("horizon"),
            policies,
            logged: answer.estimate("logged_"),
            pairs,
        })
    }

    /// Which quantity the values are.
    pub fn quantity(&self) -> String {
        let horizon = match self.horizon.as_str() {
            "infinite" => "with no time limit".into(),
            "1" => "over 1 step".into(),
            steps => format!("over {steps} steps"),
        };
        format!("Expected return at a discount of {}, {horizon}", self.gamma)
    }
}

/// A table's row, with the name of each column.
#[derive(Clone, Default)]
struct Row(Vec<(String, Datum)>);

fn rows(path: &Path) -> Result<Vec<Row>> {
    let mut all = Vec::new();
    for batch in Table::open(path)?.batches()? {
        let batch = batch?;
        let mut rows = vec![Row::default(); batch.num_rows()];
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            for (row, datum) in rows.iter_mut().zip(data(column, field.name())?) {
                row.0.push((field.name().clone(), datum));
            }
        }
        all.extend(rows);
    }
    Ok(all)
}

impl Row {
    fn get(&self, name: &str) -> &Datum {
        let cell = self.0.iter().find(|(column, _)| column == name);
        cell.map_or(&Datum::Null, |(_, datum)| datum)
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.get(name).number()
    }

    fn text(&self, name: &str) -> String {
        self.get(name).text()
    }

    fn estimate(&self, prefix: &str) -> Estimate {
        let low = self.number(&format!("{prefix}ci_low"));
        let high = self.number(&format!("{prefix}ci_high"));
        Estimate {
            value: self.number(&format!("{prefix}value")),
            interval: low.zip(high).map(Into::into),
        }
    }
}
