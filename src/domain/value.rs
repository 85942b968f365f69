//! A finished action-value function.

use super::distribution::Distribution;
use super::horizon::{Discounting, Horizon};
use super::labels::ObsColumns;
use super::logs::Transitions;
use super::value_table::ValueTable;
use crate::nn::{Activation, Frozen, Matrix, Weights};
use crate::parallel;
use crate::random::{Stream, Streams};

/// Rows in one pass through a network.
const CHUNK: usize = 256;
/// Rows that one thread takes at a time.
const SHARE: usize = 8 * CHUNK;
/// Pairs of a state and an action are gathered for all threads, until they hold so many numbers.
const MOST_GATHERED: usize = 1 << 21;
/// An expectation over a Gaussian policy's actions is the mean of so many pairs of opposite draws.
const GAUSSIAN_PAIRS: usize = 8;

/// A table, or the mean of one ReLU network or of several. With a finite horizon, a network's input is
/// [s, a, [`Discounting::share_of_first`] of the steps left]. Otherwise it is [s, a].
pub struct ValueFunction {
    members: Vec<Frozen>,
    table: Option<ValueTable>,
    columns: ObsColumns,
    pub discounting: Discounting,
}

impl ValueFunction {
    pub fn new(members: &[Weights], discounting: Discounting) -> Self {
        let freeze = |weights| Frozen::new(weights, Activation::Relu);
        Self {
            members: members.iter().map(freeze).collect(),
            table: None,
            columns: ObsColumns::default(),
            discounting,
        }
    }

    pub fn of_table(table: ValueTable, discounting: Discounting) -> Self {
        Self {
            table: Some(table),
            ..Self::new(&[], discounting)
        }
    }

    /// Encodes observations with these columns before the networks see them.
    pub fn encoding(self, columns: ObsColumns) -> Self {
        Self { columns, ..self }
    }

    /// Q at each row of [s, a]. `time` says how many steps of the horizon are over at a row.
    pub fn values(&self, pairs: &Matrix, time: impl Fn(usize) -> usize + Sync) -> Vec<f64> {
        let horizon = self.discounting.horizon.steps().unwrap_or(usize::MAX);
        let steps_left = |row: usize| horizon.saturating_sub(time(row));
        let mut values = match &self.table {
            Some(table) => (0..pairs.rows())
                .map(|row| table.value(pairs.row(row), steps_left(row)))
                .collect(),
            None => self.mean_outputs(pairs, steps_left),
        };
        for (row, value) in values.iter_mut().enumerate() {
            if steps_left(row) == 0 {
                *value = 0.0;
            }
        }
        values
    }

    fn mean_outputs(&self, pairs: &Matrix, steps_left: impl Fn(usize) -> usize + Sync) -> Vec<f64> {
        let has_clock = self.discounting.horizon != Horizon::Infinite;
        let width = pairs.cols() + self.columns.added_width();
        let mut values = vec![0.0; pairs.rows()];
        let shares = (0..).step_by(SHARE).zip(values.chunks_mut(SHARE));
        parallel::map(shares.collect(), |(start, values): (usize, &mut [f64])| {
            let mut inputs = Matrix::default();
            let mut buffers = Vec::new();
            for (first, values) in (start..).step_by(CHUNK).zip(values.chunks_mut(CHUNK)) {
                inputs.clear(width + usize::from(has_clock));
                for row in first..first + values.len() {
                    let (pair, clock) = inputs.push_row().split_at_mut(width);
                    self.columns.encode(pairs.row(row), pair);
                    if has_clock {
                        clock[0] = self.discounting.share_of_first(steps_left(row)) as f32;
                    }
                }
                for member in &self.members {
                    let outputs = member.forward(&inputs, &mut buffers).column();
                    for (mean, output) in values.iter_mut().zip(outputs) {
                        *mean += f64::from(output) / self.members.len() as f64;
                    }
                }
            }
        });
        values
    }

    /// V(s′) of each row, or 0 after a terminal. `time` is that of s′.
    pub fn next_values(&self, data: Transitions, time: impl Fn(usize) -> usize + Sync) -> Vec<f64> {
        let logs = data.logs;
        let mut values =
            self.state_values(&logs.next_obs, logs.obs_width(), data.next_actions, time);
        for row in (0..logs.rows()).filter(|&row| logs.terminal[row]) {
            values[row] = 0.0;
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
        time: impl Fn(usize) -> usize + Sync,
    ) -> Vec<f64> {
        let mut stream = Streams::new("state values", &[]).stream(0);
        self.drawn_state_values(rows, obs_width, actions, time, GAUSSIAN_PAIRS, &mut stream)
    }

    /// The same by so many pairs of draws, where the actions are Gaussian.
    pub fn drawn_state_values(
        &self,
        rows: &Matrix,
        obs_width: usize,
        actions: &Distribution,
        time: impl Fn(usize) -> usize + Sync,
        draws: usize,
        stream: &mut Stream,
    ) -> Vec<f64> {
        let mut values = vec![0.0; rows.rows()];
        let mut pairs = Matrix::default();
        let mut owners = Vec::new();
        pairs.clear(obs_width + actions.width());
        for row in 0..rows.rows() {
            actions.visit_actions(row, draws, stream, |action, weight| {
                let pair = pairs.push_row();
                pair[..obs_width].copy_from_slice(&rows.row(row)[..obs_width]);
                pair[obs_width..].copy_from_slice(action);
                owners.push((row, weight));
            });
            let is_full = owners.len() * pairs.cols() >= MOST_GATHERED;
            if is_full || row + 1 == rows.rows() {
                let q = self.values(&pairs, |index| time(owners[index].0));
                for ((row, weight), q) in owners.drain(..).zip(q) {
                    values[row] += weight * q;
                }
                pairs.clear(pairs.cols());
            }
        }
        values
    }
}
