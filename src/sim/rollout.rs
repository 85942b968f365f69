//! The simulator as an environment of one episode.

use anyhow::Result;

use super::mujoco_task::MujocoTask;
use super::simulator::Simulator;
use crate::domain::{Env, Episodes, Policy, Rollout};
use crate::nn::Matrix;
use crate::random::Stream;

impl Env for Simulator {
    fn step(&mut self, episodes: &mut Episodes, actions: &Matrix, _: &mut Stream) -> Result<()> {
        if episodes.ended[0] {
            return Ok(());
        }
        let outcome = Simulator::step(self, actions.row(0))?;
        for (own, &exact) in episodes.obs.row_mut(0).iter_mut().zip(self.observation()) {
            *own = exact as f32;
        }
        episodes.rewards[0] = outcome.reward;
        episodes.ended[0] = outcome.terminal;
        Ok(())
    }
}

/// A new episode. Its start state and all its noise come from `stream`.
pub fn rollout_from_reset<'a>(
    task: &MujocoTask,
    policy: &'a dyn Policy,
    mut stream: Stream,
) -> Result<Rollout<'a, Simulator>> {
    let mut simulator = Simulator::new(task);
    simulator.reset(&mut stream);
    let obs = Matrix::from_values(1, task.widths.0, &simulator.observation_f32());
    Rollout::new(simulator, policy, obs, stream)
}

/// An episode that takes `action` in a saved state. It has no observation until that step is made.
pub fn rollout_from_state<'a>(
    task: &MujocoTask,
    policy: &'a dyn Policy,
    state: &[f64],
    action: &[f32],
    stream: Stream,
) -> Rollout<'a, Simulator> {
    let mut simulator = Simulator::new(task);
    simulator.restore(state);
    let obs = Matrix::zeros(1, task.widths.0);
    let action = Matrix::from_values(1, action.len(), action);
    Rollout::with_first_actions(simulator, policy, obs, action, stream)
}
