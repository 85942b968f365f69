//! A tabular MDP as a task. States and actions are numbered by their places in its lists.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::domain::{ActionLabels, ActionSpace, ObsColumn, ObsColumns};

/// One way that an action can turn out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Packed", into = "Packed")]
pub struct Branch {
    pub next: usize,
    pub chance: f64,
    pub reward: f64,
    pub terminal: bool,
}

/// A stored branch does not repeat the names of its fields.
type Packed = (usize, f64, f64, bool);

impl From<Branch> for Packed {
    fn from(branch: Branch) -> Self {
        (branch.next, branch.chance, branch.reward, branch.terminal)
    }
}

impl From<Packed> for Branch {
    fn from((next, chance, reward, terminal): Packed) -> Self {
        Self {
            next,
            chance,
            reward,
            terminal,
        }
    }
}

/// As a message shows it.
pub(super) fn describe_pair(state: &str, action: &str) -> String {
    format!("the action `{action}` in the state `{state}`")
}

/// It comes from a [`Draft`](super::Draft), which checks it.
#[derive(Serialize, Deserialize)]
pub struct TabularTask {
    pub states: Vec<String>,
    pub actions: ActionLabels,
    pub time_limit: usize,
    /// The chance that an episode begins in each state.
    pub start: Vec<f64>,
    /// Only branches with a chance are listed, and pairs with equal branches share a list.
    pub(super) lists: Vec<Vec<Branch>>,
    /// By state, and then by action. The list is empty for an action that the state does not have.
    pub(super) list_of_pair: Vec<u32>,
}

impl TabularTask {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it holds only lists, text and numbers")
    }

    /// Only for what `to_bytes` gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(serde_json::from_slice(bytes)?)
    }

    pub fn action_space(&self) -> ActionSpace {
        ActionSpace::discrete(self.actions.clone())
    }

    pub fn obs_columns(&self) -> ObsColumns {
        ObsColumns(vec![ObsColumn {
            name: "state".into(),
            categories: self.states.clone(),
        }])
    }

    pub fn branches(&self, state: usize, action: usize) -> &[Branch] {
        &self.lists[self.list_of_pair[state * self.actions.0.len() + action] as usize]
    }

    /// The branches of an action that is about to be taken.
    pub fn required_branches(&self, state: usize, action: usize) -> Result<&[Branch]> {
        let branches = self.branches(state, action);
        ensure!(
            !branches.is_empty(),
            "the action `{}` is taken in the state `{}`, which does not have it",
            self.actions.0[action],
            self.states[state]
        );
        Ok(branches)
    }

    /// Those that the state has.
    pub fn actions_of(&self, state: usize) -> Vec<usize> {
        let all = 0..self.actions.0.len();
        all.filter(|&action| !self.branches(state, action).is_empty())
            .collect()
    }

    pub fn describe(&self, state: usize, action: usize) -> String {
        describe_pair(&self.states[state], &self.actions.0[action])
    }

    pub fn has_terminals(&self) -> bool {
        self.lists.iter().flatten().any(|branch| branch.terminal)
    }

    pub fn is_random(&self) -> bool {
        self.lists.iter().any(|branches| branches.len() > 1)
    }
}
