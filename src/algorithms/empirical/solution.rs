//! A policy's values and occupancy in the empirical MDP, by dynamic programming.

use anyhow::Result;

use super::mdp::EmpiricalMdp;
use crate::domain::{Discounting, StateIndex, ValueTable};
use crate::nn::Matrix;

/// Values have settled when another step moves none by more than this share of the largest.
const SETTLED: f64 = 1e-10;
/// Occupancy is followed until this little of it is left.
const SPENT: f64 = 1e-9;

type Pause<'a> = &'a dyn Fn() -> Result<()>;

/// What a pair without rows is taken to be worth.
#[derive(Clone, Copy)]
pub enum Unlogged<'a> {
    /// As much as the logged actions of its state are, on average.
    LikeItsState,
    /// So much, for so many steps left.
    Worth(&'a dyn Fn(usize) -> f64),
}

pub struct Solution<'a> {
    pub mdp: &'a EmpiricalMdp,
    /// The policy's chance of each action, in each state. What a row lacks of 1 is unlogged.
    pub chances: &'a Matrix,
    pub discounting: Discounting,
    /// V of each state with 0, 1, 2, … steps left, until it has settled.
    by_steps_left: Vec<Vec<f64>>,
}

impl<'a> Solution<'a> {
    pub fn new(
        mdp: &'a EmpiricalMdp,
        chances: &'a Matrix,
        discounting: Discounting,
        unlogged: Unlogged,
        pause: Pause,
    ) -> Result<Self> {
        let mut solution = Self {
            mdp,
            chances,
            discounting,
            by_steps_left: vec![vec![0.0; mdp.states.count()]],
        };
        let mut q = vec![0.0; mdp.counts.len()];
        let mut later = solution.by_steps_left[0].clone();
        for steps_left in 1..=discounting.horizon.steps().unwrap_or(usize::MAX) {
            pause()?;
            let otherwise = solution.backup(&later, &mut q);
            let mut values = Vec::with_capacity(later.len());
            for (state, &like_its_state) in otherwise.iter().enumerate() {
                let guess = match unlogged {
                    Unlogged::LikeItsState => like_its_state,
                    Unlogged::Worth(worth) => worth(steps_left),
                };
                let mut value = guess;
                for (pair, &chance) in mdp.pairs_of(state).zip(chances.row(state)) {
                    if mdp.counts[pair] > 0.0 {
                        value += f64::from(chance) * (q[pair] - guess);
                    }
                }
                values.push(value);
            }
            let largest = values.iter().fold(0.0, |most, it| it.abs().max(most));
            let mut changes = values.iter().zip(&later).map(|(now, later)| now - later);
            let is_settled = changes.all(|change| change.abs() <= SETTLED * largest);
            if discounting.horizon.steps().is_none() {
                solution.by_steps_left.clear();
            }
            solution.by_steps_left.push(values.clone());
            later = values;
            if is_settled {
                break;
            }
        }
        Ok(solution)
    }

    /// Writes Q of each logged pair, given V one step later. Returns the mean Q of each state's rows,
    /// or of all rows for a state that has none.
    pub fn backup(&self, later: &[f64], q: &mut [f64]) -> Vec<f64> {
        let mdp = self.mdp;
        let mut sums = vec![[0.0; 2]; later.len()];
        for pair in (0..q.len()).filter(|&pair| mdp.counts[pair] > 0.0) {
            let mut sum = 0.0;
            for outcome in mdp.outcomes_of(pair) {
                let next = outcome.next.map_or(0.0, |next| later[next]);
                sum += outcome.count * (outcome.mean_reward + self.discounting.gamma * next);
            }
            q[pair] = sum / mdp.counts[pair];
            sums[pair / mdp.actions][0] += sum;
            sums[pair / mdp.actions][1] += mdp.counts[pair];
        }
        let total = |part: usize| sums.iter().map(|sums| sums[part]).sum::<f64>();
        let overall = total(0) / total(1);
        let mean = |&[sum, rows]: &[f64; 2]| if rows > 0.0 { sum / rows } else { overall };
        sums.iter().map(mean).collect()
    }

    /// V of each state, when so many steps of the horizon are over.
    pub fn values_at(&self, time: usize) -> &[f64] {
        let horizon = self.discounting.horizon.steps();
        let steps_left = horizon.map_or(0, |steps| steps.saturating_sub(time));
        &self.by_steps_left[steps_left.min(self.by_steps_left.len() - 1)]
    }

    /// V of each state with 0, 1, 2, … steps left. The last entry holds for any more, and is the only
    /// one if the horizon is infinite.
    pub fn by_steps_left(&self) -> &[Vec<f64>] {
        &self.by_steps_left
    }

    /// Q of every pair. One without rows is [like its state](Unlogged::LikeItsState).
    pub fn table(&self) -> ValueTable {
        let mut by_steps_left = Vec::new();
        let mut q = vec![0.0; self.mdp.counts.len()];
        for later in &self.by_steps_left {
            let otherwise = self.backup(later, &mut q);
            let value = |pair: usize| match self.mdp.counts[pair] > 0.0 {
                true => q[pair] as f32,
                false => otherwise[pair / self.mdp.actions] as f32,
            };
            by_steps_left.push((0..q.len()).map(value).collect());
        }
        ValueTable {
            states: StateIndex::of(&self.mdp.states.index.obs),
            actions: self.mdp.actions,
            by_steps_left,
        }
    }

    /// From the logs' start states.
    pub fn value(&self) -> f64 {
        let starts = self.mdp.starts.iter().zip(self.values_at(0));
        starts.map(|(count, value)| count * value).sum::<f64>()
            / self.mdp.starts.iter().sum::<f64>()
    }

    /// Hands `visit` each time t, with γᵗ times the chance of being in each state then. An episode that
    /// takes an unlogged pair is not followed further.
    pub fn follow(&self, pause: Pause, mut visit: impl FnMut(usize, &[f64])) -> Result<()> {
        let mdp = self.mdp;
        let episodes: f64 = mdp.starts.iter().sum();
        let mut now: Vec<_> = mdp.starts.iter().map(|count| count / episodes).collect();
        for time in 0..self.discounting.horizon.steps().unwrap_or(usize::MAX) {
            pause()?;
            visit(time, &now);
            let mut next = vec![0.0; now.len()];
            for (state, &mass) in now.iter().enumerate().filter(|(_, mass)| **mass > 0.0) {
                for (pair, &chance) in mdp.pairs_of(state).zip(self.chances.row(state)) {
                    let per_row =
                        self.discounting.gamma * mass * f64::from(chance) / mdp.counts[pair];
                    for outcome in mdp.outcomes_of(pair) {
                        if let Some(state) = outcome.next {
                            next[state] += per_row * outcome.count;
                        }
                    }
                }
            }
            now = next;
            if now.iter().sum::<f64>() < SPENT {
                break;
            }
        }
        Ok(())
    }

    /// For each pair, Σₜ γᵗ times the chance of taking it at time t. Over `EmpiricalMdp::counts`, it is
    /// the marginal importance weight of the pair's rows.
    pub fn occupancy(&self, pause: Pause) -> Result<Vec<f64>> {
        let mut occupancy = vec![0.0; self.mdp.counts.len()];
        self.follow(pause, |_, masses| {
            for (state, mass) in masses.iter().enumerate() {
                for (pair, &chance) in self.mdp.pairs_of(state).zip(self.chances.row(state)) {
                    occupancy[pair] += mass * f64::from(chance);
                }
            }
        })?;
        Ok(occupancy)
    }
}
