//! Collects transitions on all cores, in an order that does not depend on how many there are.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::Result;
use rayon::prelude::*;

use super::Progress;
use crate::nn::Policy;
use crate::random::Streams;
use crate::sim::{Episode, Model, Transition};

pub const VERSION: u32 = 1;

/// Hands `emit` the first `count` transitions of episodes 0, 1, 2, …, in order.
pub fn collect(
    model: &Model,
    policy: &Policy,
    noise: f64,
    streams: Streams,
    count: usize,
    progress: Progress,
    emit: impl FnMut(Transition) -> Result<()> + Send,
) -> Result<()> {
    let order = Mutex::new(Order {
        started: 0,
        next: 0,
        waiting: BTreeMap::new(),
        emitted: 0,
        count,
        emit,
        failure: None,
    });
    let lock = || order.lock().expect("no worker panics");
    let claim = || {
        let mut order = lock();
        order.started += 1;
        (order.failure.is_none() && order.emitted < count)
            .then(|| (order.started - 1, count - order.emitted))
    };
    std::iter::from_fn(claim)
        .fuse()
        .par_bridge()
        .for_each(|(number, at_most)| {
            let rows = Episode::new(model, policy, noise, number, streams.stream(number))
                .take(at_most)
                .collect();
            let mut order = lock();
            order.waiting.insert(number, rows);
            if order.failure.is_none() {
                order.failure = order
                    .flush()
                    .and_then(|()| progress(order.emitted, count))
                    .err();
            }
        });
    lock().failure.take().map_or(Ok(()), Err)
}

/// Puts finished episodes back in order. Only those that overtook a running one wait, so memory stays flat.
struct Order<F> {
    started: u64,
    next: u64,
    /// A failed step counts only if it is among the transitions that were asked for.
    waiting: BTreeMap<u64, Vec<Result<Transition>>>,
    emitted: usize,
    count: usize,
    emit: F,
    failure: Option<anyhow::Error>,
}

impl<F: FnMut(Transition) -> Result<()>> Order<F> {
    fn flush(&mut self) -> Result<()> {
        while let Some(rows) = self.waiting.remove(&self.next) {
            self.next += 1;
            for row in rows.into_iter().take(self.count - self.emitted) {
                let mut row = row?;
                self.emitted += 1;
                row.truncated |= self.emitted == self.count && !row.terminal;
                (self.emit)(row)?;
            }
        }
        Ok(())
    }
}
