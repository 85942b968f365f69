//! The actions that a task allows.

use super::labels::ActionLabels;
use crate::random::Stream;

/// The range of one component of an action.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub low: f32,
    pub high: f32,
}

impl Bounds {
    pub const UNIT: Self = Self {
        low: -1.0,
        high: 1.0,
    };

    /// "The action bound", by which noise is scaled.
    pub fn half_width(self) -> f32 {
        (self.high - self.low) / 2.0
    }

    /// Maps [−1, 1] onto the range.
    pub fn stretch(self, squashed: f32) -> f32 {
        (self.high + self.low) / 2.0 + squashed * self.half_width()
    }

    pub fn clip(self, action: f32) -> f32 {
        action.clamp(self.low, self.high)
    }
}

/// How a network's output is brought within the action bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Squash {
    Tanh,
    Clip,
}

/// A box of vectors, or some discrete actions.
#[derive(Clone, Debug)]
pub struct ActionSpace {
    /// For discrete actions, 0 to 1 in the column of each.
    pub bounds: Vec<Bounds>,
    /// Only discrete actions have them.
    pub labels: Option<ActionLabels>,
}

impl ActionSpace {
    pub fn new(bounds: &[Bounds]) -> Self {
        Self {
            bounds: bounds.to_vec(),
            labels: None,
        }
    }

    pub fn discrete(labels: ActionLabels) -> Self {
        Self {
            bounds: vec![
                Bounds {
                    low: 0.0,
                    high: 1.0
                };
                labels.0.len()
            ],
            labels: Some(labels),
        }
    }

    pub fn is_discrete(&self) -> bool {
        self.labels.is_some()
    }

    pub fn width(&self) -> usize {
        self.bounds.len()
    }

    pub fn draw_uniform(&self, stream: &mut Stream, action: &mut [f32]) {
        if self.is_discrete() {
            action.fill(0.0);
            action[stream.below(self.width())] = 1.0;
            return;
        }
        for (value, bounds) in action.iter_mut().zip(&self.bounds) {
            *value = stream.between(bounds.low.into(), bounds.high.into()) as f32;
        }
    }

    /// The log density of `draw_uniform`.
    pub fn uniform_log_density(&self) -> f64 {
        if self.is_discrete() {
            return -libm::log(self.width() as f64);
        }
        let log_width = |bounds: &Bounds| libm::log(f64::from(bounds.high - bounds.low));
        -self.bounds.iter().map(log_width).sum::<f64>()
    }

    /// The root mean square of the difference between two actions, in action bounds. Between a
    /// discrete action and the chances of each, it is the chance of another action.
    pub fn distance(&self, first: &[f32], second: &[f32]) -> f64 {
        if self.is_discrete() {
            let shared: f32 = first
                .iter()
                .zip(second)
                .map(|(first, second)| first.min(*second))
                .sum();
            return f64::from(1.0 - shared);
        }
        let mut squares = 0.0;
        for ((first, second), bounds) in first.iter().zip(second).zip(&self.bounds) {
            let share = f64::from((first - second) / bounds.half_width().max(1e-12));
            squares += share * share;
        }
        (squares / self.width() as f64).sqrt()
    }
}
