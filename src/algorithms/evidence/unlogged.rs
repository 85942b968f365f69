//! A discrete policy that takes actions which no row shows.

use anyhow::Result;

use crate::domain::{ActionSpace, Actions, Distribution, Gap, Logs, Policy};
use crate::nn::Matrix;
use crate::random::Stream;

/// Chances in f32 add up to 1 no better than this.
const ROUNDING: f32 = 1e-5;

/// The policy, with its chance of such actions spread evenly over the logged ones. No model can say
/// what they do, so this gives a guess, and `chances_of_unlogged` says how much of one.
pub struct WithinLogs<'a> {
    policy: &'a dyn Policy,
    /// Empty if actions are continuous.
    is_logged: Vec<bool>,
}

impl<'a> WithinLogs<'a> {
    pub fn new(policy: &'a dyn Policy, logs: &Logs) -> Self {
        let count = policy
            .action_space()
            .labels
            .as_ref()
            .map_or(0, |labels| labels.0.len());
        let is_logged = |action: usize| (0..logs.rows()).any(|row| logs.action(row)[action] == 1.0);
        Self {
            policy,
            is_logged: (0..count).map(is_logged).collect(),
        }
    }

    fn unlogged(&self, chances: &[f32]) -> f32 {
        let logged = chances
            .iter()
            .zip(&self.is_logged)
            .filter(|(_, is_logged)| **is_logged);
        let unlogged = 1.0 - logged.map(|(chance, _)| chance).sum::<f32>();
        if unlogged > ROUNDING { unlogged } else { 0.0 }
    }

    /// For each row of `obs`.
    pub fn chances_of_unlogged(&self, obs: &Matrix) -> Result<Vec<f64>> {
        if self.is_logged.is_empty() {
            return Ok(vec![0.0; obs.rows()]);
        }
        let actions = self.policy.distribution(obs)?;
        Ok((0..obs.rows())
            .map(|row| self.unlogged(actions.parameters().row(row)).into())
            .collect())
    }

    /// What it does at this observation that the logs lack.
    pub fn gap_at(&self, obs: &[f32]) -> Result<Option<Gap>> {
        let actions = self
            .policy
            .distribution(&Matrix::from_values(1, obs.len(), obs))?;
        let chances = actions.parameters().row(0);
        let is_taken = |action: &usize| !self.is_logged[*action] && chances[*action] > ROUNDING;
        let label = (0..self.is_logged.len())
            .find(is_taken)
            .zip(self.action_space().labels.as_ref());
        let gap = label.map(|(action, labels)| Gap::UnknownAction(labels.0[action].clone()));
        Ok(gap.or_else(|| self.policy.explain_gap(obs)))
    }
}

impl Policy for WithinLogs<'_> {
    fn action_space(&self) -> &ActionSpace {
        self.policy.action_space()
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        if self.is_logged.is_empty() {
            return self.policy.act(obs, stream, actions);
        }
        actions.draw_from(&self.distribution(obs)?, stream);
        Ok(())
    }

    fn distribution(&self, obs: &Matrix) -> Result<Distribution> {
        let mut actions = self.policy.distribution(obs)?;
        if let Distribution::Categorical(chances) = &mut actions {
            let logged = self.is_logged.iter().filter(|&&it| it).count() as f32;
            for row in 0..chances.rows() {
                let spare = self.unlogged(chances.row(row)) / logged;
                for (chance, &is_logged) in chances.row_mut(row).iter_mut().zip(&self.is_logged) {
                    *chance = if is_logged { *chance + spare } else { 0.0 };
                }
            }
        }
        Ok(actions)
    }

    fn guess_error(&self) -> f64 {
        self.policy.guess_error()
    }
}
