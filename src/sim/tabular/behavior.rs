//! A policy in a tabular task, which is asked once about each state.

use anyhow::Result;

use super::task::TabularTask;
use crate::domain::{ActionSpace, Actions, Distribution, Gap, Policy, distribution_at};
use crate::nn::Matrix;
use crate::random::Stream;

/// The chance of each action in each state.
pub(super) fn chances_by_state(task: &TabularTask, policy: &dyn Policy) -> Result<Matrix> {
    let states: Vec<_> = (0..task.states.len()).map(|state| state as f32).collect();
    let obs = Matrix::from_values(states.len(), 1, &states);
    Ok(distribution_at(policy, &obs, 1)?.parameters().clone())
}

/// With probability `noise` the action is uniform among those that the state has. Otherwise it is the target's.
pub struct TabularBehavior<'a> {
    target: &'a dyn Policy,
    chances: Matrix,
}

impl<'a> TabularBehavior<'a> {
    pub fn new(task: &TabularTask, target: &'a dyn Policy, noise: f64) -> Result<Self> {
        let mut chances = chances_by_state(task, target)?;
        for state in 0..chances.rows() {
            let row = chances.row_mut(state);
            for chance in row.iter_mut() {
                *chance *= (1.0 - noise) as f32;
            }
            let actions = task.actions_of(state);
            for &action in &actions {
                row[action] += (noise / actions.len() as f64) as f32;
            }
        }
        Ok(Self { target, chances })
    }
}

impl Policy for TabularBehavior<'_> {
    fn action_space(&self) -> &ActionSpace {
        self.target.action_space()
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        actions.draw_from(&self.distribution(obs)?, stream);
        Ok(())
    }

    fn distribution(&self, obs: &Matrix) -> Result<Distribution> {
        let states: Vec<_> = (0..obs.rows())
            .map(|row| obs.row(row)[0] as usize)
            .collect();
        Ok(Distribution::Categorical(self.chances.select(&states)))
    }

    fn explain_gap(&self, obs: &[f32]) -> Option<Gap> {
        self.target.explain_gap(obs)
    }
}
