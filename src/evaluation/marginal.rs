//! A policy's value from marginal weights, which take no product over time.
//!
//! A row's weight w is Σₜ γᵗ times the target's chance of its state and action at time t, shared among
//! the rows that have them. Its part from the horizon's last step is ℓ.
//!
//! ```text
//! marginal                   Σ w r
//! marginal doubly robust     mean V(s₀) + Σ w (r + γ V(s′) − Q(s, a)) − γ Σ ℓ V(s′)
//! ```
//!
//! With the right weights the second equals the first for any Q that does not change with time.

use super::estimates::{Estimate, Evidence, Method};
use super::statistics::{Interval, margin_of_mean, mean, mean_of};
use super::target::{Predictions, TargetPairs};

/// More weight than this below 0, as a share of all, shows that a linear fit reaches beyond the logs.
const MOST_NEGATIVE: f64 = 0.2;

pub struct MarginalWeights {
    /// w of each row. It is NaN throughout if no weights were found.
    pub total: Vec<f64>,
    /// ℓ of each row.
    pub last: Vec<f64>,
    /// Where the target goes beyond the logs, if it does.
    pub warning: Option<String>,
}

impl MarginalWeights {
    /// The effective number of rows, in episodes of the logs' mean length.
    pub fn effective_episodes(&self, episodes: usize) -> f64 {
        let sum: f64 = self.total.iter().sum();
        let squares: f64 = self.total.iter().map(|weight| weight * weight).sum();
        (episodes as f64 * sum * sum / squares / self.total.len() as f64).max(0.0)
    }

    fn doubt(&self) -> Option<String> {
        let sizes: f64 = self.total.iter().map(|weight| weight.abs()).sum();
        let negative: f64 = self.total.iter().map(|weight| (-weight).max(0.0)).sum();
        if !sizes.is_finite() {
            return Some("no marginal weights are stable: the target leaves the logs".into());
        }
        let beyond = "many marginal weights are negative: the target leaves the logs";
        let doubt = (negative > MOST_NEGATIVE * sizes).then(|| beyond.into());
        self.warning.clone().or(doubt)
    }

    /// What each trajectory adds to the doubly robust value beyond the mean of V(s₀), which comes first.
    fn corrections(&self, pairs: &TargetPairs, gamma: f64, own: &Predictions) -> (f64, Vec<f64>) {
        let logs = pairs.logs;
        let starts: Vec<_> = pairs
            .episodes()
            .map(|(_, rows)| own.v[rows.start])
            .collect();
        let direct = mean(&starts);
        let mut parts = Vec::new();
        for (rows, &last_v) in pairs.trajectories.iter().zip(&own.last_v) {
            let mut part = match logs.step[rows.start] {
                0 => (own.v[rows.start] - direct) / starts.len() as f64,
                _ => 0.0,
            };
            for row in rows.clone() {
                let next_v = if row + 1 < rows.end {
                    own.v[row + 1]
                } else {
                    last_v
                };
                let later = logs.discount(row, gamma) * next_v;
                part += self.total[row] * (logs.reward[row] + later - own.q[row]);
                part -= self.last[row] * later;
            }
            parts.push(part);
        }
        (direct, parts)
    }

    /// `estimators` have their values with the whole horizon ahead, at every row.
    pub fn estimates(&self, evidence: &Evidence, estimators: &[Predictions]) -> Vec<Estimate> {
        let pairs = evidence.pairs;
        let warning = evidence.lack_of_support().or(self.doubt());
        let plain = |method: Method, value: f64| Estimate {
            method,
            value,
            interval: None,
            sampling: None,
            varies_with_estimators: false,
            effective_episodes: self.effective_episodes(pairs.trajectories.len()),
            diverged: false,
            warning: warning.clone().unwrap_or_default(),
        };
        let rewards = self.total.iter().zip(&pairs.logs.reward);
        let marginal = rewards.map(|(weight, reward)| weight * reward).sum();
        let mut estimates = vec![plain(Method::Marginal, marginal)];
        if estimators.is_empty() {
            return estimates;
        }

        let mut values = Vec::new();
        let mut parts = Vec::new();
        for own in estimators {
            let (direct, own_parts) = self.corrections(pairs, evidence.discounting.gamma, own);
            values.push(direct + own_parts.iter().sum::<f64>());
            parts.push(own_parts);
        }
        let count = pairs.trajectories.len();
        let scaled = |index: usize| count as f64 * mean_of(parts.iter().map(|it| it[index]));
        let margin = margin_of_mean(&(0..count).map(scaled).collect::<Vec<_>>());
        let between = margin_of_mean(&values);
        let value = mean(&values);
        let margin = margin.map(|margin| libm::hypot(margin, between.unwrap_or(0.0)));
        let sampling = margin.and_then(|margin| Interval::around(value, margin).if_finite());
        estimates.push(Estimate {
            sampling: sampling.filter(|_| warning.is_none()),
            varies_with_estimators: between.is_some(),
            diverged: estimators.iter().any(|it| it.diverged),
            ..plain(Method::MarginalDoublyRobust, value)
        });
        estimates
    }
}
