//! Value functions that compete on the same held-out rows.

use super::statistics::{mean, root_mean_square};

#[derive(Clone, PartialEq)]
pub struct Candidate {
    /// Q(s, a)
    pub q: Vec<f64>,
    /// γ Q(s′, π(s′)), or 0 after a terminal.
    pub v: Vec<f64>,
}

impl Candidate {
    pub fn new(q: Vec<f64>, next_q: &[f64], gamma: f64) -> Self {
        let v = next_q.iter().map(|next_q| gamma * next_q).collect();
        Self { q, v }
    }
}

/// The candidates are all finite, and no two are alike.
pub struct Pool<'a> {
    pub candidates: &'a [Candidate],
    pub reward: &'a [f64],
    /// γ, or 0 after a terminal.
    pub discount: &'a [f64],
}

impl Pool<'_> {
    pub fn rows(&self) -> usize {
        self.reward.len()
    }

    pub fn residual(&self, candidate: &Candidate, row: usize) -> f64 {
        candidate.q[row] - self.reward[row] - candidate.v[row]
    }

    /// The size of the mean residual.
    pub fn drift(&self, candidate: &Candidate) -> f64 {
        (mean(&candidate.q) - mean(self.reward) - mean(&candidate.v)).abs()
    }

    /// The least of any candidate, over the RMS reward.
    pub fn least_drift(&self) -> Option<f64> {
        let typical_reward = root_mean_square(self.reward).max(f64::MIN_POSITIVE);
        let drifts = self
            .candidates
            .iter()
            .map(|it| self.drift(it) / typical_reward);
        drifts.reduce(f64::min)
    }
}
