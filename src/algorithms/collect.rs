//! Collects transitions on all cores, in an order that does not depend on how many there are.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::Result;

use super::trainer::Progress;
use crate::domain::{Policy, Transition};
use crate::parallel;
use crate::random::{Stream, Streams};
use crate::sim::{CompiledTask, Episode};

pub const VERSION: u32 = 1;

/// Hands `emit` the first `count` transitions of episodes 0, 1, 2, …, in order.
pub fn collect(
    model: &CompiledTask,
    policy: &dyn Policy,
    streams: Streams,
    count: usize,
    progress: Progress,
    emit: impl FnMut(Transition) -> Result<()> + Send,
) -> Result<()> {
    let queue = Mutex::new(Queue {
        started: 0,
        next: 0,
        waiting: BTreeMap::new(),
        emitted: 0,
        count,
        emit,
        failure: None,
    });
    let lock = || queue.lock().expect("no worker panics");
    parallel::repeat_while(|| {
        let Some((number, most)) = lock().claim() else {
            return false;
        };
        let mut episode = LoggedEpisode::default();
        let stream = streams.stream(number);
        episode.failure = log_episode(model, policy, number, most, stream, &mut episode.rows).err();
        let mut queue = lock();
        queue.waiting.insert(number, episode);
        if queue.failure.is_none() {
            queue.failure = queue
                .flush()
                .and_then(|()| progress(queue.emitted, count))
                .err();
        }
        true
    });
    lock().failure.take().map_or(Ok(()), Err)
}

/// Appends up to `most` rows of one episode. The start state and all the noise come from `stream`.
pub fn log_episode(
    model: &CompiledTask,
    policy: &dyn Policy,
    number: u64,
    most: usize,
    stream: Stream,
    rows: &mut Vec<Transition>,
) -> Result<()> {
    let mut episode = Episode::from_reset(model, policy, stream)?;
    for step in 0..model.time_limit.min(most) {
        let mut row = Transition {
            episode: number,
            step: step as u64,
            obs: episode.obs().to_vec(),
            action: episode.action().to_vec(),
            behavior_logp: episode.log_density(),
            state: episode.state(),
            ..Transition::default()
        };
        let outcome = episode.step()?;
        row.reward = outcome.reward;
        row.next_obs = episode.obs().to_vec();
        row.terminal = outcome.terminal;
        row.truncated = !row.terminal && step + 1 == model.time_limit;
        rows.push(row);
        if outcome.terminal {
            break;
        }
    }
    Ok(())
}

#[derive(Default)]
struct LoggedEpisode {
    rows: Vec<Transition>,
    /// It counts only if the step that failed is among the transitions that were asked for.
    failure: Option<anyhow::Error>,
}

/// Puts finished episodes back in order. Only those that overtook a running one wait, so memory
/// stays flat.
struct Queue<F> {
    started: u64,
    next: u64,
    waiting: BTreeMap<u64, LoggedEpisode>,
    emitted: usize,
    count: usize,
    emit: F,
    failure: Option<anyhow::Error>,
}

impl<F: FnMut(Transition) -> Result<()>> Queue<F> {
    /// The number of an episode to simulate, and the most rows that can be needed of it.
    fn claim(&mut self) -> Option<(u64, usize)> {
        if self.failure.is_some() || self.emitted == self.count {
            return None;
        }
        self.started += 1;
        Some((self.started - 1, self.count - self.emitted))
    }

    fn flush(&mut self) -> Result<()> {
        while let Some(episode) = self.waiting.remove(&self.next) {
            self.next += 1;
            for mut row in episode.rows.into_iter().take(self.count - self.emitted) {
                self.emitted += 1;
                row.truncated |= self.emitted == self.count && !row.terminal;
                (self.emit)(row)?;
            }
            if let Some(failure) = episode.failure.filter(|_| self.emitted < self.count) {
                return Err(failure);
            }
        }
        Ok(())
    }
}
