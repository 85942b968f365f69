//! Bellman errors and value errors of predictions on a test set.

use super::{finite, mean};

pub const VERSION: u32 = 1;

/// The mean of some errors, of their sizes and of their squares.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub bias: Option<f64>,
    pub mae: Option<f64>,
    pub mse: Option<f64>,
}

impl Summary {
    pub fn of(errors: &[f64]) -> Self {
        let mean_of =
            |measure: fn(f64) -> f64| finite(mean(errors.iter().map(|&error| measure(error))));
        Self {
            bias: mean_of(|error| error),
            mae: mean_of(f64::abs),
            mse: mean_of(|error| error * error),
        }
    }
}

/// q − r − γ next_q, where `next_q` is 0 after a terminal.
pub fn td_errors(q: &[f64], reward: &[f64], gamma: f64, next_q: &[f64]) -> Vec<f64> {
    q.iter()
        .zip(reward)
        .zip(next_q)
        .map(|((q, reward), next_q)| q - reward - gamma * next_q)
        .collect()
}

pub fn value_errors(q: &[f64], q_true: &[f64]) -> Vec<f64> {
    q.iter().zip(q_true).map(|(q, q_true)| q - q_true).collect()
}

/// Whether a prediction is non-finite, or ten times beyond any value that such rewards can add up to.
pub fn diverged<'a>(
    mut predictions: impl Iterator<Item = &'a f64>,
    largest_reward: f64,
    gamma: f64,
) -> bool {
    let limit = 10.0 * largest_reward / (1.0 - gamma);
    predictions.any(|q| !q.is_finite() || q.abs() > limit)
}
