//! Estimated probabilities, and how well they agree with what happened.

const BINS: usize = 10;

pub struct Probabilities {
    /// `counts`, `softmax` or `mixture`.
    pub model: &'static str,
    /// The log chance of each row's action, or its log density.
    pub logp: Vec<f64>,
    pub calibration: Calibration,
}

/// Events, grouped by the chance that they were given.
#[derive(Default)]
pub struct Calibration {
    /// How many more happened than were expected.
    surplus: [f64; BINS],
    expected: f64,
}

impl Calibration {
    pub(super) fn record(&mut self, chance: f64, happened: bool) {
        let bin = ((chance * BINS as f64) as usize).min(BINS - 1);
        self.surplus[bin] += f64::from(happened) - chance;
        self.expected += chance;
    }

    /// The share of all predicted probability that belongs in another group.
    pub fn error(&self) -> f64 {
        self.surplus.iter().map(|it| it.abs()).sum::<f64>() / (2.0 * self.expected)
    }
}
