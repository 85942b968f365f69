//! Importance ratios: the target's chance of each logged action, over the behaviour policy's.

use super::kernel::Kernel;
use super::target::TargetPairs;
use crate::domain::Distribution;
use crate::parallel;

/// How the logged actions compare with the target's.
pub enum Ratios {
    Unknown,
    /// The logs are the target's own, so every weight is 1.
    One,
    Known {
        behavior_logp: Vec<f64>,
        /// Whether that was estimated from the logs, and not logged.
        is_estimated: bool,
        /// It knows how continuous logs meet their bounds.
        kernel: Kernel,
        /// Only a deterministic continuous target is blurred.
        bandwidth: f64,
    },
}

impl Ratios {
    pub fn are_estimated(&self) -> bool {
        matches!(
            self,
            Self::Known {
                is_estimated: true,
                ..
            }
        )
    }

    /// Where the behaviour policy's probabilities are from, if any are used.
    pub fn origin(&self) -> &'static str {
        match self {
            Self::Unknown | Self::One => "",
            _ if self.are_estimated() => "estimated",
            _ => "logged",
        }
    }

    pub fn are_blurred(&self, pairs: &TargetPairs) -> bool {
        matches!(self, Self::Known { .. }) && matches!(pairs.actions, Distribution::Certain(_))
    }

    /// Their logs at each row, with any kernel so many times as wide as was asked for.
    pub fn logs(&self, pairs: &TargetPairs, widening: f64) -> Vec<f64> {
        let Self::Known {
            behavior_logp,
            kernel,
            bandwidth,
            ..
        } = self
        else {
            return vec![0.0; pairs.logs.rows()];
        };
        parallel::map((0..behavior_logp.len()).collect(), |row| {
            let action = pairs.logs.action(row);
            let target = match &pairs.actions {
                Distribution::Certain(centres) => {
                    Some(kernel.log_density(action, centres.row(row), widening * bandwidth))
                }
                Distribution::Gaussian(it) if !kernel.is_comparable(action, it.squash) => None,
                sampled => sampled.log_density(row, action),
            };
            target.unwrap_or(f64::NEG_INFINITY) - behavior_logp[row]
        })
    }
}
