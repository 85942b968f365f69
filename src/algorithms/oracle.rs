//! True values: Q(s, a) = Σₜ γᵗ rₜ, from a rollout that starts in the row's state with the row's action.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use rayon::prelude::*;

use super::trainer::Progress;
use crate::domain::{Behavior, Discounting, Policy, Transition};
use crate::random::Streams;
use crate::sim::{MujocoTask, rollout_from_state};

pub const VERSION: u32 = 1;

/// What a rollout needs of a row.
pub struct Start {
    episode: u64,
    step: u64,
    state: Vec<f64>,
    action: Vec<f32>,
    reward: f64,
}

impl From<Transition> for Start {
    fn from(row: Transition) -> Self {
        Self {
            episode: row.episode,
            step: row.step,
            state: row.state,
            action: row.action,
            reward: row.reward,
        }
    }
}

pub struct Oracle<'a> {
    pub model: &'a MujocoTask,
    pub policy: &'a dyn Policy,
    pub discounting: Discounting,
    /// Above 0, rollouts follow the behaviour policy with this noise, and each value is one sample.
    pub noise: f64,
    pub seed: u64,
}

pub struct TrueValues {
    pub values: Vec<f64>,
    pub simulator_steps: usize,
}

/// One rollout, and the rows that lie on it.
struct SharedFuture {
    rewards: Vec<f64>,
    /// The time at which it met each row.
    meetings: Vec<usize>,
}

impl Oracle<'_> {
    /// With `on_policy`, later rows of an episode are expected on the rollout from an earlier one,
    /// which then serves them all. It changes the time taken and never a value.
    pub fn values(
        &self,
        starts: &[Start],
        on_policy: bool,
        progress: Progress,
    ) -> Result<TrueValues> {
        let may_share = on_policy && self.noise == 0.0;
        let rows: Vec<usize> = (0..starts.len()).collect();
        let groups = rows.chunk_by(|&a, &b| may_share && starts[a].episode == starts[b].episode);
        let groups: Vec<_> = groups.collect();
        let horizon = self.discounting.rollout_steps();
        let done = AtomicUsize::new(0);
        let steps = AtomicUsize::new(0);
        let pause = || progress(done.load(Relaxed), starts.len());
        let values = groups.par_iter().with_max_len(1).map(|group| {
            let mut values = Vec::with_capacity(group.len());
            while let Some(&first) = group.get(values.len()) {
                let left = &starts[first..=group[group.len() - 1]];
                let future = self.roll(first, left, &pause)?;
                for &time in &future.meetings {
                    let end = future.rewards.len().min(time + horizon);
                    values.push(self.discounting.sum(&future.rewards[time..end]));
                }
                done.fetch_add(future.meetings.len(), Relaxed);
                steps.fetch_add(future.rewards.len(), Relaxed);
            }
            Ok(values)
        });
        Ok(TrueValues {
            values: values.collect::<Result<Vec<_>>>()?.concat(),
            simulator_steps: steps.into_inner(),
        })
    }

    /// Rolls from the first of `starts`, which is this row of the dataset.
    fn roll(
        &self,
        row: usize,
        starts: &[Start],
        pause: &dyn Fn() -> Result<()>,
    ) -> Result<SharedFuture> {
        let first = &starts[0];
        let streams = Streams::new("oracle rollouts", &[self.seed, self.noise.to_bits()]);
        let behavior = Behavior {
            target: self.policy,
            noise: self.noise,
        };
        let stream = streams.stream(row as u64);
        let mut rollout =
            rollout_from_state(self.model, &behavior, &first.state, &first.action, stream);
        let horizon = self.discounting.rollout_steps();
        let mut rewards = Vec::new();
        let mut meetings = vec![0];
        let mut end = horizon;
        loop {
            if rewards.len() % 1000 == 0 {
                pause()?;
            }
            rollout.step()?;
            // The row's own reward is known exactly, also where its state is not.
            let is_first = rewards.is_empty();
            rewards.push(if is_first {
                first.reward
            } else {
                rollout.episodes.rewards[0]
            });
            if rollout.episodes.ended[0] || rewards.len() == end {
                return Ok(SharedFuture { rewards, meetings });
            }
            if let Some(next) = starts.get(meetings.len())
                && next.step == first.step + rewards.len() as u64
                && next.action == rollout.actions.values.row(0)
                && next.state == rollout.env.save()
            {
                meetings.push(rewards.len());
                end = rewards.len() + horizon;
            }
        }
    }
}
