//! What a training has produced so far, its checkpoint, and its files.

use std::cell::Cell;

use anyhow::Result;

use super::Train;
use crate::algorithms::stable_fqe::Scales;
use crate::algorithms::{Dataset, Loss, initial_weights};
use crate::formats::table::{Rows, table};
use crate::formats::tensors::TensorFile;
use crate::kind::Job;
use crate::metrics::finite;
use crate::nn::{NetworkState, Weights};
use crate::stages::inputs::{ESTIMATOR_FILE, LOG_FILE, SNAPSHOTS_FILE, checkpoint_part, source};
use crate::stages::provenance::Provenance;

const LOG_INTERVAL: usize = 1000;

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

/// `states` has one network, or each of an ensemble.
pub struct History<'a> {
    pub train: &'a Train,
    job: &'a Job<'a>,
    data: &'a Dataset,
    scales: Option<&'a Scales>,
    part: String,
    pub steps: usize,
    /// The loss and the mean prediction, summed over each interval of the log.
    sums: Vec<[f64; 2]>,
    snapshot_steps: Vec<usize>,
    snapshots: TensorFile,
    /// The snapshots up to this step are in the checkpoint, each as a part of its own.
    saved_steps: Cell<usize>,
}

impl<'a> History<'a> {
    /// From the job's checkpoint, or from the start.
    pub fn begin(
        train: &'a Train,
        job: &'a Job,
        data: &'a Dataset,
        scales: Option<&'a Scales>,
    ) -> Result<(Self, Vec<NetworkState>)> {
        let (engine, members) = (train.engine(job)?, 0..train.members());
        let (part, snapshot_steps) = (checkpoint_part(engine, "train"), train.snapshot_steps());
        let mut history = Self {
            train,
            job,
            data,
            scales,
            part,
            steps: 0,
            sums: Vec::new(),
            snapshot_steps,
            snapshots: TensorFile::default(),
            saved_steps: Cell::new(0),
        };
        job.host
            .note("arithmetic", engine.arithmetic(train.precision));
        let states = history.resume()?.unwrap_or_else(|| {
            let weights = members
                .map(|it| initial_weights(data.pairs.cols(), &train.hidden.0, train.seed_of(it)));
            weights
                .map(|weights| NetworkState::untrained(weights, train.algorithm.has_target()))
                .collect()
        });
        Ok((history, states))
    }

    /// The snapshots after one step, up to another. The last network is none.
    fn snapshots_within(&self, after: usize, last: usize) -> impl Iterator<Item = &usize> {
        self.snapshot_steps
            .iter()
            .filter(move |&&step| after < step && step <= last && step < self.train.steps.0)
    }

    fn resume(&mut self) -> Result<Option<Vec<NetworkState>>> {
        let Some(bytes) = self.job.host.load_checkpoint(&self.part)? else {
            return Ok(None);
        };
        let (file, mut snapshots) = (TensorFile::parse(&bytes)?, TensorFile::default());
        let states = (0..self.train.members())
            .map(|member| file.state(&format!("{member}.")))
            .collect::<Result<Vec<_>>>()?;
        let steps = states[0].adam_steps as usize;
        for step in self.snapshots_within(0, steps) {
            let Some(bytes) = self
                .job
                .host
                .load_checkpoint(&format!("{}-{step}", self.part))?
            else {
                return Ok(None);
            };
            snapshots.put_file(&format!("{step}."), &TensorFile::parse(&bytes)?);
        }
        (self.steps, self.saved_steps, self.snapshots) = (steps, Cell::new(steps), snapshots);
        self.sums = file.values::<f64>("sums")?.as_chunks().0.to_vec();
        self.job.host.note("resumed_at_step", steps.to_string());
        Ok(Some(states))
    }

    /// Saves a checkpoint if one is due, and fails if the job is to stop.
    pub fn pause(&self, states: impl FnOnce() -> Result<Vec<NetworkState>>) -> Result<()> {
        if self.job.host.checkpoint_due() {
            let mut file = TensorFile::default();
            states()?
                .iter()
                .enumerate()
                .for_each(|(member, state)| file.put_state(&format!("{member}."), state));
            file.put_list("sums", self.sums.as_flattened());
            for step in self.snapshots_within(self.saved_steps.replace(self.steps), self.steps) {
                let snapshot = self.snapshots.file(&format!("{step}."));
                self.job
                    .host
                    .save_checkpoint(&format!("{}-{step}", self.part), &snapshot.to_bytes())?;
            }
            self.job
                .host
                .save_checkpoint(&self.part, &file.to_bytes())?;
        }
        let before = self.train.model_steps();
        self.job
            .host
            .progress(before + self.steps, before + self.train.steps.0)
    }

    /// The updates up to the next snapshot. After the last there are none.
    pub fn updates_to_snapshot(&self) -> usize {
        self.snapshot_steps
            .get(
                self.snapshot_steps
                    .partition_point(|&step| step <= self.steps),
            )
            .map_or(0, |step| step - self.steps)
    }

    pub fn record(
        &mut self,
        Loss { loss, mean_q }: Loss,
        states: impl FnOnce() -> Result<Vec<NetworkState>>,
    ) -> Result<()> {
        let takes_snapshot = self.updates_to_snapshot() == 1 && self.steps + 1 < self.train.steps.0;
        self.sums.resize(self.steps / LOG_INTERVAL + 1, [0.0; 2]);
        for (sum, value) in self.sums[self.steps / LOG_INTERVAL]
            .iter_mut()
            .zip([loss, mean_q])
        {
            *sum += value;
        }
        self.steps += 1;
        if takes_snapshot {
            let network = self.network(&states()?);
            self.snapshots
                .put_file(&format!("{}.", self.steps), &network);
        }
        Ok(())
    }

    fn network(&self, states: &[NetworkState]) -> TensorFile {
        let mut file = TensorFile::default();
        match (self.scales, states) {
            (None, _) => file.put_network("", &states[0]),
            (Some(scales), [only]) => ["", "target."]
                .iter()
                .for_each(|prefix| file.put_weights(prefix, &scales.estimate(only))),
            (Some(scales), _) => {
                states.iter().enumerate().for_each(|(member, it)| {
                    file.put_weights(&format!("members.{member}."), &scales.estimate(it))
                });
            }
        }
        file
    }

    pub fn finish(mut self, states: &[NetworkState]) -> Result<()> {
        let (job, mut file) = (self.job, self.network(states));
        if states.len() > 1 {
            // So that any reader of a plain network can read an ensemble.
            let merged = Weights::mean_of(&std::mem::take(&mut file).members("")?);
            file.put_weights("", &merged);
        }
        file.metadata = job.facts.clone();
        file.set_field("step", self.steps);
        // Networks that blew up are all NaN alike. Without this they would pass for repeats, and count as one.
        if states
            .iter()
            .flat_map(|it| &it.weights.layers)
            .any(|layer| layer.bias.iter().any(|it| !it.is_finite()))
        {
            file.set_field("parameters", serde_json::to_string(self.train)?);
        }
        let provenance = Provenance::of_rows(
            source(job.inputs.get("dataset")),
            &self.data.episode,
            &self.data.reward,
        );
        file.set_field("provenance", serde_json::to_string(&provenance)?);
        job.write(ESTIMATOR_FILE, &file.to_bytes())?;
        self.snapshots.set_field(
            "steps",
            serde_json::to_string(&self.snapshot_steps[..self.snapshot_steps.len() - 1])?,
        );
        job.write(SNAPSHOTS_FILE, &self.snapshots.to_bytes())?;
        let log = self
            .sums
            .iter()
            .zip((0..).step_by(LOG_INTERVAL))
            .map(|(sums, start)| {
                let end = self.steps.min(start + LOG_INTERVAL);
                let [loss, mean_q] = sums.map(|sum| finite(sum / (end - start) as f64));
                LogRow {
                    step: end as u64,
                    loss,
                    mean_q,
                }
            });
        LogRow::write(
            &log.collect::<Vec<_>>(),
            job.facts,
            job.host.create(LOG_FILE)?,
        )
    }
}
