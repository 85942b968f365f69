//! A small network for each fold of the episodes, trained on the other folds.

use anyhow::{Result, ensure};

use super::folds::groups;
use super::habits::Habits;
use super::head::{Head, softmax, widened};
use super::probabilities::{Calibration, Probabilities};
use crate::algorithms::fit::{Learner, Loss, Objective, Outputs, Run, Schedule, fit};
use crate::algorithms::scaling::Scaling;
use crate::algorithms::trainer::Checkpoints;
use crate::domain::{Logs, ObsColumns};
use crate::formats::tensors::TensorFile;
use crate::nn::{Architecture, Engine, Frozen, Matrix, NetworkState, Precision, Weights};
use crate::random::{Stream, Streams};

const FOLDS: usize = 4;
const HIDDEN: [usize; 2] = [64, 64];
const BATCH_SIZE: usize = 128;
const LEARNING_RATE: f64 = 4e-3;
pub const MOST_STEPS: usize = 12_800;
/// Each round ends with the learning rate at 0, after so many updates in all.
const ROUNDS: [(&str, usize); 5] = [
    ("behavior-1", 50),
    ("behavior-2", 200),
    ("behavior-3", 800),
    ("behavior-4", 3200),
    ("behavior-5", MOST_STEPS),
];
/// So many are too short to show that there is nothing more to learn, so another always follows.
const SURE_ROUNDS: usize = 2;
/// A round that adds less than this to the mean held-out log likelihood is the last.
const SMALL_GAIN: f64 = 1e-3;
/// Of each fold, between rounds.
const MOST_CHECKED_ROWS: usize = 10_000;

pub struct Examples<'a> {
    logs: &'a Logs,
    /// The observations, encoded and standardised.
    inputs: Matrix,
    head: Head,
    /// The rows of each.
    folds: Vec<Vec<usize>>,
    seed: u64,
}

/// The negative log likelihood of the logged actions.
struct Likelihood<'a> {
    examples: &'a Examples<'a>,
    rows: Vec<usize>,
    batch: Vec<usize>,
}

impl Objective for Likelihood<'_> {
    fn draw(&mut self, stream: &mut Stream) {
        for row in &mut self.batch {
            *row = self.rows[stream.below(self.rows.len())];
        }
    }

    fn push_inputs(&self, inputs: &mut Matrix) {
        self.examples.push_inputs(&self.batch, inputs);
    }

    fn push_gradient(&mut self, outputs: Outputs, gradient: &mut Matrix) -> Loss {
        let Examples { logs, head, .. } = self.examples;
        let mut slopes = vec![0.0; gradient.cols()];
        let mut loss = Loss::default();
        for (index, &row) in self.batch.iter().enumerate() {
            let likelihood = head.log_likelihood(outputs.row(index), logs.action(row), &mut slopes);
            loss.loss -= likelihood / BATCH_SIZE as f64;
            for (place, slope) in gradient.push_row().iter_mut().zip(&slopes) {
                *place = (-slope / BATCH_SIZE as f64) as f32;
            }
        }
        loss
    }
}

impl<'a> Examples<'a> {
    pub fn new(logs: &'a Logs, is_discrete: bool, columns: &ObsColumns, seed: u64) -> Self {
        let mut inputs = Matrix::zeros(logs.rows(), logs.obs_width() + columns.added_width());
        for row in 0..logs.rows() {
            columns.encode(logs.obs(row), inputs.row_mut(row));
        }
        let mut groups = groups(logs);
        Streams::new("behavior folds", &[seed])
            .stream(0)
            .shuffle(&mut groups);
        let mut folds = vec![Vec::new(); FOLDS];
        for (index, rows) in groups.into_iter().enumerate() {
            folds[index % FOLDS].extend(rows);
        }
        Self {
            logs,
            inputs: Scaling::of_matrix(&inputs).applied_to(inputs),
            head: Head::for_actions_of(logs, is_discrete),
            folds,
            seed,
        }
    }

    pub fn estimate(&self, engine: Engine, checkpoints: &dyn Checkpoints) -> Result<Probabilities> {
        let networks = self.best_round(engine, checkpoints)?;
        let mut logp = vec![0.0; self.logs.rows()];
        let mut calibration = Calibration::default();
        self.hold_out(&networks, usize::MAX, |row, outputs, likelihood| {
            logp[row] = likelihood;
            self.head
                .calibrate(outputs, self.logs.action(row), &mut calibration);
        });
        Ok(Probabilities {
            model: self.head.name(),
            logp,
            calibration,
        })
    }

    pub fn habits(&self, engine: Engine, checkpoints: &dyn Checkpoints) -> Result<Habits> {
        let networks = self.best_round(engine, checkpoints)?;
        let mut habits = Habits {
            rows: Vec::new(),
            chances: Matrix::zeros(0, self.logs.action(0).len()),
            logp: vec![0.0; self.logs.rows()],
        };
        self.hold_out(&networks, usize::MAX, |row, _, logp| {
            habits.logp[row] = logp
        });
        self.hold_out(&networks, MOST_CHECKED_ROWS / FOLDS, |row, outputs, _| {
            let mut chances = widened(outputs);
            softmax(&mut chances);
            habits.rows.push(row);
            for (place, chance) in habits.chances.push_row().iter_mut().zip(chances) {
                *place = chance as f32;
            }
        });
        Ok(habits)
    }

    fn push_inputs(&self, rows: &[usize], inputs: &mut Matrix) {
        for &row in rows {
            inputs.push_row().copy_from_slice(self.inputs.row(row));
        }
    }

    /// Hands `visit` up to `most` rows of each fold, with their network's outputs and log likelihood.
    fn hold_out(
        &self,
        networks: &[Frozen],
        most: usize,
        mut visit: impl FnMut(usize, &[f32], f64),
    ) {
        let mut inputs = Matrix::default();
        let mut buffers = Vec::new();
        let mut slopes = vec![0.0; self.head.initial_outputs().len()];
        for (fold, network) in self.folds.iter().zip(networks) {
            let every = fold.len().div_ceil(most);
            let rows: Vec<_> = fold.iter().copied().step_by(every).collect();
            for rows in rows.chunks(256) {
                inputs.clear(self.inputs.cols());
                self.push_inputs(rows, &mut inputs);
                let outputs = network.forward(&inputs, &mut buffers);
                for (index, &row) in rows.iter().enumerate() {
                    let outputs = outputs.row(index);
                    let action = self.logs.action(row);
                    let likelihood = self.head.log_likelihood(outputs, action, &mut slopes);
                    visit(row, outputs, likelihood);
                }
            }
        }
    }

    fn mean_likelihood(&self, networks: &[Frozen]) -> f64 {
        let mut sum = 0.0;
        let mut count = 0.0;
        self.hold_out(networks, MOST_CHECKED_ROWS, |_, _, likelihood| {
            sum += likelihood;
            count += 1.0;
        });
        sum / count
    }

    fn untrained(&self, fold: usize) -> NetworkState {
        let mut stream = Streams::new("behavior weights", &[self.seed]).stream(fold as u64);
        let outputs = self.head.initial_outputs();
        let mut weights = Weights::random(self.inputs.cols(), &HIDDEN, outputs.len(), &mut stream);
        let last = &mut weights.layers[HIDDEN.len()];
        last.weight.fill(0.0);
        last.bias = outputs;
        NetworkState::untrained(weights, false)
    }

    fn learner(&self, fold: usize, state: NetworkState, last: usize) -> Learner<'_> {
        let mut others = self.folds.clone();
        others.remove(fold);
        Learner {
            objective: Box::new(Likelihood {
                examples: self,
                rows: others.concat(),
                batch: vec![0; BATCH_SIZE],
            }),
            batches: Streams::new("behavior batches", &[self.seed, fold as u64]),
            schedule: Schedule::Cycle {
                rate: LEARNING_RATE,
                first: state.adam_steps as usize,
                last,
            },
            state,
        }
    }

    /// The networks of the round with the best held-out likelihood. The untrained ones compete too, since
    /// they are right about uniform behaviour.
    fn best_round(&self, engine: Engine, checkpoints: &dyn Checkpoints) -> Result<Vec<Frozen>> {
        let freeze = |states: &[NetworkState]| -> Vec<_> {
            let weights = states.iter().map(|state| &state.weights);
            weights.map(Frozen::residual).collect()
        };
        let mut states: Vec<_> = (0..FOLDS).map(|fold| self.untrained(fold)).collect();
        let mut best = freeze(&states);
        let mut best_likelihood = self.mean_likelihood(&best);
        ensure!(
            best_likelihood.is_finite(),
            "the logged actions have no finite likelihood"
        );
        for (round, (part, steps)) in ROUNDS.into_iter().enumerate() {
            // Deterministic behaviour would gain for ever, so small logs get no more updates than rows.
            if round > SURE_ROUNDS && steps > self.logs.rows() {
                break;
            }
            let learners = states.into_iter().enumerate();
            let learners = learners.map(|(fold, state)| self.learner(fold, state, steps));
            let run = Run {
                members: learners.collect(),
                architecture: Architecture::Residual,
                steps,
                batch_size: BATCH_SIZE,
                tau: 0.0,
                precision: Precision::F32,
                snapshot_steps: Vec::new(),
                snapshot: Box::new(|_| TensorFile::default()),
                checkpoints,
                part,
                saves_its_end: true,
            };
            states = fit(vec![run], engine)?.remove(0).members;
            let networks = freeze(&states);
            let gain = self.mean_likelihood(&networks) - best_likelihood;
            if gain > 0.0 {
                best = networks;
                best_likelihood += gain;
            }
            if round >= SURE_ROUNDS && (gain.is_nan() || gain < SMALL_GAIN) {
                break;
            }
        }
        Ok(best)
    }
}
