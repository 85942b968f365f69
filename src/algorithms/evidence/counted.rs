//! A policy's value in the empirical MDP, with the two errors that it has.
//!
//! The counts are a sample. Each row moves the value by its Bellman residual, times the policy's
//! occupancy of its pair over the rows of that pair, and those moves are independent.
//!
//! Pairs without rows may be worth anything that the logs' rewards can add up to. Solving with the
//! least and with the most gives bounds.

use anyhow::{Result, ensure};

use super::findings::{Departure, Findings, weighted_opinions};
use crate::algorithms::empirical::{EmpiricalMdp, Solution, Unlogged};
use crate::domain::{
    Discounting, Gap, Logs, ObsColumns, Policy, ValueFunction, distribution_at, place_of_largest,
};
use crate::evaluation::errors::Divergence;
use crate::evaluation::margins::{MemberReturns, Opinion, Source};
use crate::evaluation::ratios::Ratios;
use crate::evaluation::statistics::{Interval, student_95};
use crate::evaluation::target::TargetPairs;
use crate::random::Streams;

type Pause<'a> = &'a dyn Fn() -> Result<()>;

/// Resamples, in words of 32 random signs.
const WORDS: usize = 8;
/// A policy that leaves the logs more often than this has no support, however narrow the bounds:
/// they rest on the rewards that the logs happen to show.
const MOST_UNLOGGED: f64 = 0.5;
/// It is said to leave the logs at the step by which this share of its episodes has.
const NOTABLE: f64 = 0.05;
/// Of the value. Chances are held in f32.
const ROUNDING: f64 = 1e-5;

/// What a policy's episodes meet in the empirical MDP. All of it is discounted.
struct Visits {
    /// Of each pair.
    occupancy: Vec<f64>,
    /// How far one row of each outcome moves the value.
    influences: Vec<f64>,
    /// In each state, of taking a pair that has no rows.
    unlogged: Vec<f64>,
    leaves_at_step: Option<usize>,
}

impl Visits {
    fn of(solution: &Solution, pause: Pause) -> Result<Self> {
        let mdp = solution.mdp;
        let mut visits = Self {
            occupancy: vec![0.0; mdp.counts.len()],
            influences: vec![0.0; mdp.all_outcomes().len()],
            unlogged: vec![0.0; mdp.states.count()],
            leaves_at_step: None,
        };
        let mut q = vec![0.0; mdp.counts.len()];
        solution.follow(pause, |time, masses| {
            let later = solution.values_at(time + 1);
            solution.backup(later, &mut q);
            for (state, mass) in masses.iter().enumerate() {
                let mut unlogged = 1.0;
                for (pair, &chance) in mdp.pairs_of(state).zip(solution.chances.row(state)) {
                    if chance == 0.0 || mdp.counts[pair] == 0.0 {
                        continue;
                    }
                    unlogged -= f64::from(chance);
                    let taken = mass * f64::from(chance);
                    visits.occupancy[pair] += taken;
                    for (place, outcome) in mdp.places_of(pair).zip(mdp.outcomes_of(pair)) {
                        let next = outcome.next.map_or(0.0, |next| later[next]);
                        let residual =
                            outcome.mean_reward + solution.discounting.gamma * next - q[pair];
                        visits.influences[place] += taken / mdp.counts[pair] * residual;
                    }
                }
                if unlogged > ROUNDING {
                    visits.unlogged[state] += mass * unlogged;
                }
            }
            if visits.unlogged.iter().sum::<f64>() > NOTABLE {
                visits.leaves_at_step.get_or_insert(time);
            }
        })?;
        Ok(visits)
    }
}

/// For each state, how much the worth of a step varies between the rows of one pair. It leans on the
/// mean over all states as if that were one more row, since most pairs have few.
fn step_variances(solution: &Solution) -> Vec<f64> {
    let mdp = solution.mdp;
    let later = solution.values_at(1);
    let mut q = vec![0.0; mdp.counts.len()];
    solution.backup(later, &mut q);
    let mut squares = vec![0.0; mdp.states.count()];
    let mut freedom = vec![0.0; mdp.states.count()];
    for pair in (0..q.len()).filter(|&pair| mdp.counts[pair] > 0.0) {
        freedom[pair / mdp.actions] += mdp.counts[pair] - 1.0;
        for outcome in mdp.outcomes_of(pair) {
            let next = outcome.next.map_or(0.0, |next| later[next]);
            let residual = outcome.mean_reward + solution.discounting.gamma * next - q[pair];
            squares[pair / mdp.actions] +=
                outcome.count * residual * residual + outcome.reward_squares;
        }
    }
    // Without two rows of any pair, this is infinite: nothing shows that steps repeat.
    let overall = (squares.iter().sum::<f64>() + f64::MIN_POSITIVE) / freedom.iter().sum::<f64>();
    squares
        .iter()
        .zip(freedom)
        .map(|(squares, freedom)| (squares + overall) / (freedom + 1.0))
        .collect()
}

/// The independent parts of the sampling error, each as its standard deviation and the rows behind
/// it. Their order is the same for every policy.
fn error_parts(solution: &Solution, visits: &Visits) -> Vec<(f64, f64)> {
    let mdp = solution.mdp;
    let variances = step_variances(solution);
    let mut parts = Vec::new();
    for pair in (0..mdp.counts.len()).filter(|&pair| mdp.counts[pair] > 0.0) {
        let per_row = visits.occupancy[pair] / mdp.counts[pair];
        let mut reward_squares = 0.0;
        for (place, outcome) in mdp.places_of(pair).zip(mdp.outcomes_of(pair)) {
            parts.push((
                visits.influences[place] * outcome.count.sqrt(),
                outcome.count,
            ));
            reward_squares += outcome.reward_squares;
        }
        parts.push((per_row * reward_squares.sqrt(), mdp.counts[pair]));
        // Residuals are measured from their own mean, which hides one row's worth of variance.
        let hidden = if per_row > 0.0 {
            per_row * variances[pair / mdp.actions].sqrt()
        } else {
            0.0
        };
        parts.push((hidden, f64::INFINITY));
    }
    let episodes: f64 = mdp.starts.iter().sum();
    let value = solution.value();
    for (&count, own) in mdp.starts.iter().zip(solution.values_at(0)) {
        if count > 0.0 {
            parts.push(((own - value) * count.sqrt() / episodes, count));
        }
    }
    parts
}

/// The standard error, and half the width of a 95% interval.
fn sampling_error(parts: &[(f64, f64)]) -> (f64, f64) {
    let variance: f64 = parts.iter().map(|(part, _)| part * part).sum();
    // Satterthwaite's degrees of freedom, which are few where a few rare events carry the variance.
    let spread: f64 = parts
        .iter()
        .map(|(part, rows)| part * part * part * part / rows)
        .sum();
    let freedom = ((variance * variance / spread) as usize).clamp(2, 10_000);
    (variance.sqrt(), student_95(freedom) * variance.sqrt())
}

/// The value as other logs might have given it. All policies get the same signs, so that their
/// differences keep what they share.
fn resampled(value: f64, parts: &[(f64, f64)], seed: u64) -> Vec<f64> {
    let mut stream = Streams::new("resampled counts", &[seed]).stream(0);
    let mut values = vec![value; 32 * WORDS];
    for &(part, _) in parts {
        for values in values.chunks_mut(32) {
            let signs = stream.below(1 << 32);
            for (bit, value) in values.iter_mut().enumerate() {
                *value += if signs >> bit & 1 == 1 { part } else { -part };
            }
        }
    }
    values
}

/// The value if every pair without rows were as good as the logs' rewards allow, or with a `sign` of
/// −1, as bad.
fn bound(solution: &Solution, logs: &Logs, sign: f64, pause: Pause) -> Result<f64> {
    let best = |terminal: bool| {
        let rows = (0..logs.rows()).filter(|&row| logs.terminal[row] == terminal);
        rows.map(|row| sign * logs.reward[row])
            .fold(f64::NEG_INFINITY, f64::max)
    };
    let per_step = best(false);
    let at_the_end = best(true);
    let discounting = solution.discounting;
    let worth = |steps_left: usize| {
        let share = discounting
            .horizon
            .steps()
            .map_or(1.0, |_| discounting.share_of_first(steps_left));
        let going_on = share * discounting.value_of_constant(per_step);
        sign * going_on.max(going_on.max(0.0) + at_the_end)
    };
    Ok(Solution::new(
        solution.mdp,
        solution.chances,
        discounting,
        Unlogged::Worth(&worth),
        pause,
    )?
    .value())
}

pub struct Counting<'a> {
    pub logs: &'a Logs,
    pub mdp: &'a EmpiricalMdp,
    pub policy: &'a dyn Policy,
    pub discounting: Discounting,
    pub stake: f64,
    pub seed: u64,
}

impl Counting<'_> {
    pub fn gather(&self, ratios: Ratios, columns: &ObsColumns, pause: Pause) -> Result<Findings> {
        let obs = &self.mdp.states.index.obs;
        let actions = distribution_at(self.policy, obs, obs.cols())?;
        let solution = Solution::new(
            self.mdp,
            actions.parameters(),
            self.discounting,
            Unlogged::LikeItsState,
            pause,
        )?;
        let value = solution.value();
        let visits = Visits::of(&solution, pause)?;
        let parts = error_parts(&solution, &visits);
        let (standard_error, sampling) = sampling_error(&parts);
        let sampling = sampling + ROUNDING * value.abs();

        let unlogged_share: f64 = visits.unlogged.iter().sum();
        let mut bounds = Interval::around(value, 0.0);
        if unlogged_share > 0.0 {
            bounds.low = bound(&solution, self.logs, -1.0, pause)?.min(value);
            bounds.high = bound(&solution, self.logs, 1.0, pause)?.max(value);
        }
        let mut opinion = Opinion::within(Source::Counts, value, bounds.widened(sampling));
        opinion.bias = opinion.margin - sampling;
        opinion.standard_error = standard_error;
        // Where all rewards are alike, the bounds say nothing of what the logs never tried.
        if unlogged_share > MOST_UNLOGGED || (unlogged_share > 0.0 && self.stake == 0.0) {
            opinion.margin = f64::INFINITY;
        }

        let mut opinions = vec![opinion];
        if unlogged_share == 0.0 {
            // They hold even where the states hide something that matters.
            let pairs = TargetPairs::new(self.logs, self.policy)?;
            let q = ValueFunction::of_table(solution.table(), self.discounting);
            let divergence = Divergence::new(self.logs.largest_reward(), self.discounting);
            let predictions = [pairs.predict(&q, divergence)];
            opinions.extend(weighted_opinions(
                &pairs,
                &predictions,
                ratios,
                self.discounting,
                self.seed,
                pause,
            )?);
        }
        Ok(Findings {
            opinions,
            members: vec![MemberReturns::of_resamples(resampled(
                value, &parts, self.seed,
            ))],
            departure: Departure {
                leaves_at_step: visits.leaves_at_step,
                place: self.where_it_leaves(&solution, &visits, columns)?,
                unlogged_share: Some(unlogged_share),
                ..Departure::default()
            },
            stake: self.stake,
        })
    }

    /// The unlogged pair that it takes most.
    fn where_it_leaves(
        &self,
        solution: &Solution,
        visits: &Visits,
        columns: &ObsColumns,
    ) -> Result<Option<String>> {
        let mut worst: Option<(f64, usize, Option<Gap>, String)> = None;
        for (state, &mass) in visits
            .unlogged
            .iter()
            .enumerate()
            .filter(|(_, mass)| **mass > 0.0)
        {
            let obs = self.mdp.states.index.obs.row(state);
            let gap = self.policy.explain_gap(obs);
            let place = columns.describe(obs);
            ensure!(
                gap != Some(Gap::UnlistedState),
                "the policy has no action for {place}, which it reaches; add a row for it"
            );
            if worst.as_ref().is_none_or(|(most, ..)| mass > *most) {
                worst = Some((mass, state, gap, place));
            }
        }
        let Some((_, state, gap, place)) = worst else {
            return Ok(None);
        };
        let label = match (gap, &self.policy.action_space().labels) {
            (Some(Gap::UnknownAction(label)), _) => label,
            (_, labels) => {
                let pairs = self.mdp.pairs_of(state).zip(solution.chances.row(state));
                let unlogged =
                    pairs.map(|(pair, &chance)| f32::from(self.mdp.counts[pair] == 0.0) * chance);
                let action = place_of_largest(&unlogged.collect::<Vec<_>>());
                labels
                    .as_ref()
                    .map_or(action.to_string(), |labels| labels.0[action].clone())
            }
        };
        Ok(Some(format!("action = {label} at {place}")))
    }
}
