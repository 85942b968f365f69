//! True values: Q(s, a) = Σₜ γᵗ rₜ, from a rollout that starts in the row's state with the row's action.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::Progress;
use crate::nn::Policy;
use crate::random::Streams;
use crate::sim::{Behavior, Model, Simulator, Transition};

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
    fn from(
        Transition {
            episode,
            step,
            state,
            action,
            reward,
            ..
        }: Transition,
    ) -> Self {
        Self {
            episode,
            step,
            state,
            action,
            reward,
        }
    }
}

/// Completes a state of `qpos` and `qvel` alone, after checking that it leads where the row says. Values may be
/// off by `tolerance` times one plus their size.
pub fn complete_state(
    simulator: &mut Simulator,
    model: &Model,
    row: &mut Transition,
    tolerance: f64,
) -> Result<()> {
    simulator.place(&row.state);
    row.state = simulator.save();
    let outcome = simulator.step(&row.action)?;
    let is_near = |ours: f64, logged: f64, slack: f64| {
        (ours - logged).abs() <= tolerance * (1.0 + logged.abs()) + slack
    };
    // A file without next observations repeats the last one at a terminal.
    let logged = row.next_obs[..model.repeatable_observations()]
        .iter()
        .filter(|_| !row.terminal || row.next_obs != row.obs);
    for (index, (&ours, &logged)) in simulator.observation().iter().zip(logged).enumerate() {
        ensure!(
            is_near(ours, logged.into(), 0.0),
            "its `next_obs[{index}]` is {logged}, and the simulator's is {ours}"
        );
    }
    let (ours, logged) = (outcome.reward, row.reward);
    ensure!(
        is_near(ours, logged, model.reward_slack()),
        "its `reward` is {logged}, and the simulator's is {ours}"
    );
    ensure!(
        outcome.terminal == row.terminal,
        "its `terminal` is {}, and the simulator's is not",
        row.terminal
    );
    Ok(())
}

pub struct Oracle<'a> {
    pub model: &'a Model,
    pub policy: &'a Policy,
    pub horizon: usize,
    pub gamma: f64,
    /// Above 0, rollouts follow the behaviour policy with this noise, and each value is one sample.
    pub noise: f64,
    pub seed: u64,
}

pub struct TrueValues {
    pub values: Vec<f64>,
    pub simulator_steps: usize,
}

impl Oracle<'_> {
    /// With `on_policy`, later rows of an episode are expected on the rollout from an earlier one, which then
    /// serves them all. It changes the time taken and never a value.
    pub fn values(
        &self,
        starts: &[Start],
        on_policy: bool,
        progress: Progress,
    ) -> Result<TrueValues> {
        let shares_future = on_policy && self.noise == 0.0;
        let rows: Vec<usize> = (0..starts.len()).collect();
        let groups: Vec<_> = rows
            .chunk_by(|&a, &b| shares_future && starts[a].episode == starts[b].episode)
            .collect();
        let (done, steps) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let values = groups.par_iter().with_max_len(1).map(|group| {
            let mut values = Vec::with_capacity(group.len());
            while let Some(&first) = group.get(values.len()) {
                let still_wanted = || progress(done.load(Relaxed), starts.len());
                let (rewards, offsets) = self.roll(
                    first,
                    &starts[first..][..group.len() - values.len()],
                    still_wanted,
                )?;
                values.extend(
                    offsets
                        .iter()
                        .map(|&offset| self.discounted(&rewards[offset..])),
                );
                done.fetch_add(offsets.len(), Relaxed);
                steps.fetch_add(rewards.len(), Relaxed);
            }
            Ok(values)
        });
        Ok(TrueValues {
            values: values.collect::<Result<Vec<_>>>()?.concat(),
            simulator_steps: steps.into_inner(),
        })
    }

    /// Rolls from `starts[0]`. Returns the rewards, and the times at which it met `starts[0]`, `starts[1]`, ….
    fn roll(
        &self,
        row: usize,
        starts: &[Start],
        still_wanted: impl Fn() -> Result<()>,
    ) -> Result<(Vec<f64>, Vec<usize>)> {
        let mut simulator = Simulator::new(self.model);
        simulator.restore(&starts[0].state);
        let stream =
            Streams::new("oracle rollouts", &[self.seed, self.noise.to_bits()]).stream(row as u64);
        let mut behavior = Behavior::new(self.policy, self.noise, stream);
        let (mut rewards, mut offsets, mut action) =
            (Vec::new(), vec![0], starts[0].action.clone());
        loop {
            if rewards.len() % 1000 == 0 {
                still_wanted()?;
            }
            let outcome = simulator.step(&action)?;
            // The row's own reward is known exactly, also where its state is not.
            rewards.push(if rewards.is_empty() {
                starts[0].reward
            } else {
                outcome.reward
            });
            if outcome.terminal || rewards.len() == offsets[offsets.len() - 1] + self.horizon {
                return Ok((rewards, offsets));
            }
            action = behavior.act(&simulator.observation_f32());
            if let Some(next) = starts.get(offsets.len())
                && next.step == starts[0].step + rewards.len() as u64
                && next.action == action
                && next.state == simulator.save()
            {
                offsets.push(rewards.len());
            }
        }
    }

    fn discounted(&self, rewards: &[f64]) -> f64 {
        rewards[..rewards.len().min(self.horizon)]
            .iter()
            .rev()
            .fold(0.0, |later, reward| reward + self.gamma * later)
    }
}
