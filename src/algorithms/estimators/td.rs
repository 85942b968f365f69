//! The one loss of all value networks, and its gradient:
//!
//! ```text
//! L(Q) = mean (Q(s, a) − (G + d E Q′(s′, a′)))²
//! ```
//!
//! The expectation is over the target's next action. Where it is drawn, each of two draws gives a
//! residual, and BRM's gradient through one draw is scaled by the other's residual. With one draw for
//! both, BRM would also minimise the variance of Q over the target's actions.
//!
//! With a finite horizon, Q also sees how much of it is left. The task does not change with time,
//! so each row is given a random number of steps left, and Q′ is 0 when none are.

use super::estimator::{Backup, Backups, NextValue};
use super::expectation::Expectation;
use super::scales::Scales;
use crate::algorithms::fit::{Loss, Objective, Outputs, PREFETCH};
use crate::domain::{Discounting, Horizon, Transitions};
use crate::nn::{Matrix, memory};
use crate::random::Stream;

#[derive(Clone)]
pub struct Td<'a> {
    pub data: Transitions<'a>,
    pub backups: &'a Backups<'a>,
    pub next_value: NextValue,
    pub discounting: Discounting,
    /// The steps that one row of the data spans. A finite horizon is a multiple of it.
    pub span: usize,
    pub scales: Option<&'a Scales>,
    pub batch_size: usize,
}

impl<'a> Td<'a> {
    pub fn objective(self) -> Box<dyn Objective + 'a> {
        let expectation = Expectation::over(self.data.next_actions);
        Box::new(TdObjective {
            expectation,
            choices: expectation.count(self.data.next_actions),
            td: self,
            batch: Vec::new(),
            weights: Vec::new(),
            drawn: Matrix::default(),
        })
    }
}

struct Sample {
    row: usize,
    steps_left: usize,
    backup: Backup,
    /// E Q′(s′, a′), in the network's units.
    next_q: f64,
}

struct TdObjective<'a> {
    td: Td<'a>,
    expectation: Expectation,
    /// The next actions of each sample.
    choices: usize,
    batch: Vec<Sample>,
    /// Of each of those, sample by sample.
    weights: Vec<f64>,
    drawn: Matrix,
}

impl TdObjective<'_> {
    /// Turns a row that starts with [s, a] into the network's input.
    #[inline]
    fn complete(&self, input: &mut [f32], steps_left: usize) {
        if self.td.discounting.horizon != Horizon::Infinite {
            input[input.len() - 1] = self.td.discounting.share_of_first(steps_left) as f32;
        }
        if let Some(scales) = self.td.scales {
            scales.inputs.apply(input);
        }
    }

    fn push_next_pairs(&self, inputs: &mut Matrix) {
        let data = self.td.data;
        let width = data.logs.pairs.cols();
        for (index, sample) in self.batch.iter().enumerate() {
            if let Some(soon) = self.batch.get(index + PREFETCH) {
                data.prefetch_next_pair(soon.backup.last_row);
            }
            let row = sample.backup.last_row;
            for choice in 0..self.choices {
                let input = inputs.push_row();
                let (obs, action) = input[..width].split_at_mut(data.logs.obs_width());
                obs.copy_from_slice(data.logs.next_obs.row(row));
                match self.expectation {
                    Expectation::OneAction => {
                        action.copy_from_slice(data.next_actions.parameters().row(row))
                    }
                    Expectation::TwoDraws => {
                        action.copy_from_slice(self.drawn.row(2 * index + choice))
                    }
                    Expectation::Sum => {
                        action.fill(0.0);
                        action[choice] = 1.0;
                    }
                }
                self.complete(input, sample.steps_left - sample.backup.steps);
            }
        }
    }

    /// From the outputs for the next pairs, which begin at this row.
    fn take_next_values(&mut self, outputs: Outputs, first_row: usize) {
        let mut next = first_row;
        for (sample, weights) in self.batch.iter_mut().zip(self.weights.chunks(self.choices)) {
            sample.next_q = 0.0;
            for weight in weights {
                sample.next_q += weight * outputs.value(next);
                next += 1;
            }
        }
    }

    /// G + d Q′, in the network's units.
    fn target(&self, sample: &Sample, next_q: f64) -> f64 {
        let Backup {
            reward, discount, ..
        } = sample.backup;
        match self.td.scales {
            None => reward + discount * next_q,
            Some(Scales { unit, limits, .. }) => {
                let value = reward + discount * unit * next_q;
                value.clamp(limits[0], limits[1]) / unit
            }
        }
    }
}

impl Objective for TdObjective<'_> {
    fn draw(&mut self, stream: &mut Stream) {
        let td = &self.td;
        self.batch.clear();
        for _ in 0..td.batch_size {
            let row = stream.below(td.data.logs.rows());
            let steps_left = match td.discounting.horizon {
                Horizon::Steps(horizon) => td.span * (1 + stream.below(horizon / td.span)),
                Horizon::Infinite => usize::MAX,
            };
            self.batch.push(Sample {
                row,
                steps_left,
                backup: Backup::default(),
                next_q: 0.0,
            });
        }
        self.weights.clear();
        self.drawn.clear(td.data.next_actions.width());
        // In a loop of its own, so that the reads from memory overlap.
        for sample in &mut self.batch {
            sample.backup = (td.backups)(sample.row, sample.steps_left);
            if sample.backup.steps == sample.steps_left {
                sample.backup.discount = 0.0;
            }
            self.expectation.choose(
                td.data.next_actions,
                sample.backup.last_row,
                stream,
                &mut self.weights,
                &mut self.drawn,
            );
        }
    }

    fn push_target_inputs(&self, inputs: &mut Matrix) {
        self.push_next_pairs(inputs);
    }

    fn take_target_outputs(&mut self, outputs: Outputs) {
        self.take_next_values(outputs, 0);
    }

    fn push_inputs(&self, inputs: &mut Matrix) {
        let pairs = &self.td.data.logs.pairs;
        for (index, sample) in self.batch.iter().enumerate() {
            if let Some(soon) = self.batch.get(index + PREFETCH) {
                memory::prefetch(pairs.row(soon.row));
            }
            let input = inputs.push_row();
            input[..pairs.cols()].copy_from_slice(pairs.row(sample.row));
            self.complete(input, sample.steps_left);
        }
        if self.td.next_value == NextValue::SameNetwork {
            self.push_next_pairs(inputs);
        }
    }

    fn push_gradient(&mut self, outputs: Outputs, gradient: &mut Matrix) -> Loss {
        let count = self.batch.len();
        let share = 1.0 / count as f64;
        let is_same_network = self.td.next_value == NextValue::SameNetwork;
        if is_same_network {
            self.take_next_values(outputs, count);
        }

        let mut means = Loss::default();
        for (index, sample) in self.batch.iter().enumerate() {
            let q = outputs.value(index);
            let residual = q - self.target(sample, sample.next_q);
            gradient.push_row()[0] = (2.0 * residual * share) as f32;
            means.loss += residual * residual * share;
            means.mean_q += q * share;
        }
        if is_same_network {
            for (index, sample) in self.batch.iter().enumerate() {
                let first = index * self.choices;
                for choice in 0..self.choices {
                    let next_q = match self.expectation {
                        Expectation::TwoDraws => outputs.value(count + first + 1 - choice),
                        _ => sample.next_q,
                    };
                    let residual = outputs.value(index) - self.target(sample, next_q);
                    let slope = -2.0 * sample.backup.discount * residual * share;
                    gradient.push_row()[0] = (self.weights[first + choice] * slope) as f32;
                }
            }
        }

        let unit = self.td.scales.map_or(1.0, |scales| scales.unit);
        Loss {
            loss: means.loss * unit * unit,
            mean_q: means.mean_q * unit,
        }
    }
}
