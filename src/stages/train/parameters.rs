//! The parameters of `train`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::algorithms::estimators::{ALL, Data, Estimator, Settings};
use crate::domain::Discounting;
use crate::kind::Refusal;
use crate::nn::Precision;
use crate::stages::effort::Effort;
use crate::stages::parameters::{
    BatchSize, Count, Fraction, HorizonSteps, Members, Positive, Steps, Tau, Widths, horizon_of,
    paper, settle_horizon,
};

const MOST_SNAPSHOTS: usize = 1000;

/// Trains a value network for the target policy on a dataset.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Train {
    /// `auto`, which needs no settings, or the paper's `fqe`, `brm` or `mc`, or else `stable_fqe`, `ensemble` or `model_based`.
    algorithm: Algorithm,
    /// The number of updates.
    #[serde(default = "paper::million")]
    steps: Count,
    /// Seeds the initial weights and the batches.
    #[serde(default)]
    seed: u64,
    /// The widths of the hidden ReLU layers.
    #[serde(default = "paper::hidden")]
    hidden: Widths,
    /// Rows per update, drawn with replacement.
    #[serde(default = "paper::batch_size")]
    batch_size: BatchSize,
    /// Adam's learning rate.
    #[serde(default = "paper::learning_rate")]
    learning_rate: Positive,
    /// How far the target network moves after each update. BRM has none.
    #[serde(default = "paper::tau")]
    tau: Tau,
    /// The discount. It can be 1 with a finite `horizon`.
    #[serde(default = "paper::gamma_up_to_one")]
    gamma: Fraction,
    /// The steps that a value sums over, such as the task's time limit. By default it is `infinite`, as in the paper.
    #[serde(default)]
    horizon: Option<HorizonSteps>,
    /// When to keep a copy of the network: a number of evenly spaced steps, or a list. The last step is always kept.
    #[serde(default = "snapshots")]
    snapshots: Snapshots,
    /// `mixed` lets the large products use 16-bit integers.
    #[serde(default)]
    precision: Precision,
    /// For `ensemble`, how many networks are averaged. By default, 5.
    #[serde(default)]
    members: Option<Members>,
    /// For `model_based`, the updates of the model, which come first. By default, as many as `steps`.
    #[serde(default)]
    model_steps: Option<Count>,
    /// For `model_based`, the widths of the model's hidden layers. By default, four of 128.
    #[serde(default)]
    model_hidden: Option<Widths>,
    /// For `model_based`, the steps of a transition in the model. By default, 20.
    #[serde(default)]
    rollout_steps: Option<Steps>,
    /// For `auto`, how much work goes into it, in place of all other settings. By default, `standard`.
    #[serde(default)]
    pub(super) effort: Option<Effort>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Algorithm(&'static Estimator);

impl TryFrom<String> for Algorithm {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let found = ALL.iter().find(|estimator| estimator.name() == name);
        found
            .map(|estimator| Self(estimator))
            .ok_or(format!("`{name}` is not an algorithm"))
    }
}

impl From<Algorithm> for String {
    fn from(algorithm: Algorithm) -> Self {
        algorithm.0.name().into()
    }
}

impl JsonSchema for Algorithm {
    fn schema_name() -> Cow<'static, str> {
        "Algorithm".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names: Vec<_> = ALL.iter().map(|estimator| estimator.name()).collect();
        json_schema!({"type": "string", "enum": names})
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Snapshots {
    Even(Count),
    At(Vec<Count>),
}

fn snapshots() -> Snapshots {
    Snapshots::Even(Count(20))
}

impl Train {
    pub(super) fn settings(&self) -> Settings {
        let mut snapshot_steps = self.snapshot_steps();
        snapshot_steps.pop();
        Settings {
            estimator: self.algorithm.0,
            discounting: Discounting {
                gamma: self.gamma.0,
                horizon: horizon_of(&self.horizon),
            },
            steps: self.steps.0,
            seed: self.seed,
            hidden: self.hidden.0.clone(),
            batch_size: self.batch_size.0,
            learning_rate: self.learning_rate.0,
            tau: self.tau.0,
            precision: self.precision,
            members: self.members.as_ref().map_or(1, |members| members.0),
            snapshot_steps,
            model_steps: self.model_steps.as_ref().map_or(0, |steps| steps.0),
            model_hidden: self
                .model_hidden
                .clone()
                .map_or(Vec::new(), |widths| widths.0),
            rollout_steps: self.rollout_steps.as_ref().map_or(1, |steps| steps.0),
        }
    }

    pub(super) fn settle_parameters(&mut self) -> Result<(), Refusal> {
        settle_horizon(&mut self.horizon, self.gamma.0)?;
        let is_auto = self.algorithm.0.data == Data::Ensemble;
        keep_if(is_auto, &mut self.effort, Effort::default());
        if let Some(effort) = self.effort {
            self.choose_settings(effort);
        }
        self.settle_snapshots()?;
        // What an algorithm does not use stays out of its key, so that one stage can sweep over all.
        let estimator = self.algorithm.0;
        if !estimator.has_target() {
            self.tau = paper::tau();
        }
        let has_model = estimator.data == Data::OwnModel;
        keep_if(estimator.is_ensemble, &mut self.members, Members(5));
        keep_if(has_model, &mut self.model_steps, self.steps.clone());
        keep_if(has_model, &mut self.model_hidden, Widths(vec![128; 4]));
        keep_if(has_model || is_auto, &mut self.rollout_steps, Steps(20));
        Ok(())
    }

    fn choose_settings(&mut self, effort: Effort) {
        self.steps = Count(effort.value_network_steps());
        self.hidden = Widths(vec![128; 2]);
        self.batch_size = paper::batch_size();
        self.learning_rate = Positive(2e-3);
        self.tau = Tau(0.02);
        self.snapshots = Snapshots::Even(Count(1));
        self.precision = Precision::F32;
        self.rollout_steps = Some(Steps(50));
    }

    fn settle_snapshots(&mut self) -> Result<(), Refusal> {
        let asked = match &self.snapshots {
            Snapshots::Even(count) => count.0,
            Snapshots::At(steps) => steps.len(),
        };
        if asked > MOST_SNAPSHOTS {
            let message = format!("{asked} snapshots are more than the limit of {MOST_SNAPSHOTS}");
            let help = "a number counts snapshots; to name steps, give a list";
            return Err(Refusal::new("snapshots", message, help));
        }
        let steps = self.snapshot_steps();
        let last = self.steps.0;
        if let Some(late) = steps.iter().find(|&&step| step > last) {
            let message = format!("a snapshot at step {late} comes after the last step, {last}");
            return Err(Refusal::new(
                "snapshots",
                message,
                "remove it or raise `steps`",
            ));
        }
        self.snapshots = if steps == self.evenly_spaced(steps.len()) {
            Snapshots::Even(Count(steps.len()))
        } else {
            Snapshots::At(steps.into_iter().map(Count).collect())
        };
        Ok(())
    }

    fn evenly_spaced(&self, count: usize) -> Vec<usize> {
        let count = count.min(self.steps.0);
        (1..=count)
            .map(|index| index * self.steps.0 / count)
            .collect()
    }

    /// In order, with the last step.
    fn snapshot_steps(&self) -> Vec<usize> {
        match &self.snapshots {
            Snapshots::Even(count) => self.evenly_spaced(count.0),
            Snapshots::At(steps) => {
                let mut steps: Vec<_> = steps
                    .iter()
                    .chain([&self.steps])
                    .map(|step| step.0)
                    .collect();
                steps.sort_unstable();
                steps.dedup();
                steps
            }
        }
    }
}

/// Gives a parameter that is used its default, and drops one that is not.
fn keep_if<T>(is_used: bool, parameter: &mut Option<T>, default: T) {
    *parameter = is_used.then(|| parameter.take().unwrap_or(default));
}
