//! A finished action-value function.

use super::horizon::{Discounting, Horizon};
use crate::nn::{Activation, Frozen, Matrix, Weights};

/// The mean of one ReLU network or of several. With a finite horizon, a network's input is
/// [s, a, [`Discounting::share_of_first`] of the steps left]. Otherwise it is [s, a].
pub struct ValueFunction {
    members: Vec<Frozen>,
    pub discounting: Discounting,
}

impl ValueFunction {
    pub fn new(members: &[Weights], discounting: Discounting) -> Self {
        let freeze = |weights| Frozen::new(weights, Activation::Relu);
        Self {
            members: members.iter().map(freeze).collect(),
            discounting,
        }
    }

    /// Q at each row of [s, a]. `time` says how many steps of the horizon are over at a row.
    pub fn values(&self, pairs: &Matrix, time: impl Fn(usize) -> usize) -> Vec<f64> {
        let Horizon::Steps(horizon) = self.discounting.horizon else {
            return self.mean_output(pairs);
        };
        let mut inputs = Matrix::zeros(pairs.rows(), pairs.cols() + 1);
        for row in 0..pairs.rows() {
            let steps_left = horizon.saturating_sub(time(row));
            let (pair, clock) = inputs.row_mut(row).split_at_mut(pairs.cols());
            pair.copy_from_slice(pairs.row(row));
            clock[0] = self.discounting.share_of_first(steps_left) as f32;
        }
        let mut values = self.mean_output(&inputs);
        for (row, value) in values.iter_mut().enumerate() {
            if time(row) >= horizon {
                *value = 0.0;
            }
        }
        values
    }

    fn mean_output(&self, inputs: &Matrix) -> Vec<f64> {
        let mut means = vec![0.0; inputs.rows()];
        for member in &self.members {
            for (mean, value) in means.iter_mut().zip(member.values(inputs)) {
                *mean += value / self.members.len() as f64;
            }
        }
        means
    }
}
