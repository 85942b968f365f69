//! Fitted Q-evaluation, the paper's equation 5:
//!
//! ```text
//! L(Q) = mean (Q(s, a) − (r + γ Q̄(s′, a′)))²
//! ```
//!
//! The target network Q̄ gets no gradient. It follows Q by a Polyak update after every step.

use anyhow::Result;

use super::fit::{Regression, gather};
use super::{Dataset, Estimator, Loss, Settings};
use crate::nn::{Matrix, Network};

pub const VERSION: u32 = 1;

pub struct Fqe<'a> {
    data: &'a Dataset,
    settings: Settings,
    batch: Matrix,
    regression: Regression,
}

impl<'a> Fqe<'a> {
    pub fn new(data: &'a Dataset, settings: Settings) -> Self {
        Self {
            data,
            settings,
            batch: Matrix::default(),
            regression: Regression::default(),
        }
    }
}

impl Estimator for Fqe<'_> {
    fn update(&mut self, q: &mut dyn Network, rows: &[usize]) -> Result<Loss> {
        let (
            data,
            Settings {
                gamma,
                learning_rate,
                tau,
            },
        ) = (self.data, self.settings);

        gather(&[&data.next_pairs], rows, &mut self.batch);
        let next_q = q.forward_target(&self.batch)?.column();
        let targets = rows
            .iter()
            .zip(next_q)
            .map(|(&row, next_q)| data.reward[row] + data.discount(row, gamma) * f64::from(next_q));
        self.regression.targets.clear();
        self.regression.targets.extend(targets);

        gather(&[&data.pairs], rows, &mut self.batch);
        let loss = self.regression.backward(q, &self.batch)?;
        q.step(learning_rate, Some(tau))?;
        Ok(loss)
    }
}
