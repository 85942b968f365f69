//! A policy's value by each method of `importance`, with its intervals.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::importance::{Ending, Episode, Step, Values, Weighted};
use super::ratios::Ratios;
use super::statistics::{Interval, margin_of_mean, mean_of, standard_deviation, student_95};
use super::target::{Predictions, TargetPairs};
use crate::domain::{Discounting, Logs};
use crate::random::Streams;

pub const VERSION: u32 = 3;
/// With fewer effective episodes than this, a bootstrap cannot see its own error.
const FEW_EPISODES: f64 = 20.0;
/// Beyond this share of the horizon or of the episodes, what the logs lack counts.
pub const NOTABLE_SHARE: f64 = 1e-3;
/// Without an estimator, a sum that leaves out more of the horizon than this is another quantity.
const MOST_LEFT_OUT: f64 = 0.05;
/// A sort of episode that a sample lacks may still be so many of its size: the rule of three.
const UNSEEN_EPISODES: f64 = 3.0;
/// The mean weight may look so many standard errors too high, and hide what is missing. With less,
/// intervals miss too often where rare and heavy episodes carry the reward.
const HIDDEN_BY_NOISE: f64 = 1.5;
/// A mean weight that is more standard errors than this from 1 is no accident.
const SURPRISING: f64 = 3.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Direct,
    Importance,
    DoublyRobust,
    Marginal,
    MarginalDoublyRobust,
}

impl Method {
    pub const ALL: [Self; 5] = [
        Self::Direct,
        Self::Importance,
        Self::DoublyRobust,
        Self::Marginal,
        Self::MarginalDoublyRobust,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Importance => "importance",
            Self::DoublyRobust => "doubly_robust",
            Self::Marginal => "marginal",
            Self::MarginalDoublyRobust => "marginal_doubly_robust",
        }
    }

    /// Whether it needs the behaviour policy's probabilities.
    pub fn uses_ratios(self) -> bool {
        matches!(self, Self::Importance | Self::DoublyRobust)
    }
}

pub struct Estimate {
    pub method: Method,
    pub value: f64,
    /// For the whole error, where that can be bounded.
    pub interval: Option<Interval>,
    /// For the sampling of episodes and, if there are several, of estimators.
    pub sampling: Option<Interval>,
    pub varies_with_estimators: bool,
    pub effective_episodes: f64,
    pub diverged: bool,
    pub warning: String,
}

pub struct Evidence<'a> {
    pub pairs: &'a TargetPairs<'a>,
    pub discounting: Discounting,
    pub ratios: Ratios,
    /// They are averaged. Without any, there is only `importance`.
    pub estimators: &'a [Predictions],
}

/// Why the weights of some logs bound no error, if there is a reason. `standard_error` is that of
/// their mean.
pub fn doubt_of_weights(effective: f64, mean_weight: f64, standard_error: f64) -> Option<String> {
    if effective < FEW_EPISODES {
        return Some("too few effective episodes".into());
    }
    if (mean_weight - 1.0).abs() <= SURPRISING * standard_error + NOTABLE_SHARE {
        return None;
    }
    let cause = match mean_weight < 1.0 {
        true => "the target does what the logs seldom or never do",
        false => "the behaviour probabilities are too low",
    };
    Some(format!("weights average {mean_weight:.2}, not 1: {cause}"))
}

/// What the logs' own behaviour earned, with the interval of its sampling. It is not known if their
/// episodes stop short of the horizon.
pub fn logged_value(
    logs: &Logs,
    discounting: Discounting,
    pause: &dyn Fn() -> Result<()>,
) -> Result<Option<(f64, Option<Interval>)>> {
    let mut episodes = Vec::new();
    for rows in logs.trajectories_from_the_start() {
        let ending = if logs.terminal[rows.end - 1] {
            Ending::Terminal
        } else {
            Ending::Cut(0.0)
        };
        let steps = logs.reward[rows].iter().map(|&reward| Step {
            reward,
            ..Step::default()
        });
        episodes.push(Episode {
            steps: steps.collect(),
            ending,
        });
    }
    let weighted = Weighted::new(&episodes, discounting);
    let whole = weighted.values();
    if whole.unlogged_share > NOTABLE_SHARE {
        return Ok(None);
    }
    // A bootstrap of a few episodes is too narrow, and Student's t makes up for that.
    let resamples =
        weighted.bootstrap(&mut Streams::new("logged bootstrap", &[]).stream(0), pause)?;
    let values: Vec<_> = resamples.iter().map(|it| it.importance).collect();
    let count = episodes.len() as f64;
    let deviation = standard_deviation(&values).filter(|_| count > 1.0);
    let margin =
        deviation.map(|it| student_95(episodes.len() - 1) * it * (count / (count - 1.0)).sqrt());
    Ok(Some((
        whole.importance,
        margin.map(|margin| Interval::around(whole.importance, margin)),
    )))
}

impl Evidence<'_> {
    /// Whether the importance weights rest on enough episodes to be of use.
    pub fn has_weight(&self) -> bool {
        let effective = || {
            self.values(&self.ratios.logs(self.pairs, 1.0), &[])
                .effective_episodes
        };
        !matches!(self.ratios, Ratios::Unknown) && effective() >= FEW_EPISODES
    }

    /// A warning, if the target is at all likely to take an action that the logs lack.
    pub fn lack_of_support(&self) -> Option<String> {
        let unsupported = self.pairs.unsupported.as_ref()?;
        let chances = &unsupported.chances;
        // V takes the weights of the step before, so this counts such actions in the target's episodes.
        let counter = Predictions {
            q: vec![0.0; chances.len()],
            v: chances.clone(),
            last_v: vec![0.0; self.pairs.trajectories.len()],
            diverged: false,
        };
        let met = |log_ratios: &[f64]| {
            let values = self.values(log_ratios, std::slice::from_ref(&counter));
            values.doubly_robust - values.importance
        };
        let in_logged_episodes = met(&vec![0.0; chances.len()]);
        let in_its_own = met(&self.ratios.logs(self.pairs, 1.0));
        (in_logged_episodes.max(in_its_own) > NOTABLE_SHARE)
            .then(|| unsupported.describe(&self.pairs.columns))
    }

    pub fn estimates(&self, seed: u64, pause: &dyn Fn() -> Result<()>) -> Result<Vec<Estimate>> {
        let episodes = self.pairs.episodes().count();
        ensure!(
            episodes > 0,
            "no row of this dataset is known to begin an episode, so it has no start states"
        );
        let log_ratios = self.ratios.logs(self.pairs, 1.0);
        let weighted = self.weighted(&log_ratios, self.estimators);
        let whole = weighted.values();
        let mut stream = Streams::new("estimate bootstrap", &[seed]).stream(0);
        let resamples = weighted.bootstrap(&mut stream, pause)?;
        drop(weighted);
        // The kernel's bias grows at least as fast as its width, so doubling that shows all of it.
        let blurred = match self.ratios.are_blurred(self.pairs) {
            true => self.values(&self.ratios.logs(self.pairs, 2.0), self.estimators),
            false => whole,
        };
        let mut by_estimator = Vec::new();
        if self.estimators.len() > 1 {
            for one in self.estimators.chunks(1) {
                by_estimator.push(self.values(&log_ratios, one));
            }
        }
        let diverged = self.estimators.iter().any(|it| it.diverged);
        let lack_of_support = self.lack_of_support();
        let mean_weights: Vec<_> = resamples.iter().map(|it| it.mean_weight).collect();
        let weight_error = standard_deviation(&mean_weights).unwrap_or(0.0);
        let doubt = self.doubt(&whole, weight_error);
        let returns = self.range_of_returns();
        // Heavy weights that were never drawn leave no trace in a bootstrap, but the others then
        // average less than 1.
        let unseen_share = libm::hypot(
            (1.0 - whole.mean_weight + HIDDEN_BY_NOISE * weight_error).max(0.0),
            UNSEEN_EPISODES / whole.effective_episodes,
        );

        let has_ratios = !matches!(self.ratios, Ratios::Unknown);
        let has_estimator = !self.estimators.is_empty();
        let mut methods = Vec::new();
        methods.extend(has_estimator.then_some(Method::Direct));
        methods.extend(has_ratios.then_some(Method::Importance));
        methods.extend((has_ratios && has_estimator).then_some(Method::DoublyRobust));
        let mut estimates = Vec::new();
        for method in methods {
            let value_in = |values: &Values| match method {
                Method::Direct => values.direct,
                Method::Importance => values.importance,
                _ => values.doubly_robust,
            };
            let value = match !has_estimator && whole.unlogged_share > MOST_LEFT_OUT {
                true => f64::NAN,
                false => value_in(&whole),
            };
            let uses_estimator =
                method != Method::Importance || whole.unlogged_share > NOTABLE_SHARE;
            let each: Vec<_> = by_estimator.iter().map(value_in).collect();
            let between = margin_of_mean(&each).filter(|_| uses_estimator);
            let percentiles = Interval::middle_95(resamples.iter().map(value_in).collect());
            let sampling = match between {
                Some(margin) => percentiles.in_quadrature(value, margin),
                None => percentiles,
            };
            let is_meaningful = episodes > 1 && lack_of_support.is_none() && value.is_finite();
            let sampling = sampling.if_finite().filter(|_| is_meaningful);
            let is_bounded = method.uses_ratios() && doubt.is_none();
            let kernel_bias = (value_in(&blurred) - value).abs();
            let interval = sampling.filter(|_| is_bounded).map(|sampling| {
                let unseen = |end: f64| sampling.in_quadrature(value, unseen_share * (end - value));
                let whole_error = Interval {
                    low: unseen(returns.low.min(value)).low,
                    high: unseen(returns.high.max(value)).high,
                };
                whole_error.widened(kernel_bias)
            });
            let warning = match method {
                Method::Direct if has_ratios => None,
                Method::Direct => Some("no `behavior_logp` for the other methods".into()),
                _ => doubt.clone(),
            };
            estimates.push(Estimate {
                method,
                value,
                interval,
                sampling,
                varies_with_estimators: between.is_some(),
                effective_episodes: match method {
                    Method::Direct => episodes as f64,
                    _ => whole.effective_episodes,
                },
                diverged: diverged && uses_estimator,
                warning: lack_of_support.clone().or(warning).unwrap_or_default(),
            });
        }
        Ok(estimates)
    }

    /// Why the methods with weights have no interval, if they have none. `standard_error` is that of the
    /// mean weight.
    fn doubt(&self, whole: &Values, standard_error: f64) -> Option<String> {
        let percent = 100.0 * whole.unlogged_share;
        let is_past_logs = whole.unlogged_share > NOTABLE_SHARE;
        if is_past_logs && self.estimators.is_empty() {
            return Some(format!(
                "{percent:.1}% of the horizon follows the episodes' cut: add `estimator`, or lower `horizon`"
            ));
        }
        let doubt = doubt_of_weights(whole.effective_episodes, whole.mean_weight, standard_error);
        if doubt.is_some() {
            return doubt;
        }
        if is_past_logs {
            return Some(format!(
                "{percent:.1}% of the horizon follows the episodes' cut, and is the estimator's"
            ));
        }
        let estimated = "the error of the estimated probabilities is unknown";
        self.ratios.are_estimated().then(|| estimated.into())
    }

    /// From the least return of a logged episode to the largest.
    fn range_of_returns(&self) -> Interval {
        let steps = self.discounting.horizon.steps().unwrap_or(usize::MAX);
        let mut range = Interval {
            low: f64::INFINITY,
            high: f64::NEG_INFINITY,
        };
        for (_, rows) in self.pairs.episodes() {
            let length = rows.len().min(steps);
            let is_terminal = self.pairs.logs.terminal[rows.end - 1];
            if is_terminal || 1.0 - self.discounting.share_of_first(length) <= MOST_LEFT_OUT {
                let sum = self
                    .discounting
                    .sum(&self.pairs.logs.reward[rows][..length]);
                range.low = range.low.min(sum);
                range.high = range.high.max(sum);
            }
        }
        range
    }

    fn values(&self, log_ratios: &[f64], estimators: &[Predictions]) -> Values {
        self.weighted(log_ratios, estimators).values()
    }

    fn weighted(&self, log_ratios: &[f64], estimators: &[Predictions]) -> Weighted {
        let logs = self.pairs.logs;
        let mean = |value: &dyn Fn(&Predictions) -> f64| match estimators {
            [] => 0.0,
            _ => mean_of(estimators.iter().map(value)),
        };
        let mut episodes = Vec::new();
        for (number, rows) in self.pairs.episodes() {
            let ending = match logs.terminal[rows.end - 1] {
                true => Ending::Terminal,
                false => Ending::Cut(mean(&|it| it.last_v[number])),
            };
            let steps = rows.map(|row| Step {
                log_ratio: log_ratios[row],
                reward: logs.reward[row],
                q: mean(&|it| it.q[row]),
                v: mean(&|it| it.v[row]),
            });
            episodes.push(Episode {
                steps: steps.collect(),
                ending,
            });
        }
        Weighted::new(&episodes, self.discounting)
    }
}
