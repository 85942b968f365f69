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

use anyhow::Result;

use crate::domain::Discounting;
use crate::random::Stream;

const RESAMPLES: usize = 200;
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
}

/// The episodes that are still running at one time.
struct Moment {
    /// Products of hundreds of ratios leave the range of a float, so `weights` are relative to the
    /// largest, whose log this is.
    log_peak: f64,
    weights: Vec<f64>,
    steps: Vec<Step>,
}

/// Episodes by time, the longest first, so that a resample needs only sums.
pub struct Weighted {
    moments: Vec<Moment>,
    lengths: Vec<usize>,
    endings: Vec<Ending>,
    discounting: Discounting,
}

/// Over the running episodes at one time, each by its count and its relative weight.
#[derive(Default)]
struct Sums {
    weight: f64,
    squared_weight: f64,
    reward: f64,
    q: f64,
    /// By the weights of the time before.
    v: f64,
    /// By count alone.
    reward_size: f64,
}

/// The same over the episodes whose last step it is.
#[derive(Default)]
struct LastSteps {
    ended: f64,
    ended_squares: f64,
    cut: f64,
    cut_value: f64,
    /// The weight of the others.
    continuing: f64,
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
        sorted.sort_by_key(|episode| std::cmp::Reverse(episode.steps.len()));
        let horizon = discounting.horizon.steps().unwrap_or(usize::MAX);
        let mut log_weights = vec![0.0; sorted.len()];
        let mut moments = Vec::new();
        for time in 0..sorted[0].steps.len().min(horizon) {
            if discounting.discount(time) < NEGLIGIBLE {
                break;
            }
            let steps = sorted.iter().map_while(|episode| episode.steps.get(time));
            let steps: Vec<Step> = steps.copied().collect();
            log_weights.truncate(steps.len());
            for (log_weight, step) in log_weights.iter_mut().zip(&steps) {
                *log_weight += step.log_ratio;
            }
            let log_peak = log_weights.iter().copied().fold(-1e300, f64::max);
            let weights = log_weights
                .iter()
                .map(|it| libm::exp(it - log_peak))
                .collect();
            moments.push(Moment {
                log_peak,
                weights,
                steps,
            });
        }
        Self {
            moments,
            lengths: sorted.iter().map(|episode| episode.steps.len()).collect(),
            endings: sorted.iter().map(|episode| episode.ending).collect(),
            discounting,
        }
    }

    pub fn values(&self) -> Values {
        self.values_of(&vec![1.0; self.lengths.len()])
    }

    /// The values on resamples of the episodes.
    pub fn bootstrap(
        &self,
        stream: &mut Stream,
        pause: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<Values>> {
        let episodes = self.lengths.len();
        let mut resamples = Vec::new();
        for _ in 0..RESAMPLES {
            pause()?;
            let mut counts = vec![0.0; episodes];
            for _ in 0..episodes {
                counts[stream.below(episodes)] += 1.0;
            }
            resamples.push(self.values_of(&counts));
        }
        Ok(resamples)
    }

    /// `counts` says how often each episode is taken.
    fn values_of(&self, counts: &[f64]) -> Values {
        let episodes = counts.len() as f64;
        let mut values = Values::default();
        // The weight of the episodes that have ended, and its sum of squares.
        let mut log_ended = f64::NEG_INFINITY;
        let mut log_ended_squares = f64::NEG_INFINITY;
        // The factor by which running episodes have inherited from cut ones.
        let mut log_inherited = 0.0;
        // What turned a relative weight into a share, at the time before.
        let mut earlier_scale = 1.0 / episodes;
        let mut stakes = 0.0;
        let mut errors = 0.0;

        for (time, moment) in self.moments.iter().enumerate() {
            let discount = self.discounting.discount(time);
            let sums = self.sums(time, counts);
            let log_unit = moment.log_peak + log_inherited;
            let log_running = log_unit + libm::log(sums.weight);
            let log_total = log_of_sum(log_running, log_ended);
            let scale = match sums.weight > 1e-300 {
                true => libm::exp(log_running - log_total) / sums.weight,
                false => 0.0,
            };
            if time == 0 {
                values.direct = sums.v / episodes;
            }
            values.importance += discount * scale * sums.reward;
            values.doubly_robust +=
                discount * (scale * (sums.reward - sums.q) + earlier_scale * sums.v);

            // Weights average 1 where the logs cover the target. If they are all far less, then no
            // episode is like the target's, however evenly they share the little that there is.
            let squares = scale * scale * sums.squared_weight
                + libm::exp(log_ended_squares - 2.0 * log_total);
            let covered = (libm::exp(log_total) / episodes).min(1.0);
            let effective = (covered / squares).max(1.0);
            let stake = discount * (sums.reward_size + 1e-100);
            stakes += stake;
            errors += stake / effective.sqrt();

            let last = self.last_steps(time, counts);
            log_ended = log_of_sum(log_ended, log_unit + libm::log(last.ended));
            log_ended_squares = log_of_sum(
                log_ended_squares,
                2.0 * log_unit + libm::log(last.ended_squares),
            );
            if last.continuing <= 1e-300 {
                let unlogged = 1.0 - self.discounting.share_of_first(time + 1);
                if last.cut > 0.0 && unlogged > NEGLIGIBLE {
                    let rest = self.discounting.discount(time + 1) * scale * last.cut_value;
                    values.importance += rest;
                    values.doubly_robust += rest;
                    values.unlogged_share += scale * last.cut * unlogged;
                }
                // Any episodes that still run have no weight, but their rewards are at stake.
                earlier_scale = 0.0;
                continue;
            }
            let inherited = 1.0 + last.cut / last.continuing;
            log_inherited += libm::log(inherited);
            earlier_scale = scale * inherited;
        }
        values.effective_episodes = (stakes / errors) * (stakes / errors);
        values
    }

    fn sums(&self, time: usize, counts: &[f64]) -> Sums {
        let moment = &self.moments[time];
        let earlier = time
            .checked_sub(1)
            .map(|before| &self.moments[before].weights);
        let mut sums = Sums::default();
        for (episode, step) in moment.steps.iter().enumerate() {
            let count = counts[episode];
            let weight = moment.weights[episode];
            sums.weight += count * weight;
            sums.squared_weight += count * weight * weight;
            sums.reward += count * weight * step.reward;
            sums.q += count * weight * step.q;
            sums.v += count * earlier.map_or(1.0, |weights| weights[episode]) * step.v;
            sums.reward_size += count * step.reward.abs();
        }
        sums
    }

    fn last_steps(&self, time: usize, counts: &[f64]) -> LastSteps {
        let mut sums = LastSteps::default();
        for (episode, &weight) in self.moments[time].weights.iter().enumerate() {
            let counted = counts[episode] * weight;
            match self.endings[episode] {
                _ if self.lengths[episode] > time + 1 => sums.continuing += counted,
                Ending::Terminal => {
                    sums.ended += counted;
                    sums.ended_squares += counted * weight;
                }
                Ending::Cut(value) => {
                    sums.cut += counted;
                    sums.cut_value += counted * value;
                }
            }
        }
        sums
    }
}
