//! A learned model of a deterministic task, and the target's transitions in it.
//!
//! ```text
//! f(standardised [s, a]) = [standardised (s′ − s), standardised r, logit of a terminal]
//! ```
//!
//! FQE must guess Q at every (s′, π(s′)), where the data has nothing, and each wrong guess is added up over
//! 1 / (1 − γ) steps. The model instead carries each logged transition on under the target for several steps, which
//! gives fewer guesses, and training rows at the places where they are made.

use anyhow::Result;

use super::Dataset;
use super::fit::{cosine_rate, gather};
use super::scaling::Scaling;
use crate::nn::{Activation, Frozen, Matrix, Network, Policy, PolicyBuffers, Weights};

pub const VERSION: u32 = 1;

const LEARNING_RATE: f64 = 2e-3;
/// Where Huber's loss turns from squared to absolute, in standard deviations.
const HUBER: f32 = 0.1;
/// One logged row in `GOES_ON` is followed for `LEGS` more transitions, which reach the target's own states.
const GOES_ON: usize = 4;
const LEGS: usize = 4;

pub struct Dynamics<'a> {
    data: &'a Dataset,
    obs_width: usize,
    inputs: Scaling,
    outputs: Scaling,
    /// The least and the most that each observation and the reward ever were.
    ranges: Vec<[f32; 2]>,
    batch: Matrix,
    gradient: Matrix,
}

impl<'a> Dynamics<'a> {
    pub fn new(data: &'a Dataset, obs_width: usize) -> Self {
        let mut ranges = vec![[f32::MAX, f32::MIN]; obs_width + 1];
        for row in 0..data.rows() {
            let values = data.next_pairs.row(row)[..obs_width]
                .iter()
                .copied()
                .chain([data.reward[row] as f32]);
            ranges
                .iter_mut()
                .zip(values)
                .for_each(|([low, high], value)| (*low, *high) = (low.min(value), high.max(value)));
        }
        let outputs = Scaling::of(data.rows(), obs_width + 1, |row, column| {
            change(data, obs_width, row, column)
        });
        let (batch, gradient) = Default::default();
        Self {
            data,
            obs_width,
            inputs: Scaling::of_matrix(&data.pairs),
            outputs,
            ranges,
            batch,
            gradient,
        }
    }

    pub fn output_width(&self) -> usize {
        self.obs_width + 2
    }

    /// One step on Huber's loss, which keeps the jolts of contacts from drowning all else.
    pub fn update(&mut self, model: &mut dyn Network, rows: &[usize], steps: usize) -> Result<()> {
        let (data, width, share) = (self.data, self.obs_width, 1.0 / rows.len() as f32);
        gather(&[&data.pairs], rows, &mut self.batch);
        self.inputs.apply(&mut self.batch);
        let predicted = model.forward(&self.batch)?;
        self.gradient.reshape(rows.len(), width + 2);
        for (index, &row) in rows.iter().enumerate() {
            let (predicted, gradient) = (predicted.row(index), self.gradient.row_mut(index));
            for column in 0..=width {
                let wanted = (change(data, width, row, column) - self.outputs.mean[column])
                    * self.outputs.factor[column];
                // Imported data may not say where a terminal step led.
                let counts = column == width || !data.terminal[row];
                gradient[column] = f32::from(counts)
                    * share
                    * ((predicted[column] - wanted) / HUBER).clamp(-1.0, 1.0);
            }
            let chance = 1.0 / (1.0 + libm::expf(-predicted[width + 1].clamp(-30.0, 30.0)));
            gradient[width + 1] = 10.0 * share * (chance - f32::from(data.terminal[row]));
        }
        model.backward(&self.batch, &self.gradient)?;
        model.step(cosine_rate(LEARNING_RATE, model.steps(), steps), None)
    }

    /// Transitions of `span` steps. One starts from each logged row, and some go on from where they end.
    pub fn imagine(
        &self,
        model: &Weights,
        policy: &Policy,
        gamma: f64,
        span: usize,
        pause: &dyn Fn() -> Result<()>,
    ) -> Result<Dataset> {
        const CHUNK: usize = 240;

        let (data, chunks) = (self.data, self.data.rows().div_ceil(CHUNK));
        let mut imagined = Dataset {
            span,
            ..Dataset::default()
        };
        let most = data.rows() + chunks.div_ceil(GOES_ON) * LEGS * CHUNK;
        let mut rollout = Rollout {
            dynamics: self,
            network: Frozen::new(model, Activation::Relu),
            policy,
            buffers: Default::default(),
        };
        for pairs in [&mut imagined.pairs, &mut imagined.next_pairs] {
            pairs.reshape(most, data.pairs.cols());
        }
        for chunk in 0..chunks {
            pause()?;
            // Far-apart rows, so that the chunks that go on are spread over all episodes.
            let rows: Vec<_> = (chunk..data.rows()).step_by(chunks).collect();
            let (mut starts, mut ends) = (Matrix::default(), Matrix::default());
            gather(&[&data.pairs], &rows, &mut starts);
            gather(&[&data.next_pairs], &rows, &mut ends);
            let (mut sums, mut ended): (Vec<_>, Vec<_>) = rows
                .iter()
                .map(|&row| (data.reward[row], data.terminal[row]))
                .unzip();
            let mut was_over = vec![false; rows.len()];
            for leg in 0..=if chunk.is_multiple_of(GOES_ON) {
                LEGS
            } else {
                0
            } {
                // The first step of the first leg is the logged one.
                for step in usize::from(leg == 0)..span {
                    rollout.step(
                        &mut ends,
                        libm::pow(gamma, step as f64),
                        &mut sums,
                        &mut ended,
                    );
                }
                for index in (0..rows.len()).filter(|&index| !was_over[index]) {
                    let row = imagined.rows();
                    imagined
                        .pairs
                        .row_mut(row)
                        .copy_from_slice(starts.row(index));
                    imagined
                        .next_pairs
                        .row_mut(row)
                        .copy_from_slice(ends.row(index));
                    imagined.reward.push(sums[index]);
                    imagined.terminal.push(ended[index]);
                }
                (starts, was_over) = (ends.clone(), ended.clone());
                sums.fill(0.0);
            }
        }
        Ok(imagined)
    }
}

/// A column of [s′ − s, r].
fn change(data: &Dataset, obs_width: usize, row: usize, column: usize) -> f32 {
    if column == obs_width {
        data.reward[row] as f32
    } else {
        data.next_pairs.row(row)[column] - data.pairs.row(row)[column]
    }
}

struct Rollout<'a> {
    dynamics: &'a Dynamics<'a>,
    network: Frozen,
    policy: &'a Policy,
    buffers: (Matrix, Vec<Matrix>, PolicyBuffers),
}

impl Rollout<'_> {
    /// Moves each [s, a] that has not ended on to [s′, π(s′)], and adds its reward to `sums`.
    fn step(&mut self, pairs: &mut Matrix, discount: f64, sums: &mut [f64], ended: &mut [bool]) {
        let (
            Dynamics {
                obs_width,
                inputs,
                outputs,
                ranges,
                ..
            },
            (scaled, layers, acting),
        ) = (self.dynamics, &mut self.buffers);
        scaled.clone_from(pairs);
        inputs.apply(scaled);
        let predicted = self.network.forward(scaled, layers);
        for row in 0..pairs.rows() {
            if ended[row] {
                continue;
            }
            let predicted = predicted.row(row);
            let change = |column: usize| match outputs.factor[column] {
                0.0 => outputs.mean[column],
                factor => outputs.mean[column] + predicted[column] / factor,
            };
            // Beyond what was ever seen, the model would run away.
            let held =
                |column: usize, value: f32| value.clamp(ranges[column][0], ranges[column][1]);
            for (column, value) in pairs.row_mut(row)[..*obs_width].iter_mut().enumerate() {
                *value = held(column, *value + change(column));
            }
            sums[row] += discount * f64::from(held(*obs_width, change(*obs_width)));
            ended[row] = predicted[obs_width + 1] > 0.0;
        }
        let actions = self.policy.act(
            (0..pairs.rows()).map(|row| &pairs.row(row)[..*obs_width]),
            acting,
        );
        for row in 0..actions.rows() {
            pairs.row_mut(row)[*obs_width..].copy_from_slice(actions.row(row));
        }
    }
}
