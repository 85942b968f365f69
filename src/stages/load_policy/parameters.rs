//! What a manifest says of a policy file.

use std::fmt::Display;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::ActionLabels;
use crate::kind::Refusal;
use crate::nn::Activation;
use crate::stages::parameters::{OneOrMany, Positive, Word};
use crate::stages::task::TaskName;

/// Brings a policy file into the study.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoadPolicy {
    /// A file of trustbell, Stable-Baselines3, d3rlpy, sfujim/TD3, CleanRL or D4RL, an ONNX model, a table, or the logs.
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
    /// For a policy that the logs hold: the columns of its `action`, or of its `probabilities`.
    #[serde(default)]
    pub(super) columns: Option<Columns>,
    /// What an ONNX model's output is, where its graph does not show it. `scaled_actions` run from -1 to 1 between the bounds.
    #[serde(default)]
    pub(super) output: Option<OutputSort>,
    /// Which of an ONNX model's outputs acts.
    #[serde(default)]
    pub(super) output_name: Option<Word>,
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
    /// The other file in which an ONNX model keeps its weights.
    #[serde(skip)]
    pub(super) weights: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Acting {
    Mode,
    Sample,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Columns {
    /// What the policy would have done at each row's observation.
    #[serde(default)]
    pub action: Option<OneOrMany<Word>>,
    /// Its chance of each discrete action there.
    #[serde(default)]
    pub probabilities: Option<OneOrMany<Word>>,
    /// The logs' observation, if `load_dataset` is told its columns too.
    #[serde(default)]
    pub obs: Option<OneOrMany<Word>>,
    /// Likewise the logs' own action.
    #[serde(default)]
    pub logged_action: Option<OneOrMany<Word>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum OutputSort {
    Actions,
    ScaledActions,
    Logits,
    Probabilities,
    Values,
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

    pub(super) fn given_labels(&self) -> Option<ActionLabels> {
        let words = self.labels.as_ref()?.iter();
        Some(ActionLabels(words.map(|word| word.0.clone()).collect()))
    }

    pub(super) fn given_env(&self) -> Option<&str> {
        self.env.as_ref().map(|env| env.0.as_str())
    }
}
