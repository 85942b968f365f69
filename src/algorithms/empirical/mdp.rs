//! The logs, counted by state, action and next state.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::domain::{Logs, States, place_of_largest};

/// The rows of one state and action that led to the same place.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// There is none after a terminal.
    pub next: Option<usize>,
    pub count: f64,
    pub mean_reward: f64,
    /// The sum of the squared differences of their rewards from that mean.
    pub reward_squares: f64,
}

/// A *pair* is a state and an action, numbered state × `actions` + action.
pub struct EmpiricalMdp {
    pub states: States,
    pub actions: usize,
    /// The rows of each pair.
    pub counts: Vec<f64>,
    /// The episodes that begin in each state.
    pub starts: Vec<f64>,
    outcomes: Vec<Outcome>,
    /// Where each pair's outcomes begin, and where the last one's end.
    offsets: Vec<usize>,
}

impl EmpiricalMdp {
    /// For logs with discrete actions, if their states are finite too.
    pub fn of(logs: &Logs) -> Option<Self> {
        States::of(logs).map(|states| Self::over(logs, states))
    }

    /// However many states they have.
    pub fn counted(logs: &Logs) -> Self {
        Self::over(logs, States::counted(logs))
    }

    fn over(logs: &Logs, states: States) -> Self {
        let actions = logs.pairs.cols() - logs.obs_width();
        let mut counts = vec![0.0; states.count() * actions];
        let mut starts = vec![0.0; states.count()];
        let mut by_place = BTreeMap::new();
        for row in 0..logs.rows() {
            let pair = states.of_row[row] * actions + place_of_largest(logs.action(row));
            counts[pair] += 1.0;
            starts[states.of_row[row]] += f64::from(logs.step[row] == 0);
            let next = states.of_next[row];
            let outcome = by_place.entry((pair, next)).or_insert(Outcome {
                next,
                count: 0.0,
                mean_reward: 0.0,
                reward_squares: 0.0,
            });
            // Welford's update.
            let offset = logs.reward[row] - outcome.mean_reward;
            outcome.count += 1.0;
            outcome.mean_reward += offset / outcome.count;
            outcome.reward_squares += offset * (logs.reward[row] - outcome.mean_reward);
        }
        let mut offsets = vec![0; counts.len() + 1];
        for (pair, _) in by_place.keys() {
            offsets[pair + 1] += 1;
        }
        for pair in 0..counts.len() {
            offsets[pair + 1] += offsets[pair];
        }
        Self {
            states,
            actions,
            counts,
            starts,
            outcomes: by_place.into_values().collect(),
            offsets,
        }
    }

    pub fn pairs_of(&self, state: usize) -> Range<usize> {
        state * self.actions..(state + 1) * self.actions
    }

    pub fn pair_of_row(&self, logs: &Logs, row: usize) -> usize {
        self.states.of_row[row] * self.actions + place_of_largest(logs.action(row))
    }

    /// A pair's places among `all_outcomes`.
    pub fn places_of(&self, pair: usize) -> Range<usize> {
        self.offsets[pair]..self.offsets[pair + 1]
    }

    pub fn outcomes_of(&self, pair: usize) -> &[Outcome] {
        &self.outcomes[self.places_of(pair)]
    }

    pub fn all_outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }
}
