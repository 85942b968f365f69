//! Ways to rank value functions from logged transitions alone. The lowest score wins.
//!
//! For a candidate on each row: q = Q(s, a), v = γ Q(s′, π(s′)) or 0 after a terminal, and the
//! residual d = q − r − v.

use anyhow::Result;

use super::bvft::bvft;
use super::consensus::guesses;
use super::correlation::spearman;
use super::pool::{Candidate, Pool};
use super::statistics::{finite, mean_of, median};
use super::tournaments::tournaments;

pub const VERSION: u32 = 4;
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
pub fn rank(
    pool: &Pool,
    reference: Option<&Candidate>,
    with_bvft: bool,
    pause: Pause,
) -> Result<Rankings> {
    let each = |score: &dyn Fn(&Candidate) -> f64| -> Result<Vec<f64>> {
        let scores = pool.candidates.iter().map(|it| pause().map(|()| score(it)));
        scores.collect()
    };
    let distance =
        |values: &[f64]| each(&|it| mean_over(pool, |row| (it.q[row] - values[row]).abs()));
    let guesses = guesses(pool);
    let agreement = spearman(&distance(&guesses.voted)?, &distance(&guesses.solved)?);
    let tournaments = tournaments(pool, pause)?;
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
        ("lstd_tournament", tournaments.lstd),
        ("pairwise_bellman", tournaments.pairwise_bellman),
    ];
    if with_bvft {
        scores.push(("bvft", bvft(pool, pause)?));
    }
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
