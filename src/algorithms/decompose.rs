//! Theorem 1 along the target's paths. With εₜ = Q(sₜ, aₜ) − rₜ − γ Q(sₜ₊₁, aₜ₊₁) under the target,
//!
//! ```text
//! Q(s₀, a₀) − Q_true(s₀, a₀) = Σₜ γᵗ εₜ + γᴴ (Q(s_H, a_H) − Q_true(s_H, a_H))
//! ```

use anyhow::Result;
use rayon::prelude::*;

use super::distances::Distances;
use super::trainer::Progress;
use crate::domain::{Policy, Transition, ValueFunction};
use crate::evaluation::errors::Divergence;
use crate::nn::Matrix;
use crate::random::Streams;
use crate::sim::{MujocoTask, rollout_from_state};

pub const VERSION: u32 = 2;

/// The upper end and the name of each band of distances.
pub const BANDS: [(f64, &str); 5] = [
    (1.0, "up to 1"),
    (2.0, "1 to 2"),
    (4.0, "2 to 4"),
    (8.0, "4 to 8"),
    (f64::INFINITY, "over 8"),
];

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

pub struct RowError {
    pub value_error: f64,
    pub first_part: f64,
    pub summed_parts: f64,
    pub remainder: f64,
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
    pub model: &'a MujocoTask,
    pub policy: &'a dyn Policy,
    pub q: &'a ValueFunction,
    pub distances: &'a Distances,
    pub divergence: Divergence,
    /// The steps that get a part of their own.
    pub steps: usize,
}

impl Decomposer<'_> {
    pub fn decompose(&self, starts: &[Transition], progress: Progress) -> Result<Decomposition> {
        let mut sums = Decomposition {
            by_step: vec![Share::default(); self.steps + 1],
            by_distance: Default::default(),
            by_row: Vec::new(),
            diverged: false,
        };
        // In chunks, so that memory does not grow with the test set.
        for chunk in starts.chunks(256) {
            let paths = chunk.par_iter().with_max_len(1).map(|start| {
                progress(sums.by_row.len(), starts.len())?;
                self.follow(start)
            });
            for path in paths.collect::<Result<Vec<_>>>()? {
                self.add(&path, 1.0 / starts.len() as f64, &mut sums);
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
        sums.by_row.push(RowError {
            value_error: path.value_error,
            first_part: path.parts[0],
            summed_parts: path.parts.iter().sum(),
            remainder: path.remainder,
        });
    }

    fn follow(&self, start: &Transition) -> Result<Path> {
        let discounting = self.q.discounting;
        let most = discounting
            .horizon
            .steps()
            .unwrap_or(self.steps.max(discounting.rollout_steps()));
        let stream = Streams::new("decompose", &[]).stream(0);
        let mut rollout =
            rollout_from_state(self.model, self.policy, &start.state, &start.action, stream);
        let first_pair = [&start.obs[..], &start.action].concat();
        let mut pairs = Matrix::from_values(1, first_pair.len(), &first_pair);
        let mut rewards = Vec::new();
        while rewards.len() < most && !rollout.episodes.ended[0] {
            rollout.step()?;
            rewards.push(rollout.episodes.rewards[0]);
            if rewards.len() <= self.steps {
                rollout.write_pair(0, pairs.push_row());
            }
        }
        // The row's own reward is known exactly, also where its state is not.
        rewards[0] = start.reward;

        let length = pairs.rows() - 1;
        let mut q = self.q.values(&pairs, |time| time);
        if rollout.episodes.ended[0] && length == rewards.len() {
            q[length] = 0.0;
        }
        let bellman_error = |time: usize| q[time] - rewards[time] - discounting.gamma * q[time + 1];
        let value_error = |time: usize| q[time] - discounting.sum(&rewards[time..]);
        Ok(Path {
            parts: (0..length)
                .map(|time| discounting.discount(time) * bellman_error(time))
                .collect(),
            distances: self.distances.of(&pairs),
            remainder: discounting.discount(length) * value_error(length),
            value_error: value_error(0),
            diverged: self.divergence.shows_in(&q),
        })
    }
}
