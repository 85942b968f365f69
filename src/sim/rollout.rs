//! Episodes under a policy, with or without noise.

use std::f64::consts::{SQRT_2, TAU};

use anyhow::Result;

use super::{Model, Simulator};
use crate::nn::{Bounds, Policy, PolicyBuffers};
use crate::random::Stream;

/// The paper's behaviour policy. With probability `noise` the action is uniform. Otherwise it is the
/// target's, plus Gaussian noise of `noise` times the action bound.
pub struct Behavior<'a> {
    policy: &'a Policy,
    noise: f64,
    stream: Stream,
    buffers: PolicyBuffers,
}

impl<'a> Behavior<'a> {
    pub fn new(policy: &'a Policy, noise: f64, stream: Stream) -> Self {
        Self {
            policy,
            noise,
            stream,
            buffers: PolicyBuffers::default(),
        }
    }

    pub fn act(&mut self, observation: &[f32]) -> Vec<f32> {
        self.act_around(observation).0
    }

    /// An action, and the target's.
    fn act_around(&mut self, observation: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let (bounds, centre) = (
            self.policy.bounds(),
            self.policy
                .act([observation].into_iter(), &mut self.buffers)
                .row(0)
                .to_vec(),
        );
        if self.stream.unit() < self.noise {
            return (
                bounds
                    .iter()
                    .map(|it| self.stream.between(it.low.into(), it.high.into()) as f32)
                    .collect(),
                centre,
            );
        }
        let mut action = centre.clone();
        if self.noise > 0.0 {
            for (value, bounds) in action.iter_mut().zip(bounds) {
                *value = bounds.clip(
                    *value + (self.noise * self.stream.normal()) as f32 * bounds.half_width(),
                );
            }
        }
        (action, centre)
    }

    /// In the sense of [`clipped_normal_log_density`]. Without noise there is no density.
    fn log_density(&self, action: &[f32], centre: &[f32]) -> Option<f64> {
        let bounds = (self.noise > 0.0).then(|| self.policy.bounds())?;
        let normal = libm::log(1.0 - self.noise)
            + clipped_normal_log_density(action, centre, self.noise, bounds);
        let is_inside = action
            .iter()
            .zip(bounds)
            .all(|(value, it)| it.low < *value && *value < it.high);
        let uniform = libm::log(self.noise)
            - bounds
                .iter()
                .map(|it| libm::log(f64::from(it.high - it.low)))
                .sum::<f64>();
        let (larger, smaller) = (normal.max(uniform), normal.min(uniform));
        Some(if is_inside || self.noise == 1.0 {
            larger + libm::log1p(libm::exp(smaller - larger))
        } else {
            normal
        })
    }
}

/// For a Gaussian of `width` times the action bound that is then clipped. Clipping piles mass on the bounds, so a
/// component at a bound counts with that mass, and any other with its density.
pub fn clipped_normal_log_density(
    action: &[f32],
    centre: &[f32],
    width: f64,
    bounds: &[Bounds],
) -> f64 {
    let components = action
        .iter()
        .zip(centre)
        .zip(bounds)
        .map(|((&value, &centre), bounds)| {
            let deviation = width * f64::from(bounds.half_width());
            let z = (f64::from(value) - f64::from(centre)) / deviation;
            match value {
                _ if value >= bounds.high => libm::log(libm::erfc(z / SQRT_2) / 2.0),
                _ if value <= bounds.low => libm::log(libm::erfc(-z / SQRT_2) / 2.0),
                _ => -z * z / 2.0 - libm::log(deviation * TAU.sqrt()),
            }
        });
    components.sum()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transition {
    pub episode: u64,
    pub step: u64,
    pub obs: Vec<f32>,
    pub action: Vec<f32>,
    pub reward: f64,
    pub next_obs: Vec<f32>,
    pub terminal: bool,
    pub truncated: bool,
    pub behavior_logp: Option<f64>,
    /// Empty unless it was logged.
    pub next_action: Vec<f32>,
    /// The simulator's state before the step, or as much as was logged of it.
    pub state: Vec<f64>,
}

/// The transitions of one episode, simulated as they are asked for.
pub struct Episode<'a> {
    number: u64,
    simulator: Simulator,
    behavior: Behavior<'a>,
    step: usize,
    time_limit: usize,
    ended: bool,
}

impl<'a> Episode<'a> {
    /// The start state and all the noise come from `stream`.
    pub fn new(
        model: &Model,
        policy: &'a Policy,
        noise: f64,
        number: u64,
        mut stream: Stream,
    ) -> Self {
        let mut simulator = Simulator::new(model);
        simulator.reset(&mut stream);
        Self {
            number,
            simulator,
            behavior: Behavior::new(policy, noise, stream),
            step: 0,
            time_limit: model.time_limit,
            ended: false,
        }
    }
}

impl Iterator for Episode<'_> {
    type Item = Result<Transition>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        let (state, obs, step) = (
            self.simulator.save(),
            self.simulator.observation_f32(),
            self.step as u64,
        );
        let (action, centre) = self.behavior.act_around(&obs);
        let outcome = self.simulator.step(&action);
        self.step += 1;
        self.ended = self.step == self.time_limit
            || outcome.as_ref().map_or(true, |outcome| outcome.terminal);
        Some(outcome.map(|outcome| Transition {
            behavior_logp: self.behavior.log_density(&action, &centre),
            next_action: Vec::new(),
            episode: self.number,
            step,
            obs,
            action,
            reward: outcome.reward,
            next_obs: self.simulator.observation_f32(),
            terminal: outcome.terminal,
            truncated: self.ended && !outcome.terminal,
            state,
        }))
    }
}
