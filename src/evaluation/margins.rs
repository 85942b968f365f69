//! How far each method's estimate may be from the truth, from signs that need no truth.
//!
//! The spread between a method's members is no interval, since they share their bias. So each margin
//! adds a term for that bias. Its constants were fitted on the benchmark's development tasks, and
//! docs/what-to-trust.md says how they fare on the others.

use super::statistics::{Interval, mean, root_mean_square, standard_deviation};
use crate::domain::{Discounting, Logs};

/// Above this strain, a policy is said to have left the logs.
pub const UNFAMILIAR: f64 = 3.0;
/// Beyond a margin of so many stakes, the logs say no more than the size of their rewards does.
pub const HOPELESS: f64 = 1.25;
/// Standard errors in a 95% interval.
pub const NORMAL_95: f64 = 1.96;
/// Standard deviations between members in a margin.
const SPREADS: f64 = 1.5;
/// The bias of rollouts, in multiples of what the models' own errors are seen to do to the value.
const SENSITIVITIES: f64 = 1.25;
/// The rest of a bias is a share of the stake, and this is the least.
pub const LEAST_BIAS: f64 = 0.02;
const BIAS_PER_DISAGREEMENT: f64 = 5.0;
/// Near this disagreement, rollouts stop resembling the task at all.
const LOST: f64 = 0.075;
const FQE_BIAS_PER_ACTION_GAP: f64 = 2.0;
/// Of the models that these constants were fitted on.
const FITTED_WIDTH: f64 = 128.0;
/// Values reach about so many stakes from their mean, and an unknown action may lead to any of them.
const BIAS_PER_UNLOGGED_SHARE: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Rollouts,
    /// The empirical MDP.
    Counts,
    Fqe,
    Importance,
    DoublyRobust,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rollouts => "rollouts",
            Self::Counts => "tabular",
            Self::Fqe => "fqe",
            Self::Importance => "importance",
            Self::DoublyRobust => "doubly_robust",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Rollouts,
            Self::Counts,
            Self::Fqe,
            Self::Importance,
            Self::DoublyRobust,
        ];
        all.into_iter().find(|source| source.name() == name)
    }
}

/// The size of the differences that these rewards can make to a value. Where episodes never end,
/// only the rewards' spread counts, so adding a constant to them changes no margin. Where they do,
/// ending sooner or later gains or loses whole rewards. The reward of an ending comes only once.
pub fn stake(logs: &Logs, discounting: Discounting) -> f64 {
    let rewards = |terminal: bool| -> Vec<f64> {
        let rows = (0..logs.rows()).filter(|&row| logs.terminal[row] == terminal);
        rows.map(|row| logs.reward[row]).collect()
    };
    let going_on = rewards(false);
    let ending = rewards(true);
    if ending.is_empty() {
        return discounting.value_of_constant(standard_deviation(&going_on).unwrap_or(0.0));
    }
    let mut lengths = Vec::new();
    let mut last_rewards = Vec::new();
    for rows in logs.trajectories() {
        let last = rows.end - 1;
        let lived = discounting.share_of_first(logs.step[last] as usize + 1);
        lengths.push(if logs.terminal[last] { lived } else { 1.0 });
        last_rewards.push(f64::from(logs.terminal[last]) * logs.reward[last]);
    }
    let per_step = if going_on.is_empty() {
        0.0
    } else {
        root_mean_square(&going_on)
    };
    let lived = mean(&lengths);
    // A later ending is discounted more, or does not come at all.
    let once = libm::hypot(
        standard_deviation(&last_rewards).unwrap_or(0.0),
        lived * mean(&ending),
    );
    libm::hypot(discounting.value_of_constant(per_step * lived), once)
}

/// One policy's episodes in one model.
#[derive(Clone, Debug, Default)]
pub struct MemberReturns {
    /// With only the task's own noise.
    pub smooth: Vec<f64>,
    /// The same episodes, with all the model's errors drawn as noise.
    pub rough: Vec<f64>,
    /// The distinct start states that the episodes were drawn from.
    pub start_states: usize,
    /// The mean distance from another model's steps, as a share of the spread of the logs.
    pub disagreement: f64,
    /// That over the same on held-out logs.
    pub strain: f64,
    /// The mean distance to the nearest logged rows, over what is usual between those.
    pub remoteness: f64,
}

impl MemberReturns {
    /// Values as other logs might have given them. Their spread is itself the standard error, as that
    /// of episodes from one start state would be.
    pub fn of_resamples(values: Vec<f64>) -> Self {
        Self {
            rough: values.clone(),
            smooth: values,
            start_states: 1,
            strain: f64::NAN,
            ..Self::default()
        }
    }

    /// A model that has run away is under more strain than its fellows.
    pub fn weight(&self) -> f64 {
        let strain = self.strain.max(1.0);
        1.0 / (strain * strain)
    }
}

/// Numbers by member and by episode, with a weight for each member.
pub struct Pooled {
    pub mean: f64,
    /// The standard deviation between the members' means.
    pub spread: f64,
    pub standard_error: f64,
}

impl Pooled {
    pub fn of(members: &[Vec<f64>], weights: &[f64], start_states: usize) -> Self {
        let total: f64 = weights.iter().sum();
        let mut by_episode = vec![0.0; members[0].len()];
        for (values, weight) in members.iter().zip(weights) {
            for (sum, value) in by_episode.iter_mut().zip(values) {
                *sum += weight / total * value;
            }
        }
        let centre = mean(&by_episode);
        let mut variance = 0.0;
        let mut concentration = 0.0;
        for (values, weight) in members.iter().zip(weights) {
            let offset = mean(values) - centre;
            variance += weight / total * offset * offset;
            concentration += (weight / total) * (weight / total);
        }
        // Episodes that repeat a start state say no more about the others.
        let independent = by_episode.len().min(start_states) as f64;
        Self {
            mean: centre,
            spread: (variance / (1.0 - concentration).max(0.2)).sqrt(),
            standard_error: standard_deviation(&by_episode).unwrap_or(0.0) / independent.sqrt(),
        }
    }

    /// Half the width of an interval for what varies by chance.
    pub fn margin(&self) -> f64 {
        libm::hypot(SPREADS * self.spread, NORMAL_95 * self.standard_error)
    }
}

/// What an ensemble of FQE came to, and what else the logged rows show of a policy.
#[derive(Default)]
pub struct Fit {
    /// Each member's mean over the start states. It is NaN if the member diverged.
    pub values: Vec<f64>,
    /// One member's, at each start state.
    pub start_values: Vec<f64>,
    /// What a member's mean Bellman residual adds up to over the horizon. It is large until training
    /// has converged.
    pub drift: f64,
    /// The mean distance of the logged actions from the policy's, in action bounds.
    pub action_gap: f64,
    /// How unlike the logged actions the policy's are, given the state. It is 1 for the logs' own.
    pub action_surprise: f64,
    /// By each member's values, how much the models overrate a logged step, added up over the horizon.
    pub model_biases: Vec<f64>,
    /// The share of its episodes that take a discrete action which no row has.
    pub unlogged_share: f64,
    /// The share of logged rows at which it takes one that the logs have only in other states.
    pub untried_share: f64,
    /// Whether the rollouts' returns were freed of their luck, that of their start states included.
    pub is_luck_removed: bool,
    /// See [`Policy::guess_error`](crate::domain::Policy::guess_error).
    pub guess_error: f64,
}

impl Fit {
    /// The standard error from sampling the logs' start states.
    fn start_error(&self) -> f64 {
        let deviation = standard_deviation(&self.start_values).unwrap_or(0.0);
        deviation / (self.start_values.len() as f64).sqrt()
    }

    /// The bias, as a share of the stake, of any method that must guess what untried actions do.
    fn untried_bias(&self) -> f64 {
        let excess = (self.action_surprise - 4.0).max(0.0) / 15.0;
        excess * excess + BIAS_PER_UNLOGGED_SHARE * self.unlogged_share.max(self.untried_share)
    }
}

/// One method's estimate. What a method does not have is NaN.
#[derive(Clone, Copy, Debug)]
pub struct Opinion {
    pub source: Source,
    pub value: f64,
    /// For the whole error, at 95%.
    pub margin: f64,
    /// The part of it that no spread shows.
    pub bias: f64,
    pub spread: f64,
    pub standard_error: f64,
    pub strain: f64,
    /// Within the margin, where the error is smaller on one side.
    pub interval: Option<Interval>,
}

/// The members' mean of a sign, by their weights.
fn weighted(members: &[MemberReturns], sign: fn(&MemberReturns) -> f64) -> f64 {
    let sum: f64 = members.iter().map(|it| it.weight() * sign(it)).sum();
    sum / members.iter().map(MemberReturns::weight).sum::<f64>()
}

/// By how many usual distances a policy's episodes lie farther from the logs than the logs do.
fn excess_distance(members: &[MemberReturns]) -> f64 {
    (weighted(members, |it| it.remoteness) - 1.0).max(0.0)
}

impl Opinion {
    pub fn is_hopeless(&self, stake: f64) -> bool {
        self.margin > HOPELESS * stake + 1e-4 * self.value.abs()
    }

    pub fn of_rollouts(members: &[MemberReturns], fit: &Fit, stake: f64) -> Self {
        let weights: Vec<_> = members.iter().map(MemberReturns::weight).collect();
        let returns: Vec<_> = members.iter().map(|it| it.smooth.clone()).collect();
        let mut pooled = Pooled::of(&returns, &weights, members[0].start_states);
        if fit.is_luck_removed {
            pooled.standard_error = libm::hypot(pooled.standard_error, fit.start_error());
        }

        // Errors that the logs show: what drawing them does, and what they add up to on the logs.
        let drawn = weighted(members, |it| mean(&it.smooth) - mean(&it.rough)).abs();
        let sensitivity = drawn.max(mean(&fit.model_biases).abs());
        // Errors that they cannot show. Models can all agree far from the logs, as where these look
        // linear, so distance counts by itself.
        let disagreement = weighted(members, |it| it.disagreement);
        let distance = excess_distance(members);
        let unseen = LEAST_BIAS
            + BIAS_PER_DISAGREEMENT * disagreement
            + libm::pow(disagreement / LOST, 6.0).min(1.5)
            + fit.untried_bias()
            + FQE_BIAS_PER_ACTION_GAP * fit.guess_error
            + distance * (0.01 + 0.003 * distance);
        let bias = SENSITIVITIES * sensitivity + stake * unseen;
        Self::pooled(
            Source::Rollouts,
            &pooled,
            bias,
            weighted(members, |it| it.strain),
        )
    }

    /// Wider models agree more with each other, yet share as much bias beyond the logs. So their margins
    /// are stretched back to about those of narrow ones.
    pub fn for_width(self, width: usize) -> Self {
        let stretch = (width as f64 / FITTED_WIDTH).sqrt().max(1.0);
        Self {
            margin: stretch * self.margin,
            bias: stretch * self.bias,
            ..self
        }
    }

    /// The rollouts show how far the policy's states are from the logs'.
    pub fn of_fqe(fit: &Fit, members: &[MemberReturns], stake: f64) -> Self {
        let pooled = Pooled {
            mean: mean(&fit.values),
            spread: standard_deviation(&fit.values).unwrap_or(f64::INFINITY),
            standard_error: fit.start_error(),
        };
        let gap = fit.action_gap + excess_distance(members) / 2.0;
        let bias =
            fit.drift + stake * (LEAST_BIAS + FQE_BIAS_PER_ACTION_GAP * gap + fit.untried_bias());
        Self::pooled(Source::Fqe, &pooled, bias, f64::NAN)
    }

    fn pooled(source: Source, pooled: &Pooled, bias: f64, strain: f64) -> Self {
        Self {
            source,
            value: pooled.mean,
            margin: pooled.margin() + bias,
            bias,
            spread: pooled.spread,
            standard_error: pooled.standard_error,
            strain,
            interval: None,
        }
    }

    pub fn within(source: Source, value: f64, interval: Interval) -> Self {
        Self {
            source,
            value,
            margin: (value - interval.low).max(interval.high - value),
            bias: f64::NAN,
            spread: f64::NAN,
            standard_error: f64::NAN,
            strain: f64::NAN,
            interval: Some(interval),
        }
    }
}
