//! The sizes of a stabilised value network's inputs and outputs, from the logs.

use crate::algorithms::scaling::Scaling;
use crate::domain::{Discounting, Horizon, Logs};
use crate::evaluation::statistics::root_mean_square;
use crate::nn::{NetworkState, Weights};

pub struct Scales {
    pub inputs: Scaling,
    /// The value for which the network gives 1.
    pub unit: f64,
    /// The least and the most that such rewards can add up to.
    pub limits: [f64; 2],
}

impl Scales {
    pub fn of(logs: &Logs, discounting: Discounting) -> Self {
        // An episode can end, so 0 is always possible.
        let least = logs.reward.iter().copied().fold(0.0, f64::min);
        let most = logs.reward.iter().copied().fold(0.0, f64::max);
        let typical = root_mean_square(&logs.reward).max(1e-12);
        let mut inputs = Scaling::of_matrix(&logs.pairs);
        if discounting.horizon != Horizon::Infinite {
            // The share of the horizon that is left, as if it were uniform from 0 to 1.
            inputs.mean.push(0.5);
            inputs.factor.push(12f32.sqrt());
        }
        Self {
            inputs,
            unit: discounting.value_of_constant(typical),
            limits: [least, most].map(|reward| discounting.value_of_constant(reward)),
        }
    }

    /// The target network, as a plain network on raw inputs.
    pub fn estimate(&self, state: &NetworkState) -> Weights {
        let weights = state.target.as_ref().unwrap_or(&state.weights);
        self.inputs.folded(weights, self.unit)
    }
}
