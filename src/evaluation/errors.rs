//! Bellman errors and value errors of predictions on a test set.

use super::statistics::{finite, mean_of};
use crate::domain::{
    ActionLabels, ActionSpace, Bounds, Discounting, Distribution, Logs, Transitions,
};

pub const VERSION: u32 = 3;

/// The mean of some errors, of their sizes and of their squares.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub bias: Option<f64>,
    pub mae: Option<f64>,
    pub mse: Option<f64>,
}

impl Summary {
    pub fn of(errors: &[f64]) -> Self {
        let mean = |measure: fn(f64) -> f64| finite(mean_of(errors.iter().copied().map(measure)));
        Self {
            bias: mean(|error| error),
            mae: mean(f64::abs),
            mse: mean(|error| error * error),
        }
    }

    /// `mae` over the size of the mean of these true values.
    pub fn normalised_mae(self, true_values: &[f64]) -> Option<f64> {
        finite(self.mae? / mean_of(true_values.iter().copied()).abs())
    }
}

/// q − r − γ next_q, where `next_q` is 0 after a terminal.
pub fn td_errors(q: &[f64], reward: &[f64], gamma: f64, next_q: &[f64]) -> Vec<f64> {
    (0..q.len())
        .map(|row| q[row] - reward[row] - gamma * next_q[row])
        .collect()
}

pub fn value_errors(q: &[f64], q_true: &[f64]) -> Vec<f64> {
    q.iter().zip(q_true).map(|(q, q_true)| q - q_true).collect()
}

pub fn zero_after_terminals(mut next_q: Vec<f64>, logs: &Logs) -> Vec<f64> {
    for (value, &terminal) in next_q.iter_mut().zip(&logs.terminal) {
        if terminal {
            *value = 0.0;
        }
    }
    next_q
}

/// The one rule by which a value function has diverged: a prediction is not finite, or is ten times
/// beyond anything that the rewards can add up to.
#[derive(Clone, Copy, Debug)]
pub struct Divergence {
    limit: f64,
}

impl Divergence {
    /// `largest_reward` is the largest in size that was seen, in training or since.
    pub fn new(largest_reward: f64, discounting: Discounting) -> Self {
        // Without any reward there is no scale, and no network gives exactly 0.
        let scale = if largest_reward > 0.0 {
            largest_reward
        } else {
            1.0
        };
        Self {
            limit: discounting.value_of_constant(10.0 * scale),
        }
    }

    pub fn shows_in(self, predictions: &[f64]) -> bool {
        predictions
            .iter()
            .any(|q| !q.is_finite() || q.abs() > self.limit)
    }
}

/// How far each logged action is from the target's.
pub fn action_gaps(logs: &Logs, space: &ActionSpace, targets: &Distribution) -> Vec<Option<f64>> {
    let gap = |row| Some(targets.distance(row, logs.action(row), space));
    (0..logs.rows()).map(gap).collect()
}

/// The same for a target that is only a column. Its action is then known only from the row before,
/// and the bounds are those of the data.
pub fn action_gaps_from_next_actions(data: Transitions) -> Vec<Option<f64>> {
    let logs = data.logs;
    let next_actions = data.next_actions.parameters();
    let empty = Bounds {
        low: f32::MAX,
        high: f32::MIN,
    };
    let mut space = ActionSpace::new(&vec![empty; next_actions.cols()]);
    if let Distribution::Categorical(_) = data.next_actions {
        space = ActionSpace::discrete(ActionLabels::numbered(next_actions.cols()));
    }
    for row in 0..logs.rows() {
        for action in [logs.action(row), next_actions.row(row)] {
            for (bounds, &value) in space.bounds.iter_mut().zip(action) {
                bounds.low = bounds.low.min(value);
                bounds.high = bounds.high.max(value);
            }
        }
    }
    let gap = |row: usize| {
        let before = row.checked_sub(1)?;
        let follows = logs.next_obs.row(before) == logs.obs(row);
        follows.then(|| space.distance(logs.action(row), next_actions.row(before)))
    };
    (0..logs.rows()).map(gap).collect()
}
