//! An MDP as dense arrays in an NPZ file. Its states and actions go by their numbers.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::{MdpFile, Parts, Row};
use crate::formats::import::array::{Array, Budget};
use crate::formats::import::dataset::sheets::{Npz, Sheet};

const MOST_VALUES: u64 = 200_000_000;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ArrayNames {
    /// The chance of each next state: [state, action, next state], or [action, state, next state].
    #[serde(default)]
    transitions: Option<String>,
    /// In the same shape, or [state, action].
    #[serde(default)]
    rewards: Option<String>,
    /// The chance of starting in each state.
    #[serde(default)]
    start: Option<String>,
    /// A flag for each state in which episodes end.
    #[serde(default)]
    terminal: Option<String>,
}

/// The order of the axes of `transitions`.
#[derive(Clone, Copy)]
struct Axes {
    states: usize,
    actions: usize,
    is_action_first: bool,
}

impl Axes {
    fn of(name: &str, shape: &[usize]) -> Result<Self> {
        let (states, actions, is_action_first) = match *shape {
            [states, actions, next] if states == next => (states, actions, false),
            [actions, states, next] if states == next => (states, actions, true),
            _ => bail!("`{name}` has the shape {shape:?}, and not [states, actions, states]"),
        };
        Ok(Self {
            states,
            actions,
            is_action_first,
        })
    }

    /// The state, action and next state at a place in the array.
    fn at(self, place: usize) -> (usize, usize, usize) {
        let pair = place / self.states;
        let next = place % self.states;
        match self.is_action_first {
            true => (pair % self.states, pair / self.states, next),
            false => (pair / self.actions, pair % self.actions, next),
        }
    }
}

fn array(file: &mut Npz, name: &str) -> Result<Array> {
    ensure!(
        file.shape(name)?.values() <= MOST_VALUES,
        "`{name}` has more than {MOST_VALUES} values: save a table of the transitions that have a chance"
    );
    file.array(name)
}

fn by_state(file: &mut Npz, name: Option<String>, states: usize) -> Result<Option<Vec<f64>>> {
    let Some(name) = name else {
        return Ok(None);
    };
    let Array { shape, values } = array(file, &name)?;
    ensure!(
        shape == [states],
        "`{name}` has the shape {shape:?}, and not one value for each of the {states} states"
    );
    Ok(Some(values))
}

pub(super) fn read(path: &Path, names: &ArrayNames) -> Result<MdpFile> {
    let mut file = Npz::open(path, Budget::for_table(fs_err::metadata(path)?.len()))?;
    let mut parts = Parts::new("arrays", file.names());
    let transitions_name =
        parts.required(&names.transitions, &["transitions", "transition", "P", "T"])?;
    let rewards_name = parts.required(&names.rewards, &["rewards", "reward", "R"])?;
    let start = parts.optional(&names.start, &["start", "initial"])?;
    let terminal = parts.optional(&names.terminal, &["terminal", "terminals"])?;

    let transitions = array(&mut file, &transitions_name)?;
    let axes = Axes::of(&transitions_name, &transitions.shape)?;
    let rewards = array(&mut file, &rewards_name)?;
    let is_by_pair = rewards.shape == [axes.states, axes.actions];
    ensure!(
        is_by_pair || rewards.shape == transitions.shape,
        "`{rewards_name}` has the shape {:?}, and neither that of `{transitions_name}`, {:?}, nor [states, actions]",
        rewards.shape,
        transitions.shape
    );
    let start = by_state(&mut file, start, axes.states)?;
    let terminal = by_state(&mut file, terminal, axes.states)?;
    ensure!(
        terminal.iter().flatten().all(|&it| it == 0.0 || it == 1.0),
        "the array of terminal states must hold flags, 0 or 1"
    );
    let is_terminal = |state: usize| terminal.as_ref().is_some_and(|flags| flags[state] == 1.0);

    let mut rows = Vec::new();
    for (place, &probability) in transitions.values.iter().enumerate() {
        if probability == 0.0 {
            continue;
        }
        let (state, action, next_state) = axes.at(place);
        let pair = state * axes.actions + action;
        if !is_terminal(state) {
            rows.push(Row {
                state,
                action,
                next_state,
                probability,
                reward: rewards.values[if is_by_pair { pair } else { place }],
                terminal: is_terminal(next_state),
            });
        }
    }
    let numbered = |count: usize| (0..count).map(|number| number.to_string()).collect();
    Ok(MdpFile {
        states: numbered(axes.states),
        actions: numbered(axes.actions),
        rows,
        start,
        marks_terminals: terminal.is_some(),
        ignored: parts.unused,
    })
}
