//! A deterministic target, blurred so that logged actions have a density under it.

use std::f64::consts::{SQRT_2, TAU};

use crate::domain::{ActionSpace, Bounds, Logs, Squash};

/// The strip inside a bound, as a share of the action bound, that shows how crowded the bound is.
const STRIP: f32 = 1e-3;
/// Fewer actions than this on a bound, or beyond it, are accidents of rounding.
const FEWEST: usize = 3;

/// What the behaviour policy does at one bound of one component.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    /// Actions go beyond it, so they were logged before any clipping.
    Open,
    /// Actions pile up on it, and `behavior_logp` counts their mass.
    Clipped,
    /// Actions stay inside, as after tanh.
    Closed,
}

impl Edge {
    /// From how far beyond the bound each action is, in action bounds.
    fn shown_by(excesses: impl Iterator<Item = f32>) -> Self {
        let mut beyond = 0;
        let mut on = 0;
        let mut just_inside = 0;
        for excess in excesses {
            beyond += usize::from(excess > 0.0);
            on += usize::from(excess == 0.0);
            just_inside += usize::from(-STRIP < excess && excess < 0.0);
        }
        let is_a_habit = |count: usize| count >= FEWEST && count > just_inside;
        if is_a_habit(beyond) && beyond > on {
            Self::Open
        } else if is_a_habit(on) {
            Self::Clipped
        } else {
            Self::Closed
        }
    }
}

/// A Gaussian around the target's action. It treats each bound as the behaviour policy does, or the
/// ratio of their densities would compare unlike things.
pub struct Kernel {
    /// Each component's bounds, and the edges at the low one and the high one.
    components: Vec<(Bounds, [Edge; 2])>,
}

impl Kernel {
    /// For logs whose actions are known to have been clipped.
    pub fn clipped(space: &ActionSpace) -> Self {
        let components = space
            .bounds
            .iter()
            .map(|&bounds| (bounds, [Edge::Clipped; 2]));
        Self {
            components: components.collect(),
        }
    }

    pub fn fitting(logs: &Logs, space: &ActionSpace) -> Self {
        let mut components = Vec::new();
        for (index, &bounds) in space.bounds.iter().enumerate() {
            let values = || (0..logs.rows()).map(|row| logs.action(row)[index]);
            let low = values().map(|value| (bounds.low - value) / bounds.half_width());
            let high = values().map(|value| (value - bounds.high) / bounds.half_width());
            components.push((bounds, [Edge::shown_by(low), Edge::shown_by(high)]));
        }
        Self { components }
    }

    /// Those of a component's two bounds on which actions pile up.
    pub fn clipped_at(&self, component: usize) -> [Option<f32>; 2] {
        let (bounds, [low, high]) = self.components[component];
        [(bounds.low, low), (bounds.high, high)]
            .map(|(bound, edge)| (edge == Edge::Clipped).then_some(bound))
    }

    /// Whether a Gaussian target can take this logged action in the same sense as the behaviour policy
    /// did. On a bound, both must count a mass or both a density.
    pub fn is_comparable(&self, action: &[f32], squash: Squash) -> bool {
        for (&value, (bounds, edges)) in action.iter().zip(&self.components) {
            for (excess, edge) in [bounds.low - value, value - bounds.high].iter().zip(edges) {
                let agrees = match squash {
                    _ if *excess < 0.0 => true,
                    Squash::Tanh => *edge == Edge::Closed,
                    Squash::Clip if *excess == 0.0 => *edge == Edge::Clipped,
                    Squash::Clip => *edge == Edge::Open,
                };
                if !agrees {
                    return false;
                }
            }
        }
        true
    }

    /// `bandwidth` is a share of the action bound.
    pub fn log_density(&self, action: &[f32], centre: &[f32], bandwidth: f64) -> f64 {
        let mut sum = 0.0;
        for (index, &(bounds, edges)) in self.components.iter().enumerate() {
            let value = action[index];
            let deviation = bandwidth * f64::from(bounds.half_width());
            let z = |value: f32| (f64::from(value) - f64::from(centre[index])) / deviation;
            let mass_beyond =
                |side: usize| libm::erfc([-z(bounds.low), z(bounds.high)][side] / SQRT_2) / 2.0;
            let is_reached = [value <= bounds.low, value >= bounds.high];

            let mut log_density = -z(value) * z(value) / 2.0 - libm::log(deviation * TAU.sqrt());
            let mut mass = 1.0;
            for side in 0..2 {
                match (edges[side], is_reached[side]) {
                    (Edge::Clipped, true) => log_density = libm::log(mass_beyond(side)),
                    (Edge::Closed, true) => return f64::NEG_INFINITY,
                    (Edge::Closed, false) => mass -= mass_beyond(side),
                    _ => {}
                }
            }
            sum += log_density - libm::log(mass);
        }
        sum
    }
}
