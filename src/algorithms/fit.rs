//! What the estimators share: their interface, initial weights, batches and the squared loss.

use anyhow::Result;

use crate::nn::{Matrix, Network, Weights, fused};
use crate::random::Streams;

/// A way to train a value network on one dataset.
pub trait Estimator {
    /// One gradient step on these rows of the dataset.
    fn update(&mut self, q: &mut dyn Network, rows: &[usize]) -> Result<Loss>;
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub gamma: f64,
    pub learning_rate: f64,
    pub tau: f64,
}

/// Means over a batch, before its update.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    pub loss: f64,
    pub mean_q: f64,
}

pub fn initial_weights(inputs: usize, hidden: &[usize], seed: u64) -> Weights {
    Weights::random(
        inputs,
        hidden,
        1,
        &mut Streams::new("estimator weights", &[seed]).stream(0),
    )
}

/// Fills `rows` with draws, with replacement, that depend only on the seed and the step.
pub fn draw_batch(seed: u64, step: u64, dataset_rows: usize, rows: &mut [usize]) {
    let mut stream = Streams::new("estimator batches", &[seed]).stream(step);
    rows.fill_with(|| stream.below(dataset_rows));
}

/// Falls from `rate` to 0 over `steps` updates.
pub(super) fn cosine_rate(rate: f64, step: u64, steps: usize) -> f64 {
    rate * (1.0 + libm::cos(std::f64::consts::PI * step as f64 / steps as f64)) / 2.0
}

/// Copies the chosen rows of each source into `batch`, one source after the other.
pub(super) fn gather(sources: &[&Matrix], rows: &[usize], batch: &mut Matrix) {
    const AHEAD: usize = 8;
    batch.reshape(sources.len() * rows.len(), sources[0].cols());
    for (part, source) in sources.iter().enumerate() {
        for (index, &row) in rows.iter().enumerate() {
            if let Some(&soon) = rows.get(index + AHEAD) {
                fused::prefetch(source.row(soon));
            }
            batch
                .row_mut(part * rows.len() + index)
                .copy_from_slice(source.row(row));
        }
    }
}

/// Gives `q` the gradient of mean (Q(inputs) − y)², for fixed targets y.
#[derive(Default)]
pub(super) struct Regression {
    pub targets: Vec<f64>,
    gradient: Matrix,
}

impl Regression {
    pub fn backward(&mut self, q: &mut dyn Network, inputs: &Matrix) -> Result<Loss> {
        let share = 1.0 / inputs.rows() as f64;
        let mut means = Loss::default();
        self.gradient.reshape(inputs.rows(), 1);
        for (row, (value, target)) in q.forward(inputs)?.column().zip(&self.targets).enumerate() {
            let error = f64::from(value) - target;
            self.gradient.row_mut(row)[0] = (2.0 * error * share) as f32;
            means.loss += error * error * share;
            means.mean_q += f64::from(value) * share;
        }
        q.backward(inputs, &self.gradient)?;
        Ok(means)
    }
}
