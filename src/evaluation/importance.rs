//! A policy's value from logged episodes.
//!
//! With wₜ the product of the importance ratios up to t, as a share of its sum over episodes:
//!
//! ```text
//! direct              mean V(s₀)                                          V(s) = Q(s, π(s))
//! importance          Σ γᵗ wₜ rₜ
//! doubly robust       Σ γᵗ [wₜ (rₜ − Q(sₜ, aₜ)) + wₜ₋₁ V(sₜ)]
//! ```
//!
//! An episode that has ended keeps its weight, and earns nothing. One that was cut would have gone
//! on as those that still run, so it hands its weight to them, as in Kaplan and Meier's estimate.
//! When none are left to take it, the rest of the horizon is V of where it was cut.

use std::cmp::Reverse;

use anyhow::Result;

use crate::domain::Discounting;
use crate::parallel;
use crate::random::Stream;

const RESAMPLES: usize = 200;
/// So many resamples share one pass over the steps, which would otherwise wait for memory.
const TOGETHER: usize = 8;
/// Passes over the episodes that run side by side, each with counts of its own in memory.
const PASSES_AT_ONCE: usize = 4;
/// Steps that are discounted below this are left out.
const NEGLIGIBLE: f64 = 1e-6;

#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    /// Of the target's density of the action over the behaviour policy's.
    pub log_ratio: f64,
    pub reward: f64,
    pub q: f64,
    pub v: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Terminal,
    /// With V of the observation that it was cut at.
    Cut(f64),
}

#[derive(Clone)]
pub struct Episode {
    pub steps: Vec<Step>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Values {
    pub direct: f64,
    pub importance: f64,
    pub doubly_robust: f64,
    /// The number of equally weighted episodes that would be as precise, at the steps that carry
    /// the reward.
    pub effective_episodes: f64,
    /// The share of the horizon that lies beyond the logs, and so rests on V alone.
    pub unlogged_share: f64,
    /// The mean of the weights before they are divided by their sum. Its expectation is 1, less the
    /// target's chance of an episode that the behaviour policy cannot have.
    pub mean_weight: f64,
}

/// Sums over some episodes at one time. Products of hundreds of ratios leave the range of a float, so
/// weights are relative to the largest.
#[derive(Clone, Copy, Default)]
struct Sums {
    weight: f64,
    squared_weight: f64,
    reward: f64,
    q: f64,
    /// By the weights of the time before.
    v: f64,
    /// Without weights.
    reward_size: f64,
}

impl Sums {
    #[inline]
    fn add(&mut self, count: f64, other: &Self) {
        self.weight += count * other.weight;
        self.squared_weight += count * other.squared_weight;
        self.reward += count * other.reward;
        self.q += count * other.q;
        self.v += count * other.v;
        self.reward_size += count * other.reward_size;
    }
}

/// The episodes that are still running at one time.
struct Moment {
    /// The log of the largest weight.
    log_peak: f64,
    /// Each episode's own part of the sums.
    parts: Vec<Sums>,
    /// The first so many have another step.
    continuing: usize,
}

/// A moment's sums in one resample, by what follows it.
#[derive(Clone, Copy, Default)]
struct Fates {
    continuing: Sums,
    ended: Sums,
    cut: Sums,
    /// The weighted V of where they are cut.
    cut_value: f64,
}

/// Episodes by time, the longest first, so that a resample needs only sums.
pub struct Weighted {
    moments: Vec<Moment>,
    endings: Vec<Ending>,
    discounting: Discounting,
}

fn log_of_sum(first: f64, second: f64) -> f64 {
    let larger = first.max(second);
    if larger == f64::NEG_INFINITY {
        return larger;
    }
    larger + libm::log1p(libm::exp(first.min(second) - larger))
}

impl Weighted {
    /// There must be an episode, and each must have a step.
    pub fn new(episodes: &[Episode], discounting: Discounting) -> Self {
        let mut sorted: Vec<_> = episodes.iter().collect();
        sorted.sort_by_key(|episode| Reverse(episode.steps.len()));
        let longer_than = |steps| sorted.partition_point(|episode| episode.steps.len() > steps);
        let horizon = discounting.horizon.steps().unwrap_or(usize::MAX);
        let mut log_weights = vec![0.0; sorted.len()];
        let mut moments = Vec::<Moment>::new();
        for time in 0..sorted[0].steps.len().min(horizon) {
            if discounting.discount(time) < NEGLIGIBLE {
                break;
            }
            log_weights.truncate(longer_than(time));
            for (log_weight, episode) in log_weights.iter_mut().zip(&sorted) {
                *log_weight += episode.steps[time].log_ratio;
            }
            let log_peak = log_weights.iter().copied().fold(-1e300, f64::max);
            let mut parts = Vec::with_capacity(log_weights.len());
            for (episode, log_weight) in log_weights.iter().enumerate() {
                let step = sorted[episode].steps[time];
                let weight = relative_weight(log_weight - log_peak);
                let earlier = moments.last().map_or(1.0, |it| it.parts[episode].weight);
                parts.push(Sums {
                    weight,
                    squared_weight: weight * weight,
                    reward: weight * step.reward,
                    q: weight * step.q,
                    v: earlier * step.v,
                    reward_size: step.reward.abs(),
                });
            }
            moments.push(Moment {
                log_peak,
                parts,
                continuing: longer_than(time + 1),
            });
        }
        Self {
            moments,
            endings: sorted.iter().map(|episode| episode.ending).collect(),
            discounting,
        }
    }

    pub fn values(&self) -> Values {
        self.values_of(&vec![[1.0]; self.endings.len()])[0]
    }

    /// The values on resamples of the episodes.
    pub fn bootstrap(
        &self,
        stream: &mut Stream,
        pause: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<Values>> {
        let episodes = self.endings.len();
        let mut resamples = Vec::new();
        while resamples.len() < RESAMPLES {
            pause()?;
            let draw = |_| {
                let mut counts = vec![[0.0; TOGETHER]; episodes];
                for draw in 0..TOGETHER * episodes {
                    counts[stream.below(episodes)][draw / episodes] += 1.0;
                }
                counts
            };
            let passes = (RESAMPLES - resamples.len())
                .div_ceil(TOGETHER)
                .min(PASSES_AT_ONCE);
            let counts = (0..passes).map(draw).collect();
            resamples.extend(parallel::map(counts, |counts| self.values_of(&counts)).concat());
        }
        Ok(resamples)
    }

    /// `counts` says how often each episode is taken, in each of N resamples.
    fn values_of<const N: usize>(&self, counts: &[[f64; N]]) -> [Values; N] {
        let mut tallies = [Tally::new(counts.len(), self.discounting); N];
        for (time, moment) in self.moments.iter().enumerate() {
            let mut fates = [Fates::default(); N];
            for (part, counts) in moment.parts[..moment.continuing].iter().zip(counts) {
                for (fates, &count) in fates.iter_mut().zip(counts) {
                    fates.continuing.add(count, part);
                }
            }
            for (episode, part) in moment.parts.iter().enumerate().skip(moment.continuing) {
                for (fates, &count) in fates.iter_mut().zip(&counts[episode]) {
                    match self.endings[episode] {
                        Ending::Terminal => fates.ended.add(count, part),
                        Ending::Cut(value) => {
                            fates.cut.add(count, part);
                            fates.cut_value += count * part.weight * value;
                        }
                    }
                }
            }
            for (tally, fates) in tallies.iter_mut().zip(&fates) {
                tally.advance(time, moment.log_peak, fates);
            }
        }
        tallies.map(Tally::finish)
    }
}

/// One whose square would be subnormal counts as 0, since arithmetic on those is very slow.
fn relative_weight(log: f64) -> f64 {
    if log < -300.0 { 0.0 } else { libm::exp(log) }
}

/// The estimates of one resample, as they add up over time.
#[derive(Clone, Copy)]
struct Tally {
    episodes: f64,
    discounting: Discounting,
    values: Values,
    /// The log of the weight of the episodes that have ended, and of its sum of squares.
    log_ended: f64,
    log_ended_squares: f64,
    /// The log of the factor by which running episodes have inherited from cut ones.
    log_inherited: f64,
    /// What turned a relative weight into a share, at the time before.
    earlier_scale: f64,
    earlier_mean_weight: f64,
    /// The discounted sizes of the rewards.
    stakes: f64,
    /// The same over the root of the effective episodes, and times the mean weight.
    errors: f64,
    weighted_stakes: f64,
}

impl Tally {
    fn new(episodes: usize, discounting: Discounting) -> Self {
        Self {
            episodes: episodes as f64,
            discounting,
            values: Values::default(),
            log_ended: f64::NEG_INFINITY,
            log_ended_squares: f64::NEG_INFINITY,
            log_inherited: 0.0,
            earlier_scale: 1.0 / episodes as f64,
            earlier_mean_weight: 0.0,
            stakes: 0.0,
            errors: 0.0,
            weighted_stakes: 0.0,
        }
    }

    fn advance(&mut self, time: usize, log_peak: f64, fates: &Fates) {
        let discount = self.discounting.discount(time);
        let mut sums = fates.continuing;
        sums.add(1.0, &fates.ended);
        sums.add(1.0, &fates.cut);
        let log_unit = log_peak + self.log_inherited;
        let log_running = log_unit + libm::log(sums.weight);
        let log_total = log_of_sum(log_running, self.log_ended);
        let scale = match sums.weight > 0.0 {
            true => libm::exp(log_running - log_total) / sums.weight,
            false => 0.0,
        };
        if time == 0 {
            self.values.direct = sums.v / self.episodes;
        }
        self.values.importance += discount * scale * sums.reward;
        self.values.doubly_robust +=
            discount * (scale * (sums.reward - sums.q) + self.earlier_scale * sums.v);

        // Weights average 1 where the logs cover the target. If they are all far less, then no
        // episode is like the target's, however evenly they share the little that there is.
        let mean_weight = libm::exp(log_total.min(300.0)) / self.episodes;
        let squares = scale * scale * sums.squared_weight
            + libm::exp(self.log_ended_squares - 2.0 * log_total);
        let effective = (mean_weight.min(1.0) / squares).max(1.0);
        // The target may earn when few logged episodes do, as by outliving them.
        let reward_size = (sums.reward_size / self.episodes).max(scale * sums.reward.abs());
        let stake = discount * (reward_size + 1e-100);
        self.stakes += stake;
        self.errors += stake / effective.sqrt();
        self.weighted_stakes += stake * mean_weight;
        // Weight that is lost now is lost for the rest of the horizon.
        self.values.mean_weight += discount * (mean_weight - self.earlier_mean_weight);
        self.earlier_mean_weight = mean_weight;

        self.log_ended = log_of_sum(self.log_ended, log_unit + libm::log(fates.ended.weight));
        self.log_ended_squares = log_of_sum(
            self.log_ended_squares,
            2.0 * log_unit + libm::log(fates.ended.squared_weight),
        );
        if fates.continuing.weight > 0.0 {
            let inherited = 1.0 + fates.cut.weight / fates.continuing.weight;
            self.log_inherited += libm::log(inherited);
            self.earlier_scale = scale * inherited;
            return;
        }
        let unlogged = 1.0 - self.discounting.share_of_first(time + 1);
        if fates.cut.weight > 0.0 && unlogged > NEGLIGIBLE {
            let rest = self.discounting.discount(time + 1) * scale * fates.cut_value;
            self.values.importance += rest;
            self.values.doubly_robust += rest;
            self.values.unlogged_share += scale * fates.cut.weight * unlogged;
        }
        // Any episodes that still run have no weight, but their rewards are at stake.
        self.earlier_scale = 0.0;
    }

    fn finish(self) -> Values {
        let root = self.stakes / self.errors;
        let where_rewards_are = self.weighted_stakes / self.stakes;
        Values {
            effective_episodes: root * root,
            mean_weight: self.values.mean_weight.min(where_rewards_are),
            ..self.values
        }
    }
}
