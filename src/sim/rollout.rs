//! Episodes under a policy, with or without noise.

use anyhow::Result;

use super::{Model, Simulator};
use crate::nn::{Policy, PolicyBuffers};
use crate::random::Stream;

/// Steps after which an episode is cut. The cut is no terminal: values bootstrap through it.
pub const TIME_LIMIT: usize = 1000;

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
        Self { policy, noise, stream, buffers: PolicyBuffers::default() }
    }

    pub fn act(&mut self, observation: &[f32]) -> Vec<f32> {
        let bounds = self.policy.bounds();
        if self.stream.unit() < self.noise {
            return bounds.iter().map(|it| self.stream.between(it.low.into(), it.high.into()) as f32).collect();
        }
        let mut action = self.policy.act([observation].into_iter(), &mut self.buffers).row(0).to_vec();
        if self.noise > 0.0 {
            for (value, bounds) in action.iter_mut().zip(bounds) {
                *value = bounds.clip(*value + (self.noise * self.stream.normal()) as f32 * bounds.half_width());
            }
        }
        action
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transition {
    pub episode: u64,
    pub step: u64,
    pub obs: Vec<f32>,
    pub action: Vec<f32>,
    pub reward: f64,
    pub next_obs: Vec<f32>,
    pub terminal: bool,
    pub truncated: bool,
    /// The simulator's state before the step.
    pub state: Vec<f64>,
}

/// The transitions of one episode, simulated as they are asked for.
pub struct Episode<'a> {
    number: u64,
    simulator: Simulator,
    behavior: Behavior<'a>,
    step: usize,
    ended: bool,
}

impl<'a> Episode<'a> {
    /// The start state and all the noise come from `stream`.
    pub fn new(model: &Model, policy: &'a Policy, noise: f64, number: u64, mut stream: Stream) -> Self {
        let mut simulator = Simulator::new(model);
        simulator.reset(&mut stream);
        Self { number, simulator, behavior: Behavior::new(policy, noise, stream), step: 0, ended: false }
    }
}

impl Iterator for Episode<'_> {
    type Item = Result<Transition>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        let (state, obs, step) = (self.simulator.save(), self.simulator.observation_f32(), self.step as u64);
        let action = self.behavior.act(&obs);
        let outcome = self.simulator.step(&action);
        self.step += 1;
        self.ended = self.step == TIME_LIMIT || outcome.as_ref().map_or(true, |outcome| outcome.terminal);
        Some(outcome.map(|outcome| Transition {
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
