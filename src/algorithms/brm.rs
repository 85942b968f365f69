//! Bellman residual minimisation, the paper's equation 4:
//!
//! ```text
//! L(Q) = mean (Q(s, a) − (r + γ Q(s′, a′)))²
//! ```
//!
//! The gradient flows through both Q(s, a) and Q(s′, a′). There is no target network.

use anyhow::Result;

use super::fit::gather;
use super::{Dataset, Estimator, Loss, Settings};
use crate::nn::{Matrix, Network};

pub const VERSION: u32 = 1;

pub struct Brm<'a> {
    data: &'a Dataset,
    settings: Settings,
    /// The rows (s, a), followed by the rows (s′, a′).
    batch: Matrix,
    gradient: Matrix,
}

impl<'a> Brm<'a> {
    pub fn new(data: &'a Dataset, settings: Settings) -> Self {
        Self {
            data,
            settings,
            batch: Matrix::default(),
            gradient: Matrix::default(),
        }
    }
}

impl Estimator for Brm<'_> {
    fn update(&mut self, q: &mut dyn Network, rows: &[usize]) -> Result<Loss> {
        let (data, count) = (self.data, rows.len());
        let share = 1.0 / count as f64;

        gather(&[&data.pairs, &data.next_pairs], rows, &mut self.batch);
        let values = q.forward(&self.batch)?;

        let mut means = Loss::default();
        self.gradient.reshape(2 * count, 1);
        for (index, &row) in rows.iter().enumerate() {
            let (value, next_value) = (
                f64::from(values.row(index)[0]),
                f64::from(values.row(count + index)[0]),
            );
            let gamma = data.discount(row, self.settings.gamma);
            let residual = value - (data.reward[row] + gamma * next_value);
            self.gradient.row_mut(index)[0] = (2.0 * residual * share) as f32;
            self.gradient.row_mut(count + index)[0] = (-2.0 * gamma * residual * share) as f32;
            means.loss += residual * residual * share;
            means.mean_q += value * share;
        }

        q.backward(&self.batch, &self.gradient)?;
        q.step(self.settings.learning_rate, None)?;
        Ok(means)
    }
}
