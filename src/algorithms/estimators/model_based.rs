//! Stabilised FQE on long transitions of the target, in a learned model of a deterministic task:
//!
//! ```text
//! f(standardised [s, a]) = [standardised (s′ − s), standardised r, logit of a terminal]
//! ```

use anyhow::Result;

use super::estimator::{Data, Estimator};
use super::imagined::{Imagination, Imagined};
use super::stable_fqe::STABLE_FQE;
use crate::algorithms::fit::{Learner, Loss, Objective, Outputs, Schedule};
use crate::algorithms::scaling::Scaling;
use crate::domain::{Env, Episodes, Logs};
use crate::nn::{Activation, Frozen, Matrix, NetworkState, Weights};
use crate::random::{Stream, Streams};

pub const MODEL_BASED: Estimator = Estimator {
    code: &[("model_based", 1), STABLE_FQE.code[0]],
    data: Data::OwnModel,
    ..STABLE_FQE
};

const LEARNING_RATE: f64 = 2e-3;
/// Where Huber's loss turns from squared to absolute, in standard deviations.
const HUBER: f32 = 0.1;
const TERMINAL_WEIGHT: f32 = 10.0;

/// The logs, and the scales of a model of them.
pub struct ModelData<'a> {
    logs: &'a Logs,
    inputs: Scaling,
    outputs: Scaling,
    /// The least and the most that each observation and the reward ever were.
    ranges: Vec<[f32; 2]>,
}

/// A column of [s′ − s, r].
fn change(logs: &Logs, row: usize, column: usize) -> f32 {
    match logs.next_obs.row(row).get(column) {
        Some(next) => next - logs.pairs.row(row)[column],
        None => logs.reward[row] as f32,
    }
}

impl<'a> ModelData<'a> {
    pub fn new(logs: &'a Logs) -> Self {
        let width = logs.obs_width() + 1;
        let mut ranges = vec![[f32::MAX, f32::MIN]; width];
        for row in 0..logs.rows() {
            let reward = logs.reward[row] as f32;
            let values = logs.next_obs.row(row).iter().chain([&reward]);
            for ([low, high], &value) in ranges.iter_mut().zip(values) {
                *low = low.min(value);
                *high = high.max(value);
            }
        }
        Self {
            logs,
            inputs: Scaling::of_matrix(&logs.pairs),
            outputs: Scaling::of(logs.rows(), width, |row, column| change(logs, row, column)),
            ranges,
        }
    }

    pub fn learner(
        &self,
        hidden: &[usize],
        batch_size: usize,
        steps: usize,
        seed: u64,
    ) -> Learner<'_> {
        let streams = Streams::new("dynamics", &[seed]);
        let outputs = self.logs.obs_width() + 2;
        let weights = Weights::random(
            self.logs.pairs.cols(),
            hidden,
            outputs,
            &mut streams.stream(0),
        );
        Learner {
            state: NetworkState::untrained(weights, false),
            objective: Box::new(HuberLoss {
                data: self,
                rows: vec![0; batch_size],
            }),
            batches: streams.skipping(1),
            schedule: Schedule::Cosine {
                rate: LEARNING_RATE,
                steps,
            },
        }
    }

    pub fn imagine(&self, imagination: &Imagination, model: &Weights) -> Result<Imagined> {
        let network = Frozen::new(model, Activation::Relu);
        imagination.run(usize::MAX, |_| ModelEnv {
            data: self,
            network: &network,
            inputs: Matrix::default(),
            layers: Vec::new(),
        })
    }
}

/// Huber's loss keeps the jolts of contacts from drowning all else.
struct HuberLoss<'a> {
    data: &'a ModelData<'a>,
    rows: Vec<usize>,
}

impl Objective for HuberLoss<'_> {
    fn draw(&mut self, stream: &mut Stream) {
        self.rows.fill_with(|| stream.below(self.data.logs.rows()));
    }

    fn push_inputs(&self, inputs: &mut Matrix) {
        for &row in &self.rows {
            let input = inputs.push_row();
            input.copy_from_slice(self.data.logs.pairs.row(row));
            self.data.inputs.apply(input);
        }
    }

    fn push_gradient(&mut self, outputs: Outputs, gradient: &mut Matrix) -> Loss {
        let logs = self.data.logs;
        let reward_column = logs.obs_width();
        let share = 1.0 / self.rows.len() as f32;
        for (index, &row) in self.rows.iter().enumerate() {
            let predicted = outputs.row(index);
            let gradient = gradient.push_row();
            for column in 0..=reward_column {
                let wanted = self
                    .data
                    .outputs
                    .standardise(column, change(logs, row, column));
                let slope = ((predicted[column] - wanted) / HUBER).clamp(-1.0, 1.0);
                // Imported data may not say where a terminal step led.
                let is_known = column == reward_column || !logs.terminal[row];
                gradient[column] = f32::from(is_known) * share * slope;
            }
            let logit = predicted[reward_column + 1].clamp(-30.0, 30.0);
            let chance = 1.0 / (1.0 + libm::expf(-logit));
            gradient[reward_column + 1] =
                TERMINAL_WEIGHT * share * (chance - f32::from(logs.terminal[row]));
        }
        // Nobody reads this loss, so only its gradient is computed.
        Loss::default()
    }
}

struct ModelEnv<'a> {
    data: &'a ModelData<'a>,
    network: &'a Frozen,
    inputs: Matrix,
    layers: Vec<Matrix>,
}

impl Env for ModelEnv<'_> {
    fn step(&mut self, episodes: &mut Episodes, actions: &Matrix, _: &mut Stream) -> Result<()> {
        let data = self.data;
        let reward_column = data.logs.obs_width();
        self.inputs.clear(data.logs.pairs.cols());
        for episode in 0..actions.rows() {
            let input = self.inputs.push_row();
            input[..reward_column].copy_from_slice(episodes.obs.row(episode));
            input[reward_column..].copy_from_slice(actions.row(episode));
            data.inputs.apply(input);
        }
        let outputs = self.network.forward(&self.inputs, &mut self.layers);
        // Beyond what was ever seen, the model would run away.
        let within_range = |column: usize, value: f32| {
            let [low, high] = data.ranges[column];
            value.clamp(low, high)
        };
        for episode in 0..actions.rows() {
            if episodes.ended[episode] {
                continue;
            }
            let predicted = outputs.row(episode);
            let change = |column: usize| data.outputs.restore(column, predicted[column]);
            for (column, value) in episodes.obs.row_mut(episode).iter_mut().enumerate() {
                *value = within_range(column, *value + change(column));
            }
            episodes.rewards[episode] = within_range(reward_column, change(reward_column)).into();
            episodes.ended[episode] = predicted[reward_column + 1] > 0.0;
        }
        Ok(())
    }
}
