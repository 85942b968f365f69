//! Monte Carlo value estimation, from the caption of the paper's Figure 2:
//!
//! ```text
//! L(Q) = mean (Q(sₜ, aₜ) − (Σₖ γᵏ rₜ₊ₖ + γᵀ⁻ᵗ Q̄(s_T, a_T)))²
//! ```
//!
//! The sum runs to the episode's end T. The last term is there only if the episode was cut rather than ended.
//! The dataset must hold whole episodes of the target policy, in order.

use anyhow::{Result, bail};

use super::fit::{Regression, gather};
use super::{Dataset, Estimator, Loss, Settings};
use crate::nn::{Matrix, Network};

pub const VERSION: u32 = 1;

pub struct Mc<'a> {
    data: &'a Dataset,
    settings: Settings,
    tails: Vec<Tail>,
    last_rows: Vec<usize>,
    batch: Matrix,
    regression: Regression,
}

/// The rest of an episode, seen from one row.
#[derive(Clone, Copy, Default)]
pub(super) struct Tail {
    pub discounted_return: f64,
    /// γᵀ⁻ᵗ, or 0 if the episode ends in a fall.
    pub discount: f64,
    pub last_row: usize,
}

pub(super) fn tails(data: &Dataset, gamma: f64) -> Vec<Tail> {
    let mut tails = vec![Tail::default(); data.rows()];
    for row in (0..data.rows()).rev() {
        let after = if data.goes_on(row) {
            tails[row + 1]
        } else {
            Tail {
                discounted_return: 0.0,
                discount: 1.0,
                last_row: row,
            }
        };
        let gamma = data.discount(row, gamma);
        let discounted_return = data.reward[row] + gamma * after.discounted_return;
        tails[row] = Tail {
            discounted_return,
            discount: gamma * after.discount,
            ..after
        };
    }
    tails
}

/// Imported data does not say whose it is, but its actions show it.
pub fn check_on_policy(data: &Dataset) -> Result<()> {
    let differs = |row: usize| {
        data.next_pairs
            .row(row)
            .iter()
            .zip(data.pairs.row(row + 1))
            .any(|(a, b)| (a - b).abs() > 1e-3 * (1.0 + a.abs()))
    };
    match (0..data.rows()).find(|&row| data.goes_on(row) && differs(row)) {
        Some(row) => bail!(
            "the action in row {} is not the target's, so this dataset is off-policy, and `mc` would estimate the value \
             of its behaviour policy",
            row + 1
        ),
        None => Ok(()),
    }
}

impl<'a> Mc<'a> {
    pub fn new(data: &'a Dataset, settings: Settings) -> Self {
        Self {
            data,
            settings,
            tails: tails(data, settings.gamma),
            last_rows: Vec::new(),
            batch: Matrix::default(),
            regression: Regression::default(),
        }
    }
}

impl Estimator for Mc<'_> {
    fn update(&mut self, q: &mut dyn Network, rows: &[usize]) -> Result<Loss> {
        let tails = rows.iter().map(|&row| self.tails[row]);

        self.last_rows.clear();
        self.last_rows
            .extend(tails.clone().map(|tail| tail.last_row));
        gather(&[&self.data.next_pairs], &self.last_rows, &mut self.batch);
        let last_q = q.forward_target(&self.batch)?.column();
        let targets = tails
            .zip(last_q)
            .map(|(tail, last_q)| tail.discounted_return + tail.discount * f64::from(last_q));
        self.regression.targets.clear();
        self.regression.targets.extend(targets);

        gather(&[&self.data.pairs], rows, &mut self.batch);
        let loss = self.regression.backward(q, &self.batch)?;
        q.step(self.settings.learning_rate, Some(self.settings.tau))?;
        Ok(loss)
    }
}
