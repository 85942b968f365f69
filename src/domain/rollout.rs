//! A policy acting in an environment. Every episode in the program, but TD3's own, comes from here.

use anyhow::Result;

use super::env::{Env, Episodes};
use super::policy::{Actions, Policy};
use crate::nn::Matrix;
use crate::random::Stream;

/// Between two steps: each episode has an observation, and the action that it is about to take.
pub struct Rollout<'a, E> {
    pub env: E,
    pub episodes: Episodes,
    pub actions: Actions,
    policy: &'a dyn Policy,
    stream: Stream,
}

impl<'a, E: Env> Rollout<'a, E> {
    /// The policy chooses every action, as for V(s).
    pub fn new(env: E, policy: &'a dyn Policy, obs: Matrix, stream: Stream) -> Result<Self> {
        let mut rollout = Self::with_first_actions(env, policy, obs, Matrix::default(), stream);
        rollout.choose_actions()?;
        Ok(rollout)
    }

    /// The policy takes over after the first step, as for Q(s, a).
    pub fn with_first_actions(
        env: E,
        policy: &'a dyn Policy,
        obs: Matrix,
        first_actions: Matrix,
        stream: Stream,
    ) -> Self {
        Self {
            env,
            episodes: Episodes::starting_at(obs),
            actions: Actions {
                values: first_actions,
                ..Actions::default()
            },
            policy,
            stream,
        }
    }

    pub fn step(&mut self) -> Result<()> {
        self.episodes.rewards.fill(0.0);
        self.env
            .step(&mut self.episodes, &self.actions.values, &mut self.stream)?;
        self.choose_actions()
    }

    /// Writes one episode's [observation, action].
    pub fn write_pair(&self, episode: usize, pair: &mut [f32]) {
        let (obs, action) = pair.split_at_mut(self.episodes.obs.cols());
        obs.copy_from_slice(self.episodes.obs.row(episode));
        action.copy_from_slice(self.actions.values.row(episode));
    }

    fn choose_actions(&mut self) -> Result<()> {
        self.policy
            .act(&self.episodes.obs, &mut self.stream, &mut self.actions)
    }
}
