//! Trains an ensemble for as long as held-out rows show that it helps, within a budget.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::accuracy::{Accuracy, calibrate, disagreement_on, held_out_error, replay};
use super::discrete::Discrete;
use super::linear::Linear;
use super::model::Dynamics;
use super::objective::{BATCH_SIZE, Examples};
use super::terminals::Terminals;
use crate::algorithms::fit::{Learner, Run, Schedule, fit};
use crate::algorithms::trainer::Checkpoints;
use crate::domain::Logs;
use crate::formats::tensors::TensorFile;
use crate::nn::{Activation, Architecture, Engine, Frozen, NetworkState, Precision, Weights};
use crate::random::Streams;

/// Its rounding is far below a model's own error.
pub const PRECISION: Precision = Precision::Mixed;
const LEARNING_RATE: f64 = 4e-3;
const FEWEST_ROWS: usize = 50;
/// Rows are held out in runs of up to this length, since neighbours are much alike.
const LONGEST_PIECE: usize = 51;
/// Small logs get no more updates than this for each row, which is 512 passes over them.
const STEPS_PER_ROW: usize = 2;
const FEWEST_STEPS: usize = 1500;
const MOST_HELD_OUT: usize = 5000;
/// Each round ends with the learning rate at 0, when this share of the budget is spent.
const ROUNDS: [(&str, f64); 3] = [
    ("first-round", 1.0 / 32.0),
    ("second-round", 1.0 / 6.0),
    ("last-round", 1.0),
];

#[derive(Clone)]
pub struct Budget {
    pub members: usize,
    pub hidden: Vec<usize>,
    /// The most updates of each member.
    pub steps: usize,
}

pub struct Learned {
    pub model: Dynamics,
    /// The updates behind the members that were kept.
    pub steps: usize,
    pub accuracy: Vec<Accuracy>,
}

/// `groups` has the columns of each category that the logs encode.
pub fn learn(
    logs: &Logs,
    groups: Vec<Range<usize>>,
    budget: &Budget,
    seed: u64,
    engine: Engine,
    checkpoints: &dyn Checkpoints,
) -> Result<Learned> {
    ensure!(
        logs.rows() >= FEWEST_ROWS,
        "a model of the task needs at least {FEWEST_ROWS} transitions, and this dataset has {}",
        logs.rows()
    );
    let terminals = Terminals::of(logs);
    let mut ends_by_chance = vec![false; logs.rows()];
    for &row in &terminals.unexplained {
        ends_by_chance[row] = true;
    }
    let (held_out, training_rows) = hold_out(logs, seed);
    let held_out_rows: Vec<_> = held_out.iter().cloned().flatten().collect();
    let continued = |rows: &[usize]| -> Vec<usize> {
        rows.iter()
            .copied()
            .filter(|&row| !ends_by_chance[row])
            .collect()
    };
    let linear = Linear::fit(logs, &continued(&training_rows));
    let continued_held_out = continued(&held_out_rows);
    let discrete = Discrete::of(logs, groups);
    let examples = Examples::new(logs, &linear, &discrete, ends_by_chance, training_rows);

    let (weights, steps) =
        best_round(&examples, &held_out_rows, budget, seed, engine, checkpoints)?;
    let members: Vec<_> = weights.iter().map(Frozen::residual).collect();
    let calibration = calibrate(&members, &examples, &continued_held_out);
    let logit_offset = examples.logit_offset();
    drop(examples);
    let (lows, highs) = ranges(logs);
    let mut model = Dynamics {
        linear_layer: Frozen::new(&linear.weights, Activation::Relu),
        linear,
        weights,
        thresholds: terminals.thresholds,
        habits: None,
        discrete,
        logit_offset,
        lows,
        highs,
        calibration,
        members,
    };
    model.calibration.usual_disagreement = disagreement_on(&model, logs, &held_out_rows);
    let accuracy = replay(&model, logs, &held_out)?;
    model.calibration.one_step_error = accuracy.first().map_or(0.0, |it| it.obs_error);
    Ok(Learned {
        model,
        steps,
        accuracy,
    })
}

/// A tenth of the logs in pieces, or fewer rows of large logs, and all the other rows.
fn hold_out(logs: &Logs, seed: u64) -> (Vec<Range<usize>>, Vec<usize>) {
    let length = LONGEST_PIECE.min(logs.rows() / FEWEST_ROWS);
    let mut pieces = Vec::new();
    for rows in logs.trajectories() {
        pieces.extend(
            rows.clone()
                .step_by(length)
                .map(|first| first..rows.end.min(first + length)),
        );
    }
    Streams::new("held-out pieces", &[seed])
        .stream(0)
        .shuffle(&mut pieces);
    let wanted = MOST_HELD_OUT.min(logs.rows() / 10);
    let mut held_out = Vec::new();
    let mut count = 0;
    while count < wanted
        && let Some(piece) = pieces.pop()
    {
        count += piece.len();
        held_out.push(piece);
    }
    let mut training_rows: Vec<_> = pieces.into_iter().flatten().collect();
    training_rows.sort_unstable();
    (held_out, training_rows)
}

/// The members of the last round that lowered the held-out error, and their updates.
fn best_round(
    examples: &Examples,
    held_out: &[usize],
    budget: &Budget,
    seed: u64,
    engine: Engine,
    checkpoints: &dyn Checkpoints,
) -> Result<(Vec<Weights>, usize)> {
    let untrained = |member| initial_state(examples, &budget.hidden, seed, member);
    let mut states: Vec<_> = (0..budget.members as u64).map(untrained).collect();
    let mut best = (Vec::new(), 0);
    let most_steps = budget
        .steps
        .min(FEWEST_STEPS.max(STEPS_PER_ROW * examples.logs.rows()));
    let mut least_error = f64::INFINITY;
    for (part, share) in ROUNDS {
        let first = states[0].adam_steps as usize;
        let last = ((share * most_steps as f64) as usize).max(first + 1);
        let mut members = Vec::new();
        for (member, state) in states.into_iter().enumerate() {
            members.push(Learner {
                state,
                objective: examples.objective(),
                batches: Streams::new("dynamics batches", &[seed, member as u64]),
                schedule: Schedule::Cycle {
                    rate: LEARNING_RATE,
                    first,
                    last,
                },
            });
        }
        let run = Run {
            members,
            architecture: Architecture::Residual,
            steps: last,
            batch_size: BATCH_SIZE,
            tau: 0.0,
            precision: PRECISION,
            snapshot_steps: Vec::new(),
            snapshot: Box::new(|_| TensorFile::default()),
            checkpoints,
            part,
            saves_its_end: true,
        };
        states = fit(vec![run], engine)?.remove(0).members;
        let weights: Vec<_> = states.iter().map(|state| state.weights.clone()).collect();
        let members: Vec<_> = weights.iter().map(Frozen::residual).collect();
        let error = held_out_error(&members, examples, held_out);
        if error.is_nan() || error >= least_error {
            break;
        }
        least_error = error;
        best = (weights, last);
    }
    ensure!(!best.0.is_empty(), "the models of the task diverged");
    Ok(best)
}

fn initial_state(examples: &Examples, hidden: &[usize], seed: u64, member: u64) -> NetworkState {
    let mut stream = Streams::new("dynamics weights", &[seed]).stream(member);
    let outputs = 2 * examples.targets.cols() + 1;
    let mut weights = Weights::random(examples.logs.pairs.cols(), hidden, outputs, &mut stream);
    // Hidden units start with a deviation of a half, where they are nearly linear, and outputs near 0.
    for (index, layer) in weights.layers.iter_mut().enumerate() {
        let gain = if index < hidden.len() {
            3f32.sqrt() * 0.5
        } else {
            0.1
        };
        for weight in &mut layer.weight {
            *weight *= gain;
        }
    }
    NetworkState::untrained(weights, false)
}

/// The least and the most of each observation, and of the reward.
fn ranges(logs: &Logs) -> (Vec<f32>, Vec<f32>) {
    let mut lows = vec![f32::MAX; logs.obs_width() + 1];
    let mut highs = vec![f32::MIN; logs.obs_width() + 1];
    for row in 0..logs.rows() {
        let reward = [logs.reward[row] as f32];
        for obs in [logs.obs(row), logs.next_obs.row(row)] {
            for (column, &value) in obs.iter().chain(&reward).enumerate() {
                lows[column] = lows[column].min(value);
                highs[column] = highs[column].max(value);
            }
        }
    }
    (lows, highs)
}
