//! The paper's behaviour policy.

use std::f64::consts::{SQRT_2, TAU};

use anyhow::Result;

use super::policy::{Actions, Policy};
use super::space::ActionSpace;
use crate::nn::Matrix;
use crate::random::Stream;

/// With probability `noise` the action is uniform. Otherwise it is the target's, plus Gaussian
/// noise of `noise` times the action bound, and clipped.
pub struct Behavior<'a> {
    pub target: &'a dyn Policy,
    pub noise: f64,
}

impl Behavior<'_> {
    fn perturb(&self, stream: &mut Stream, action: &mut [f32]) {
        let space = self.action_space();
        if stream.unit() < self.noise {
            space.draw_uniform(stream, action);
            return;
        }
        for (value, bounds) in action.iter_mut().zip(&space.bounds) {
            let noise = (self.noise * stream.normal()) as f32 * bounds.half_width();
            *value = bounds.clip(*value + noise);
        }
    }

    /// Clipping piles mass on the bounds. So a component on a bound counts with that mass, and
    /// any other with its density.
    fn log_density(&self, action: &[f32], centre: &[f32]) -> f64 {
        let space = self.action_space();
        let mut gaussian = 0.0;
        let mut is_inside = true;
        for ((&value, &centre), bounds) in action.iter().zip(centre).zip(&space.bounds) {
            let deviation = self.noise * f64::from(bounds.half_width());
            let z = (f64::from(value) - f64::from(centre)) / deviation;
            is_inside &= bounds.low < value && value < bounds.high;
            gaussian += if value >= bounds.high {
                libm::log(libm::erfc(z / SQRT_2) / 2.0)
            } else if value <= bounds.low {
                libm::log(libm::erfc(-z / SQRT_2) / 2.0)
            } else {
                -z * z / 2.0 - libm::log(deviation * TAU.sqrt())
            };
        }
        let gaussian = libm::log(1.0 - self.noise) + gaussian;
        if !is_inside && self.noise < 1.0 {
            return gaussian;
        }
        let uniform = libm::log(self.noise) + space.uniform_log_density();
        let larger = gaussian.max(uniform);
        let smaller = gaussian.min(uniform);
        larger + libm::log1p(libm::exp(smaller - larger))
    }
}

impl Policy for Behavior<'_> {
    fn action_space(&self) -> &ActionSpace {
        self.target.action_space()
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        self.target.act(obs, stream, actions)?;
        if self.noise == 0.0 {
            return Ok(());
        }
        actions.log_densities.clear();
        for row in 0..obs.rows() {
            let action = actions.values.row_mut(row);
            let centre = action.to_vec();
            self.perturb(stream, action);
            actions
                .log_densities
                .push(self.log_density(action, &centre));
        }
        Ok(())
    }
}
