//! The actions that a task allows.

use crate::random::Stream;

/// The range of one component of an action.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub low: f32,
    pub high: f32,
}

impl Bounds {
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

/// A box of vectors.
#[derive(Clone, Debug)]
pub struct ActionSpace {
    pub bounds: Vec<Bounds>,
}

impl ActionSpace {
    pub fn new(bounds: &[Bounds]) -> Self {
        Self {
            bounds: bounds.to_vec(),
        }
    }

    pub fn width(&self) -> usize {
        self.bounds.len()
    }

    pub fn draw_uniform(&self, stream: &mut Stream, action: &mut [f32]) {
        for (value, bounds) in action.iter_mut().zip(&self.bounds) {
            *value = stream.between(bounds.low.into(), bounds.high.into()) as f32;
        }
    }

    /// The log density of `draw_uniform`.
    pub fn uniform_log_density(&self) -> f64 {
        let log_width = |bounds: &Bounds| libm::log(f64::from(bounds.high - bounds.low));
        -self.bounds.iter().map(log_width).sum::<f64>()
    }

    /// The root mean square of the difference between two actions, in action bounds.
    pub fn distance(&self, first: &[f32], second: &[f32]) -> f64 {
        let mut squares = 0.0;
        for ((first, second), bounds) in first.iter().zip(second).zip(&self.bounds) {
            let share = f64::from((first - second) / bounds.half_width().max(1e-12));
            squares += share * share;
        }
        (squares / self.width() as f64).sqrt()
    }
}
