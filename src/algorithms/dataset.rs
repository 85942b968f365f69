//! Transitions as estimators see them.

use std::path::Path;

use anyhow::Result;
use arrow::datatypes::Float32Type;

use crate::formats::table::{Table, as_numbers, column};
use crate::formats::transitions::vectors;
use crate::nn::{Matrix, Policy, PolicyBuffers};

/// The target policy is deterministic, so a′ is computed once.
#[derive(Default)]
pub struct Dataset {
    /// [s, a]
    pub pairs: Matrix,
    /// [s′, π(s′)]
    pub next_pairs: Matrix,
    pub reward: Vec<f64>,
    pub terminal: Vec<bool>,
    pub episode: Vec<u64>,
}

impl Dataset {
    pub fn read(path: &Path, policy: &Policy) -> Result<Self> {
        let table = Table::open(path)?.select(&["episode", "obs", "action", "reward", "next_obs", "terminal"])?;
        let rows = table.rows();
        let (mut data, mut buffers) = (Self::default(), PolicyBuffers::default());
        for batch in table.batches()? {
            let batch = batch?;
            let floats = |name| vectors::<Float32Type>(&batch, name);
            let (obs, action, next_obs) = (floats("obs")?, floats("action")?, floats("next_obs")?);
            let next_action = policy.act(next_obs.iter().copied(), &mut buffers);
            for pairs in [&mut data.pairs, &mut data.next_pairs] {
                pairs.reshape(rows, obs[0].len() + action[0].len());
            }
            for (index, row) in (data.rows()..data.rows() + batch.num_rows()).enumerate() {
                join(obs[index], action[index], data.pairs.row_mut(row));
                join(next_obs[index], next_action.row(index), data.next_pairs.row_mut(row));
            }
            let numbers = |name| as_numbers(column(&batch, name)?);
            data.reward.extend(numbers("reward")?);
            data.terminal.extend(numbers("terminal")?.iter().map(|&flag| flag != 0.0));
            data.episode.extend(numbers("episode")?.iter().map(|&number| number as u64));
        }
        Ok(data)
    }

    pub fn rows(&self) -> usize {
        self.reward.len()
    }

    /// γ, or 0 after a fall.
    pub fn discount(&self, row: usize, gamma: f64) -> f64 {
        if self.terminal[row] { 0.0 } else { gamma }
    }

    pub fn largest_reward(&self) -> f64 {
        self.reward.iter().fold(0.0, |largest, reward| reward.abs().max(largest))
    }

    /// Roughly the bytes that a dataset of this shape takes.
    pub fn memory(rows: usize, width: usize) -> u64 {
        (rows * (2 * 4 * width.next_multiple_of(16) + 32)) as u64
    }
}

pub(super) fn join(obs: &[f32], action: &[f32], pair: &mut [f32]) {
    let (first, second) = pair.split_at_mut(obs.len());
    first.copy_from_slice(obs);
    second.copy_from_slice(action);
}
