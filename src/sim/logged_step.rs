//! Compares a logged step with a simulated one.

use anyhow::Result;

use super::simulator::Simulator;
use crate::domain::Transition;

/// Rows that the simulator does not repeat.
#[derive(Default)]
pub(super) struct Misses {
    pub rows: usize,
    pub first: String,
}

impl Misses {
    pub fn add(&mut self, number: usize, row: &Transition, cause: &str) {
        if self.rows == 0 {
            self.first = format!(
                "row {number} (episode {}, step {}): {cause}",
                row.episode, row.step
            );
        }
        self.rows += 1;
    }
}

/// What a step led to.
pub(super) struct Step {
    pub next_obs: Vec<f64>,
    pub reward: f64,
    pub terminal: bool,
}

/// How far a logged step may lie from the simulated one, beyond the tolerance.
pub(super) struct Slack {
    /// Only so many of the observation's values are compared.
    pub next_obs: Vec<f64>,
    pub reward: f64,
    pub terminal_may_differ: bool,
}

/// A file without next observations repeats the last one at a terminal.
pub(super) fn has_next_obs(row: &Transition) -> bool {
    !row.terminal || row.next_obs != row.obs
}

impl Step {
    pub fn take(simulator: &mut dyn Simulator, action: &[f32]) -> Result<Self> {
        let outcome = simulator.step(action)?;
        Ok(Self {
            next_obs: simulator.observation().to_vec(),
            reward: outcome.reward,
            terminal: outcome.terminal,
        })
    }

    /// The first thing in which the row differs by more than `tolerance` times one plus its size.
    pub fn difference(&self, row: &Transition, tolerance: f64, slack: &Slack) -> Option<String> {
        let is_near = |ours: f64, logged: f64, slack: f64| {
            (ours - logged).abs() <= tolerance * (1.0 + logged.abs()) + slack
        };
        for (index, &slack) in slack.next_obs.iter().enumerate() {
            let logged = row.next_obs[index];
            let ours = self.next_obs[index];
            if has_next_obs(row) && !is_near(ours, logged.into(), slack) {
                return Some(format!(
                    "its `next_obs[{index}]` is {logged}, and the simulator's is {ours}"
                ));
            }
        }
        if !is_near(self.reward, row.reward, slack.reward) {
            return Some(format!(
                "its `reward` is {}, and the simulator's is {}",
                row.reward, self.reward
            ));
        }
        if self.terminal != row.terminal && !slack.terminal_may_differ {
            return Some(format!(
                "its `terminal` is {}, and the simulator's is not",
                row.terminal
            ));
        }
        None
    }
}
