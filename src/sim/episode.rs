//! One episode of a policy in a task.

use anyhow::Result;

use super::compiled::CompiledTask;
use super::gap::no_action;
use super::simulator::{Outcome, Simulator};
use crate::domain::{Env, Episodes, Policy, Rollout};
use crate::nn::Matrix;
use crate::random::Stream;

impl Env for Box<dyn Simulator> {
    fn step(&mut self, episodes: &mut Episodes, actions: &Matrix, _: &mut Stream) -> Result<()> {
        if episodes.ended[0] {
            return Ok(());
        }
        let outcome = Simulator::step(&mut **self, actions.row(0))?;
        for (own, &exact) in episodes.obs.row_mut(0).iter_mut().zip(self.observation()) {
            *own = exact as f32;
        }
        episodes.rewards[0] = outcome.reward;
        episodes.ended[0] = outcome.terminal;
        Ok(())
    }
}

/// Between two steps: it has an observation, and the action that it is about to take.
pub struct Episode<'a> {
    task: &'a CompiledTask,
    policy: &'a dyn Policy,
    rollout: Rollout<'a, Box<dyn Simulator>>,
}

impl<'a> Episode<'a> {
    /// Its start state and all its noise come from `stream`.
    pub fn from_reset(
        task: &'a CompiledTask,
        policy: &'a dyn Policy,
        mut stream: Stream,
    ) -> Result<Self> {
        let mut simulator = task.simulator();
        simulator.reset(&mut stream);
        let obs = Matrix::from_values(1, task.widths.0, &simulator.observation_f32());
        Ok(Self {
            task,
            policy,
            rollout: Rollout::new(simulator, policy, obs, stream)?,
        })
    }

    /// Takes `action` in a saved state, with fresh noise from `stream`. It has no observation until
    /// that step is made.
    pub fn from_state(
        task: &'a CompiledTask,
        policy: &'a dyn Policy,
        state: &[f64],
        action: &[f32],
        mut stream: Stream,
    ) -> Self {
        let mut simulator = task.simulator();
        simulator.restore(state);
        simulator.renew_noise(&mut stream);
        let obs = Matrix::zeros(1, task.widths.0);
        let action = Matrix::from_values(1, action.len(), action);
        Self {
            task,
            policy,
            rollout: Rollout::with_first_actions(simulator, policy, obs, action, stream),
        }
    }

    pub fn obs(&self) -> &[f32] {
        self.rollout.episodes.obs.row(0)
    }

    pub fn action(&self) -> &[f32] {
        self.rollout.actions.values.row(0)
    }

    /// Of the action, unless it is a certain continuous one.
    pub fn log_density(&self) -> Option<f64> {
        self.rollout.actions.log_densities.first().copied()
    }

    pub fn state(&self) -> Vec<f64> {
        self.rollout.env.save()
    }

    pub fn step(&mut self) -> Result<Outcome> {
        if self.task.space.is_discrete() && self.action().iter().all(|&it| it == 0.0) {
            return Err(no_action(self.policy, &self.task.columns, self.obs()));
        }
        self.rollout.step()?;
        Ok(Outcome {
            reward: self.rollout.episodes.rewards[0],
            terminal: self.rollout.episodes.ended[0],
        })
    }
}
