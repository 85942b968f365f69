//! How long jobs took, against what their kind had expected.

/// What even an empty job may take.
const FIXED_SECONDS: f64 = 0.05;

#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    jobs: f64,
    taken: f64,
    expected: f64,
}

impl Pace {
    pub fn add(&mut self, taken: f64, expected: f64) {
        self.jobs += 1.0;
        self.taken += taken;
        self.expected += expected;
    }

    /// Lets the jobs so far count for less than those to come.
    pub fn fade(&mut self, factor: f64) {
        self.jobs *= factor;
        self.taken *= factor;
        self.expected *= factor;
    }

    pub fn is_empty(&self) -> bool {
        self.jobs == 0.0
    }

    /// The seconds taken for each that was expected, once any were.
    pub fn ratio(&self) -> Option<f64> {
        (self.expected > 0.0).then(|| self.taken / self.expected)
    }

    /// The seconds for a job. Tiny jobs measure little but the fixed cost of one, so that is added and not scaled.
    pub fn estimate(&self, expected: f64) -> f64 {
        if self.is_empty() {
            return expected;
        }
        let fixed = (self.taken - self.expected).clamp(0.0, FIXED_SECONDS * self.jobs);
        let ratio = (self.taken - fixed + FIXED_SECONDS) / (self.expected + FIXED_SECONDS);
        fixed / self.jobs + expected * ratio
    }

    /// Whether the past jobs were large enough to tell of one that is expected to take so long.
    pub fn is_evidence_for(&self, expected: f64) -> bool {
        !self.is_empty() && self.expected / self.jobs >= (expected / 10.0).min(1.0)
    }
}
