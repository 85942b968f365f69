//! Theorem 1 along one path. With εₜ = Q(sₜ, aₜ) − rₜ − γ Q(sₜ₊₁, aₜ₊₁) under the target,
//!
//! ```text
//! Q(s₀, a₀) − Q_true(s₀, a₀) = Σₜ γᵗ εₜ + γᴴ (Q(s_H, a_H) − Q_true(s_H, a_H))
//! ```

use anyhow::Result;

use super::dataset::join;
use super::fit::gather;
use super::scaling::Scaling;
use crate::metrics::statistics::quantile;
use crate::nn::{Activation, Frozen, Layer, Matrix, Policy, Weights};
use crate::random::Streams;
use crate::sim::{Behavior, Model, Simulator, Transition};

pub const VERSION: u32 = 1;
/// True values take at least as many steps as `oracle` does by default.
pub const SHORTEST_ROLLOUT: usize = 1000;

/// How far pairs are from a sample of the training data, with every column standardised.
pub struct Distances {
    scaling: Scaling,
    /// Gives |x − sample|² − |x|² for each of the sample.
    sample: Frozen,
    /// The median distance of the other training rows.
    unit: f64,
}

impl Distances {
    const SAMPLE: usize = 4096;
    const OTHERS: usize = 1024;

    pub fn new(training: &Matrix) -> Self {
        let mut rows: Vec<_> = (0..training.rows()).collect();
        Streams::new("distance sample", &[])
            .stream(0)
            .shuffle(&mut rows);
        let (sampled, others) = rows.split_at(Self::SAMPLE.min(rows.len() - rows.len() / 5));
        let (scaling, mut pairs) = (Scaling::of_matrix(training), Matrix::default());
        gather(&[training], sampled, &mut pairs);
        scaling.apply(&mut pairs);
        let bias = (0..pairs.rows())
            .map(|row| pairs.row(row).iter().map(|value| value * value).sum())
            .collect();
        let layer = Layer {
            weight: pairs.values().iter().map(|value| -2.0 * value).collect(),
            bias,
        };
        let mut distances = Self {
            scaling,
            sample: Frozen::new(
                &Weights {
                    layers: vec![layer],
                },
                Activation::Relu,
            ),
            unit: 1.0,
        };
        gather(
            &[training],
            &others[..others.len().min(Self::OTHERS)],
            &mut pairs,
        );
        let mut usual = distances.of(&pairs);
        usual.sort_by(f64::total_cmp);
        distances.unit = if usual.is_empty() {
            1.0
        } else {
            quantile(&usual, 0.5).max(1e-6)
        };
        distances
    }

    /// To the nearest of the sample, as a multiple of what is usual for the training data itself.
    pub fn of(&self, pairs: &Matrix) -> Vec<f64> {
        let (mut chunk, mut buffers, mut distances) = (Matrix::default(), Vec::new(), Vec::new());
        for rows in (0..pairs.rows()).collect::<Vec<_>>().chunks(48) {
            gather(&[pairs], rows, &mut chunk);
            self.scaling.apply(&mut chunk);
            let offsets = self.sample.forward(&chunk, &mut buffers);
            distances.extend((0..rows.len()).map(|row| {
                let nearest = offsets.row(row).iter().copied().fold(f32::MAX, f32::min);
                f64::from(
                    nearest
                        + chunk
                            .row(row)
                            .iter()
                            .map(|value| value * value)
                            .sum::<f32>(),
                )
                .max(0.0)
                .sqrt()
                    / self.unit
            }));
        }
        distances
    }
}

pub struct Path {
    /// γᵗ εₜ
    pub parts: Vec<f64>,
    pub distances: Vec<f64>,
    pub remainder: f64,
    pub value_error: f64,
    /// Q along the path.
    pub q: Vec<f64>,
}

pub struct Decomposer<'a> {
    pub model: &'a Model,
    pub policy: &'a Policy,
    pub network: &'a Frozen,
    pub distances: &'a Distances,
    pub gamma: f64,
    pub horizon: usize,
}

impl Decomposer<'_> {
    pub fn follow(&self, start: &Transition) -> Result<Path> {
        let (mut simulator, mut target) = (
            Simulator::new(self.model),
            Behavior::new(self.policy, 0.0, Streams::new("", &[]).stream(0)),
        );
        let (most, mut rewards) = (self.horizon.max(SHORTEST_ROLLOUT), Vec::new());
        let mut pairs = Matrix::zeros(most + 1, start.obs.len() + start.action.len());
        let (mut action, mut has_ended) = (start.action.clone(), false);
        simulator.restore(&start.state);
        join(&start.obs, &action, pairs.row_mut(0));
        while rewards.len() < most && !has_ended {
            let (outcome, obs) = (simulator.step(&action)?, simulator.observation_f32());
            rewards.push(if rewards.is_empty() {
                start.reward
            } else {
                outcome.reward
            });
            (action, has_ended) = (target.act(&obs), outcome.terminal);
            join(&obs, &action, pairs.row_mut(rewards.len()));
        }
        let length = rewards.len().min(self.horizon);
        pairs.reshape(length + 1, pairs.cols());
        let mut q = self.network.values(&pairs);
        q[length] = if has_ended && length == rewards.len() {
            0.0
        } else {
            q[length]
        };
        let discount = |time: usize| libm::pow(self.gamma, time as f64);
        let true_value = |time: usize| {
            rewards[time..]
                .iter()
                .rev()
                .fold(0.0, |later, it| it + self.gamma * later)
        };
        Ok(Path {
            parts: (0..length)
                .map(|time| discount(time) * (q[time] - rewards[time] - self.gamma * q[time + 1]))
                .collect(),
            distances: self.distances.of(&pairs),
            remainder: discount(length) * (q[length] - true_value(length)),
            value_error: q[0] - true_value(0),
            q,
        })
    }
}
