//! Puts a tabular task together, and checks it.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::task::{Branch, TabularTask, describe_pair};
use crate::domain::ActionLabels;

const MOST_STATES: usize = 100_000;
const MOST_ACTIONS: usize = 1000;
const MOST_PAIRS: usize = 2_000_000;
const MOST_BRANCHES: usize = 20_000_000;
/// How far from 1 chances may add up, as they do once saved as float32 or with a few digits.
const ROUNDING: f64 = 1e-5;

pub struct Draft {
    pub states: Vec<String>,
    pub actions: Vec<String>,
    /// By state, and then by action.
    branches: Vec<Vec<Branch>>,
    branch_count: usize,
}

impl Draft {
    fn check_size(states: usize, actions: usize) -> Result<()> {
        ensure!(
            (1..=MOST_STATES).contains(&states)
                && (1..=MOST_ACTIONS).contains(&actions)
                && states * actions <= MOST_PAIRS,
            "a tabular task has 1 to {MOST_STATES} states, 1 to {MOST_ACTIONS} actions and at most {MOST_PAIRS} \
             pairs of them, but this has {states} states and {actions} actions"
        );
        Ok(())
    }

    pub fn new(states: Vec<String>, actions: Vec<String>) -> Result<Self> {
        Self::check_size(states.len(), actions.len())?;
        Ok(Self {
            branches: vec![Vec::new(); states.len() * actions.len()],
            branch_count: 0,
            states,
            actions,
        })
    }

    fn describe(&self, state: usize, action: usize) -> String {
        describe_pair(&self.states[state], &self.actions[action])
    }

    pub fn add(&mut self, state: usize, action: usize, branch: Branch) -> Result<()> {
        if branch.chance == 0.0 {
            return Ok(());
        }
        ensure!(
            branch.chance > 0.0 && branch.reward.is_finite(),
            "{} has an outcome with the chance {} and the reward {}",
            self.describe(state, action),
            branch.chance,
            branch.reward
        );
        self.branch_count += 1;
        ensure!(
            self.branch_count <= MOST_BRANCHES,
            "a tabular task has at most {MOST_BRANCHES} transitions with a chance above 0"
        );
        self.branches[state * self.actions.len() + action].push(branch);
        Ok(())
    }

    fn branches_of(&self, state: usize) -> impl Iterator<Item = &Branch> {
        let actions = self.actions.len();
        self.branches[state * actions..][..actions].iter().flatten()
    }

    pub fn has_actions(&self, state: usize) -> bool {
        self.branches_of(state).next().is_some()
    }

    /// Has episodes end as they reach this state.
    pub fn end_at(&mut self, state: usize) {
        let actions = self.actions.len();
        self.branches[state * actions..][..actions].fill(Vec::new());
    }

    /// For a file that marks no terminals. It writes an end as a state that keeps to itself without
    /// reward, or as one that leads only to such states. Ending there changes no value.
    pub fn end_at_absorbing_states(&mut self, start: &[f64]) {
        let leads_only_to = |state: usize, is_end: &dyn Fn(usize) -> bool| {
            let mut branches = self.branches_of(state);
            start[state] == 0.0 && branches.all(|it| it.reward == 0.0 && is_end(it.next))
        };
        let states = 0..self.states.len();
        let absorbs: Vec<_> = states
            .clone()
            .map(|state| leads_only_to(state, &|next| next == state))
            .collect();
        let ends: Vec<_> = states
            .filter(|&state| leads_only_to(state, &|next| absorbs[next]))
            .collect();
        for state in ends {
            self.end_at(state);
        }
    }

    /// An episode also ends as it reaches a state without actions.
    pub fn finish(mut self, start: &[f64], time_limit: usize) -> Result<TabularTask> {
        let start = self.checked_start(start)?;
        let is_end: Vec<_> = (0..self.states.len())
            .map(|state| !self.has_actions(state))
            .collect();
        let mut lists = Vec::new();
        let mut known_lists = HashMap::new();
        let mut list_of_pair = Vec::new();
        for (pair, mut branches) in std::mem::take(&mut self.branches).into_iter().enumerate() {
            let sum: f64 = branches.iter().map(|branch| branch.chance).sum();
            ensure!(
                branches.is_empty() || (sum - 1.0).abs() <= ROUNDING,
                "the chances of what follows {} add up to {sum}, and not to 1",
                self.describe(pair / self.actions.len(), pair % self.actions.len())
            );
            for branch in &mut branches {
                branch.chance /= sum;
                branch.terminal |= is_end[branch.next];
            }
            // The order of a file's rows must not change the episodes that a seed gives.
            branches.sort_by_key(bits);
            let key: Vec<_> = branches.iter().map(bits).collect();
            list_of_pair.push(*known_lists.entry(key).or_insert_with(|| {
                lists.push(branches);
                lists.len() as u32 - 1
            }));
        }
        Ok(TabularTask {
            states: self.states,
            actions: ActionLabels(self.actions),
            time_limit,
            start,
            lists,
            list_of_pair,
        })
    }

    fn checked_start(&self, start: &[f64]) -> Result<Vec<f64>> {
        for (state, &chance) in start.iter().enumerate() {
            let name = &self.states[state];
            ensure!(
                chance >= 0.0,
                "the chance of starting in the state `{name}` is {chance}"
            );
            ensure!(
                chance == 0.0 || self.has_actions(state),
                "episodes can start in the state `{name}`, which is terminal"
            );
        }
        let sum: f64 = start.iter().sum();
        ensure!(
            (sum - 1.0).abs() <= ROUNDING,
            "the chances of the start states add up to {sum}, and not to 1"
        );
        Ok(start.iter().map(|chance| chance / sum).collect())
    }
}

fn bits(branch: &Branch) -> (usize, u64, bool, u64) {
    let reward = branch.reward.to_bits();
    (
        branch.next,
        reward,
        branch.terminal,
        branch.chance.to_bits(),
    )
}
