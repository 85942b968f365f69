//! True values: Q(s, a) = Σₜ γᵗ rₜ, from rollouts that start in the row's state with the row's action.
//! In a tabular task they are exact.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;

use super::trainer::Progress;
use crate::domain::{Behavior, Discounting, Horizon, Policy, Transition, place_of_largest};
use crate::evaluation::statistics::{mean, standard_error};
use crate::parallel;
use crate::random::Streams;
use crate::sim::tabular::{Chain, TabularTask};
use crate::sim::{CompiledTask, Episode};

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
    pub model: &'a CompiledTask,
    pub policy: &'a dyn Policy,
    pub discounting: Discounting,
    /// Above 0, rollouts follow the behaviour policy with this noise.
    pub noise: f64,
    /// The policy draws its actions.
    pub samples: bool,
    /// From each row, if rollouts are random.
    pub rollouts: usize,
    pub seed: u64,
}

pub struct TrueValues {
    pub values: Vec<f64>,
    /// Of each value. One random rollout has none.
    pub standard_errors: Vec<Option<f64>>,
    pub simulator_steps: usize,
}

impl TrueValues {
    fn certain(values: Vec<f64>, simulator_steps: usize) -> Self {
        Self {
            standard_errors: vec![Some(0.0); values.len()],
            values,
            simulator_steps,
        }
    }
}

/// One rollout, and the rows that lie on it.
struct SharedFuture {
    rewards: Vec<f64>,
    /// The time at which it met each row.
    meetings: Vec<usize>,
}

impl Oracle<'_> {
    pub fn is_random(&self) -> bool {
        self.noise > 0.0 || self.samples || self.model.is_random()
    }

    /// With `on_policy`, later rows of an episode are expected on the rollout from an earlier one,
    /// which then serves them all. It changes the time taken and never a value, so random rollouts
    /// are not shared.
    pub fn values(
        &self,
        starts: &[Start],
        on_policy: bool,
        progress: Progress,
    ) -> Result<TrueValues> {
        match self.model.tabular() {
            Some(task) => self.exact_values(task, starts, progress),
            None if self.is_random() => self.mean_values(starts, progress),
            None => self.certain_values(starts, on_policy, progress),
        }
    }

    fn exact_values(
        &self,
        task: &TabularTask,
        starts: &[Start],
        progress: Progress,
    ) -> Result<TrueValues> {
        let mut firsts = Vec::new();
        for start in starts {
            let action = place_of_largest(&start.action);
            firsts.push(task.required_branches(start.state[0] as usize, action)?);
        }
        let steps_left = self.discounting.horizon.steps().map(|steps| steps - 1);
        let going_on = firsts.iter().copied().flatten().filter(|it| !it.terminal);
        let behavior = self.model.behavior(self.policy, self.noise)?;
        let chain = Chain::new(task, &*behavior, going_on.map(|it| it.next), steps_left)?;
        let after_first = Discounting {
            horizon: steps_left.map_or(Horizon::Infinite, Horizon::Steps),
            ..self.discounting
        };
        let later = chain.values(after_first, &|| progress(0, starts.len()))?;
        let mut values = vec![0.0; starts.len()];
        for (value, branches) in values.iter_mut().zip(firsts) {
            for branch in branches {
                let next = if branch.terminal {
                    0.0
                } else {
                    later[branch.next]
                };
                *value += branch.chance * (branch.reward + self.discounting.gamma * next);
            }
        }
        Ok(TrueValues::certain(values, 0))
    }

    fn mean_values(&self, starts: &[Start], progress: Progress) -> Result<TrueValues> {
        let done = AtomicUsize::new(0);
        let steps = AtomicUsize::new(0);
        let pause = || progress(done.load(Relaxed), starts.len());
        let rows = parallel::long_loop(starts.len(), |row| {
            let mut returns = Vec::new();
            for rollout in 0..self.rollouts {
                let number = rollout * starts.len() + row;
                let rewards = self.roll(number, &starts[row..=row], &pause)?.rewards;
                steps.fetch_add(rewards.len(), Relaxed);
                returns.push(self.discounting.sum(&rewards));
            }
            done.fetch_add(1, Relaxed);
            anyhow::Ok((mean(&returns), standard_error(&returns)))
        })?;
        let (values, standard_errors) = rows.into_iter().unzip();
        Ok(TrueValues {
            values,
            standard_errors,
            simulator_steps: steps.into_inner(),
        })
    }

    fn certain_values(
        &self,
        starts: &[Start],
        may_share: bool,
        progress: Progress,
    ) -> Result<TrueValues> {
        let rows: Vec<usize> = (0..starts.len()).collect();
        let groups = rows.chunk_by(|&a, &b| may_share && starts[a].episode == starts[b].episode);
        let groups: Vec<_> = groups.collect();
        let horizon = self.discounting.rollout_steps();
        let done = AtomicUsize::new(0);
        let steps = AtomicUsize::new(0);
        let pause = || progress(done.load(Relaxed), starts.len());
        let values = parallel::long_loop(groups.len(), |number| {
            let group = groups[number];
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
            anyhow::Ok(values)
        })?;
        Ok(TrueValues::certain(values.concat(), steps.into_inner()))
    }

    /// Rolls from the first of `starts`, with the random numbers of this stream.
    fn roll(
        &self,
        number: usize,
        starts: &[Start],
        pause: &dyn Fn() -> Result<()>,
    ) -> Result<SharedFuture> {
        let first = &starts[0];
        let streams = Streams::new("oracle rollouts", &[self.seed, self.noise.to_bits()]);
        let behavior = Behavior {
            target: self.policy,
            noise: self.noise,
        };
        let stream = streams.stream(number as u64);
        let mut episode =
            Episode::from_state(self.model, &behavior, &first.state, &first.action, stream);
        let horizon = self.discounting.rollout_steps();
        let mut rewards = Vec::new();
        let mut meetings = vec![0];
        let mut end = horizon;
        loop {
            if rewards.len() % 1000 == 0 {
                pause()?;
            }
            let outcome = episode.step()?;
            // The row's own reward is known exactly, also where its state is not. With random
            // dynamics it is only one draw.
            let is_known = rewards.is_empty() && !self.model.is_random();
            rewards.push(if is_known {
                first.reward
            } else {
                outcome.reward
            });
            if outcome.terminal || rewards.len() == end {
                return Ok(SharedFuture { rewards, meetings });
            }
            if let Some(next) = starts.get(meetings.len())
                && next.step == first.step + rewards.len() as u64
                && next.action == episode.action()
                && next.state == episode.state()
            {
                meetings.push(rewards.len());
                end = rewards.len() + horizon;
            }
        }
    }
}
