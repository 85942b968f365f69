//! A target policy and its estimators, at the rows of some logs.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;

use super::errors::Divergence;
use super::statistics::mean_of;
use super::support::Unsupported;
use crate::domain::{
    ActionSpace, Distribution, Logs, ObsColumns, Policy, StateIndex, ValueFunction, distribution_at,
};
use crate::nn::Matrix;

/// How much of a finite horizon is over, for a value at a logged row.
#[derive(Clone, Copy)]
pub enum Clock {
    /// As much as in the row's episode.
    Logged,
    /// None of it.
    AtStart,
}

/// One estimator's values at each logged row.
pub struct Predictions {
    /// Q(s, a)
    pub q: Vec<f64>,
    /// V(s), the mean of Q over the target's actions.
    pub v: Vec<f64>,
    /// V(s′) at the last row of each trajectory.
    pub last_v: Vec<f64>,
    pub diverged: bool,
}

/// Logs of whole episodes, with what the target would do at each of their observations.
pub struct TargetPairs<'a> {
    pub logs: &'a Logs,
    pub space: ActionSpace,
    /// At each row's observation.
    pub actions: Distribution,
    pub trajectories: Vec<Range<usize>>,
    /// The observation after each trajectory's last row.
    pub last_obs: Matrix,
    /// At each of those.
    pub last_actions: Distribution,
    /// Its actions that the logs lack, if there are any.
    pub unsupported: Option<Unsupported>,
    /// For messages.
    pub columns: ObsColumns,
}

fn last_rows(trajectories: &[Range<usize>]) -> Vec<usize> {
    trajectories.iter().map(|rows| rows.end - 1).collect()
}

impl<'a> TargetPairs<'a> {
    pub fn new(logs: &'a Logs, policy: &dyn Policy) -> Result<Self> {
        let space = policy.action_space().clone();
        let trajectories = logs.trajectories();
        let last_obs = logs.next_obs.select(&last_rows(&trajectories));
        let actions = distribution_at(policy, &logs.pairs, logs.obs_width())?;
        Ok(Self {
            logs,
            unsupported: Unsupported::find(logs, &actions, &space, |obs| policy.explain_gap(obs)),
            space,
            actions,
            last_actions: distribution_at(policy, &last_obs, logs.obs_width())?,
            trajectories,
            last_obs,
            columns: ObsColumns::default(),
        })
    }

    /// For a discrete target that is known only at next observations. A trajectory's first observation
    /// takes the mean of the rows that lead to the same one. If none does, this is `None`.
    pub fn from_next_actions(
        logs: &'a Logs,
        next_actions: &Matrix,
        space: ActionSpace,
    ) -> Option<Self> {
        let trajectories = logs.trajectories();
        let mut firsts = StateIndex::default();
        let mut first_states = Vec::new();
        for rows in &trajectories {
            first_states.push(firsts.add(logs.obs(rows.start)));
        }
        let mut sums = HashMap::new();
        for row in (0..logs.rows()).filter(|&row| !logs.terminal[row]) {
            if let Some(state) = firsts.find(logs.next_obs.row(row)) {
                let (count, sum) = sums.entry(state).or_insert((0.0, vec![0.0; space.width()]));
                *count += 1.0;
                for (sum, &chance) in sum.iter_mut().zip(next_actions.row(row)) {
                    *sum += f64::from(chance);
                }
            }
        }

        let mut chances = Matrix::zeros(logs.rows(), space.width());
        for (rows, state) in trajectories.iter().zip(first_states) {
            let (count, sum) = sums.get(&state)?;
            for (chance, sum) in chances.row_mut(rows.start).iter_mut().zip(sum) {
                *chance = (sum / count) as f32;
            }
            for row in rows.start + 1..rows.end {
                chances
                    .row_mut(row)
                    .copy_from_slice(next_actions.row(row - 1));
            }
        }
        let actions = Distribution::Categorical(chances);
        let last_rows = last_rows(&trajectories);
        Some(Self {
            logs,
            unsupported: Unsupported::find(logs, &actions, &space, |_| None),
            space,
            actions,
            trajectories,
            last_obs: logs.next_obs.select(&last_rows),
            last_actions: Distribution::Categorical(next_actions.select(&last_rows)),
            columns: ObsColumns::default(),
        })
    }

    /// The trajectories that are known to begin an episode, each with its number among all.
    pub fn episodes(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let numbered = self.trajectories.iter().cloned().enumerate();
        numbered.filter(|(_, rows)| self.logs.step[rows.start] == 0)
    }

    /// The mean [distance](Distribution::distance) of the logged actions from the target's.
    pub fn mean_action_gap(&self) -> f64 {
        let gap = |row| {
            self.actions
                .distance(row, self.logs.action(row), &self.space)
        };
        mean_of((0..self.logs.rows()).map(gap))
    }

    pub fn predict(&self, q: &ValueFunction, divergence: Divergence) -> Predictions {
        self.predict_by(Clock::Logged, q, divergence)
    }

    pub fn predict_by(
        &self,
        clock: Clock,
        q: &ValueFunction,
        divergence: Divergence,
    ) -> Predictions {
        let logs = self.logs;
        let time_since = |row: usize, steps: usize| match clock {
            Clock::Logged => logs.step[row] as usize + steps,
            Clock::AtStart => 0,
        };
        let time = |row: usize| time_since(row, 0);
        let q_values = q.values(&logs.pairs, time);
        let v = q.state_values(&logs.pairs, logs.obs_width(), &self.actions, time);
        let time_after = |trajectory: usize| time_since(self.trajectories[trajectory].end - 1, 1);
        let last_v = q.state_values(
            &self.last_obs,
            logs.obs_width(),
            &self.last_actions,
            time_after,
        );
        Predictions {
            diverged: divergence.shows_in(&q_values) || divergence.shows_in(&v),
            q: q_values,
            v,
            last_v,
        }
    }
}
