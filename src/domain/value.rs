//! A finished action-value function.

use super::distribution::Distribution;
use super::horizon::{Discounting, Horizon};
use super::labels::ObsColumns;
use crate::nn::{Activation, Frozen, Matrix, Weights};
use crate::random::Streams;

const CHUNK: usize = 256;
/// An expectation over a Gaussian policy's actions is the mean of so many pairs of opposite draws.
const GAUSSIAN_PAIRS: usize = 8;

/// The mean of one ReLU network or of several. With a finite horizon, a network's input is
/// [s, a, [`Discounting::share_of_first`] of the steps left]. Otherwise it is [s, a].
pub struct ValueFunction {
    members: Vec<Frozen>,
    columns: ObsColumns,
    pub discounting: Discounting,
}

impl ValueFunction {
    pub fn new(members: &[Weights], discounting: Discounting) -> Self {
        let freeze = |weights| Frozen::new(weights, Activation::Relu);
        Self {
            members: members.iter().map(freeze).collect(),
            columns: ObsColumns::default(),
            discounting,
        }
    }

    /// Encodes observations with these columns before the networks see them.
    pub fn encoding(self, columns: ObsColumns) -> Self {
        Self { columns, ..self }
    }

    /// Q at each row of [s, a]. `time` says how many steps of the horizon are over at a row.
    pub fn values(&self, pairs: &Matrix, time: impl Fn(usize) -> usize) -> Vec<f64> {
        let horizon = self.discounting.horizon;
        let width = pairs.cols() + self.columns.added_width();
        let mut values = vec![0.0; pairs.rows()];
        let mut inputs = Matrix::default();
        let mut buffers = Vec::new();
        for (first, values) in (0..).step_by(CHUNK).zip(values.chunks_mut(CHUNK)) {
            inputs.clear(width + usize::from(horizon != Horizon::Infinite));
            for row in first..first + values.len() {
                let (pair, clock) = inputs.push_row().split_at_mut(width);
                self.columns.encode(pairs.row(row), pair);
                if let Horizon::Steps(steps) = horizon {
                    clock[0] = self
                        .discounting
                        .share_of_first(steps.saturating_sub(time(row)))
                        as f32;
                }
            }
            for member in &self.members {
                let outputs = member.forward(&inputs, &mut buffers).column();
                for (mean, output) in values.iter_mut().zip(outputs) {
                    *mean += f64::from(output) / self.members.len() as f64;
                }
            }
        }
        for (row, value) in values.iter_mut().enumerate() {
            if horizon.steps().is_some_and(|steps| time(row) >= steps) {
                *value = 0.0;
            }
        }
        values
    }

    /// V(s), the expectation of Q(s, a) over `actions`. The observation is the first `obs_width`
    /// columns of a row.
    pub fn state_values(
        &self,
        rows: &Matrix,
        obs_width: usize,
        actions: &Distribution,
        time: impl Fn(usize) -> usize,
    ) -> Vec<f64> {
        let mut stream = Streams::new("state values", &[]).stream(0);
        let mut values = vec![0.0; rows.rows()];
        let mut pairs = Matrix::default();
        let mut owners = Vec::new();
        for first in (0..rows.rows()).step_by(CHUNK) {
            pairs.clear(obs_width + actions.width());
            owners.clear();
            for row in first..rows.rows().min(first + CHUNK) {
                actions.visit_actions(row, GAUSSIAN_PAIRS, &mut stream, |action, weight| {
                    let pair = pairs.push_row();
                    pair[..obs_width].copy_from_slice(&rows.row(row)[..obs_width]);
                    pair[obs_width..].copy_from_slice(action);
                    owners.push((row, weight));
                });
            }
            let q = self.values(&pairs, |index| time(owners[index].0));
            for (&(row, weight), q) in owners.iter().zip(q) {
                values[row] += weight * q;
            }
        }
        values
    }
}
