//! One mark of a figure or one entry of a table: the observations that fall together, pooled.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::frame::{Observation, RunCounts, RunId};
use super::spec::{Layout, Spread};
use crate::digest::Digest;
use crate::evaluation::statistics::{margin_of_mean, mean, standard_deviation};

/// A level of each of a grid's dimensions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub row: usize,
    pub column: usize,
    pub color: usize,
    pub x: usize,
    /// For a point of a scatter plot, its level of what would be pooled.
    pub pooled: usize,
}

pub struct Cell {
    pub at: Position,
    pub metric: String,
    /// The first of the instances behind it.
    pub member: usize,
    /// The values behind the mean.
    pub count: usize,
    pub mean: Option<f64>,
    pub band: Option<[f64; 2]>,
    pub clipped: usize,
    /// Values that are null, and so are left out of the mean.
    pub missing: usize,
    /// The runs behind it that diverged here.
    pub diverged_runs: BTreeSet<RunId>,
    sound_runs: BTreeSet<RunId>,
    /// What each table that sums up many runs says of those.
    summaries: BTreeMap<Digest, RunCounts>,
}

impl Cell {
    pub fn pooling(layout: &Layout, at: Position, observations: &[&Observation]) -> Self {
        let metric = &observations[0].metric;
        let [low, high] = layout.limits(metric);
        let mut cell = Self {
            at,
            metric: metric.clone(),
            member: observations[0].member,
            count: 0,
            mean: None,
            band: None,
            clipped: 0,
            missing: 0,
            diverged_runs: BTreeSet::new(),
            sound_runs: BTreeSet::new(),
            summaries: BTreeMap::new(),
        };
        let mut values = Vec::new();
        let mut origins = HashSet::new();
        for observation in observations {
            // An axis that makes no difference must not pass for more evidence.
            if !origins.insert(observation.origin) {
                continue;
            }
            cell.note_run(observation);
            let counts_as_limit = observation.diverged && layout.clip.contains_key(metric);
            match observation
                .value
                .or(counts_as_limit.then_some(f64::INFINITY))
            {
                Some(value) => {
                    cell.clipped += usize::from(value < low || value > high);
                    values.push(value.clamp(low, high));
                }
                None => cell.missing += 1,
            }
        }
        let band = if layout.interval.is_some() && origins.len() == 1 {
            observations[0].interval
        } else {
            band_around(&values, layout.spread)
        };
        cell.count = values.len();
        cell.mean = centre(&values).filter(|centre| centre.is_finite());
        cell.band = band.filter(|ends| ends.iter().all(|end| end.is_finite()));
        cell
    }

    fn note_run(&mut self, observation: &Observation) {
        if observation.diverged {
            self.diverged_runs.insert(observation.run);
        } else {
            self.sound_runs.insert(observation.run);
        }
        if let Some(summary) = observation.summary {
            self.summaries.insert(observation.origin.artifact, summary);
        }
    }
}

/// Rounding must not move the mean of equal values, or give them a spread.
fn is_constant(values: &[f64]) -> bool {
    values.iter().all(|value| *value == values[0])
}

fn centre(values: &[f64]) -> Option<f64> {
    let first = *values.first()?;
    Some(if is_constant(values) {
        first
    } else {
        mean(values)
    })
}

fn band_around(values: &[f64], spread: Spread) -> Option<[f64; 2]> {
    let margin = match spread {
        Spread::Std => standard_deviation(values)?,
        Spread::Ci => margin_of_mean(values)?,
        Spread::Range if values.len() > 1 => {
            let least = values.iter().copied().reduce(f64::min)?;
            let most = values.iter().copied().reduce(f64::max)?;
            return Some([least, most]);
        }
        Spread::Range | Spread::None => return None,
    };
    let margin = if is_constant(values) { 0.0 } else { margin };
    let centre = centre(values)?;
    Some([centre - margin, centre + margin])
}

/// The runs behind some cells, each counted once.
#[derive(Default)]
pub struct Runs {
    diverged: BTreeSet<RunId>,
    sound: BTreeSet<RunId>,
    summaries: BTreeMap<Digest, RunCounts>,
    values: usize,
    nulls: usize,
}

impl Runs {
    pub fn behind<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Self {
        let mut runs = Self::default();
        for cell in cells {
            runs.diverged.extend(&cell.diverged_runs);
            runs.sound.extend(&cell.sound_runs);
            runs.summaries.extend(&cell.summaries);
            runs.values += cell.count;
            runs.nulls += cell.missing;
        }
        runs
    }

    pub fn counts(&self) -> RunCounts {
        if self.summaries.is_empty() {
            return RunCounts {
                runs: self.diverged.union(&self.sound).count(),
                diverged: self.diverged.len(),
                trimmed: 0,
            };
        }
        let mut total = RunCounts::default();
        for summary in self.summaries.values() {
            total.runs += summary.runs;
            total.diverged += summary.diverged;
            total.trimmed += summary.trimmed;
        }
        total
    }

    /// What became of them, such as "2 of 10 diverged". Usually nothing needs saying.
    pub fn fates(&self) -> Vec<String> {
        let RunCounts {
            runs,
            diverged,
            trimmed,
        } = self.counts();
        let mut fates = Vec::new();
        if diverged > 0 && self.diverged.is_disjoint(&self.sound) {
            fates.push(format!("{diverged} of {runs} diverged"));
        } else if diverged > 0 {
            fates.push(format!("{diverged} of {runs} diverged at some point"));
        }
        if trimmed > 0 {
            fates.push(format!("{trimmed} of {runs} trimmed"));
        }
        // A column that is null throughout, as `fqe_loss` is for BRM, leaves nothing out.
        if self.nulls > 0 && self.values + diverged > 0 && self.summaries.is_empty() {
            fates.push(format!("{} null, left out", self.nulls));
        }
        fates
    }
}
