//! Ways to rank value functions from logged transitions alone. The lowest score wins.
//!
//! For a candidate on each row: q = Q(s, a), v = γ Q(s′, π(s′)) or 0 after a terminal, and the
//! residual d = q − r − v.

use std::collections::HashMap;

use anyhow::Result;

use super::consensus::guesses;
use super::correlation::spearman;
use super::pool::{Candidate, Pool};
use super::statistics::{finite, mean_of, median};

pub const VERSION: u32 = 3;
/// Without a reference, held-out rows pin a value down only if their actions are all but the
/// target's own. This is the largest median gap, in action bounds.
const NEARLY_ON_POLICY: f64 = 0.11;
/// Spearman's correlation between the rankings by each of the consensus's two guesses.
const ENOUGH_AGREEMENT: f64 = 0.7;
/// An action within this of the target's, in action bounds, covers it.
const NEAR: f64 = 0.25;
/// `consensus` was erratic below this coverage, and sound above it.
const ENOUGH_COVERAGE: f64 = 0.6;
/// A function whose residuals would add up to this share of the values' size looks bad.
const BAD_DRIFT: f64 = 0.25;

type Pause<'a> = &'a dyn Fn() -> Result<()>;

/// What the rows say of a pool as a whole.
pub struct Diagnosis {
    pub least_drift: Option<f64>,
    pub all_look_bad: bool,
    pub coverage: Option<f64>,
    pub poorly_covered: bool,
    pub median_action_gap: Option<f64>,
}

impl Diagnosis {
    /// `action_gaps` has NaN where the target's action is not known.
    pub fn of(pool: &Pool, action_gaps: &[f64]) -> Self {
        let gaps: Vec<_> = action_gaps
            .iter()
            .copied()
            .filter(|gap| !gap.is_nan())
            .collect();
        let coverage = finite(mean_of(gaps.iter().map(|&gap| f64::from(gap <= NEAR))));
        let least_drift = pool.least_drift();
        Self {
            least_drift: least_drift.and_then(finite),
            all_look_bad: least_drift.is_none_or(|drift| drift > BAD_DRIFT),
            coverage,
            poorly_covered: coverage.is_some_and(|share| share < ENOUGH_COVERAGE),
            median_action_gap: median(&gaps),
        }
    }
}

fn mean_over(pool: &Pool, term: impl Fn(usize) -> f64) -> f64 {
    mean_of((0..pool.rows()).map(term))
}

fn mean_square(pool: &Pool, term: impl Fn(usize) -> f64) -> f64 {
    mean_over(pool, |row| {
        let value = term(row);
        value * value
    })
}

pub struct Rankings {
    /// Each selector's score for each candidate.
    pub scores: Vec<(&'static str, Vec<f64>)>,
    /// Whether the consensus ranks alike by either of its guesses.
    guesses_agree: bool,
}

/// The selector to go by, or why the evidence bears none out.
pub fn recommend(rankings: &Rankings, diagnosis: &Diagnosis) -> Result<&'static str, &'static str> {
    if rankings
        .scores
        .iter()
        .any(|(name, _)| *name == "reference_distance")
    {
        Ok("reference_distance")
    } else if diagnosis.all_look_bad {
        Err("every candidate looks bad")
    } else if diagnosis.poorly_covered
        || diagnosis
            .median_action_gap
            .is_none_or(|gap| gap > NEARLY_ON_POLICY)
    {
        Err(
            "these rows are off-policy, and on such rows a wrong function can look better than the right one",
        )
    } else if !rankings.guesses_agree {
        Err("the candidates point to two different sets of values")
    } else {
        Ok("consensus")
    }
}

/// Two of the selectors need a reference.
pub fn rank(pool: &Pool, reference: Option<&Candidate>, pause: Pause) -> Result<Rankings> {
    let each = |score: &dyn Fn(&Candidate) -> f64| -> Result<Vec<f64>> {
        let scores = pool.candidates.iter().map(|it| pause().map(|()| score(it)));
        scores.collect()
    };
    let distance =
        |values: &[f64]| each(&|it| mean_over(pool, |row| (it.q[row] - values[row]).abs()));
    let guesses = guesses(pool);
    let agreement = spearman(&distance(&guesses.voted)?, &distance(&guesses.solved)?);
    let mut scores = vec![
        ("consensus", distance(&guesses.consensus())?),
        (
            "bellman_error",
            each(&|it| mean_square(pool, |row| pool.residual(it, row)))?,
        ),
        (
            "mean_residual",
            each(&|it| mean_over(pool, |row| pool.residual(it, row)).abs())?,
        ),
        (
            "highest_mean_q",
            each(&|it| -mean_over(pool, |row| it.q[row]))?,
        ),
        ("lstd_tournament", each(&|it| lstd_tournament(pool, it))?),
        ("pairwise_bellman", each(&|it| pairwise_bellman(pool, it))?),
        ("bvft", bvft(pool, pause)?),
    ];
    if let Some(reference) = reference {
        let error = |it: &Candidate, row: usize| it.q[row] - pool.reward[row] - reference.v[row];
        scores.push((
            "fixed_target",
            each(&|it| mean_square(pool, |row| error(it, row)))?,
        ));
        scores.push(("reference_distance", distance(&reference.q)?));
    }
    Ok(Rankings {
        scores,
        guesses_agree: agreement.is_some_and(|it| it >= ENOUGH_AGREEMENT),
    })
}

/// Liu et al., 2025: the largest |mean(f d)| / std f, for f = q and for f = q − q_j.
fn lstd_tournament(pool: &Pool, own: &Candidate) -> f64 {
    let mut largest = 0.0;
    for other in pool.candidates {
        let is_itself = std::ptr::eq(own, other);
        let f = |row: usize| own.q[row] - if is_itself { 0.0 } else { other.q[row] };
        let centre = mean_over(pool, f);
        let spread = mean_square(pool, |row| f(row) - centre).sqrt();
        let size = mean_over(pool, |row| f(row).abs());
        // Where f is constant, its size takes the place of its spread, which gives the mean residual.
        let scale = if spread > 1e-9 * size {
            spread
        } else {
            size.max(f64::MIN_POSITIVE)
        };
        let moment = mean_over(pool, |row| f(row) * pool.residual(own, row)).abs();
        largest = f64::max(largest, moment / scale);
    }
    largest
}

/// van der Laan et al.: the largest mean(h d) − ¼ max(0, mean(h (h − h′))), for h = q − q_j and
/// h′ = v − v_j.
fn pairwise_bellman(pool: &Pool, own: &Candidate) -> f64 {
    let mut largest = 0.0;
    for other in pool.candidates {
        let h = |row: usize| own.q[row] - other.q[row];
        let next_h = |row: usize| own.v[row] - other.v[row];
        let penalty = mean_over(pool, |row| h(row) * (h(row) - next_h(row))).max(0.0);
        let moment = mean_over(pool, |row| h(row) * pool.residual(own, row));
        largest = f64::max(largest, moment - penalty / 4.0);
    }
    largest
}

/// Xie and Jiang, 2021. Of ten bin widths, the one with the lowest winning score counts.
fn bvft(pool: &Pool, pause: Pause) -> Result<Vec<f64>> {
    let lowest = |values: &[f64]| values.iter().copied().fold(f64::INFINITY, f64::min);
    let highest = |values: &[f64]| values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let mut ranges: Vec<_> = pool
        .candidates
        .iter()
        .map(|it| highest(&it.q) - lowest(&it.q))
        .collect();
    ranges.sort_by(f64::total_cmp);
    let typical_range = ranges
        .get(ranges.len() / 2)
        .map_or(1.0, |range| range.max(1e-12));
    let mut best = Vec::new();
    for halvings in 0..10 {
        let width = typical_range / f64::from(1 << halvings);
        let bins_of = |it: &Candidate| it.q.iter().map(|q| (q / width).floor() as i64).collect();
        let bins: Vec<Vec<i64>> = pool.candidates.iter().map(bins_of).collect();
        let mut scores = Vec::new();
        for (own, own_bins) in pool.candidates.iter().zip(&bins) {
            pause()?;
            let errors = bins
                .iter()
                .map(|other_bins| projected_error(pool, own, own_bins, other_bins));
            scores.push(errors.fold(0.0, f64::max));
        }
        if halvings == 0 || lowest(&scores) < lowest(&best) {
            best = scores;
        }
    }
    Ok(best)
}

/// The RMS distance of q from the mean of r + v over the rows that share both bins.
fn projected_error(pool: &Pool, own: &Candidate, own_bins: &[i64], other_bins: &[i64]) -> f64 {
    let mut numbers = HashMap::new();
    let mut sums = Vec::new();
    let mut counts = Vec::new();
    let mut group_of = Vec::with_capacity(pool.rows());
    for row in 0..pool.rows() {
        let group = *numbers
            .entry((own_bins[row], other_bins[row]))
            .or_insert(sums.len());
        if group == sums.len() {
            sums.push(0.0);
            counts.push(0.0);
        }
        sums[group] += pool.reward[row] + own.v[row];
        counts[group] += 1.0;
        group_of.push(group);
    }
    mean_square(pool, |row| {
        own.q[row] - sums[group_of[row]] / counts[group_of[row]]
    })
    .sqrt()
}
