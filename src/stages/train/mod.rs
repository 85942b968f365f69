//! The `train` stage.

mod alone;
mod history;
mod together;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{
    ESTIMATOR_FILE, LOG_FILE, SNAPSHOTS_FILE, TARGET_POLICY_OR_COLUMN, facts, inference_code,
    is_on_policy, load_dataset, max_rows, pair_width, same_world, source, target, training_code,
};
use super::parameters::{
    BatchSize, BelowOne, Count, Horizon, Members, Positive, Tau, Widths, paper,
};
use crate::algorithms::stacked::Objective;
use crate::algorithms::{Dataset, brm, dynamics, fqe, mc, stable_fqe};
use crate::digest::Digest;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature, Together};
use crate::nn::{Engine, Precision};
use crate::random::Streams;
use history::LogRow;

const MOST_SNAPSHOTS: usize = 1000;

/// Trains a value network for the target policy on a dataset.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Train {
    /// The paper's `fqe`, `brm` or `mc`, or else `stable_fqe`, `ensemble` or `model_based`.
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
    /// The discount.
    #[serde(default = "paper::gamma")]
    gamma: BelowOne,
    /// When to keep a copy of the network: a number of evenly spaced steps, or a list. The last step is always kept.
    #[serde(default = "snapshots")]
    snapshots: Snapshots,
    /// `mixed` lets the large products use 16-bit integers.
    #[serde(default = "precision")]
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
    rollout_steps: Option<Horizon>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Algorithm {
    Fqe,
    Brm,
    Mc,
    StableFqe,
    Ensemble,
    ModelBased,
}

impl Algorithm {
    /// Its name and version, and those of any other algorithm that it builds on.
    fn code(self) -> Vec<(&'static str, u32)> {
        let stable = ("stable_fqe", stable_fqe::VERSION);
        match self {
            Self::Fqe => vec![("fqe", fqe::VERSION)],
            Self::Brm => vec![("brm", brm::VERSION)],
            Self::Mc => vec![("mc", mc::VERSION)],
            Self::StableFqe => vec![stable],
            Self::Ensemble => vec![("ensemble", 1), stable],
            Self::ModelBased => vec![("model_based", dynamics::VERSION), stable],
        }
    }

    fn has_target(self) -> bool {
        self != Self::Brm
    }

    /// For the paper's three.
    fn objective(self) -> Option<Objective> {
        match self {
            Self::Fqe => Some(Objective::Fqe),
            Self::Brm => Some(Objective::Brm),
            Self::Mc => Some(Objective::Mc),
            Self::StableFqe | Self::Ensemble | Self::ModelBased => None,
        }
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

fn precision() -> Precision {
    Precision::F32
}

impl Train {
    fn members(&self) -> usize {
        self.members.as_ref().map_or(1, |members| members.0)
    }

    /// The first member of an ensemble is the `stable_fqe` of the same seed. The others are no other seed's.
    fn seed_of(&self, member: usize) -> u64 {
        if member == 0 {
            self.seed
        } else {
            Streams::new("ensemble", &[self.seed])
                .stream(member as u64)
                .below(usize::MAX) as u64
        }
    }

    fn model_steps(&self) -> usize {
        self.model_steps.as_ref().map_or(0, |steps| steps.0)
    }

    fn engine_named(&self, name: &str) -> Result<Engine> {
        let engine = Engine::named(name).map_err(anyhow::Error::msg)?;
        Ok(if self.algorithm.objective().is_some() {
            engine
        } else {
            engine.for_one_network()
        })
    }

    fn engine(&self, job: &Job) -> Result<Engine> {
        self.engine_named(job.engine)
    }

    fn dataset(&self, job: &Job) -> Result<Arc<Dataset>> {
        let shared = job.host.shared(&|| Ok(Arc::new(load_dataset(job)?.0)))?;
        let data: Arc<Dataset> = shared
            .downcast()
            .map_err(|_| anyhow!("the shared data is not a dataset"))?;
        if self.algorithm == Algorithm::Mc {
            mc::check_on_policy(&data)?;
        }
        Ok(data)
    }

    fn evenly_spaced(&self, count: usize) -> Vec<usize> {
        let count = count.min(self.steps.0);
        (1..=count)
            .map(|index| index * self.steps.0 / count)
            .collect()
    }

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

impl Kind for Train {
    const SIGNATURE: Signature = Signature {
        name: "train",
        roles: &[
            TARGET_POLICY_OR_COLUMN,
            Role::new("dataset", "dataset", "The training data."),
        ],
        sources: &[],
        makes: "estimator",
        outputs: &[
            Output::file(ESTIMATOR_FILE),
            Output::file(SNAPSHOTS_FILE),
            Output {
                passed_on: false,
                ..Output::table(LOG_FILE, LogRow::COLUMNS)
            },
        ],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        let asked = match &self.snapshots {
            Snapshots::Even(count) => count.0,
            Snapshots::At(steps) => steps.len(),
        };
        if asked > MOST_SNAPSHOTS {
            let message = format!("{asked} snapshots are more than the limit of {MOST_SNAPSHOTS}");
            return Err(Refusal::new(
                "snapshots",
                message,
                "a number counts snapshots; to name steps, give a list",
            ));
        }
        let steps = self.snapshot_steps();
        if let Some(late) = steps.iter().find(|&&step| step > self.steps.0) {
            let message = format!(
                "a snapshot at step {late} comes after the last step, {}",
                self.steps.0
            );
            return Err(Refusal::new(
                "snapshots",
                message,
                "remove it or raise `steps`",
            ));
        }
        self.snapshots = match steps == self.evenly_spaced(steps.len()) {
            true => Snapshots::Even(Count(steps.len())),
            false => Snapshots::At(steps.into_iter().map(Count).collect()),
        };
        if !self.algorithm.has_target() {
            self.tau = paper::tau();
        }
        // What an algorithm does not use stays out of its key, so that one stage can sweep over all of them.
        let is_model_based = self.algorithm == Algorithm::ModelBased;
        self.members = (self.algorithm == Algorithm::Ensemble)
            .then(|| self.members.take().unwrap_or(Members(5)));
        self.model_steps =
            is_model_based.then(|| self.model_steps.take().unwrap_or(self.steps.clone()));
        self.model_hidden =
            is_model_based.then(|| self.model_hidden.take().unwrap_or(Widths(vec![128; 4])));
        self.rollout_steps =
            is_model_based.then(|| self.rollout_steps.take().unwrap_or(Horizon(20)));
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let (mut known, dataset) = (same_world(inputs)?, inputs.get("dataset"));
        let is_imported = dataset.fact("behavior_policy").is_empty();
        if self.algorithm == Algorithm::Mc && dataset.fact("whole_episodes") != "true" {
            let help = "train on a dataset that was made without `keep`";
            return Err(Refusal::new(
                "dataset",
                "`mc` needs whole episodes, and this dataset holds single rows",
                help,
            ));
        }
        if self.algorithm == Algorithm::Mc
            && !is_imported
            && !inputs
                .optional("policy")
                .is_some_and(|policy| is_on_policy(dataset, policy))
        {
            let message = "this dataset is off-policy, so `mc` would estimate the value of its behaviour policy";
            let help = "give `mc` only the target's own data at noise 0, with `where` or `exclude`";
            return Err(Refusal::new("dataset", message, help));
        }
        if self.algorithm == Algorithm::ModelBased && inputs.optional("policy").is_none() {
            return Err(Refusal::new(
                "algorithm",
                "`model_based` runs the target in its model, so `next_action` is not enough",
                "add `policy`",
            ));
        }
        known.extend(facts([
            ("dataset", &dataset.id),
            ("policy", &target(inputs)?),
            ("gamma", &self.gamma.0),
            ("algorithm", &self.algorithm.code()[0].0),
            (
                "has_target",
                &(self.algorithm.has_target() && self.members() == 1),
            ),
            ("source", &source(dataset)),
        ]));
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        let own = [("train", 1)]
            .into_iter()
            .chain(self.algorithm.code())
            .map(|(name, version)| (name, version.to_string()));
        own.chain([inference_code(), training_code()]).collect()
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let dataset = inputs.get("dataset");
        let (rows, width) = (max_rows(dataset), pair_width(dataset));
        let (weights, batch) = (self.hidden.multiply_adds(width), self.batch_size.0 as f64);
        let passes = if self.algorithm == Algorithm::Brm {
            4.0
        } else {
            3.0
        };
        let (updates, members) = (
            self.steps.0 * self.members() + 2 * self.model_steps(),
            self.members() as f64,
        );
        let imagined = if self.model_steps() > 0 {
            2 * Dataset::memory(rows, width)
        } else {
            0
        };
        let activations = batch * (width + self.hidden.0.iter().sum::<usize>()) as f64;
        Cost {
            seconds: updates as f64 * (1e-5 + passes * weights * batch * 1e-11),
            memory: (32 << 20)
                + 24 * rows as u64
                + imagined
                + (members * (weights * 600.0 + activations * 24.0)) as u64,
            shared: Some((
                Digest::of(
                    &inputs
                        .0
                        .iter()
                        .flat_map(|input| *input.artifact.id.as_bytes())
                        .collect::<Vec<_>>(),
                ),
                Dataset::memory(rows, width),
            )),
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        alone::run(self, job)
    }

    fn together(&self, inputs: &Inputs, engine: &str) -> Option<Together> {
        let engine = self
            .engine_named(engine)
            .ok()
            .filter(|it| !matches!(it, Engine::Fused(_)) && self.algorithm.objective().is_some())?;
        let width = pair_width(inputs.get("dataset"));
        let shape = serde_json::json!([
            self.algorithm,
            width,
            self.hidden,
            self.batch_size,
            self.steps,
            self.gamma,
            self.tau
        ]);
        // Weights, moments and the temporaries of a step, then activations and their gradients.
        let activations = 2 * self.batch_size.0 * (width + self.hidden.0.iter().sum::<usize>());
        let bytes = 4
            * (16 * self.hidden.multiply_adds(width) as u64
                + 6 * activations as u64
                + 1000 * self.batch_size.0 as u64);
        Some(Together {
            group: Digest::of(shape.to_string().as_bytes()),
            device_memory: (engine == Engine::Cuda).then_some(bytes),
        })
    }

    fn run_together(jobs: &[(&Self, &Job)]) -> Vec<Result<()>> {
        match jobs {
            [(train, job)] if train.together(job.inputs, job.engine).is_none() => {
                vec![train.run(job)]
            }
            _ => together::run(jobs),
        }
    }
}
