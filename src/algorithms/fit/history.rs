//! What a run has produced so far, and its checkpoint.

use std::collections::BTreeMap;

use anyhow::Result;

use super::objective::Loss;
use crate::algorithms::trainer::Checkpoints;
use crate::formats::tensors::TensorFile;
use crate::nn::NetworkState;

pub const LOG_INTERVAL: usize = 1000;

#[derive(Default)]
pub struct History {
    pub steps: usize,
    /// By step. The last network is not among them.
    pub snapshots: BTreeMap<usize, TensorFile>,
    /// The loss and the mean prediction, summed over each interval of the log.
    sums: Vec<[f64; 2]>,
    /// The snapshots up to this step are in the checkpoint, each as a part of its own.
    saved_steps: usize,
}

impl History {
    pub(super) fn from_step(steps: usize) -> Self {
        Self {
            steps,
            ..Self::default()
        }
    }

    /// Counts one update, with the loss of each member.
    pub(super) fn record(&mut self, members: &[Loss]) {
        let share = 1.0 / members.len() as f64;
        let mut mean = Loss::default();
        for member in members {
            mean.loss += share * member.loss;
            mean.mean_q += share * member.mean_q;
        }
        let interval = self.steps / LOG_INTERVAL;
        self.sums.resize(interval + 1, [0.0; 2]);
        self.sums[interval][0] += mean.loss;
        self.sums[interval][1] += mean.mean_q;
        self.steps += 1;
    }

    /// The last step of each interval, and the means over it.
    pub fn log(&self) -> Vec<(usize, Loss)> {
        let mut log = Vec::new();
        for (interval, [loss, mean_q]) in self.sums.iter().enumerate() {
            let start = interval * LOG_INTERVAL;
            let end = self.steps.min(start + LOG_INTERVAL);
            let count = (end - start) as f64;
            let means = Loss {
                loss: loss / count,
                mean_q: mean_q / count,
            };
            log.push((end, means));
        }
        log
    }

    pub(super) fn save(
        &mut self,
        checkpoints: &dyn Checkpoints,
        part: &str,
        members: &[NetworkState],
    ) -> Result<()> {
        for (step, snapshot) in self.snapshots.range(self.saved_steps + 1..) {
            checkpoints.save(&format!("{part}-{step}"), snapshot)?;
        }
        self.saved_steps = self.steps;
        let mut file = TensorFile::default();
        for (member, state) in members.iter().enumerate() {
            file.put_state(&format!("{member}."), state);
        }
        file.put_list("sums", self.sums.as_flattened());
        checkpoints.save(part, &file)
    }

    /// What `save` left, unless some part of it is missing.
    pub(super) fn load(
        checkpoints: &dyn Checkpoints,
        part: &str,
        members: usize,
        snapshot_steps: &[usize],
    ) -> Result<Option<(Self, Vec<NetworkState>)>> {
        let Some(file) = checkpoints.load(part)? else {
            return Ok(None);
        };
        let states = (0..members).map(|member| file.state(&format!("{member}.")));
        let states = states.collect::<Result<Vec<_>>>()?;
        let steps = states[0].adam_steps as usize;
        let mut snapshots = BTreeMap::new();
        for &step in snapshot_steps.iter().filter(|&&step| step <= steps) {
            let Some(snapshot) = checkpoints.load(&format!("{part}-{step}"))? else {
                return Ok(None);
            };
            snapshots.insert(step, snapshot);
        }
        let history = Self {
            steps,
            snapshots,
            sums: file.values::<f64>("sums")?.as_chunks().0.to_vec(),
            saved_steps: steps,
        };
        Ok(Some((history, states)))
    }
}
