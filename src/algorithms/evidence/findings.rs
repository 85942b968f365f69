//! What the methods come to.

use anyhow::Result;

use super::inquiry::Inquiry;
use crate::algorithms::behavior::Habits;
use crate::domain::Discounting;
use crate::evaluation::estimates::{Evidence, Method};
use crate::evaluation::kernel::Kernel;
use crate::evaluation::margins::{LEAST_BIAS, MemberReturns, Opinion, Source};
use crate::evaluation::ratios::Ratios;
use crate::evaluation::target::{Predictions, TargetPairs};

pub struct Findings {
    /// That of the models or the counts comes first.
    pub opinions: Vec<Opinion>,
    /// Its episodes or resamples, which are paired between policies.
    pub members: Vec<MemberReturns>,
    pub departure: Departure,
    pub stake: f64,
}

/// When and where a policy leaves the logs.
#[derive(Default)]
pub struct Departure {
    /// Each step that was looked at, the share of episodes that reach it, and their mean strain.
    pub by_step: Vec<(usize, f64, f64)>,
    pub leaves_at_step: Option<usize>,
    /// The input that lies farthest from the logs, or what it does that they never show.
    pub place: Option<String>,
    /// That input's root mean square distance from the logs' mean, in their standard deviations.
    pub distance: Option<f64>,
    /// The discounted share of its episodes that take a discrete action which the logs lack.
    pub unlogged_share: Option<f64>,
}

/// Those of importance sampling and the doubly robust estimate, where they can bound their error.
pub(super) fn weighted_opinions(
    pairs: &TargetPairs,
    estimators: &[Predictions],
    ratios: Ratios,
    discounting: Discounting,
    seed: u64,
    pause: &dyn Fn() -> Result<()>,
) -> Result<Vec<Opinion>> {
    let evidence = Evidence {
        pairs,
        discounting,
        ratios,
        estimators,
    };
    let mut opinions = Vec::new();
    if !evidence.has_weight() {
        return Ok(opinions);
    }
    for estimate in evidence.estimates(seed, pause)? {
        let source = match estimate.method {
            Method::Importance => Source::Importance,
            Method::DoublyRobust => Source::DoublyRobust,
            _ => continue,
        };
        if let Some(interval) = estimate.interval.filter(|_| !estimate.diverged) {
            opinions.push(Opinion::within(source, estimate.value, interval));
        }
    }
    Ok(opinions)
}

/// The doubly robust estimate with cross-fitted probabilities. Its bias is the product of their error
/// and FQE's, for which its distance from plain importance sampling stands in.
pub(super) fn opinion_by_habits(
    pairs: &TargetPairs,
    estimators: &[Predictions],
    habits: &Habits,
    inquiry: &Inquiry,
) -> Result<Option<Opinion>> {
    let ratios = Ratios::Known {
        behavior_logp: habits.logp.clone(),
        is_estimated: false,
        kernel: Kernel::clipped(&pairs.space),
        bandwidth: 0.0,
    };
    let pause = || inquiry.checkpoints.pause();
    let opinions = weighted_opinions(
        pairs,
        estimators,
        ratios,
        inquiry.discounting,
        inquiry.seed,
        &pause,
    )?;
    let [importance, robust] = opinions[..] else {
        return Ok(None);
    };
    let bias = (robust.value - importance.value).abs() + LEAST_BIAS * inquiry.stake;
    let interval = robust.interval.map(|it| it.widened(bias));
    Ok(interval.map(|it| Opinion::within(Source::DoublyRobust, robust.value, it)))
}
