//! What a policy earns in the simulator.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use rayon::prelude::*;

use super::trainer::Progress;
use crate::domain::Policy;
use crate::random::{Stream, Streams};
use crate::sim::{MujocoTask, rollout_from_reset};

#[derive(Clone, Copy, Debug, Default)]
pub struct EpisodeReturn {
    pub total: f64,
    pub discounted: f64,
    pub length: usize,
    pub terminal: bool,
}

/// One episode of at most `steps` steps. The start state and all the noise come from `stream`.
fn episode_return(
    model: &MujocoTask,
    policy: &dyn Policy,
    gamma: f64,
    steps: usize,
    stream: Stream,
) -> Result<EpisodeReturn> {
    let mut rollout = rollout_from_reset(model, policy, stream)?;
    let mut earned = EpisodeReturn::default();
    let mut discount = 1.0;
    while earned.length < steps && !earned.terminal {
        rollout.step()?;
        earned.total += rollout.episodes.rewards[0];
        earned.discounted += discount * rollout.episodes.rewards[0];
        earned.terminal = rollout.episodes.ended[0];
        earned.length += 1;
        discount *= gamma;
    }
    Ok(earned)
}

/// The plain sum of one episode's rewards, up to the time limit.
pub fn total_return(model: &MujocoTask, policy: &dyn Policy, stream: Stream) -> Result<f64> {
    Ok(episode_return(model, policy, 1.0, model.time_limit, stream)?.total)
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub episodes: usize,
    pub gamma: f64,
    /// After so many, an episode is cut.
    pub steps: usize,
    pub seed: u64,
}

pub fn episode_returns(
    task: &MujocoTask,
    policy: &dyn Policy,
    plan: Plan,
    progress: Progress,
) -> Result<Vec<EpisodeReturn>> {
    let streams = Streams::new("returns episodes", &[plan.seed]);
    let done = AtomicUsize::new(0);
    let episodes = (0..plan.episodes)
        .into_par_iter()
        .with_max_len(1)
        .map(|episode| {
            progress(done.fetch_add(1, Relaxed), plan.episodes)?;
            episode_return(
                task,
                policy,
                plan.gamma,
                plan.steps,
                streams.stream(episode as u64),
            )
        });
    episodes.collect()
}
