//! One member of the ensemble as an environment.

use anyhow::Result;

use super::model::Dynamics;
use super::objective::{chance, expected_error, saturate};
use crate::domain::{Env, Episodes};
use crate::nn::Matrix;
use crate::random::Stream;

/// A rollout may leave the logs' range by this many times its width. Holding it to the range would
/// hide that it has left, and not holding it at all would let it overflow.
const LEEWAY: f32 = 0.5;

/// Which of the errors that a model made on held-out rows it draws again in each step.
#[derive(Clone, Copy, PartialEq)]
pub enum Noise {
    None,
    /// The share that is the task's own noise.
    Task,
    AllErrors,
}

pub struct MemberEnv<'a> {
    model: &'a Dynamics,
    member: usize,
    /// For each observation.
    noise_shares: Vec<f32>,
    inputs: Matrix,
    saturated: Matrix,
    linear: Vec<Matrix>,
    layers: Vec<Matrix>,
    other_layers: Vec<Matrix>,
}

impl<'a> MemberEnv<'a> {
    pub fn new(model: &'a Dynamics, member: usize, noise: Noise) -> Self {
        let shares = model
            .calibration
            .noise_shares
            .iter()
            .zip(&model.discrete.is_chance);
        let shares = shares.map(|(&share, &is_chance)| match noise {
            _ if is_chance => 0.0,
            Noise::None => 0.0,
            Noise::Task => share,
            Noise::AllErrors => 1.0,
        });
        Self {
            model,
            member,
            noise_shares: shares.collect(),
            inputs: Matrix::default(),
            saturated: Matrix::default(),
            linear: Vec::new(),
            layers: Vec::new(),
            other_layers: Vec::new(),
        }
    }

    /// Runs the member's network on these steps.
    pub(super) fn predict(&mut self, obs: &Matrix, actions: &Matrix) {
        let width = obs.cols() + actions.cols();
        self.inputs.clear(width);
        self.saturated.clear(width);
        for row in 0..obs.rows() {
            let input = self.inputs.push_row();
            input[..obs.cols()].copy_from_slice(obs.row(row));
            input[obs.cols()..].copy_from_slice(actions.row(row));
            self.model.linear.inputs.apply(input);
            let saturated = self.saturated.push_row();
            saturated.copy_from_slice(input);
            saturate(saturated);
        }
        self.model.members[self.member].forward(&self.saturated, &mut self.layers);
    }

    /// Each episode's [s, a] in the last step, in the logs' standard deviations from their mean.
    pub fn standardised_inputs(&self) -> &Matrix {
        &self.inputs
    }

    /// For each episode, how far the last step was from what the next member would have made of it,
    /// as a share of the spread of the logs. It costs as much as a step.
    pub fn disagreements(&mut self) -> Vec<f64> {
        let model = self.model;
        let other = &model.members[(self.member + 1) % model.members()];
        let others = other.forward(&self.saturated, &mut self.other_layers);
        let outputs = &self.layers[self.layers.len() - 1];
        let scales = model
            .linear
            .units
            .iter()
            .zip(&model.linear.spreads)
            .enumerate();
        let varying = scales.filter(|(_, (unit, _))| **unit > 0.0);
        let factors: Vec<_> = varying
            .map(|(column, (unit, spread))| (column, unit / spread))
            .collect();
        let mut disagreements = Vec::new();
        for episode in 0..outputs.rows() {
            let gap =
                |column: usize| (outputs.row(episode)[column] - others.row(episode)[column]).abs();
            let sum: f32 = factors
                .iter()
                .map(|&(column, factor)| factor * gap(column))
                .sum();
            disagreements.push(f64::from(sum) / factors.len().max(1) as f64);
        }
        disagreements
    }
}

impl Env for MemberEnv<'_> {
    fn step(
        &mut self,
        episodes: &mut Episodes,
        actions: &Matrix,
        stream: &mut Stream,
    ) -> Result<()> {
        self.predict(&episodes.obs, actions);
        let model = self.model;
        let outputs = &self.layers[self.layers.len() - 1];
        let linear = model.linear_layer.forward(&self.inputs, &mut self.linear);
        let units = &model.linear.units;
        let reward = units.len() - 1;
        let errors = &model.calibration.errors;
        let within_reach = |column: usize, value: f32| {
            let leeway = LEEWAY * (model.highs[column] - model.lows[column]);
            value.clamp(model.lows[column] - leeway, model.highs[column] + leeway)
        };
        for episode in 0..outputs.rows() {
            // Drawn for ended episodes too, so that all policies meet the same luck.
            let noise = errors.row(stream.below(errors.rows()));
            let luck = stream.unit() as f32;
            if episodes.ended[episode] {
                for _ in 0..model.discrete.draws() {
                    stream.unit();
                }
                continue;
            }
            let (guesses, sizes) = outputs.row(episode).split_at(units.len());
            let linear = linear.row(episode);
            let obs = episodes.obs.row_mut(episode);
            for column in 0..reward {
                let noise =
                    self.noise_shares[column] * noise[column] * expected_error(sizes[column]);
                let change = linear[column] + units[column] * (guesses[column] + noise);
                obs[column] = within_reach(column, obs[column] + change);
            }
            model.discrete.settle(obs, stream);
            let earned = linear[reward] + units[reward] * guesses[reward];
            episodes.rewards[episode] = within_reach(reward, earned).into();
            let hazard = model
                .logit_offset
                .map_or(0.0, |offset| chance(sizes[units.len()] + offset));
            episodes.ended[episode] =
                luck < hazard || model.thresholds.iter().any(|it| it.is_passed(obs));
        }
        Ok(())
    }
}
