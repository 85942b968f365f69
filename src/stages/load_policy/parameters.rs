//! What a manifest says of a policy file.

use std::fmt::Display;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kind::Refusal;
use crate::nn::Activation;
use crate::stages::parameters::{Positive, Word};
use crate::stages::task::TaskName;

/// Brings a policy file into the study.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoadPolicy {
    /// A file of trustbell, Stable-Baselines3, sfujim/TD3, CleanRL or D4RL.
    pub(super) path: PathBuf,
    /// Its task. Only trustbell's own files name one. Without a task there is no simulator.
    #[serde(default)]
    pub(super) env: Option<TaskName>,
    /// Whether a stochastic policy takes its likeliest action, or draws one. A network takes its `mode` unless you say `sample`.
    #[serde(default)]
    pub(super) actions: Option<Acting>,
    /// The names of a network's discrete actions, in the order of its outputs, where the logs do not number them from 0.
    #[serde(default)]
    pub(super) labels: Option<Vec<Word>>,
    /// The activation of the hidden layers, for a file that does not store it.
    #[serde(default)]
    pub(super) activation: Option<Activation>,
    /// The `vecnormalize.pkl` of a Stable-Baselines3 model that was trained with one.
    #[serde(default)]
    pub(super) vecnormalize: Option<PathBuf>,
    /// Says that a model which looks as if it were trained on normalised observations was not.
    #[serde(default)]
    pub(super) raw_observations: Option<bool>,
    /// Actions lie within ± this. It is needed only where neither the file nor a task gives bounds.
    #[serde(default)]
    pub(super) max_action: Option<Positive>,
    /// Fails unless ten episodes come near this mean return, or within `[low, high]`.
    #[serde(default)]
    pub(super) expect_return: Option<Expected>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Acting {
    Mode,
    Sample,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Expected {
    About(f64),
    Between([f64; 2]),
}

impl LoadPolicy {
    pub(super) fn refusal(&self, field: &str, cause: impl Display, help: &str) -> Refusal {
        let message = format!("cannot use {} as a policy: {cause:#}", self.path.display());
        Refusal::new(field, message, help)
    }

    pub(super) fn given_env(&self) -> Option<&str> {
        self.env.as_ref().map(|env| env.0.as_str())
    }
}
