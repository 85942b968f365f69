//! The states of logs that have finitely many.

use std::collections::HashMap;

use super::logs::Logs;
use crate::nn::Matrix;

/// Beyond so many states, a table takes longer to solve than a network to train.
const MOST_STATES: usize = 50_000;
/// The share of rows whose state occurs only once is about the chance that another row would bring
/// a new state (Good and Turing). Above this, states are taken to have no end.
const MOST_NOVELTY: f64 = 0.05;

/// Numbers the distinct observations, in the order in which they come.
#[derive(Default)]
pub struct StateIndex {
    numbers: HashMap<Vec<u32>, usize>,
    /// One row for each state.
    pub obs: Matrix,
}

fn bits(obs: &[f32]) -> Vec<u32> {
    // Adding 0 turns −0 into 0.
    obs.iter().map(|value| (value + 0.0).to_bits()).collect()
}

impl StateIndex {
    pub fn of(obs: &Matrix) -> Self {
        let mut index = Self::default();
        for row in 0..obs.rows() {
            index.add(obs.row(row));
        }
        index
    }

    pub fn add(&mut self, obs: &[f32]) -> usize {
        if self.numbers.is_empty() {
            self.obs.clear(obs.len());
        }
        let next = self.numbers.len();
        let number = *self.numbers.entry(bits(obs)).or_insert(next);
        if number == next {
            self.obs.push_row().copy_from_slice(obs);
        }
        number
    }

    pub fn find(&self, obs: &[f32]) -> Option<usize> {
        self.numbers.get(&bits(obs)).copied()
    }
}

pub struct States {
    pub index: StateIndex,
    pub of_row: Vec<usize>,
    /// There is none after a terminal.
    pub of_next: Vec<Option<usize>>,
}

impl States {
    /// If the logs come back to the same states again and again.
    pub fn of(logs: &Logs) -> Option<Self> {
        let states = Self::up_to(logs, MOST_STATES)?;
        let mut visits = vec![0_usize; states.count()];
        for &state in &states.of_row {
            visits[state] += 1;
        }
        let once = visits.iter().filter(|&&visits| visits == 1).count();
        // One whole number is the name of a state, however seldom each comes.
        let is_numbered =
            logs.obs_width() == 1 && states.index.obs.column().all(|value| value.fract() == 0.0);
        (is_numbered || once as f64 <= MOST_NOVELTY * logs.rows() as f64).then_some(states)
    }

    /// However many there are.
    pub fn counted(logs: &Logs) -> Self {
        Self::up_to(logs, usize::MAX).expect("there is no limit")
    }

    fn up_to(logs: &Logs, most: usize) -> Option<Self> {
        let mut index = StateIndex::default();
        let mut of_row = Vec::new();
        for row in 0..logs.rows() {
            of_row.push(index.add(logs.obs(row)));
            if index.obs.rows() > most {
                return None;
            }
        }
        let next = |row: usize| (!logs.terminal[row]).then(|| index.add(logs.next_obs.row(row)));
        let of_next = (0..logs.rows()).map(next).collect();
        Some(Self {
            index,
            of_row,
            of_next,
        })
    }

    pub fn count(&self) -> usize {
        self.index.obs.rows()
    }
}
