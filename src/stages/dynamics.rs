//! The `dynamics` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::same_world;
use super::checkpoints::{JobCheckpoints, engine};
use super::effort::Effort;
use super::facts::{DATASET, is_discrete, obs_columns};
use super::inputs::{inference_code, max_rows, pair_width, training_code};
use super::loading::read_logs;
use super::parameters::multiply_adds;
use crate::algorithms::behavior;
use crate::algorithms::dynamics::{Dynamics, PRECISION, VERSION, learn};
use crate::domain::{Encoding, Logs, ObsColumns, States};
use crate::facts::Known;
use crate::formats::table::{Rows, table};
use crate::formats::tensors::TensorFile;
use crate::kind::{Artifact, Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};

const MODEL_FILE: &str = "dynamics.safetensors";
const ACCURACY_FILE: &str = "accuracy.parquet";

/// Learns an ensemble of models of the task from logs, for any number of policies to run in.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LearnDynamics {
    /// How many models there are, how large, and how long they may train.
    #[serde(default)]
    effort: Effort,
    /// Seeds the held-out rows, the weights and the batches.
    #[serde(default)]
    seed: u64,
}

table! {
    pub struct Accuracy {
        /// How many held-out actions in a row were replayed in each model.
        steps: u64,
        /// How many such replays there were.
        replays: u64,
        /// The mean error of the observation that they reach, as a share of each column's spread in the logs.
        obs_error: f64,
        /// The same for the guess that nothing changes.
        standstill_error: f64,
        /// The error of the mean reward on the way, as a share of the rewards' spread.
        reward_error: f64,
    }
}

pub(super) const DYNAMICS: Role = Role::new(
    "dynamics",
    "dynamics",
    "Models that were learned from the same dataset.",
);

/// A model's doubts are measured against its own logs, and say nothing about others.
pub(super) fn same_logs(inputs: &Inputs) -> Result<(), Refusal> {
    let learned_from = inputs
        .optional("dynamics")
        .and_then(|models| models.fact(DATASET));
    if learned_from.is_none_or(|logs| logs == inputs.get("dataset").id) {
        return Ok(());
    }
    let message = "`dynamics` was learned from other logs than this stage's `dataset`";
    Err(Refusal::new(
        "dynamics",
        message,
        "give both stages the same `dataset`",
    ))
}

/// The job's `dynamics` input. Finite states and actions need no networks, so they have none.
pub(super) fn read_dynamics(job: &Job) -> Result<Option<Dynamics>> {
    let file = TensorFile::read(&job.input("dynamics", MODEL_FILE)?)?;
    let has_networks = file.names().next().is_some();
    has_networks
        .then(|| Dynamics::from_tensors(&file))
        .transpose()
}

pub(super) fn learning_cost(effort: Effort, dataset: &Artifact) -> Cost {
    let budget = effort.dynamics();
    let width = pair_width(dataset);
    let weights = multiply_adds(3 * width, &budget.hidden);
    Cost {
        seconds: (budget.members * budget.steps) as f64 * weights * 256.0 * 6e-11,
        memory: (128 << 20) + 3 * Logs::memory(max_rows(dataset), width) / 2,
        ..Cost::default()
    }
}

impl Kind for LearnDynamics {
    const SIGNATURE: Signature = Signature {
        name: "dynamics",
        roles: &[Role::new("dataset", "dataset", "The logs to learn from.")],
        sources: &[],
        makes: "dynamics",
        outputs: &[
            Output::file(MODEL_FILE),
            Output {
                passed_on: false,
                ..Output::table(ACCURACY_FILE, Accuracy::COLUMNS)
            },
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let mut known = same_world(inputs)?;
        known.set(DATASET, inputs.get("dataset").id);
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![
            ("dynamics", VERSION.to_string()),
            inference_code(),
            training_code(),
        ]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        learning_cost(self.effort, inputs.get("dataset"))
    }

    fn run(&self, job: &Job) -> Result<()> {
        let engine = engine(job)?;
        job.host.note("arithmetic", engine.arithmetic(PRECISION));
        let budget = self.effort.dynamics();
        let behavior_steps = usize::from(is_discrete(job.facts)) * behavior::MOST_STEPS;
        let checkpoints = JobCheckpoints::new(job, engine, budget.steps + behavior_steps);
        let logs = read_logs(job, "dataset")?;
        if is_discrete(job.facts) && States::of(&logs).is_some() {
            let mut file = TensorFile::default();
            file.metadata.extend(job.facts.clone());
            job.write(MODEL_FILE, &file.to_bytes())?;
            return Accuracy::write(&[], job.facts, job.host.create(ACCURACY_FILE)?);
        }
        let encoding = Encoding::of(&logs, obs_columns(job.facts));
        let logs = encoding.logs(&logs).unwrap_or(logs);
        let mut learned = learn(
            &logs,
            encoding.groups(),
            &budget,
            self.seed,
            engine,
            &checkpoints,
        )?;
        if is_discrete(job.facts) {
            learned.model.habits = Some(behavior::habits(&behavior::Request {
                logs: &logs,
                is_discrete: true,
                columns: &ObsColumns::default(),
                seed: self.seed,
                engine,
                checkpoints: &checkpoints.after(budget.steps),
            })?);
        }
        let mut file = learned.model.to_tensors();
        file.metadata.extend(job.facts.clone());
        file.set_field("step", learned.steps);
        job.write(MODEL_FILE, &file.to_bytes())?;

        let rows = learned.accuracy.iter().map(|it| Accuracy {
            steps: it.steps as u64,
            replays: it.replays as u64,
            obs_error: it.obs_error,
            standstill_error: it.standstill_error,
            reward_error: it.reward_error,
        });
        Accuracy::write(
            &rows.collect::<Vec<_>>(),
            job.facts,
            job.host.create(ACCURACY_FILE)?,
        )
    }
}
