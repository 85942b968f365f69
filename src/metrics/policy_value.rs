//! A policy's value from logged episodes.
//!
//! With wₜ the product of the importance ratios up to t, divided by its mean over episodes:
//!
//! ```text
//! direct              mean V(s₀)                                          V(s) = Q(s, π(s))
//! importance          mean Σ γᵗ wₜ rₜ
//! doubly robust       mean Σ γᵗ [wₜ (rₜ − Q(sₜ, aₜ)) + wₜ₋₁ V(sₜ)]
//! ```

use super::statistics::quantile;
use crate::random::Stream;

pub const VERSION: u32 = 1;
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

pub struct Episode {
    pub steps: Vec<Step>,
    /// Then it goes on for ever without reward. One that was only cut drops out of the later means.
    pub is_terminal: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Values {
    pub direct: f64,
    pub importance: f64,
    pub doubly_robust: f64,
    /// (Σ w)² / Σ w² at each step, averaged with the discount.
    pub effective_episodes: f64,
}

/// `counts` says how often each episode is taken.
pub fn values(episodes: &[Episode], counts: &[f64], gamma: f64) -> Values {
    let taken: Vec<_> = episodes
        .iter()
        .zip(counts)
        .filter(|(_, count)| **count > 0.0)
        .collect();
    let direct = taken
        .iter()
        .map(|(episode, count)| *count * episode.steps[0].v)
        .sum::<f64>()
        / counts.iter().sum::<f64>();
    let mut values = Values {
        direct,
        ..Values::default()
    };
    let (mut log_weights, mut discount, mut discounts) = (vec![0.0; taken.len()], 1.0, 0.0);
    for time in 0..taken
        .iter()
        .map(|(episode, _)| episode.steps.len())
        .max()
        .unwrap_or(0)
    {
        let step = |index: usize| taken[index].0.steps.get(time).copied().unwrap_or_default();
        let present: Vec<_> = (0..taken.len())
            .filter(|&index| taken[index].0.is_terminal || time < taken[index].0.steps.len())
            .collect();
        // Products of hundreds of ratios leave the range of a float, so they are scaled by the largest.
        let shares = |log_weights: &[f64]| {
            let largest = present
                .iter()
                .map(|&index| log_weights[index])
                .fold(f64::MIN, f64::max);
            let weights: Vec<_> = present
                .iter()
                .map(|&index| taken[index].1 * libm::exp(log_weights[index] - largest))
                .collect();
            let sum = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            weights.into_iter().map(move |weight| weight / sum)
        };
        let before = shares(&log_weights);
        present
            .iter()
            .for_each(|&index| log_weights[index] += step(index).log_ratio);
        let mut squares = 0.0;
        for ((&index, before), now) in present.iter().zip(before).zip(shares(&log_weights)) {
            let Step { reward, q, v, .. } = step(index);
            values.importance += discount * now * reward;
            values.doubly_robust += discount * (now * (reward - q) + before * v);
            squares += now * now / taken[index].1;
        }
        values.effective_episodes += if squares > 0.0 {
            discount / squares
        } else {
            0.0
        };
        (discounts, discount) = (discounts + discount, discount * gamma);
        if discount < NEGLIGIBLE {
            break;
        }
    }
    Values {
        effective_episodes: values.effective_episodes / discounts,
        ..values
    }
}

/// The values on resamples of the episodes.
pub fn bootstrap(
    episodes: &[Episode],
    gamma: f64,
    stream: &mut Stream,
    pause: &dyn Fn() -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Values>> {
    let resamples = (0..RESAMPLES).map(|_| {
        let mut counts = vec![0.0; episodes.len()];
        (0..episodes.len()).for_each(|_| counts[stream.below(episodes.len())] += 1.0);
        pause().map(|()| values(episodes, &counts, gamma))
    });
    resamples.collect()
}

/// The middle 95%.
pub fn percentile_interval(mut resampled: Vec<f64>) -> [f64; 2] {
    resampled.sort_by(f64::total_cmp);
    [0.025, 0.975].map(|share| quantile(&resampled, share))
}
