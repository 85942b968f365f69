//! Logged transitions.

use std::ops::Range;

use super::distribution::Distribution;
use crate::nn::{Matrix, memory};

/// One row, as it is written and read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transition {
    pub episode: u64,
    /// 0 only in a row that is known to begin an episode.
    pub step: u64,
    pub obs: Vec<f32>,
    pub action: Vec<f32>,
    pub reward: f64,
    pub next_obs: Vec<f32>,
    pub terminal: bool,
    pub truncated: bool,
    pub behavior_logp: Option<f64>,
    /// Empty unless it was logged.
    pub next_action: Vec<f32>,
    /// The simulator's state before the step, or as much as was logged of it.
    pub state: Vec<f64>,
}

impl Transition {
    /// Like `clone_from`, but it keeps the memory of its vectors.
    pub fn copy_from(&mut self, other: &Self) {
        self.episode = other.episode;
        self.step = other.step;
        self.obs.clone_from(&other.obs);
        self.action.clone_from(&other.action);
        self.reward = other.reward;
        self.next_obs.clone_from(&other.next_obs);
        self.terminal = other.terminal;
        self.truncated = other.truncated;
        self.behavior_logp = other.behavior_logp;
        self.next_action.clone_from(&other.next_action);
        self.state.clone_from(&other.state);
    }
}

/// A whole dataset, column by column. It holds no policy, so all targets can share one copy.
#[derive(Default)]
pub struct Logs {
    /// [s, a]
    pub pairs: Matrix,
    pub next_obs: Matrix,
    pub reward: Vec<f64>,
    pub terminal: Vec<bool>,
    pub truncated: Vec<bool>,
    pub episode: Vec<u64>,
    pub step: Vec<u64>,
}

impl Logs {
    pub fn rows(&self) -> usize {
        self.reward.len()
    }

    pub fn obs_width(&self) -> usize {
        self.next_obs.cols()
    }

    pub fn obs(&self, row: usize) -> &[f32] {
        &self.pairs.row(row)[..self.obs_width()]
    }

    pub fn action(&self, row: usize) -> &[f32] {
        &self.pairs.row(row)[self.obs_width()..]
    }

    pub fn obs_and_actions(&self, rows: &[usize]) -> (Matrix, Matrix) {
        let mut obs = Matrix::zeros(rows.len(), self.obs_width());
        let mut actions = Matrix::zeros(rows.len(), self.pairs.cols() - self.obs_width());
        for (index, &row) in rows.iter().enumerate() {
            obs.row_mut(index).copy_from_slice(self.obs(row));
            actions.row_mut(index).copy_from_slice(self.action(row));
        }
        (obs, actions)
    }

    /// In a dataset of whole episodes, whether the next row follows from this one.
    pub fn is_continued(&self, row: usize) -> bool {
        let is_last = self.terminal[row] || self.truncated[row];
        !is_last && self.episode.get(row + 1) == Some(&self.episode[row])
    }

    /// Each run of rows that follow each other, in a dataset of whole episodes.
    pub fn trajectories(&self) -> Vec<Range<usize>> {
        let mut trajectories = Vec::new();
        let mut first = 0;
        for row in (0..self.rows()).filter(|&row| !self.is_continued(row)) {
            trajectories.push(first..row + 1);
            first = row + 1;
        }
        trajectories
    }

    /// The trajectories that are known to begin an episode. Only they tell a policy's value.
    pub fn trajectories_from_the_start(&self) -> Vec<Range<usize>> {
        let mut trajectories = self.trajectories();
        trajectories.retain(|rows| self.step[rows.start] == 0);
        trajectories
    }

    /// The length at which episodes are cut, if at least two are cut there and none is longer.
    pub fn time_limit(&self) -> Option<usize> {
        let longest = *self.step.iter().max()?;
        let trajectories = self.trajectories();
        let last_rows = trajectories.iter().map(|rows| rows.end - 1);
        let cuts = last_rows.filter(|&row| self.step[row] == longest && !self.terminal[row]);
        (cuts.count() >= 2).then_some(longest as usize + 1)
    }

    /// Whether all episodes that get so far end at one step, and too many for that to be chance.
    pub fn has_deadline(&self) -> bool {
        const FEWEST: usize = 5;
        let last = self.step.iter().copied().max().unwrap_or(0);
        let at = |step: u64| (0..self.rows()).filter(move |&row| self.step[row] == step);
        let reaching = at(last).count();
        last > 0
            && reaching >= FEWEST
            && 2 * reaching > at(last - 1).count()
            && at(last).all(|row| self.terminal[row])
    }

    /// γ, or 0 after a terminal.
    pub fn discount(&self, row: usize, gamma: f64) -> f64 {
        if self.terminal[row] { 0.0 } else { gamma }
    }

    pub fn largest_reward(&self) -> f64 {
        let sizes = self.reward.iter().map(|reward| reward.abs());
        sizes.fold(0.0, f64::max)
    }

    /// Roughly the bytes that logs of this shape take.
    pub fn memory(rows: usize, pair_width: usize) -> u64 {
        rows as u64 * (2 * 4 * pair_width.next_multiple_of(16) + 32) as u64
    }
}

/// Logs, with what one target policy may do at each next observation.
#[derive(Clone, Copy)]
pub struct Transitions<'a> {
    pub logs: &'a Logs,
    pub next_actions: &'a Distribution,
}

impl Transitions<'_> {
    #[inline]
    pub fn prefetch_next_pair(self, row: usize) {
        memory::prefetch(self.logs.next_obs.row(row));
        memory::prefetch(self.next_actions.parameters().row(row));
    }
}
