//! The facts that kinds tell each other.

use std::fmt;
use std::str::FromStr;

use crate::digest::Digest;
use crate::domain::{ActionLabels, Discounting, Horizon, ObsColumns};
use crate::facts::{Fact, Facts, Known};

/// The task. Without a simulator there is none.
pub const ENV: Fact<String> = Fact::named("env");
pub const OBS_WIDTH: Fact<usize> = Fact::named("obs_width");
pub const ACTION_WIDTH: Fact<usize> = Fact::named("action_width");
/// Only where actions are discrete. A policy without a task has its own, which are matched to a
/// dataset's by name when it is read.
pub const ACTION_LABELS: Fact<ActionLabels> = Fact::named("action_labels");
/// Only where actions are discrete, or a column holds categories.
pub const OBS_COLUMNS: Fact<ObsColumns> = Fact::named("obs_columns");
/// The categories were listed by the user or the task, so a network may rely on their order.
pub const ARE_CATEGORIES_GIVEN: Fact<bool> = Fact::named("are_categories_given");
/// A network without a task was told the names of its actions. Otherwise they are only its outputs' numbers.
pub const ARE_LABELS_GIVEN: Fact<bool> = Fact::named("are_labels_given");
/// Only a policy that draws its actions says so, and the results that value it.
pub const SAMPLES: Fact<bool> = Fact::named("samples");
/// Only a task that has them says so, and its policies.
pub const RANDOM_DYNAMICS: Fact<bool> = Fact::named("random_dynamics");

/// A dataset has at most this many rows.
pub const MAX_ROWS: Fact<usize> = Fact::named("max_rows");
/// The length at which the user said that episodes were cut.
pub const TIME_LIMIT: Fact<usize> = Fact::named("time_limit");
pub const WHOLE_EPISODES: Fact<bool> = Fact::named("whole_episodes");
pub const STATE: Fact<State> = Fact::named("state");
pub const HAS_NEXT_ACTION: Fact<bool> = Fact::named("has_next_action");
pub const BEHAVIOR_LOGP: Fact<Density> = Fact::named("behavior_logp");
/// The task that an imported dataset names, with the options and wrappers that make it another one.
pub const ALTERED_TASK: Fact<String> = Fact::named("altered_task");
/// An import had no task to hold its actions to, so a stage holds them to its policy.
pub const ARE_ACTIONS_UNCHECKED: Fact<bool> = Fact::named("are_actions_unchecked");
/// Likewise its terminals, to the policy's task.
pub const ARE_TERMINALS_UNCHECKED: Fact<bool> = Fact::named("are_terminals_unchecked");
/// The policy that `collect` added noise to. An imported dataset has none.
pub const BEHAVIOR_POLICY: Fact<Digest> = Fact::named("behavior_policy");
pub const NOISE: Fact<f64> = Fact::named("noise");
/// That of the start states of `returns`.
pub const SEED: Fact<u64> = Fact::named("seed");
/// What episodes are numbered within.
pub const SOURCE: Fact<Digest> = Fact::named("source");

/// Whose values these are.
pub const POLICY: Fact<Target> = Fact::named("policy");
pub const GAMMA: Fact<f64> = Fact::named("gamma");
/// The steps that a value sums over. A result that does not say has an infinite horizon.
pub const HORIZON: Fact<Horizon> = Fact::named("horizon");
/// The rows that an estimator was trained on, or that a table is about.
pub const DATASET: Fact<Digest> = Fact::named("dataset");
pub const ALGORITHM: Fact<String> = Fact::named("algorithm");
pub const HAS_TARGET: Fact<bool> = Fact::named("has_target");
/// For estimates of time: those of an estimator at one row, and how many versions of it `score` looks at.
pub const MULTIPLY_ADDS: Fact<f64> = Fact::named("multiply_adds");
pub const SNAPSHOTS: Fact<usize> = Fact::named("snapshots");
/// The dataset, for an estimator that is no network but a table of predictions.
pub const PREDICTS: Fact<Digest> = Fact::named("predicts");

/// Scores know each of their inputs under its role.
pub const ESTIMATOR: Fact<Digest> = Fact::named("estimator");
pub const ORACLE: Fact<Digest> = Fact::named("oracle");
pub const NORMALIZER: Fact<Digest> = Fact::named("normalizer");
pub const FIXED_TARGET: Fact<Digest> = Fact::named("fixed_target");
/// Only if it is above 0.
pub const ORACLE_NOISE: Fact<f64> = Fact::named("oracle_noise");
/// The `SOURCE` of the estimator's training data.
pub const TRAINED_ON: Fact<Digest> = Fact::named("trained_on");
pub const IS_TRAINING_SET: Fact<bool> = Fact::named("is_training_set");
pub const IS_PREDICTED: Fact<bool> = Fact::named("is_predicted");

/// Declares an enum that is stored as one of some words.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$help:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$help])* $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }

        impl FromStr for $name {
            type Err = ();

            fn from_str(text: &str) -> Result<Self, ()> {
                match text {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(()),
                }
            }
        }
    };
}

words! {
    /// What a dataset holds of the simulator's state.
    State {
        Exact = "exact",
        /// Only `qpos` and `qvel`.
        Logged = "logged",
        None = "none",
    }
}

words! {
    /// What a dataset's `behavior_logp` is.
    Density {
        /// That of `collect`, whose actions are clipped to the bounds.
        Clipped = "clipped",
        Logged = "logged",
        /// From the logs themselves, by `behavior`.
        Estimated = "estimated",
        None = "none",
    }
}

/// The policy that is evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Policy(Digest),
    /// Whichever chose a dataset's `next_action`.
    NextAction,
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Policy(id) => id.fmt(formatter),
            Self::NextAction => formatter.write_str("next_action"),
        }
    }
}

impl FromStr for Target {
    type Err = blake3::HexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "next_action" => Ok(Self::NextAction),
            _ => text.parse().map(Self::Policy),
        }
    }
}

pub fn is_discrete(known: &Facts) -> bool {
    known.contains_key(ACTION_LABELS.name)
}

pub fn obs_columns(known: &Facts) -> ObsColumns {
    known.fact(OBS_COLUMNS).unwrap_or_default()
}

/// Which actions of a policy were valued, for the `valued_as` column of a table.
pub fn valued_actions(known: &Facts) -> String {
    match known.fact(SAMPLES) {
        Some(true) => "sample".into(),
        _ => "mode".into(),
    }
}

/// Which quantity an artifact's values are, if it has any.
pub fn discounting(known: &Facts) -> Option<Discounting> {
    Some(Discounting {
        gamma: known.fact(GAMMA)?,
        horizon: known.fact(HORIZON).unwrap_or_default(),
    })
}

pub fn set_discounting(known: &mut Facts, discounting: Discounting) {
    known.set(GAMMA, discounting.gamma);
    if discounting.horizon != Horizon::Infinite {
        known.set(HORIZON, discounting.horizon);
    }
}
