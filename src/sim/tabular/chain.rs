//! A policy's exact values in a tabular task, by dynamic programming: Vₙ = r + γ P Vₙ₋₁, from V₀ = 0.
//!
//! This is what estimates are graded against, so it shares no code with any estimator.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Result, ensure};

use super::behavior::chances_by_state;
use super::task::TabularTask;
use crate::domain::{Discounting, Policy};
use crate::sim::gap::no_action;

/// Values have settled once further steps can add no more than this share of the largest.
const SETTLED: f64 = 1e-15;
/// The most steps that may stand for an infinite horizon.
const MOST_STEPS: usize = 50_000_000;
/// A policy's chances are float32, and what they lack of 1 beyond this is a gap.
const ROUNDING: f64 = 1e-4;

/// A task under a policy. States that the policy does not reach are worth 0.
pub struct Chain {
    /// The expected reward of a step from each state.
    rewards: Vec<f64>,
    /// For each state, the states that the episode can go on in, with their chances.
    successors: Vec<Vec<(usize, f64)>>,
    can_end: Vec<bool>,
}

impl Chain {
    /// The policy must have actions in all the states that it can reach within `steps` from `first_states`.
    pub fn new(
        task: &TabularTask,
        policy: &dyn Policy,
        first_states: impl Iterator<Item = usize>,
        steps: Option<usize>,
    ) -> Result<Self> {
        let count = task.states.len();
        let chances = chances_by_state(task, policy)?;
        let mut chain = Self {
            rewards: vec![0.0; count],
            successors: vec![Vec::new(); count],
            can_end: vec![false; count],
        };
        let mut is_seen = vec![false; count];
        let mut is_new = |state: &usize| !std::mem::replace(&mut is_seen[*state], true);
        let first_states = first_states.filter(&mut is_new);
        let mut queue: VecDeque<_> = first_states.map(|state| (state, 0)).collect();
        while let Some((state, time)) = queue.pop_front() {
            if Some(time) == steps {
                break;
            }
            let row: Vec<f64> = chances.row(state).iter().map(|&it| it.into()).collect();
            let sum: f64 = row.iter().sum();
            if sum.is_nan() || sum < 1.0 - ROUNDING {
                return Err(no_action(policy, &task.obs_columns(), &[state as f32]));
            }
            chain.add_state(task, state, row.iter().map(|chance| chance / sum))?;
            let next_states = chain.successors[state].iter().map(|(next, _)| *next);
            queue.extend(next_states.filter(&mut is_new).map(|next| (next, time + 1)));
        }
        Ok(chain)
    }

    /// From the task's own start states.
    pub fn from_start(
        task: &TabularTask,
        policy: &dyn Policy,
        steps: Option<usize>,
    ) -> Result<Self> {
        let first_states = (0..task.states.len()).filter(|&state| task.start[state] > 0.0);
        Self::new(task, policy, first_states, steps)
    }

    fn add_state(
        &mut self,
        task: &TabularTask,
        state: usize,
        chances: impl Iterator<Item = f64>,
    ) -> Result<()> {
        let mut successors = BTreeMap::new();
        for (action, chance) in chances.enumerate().filter(|(_, chance)| *chance > 0.0) {
            for branch in task.required_branches(state, action)? {
                self.rewards[state] += chance * branch.chance * branch.reward;
                if branch.terminal {
                    self.can_end[state] = true;
                } else {
                    *successors.entry(branch.next).or_insert(0.0) += chance * branch.chance;
                }
            }
        }
        self.successors[state] = successors.into_iter().collect();
        Ok(())
    }

    /// The same with a reward of 1 at each step, so that its values are the lengths of episodes.
    pub fn counting_steps(mut self) -> Self {
        self.rewards.fill(1.0);
        self
    }

    /// Whether each state can lead to one of those that are marked.
    fn leading_to(&self, mut is_marked: Vec<bool>) -> Vec<bool> {
        let mut predecessors = vec![Vec::new(); is_marked.len()];
        for (state, successors) in self.successors.iter().enumerate() {
            for &(next, _) in successors {
                predecessors[next].push(state);
            }
        }
        let mut pending: Vec<_> = (0..is_marked.len()).filter(|&it| is_marked[it]).collect();
        while let Some(state) = pending.pop() {
            for &before in &predecessors[state] {
                if !std::mem::replace(&mut is_marked[before], true) {
                    pending.push(before);
                }
            }
        }
        is_marked
    }

    fn can_earn(&self) -> Vec<bool> {
        self.leading_to(self.rewards.iter().map(|&reward| reward != 0.0).collect())
    }

    /// Whether values have a limit as the horizon grows. Without a discount, rewards must surely stop.
    pub fn has_limit(&self, gamma: f64) -> bool {
        let states = self.can_earn().into_iter().zip(&self.can_end);
        let can_stop = states.map(|(can_earn, &can_end)| can_end || !can_earn);
        gamma < 1.0 || !self.leading_to(can_stop.collect()).contains(&false)
    }

    /// Hands `visit` V₁, V₂, …, up to so many steps or until they have settled. Returns the last, and
    /// whether it has settled.
    pub fn sweep(
        &self,
        gamma: f64,
        steps: usize,
        mut visit: impl FnMut(&[f64]) -> Result<()>,
    ) -> Result<(Vec<f64>, bool)> {
        let mut values = vec![0.0; self.rewards.len()];
        // γⁿ times the chance that rewards can still come after n steps, which bounds what Vₙ leaves out.
        let mut left_out: Vec<_> = self.can_earn().into_iter().map(f64::from).collect();
        let mut is_settled = false;
        for _ in 0..steps {
            left_out = self.discounted_means(gamma, &left_out);
            values = self.discounted_means(gamma, &values);
            for (value, reward) in values.iter_mut().zip(&self.rewards) {
                *value += reward;
            }
            visit(&values)?;
            is_settled = left_out.iter().all(|&share| share <= SETTLED);
            if is_settled {
                break;
            }
        }
        ensure!(
            values.iter().all(|value| value.is_finite()),
            "the task's values are too large for a float: scale its rewards down"
        );
        Ok((values, is_settled))
    }

    /// γ P times a function of the state.
    fn discounted_means(&self, gamma: f64, later: &[f64]) -> Vec<f64> {
        let mut means = Vec::with_capacity(later.len());
        for successors in &self.successors {
            let terms = successors
                .iter()
                .map(|&(next, chance)| chance * later[next]);
            means.push(gamma * terms.sum::<f64>());
        }
        means
    }

    /// V of each state.
    pub fn values(
        &self,
        quantity: Discounting,
        pause: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<f64>> {
        if let Some(steps) = quantity.horizon.steps() {
            return Ok(self.sweep(quantity.gamma, steps, |_| pause())?.0);
        }
        ensure!(
            self.has_limit(quantity.gamma),
            "this policy can earn rewards for ever, so without a discount it has no value: add `horizon: N`, or \
             lower `gamma`"
        );
        let (values, is_settled) = self.sweep(quantity.gamma, MOST_STEPS, |_| pause())?;
        ensure!(
            is_settled,
            "its values have not settled after {MOST_STEPS} steps: add `horizon: N`, or lower `gamma`"
        );
        Ok(values)
    }
}
