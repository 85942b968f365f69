//! TD3's replay buffer.

use std::ops::Range;

use crate::nn::memory;

/// The latest transitions, each as [s, a, s′, r, 1 − terminal]. That of step t lies in slot t mod capacity.
pub struct Replay {
    obs_width: usize,
    action_width: usize,
    capacity: usize,
    values: Vec<f32>,
}

pub(super) struct Sample<'a> {
    /// [s, a]
    pub pair: &'a [f32],
    pub next_obs: &'a [f32],
    pub reward: f32,
    pub continues: f32,
}

impl Replay {
    pub fn new((obs_width, action_width): (usize, usize), capacity: usize) -> Self {
        // Zeroed pages cost nothing until they are written.
        let values = vec![0.0; capacity * (2 * obs_width + action_width + 2)];
        memory::prefer_huge_pages(&values);
        Self {
            obs_width,
            action_width,
            capacity,
            values,
        }
    }

    fn width(&self) -> usize {
        self.values.len() / self.capacity
    }

    fn slot(&self, step: usize) -> &[f32] {
        &self.values[step % self.capacity * self.width()..][..self.width()]
    }

    /// The steps whose transitions are held once `steps` have been taken.
    pub fn held(&self, steps: usize) -> Range<usize> {
        steps.saturating_sub(self.capacity)..steps
    }

    /// Stores the transitions of consecutive steps.
    pub fn write(&mut self, first_step: usize, transitions: &[f32]) {
        let width = self.width();
        for (step, transition) in (first_step..).zip(transitions.chunks_exact(width)) {
            self.values[step % self.capacity * width..][..width].copy_from_slice(transition);
        }
    }

    pub fn read(&self, steps: Range<usize>) -> Vec<f32> {
        steps
            .map(|step| self.slot(step))
            .collect::<Vec<_>>()
            .concat()
    }

    pub(super) fn prefetch(&self, step: usize) {
        memory::prefetch(self.slot(step));
    }

    pub(super) fn sample(&self, step: usize) -> Sample<'_> {
        let (pair, rest) = self.slot(step).split_at(self.obs_width + self.action_width);
        let (next_obs, rest) = rest.split_at(self.obs_width);
        Sample {
            pair,
            next_obs,
            reward: rest[0],
            continues: rest[1],
        }
    }
}
