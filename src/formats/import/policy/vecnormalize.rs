//! Stable-Baselines3's `VecNormalize`: its own file, and the traces that it leaves in a model's.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::found::TrainedOn;
use super::settings::{numbers, with_pickle};
use crate::domain::Normalization;
use crate::formats::import::array::Budget;
use crate::formats::import::pickle::Object;

/// The running statistics start as this many observations, of mean 0 and variance 1.
const PRIOR_COUNT: f64 = 1e-4;
/// An error of this size in a normalised input moves an action by about 1e-5 at most.
const NEGLIGIBLE_INPUT: f64 = 1e-4;

/// `None` if it leaves observations alone.
pub fn statistics(root: Object, budget: &Budget) -> Result<Option<Normalization>> {
    ensure!(
        root.class() == Some("VecNormalize"),
        "it is not a pickled `VecNormalize`"
    );
    if numbers(root, "norm_obs", budget)?[0] == 0.0 {
        return Ok(None);
    }
    let running = root.get("obs_rms").context("it has no `obs_rms`")?;
    let epsilon = numbers(root, "epsilon", budget)?[0];
    let clip = numbers(root, "clip_obs", budget)?[0] as f32;
    let mut mean = numbers(running, "mean", budget)?;
    let variances = numbers(running, "var", budget)?;
    let std: Vec<_> = variances
        .iter()
        .map(|variance| (variance + epsilon).sqrt())
        .collect();
    let is_sound = mean.len() == std.len()
        && mean.iter().chain(&std).all(|value| value.is_finite())
        && std.iter().all(|&deviation| deviation > 0.0);
    ensure!(
        is_sound && clip > 0.0,
        "its statistics are not finite and positive"
    );
    if let Ok(counts) = numbers(running, "count", budget) {
        for ((mean, &variance), std) in mean.iter_mut().zip(&variances).zip(&std) {
            let error = rounding_of_constant(*mean, variance, counts[0]);
            if error.abs() > NEGLIGIBLE_INPUT * std {
                *mean += error;
            }
        }
    }
    Ok(Some(Normalization {
        mean,
        std,
        clip: clip.is_finite().then_some(clip),
    }))
}

/// What rounding to f32 adds to an input that never varied, such as a body's mass. It is 0 for any other input.
///
/// `VecNormalize` sees such an input in f64, and a policy here sees it in f32. Its deviation is so small that the
/// rounding would show in the actions, unless the mean is moved by as much.
fn rounding_of_constant(mean: f64, variance: f64, count: f64) -> f64 {
    let prior_share = PRIOR_COUNT / count;
    let constant = mean / (1.0 - prior_share);
    let variance_from_prior = prior_share * (1.0 + (1.0 - prior_share) * constant * constant);
    let resolution = constant * f64::from(f32::EPSILON);
    if (variance - variance_from_prior).abs() <= resolution * resolution {
        f64::from(constant as f32) - constant
    } else {
        0.0
    }
}

/// What a model remembers of its last step in training. A model that never trained has neither.
pub struct LastObservations {
    /// `_last_obs`, as the policy saw it.
    seen: Option<Observations>,
    /// `_last_original_obs`, as the task gave it.
    original: Option<Observations>,
    has_original: bool,
    /// The lowest and highest value of each, as the task declares them.
    ranges: Vec<(f64, f64)>,
}

/// One from each of the parallel tasks.
#[derive(PartialEq)]
struct Observations {
    values: Vec<f64>,
    is_float32: bool,
}

impl LastObservations {
    /// The policy needs none of this, so what cannot be read counts as absent.
    pub fn of(settings: &Value, budget: &Budget) -> Self {
        let observations = |name: &str| {
            with_pickle(&settings[name], |array| {
                Ok(Observations {
                    values: array.array(budget)?.unwrap_or_default().values,
                    is_float32: array.element()?.size == 4,
                })
            })
        };
        let ranges = with_pickle(&settings["observation_space"], |space| {
            let lows = numbers(space, "low", budget)?;
            let highs = numbers(space, "high", budget)?;
            Ok(lows.into_iter().zip(highs).collect())
        });
        Self {
            seen: observations("_last_obs").ok(),
            original: observations("_last_original_obs").ok(),
            has_original: !settings["_last_original_obs"].is_null(),
            ranges: ranges.unwrap_or_default(),
        }
    }

    /// These algorithms keep the original only behind a `VecNormalize`.
    pub fn on_policy_training(&self) -> TrainedOn {
        match (self.has_original, &self.seen) {
            (true, _) => TrainedOn::MaybeNormalized,
            (false, Some(_)) => TrainedOn::Raw,
            (false, None) => TrainedOn::Unclear,
        }
    }

    /// These algorithms always keep an original: without a `VecNormalize`, it is the observation one step earlier.
    pub fn off_policy_training(&self, version: &str) -> TrainedOn {
        let (Some(seen), Some(original)) = (&self.seen, &self.original) else {
            return TrainedOn::Unclear;
        };
        // From 1.1 on, normalised observations are float32.
        let is_before_1_1 =
            version.is_empty() || version.starts_with("0.") || version.starts_with("1.0");
        let was_narrowed = seen.is_float32 && !original.is_float32;
        let left_the_space = self.is_in_space(original) && !self.is_in_space(seen);
        if seen == original || (!seen.is_float32 && !is_before_1_1) {
            TrainedOn::Raw
        } else if was_narrowed || left_the_space {
            TrainedOn::Normalized
        } else {
            TrainedOn::Unclear
        }
    }

    fn is_in_space(&self, observations: &Observations) -> bool {
        let mut pairs = observations.values.iter().zip(self.ranges.iter().cycle());
        pairs.all(|(value, (low, high))| (low..=high).contains(&value))
    }

    pub fn into_inputs(self) -> Vec<f64> {
        let both = self.seen.into_iter().chain(self.original);
        both.flat_map(|observations| observations.values).collect()
    }
}
