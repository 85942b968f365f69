//! The distribution of a target's returns, from logged episodes with the product of their ratios as weights.

use anyhow::Result;

use super::estimates::{Evidence, NOTABLE_SHARE, doubt_of_weights};
use super::statistics::Interval;
use crate::domain::Discounting;
use crate::random::{Stream, Streams};

const RESAMPLES: usize = 400;
/// A quantile needs so many effective episodes on each side of it.
const FEWEST_IN_A_TAIL: f64 = 5.0;
/// More weight than this on episodes whose return is unknown makes the distribution unknown.
const MOST_UNFINISHED: f64 = 0.01;
/// Steps that are discounted below this are left out, since their ratios would add only noise.
const NEGLIGIBLE: f64 = 1e-4;

#[derive(Clone, Copy, Debug)]
pub enum Statistic {
    /// The least return that this share of episodes does not exceed.
    Quantile(f64),
    /// The mean return of this share of episodes, the worst.
    Cvar(f64),
    /// The chance of a return below this.
    Below(f64),
}

impl Statistic {
    /// Of pairs of a return and its weight, in order.
    pub fn of(self, returns: &[(f64, f64)]) -> f64 {
        let total: f64 = returns.iter().map(|(_, weight)| weight).sum();
        let level = match self {
            Self::Below(threshold) => {
                let below = returns.iter().take_while(|(value, _)| *value < threshold);
                return below.fold(0.0, |sum, (_, weight)| sum + weight) / total;
            }
            Self::Quantile(level) | Self::Cvar(level) => level,
        };
        let mut left = level * total;
        let mut sum = 0.0;
        let mut reached = f64::NAN;
        for &(value, weight) in returns {
            sum += value * weight.min(left);
            left -= weight;
            reached = value;
            if left <= 1e-12 * total {
                break;
            }
        }
        match self {
            Self::Cvar(_) => sum / (level * total),
            _ => reached,
        }
    }

    /// The share of episodes that it rests on.
    fn tail(self) -> f64 {
        match self {
            Self::Quantile(level) => level.min(1.0 - level),
            Self::Cvar(level) => level,
            Self::Below(_) => 1.0,
        }
    }

    /// With some more weight on the worst return, and with it on the best, the smaller result first.
    fn with_unseen(self, returns: &[(f64, f64)], weight: f64) -> [f64; 2] {
        let [worst, best] = match self {
            Self::Below(_) => [f64::NEG_INFINITY, f64::INFINITY],
            _ => [returns[0].0, returns[returns.len() - 1].0],
        };
        let first = self.of(&[&[(worst, weight)], returns].concat());
        let second = self.of(&[returns, &[(best, weight)]].concat());
        [first.min(second), first.max(second)]
    }
}

pub struct Risk {
    pub value: Option<f64>,
    pub bounds: Option<Interval>,
    pub effective_episodes: f64,
    pub warning: String,
}

/// How many steps a return sums over.
pub fn last_step_that_counts(discounting: Discounting) -> usize {
    let horizon = discounting.horizon.steps().unwrap_or(usize::MAX);
    if discounting.gamma == 1.0 {
        return horizon;
    }
    let faded = libm::log(NEGLIGIBLE) / libm::log(discounting.gamma);
    horizon.min(faded as usize + 1)
}

/// The logged episodes, as a sample of the target's.
struct Sample {
    /// In order, each with its weight. The weights of all episodes have an expected sum of 1.
    returns: Vec<(f64, f64)>,
    /// The episodes that were cut before their return was known.
    cut: usize,
    /// The weight of those that no other episode outlasts.
    unfinished: f64,
}

impl Sample {
    /// A cut episode hands its place to those that go on, as in Kaplan and Meier's estimate.
    fn of(evidence: &Evidence) -> Self {
        let logs = evidence.pairs.logs;
        let discounting = evidence.discounting;
        let steps = last_step_that_counts(discounting);
        let log_ratios = evidence.ratios.logs(evidence.pairs, 1.0);
        let mut episodes = Vec::new();
        for (_, rows) in evidence.pairs.episodes() {
            let length = rows.len().min(steps);
            let is_cut = length < steps
                && !logs.terminal[rows.end - 1]
                && discounting.discount(length) > NOTABLE_SHARE;
            episodes.push((length, is_cut, rows.start));
        }
        episodes.sort_unstable();

        let mut sample = Self {
            returns: Vec::new(),
            cut: 0,
            unfinished: 0.0,
        };
        let finished = episodes.iter().rposition(|(_, is_cut, _)| !is_cut);
        let mut share = 1.0 / episodes.len() as f64;
        for (place, &(length, is_cut, first)) in episodes.iter().enumerate() {
            let log_weight: f64 = log_ratios[first..first + length].iter().sum();
            let weight = share * libm::exp(log_weight.min(300.0));
            sample.cut += usize::from(is_cut);
            if !is_cut {
                let sum = discounting.sum(&logs.reward[first..first + length]);
                sample.returns.push((sum, weight));
            } else if finished.is_some_and(|last| place < last) {
                share *= 1.0 + 1.0 / (episodes.len() - place - 1) as f64;
            } else {
                sample.unfinished += weight;
            }
        }
        sample
            .returns
            .sort_by(|first, second| first.0.total_cmp(&second.0));
        sample
    }
}

fn exponential(stream: &mut Stream) -> f64 {
    -libm::log1p(-stream.unit())
}

/// The bounds are a Bayesian bootstrap with one more episode, which is the worst or the best. For equal
/// weights that gives Clopper and Pearson's interval of a chance. The episode is as heavy as an
/// effective one, and also gets what the weights lack of 1.
pub fn risks_by_weights(
    evidence: &Evidence,
    statistics: &[Statistic],
    seed: u64,
    pause: &dyn Fn() -> Result<()>,
) -> Result<Vec<Risk>> {
    let sample = Sample::of(evidence);
    let total: f64 = sample.returns.iter().map(|(_, weight)| weight).sum();
    let squares: f64 = sample.returns.iter().map(|(_, it)| it * it).sum();
    let effective = (total.min(1.0) * total * total / squares).max(0.0);
    let episodes = (sample.returns.len() + sample.cut) as f64;
    let standard_error = (squares - total * total / episodes).max(0.0).sqrt();
    let doubt = match sample.unfinished > MOST_UNFINISHED * (total + sample.unfinished) {
        true => Some("episodes are cut before the horizon: lower `horizon`".into()),
        false => doubt_of_weights(effective, total + sample.unfinished, standard_error),
    };
    let doubt = evidence.lack_of_support().or(doubt);

    let mut resamples = vec![Vec::new(); statistics.len()];
    let stream = &mut Streams::new("risk bootstrap", &[seed]).stream(0);
    for _ in (0..RESAMPLES).filter(|_| doubt.is_none()) {
        pause()?;
        let mut returns = sample.returns.clone();
        for (_, weight) in &mut returns {
            *weight *= exponential(stream);
        }
        let unseen = exponential(stream) * squares / total + (1.0 - total).max(0.0);
        for (ends, statistic) in resamples.iter_mut().zip(statistics) {
            ends.push(statistic.with_unseen(&returns, unseen));
        }
    }

    let mut risks = Vec::new();
    for (statistic, ends) in statistics.iter().zip(resamples) {
        let is_thin = statistic.tail() * effective < FEWEST_IN_A_TAIL;
        let thin = is_thin.then(|| "too few effective episodes in this tail".into());
        let warning = doubt.clone().or(thin);
        let spread = |end: usize| Interval::middle_95(ends.iter().map(|it| it[end]).collect());
        risks.push(Risk {
            value: warning.is_none().then(|| statistic.of(&sample.returns)),
            bounds: warning.is_none().then(|| Interval {
                low: spread(0).low,
                high: spread(1).high,
            }),
            effective_episodes: effective,
            warning: warning.unwrap_or_default(),
        });
    }
    Ok(risks)
}
