//! How good a verdict turns out to be, once the true values are known.

use super::correlation::{pearson, spearman};
use super::statistics::{finite, margin_of_mean, mean, mean_of};
use super::verdict::Verdict;

#[derive(Clone, Copy)]
pub struct Truth {
    pub value: f64,
    pub margin: Option<f64>,
}

impl Truth {
    pub fn of(returns: &[f64]) -> Self {
        Self {
            value: mean(returns),
            margin: margin_of_mean(returns),
        }
    }
}

pub struct Grades {
    pub spearman: Option<f64>,
    pub pearson: Option<f64>,
    pub error: Option<f64>,
    pub regret: Option<f64>,
    pub supported: usize,
    pub missed: usize,
    pub policies: usize,
    pub decided: usize,
    pub wrong: usize,
    pub pairs: usize,
}

impl Grades {
    /// The true values are taken as exact, so their own noise counts against the verdict.
    pub fn of(verdict: &Verdict, truths: &[Truth]) -> Self {
        let values: Vec<_> = verdict.standings.iter().map(|it| it.value).collect();
        let truths: Vec<_> = truths.iter().map(|it| it.value).collect();
        let best = truths.iter().copied().fold(f64::MIN, f64::max);
        let range = best - truths.iter().copied().fold(f64::MAX, f64::min);
        let errors = values
            .iter()
            .zip(&truths)
            .map(|(value, truth)| (value - truth).abs());
        let intervals = verdict.standings.iter().zip(&truths);
        let holds: Vec<_> = intervals
            .filter_map(|(it, &truth)| Some(it.interval?.holds(truth)))
            .collect();
        let decided: Vec<_> = verdict
            .pairs
            .iter()
            .filter(|pair| pair.is_decided())
            .collect();
        Self {
            spearman: spearman(&values, &truths),
            pearson: pearson(&values, &truths),
            error: finite(mean_of(errors) / range),
            regret: finite((best - truths[verdict.order[0]]) / range),
            supported: holds.len(),
            missed: holds.iter().filter(|&&holds| !holds).count(),
            policies: values.len(),
            decided: decided.len(),
            wrong: decided
                .iter()
                .filter(|pair| truths[pair.first] <= truths[pair.second])
                .count(),
            pairs: verdict.pairs.len(),
        }
    }
}
