//! Notices actions that were logged in other units than a policy's or a task's.

use anyhow::{Result, bail, ensure};

use super::field::Field;
use super::log::Log;
use crate::domain::Bounds;

/// Each logged action becomes `offset + scale · action`. A list of one number stands for every component.
#[derive(Clone)]
pub struct Rescaling {
    pub scale: Vec<f64>,
    pub offset: Vec<f64>,
}

impl Rescaling {
    pub fn check_width(&self, width: usize) -> Result<()> {
        for numbers in [&self.scale, &self.offset] {
            ensure!(
                numbers.len() == 1 || numbers.len() == width,
                "`rescale_actions` lists {} numbers, but an action has {width}",
                numbers.len()
            );
        }
        Ok(())
    }

    pub(super) fn apply(&self, log: &mut Log) {
        // Adding 0 would turn −0 into +0, and so change the file's bytes.
        if self.scale.iter().all(|&scale| scale == 1.0)
            && self.offset.iter().all(|&offset| offset == 0.0)
        {
            return;
        }
        let width = log.column(Field::Action).map_or(1, |actions| actions.width);
        let scale: Vec<_> = self.scale.iter().cycle().take(width).collect();
        let offset: Vec<_> = self.offset.iter().cycle().take(width).collect();
        for field in [Field::Action, Field::NextAction] {
            let Some(actions) = log.column_mut(field) else {
                continue;
            };
            for (index, value) in actions.values.iter_mut().enumerate() {
                *value = offset[index % width] + scale[index % width] * *value;
            }
        }
        // A density thins as its space stretches.
        let log_stretch: f64 = scale.iter().map(|&&scale| libm::log(scale)).sum();
        if let Some(densities) = log.column_mut(Field::BehaviorLogp) {
            for logp in &mut densities.values {
                *logp -= log_stretch;
            }
        }
        if let Some(densities) = log.column_mut(Field::BehaviorProbability) {
            for density in &mut densities.values {
                *density /= libm::exp(log_stretch);
            }
        }
    }
}

/// Refuses actions that look confined to another range than `bounds`, which are `whose`, as in "the policy's".
///
/// Small actions pass, and so do those that were logged before clipping: neither has a hard edge in a wrong place.
pub fn check_action_units<'a>(
    actions: impl Iterator<Item = &'a [f32]> + Clone,
    bounds: &[Bounds],
    whose: &str,
) -> Result<()> {
    const CONFIRM: &str = "or `rescale_actions: {scale: 1}` if they are right as they are";
    let values = actions.flat_map(|action| action.iter().copied().zip(bounds.iter().copied()));
    if look_squashed(values.clone()) {
        let scale = list(bounds, Bounds::half_width);
        let offset = list(bounds, middle);
        let offset = if offset == "0" {
            String::new()
        } else {
            format!(", offset: {offset}")
        };
        bail!(
            "the logged actions keep within [-1, 1], as a replay buffer stores them, but {whose} range is [{}, {}]. \
             Give `load_dataset` `rescale_actions: {{scale: {scale}{offset}}}`, {CONFIRM}",
            list(bounds, |bounds| bounds.low),
            list(bounds, |bounds| bounds.high),
        );
    }
    // 1 is on a bound.
    let sizes = values.map(|(value, bounds)| (value - middle(bounds)).abs() / bounds.half_width());
    let largest = sizes.clone().fold(0.0, f32::max);
    let is_mostly_far = share(sizes.clone(), |size| size > 5.0) > 0.5;
    let fills_a_wider_range = share(sizes.clone(), |size| size > 1.25) > 0.1
        && has_hard_edge(sizes, |size| size >= 0.98 * largest);
    ensure!(
        !is_mostly_far && !fills_a_wider_range,
        "the logged actions lie far outside {whose} range, up to {largest:.3} times its bound: are they in other \
         units? Give `load_dataset` `rescale_actions: {{scale: FACTOR}}`, {CONFIRM}"
    );
    Ok(())
}

fn look_squashed(values: impl Iterator<Item = (f32, Bounds)> + Clone) -> bool {
    if values.clone().any(|(value, _)| value.abs() > 1.0001) {
        return false;
    }
    let is_outside = |(value, bounds): (f32, Bounds)| (value - bounds.clip(value)).abs() > 1e-3;
    let outside = share(values.clone(), is_outside);
    if outside > 0.05 && has_hard_edge(values.clone(), |(value, _)| value.abs() >= 0.98) {
        return true;
    }
    if outside > 0.25 && values.clone().any(|(_, bounds)| middle(bounds).abs() > 1.0) {
        return true;
    }
    // A few levels, as in bang-bang control, may include 1 by choice.
    let is_at_false_bound = |(value, bounds): (f32, Bounds)| {
        value >= 0.98 && bounds.high > 1.05 || value <= -0.98 && bounds.low < -1.05
    };
    has_many_levels(values.clone().map(|(value, _)| value))
        && has_hard_edge(values, is_at_false_bound)
}

/// The tail of a bell curve has a value or two near its extreme. A clipped or uniform one has a fair share.
fn has_hard_edge<T>(
    values: impl Iterator<Item = T> + Clone,
    is_at_edge: impl Fn(T) -> bool,
) -> bool {
    let at_edge = values.clone().map(is_at_edge).filter(|&is| is).count();
    at_edge >= 5 && at_edge as f64 > 0.003 * values.count() as f64
}

fn has_many_levels(values: impl Iterator<Item = f32>) -> bool {
    let mut levels = Vec::new();
    for value in values {
        if !levels.contains(&value) {
            levels.push(value);
        }
        if levels.len() > 32 {
            return true;
        }
    }
    false
}

fn share<T>(values: impl Iterator<Item = T> + Clone, test: impl Fn(T) -> bool) -> f64 {
    let passing = values.clone().map(test).filter(|&passes| passes).count();
    passing as f64 / values.count().max(1) as f64
}

fn middle(bounds: Bounds) -> f32 {
    (bounds.low + bounds.high) / 2.0
}

/// One number where all components agree, and else a YAML list.
fn list(bounds: &[Bounds], number: impl Fn(Bounds) -> f32) -> String {
    let numbers: Vec<_> = bounds
        .iter()
        .map(|&bounds| number(bounds).to_string())
        .collect();
    if numbers.iter().all(|other| *other == numbers[0]) {
        numbers[0].clone()
    } else {
        format!("[{}]", numbers.join(", "))
    }
}
