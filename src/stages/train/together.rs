//! Trains instances of one shape as a stack, on the candle engine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::Train;
use super::history::History;
use crate::algorithms::Dataset;
use crate::algorithms::stacked::{DeviceData, Member, Stacked};
use crate::kind::Job;
use crate::nn::NetworkState;

/// How long the device works before the host looks again, at checkpoints and at Ctrl-C.
const STRETCH: Duration = Duration::from_millis(250);
const MOST_UPDATES_IN_A_STRETCH: usize = 500;

type Outcomes = Vec<Option<Result<()>>>;

struct Learner<'a> {
    /// Among the jobs.
    index: usize,
    member: Member<'a>,
    history: History<'a>,
}

pub fn run(jobs: &[(&Train, &Job)]) -> Vec<Result<()>> {
    let mut outcomes: Outcomes = jobs.iter().map(|_| None).collect();
    let shared_failure = train_all(jobs, &mut outcomes)
        .err()
        .map(|error| format!("{error:#}"))
        .unwrap_or_default();
    outcomes
        .into_iter()
        .map(|outcome| outcome.unwrap_or_else(|| Err(anyhow!("{shared_failure}"))))
        .collect()
}

/// An error is one that concerns all members. A member's own goes into `outcomes`, and the rest carry on.
fn train_all(jobs: &[(&Train, &Job)], outcomes: &mut Outcomes) -> Result<()> {
    let (first, device) = (jobs[0].0, jobs[0].0.engine(jobs[0].1)?.device()?);
    let objective = first
        .algorithm
        .objective()
        .context("this algorithm cannot be stacked")?;
    let (mut datasets, mut loaded) = (Vec::<(Arc<Dataset>, DeviceData)>::new(), Vec::new());
    for (index, (train, job)) in jobs.iter().enumerate() {
        let Ok(data) = train
            .dataset(job)
            .map_err(|error| outcomes[index] = Some(Err(error)))
        else {
            continue;
        };
        let place = datasets
            .iter()
            .position(|(known, _)| Arc::ptr_eq(known, &data))
            .unwrap_or(datasets.len());
        if place == datasets.len() {
            datasets.push((
                data.clone(),
                DeviceData::new(&data, objective, first.gamma.0, &device)?,
            ));
        }
        loaded.push((place, index));
    }
    loaded.sort_unstable();
    let (mut learners, mut states) = (Vec::new(), Vec::new());
    for (place, index) in loaded {
        let ((train, job), (data, on_device)) = (jobs[index], &datasets[place]);
        let Ok((history, state)) = History::begin(train, job, data, None)
            .map_err(|error| outcomes[index] = Some(Err(error)))
        else {
            continue;
        };
        job.host.note("stacked", jobs.len().to_string());
        learners.push(Learner {
            index,
            member: Member {
                data: on_device,
                seed: train.seed,
                learning_rate: train.learning_rate.0,
            },
            history,
        });
        states.extend(state);
    }
    // The stack is built again whenever a member leaves it.
    while !learners.is_empty() {
        let members = learners.iter().map(|learner| learner.member).collect();
        let mut stacked =
            Stacked::new(members, &states, objective, first.batch_size.0, first.tau.0)?;
        train_until_one_leaves(&mut stacked, &mut learners, outcomes)?;
        states.clear();
        for (position, learner) in std::mem::take(&mut learners).into_iter().enumerate() {
            match (&outcomes[learner.index], stacked.stack.state(position)?) {
                (Some(_), _) => {}
                (None, state) if learner.history.updates_to_snapshot() == 0 => {
                    outcomes[learner.index] = Some(learner.history.finish(&[state]))
                }
                (None, state) => {
                    learners.push(learner);
                    states.push(state);
                }
            }
        }
    }
    Ok(())
}

fn train_until_one_leaves(
    stacked: &mut Stacked,
    learners: &mut [Learner],
    outcomes: &mut Outcomes,
) -> Result<()> {
    let state = |stacked: &Stacked, position| {
        stacked
            .stack
            .state(position)
            .map(|state: NetworkState| vec![state])
    };
    let mut stretch = 1;
    loop {
        for (position, learner) in learners
            .iter()
            .enumerate()
            .filter(|(_, it)| it.history.updates_to_snapshot() > 0)
        {
            outcomes[learner.index] = learner
                .history
                .pause(|| state(stacked, position))
                .err()
                .map(Err);
        }
        let updates = learners
            .iter()
            .map(|learner| learner.history.updates_to_snapshot())
            .fold(stretch, usize::min);
        if updates == 0
            || learners
                .iter()
                .any(|learner| outcomes[learner.index].is_some())
        {
            return Ok(());
        }
        let started = Instant::now();
        for losses in stacked.advance(updates)? {
            for (position, (learner, loss)) in learners.iter_mut().zip(losses).enumerate() {
                learner.history.record(loss, || state(stacked, position))?;
            }
        }
        stretch = ((STRETCH.div_duration_f64(started.elapsed()) * updates as f64) as usize)
            .clamp(1, MOST_UPDATES_IN_A_STRETCH);
    }
}
