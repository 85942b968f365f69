//! FQE with the safeguards of the DOPE benchmark (Fu et al., 2021), and a learning rate that decays:
//!
//! ```text
//! Q(s, a) = unit × f(standardised [s, a])         unit = rms(r) / (1 − γ)
//! L(f) = mean (Q(s, a) − clip(r + γ Q̄(s′, a′)))² / unit²
//! ```
//!
//! Targets are clipped to what the rewards can add up to, and the estimate is the target network Q̄.

use anyhow::Result;

use super::fit::{Regression, cosine_rate, gather};
use super::scaling::Scaling;
use super::{Dataset, Estimator, Loss, Settings};
use crate::metrics::mean;
use crate::nn::{Matrix, Network, NetworkState, Weights};

pub const VERSION: u32 = 1;

/// The sizes of inputs and values, from the logged data.
pub struct Scales {
    inputs: Scaling,
    unit: f64,
    limits: [f64; 2],
}

impl Scales {
    pub fn of(data: &Dataset, gamma: f64) -> Self {
        let typical = mean(data.reward.iter().map(|reward| reward * reward)).sqrt();
        // An episode can end, so 0 is always possible.
        let limits = [f64::min, f64::max]
            .map(|extreme| data.reward.iter().copied().fold(0.0, extreme) / (1.0 - gamma));
        Self {
            inputs: Scaling::of_matrix(&data.pairs),
            unit: typical.max(1e-12) / (1.0 - gamma),
            limits,
        }
    }

    /// A plain network on raw inputs.
    pub fn estimate(&self, state: &NetworkState) -> Weights {
        self.inputs
            .folded(state.target.as_ref().unwrap_or(&state.weights), self.unit)
    }
}

pub struct StableFqe<'a> {
    data: &'a Dataset,
    scales: &'a Scales,
    settings: Settings,
    steps: usize,
    batch: Matrix,
    regression: Regression,
}

impl<'a> StableFqe<'a> {
    /// The learning rate reaches 0 after `steps` updates.
    pub fn new(data: &'a Dataset, scales: &'a Scales, settings: Settings, steps: usize) -> Self {
        Self {
            data,
            scales,
            settings,
            steps,
            batch: Matrix::default(),
            regression: Regression::default(),
        }
    }
}

impl Estimator for StableFqe<'_> {
    fn update(&mut self, q: &mut dyn Network, rows: &[usize]) -> Result<Loss> {
        let (
            data,
            Scales {
                inputs,
                unit,
                limits,
            },
        ) = (self.data, self.scales);
        let gamma = libm::pow(self.settings.gamma, data.span as f64);

        gather(&[&data.next_pairs], rows, &mut self.batch);
        inputs.apply(&mut self.batch);
        let targets = rows
            .iter()
            .zip(q.forward_target(&self.batch)?.column())
            .map(|(&row, next_q)| {
                (data.reward[row] + data.discount(row, gamma) * unit * f64::from(next_q))
                    .clamp(limits[0], limits[1])
                    / unit
            });
        self.regression.targets.clear();
        self.regression.targets.extend(targets);

        gather(&[&data.pairs], rows, &mut self.batch);
        inputs.apply(&mut self.batch);
        let Loss { loss, mean_q } = self.regression.backward(q, &self.batch)?;
        q.step(
            cosine_rate(self.settings.learning_rate, q.steps(), self.steps),
            Some(self.settings.tau),
        )?;
        Ok(Loss {
            loss: loss * unit * unit,
            mean_q: mean_q * unit,
        })
    }
}
