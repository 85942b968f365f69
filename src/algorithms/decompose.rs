//! Theorem 1 along the target's paths. With εₜ = Q(sₜ, aₜ) − rₜ − γ Q(sₜ₊₁, aₜ₊₁) under the target,
//!
//! ```text
//! Q(s₀, a₀) − Q_true(s₀, a₀) = Σₜ γᵗ εₜ + γᴴ (Q(s_H, a_H) − Q_true(s_H, a_H))
//! ```
//!
//! If the target samples, εₜ has the expectation of Q(sₜ₊₁, ·) over its actions. With random paths, both
//! sides are means over several of them.

use std::collections::HashSet;

use anyhow::Result;

use super::distances::Distances;
use super::trainer::Progress;
use crate::domain::{Policy, Transition, ValueFunction, distribution_at, place_of_largest};
use crate::evaluation::errors::Divergence;
use crate::nn::Matrix;
use crate::parallel;
use crate::random::Streams;
use crate::sim::{CompiledTask, Episode};

pub const VERSION: u32 = 3;
const CHUNK: usize = 256;

/// The upper end and the name of each band of distances.
pub const BANDS: [(f64, &str); 5] = [
    (1.0, "up to 1"),
    (2.0, "1 to 2"),
    (4.0, "2 to 4"),
    (8.0, "4 to 8"),
    (f64::INFINITY, "over 8"),
];

/// How far pairs are from the training data.
pub enum Remoteness {
    Measured(Distances),
    /// A tabular task's states are neither near nor far, so a pair is either among these or infinitely remote.
    Listed(HashSet<(usize, usize)>),
}

fn state_and_action(pair: &[f32]) -> (usize, usize) {
    (pair[0] as usize, place_of_largest(&pair[1..]))
}

impl Remoteness {
    pub fn new(task: &CompiledTask, training: &Matrix) -> Self {
        if task.tabular().is_none() {
            return Self::Measured(Distances::new(training));
        }
        let pairs = (0..training.rows()).map(|row| state_and_action(training.row(row)));
        Self::Listed(pairs.collect())
    }

    fn of(&self, pairs: &Matrix) -> Vec<f64> {
        match self {
            Self::Measured(distances) => distances.of(pairs),
            Self::Listed(seen) => {
                let distance = |row| match seen.contains(&state_and_action(pairs.row(row))) {
                    true => 0.0,
                    false => f64::INFINITY,
                };
                (0..pairs.rows()).map(distance).collect()
            }
        }
    }
}

/// Means over the test rows.
#[derive(Clone, Copy, Default)]
pub struct Share {
    /// Of γᵗ εₜ.
    pub part: f64,
    pub absolute_part: f64,
    /// Of γᵗ.
    pub discount: f64,
}

impl Share {
    fn add(&mut self, part: f64, discount: f64, weight: f64) {
        self.part += weight * part;
        self.absolute_part += weight * part.abs();
        self.discount += weight * discount;
    }
}

#[derive(Default)]
pub struct RowError {
    pub value_error: f64,
    pub first_part: f64,
    pub summed_parts: f64,
    pub remainder: f64,
}

impl RowError {
    fn add(&mut self, path: &Path, weight: f64) {
        self.value_error += weight * path.value_error;
        self.first_part += weight * path.parts[0];
        self.summed_parts += weight * path.parts.iter().sum::<f64>();
        self.remainder += weight * path.remainder;
    }
}

pub struct Decomposition {
    /// The last entry of this list and the next is the remainder's.
    pub by_step: Vec<Share>,
    pub by_distance: [Share; BANDS.len() + 1],
    pub by_row: Vec<RowError>,
    pub diverged: bool,
}

struct Path {
    /// γᵗ εₜ
    parts: Vec<f64>,
    distances: Vec<f64>,
    remainder: f64,
    value_error: f64,
    diverged: bool,
}

pub struct Decomposer<'a> {
    pub model: &'a CompiledTask,
    pub policy: &'a dyn Policy,
    pub q: &'a ValueFunction,
    pub distances: &'a Remoteness,
    pub divergence: Divergence,
    /// The steps that get a part of their own.
    pub steps: usize,
    /// The policy draws its actions.
    pub samples: bool,
    /// The paths from each row.
    pub rollouts: usize,
}

impl Decomposer<'_> {
    pub fn decompose(&self, starts: &[Transition], progress: Progress) -> Result<Decomposition> {
        let mut sums = Decomposition {
            by_step: vec![Share::default(); self.steps + 1],
            by_distance: Default::default(),
            by_row: starts.iter().map(|_| RowError::default()).collect(),
            diverged: false,
        };
        let count = starts.len() * self.rollouts;
        // In chunks, so that memory does not grow with the test set.
        for first in (0..count).step_by(CHUNK) {
            let paths = parallel::long_loop(CHUNK.min(count - first), |index| {
                progress(first, count)?;
                let number = first + index;
                self.follow(&starts[number / self.rollouts], number)
            })?;
            for (number, path) in (first..).zip(paths) {
                self.add(&path, 1.0 / count as f64, &mut sums);
                sums.by_row[number / self.rollouts].add(&path, 1.0 / self.rollouts as f64);
            }
        }
        Ok(sums)
    }

    fn add(&self, path: &Path, weight: f64, sums: &mut Decomposition) {
        for (time, &part) in path.parts.iter().enumerate() {
            let band = BANDS
                .iter()
                .position(|(end, _)| path.distances[time] <= *end);
            let discount = self.q.discounting.discount(time);
            sums.by_step[time].add(part, discount, weight);
            sums.by_distance[band.unwrap_or(BANDS.len() - 1)].add(part, discount, weight);
        }
        sums.by_step[self.steps].add(path.remainder, 0.0, weight);
        sums.by_distance[BANDS.len()].add(path.remainder, 0.0, weight);
        sums.diverged |= path.diverged;
    }

    fn follow(&self, start: &Transition, number: usize) -> Result<Path> {
        let discounting = self.q.discounting;
        let most = discounting
            .horizon
            .steps()
            .unwrap_or(self.steps.max(discounting.rollout_steps()));
        let stream = Streams::new("decompose", &[]).stream(number as u64);
        let mut episode =
            Episode::from_state(self.model, self.policy, &start.state, &start.action, stream);
        let first_pair = [&start.obs[..], &start.action].concat();
        let mut pairs = Matrix::from_values(1, first_pair.len(), &first_pair);
        let mut rewards = Vec::new();
        let mut has_ended = false;
        while rewards.len() < most && !has_ended {
            let outcome = episode.step()?;
            rewards.push(outcome.reward);
            has_ended = outcome.terminal;
            if rewards.len() <= self.steps {
                let pair = [episode.obs(), episode.action()].concat();
                pairs.push_row().copy_from_slice(&pair);
            }
        }
        if !self.model.is_random() {
            // The row's own reward is known exactly, also where its state is not.
            rewards[0] = start.reward;
        }

        let length = pairs.rows() - 1;
        let mut q = self.q.values(&pairs, |time| time);
        let mut v = q.clone();
        if self.samples {
            let actions = distribution_at(self.policy, &pairs, start.obs.len())?;
            v = self
                .q
                .state_values(&pairs, start.obs.len(), &actions, |time| time);
        }
        if has_ended && length == rewards.len() {
            q[length] = 0.0;
            v[length] = 0.0;
        }
        let bellman_error = |time: usize| q[time] - rewards[time] - discounting.gamma * v[time + 1];
        let value_error = |time: usize| q[time] - discounting.sum(&rewards[time..]);
        // What the drawn actions were worth beyond the expected ones. Its mean is 0, and with it the
        // parts add up to the value error along each path.
        let luck = (1..=length).map(|time| discounting.discount(time) * (q[time] - v[time]));
        Ok(Path {
            parts: (0..length)
                .map(|time| discounting.discount(time) * bellman_error(time))
                .collect(),
            distances: self.distances.of(&pairs),
            remainder: discounting.discount(length) * value_error(length),
            value_error: value_error(0) + luck.sum::<f64>(),
            diverged: self.divergence.shows_in(&q),
        })
    }
}
