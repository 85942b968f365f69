//! How right the models are on held-out rows, over one step and many.

use std::ops::Range;

use anyhow::Result;

use super::env::{MemberEnv, Noise};
use super::model::{Calibration, Dynamics};
use super::objective::{Examples, chance, expected_error, saturate};
use crate::domain::{Env, Episodes, Logs};
use crate::evaluation::statistics::{margin_of_mean, mean, mean_of};
use crate::nn::{Frozen, Matrix};
use crate::random::Streams;

/// On deterministic tasks, members differ from their mean by more than this share of its error.
const LEAST_DISAGREEMENT: f32 = 0.18;
const MOST_STORED_ERRORS: usize = 2048;
const REPORTED_STEPS: [usize; 6] = [1, 2, 5, 10, 20, 50];

/// The errors after replaying so many logged actions, as shares of each column's spread in the logs.
pub struct Accuracy {
    pub steps: usize,
    pub replays: usize,
    pub obs_error: f64,
    /// That of guessing that nothing changes.
    pub standstill_error: f64,
    /// Of the mean reward over those steps.
    pub reward_error: f64,
}

fn outputs_on(member: &Frozen, examples: &Examples, rows: &[usize]) -> Matrix {
    let mut inputs = examples
        .linear
        .inputs
        .applied_to(examples.logs.pairs.select(rows));
    for row in 0..inputs.rows() {
        saturate(inputs.row_mut(row));
    }
    std::mem::take(member.forward(&inputs, &mut Vec::new()))
}

/// The mean absolute error of the members' outcomes, in the networks' units, and the Brier score
/// of their terminals.
pub(super) fn held_out_error(members: &[Frozen], examples: &Examples, rows: &[usize]) -> f64 {
    let width = examples.targets.cols();
    let mut errors = Vec::new();
    for member in members {
        let outputs = outputs_on(member, examples, rows);
        for (index, &row) in rows.iter().enumerate() {
            let output = outputs.row(index);
            let error =
                |column: usize| f64::from(output[column] - examples.targets.row(row)[column]);
            let ends = examples.ends_by_chance[row];
            let mut sum = error(width - 1) * error(width - 1);
            if !ends {
                sum += (0..width - 1)
                    .map(|column| error(column).abs())
                    .sum::<f64>();
            }
            if let Some(offset) = examples.logit_offset() {
                let miss = chance(output[2 * width] + offset) - f32::from(ends);
                sum += f64::from(miss * miss);
            }
            errors.push(sum / width as f64);
        }
    }
    mean(&errors)
}

/// Tells the task's noise from the models' error, on rows whose next observation is known.
pub(super) fn calibrate(members: &[Frozen], examples: &Examples, rows: &[usize]) -> Calibration {
    let width = examples.targets.cols();
    let outputs: Vec<_> = members
        .iter()
        .map(|member| outputs_on(member, examples, rows))
        .collect();
    let mut errors = Matrix::default();
    errors.clear(width - 1);
    let mut error_sums = vec![0.0; width - 1];
    let mut spread_sums = vec![0.0; width - 1];
    let mut scaled = vec![0.0; width - 1];
    for (index, &row) in rows.iter().enumerate() {
        let across_members = |value: &dyn Fn(&[f32]) -> f32| {
            mean_of(outputs.iter().map(|it| f64::from(value(it.row(index))))) as f32
        };
        for column in 0..width - 1 {
            let guess = across_members(&|output| output[column]);
            let error = examples.targets.row(row)[column] - guess;
            error_sums[column] += error.abs();
            spread_sums[column] += across_members(&|output| (output[column] - guess).abs());
            scaled[column] =
                error / across_members(&|output| expected_error(output[width + column]));
        }
        if index.is_multiple_of(rows.len().div_ceil(MOST_STORED_ERRORS)) {
            errors.push_row().copy_from_slice(&scaled);
        }
    }
    if errors.rows() == 0 {
        errors.push_row().fill(0.0);
    }
    // A few draws have a mean of their own by chance, which would push every rollout the same way.
    // So only as much of the mean is kept as stands out from that.
    for column in 0..width - 1 {
        let values: Vec<_> = (0..errors.rows())
            .map(|row| f64::from(errors.row(row)[column]))
            .collect();
        let margin = margin_of_mean(&values).unwrap_or(f64::INFINITY);
        if mean(&values).abs() < 1.5 * margin {
            for row in 0..errors.rows() {
                errors.row_mut(row)[column] -= mean(&values) as f32;
            }
        }
    }
    let noise_share = |(spread, error): (&f32, &f32)| {
        let explained = spread / (LEAST_DISAGREEMENT * error);
        if explained < 1.0 {
            (1.0 - explained * explained).sqrt()
        } else {
            0.0
        }
    };
    Calibration {
        noise_shares: spread_sums
            .iter()
            .zip(&error_sums)
            .map(noise_share)
            .collect(),
        errors,
        ..Calibration::default()
    }
}

/// The members' mean disagreement on these rows.
pub(super) fn disagreement_on(model: &Dynamics, logs: &Logs, rows: &[usize]) -> f64 {
    let (obs, actions) = logs.obs_and_actions(rows);
    let mut disagreements = Vec::new();
    for member in 0..model.members() {
        let mut env = MemberEnv::new(model, member, Noise::None);
        env.predict(&obs, &actions);
        disagreements.extend(env.disagreements());
    }
    mean(&disagreements).max(1e-12)
}

/// Replays the logged actions of held-out pieces in each member, without noise.
pub(super) fn replay(
    model: &Dynamics,
    logs: &Logs,
    pieces: &[Range<usize>],
) -> Result<Vec<Accuracy>> {
    let mut accuracies = Vec::new();
    for steps in REPORTED_STEPS {
        let mut firsts = Vec::new();
        for piece in pieces {
            let end = piece.end - usize::from(logs.terminal[piece.end - 1]);
            firsts.extend(
                (piece.start..end)
                    .step_by(steps)
                    .filter(|first| first + steps <= end),
            );
        }
        if !firsts.is_empty() {
            accuracies.push(replay_from(model, logs, &firsts, steps)?);
        }
    }
    Ok(accuracies)
}

fn replay_from(model: &Dynamics, logs: &Logs, firsts: &[usize], steps: usize) -> Result<Accuracy> {
    let (spreads, reward_spread) = model.linear.spreads.split_at(logs.obs_width());
    let distance = |first: &[f32], second: &[f32]| {
        let varying = (0..spreads.len()).filter(|&column| spreads[column] > 0.0);
        let shares: Vec<_> = varying
            .map(|it| f64::from((first[it] - second[it]).abs() / spreads[it]))
            .collect();
        if shares.is_empty() {
            0.0
        } else {
            mean(&shares)
        }
    };
    let mut obs_errors = Vec::new();
    let mut standstill_errors = Vec::new();
    let mut reward_errors = Vec::new();
    for member in 0..model.members() {
        let mut env = MemberEnv::new(model, member, Noise::None);
        let mut episodes = Episodes::starting_at(logs.obs_and_actions(firsts).0);
        let mut stream = Streams::new("replay", &[]).stream(0);
        let mut surplus = vec![0.0; firsts.len()];
        for step in 0..steps {
            let rows: Vec<_> = firsts.iter().map(|first| first + step).collect();
            env.step(&mut episodes, &logs.obs_and_actions(&rows).1, &mut stream)?;
            // The logs went on, so the replay does too.
            episodes.ended.fill(false);
            for (index, &row) in rows.iter().enumerate() {
                surplus[index] += episodes.rewards[index] - logs.reward[row];
            }
        }
        for (index, &first) in firsts.iter().enumerate() {
            let reached = logs.next_obs.row(first + steps - 1);
            obs_errors.push(distance(episodes.obs.row(index), reached));
            standstill_errors.push(distance(logs.obs(first), reached));
            reward_errors.push(match reward_spread[0] {
                0.0 => 0.0,
                spread => surplus[index].abs() / (steps as f64 * f64::from(spread)),
            });
        }
    }
    Ok(Accuracy {
        steps,
        replays: firsts.len(),
        obs_error: mean(&obs_errors),
        standstill_error: mean(&standstill_errors),
        reward_error: mean(&reward_errors),
    })
}
