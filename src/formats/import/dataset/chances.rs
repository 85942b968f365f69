//! The logged probability of each action that was taken.

use anyhow::{Result, bail, ensure};

use super::field::Field;
use super::log::{Log, Place};
use super::measures::BEYOND_CHANCE;

/// A probability of 1 may have been rounded up.
const ROUNDING: f64 = 1e-6;

/// The row's `behavior_logp`, from either column. For continuous actions it is a density, and has no upper limit.
pub fn logp_of(log: &Log, row: usize, is_discrete: bool, place: Place) -> Result<Option<f64>> {
    let (field, logp) = match log.number(Field::BehaviorProbability, row) {
        Some(chance) => (Field::BehaviorProbability, libm::log(chance)),
        None => match log.number(Field::BehaviorLogp, row) {
            Some(logp) => (Field::BehaviorLogp, logp),
            None => return Ok(None),
        },
    };
    if !logp.is_finite() || is_discrete && logp > ROUNDING {
        let rule = match field {
            Field::BehaviorLogp => "the logarithm of a probability is at most 0",
            _ if is_discrete => {
                "the probability of an action that was taken is above 0 and at most 1"
            }
            _ => "the density of an action that was taken is above 0",
        };
        bail!(
            "{} is {}, but {rule}. Correct it, or leave the column out with `columns: {{{}: none}}`",
            log.cell(field, row, 0, place),
            log.values(field, row)[0],
            field.name()
        );
    }
    Ok(Some(if is_discrete { logp.min(0.0) } else { logp }))
}

/// Of two treatments, a "propensity" is often that of the second, whichever was given. The two readings are told
/// apart by this: over all rows, an action's indicator divided by its true probability averages 1.
pub fn refuse_chances_of_one_action(log: &Log) -> Result<()> {
    let (Some(chances), Some(actions)) = (
        log.column(Field::BehaviorProbability),
        log.column(Field::Action),
    ) else {
        return Ok(());
    };
    let mut rows: Vec<_> = actions.values.iter().zip(&chances.values).collect();
    rows.retain(|&(action, &chance)| action.is_finite() && chance > 0.0 && chance < 1.0);
    let mut distinct: Vec<_> = rows.iter().map(|(action, _)| action.to_bits()).collect();
    distinct.sort_unstable();
    distinct.dedup();
    // A behaviour that is sure of some actions has no chance of the other there, so the average is lower.
    if actions.width != 1 || distinct.len() != 2 || chances.values.contains(&1.0) {
        return Ok(());
    }
    for action in distinct {
        let misfit = |chance_of: fn(f64) -> f64| {
            let weight = |&(own, &chance): &(&f64, &f64)| {
                f64::from(own.to_bits() == action) / chance_of(chance)
            };
            let excess: f64 = rows.iter().map(|row| weight(row) - 1.0).sum();
            let squares: f64 = rows.iter().map(|row| (weight(row) - 1.0).powi(2)).sum();
            excess.abs() / squares.sqrt()
        };
        let name = log.name(Field::BehaviorProbability);
        ensure!(
            misfit(|chance| chance) <= BEYOND_CHANCE || misfit(|chance| 1.0 - chance) > 3.0,
            "`{name}` looks like the probability of one of the two actions, whichever was taken. Make it that of the \
             action that was taken, leave it out with `columns: {{behavior_probability: none}}`, or say that it is right \
             with `columns: {{behavior_probability: {name}}}`"
        );
    }
    Ok(())
}
