//! A deterministic target, blurred so that logged actions have a density under it.

use std::f64::consts::{SQRT_2, TAU};

use crate::nn::Bounds;
use crate::sim::clipped_normal_log_density;

/// A Gaussian around the target's action. It treats the bounds as the behaviour policy does, or the ratio of their
/// densities would compare unlike things.
pub struct Kernel<'a> {
    bounds: &'a [Bounds],
    /// As a share of the action bound.
    width: f64,
    edge: Edge,
}

enum Edge {
    /// Some logged actions lie outside, so they were logged before any clipping.
    Open,
    /// Some lie on the bounds.
    Clipped,
    /// All lie inside.
    Truncated,
}

impl<'a> Kernel<'a> {
    pub fn fitting<'b>(
        actions: impl Iterator<Item = &'b [f32]>,
        bounds: &'a [Bounds],
        width: f64,
    ) -> Self {
        let beyond = actions
            .flat_map(|action| action.iter().zip(bounds))
            .map(|(value, it)| (value - it.high).max(it.low - value));
        let edge = match beyond.fold(f32::MIN, f32::max) {
            0.0 => Edge::Clipped,
            ..0.0 => Edge::Truncated,
            _ => Edge::Open,
        };
        Self {
            bounds,
            width,
            edge,
        }
    }

    pub fn log_density(&self, action: &[f32], centre: &[f32]) -> f64 {
        if matches!(self.edge, Edge::Clipped) {
            return clipped_normal_log_density(action, centre, self.width, self.bounds);
        }
        let components =
            action
                .iter()
                .zip(centre)
                .zip(self.bounds)
                .map(|((&value, &centre), bounds)| {
                    let deviation = self.width * f64::from(bounds.half_width());
                    let z = |value: f32| (f64::from(value) - f64::from(centre)) / deviation;
                    let inside = (libm::erf(z(bounds.high) / SQRT_2)
                        - libm::erf(z(bounds.low) / SQRT_2))
                        / 2.0;
                    -z(value) * z(value) / 2.0
                        - libm::log(
                            deviation
                                * TAU.sqrt()
                                * if matches!(self.edge, Edge::Open) {
                                    1.0
                                } else {
                                    inside
                                },
                        )
                });
        components.sum()
    }
}
