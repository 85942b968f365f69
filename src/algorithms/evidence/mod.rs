//! What the logs say of one policy's value, by methods that fail differently.

mod fitted;
mod inquiry;
mod rollouts;
mod surprise;

use anyhow::{Result, ensure};

use crate::evaluation::estimates::{Evidence, Method};
use crate::evaluation::margins::{Opinion, Source, stake};
use crate::evaluation::ratios::Ratios;
use crate::evaluation::target::TargetPairs;
pub use inquiry::{Budget, Inquiry};
pub use rollouts::{Departure, ModelRollouts};

pub const VERSION: u32 = 1;

pub struct Findings {
    /// That of the rollouts comes first.
    pub opinions: Vec<Opinion>,
    pub rollouts: ModelRollouts,
    pub stake: f64,
}

impl Inquiry<'_> {
    pub fn gather(&self, ratios: Ratios) -> Result<Findings> {
        ensure!(
            self.logs.step.contains(&0),
            "no row of this dataset is known to begin an episode, so it has no start states"
        );
        let pause = || self.checkpoints.pause();
        let stake = stake(self.logs, self.discounting);
        let rollouts = rollouts::run(self, &pause)?;
        let pairs = TargetPairs::new(self.logs, self.policy)?;
        let (fit, predictions) = fitted::run(self, &pairs)?;
        let mut opinions = vec![
            Opinion::of_rollouts(&rollouts.members, &fit, stake),
            Opinion::of_fqe(&fit, &rollouts.members, stake),
        ];

        let evidence = Evidence {
            pairs: &pairs,
            discounting: self.discounting,
            ratios,
            estimators: &predictions,
        };
        if evidence.has_weight() {
            for estimate in evidence.estimates(self.seed, &pause)? {
                let is_sound = estimate.method != Method::Direct && !estimate.diverged;
                if let Some(interval) = estimate.interval.filter(|_| is_sound) {
                    let source = match estimate.method {
                        Method::Importance => Source::Importance,
                        _ => Source::DoublyRobust,
                    };
                    opinions.push(Opinion::within(source, estimate.value, interval));
                }
            }
        }
        Ok(Findings {
            opinions,
            rollouts,
            stake,
        })
    }
}
