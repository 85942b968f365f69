//! What a policy earns in its task.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;

use super::trainer::Progress;
use crate::domain::{Discounting, Policy};
use crate::parallel;
use crate::random::{Stream, Streams};
use crate::sim::tabular::{Chain, TabularTask};
use crate::sim::{CompiledTask, Episode};

#[derive(Clone, Copy, Debug, Default)]
pub struct EpisodeReturn {
    pub total: f64,
    pub discounted: f64,
    pub length: usize,
    pub terminal: bool,
}

/// One episode of at most `steps` steps. The start state and all the noise come from `stream`.
fn episode_return(
    model: &CompiledTask,
    policy: &dyn Policy,
    gamma: f64,
    steps: usize,
    stream: Stream,
) -> Result<EpisodeReturn> {
    let mut episode = Episode::from_reset(model, policy, stream)?;
    let mut earned = EpisodeReturn::default();
    let mut discount = 1.0;
    while earned.length < steps && !earned.terminal {
        let outcome = episode.step()?;
        earned.total += outcome.reward;
        earned.discounted += discount * outcome.reward;
        earned.terminal = outcome.terminal;
        earned.length += 1;
        discount *= gamma;
    }
    Ok(earned)
}

/// The plain sum of one episode's rewards, up to the time limit.
pub fn total_return(model: &CompiledTask, policy: &dyn Policy, stream: Stream) -> Result<f64> {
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
    task: &CompiledTask,
    policy: &dyn Policy,
    plan: Plan,
    progress: Progress,
) -> Result<Vec<EpisodeReturn>> {
    let streams = Streams::new("returns episodes", &[plan.seed]);
    let done = AtomicUsize::new(0);
    parallel::long_loop(plan.episodes, |episode| {
        progress(done.fetch_add(1, Relaxed), plan.episodes)?;
        episode_return(
            task,
            policy,
            plan.gamma,
            plan.steps,
            streams.stream(episode as u64),
        )
    })
}

/// The longest horizon that gets an entry in [`ExactReturns::by_horizon`].
const MOST_HORIZONS: usize = 100_000;

/// The expectations of an [`EpisodeReturn`], in a tabular task.
pub struct ExactReturns {
    pub total: f64,
    pub length: f64,
    /// The discounted return of 1, 2, 3, … steps, at least up to the plan's.
    pub by_horizon: Vec<f64>,
    /// The last of those holds for all longer horizons, and for an infinite one.
    pub is_settled: bool,
}

fn mean_at_start(task: &TabularTask, values: &[f64]) -> f64 {
    let states = task.start.iter().zip(values);
    states.map(|(chance, value)| chance * value).sum()
}

pub fn exact_value(
    task: &TabularTask,
    policy: &dyn Policy,
    quantity: Discounting,
    pause: &dyn Fn() -> Result<()>,
) -> Result<f64> {
    let chain = Chain::from_start(task, policy, quantity.horizon.steps())?;
    Ok(mean_at_start(task, &chain.values(quantity, pause)?))
}

pub fn exact_returns(
    task: &TabularTask,
    policy: &dyn Policy,
    plan: Plan,
    pause: &dyn Fn() -> Result<()>,
) -> Result<ExactReturns> {
    let chain = Chain::from_start(task, policy, Some(plan.steps))?;
    // Beyond the plan's steps, the policy may have gaps and the returns no limit.
    let lasting = Chain::from_start(task, policy, None).ok();
    let lasting = lasting.filter(|chain| chain.has_limit(plan.gamma));
    let (swept, horizons) = match &lasting {
        Some(lasting) => (lasting, plan.steps.max(MOST_HORIZONS)),
        None => (&chain, plan.steps),
    };
    let mut by_horizon = Vec::new();
    let (last, is_settled) = swept.sweep(plan.gamma, horizons, |values| {
        by_horizon.push(mean_at_start(task, values));
        pause()
    })?;
    by_horizon.resize(by_horizon.len().max(plan.steps), mean_at_start(task, &last));

    let (totals, _) = chain.sweep(1.0, plan.steps, |_| pause())?;
    let (lengths, _) = chain.counting_steps().sweep(1.0, plan.steps, |_| pause())?;
    Ok(ExactReturns {
        total: mean_at_start(task, &totals),
        length: mean_at_start(task, &lengths),
        by_horizon,
        is_settled: is_settled && lasting.is_some(),
    })
}
