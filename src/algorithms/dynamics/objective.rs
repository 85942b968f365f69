//! What a member's network learns. Its outputs are, for each column of the outcome, the part that
//! the linear model leaves; then the expected size of its error in each; then the logit of a terminal.
//!
//! A value needs mean outcomes, which the absolute error would not give where noise is skewed. But
//! under the squared error, the jolts of contacts would drown all else. So an observation's squared
//! error is divided by its expected size, and only errors many times that size count less than fully.

use super::discrete::Discrete;
use super::linear::{Linear, write_outcome};
use crate::algorithms::fit::{Loss, Objective, Outputs, PREFETCH};
use crate::domain::Logs;
use crate::nn::{Activation, Frozen, Matrix, memory};
use crate::random::{Stream, Streams};

/// In expected sizes: no error of an observation pulls harder than one of this many.
const STRONGEST_PULL: f32 = 8.0;
const REWARD_WEIGHT: f32 = 4.0;
/// Small, so that learning the error's size takes nothing from learning the outcome.
const ERROR_WEIGHT: f32 = 0.01;
const LEAST_ERROR: f32 = 3e-3;
/// Terminals are rare, so a batch has up to so many further ones.
const EXTRA_TERMINALS: usize = 16;
pub const BATCH_SIZE: usize = 256;
/// Noise on the standardised inputs. It costs some precision on the logs, and gives networks that
/// are smoother beside them, where other policies go.
const JITTER: f64 = 0.03;
const JITTER_ROWS: usize = 1 << 14;
/// In standard deviations.
const SATURATION: f32 = 4.0;

/// Bounds a network's standardised inputs. Far from the logs only the linear part then goes on
/// growing, and a network cannot make a rollout run away.
#[inline]
pub fn saturate(input: &mut [f32]) {
    for value in input {
        let relative = *value / SATURATION;
        *value /= (1.0 + relative * relative).sqrt();
    }
}

/// The expected size of an error, from the network's output for it.
#[inline]
pub fn expected_error(output: f32) -> f32 {
    (output + (output * output + 0.04).sqrt()) / 2.0 + LEAST_ERROR
}

#[inline]
pub fn chance(logit: f32) -> f32 {
    1.0 / (1.0 + libm::expf(-logit.clamp(-40.0, 40.0)))
}

/// The logs as the networks see them.
pub struct Examples<'a> {
    pub logs: &'a Logs,
    pub linear: &'a Linear,
    /// The observations that are learned as a chance.
    chances: Vec<usize>,
    /// What the linear model leaves of each row's outcome, in its units.
    pub targets: Matrix,
    /// Logs do not always say where a terminal step led. Where no threshold shows that they do,
    /// the model learns only where steps lead that go on.
    pub ends_by_chance: Vec<bool>,
    pub training_rows: Vec<usize>,
    chance_terminals: Vec<usize>,
    /// Noise for the inputs, drawn once. Each row of a batch reads it from a random place.
    jitter: Vec<f32>,
}

impl<'a> Examples<'a> {
    pub fn new(
        logs: &'a Logs,
        linear: &'a Linear,
        discrete: &Discrete,
        ends_by_chance: Vec<bool>,
        training_rows: Vec<usize>,
    ) -> Self {
        let layer = Frozen::new(&linear.weights, Activation::Relu);
        let mut targets = Matrix::zeros(logs.rows(), linear.units.len());
        let mut buffers = Vec::new();
        let rows: Vec<_> = (0..logs.rows()).collect();
        for rows in rows.chunks(BATCH_SIZE) {
            let predicted = layer.forward(
                &linear.inputs.applied_to(logs.pairs.select(rows)),
                &mut buffers,
            );
            for (index, &row) in rows.iter().enumerate() {
                let target = targets.row_mut(row);
                write_outcome(logs, row, target);
                for (column, &unit) in linear.units.iter().enumerate() {
                    let left = target[column] - predicted.row(index)[column];
                    target[column] = if unit > 0.0 { left / unit } else { 0.0 };
                }
            }
        }
        let chance_terminals = training_rows
            .iter()
            .copied()
            .filter(|&row| ends_by_chance[row])
            .collect();
        let mut stream = Streams::new("dynamics jitter", &[]).stream(0);
        let mut jitter = vec![0.0; JITTER_ROWS + logs.pairs.cols()];

        jitter.fill_with(|| (JITTER * stream.normal()) as f32);
        Self {
            logs,
            linear,
            chances: (0..logs.obs_width())
                .filter(|&it| discrete.is_chance[it])
                .collect(),
            targets,
            ends_by_chance,
            training_rows,
            chance_terminals,
            jitter,
        }
    }

    fn extra_terminals(&self) -> usize {
        let is_rare = EXTRA_TERMINALS * self.chance_terminals.len() < self.training_rows.len();
        if is_rare && !self.chance_terminals.is_empty() {
            EXTRA_TERMINALS
        } else {
            0
        }
    }

    /// What turns the network's logit into that of the task, in which terminals are rarer than in
    /// a batch. There is none if no episode ends by chance.
    pub fn logit_offset(&self) -> Option<f32> {
        let extra = self.extra_terminals() as f64;
        let rate = self.chance_terminals.len() as f64 / self.training_rows.len() as f64;
        let ordinary = rate * (BATCH_SIZE as f64 - extra);
        (rate > 0.0).then(|| -libm::log(1.0 + extra / ordinary) as f32)
    }

    pub fn objective(&self) -> Box<dyn Objective + '_> {
        Box::new(ModelLoss {
            examples: self,
            rows: vec![0; BATCH_SIZE],
            jitter_offsets: vec![0; BATCH_SIZE],
        })
    }
}

struct ModelLoss<'a> {
    examples: &'a Examples<'a>,
    /// The extra terminals come first.
    rows: Vec<usize>,
    jitter_offsets: Vec<usize>,
}

impl Objective for ModelLoss<'_> {
    fn draw(&mut self, stream: &mut Stream) {
        self.jitter_offsets.fill_with(|| stream.below(JITTER_ROWS));
        let extra = self.examples.extra_terminals();
        for (index, row) in self.rows.iter_mut().enumerate() {
            let among = match index < extra {
                true => &self.examples.chance_terminals,
                false => &self.examples.training_rows,
            };
            *row = among[stream.below(among.len())];
        }
    }

    fn push_inputs(&self, inputs: &mut Matrix) {
        let Examples { logs, linear, .. } = self.examples;
        for (index, &row) in self.rows.iter().enumerate() {
            if let Some(&soon) = self.rows.get(index + PREFETCH) {
                memory::prefetch(logs.pairs.row(soon));
            }
            let input = inputs.push_row();
            input.copy_from_slice(logs.pairs.row(row));
            linear.inputs.apply(input);
            saturate(input);
            for (value, jitter) in input
                .iter_mut()
                .zip(&self.examples.jitter[self.jitter_offsets[index]..])
            {
                *value += jitter;
            }
        }
    }

    fn push_gradient(&mut self, outputs: Outputs, gradient: &mut Matrix) -> Loss {
        let examples = self.examples;
        let width = examples.targets.cols();
        let reward = width - 1;
        let share = 1.0 / BATCH_SIZE as f32;
        let has_chance = !examples.chance_terminals.is_empty();
        for (index, &row) in self.rows.iter().enumerate() {
            if let Some(&soon) = self.rows.get(index + PREFETCH) {
                memory::prefetch(examples.targets.row(soon));
            }
            let target = examples.targets.row(row);
            let output = outputs.row(index);
            let slopes = gradient.push_row();
            let (outcome_slopes, rest) = slopes.split_at_mut(width);
            let (guesses, sizes) = output.split_at(width);
            for column in 0..width {
                let error = guesses[column] - target[column];

                let size = expected_error(sizes[column]);
                outcome_slopes[column] =
                    share * (error / size).clamp(-STRONGEST_PULL, STRONGEST_PULL);
                // Laplace's likelihood, |error| / size + ln size, as a function of the size alone.

                let size_slope =
                    (size - LEAST_ERROR) / (2.0 * (size - LEAST_ERROR) - sizes[column]);
                rest[column] =
                    ERROR_WEIGHT * share * size_slope * (size - error.abs()) / (size * size);
            }
            // A limit on the pull would make rare changes rarer still.
            for &column in &examples.chances {
                outcome_slopes[column] = share * (guesses[column] - target[column]);
            }
            outcome_slopes[reward] = REWARD_WEIGHT * share * (guesses[reward] - target[reward]);

            let ends_by_chance = examples.ends_by_chance[row];
            if ends_by_chance {
                let known = if index < examples.extra_terminals() {
                    width
                } else {
                    reward
                };
                outcome_slopes[..known].fill(0.0);
                rest[..known].fill(0.0);
            }
            rest[width] = match has_chance {
                true => share * (chance(output[2 * width]) - f32::from(ends_by_chance)),
                false => 0.0,
            };
        }
        // Models are judged on held-out rows, so only the gradient is computed.
        Loss::default()
    }
}
