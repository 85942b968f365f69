//! Transitions as estimators see them.

use std::path::Path;

use anyhow::{Result, ensure};
use arrow::datatypes::Float32Type;

use crate::formats::table::{Table, as_numbers, column};
use crate::formats::transitions::vectors;
use crate::metrics::mean;
use crate::nn::{Bounds, Matrix, Policy, PolicyBuffers};

/// The target policy is deterministic, so a′ is computed once.
#[derive(Default)]
pub struct Dataset {
    /// [s, a]
    pub pairs: Matrix,
    /// [s′, π(s′)]
    pub next_pairs: Matrix,
    pub reward: Vec<f64>,
    pub terminal: Vec<bool>,
    pub truncated: Vec<bool>,
    pub episode: Vec<u64>,
    /// The steps from s to s′. It is 1, but for transitions in a model, whose `reward` is a discounted sum.
    pub span: usize,
}

impl Dataset {
    /// Without a policy, a′ is the file's `next_action`.
    pub fn read(path: &Path, policy: Option<&Policy>) -> Result<Self> {
        let columns = [
            "episode",
            "obs",
            "action",
            "reward",
            "next_obs",
            "terminal",
            "truncated",
            "next_action",
        ];
        let table =
            Table::open(path)?.select(&columns[..columns.len() - usize::from(policy.is_some())])?;
        let rows = table.rows();
        let (mut data, mut buffers) = (
            Self {
                span: 1,
                ..Self::default()
            },
            PolicyBuffers::default(),
        );
        for batch in table.batches()? {
            let batch = batch?;
            let floats = |name| vectors::<Float32Type>(&batch, name);
            let (obs, action, next_obs) = (floats("obs")?, floats("action")?, floats("next_obs")?);
            let next_action =
                match policy.map(|policy| &*policy.act(next_obs.iter().copied(), &mut buffers)) {
                    Some(actions) => (0..actions.rows()).map(|row| actions.row(row)).collect(),
                    None => floats("next_action")?,
                };
            for pairs in [&mut data.pairs, &mut data.next_pairs] {
                pairs.reshape(rows, obs[0].len() + action[0].len());
            }
            for (index, row) in (data.rows()..data.rows() + batch.num_rows()).enumerate() {
                join(obs[index], action[index], data.pairs.row_mut(row));
                join(
                    next_obs[index],
                    next_action[index],
                    data.next_pairs.row_mut(row),
                );
            }
            let numbers = |name| as_numbers(column(&batch, name)?);
            data.reward.extend(numbers("reward")?);
            data.terminal
                .extend(numbers("terminal")?.iter().map(|&flag| flag != 0.0));
            data.truncated
                .extend(numbers("truncated")?.iter().map(|&flag| flag != 0.0));
            data.episode
                .extend(numbers("episode")?.iter().map(|&number| number as u64));
        }
        policy.map_or(Ok(()), |policy| data.check_units(policy.bounds()))?;
        Ok(data)
    }

    /// Actions that were logged before clipping may stray outside the bounds, but not most of them by far.
    fn check_units(&self, bounds: &[Bounds]) -> Result<()> {
        let actions = (0..self.rows())
            .flat_map(|row| self.pairs.row(row).iter().rev().zip(bounds.iter().rev()));
        let far = actions
            .filter(|(value, it)| (*value - it.high).max(it.low - *value) > 4.0 * it.half_width())
            .count();
        ensure!(
            2 * far <= self.rows() * bounds.len(),
            "most logged actions lie far outside the policy's range: are they in other units?"
        );
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.reward.len()
    }

    /// In a dataset of whole episodes, whether the next row follows from this one.
    pub fn goes_on(&self, row: usize) -> bool {
        !self.terminal[row]
            && !self.truncated[row]
            && self.episode.get(row + 1) == Some(&self.episode[row])
    }

    /// γ, or 0 after a fall.
    pub fn discount(&self, row: usize, gamma: f64) -> f64 {
        if self.terminal[row] { 0.0 } else { gamma }
    }

    pub fn zero_after_terminals(&self, next_values: Vec<f64>) -> Vec<f64> {
        next_values
            .into_iter()
            .zip(&self.terminal)
            .map(|(value, &terminal)| if terminal { 0.0 } else { value })
            .collect()
    }

    /// The root mean square of each action's distance from the target's, in action bounds. Without a policy, the
    /// target's action is known only from the row before, and the bounds are those of the data.
    pub fn action_gaps(&self, obs_width: usize, policy: Option<&Policy>) -> Vec<Option<f64>> {
        let of_data = |column: usize| {
            let values = (0..self.rows()).flat_map(|row| {
                [
                    self.pairs.row(row)[column],
                    self.next_pairs.row(row)[column],
                ]
            });
            let (low, high) = values.fold((f32::MAX, f32::MIN), |(low, high), value| {
                (low.min(value), high.max(value))
            });
            Bounds { low, high }
        };
        let bounds = policy.map_or_else(
            || (obs_width..self.pairs.cols()).map(of_data).collect(),
            |it| it.bounds().to_vec(),
        );
        let mut buffers = PolicyBuffers::default();
        let gaps = (0..self.rows()).map(|row| {
            let (obs, action) = self.pairs.row(row).split_at(obs_width);
            let target = match policy {
                Some(policy) => policy.act([obs].into_iter(), &mut buffers).row(0),
                None => self.next_pairs.row(row.checked_sub(1)?).strip_prefix(obs)?,
            };
            let shares = action
                .iter()
                .zip(target)
                .zip(&bounds)
                .map(|((a, b), it)| f64::from((a - b) / it.half_width().max(1e-12)));
            Some(mean(shares.map(|share| share * share)).sqrt())
        });
        gaps.collect()
    }

    pub fn largest_reward(&self) -> f64 {
        self.reward
            .iter()
            .fold(0.0, |largest, reward| reward.abs().max(largest))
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
