//! The paper's behaviour policy, and its like for targets that sample or have discrete actions.

use std::f64::consts::{SQRT_2, TAU};

use anyhow::Result;

use super::distribution::Distribution;
use super::policy::{Actions, Gap, Policy};
use super::space::{ActionSpace, Squash};
use crate::nn::Matrix;
use crate::random::Stream;

/// With probability `noise` the action is uniform. Otherwise it is the target's. To a certain
/// continuous action, Gaussian noise of `noise` times the action bound is added, and the sum is clipped.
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
        self.mixed_with_uniform(gaussian, !is_inside)
    }

    /// The log density of an action, given that which it has when it is not uniform. Beside the mass
    /// on a bound, the uniform density counts for nothing.
    fn mixed_with_uniform(&self, log_density: f64, is_mass_on_bound: bool) -> f64 {
        let own = libm::log(1.0 - self.noise) + log_density;
        if is_mass_on_bound && self.noise < 1.0 {
            return own;
        }
        let uniform = libm::log(self.noise) + self.action_space().uniform_log_density();
        let larger = own.max(uniform);
        let smaller = own.min(uniform);
        larger + libm::log1p(libm::exp(smaller - larger))
    }

    /// For an action that was drawn from this row of `target`. Returns the log density of what it leaves.
    fn replace_some(
        &self,
        target: &Distribution,
        row: usize,
        stream: &mut Stream,
        action: &mut [f32],
    ) -> f64 {
        let space = self.action_space();
        if stream.unit() < self.noise {
            space.draw_uniform(stream, action);
        }
        let is_clipped = matches!(target, Distribution::Gaussian(it) if it.squash == Squash::Clip);
        let mut components = action.iter().zip(&space.bounds);
        let is_on_bound = components.any(|(&value, it)| value == it.low || value == it.high);
        let log_density = target.log_density(row, action);
        let log_density = log_density.expect("only a certain action has none");
        self.mixed_with_uniform(log_density, is_clipped && is_on_bound)
    }
}

impl Policy for Behavior<'_> {
    fn action_space(&self) -> &ActionSpace {
        self.target.action_space()
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        actions.log_densities.clear();
        self.target.act(obs, stream, actions)?;
        if self.noise == 0.0 {
            return Ok(());
        }
        if !actions.log_densities.is_empty() {
            let target = self.target.distribution(obs)?;
            for (row, log_density) in actions.log_densities.iter_mut().enumerate() {
                *log_density = self.replace_some(&target, row, stream, actions.values.row_mut(row));
            }
            return Ok(());
        }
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

    fn explain_gap(&self, obs: &[f32]) -> Option<Gap> {
        self.target.explain_gap(obs)
    }
}
