//! The methods for states or actions that have no end: rollouts in learned models, FQE and weights.

use anyhow::{Result, bail};

use super::findings::{Findings, opinion_by_habits, weighted_opinions};
use super::fitted::Fitted;
use super::inquiry::Inquiry;
use super::{fitted, rollouts};
use crate::domain::{Gap, Policy};
use crate::evaluation::margins::Opinion;
use crate::evaluation::ratios::Ratios;
use crate::evaluation::statistics::mean;
use crate::evaluation::target::TargetPairs;

const MOST_CHECKED_ROWS: usize = 20_000;
/// Estimated weights know nothing of an action where it was never taken.
const MOST_UNTRIED: f64 = 0.01;

impl Inquiry<'_> {
    pub fn gather(&self, ratios: Ratios) -> Result<Findings> {
        let pause = || self.checkpoints.pause();
        let (at_logged_rows, place) = self.unlogged_actions()?;
        let pairs = TargetPairs::new(self.logs, self.policy)?;
        let Fitted {
            mut fit,
            predictions,
            luck,
        } = fitted::run(self, &pairs)?;
        let (members, mut departure) = rollouts::run(self, luck.as_ref(), &pause)?;
        fit.is_luck_removed = luck.is_some();

        let episodes = self.logs.step.iter().filter(|&&step| step == 0).count();
        let steps = (self.logs.rows() as f64 / episodes as f64)
            .min(self.discounting.value_of_constant(1.0));
        let in_models = departure.unlogged_share.unwrap_or(0.0);
        fit.unlogged_share = (steps * at_logged_rows).max(in_models).min(1.0);
        departure.unlogged_share = self
            .policy
            .action_space()
            .is_discrete()
            .then_some(fit.unlogged_share);
        if place.is_some() {
            departure.place = place;
            departure.distance = None;
        }

        let mut opinions = vec![
            Opinion::of_rollouts(&members, &fit, self.stake).for_width(self.model.width()),
            Opinion::of_fqe(&fit, &members, self.stake),
        ];
        // Where neither method can tell, FQE guesses better than poor models do.
        if self.model.are_poor() && opinions[0].is_hopeless(self.stake) {
            opinions[0].margin = f64::INFINITY;
        }
        let Self {
            discounting, seed, ..
        } = *self;
        match (ratios, &self.model.habits) {
            _ if at_logged_rows > 0.0 => {}
            (Ratios::Unknown, Some(habits)) if fit.untried_share < MOST_UNTRIED => {
                opinions.extend(opinion_by_habits(&pairs, &predictions, habits, self)?);
            }
            (ratios, _) => opinions.extend(weighted_opinions(
                &pairs,
                &predictions,
                ratios,
                discounting,
                seed,
                &pause,
            )?),
        }
        Ok(Findings {
            opinions,
            members,
            departure,
            stake: self.stake,
        })
    }

    /// The policy's mean chance of an action that the logs lack, at their own rows, and that action.
    fn unlogged_actions(&self) -> Result<(f64, Option<String>)> {
        let rows = (0..self.logs.rows()).step_by(self.logs.rows().div_ceil(MOST_CHECKED_ROWS));
        let (obs, _) = self.logs.obs_and_actions(&rows.collect::<Vec<_>>());
        let chances = self.policy.chances_of_unlogged(&obs)?;
        let Some(row) = chances.iter().position(|&chance| chance > 0.0) else {
            return Ok((0.0, None));
        };
        match self.policy.gap_at(obs.row(row))? {
            Some(Gap::UnknownAction(label)) => {
                Ok((mean(&chances), Some(format!("action = {label}"))))
            }
            Some(Gap::UnlistedState) => {
                let place = self
                    .encoding
                    .columns
                    .describe(self.encoding.decoded(&obs).row(row));
                bail!(
                    "the policy has no action for {place}, which the logs reach; add a row for it"
                )
            }
            None => Ok((mean(&chances), None)),
        }
    }
}
