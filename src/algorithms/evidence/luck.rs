//! How lucky a sampling policy's episodes were, by FQE's values.
//!
//! ```text
//! luck = V(s₀) − mean V(s₀) + Σ γᵗ (Q(sₜ, aₜ) − V(sₜ))
//! ```
//!
//! Its mean is 0 however wrong Q is. So taking it from the returns adds no bias, and where Q is any
//! good, a few episodes then do the work of many.

use anyhow::Result;

use crate::domain::{Env, Policy, Rollout, ValueFunction};
use crate::evaluation::statistics::{mean, mean_of};
use crate::nn::Matrix;
use crate::random::Stream;

pub struct Luck {
    pub q: ValueFunction,
    /// Over all of the logs' start states.
    pub mean_start_value: f64,
}

impl Luck {
    /// That of the actions which the episodes are about to take, and at step 0 of their start states too.
    pub fn of_step(
        &self,
        rollout: &Rollout<impl Env>,
        policy: &dyn Policy,
        step: usize,
        stream: &mut Stream,
    ) -> Result<Vec<f64>> {
        let obs = &rollout.episodes.obs;
        let mut pairs = Matrix::zeros(obs.rows(), obs.cols() + policy.action_space().width());
        for episode in 0..obs.rows() {
            rollout.write_pair(episode, pairs.row_mut(episode));
        }
        let mut luck = self.q.values(&pairs, |_| step);
        let expected = match step {
            0 => vec![self.mean_start_value; obs.rows()],
            _ => self.q.drawn_state_values(
                obs,
                obs.cols(),
                &policy.distribution(obs)?,
                |_| step,
                1,
                stream,
            ),
        };
        for (luck, expected) in luck.iter_mut().zip(expected) {
            *luck -= expected;
        }
        Ok(luck)
    }
}

/// Takes from each return as much of its luck as makes them vary least, and never more than all of it.
pub fn without_luck(mut returns: Vec<f64>, luck: &[f64]) -> Vec<f64> {
    let mean_luck = mean(luck);
    let moment = |values: &[f64]| {
        mean_of(
            luck.iter()
                .zip(values)
                .map(|(luck, value)| (luck - mean_luck) * value),
        )
    };
    let share = (moment(&returns) / moment(luck)).min(1.0);
    if share > 0.0 && mean_luck.is_finite() && moment(luck) > 0.0 {
        for (value, luck) in returns.iter_mut().zip(luck) {
            *value -= share * luck;
        }
    }
    returns
}
