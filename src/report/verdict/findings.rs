//! What a verdict's tables say.

use std::path::Path;

use anyhow::Result;

use crate::formats::cells::Cells;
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
    fn in_row(cells: &Cells, prefix: &str, row: usize) -> Result<Self> {
        let number = |name: &str| cells.number(&format!("{prefix}{name}"), row);
        Ok(Self {
            value: number("value")?,
            interval: number("ci_low")?.zip(number("ci_high")?).map(Into::into),
        })
    }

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
    pub gamma: f64,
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
        let names = Cells::of_file(files.beside_logs)?;
        let cells = Cells::of_file(files.policies)?;
        let mut policies = Vec::new();
        for row in 0..cells.rows() {
            policies.push(Policy {
                name: names.text("name", row)?,
                estimate: Estimate::in_row(&cells, "", row)?,
                support: cells.text("support", row)?,
                chance_of_being_best: cells.number("p_best", row)?,
                is_sampled: cells.text("valued_as", row)? == "sample",
                strain: cells.number("strain", row)?,
                leaves_at_step: cells.number("leaves_at_step", row)?,
                farthest_input: cells.text("farthest_input", row)?,
                farthest_distance: cells.number("farthest_distance", row)?,
                unlogged_share: cells.number("unlogged_share", row)?,
            });
        }
        let cells = Cells::of_file(files.pairs)?;
        let mut pairs = Vec::new();
        for row in 0..cells.rows() {
            pairs.push(Pair {
                first: cells.text("first", row)?,
                second: cells.text("second", row)?,
                difference: cells.number("difference", row)?,
                margin: cells.number("margin", row)?,
                is_decided: cells.text("outcome", row)? == "decided",
            });
        }
        let answer = Cells::of_file(files.answer)?;
        Ok(Self {
            verdict: answer.text("verdict", 0)?,
            gamma: answer.number("gamma", 0)?.unwrap_or_default(),
            horizon: answer.text("horizon", 0)?,
            policies,
            logged: Estimate::in_row(&answer, "logged_", 0)?,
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
