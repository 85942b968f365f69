//! Ranks, and how good a ranking turns out to be.

use super::correlation::spearman;

/// From 1 for the lowest score. Equal scores are ranked in their order, and what is not a number
/// comes last.
pub fn ranks(scores: &[f64]) -> Vec<usize> {
    // Adding 0 turns −0 into 0.
    let key = |index: usize| {
        if scores[index].is_nan() {
            f64::INFINITY
        } else {
            scores[index] + 0.0
        }
    };
    let mut order: Vec<_> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
    let mut ranks = vec![0; scores.len()];
    for (place, index) in order.into_iter().enumerate() {
        ranks[index] = place + 1;
    }
    ranks
}

/// The same from 1 for the highest value.
pub fn ranks_of_values(values: &[f64]) -> Vec<usize> {
    ranks(&negated(values))
}

fn negated(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| -value).collect()
}

/// Scores that ranked some things, beside the true losses of those things. Lower is better in both.
pub struct Grading {
    scores: Vec<f64>,
    losses: Vec<f64>,
    /// The loss that counts as a regret of 1.
    worst: f64,
}

impl Grading {
    pub fn of_losses(scores: &[f64], losses: &[f64], worst: f64) -> Self {
        Self {
            scores: scores.to_vec(),
            losses: losses.to_vec(),
            worst,
        }
    }

    /// For policies, where higher is better.
    pub fn of_values(estimates: &[f64], true_values: &[f64]) -> Self {
        let losses = negated(true_values);
        let worst = losses.iter().copied().fold(f64::MIN, f64::max);
        Self::of_losses(&negated(estimates), &losses, worst)
    }

    /// What is infinite or not a number counts as the worst.
    pub fn spearman(&self) -> Option<f64> {
        let capped = |values: &[f64]| values.iter().map(|it| it.min(f64::MAX)).collect::<Vec<_>>();
        spearman(&capped(&self.scores), &capped(&self.losses))
    }

    /// The lowest loss among the first `k`.
    pub fn best_of_first(&self, k: usize) -> f64 {
        let ranked = ranks(&self.scores).into_iter().zip(&self.losses);
        let first = ranked.filter(|(rank, _)| *rank <= k).map(|(_, loss)| *loss);
        first.fold(f64::INFINITY, f64::min)
    }

    /// DOPE's regret@k: how much worse the best of the first `k` is than the best of all, as a
    /// share of the way to the worst.
    pub fn regret(&self, k: usize) -> Option<f64> {
        let best = self.best_of_first(usize::MAX);
        let picked = self.best_of_first(k);
        if !best.is_finite() {
            return None;
        }
        if picked == best {
            return Some(0.0);
        }
        Some(((picked - best) / (self.worst - best).max(0.0)).min(1.0))
    }
}
