//! A policy's value by each method of `importance`, with its intervals.

use anyhow::{Result, ensure};

use super::errors::Divergence;
use super::importance::{Ending, Episode, Step, Values, Weighted};
use super::kernel::Kernel;
use super::statistics::{Interval, margin_of_mean, mean_of, standard_deviation, student_95};
use crate::domain::{ActionSpace, Discounting, Logs, Policy, ValueFunction, actions_at};
use crate::nn::Matrix;
use crate::random::Streams;

pub const VERSION: u32 = 2;
/// With fewer effective episodes than this, a bootstrap cannot see its own error.
const FEW_EPISODES: f64 = 20.0;
/// Beyond this share of the horizon, an estimator's part in a value counts.
const NOTABLE_SHARE: f64 = 1e-3;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Direct,
    Importance,
    DoublyRobust,
}

impl Method {
    pub const ALL: [Self; 3] = [Self::Direct, Self::Importance, Self::DoublyRobust];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Importance => "importance",
            Self::DoublyRobust => "doubly_robust",
        }
    }

    fn of(self, values: &Values) -> f64 {
        match self {
            Self::Direct => values.direct,
            Self::Importance => values.importance,
            Self::DoublyRobust => values.doubly_robust,
        }
    }
}

/// One estimator's values at each logged row, at that row's time in its episode.
pub struct Predictions {
    /// Q(s, a)
    pub q: Vec<f64>,
    /// Q(s, π(s))
    pub v: Vec<f64>,
    /// Q(s′, π(s′)) at the last row of each trajectory from the start.
    last_v: Vec<f64>,
    pub diverged: bool,
}

/// Logs, with the target's action in place of the logged one.
pub struct TargetPairs<'a> {
    logs: &'a Logs,
    /// [s, π(s)] at each row.
    pub pairs: Matrix,
    /// [s′, π(s′)] at the end of each trajectory from the start.
    last_pairs: Matrix,
    last_rows: Vec<usize>,
}

impl<'a> TargetPairs<'a> {
    pub fn new(logs: &'a Logs, policy: &dyn Policy) -> Result<Self> {
        let with_actions = |rows: &Matrix| -> Result<Matrix> {
            let actions = actions_at(policy, rows, logs.obs_width())?;
            let mut pairs = Matrix::zeros(rows.rows(), logs.pairs.cols());
            for row in 0..rows.rows() {
                let (obs, action) = pairs.row_mut(row).split_at_mut(logs.obs_width());
                obs.copy_from_slice(&rows.row(row)[..logs.obs_width()]);
                action.copy_from_slice(actions.row(row));
            }
            Ok(pairs)
        };
        let trajectories = logs.trajectories_from_the_start();
        let last_rows: Vec<_> = trajectories.iter().map(|rows| rows.end - 1).collect();
        Ok(Self {
            logs,
            pairs: with_actions(&logs.pairs)?,
            last_pairs: with_actions(&logs.next_obs.select(&last_rows))?,
            last_rows,
        })
    }

    /// The mean distance of the logged actions from the target's, in action bounds.
    pub fn mean_action_gap(&self, space: &ActionSpace) -> f64 {
        let target = |row: usize| &self.pairs.row(row)[self.logs.obs_width()..];
        mean_of((0..self.logs.rows()).map(|row| space.distance(self.logs.action(row), target(row))))
    }

    pub fn predict(&self, q: &ValueFunction, divergence: Divergence) -> Predictions {
        let time = |row: usize| self.logs.step[row] as usize;
        let (q_values, v) = rayon::join(
            || q.values(&self.logs.pairs, time),
            || q.values(&self.pairs, time),
        );
        Predictions {
            diverged: divergence.shows_in(&q_values) || divergence.shows_in(&v),
            q: q_values,
            v,
            last_v: q.values(&self.last_pairs, |index| time(self.last_rows[index]) + 1),
        }
    }
}

/// How the logged actions compare with the target's.
pub enum Ratios {
    Unknown,
    /// The logs are the target's own, so every weight is 1.
    One,
    Smoothed {
        kernel: Kernel,
        bandwidth: f64,
        behavior_logp: Vec<f64>,
    },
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
    /// They are averaged.
    pub estimators: &'a [Predictions],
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
            self.weighted(&self.log_ratios(1.0), self.estimators)
                .values()
                .effective_episodes
        };
        !matches!(self.ratios, Ratios::Unknown) && effective() >= FEW_EPISODES
    }

    pub fn estimates(&self, seed: u64, pause: &dyn Fn() -> Result<()>) -> Result<Vec<Estimate>> {
        let episodes = self.pairs.logs.trajectories_from_the_start().len();
        ensure!(
            episodes > 0,
            "no row of this dataset is known to begin an episode, so it has no start states"
        );
        let log_ratios = self.log_ratios(1.0);
        let weighted = self.weighted(&log_ratios, self.estimators);
        let whole = weighted.values();
        let mut stream = Streams::new("estimate bootstrap", &[seed]).stream(0);
        let resamples = weighted.bootstrap(&mut stream, pause)?;
        // The kernel's bias grows at least as fast as its width, so doubling that shows all of it.
        let blurred = self
            .weighted(&self.log_ratios(2.0), self.estimators)
            .values();
        let mut by_estimator = Vec::new();
        if self.estimators.len() > 1 {
            for one in self.estimators.chunks(1) {
                by_estimator.push(self.weighted(&log_ratios, one).values());
            }
        }
        let diverged = self.estimators.iter().any(|it| it.diverged);
        let reaches_past_logs = whole.unlogged_share > NOTABLE_SHARE;
        let has_weight = whole.effective_episodes >= FEW_EPISODES;

        let methods = match self.ratios {
            Ratios::Unknown => &Method::ALL[..1],
            _ => &Method::ALL[..],
        };
        let mut estimates = Vec::new();
        for &method in methods {
            let value = method.of(&whole);
            let uses_estimator = method != Method::Importance || reaches_past_logs;
            let each: Vec<_> = by_estimator.iter().map(|it| method.of(it)).collect();
            let between = margin_of_mean(&each).filter(|_| uses_estimator);
            let percentiles =
                Interval::middle_95(resamples.iter().map(|it| method.of(it)).collect());
            let sampling = match between {
                Some(margin) => percentiles.in_quadrature(value, margin),
                None => percentiles,
            };
            let sampling = sampling.if_finite().filter(|_| episodes > 1);
            let is_bounded = method != Method::Direct && has_weight && !reaches_past_logs;
            let kernel_bias = (method.of(&blurred) - value).abs();
            estimates.push(Estimate {
                method,
                value,
                interval: sampling
                    .filter(|_| is_bounded)
                    .map(|it| it.widened(kernel_bias)),
                sampling,
                varies_with_estimators: between.is_some(),
                effective_episodes: match method {
                    Method::Direct => episodes as f64,
                    _ => whole.effective_episodes,
                },
                diverged: diverged && uses_estimator,
                warning: match method {
                    Method::Direct if methods.len() == 1 => {
                        "no `behavior_logp` for the other methods".into()
                    }
                    Method::Direct => String::new(),
                    _ if !has_weight => "too few effective episodes".into(),
                    _ if reaches_past_logs => format!(
                        "{:.1}% of the horizon follows the episodes' cut, and is the estimator's",
                        100.0 * whole.unlogged_share
                    ),
                    _ => String::new(),
                },
            });
        }
        Ok(estimates)
    }

    /// With the kernel so many times as wide as was asked for.
    fn log_ratios(&self, widening: f64) -> Vec<f64> {
        let Ratios::Smoothed {
            kernel,
            bandwidth,
            behavior_logp,
        } = &self.ratios
        else {
            return vec![0.0; self.pairs.logs.rows()];
        };
        let log_ratio = |row: usize| {
            let action = self.pairs.logs.action(row);
            let centre = &self.pairs.pairs.row(row)[self.pairs.logs.obs_width()..];
            kernel.log_density(action, centre, widening * bandwidth) - behavior_logp[row]
        };
        (0..self.pairs.logs.rows()).map(log_ratio).collect()
    }

    fn weighted(&self, log_ratios: &[f64], estimators: &[Predictions]) -> Weighted {
        let mut episodes = Vec::new();
        for (index, rows) in self
            .pairs
            .logs
            .trajectories_from_the_start()
            .into_iter()
            .enumerate()
        {
            let ending = match self.pairs.logs.terminal[rows.end - 1] {
                true => Ending::Terminal,
                false => Ending::Cut(mean_of(estimators.iter().map(|it| it.last_v[index]))),
            };
            let steps = rows.map(|row| Step {
                log_ratio: log_ratios[row],
                reward: self.pairs.logs.reward[row],
                q: mean_of(estimators.iter().map(|it| it.q[row])),
                v: mean_of(estimators.iter().map(|it| it.v[row])),
            });
            episodes.push(Episode {
                steps: steps.collect(),
                ending,
            });
        }
        Weighted::new(&episodes, self.discounting)
    }
}
