//! Samples a tabular task.

use std::sync::Arc;

use anyhow::Result;

use super::task::TabularTask;
use crate::domain::place_of_largest;
use crate::random::{Stream, Streams};
use crate::sim::simulator::{Outcome, Simulator};

/// Its noise is no part of a saved state, so a step repeats only after the same `renew_noise`.
pub struct TabularSimulator {
    task: Arc<TabularTask>,
    /// The number of the state, which is also the observation.
    state: [f64; 1],
    noise: Stream,
}

fn noise(seed: usize) -> Stream {
    Streams::new("tabular steps", &[]).stream(seed as u64)
}

/// A place among chances that add up to 1.
fn pick(chances: impl Iterator<Item = f64>, stream: &mut Stream) -> usize {
    let mut left = stream.unit();
    let mut picked = 0;
    for (place, chance) in chances.enumerate().filter(|(_, chance)| *chance > 0.0) {
        picked = place;
        left -= chance;
        if left < 0.0 {
            break;
        }
    }
    picked
}

impl TabularSimulator {
    pub fn new(task: Arc<TabularTask>) -> Self {
        Self {
            task,
            state: [0.0],
            noise: noise(0),
        }
    }
}

impl Simulator for TabularSimulator {
    fn reset(&mut self, stream: &mut Stream) {
        self.state = [pick(self.task.start.iter().copied(), stream) as f64];
        self.renew_noise(stream);
    }

    fn renew_noise(&mut self, stream: &mut Stream) {
        self.noise = noise(stream.below(usize::MAX));
    }

    fn observation(&self) -> &[f64] {
        &self.state
    }

    fn step(&mut self, action: &[f32]) -> Result<Outcome> {
        let state = self.state[0] as usize;
        let branches = self
            .task
            .required_branches(state, place_of_largest(action))?;
        let chances = branches.iter().map(|branch| branch.chance);
        let branch = branches[pick(chances, &mut self.noise)];
        self.state = [branch.next as f64];
        Ok(Outcome {
            reward: branch.reward,
            terminal: branch.terminal,
        })
    }

    fn save(&self) -> Vec<f64> {
        self.state.to_vec()
    }

    fn restore(&mut self, state: &[f64]) {
        self.state.copy_from_slice(state);
    }
}
