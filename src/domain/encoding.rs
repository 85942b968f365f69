//! Logs and policies as a learner sees them.

use std::ops::Range;

use anyhow::Result;

use super::distribution::Distribution;
use super::labels::ObsColumns;
use super::logs::Logs;
use super::policy::{Actions, Gap, Policy};
use super::space::ActionSpace;
use crate::nn::Matrix;
use crate::random::Stream;

/// An encoded observation has a column for each category, and may end in the episode's step.
#[derive(Clone)]
pub struct Encoding {
    pub columns: ObsColumns,
    /// Where a study ends on a set day, that day is part of the state though no column says it.
    pub has_clock: bool,
}

impl Encoding {
    pub fn without_clock(columns: ObsColumns) -> Self {
        Self {
            columns,
            has_clock: false,
        }
    }

    /// With a clock if the logs need one.
    pub fn of(logs: &Logs, columns: ObsColumns) -> Self {
        Self {
            columns,
            has_clock: logs.has_deadline(),
        }
    }

    /// There are none if the logs need no change.
    pub fn logs(&self, logs: &Logs) -> Option<Logs> {
        if !self.has_clock && !self.columns.has_categories() {
            return None;
        }
        let width = logs.obs_width() + self.columns.added_width();
        let with_clock = width + usize::from(self.has_clock);
        let mut pairs = Matrix::zeros(logs.rows(), with_clock + logs.action(0).len());
        let mut next_obs = Matrix::zeros(logs.rows(), with_clock);
        for row in 0..logs.rows() {
            let (obs, action) = pairs.row_mut(row).split_at_mut(with_clock);
            let next = next_obs.row_mut(row);
            self.columns.encode(logs.obs(row), &mut obs[..width]);
            self.columns
                .encode(logs.next_obs.row(row), &mut next[..width]);
            obs[width..].fill(logs.step[row] as f32);
            next[width..].fill((logs.step[row] + 1) as f32);
            action.copy_from_slice(logs.action(row));
        }
        Some(Logs {
            pairs,
            next_obs,
            reward: logs.reward.clone(),
            terminal: logs.terminal.clone(),
            truncated: logs.truncated.clone(),
            episode: logs.episode.clone(),
            step: logs.step.clone(),
        })
    }

    /// For each column of categories, its encoded columns.
    pub fn groups(&self) -> Vec<Range<usize>> {
        let mut groups = Vec::new();
        let mut next = 0;
        for column in &self.columns.0 {
            let count = column.categories.len();
            if count > 0 {
                groups.push(next..next + count);
            }
            next += count.max(1);
        }
        groups
    }

    /// The name of each column of an encoded [s, a] of this width.
    pub fn names(&self, space: &ActionSpace, pair_width: usize) -> Vec<String> {
        let mut names = Vec::new();
        for column in &self.columns.0 {
            if column.categories.is_empty() {
                names.push(column.name.clone());
            }
            names.extend(
                column
                    .categories
                    .iter()
                    .map(|it| format!("{} = {it}", column.name)),
            );
        }
        let obs_width = pair_width - space.width() - usize::from(self.has_clock);
        names.extend((names.len()..obs_width).map(|index| format!("obs_{index}")));
        names.extend(self.has_clock.then(|| "step".to_owned()));
        match &space.labels {
            Some(labels) => names.extend(labels.0.iter().map(|it| format!("action = {it}"))),
            None => names.extend((0..space.width()).map(|index| format!("action_{index}"))),
        }
        names
    }

    pub fn decoded(&self, encoded: &Matrix) -> Matrix {
        let width = encoded.cols() - usize::from(self.has_clock);
        let mut obs = Matrix::zeros(encoded.rows(), width - self.columns.added_width());
        for row in 0..obs.rows() {
            self.columns
                .decode(&encoded.row(row)[..width], obs.row_mut(row));
        }
        obs
    }
}

/// A policy that takes encoded observations.
pub struct Decoding<'a> {
    pub policy: &'a dyn Policy,
    pub encoding: &'a Encoding,
}

impl Policy for Decoding<'_> {
    fn action_space(&self) -> &ActionSpace {
        self.policy.action_space()
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        self.policy
            .act(&self.encoding.decoded(obs), stream, actions)
    }

    fn distribution(&self, obs: &Matrix) -> Result<Distribution> {
        self.policy.distribution(&self.encoding.decoded(obs))
    }

    fn explain_gap(&self, obs: &[f32]) -> Option<Gap> {
        let obs = self
            .encoding
            .decoded(&Matrix::from_values(1, obs.len(), obs));
        self.policy.explain_gap(obs.row(0))
    }

    fn guess_error(&self) -> f64 {
        self.policy.guess_error()
    }
}
