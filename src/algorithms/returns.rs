//! What a policy earns in the simulator.

use anyhow::Result;

use crate::domain::{Discounting, Policy};
use crate::random::Stream;
use crate::sim::{MujocoTask, rollout_from_reset};

/// An episode is followed past its end for no more steps than this.
const MOST_STEPS: usize = 100_000;
/// A sum that leaves out less than this share of the discounts counts as the infinite one.
const NEGLIGIBLE: f64 = 1e-4;

#[derive(Clone, Copy, Debug, Default)]
pub struct EpisodeReturn {
    pub total: f64,
    pub discounted: f64,
    pub length: usize,
    pub terminal: bool,
    /// `discounted`, had the episode not been cut. Unknown if that takes too many steps, or if the
    /// simulation does not stand them.
    pub uncut: Option<f64>,
}

/// One episode of at most `steps` steps. The start state and all the noise come from `stream`.
pub fn episode_return(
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

    if !earned.terminal && Discounting::infinite(gamma).discount(MOST_STEPS) > NEGLIGIBLE {
        return Ok(earned);
    }
    let mut uncut = earned.discounted;
    while discount > NEGLIGIBLE && !rollout.episodes.ended[0] {
        if rollout.step().is_err() {
            return Ok(earned);
        }
        uncut += discount * rollout.episodes.rewards[0];
        discount *= gamma;
    }
    earned.uncut = Some(uncut);
    Ok(earned)
}

/// The plain sum of one episode's rewards, up to the time limit.
pub fn total_return(model: &MujocoTask, policy: &dyn Policy, stream: Stream) -> Result<f64> {
    Ok(episode_return(model, policy, 1.0, model.time_limit, stream)?.total)
}
