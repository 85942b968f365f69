//! The `train` stage.

use std::sync::Arc;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{
    ESTIMATOR_FILE, LOG_FILE, SNAPSHOTS_FILE, TARGET_POLICY, TRANSITIONS_FILE, checkpoint_part, engine, facts,
    inference_code, is_on_policy, load_policy, max_rows, pair_width, same_task, training_code,
};
use super::parameters::{BatchSize, BelowOne, Count, Positive, Tau, Widths, paper};
use crate::algorithms::{Dataset, Estimator, Settings, brm, draw_batch, fqe, initial_weights, mc};
use crate::digest::Digest;
use crate::formats::table::table;
use crate::formats::tensors::TensorFile;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::metrics::finite;
use crate::nn::{NetworkState, Precision};

const LOG_INTERVAL: usize = 1000;
const MOST_SNAPSHOTS: usize = 1000;

/// Trains a value network for the target policy on a dataset.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Train {
    /// Fitted Q-evaluation, Bellman residual minimisation or Monte Carlo.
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
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Algorithm {
    Fqe,
    Brm,
    Mc,
}

impl Algorithm {
    fn name_and_version(self) -> (&'static str, u32) {
        match self {
            Self::Fqe => ("fqe", fqe::VERSION),
            Self::Brm => ("brm", brm::VERSION),
            Self::Mc => ("mc", mc::VERSION),
        }
    }

    fn has_target(self) -> bool {
        self != Self::Brm
    }

    fn on<'a>(self, data: &'a Dataset, settings: Settings) -> Box<dyn Estimator + 'a> {
        match self {
            Self::Fqe => Box::new(fqe::Fqe::new(data, settings)),
            Self::Brm => Box::new(brm::Brm::new(data, settings)),
            Self::Mc => Box::new(mc::Mc::new(data, settings)),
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

table! {
    pub struct LogRow {
        /// The updates made so far: every 1,000th, and the last.
        step: u64,
        /// The mean training loss since the row before. Null once it is not finite.
        loss: Option<f64>,
        /// The mean prediction on those batches.
        mean_q: Option<f64>,
    }
}

impl Train {
    fn evenly_spaced(&self, count: usize) -> Vec<usize> {
        let count = count.min(self.steps.0);
        (1..=count).map(|index| index * self.steps.0 / count).collect()
    }

    fn snapshot_steps(&self) -> Vec<usize> {
        match &self.snapshots {
            Snapshots::Even(count) => self.evenly_spaced(count.0),
            Snapshots::At(steps) => {
                let mut steps: Vec<_> = steps.iter().chain([&self.steps]).map(|step| step.0).collect();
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
        roles: &[TARGET_POLICY, Role::new("dataset", "dataset", "The training data.")],
        sources: &[],
        makes: "estimator",
        outputs: &[
            Output::file(ESTIMATOR_FILE),
            Output::file(SNAPSHOTS_FILE),
            Output { passed_on: false, ..Output::table(LOG_FILE, LogRow::COLUMNS) },
        ],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        let asked = match &self.snapshots {
            Snapshots::Even(count) => count.0,
            Snapshots::At(steps) => steps.len(),
        };
        if asked > MOST_SNAPSHOTS {
            let message = format!("{asked} snapshots are more than the limit of {MOST_SNAPSHOTS}");
            return Err(Refusal::new("snapshots", message, "a number counts snapshots; to name steps, give a list"));
        }
        let steps = self.snapshot_steps();
        if let Some(late) = steps.iter().find(|&&step| step > self.steps.0) {
            let message = format!("a snapshot at step {late} comes after the last step, {}", self.steps.0);
            return Err(Refusal::new("snapshots", message, "remove it or raise `steps`"));
        }
        self.snapshots = match steps == self.evenly_spaced(steps.len()) {
            true => Snapshots::Even(Count(steps.len())),
            false => Snapshots::At(steps.into_iter().map(Count).collect()),
        };
        if !self.algorithm.has_target() {
            self.tau = paper::tau();
        }
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        same_task(inputs)?;
        let (policy, dataset) = (inputs.get("policy"), inputs.get("dataset"));
        if self.algorithm == Algorithm::Mc && dataset.fact("whole_episodes") != "true" {
            let help = "train on a dataset that was made without `keep`";
            return Err(Refusal::new("dataset", "`mc` needs whole episodes, and this dataset holds single rows", help));
        }
        if self.algorithm == Algorithm::Mc && !is_on_policy(dataset, policy) {
            let message = "this dataset is off-policy, so `mc` would estimate the value of its behaviour policy";
            let help = "give `mc` only the target's own data at noise 0, with `where` or `exclude`";
            return Err(Refusal::new("dataset", message, help));
        }
        Ok(facts([
            ("env", &policy.fact("env")),
            ("policy", &policy.id),
            ("gamma", &self.gamma.0),
            ("algorithm", &self.algorithm.name_and_version().0),
            ("has_target", &self.algorithm.has_target()),
            ("source", &dataset.fact("source")),
        ]))
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        let (algorithm, version) = self.algorithm.name_and_version();
        vec![("train", 1.to_string()), (algorithm, version.to_string()), inference_code(), training_code()]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let (policy, dataset) = (inputs.get("policy"), inputs.get("dataset"));
        let (rows, width) = (max_rows(dataset), pair_width(dataset));
        let (weights, batch) = (self.hidden.multiply_adds(width), self.batch_size.0 as f64);
        let passes = if self.algorithm == Algorithm::Brm { 4.0 } else { 3.0 };
        let activations = batch * (width + self.hidden.0.iter().sum::<usize>()) as f64;
        Cost {
            seconds: self.steps.0 as f64 * (1e-5 + passes * weights * batch * 1e-11),
            memory: (32 << 20) + 24 * rows as u64 + (weights * 600.0 + activations * 24.0) as u64,
            shared: Some((
                Digest::of(&[*policy.id.as_bytes(), *dataset.id.as_bytes()].concat()),
                Dataset::memory(rows, width),
            )),
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let load = || Ok(Arc::new(Dataset::read(&job.input("dataset", TRANSITIONS_FILE)?, &load_policy(job)?.1)?) as _);
        let data = job.host.shared(&load)?;
        let data: &Dataset = data.downcast_ref().context("the shared data is not a dataset")?;
        let engine = engine(job)?;
        job.host.note("arithmetic", engine.arithmetic(self.precision));

        let part = checkpoint_part(engine, "train");
        let (mut history, state) = match job.host.load_checkpoint(&part)? {
            Some(bytes) => History::resume(&bytes)?,
            None => {
                let weights = initial_weights(data.pairs.cols(), &self.hidden.0, self.seed);
                (History::default(), NetworkState::untrained(weights, self.algorithm.has_target()))
            }
        };
        if history.steps > 0 {
            job.host.note("resumed_at_step", history.steps.to_string());
        }
        let mut q = engine.network(&state, self.precision)?;
        let settings = Settings { gamma: self.gamma.0, learning_rate: self.learning_rate.0, tau: self.tau.0 };
        let mut estimator = self.algorithm.on(data, settings);
        let (snapshot_steps, mut rows) = (self.snapshot_steps(), vec![0; self.batch_size.0]);

        while history.steps < self.steps.0 {
            if job.host.checkpoint_due() {
                job.host.save_checkpoint(&part, &history.checkpoint(&q.state()?))?;
            }
            job.host.progress(history.steps, self.steps.0)?;
            draw_batch(self.seed, history.steps as u64, data.rows(), &mut rows);
            let loss = estimator.update(q.as_mut(), &rows)?;
            history.record([loss.loss, loss.mean_q]);
            if history.steps < self.steps.0 && snapshot_steps.binary_search(&history.steps).is_ok() {
                history.snapshots.put_network(&format!("{}.", history.steps), &q.state()?);
            }
        }

        let mut file = TensorFile::default();
        file.metadata = job.facts.clone();
        file.put_network("", &q.state()?);
        file.set_field("step", self.steps.0);
        file.set_field("largest_reward", data.largest_reward());
        file.set_field("episodes", serde_json::to_string(&episode_ranges(&data.episode))?);
        job.write(ESTIMATOR_FILE, &file.to_bytes())?;
        history.snapshots.set_field("steps", serde_json::to_string(&snapshot_steps[..snapshot_steps.len() - 1])?);
        job.write(SNAPSHOTS_FILE, &history.snapshots.to_bytes())?;
        LogRow::write(&history.log(), job.facts, job.host.create(LOG_FILE)?)
    }
}

/// The first and last of each run of consecutive episodes.
fn episode_ranges(episode_of_row: &[u64]) -> Vec<[u64; 2]> {
    episode_of_row.chunk_by(|a, b| b == a || *b == a + 1).map(|run| [run[0], run[run.len() - 1]]).collect()
}

/// What training has produced so far, apart from the network.
#[derive(Default)]
struct History {
    steps: usize,
    /// The loss and the mean prediction, summed over each interval of the log.
    sums: Vec<[f64; 2]>,
    snapshots: TensorFile,
}

impl History {
    fn record(&mut self, values: [f64; 2]) {
        self.sums.resize(self.steps / LOG_INTERVAL + 1, [0.0; 2]);
        for (sum, value) in self.sums[self.steps / LOG_INTERVAL].iter_mut().zip(values) {
            *sum += value;
        }
        self.steps += 1;
    }

    fn log(&self) -> Vec<LogRow> {
        let rows = self.sums.iter().zip((0..).step_by(LOG_INTERVAL)).map(|(sums, start)| {
            let end = self.steps.min(start + LOG_INTERVAL);
            let [loss, mean_q] = sums.map(|sum| finite(sum / (end - start) as f64));
            LogRow { step: end as u64, loss, mean_q }
        });
        rows.collect()
    }

    fn checkpoint(&self, state: &NetworkState) -> Vec<u8> {
        let mut file = TensorFile::default();
        file.put_state("", state);
        file.put_list("sums", self.sums.as_flattened());
        file.put_file("snapshots.", &self.snapshots);
        file.to_bytes()
    }

    fn resume(checkpoint: &[u8]) -> Result<(Self, NetworkState)> {
        let file = TensorFile::parse(checkpoint)?;
        let (state, sums) = (file.state("")?, file.values::<f64>("sums")?.as_chunks().0.to_vec());
        Ok((Self { steps: state.adam_steps as usize, sums, snapshots: file.file("snapshots.") }, state))
    }
}
