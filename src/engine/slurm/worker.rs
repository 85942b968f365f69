//! One task of an array, on a node.

use anyhow::{Context, Result};

use super::submission::{Requested, Submission, Verdict};
use crate::engine::executor::Executor;
use crate::engine::job::Runner;
use crate::engine::machine::Machine;
use crate::engine::pool::Pool;
use crate::engine::threads::JobThreads;
use crate::kind::Registration;
use crate::store::Store;

pub struct Worker<'a> {
    store: &'a Store,
    submission: Submission<'a>,
}

impl<'a> Worker<'a> {
    pub fn open(store: &'a Store, name: &str) -> Result<Self> {
        let submission = Submission::open(store.submission(name))?
            .with_context(|| format!("the store has no submission {name}"))?;
        Ok(Self { store, submission })
    }

    pub fn requested(&self) -> &Requested {
        &self.submission.contents.requested
    }

    /// Returns whether every job came to an end, be it a failure.
    pub fn work(&self, index: usize, kinds: &[Registration], machine: &Machine) -> Result<bool> {
        let orders = self.submission.orders(index)?;
        let orders = orders.with_context(|| format!("task {index} has no orders"))?;
        let writer = self.store.helper(&self.submission.contents.study)?;
        let runner = Runner::new(&writer, machine);
        let mut verdict = Verdict::new();
        JobThreads::scope(machine.jobs, machine.cores, |threads| {
            let mut pool = Pool::new(&runner, threads);
            let count = orders.len();
            for (position, order) in orders.into_iter().enumerate() {
                // The driver counts on the jobs running in their order, so the first has the longest way to go.
                let seconds_to_end = (count - position) as f64;
                pool.submit(order.unpack(kinds, seconds_to_end)?);
            }
            while !pool.is_done() {
                verdict.extend(pool.wait(&mut |_| {})?);
            }
            anyhow::Ok(())
        })?;
        self.submission.write_verdict(&writer, index, &verdict)?;
        Ok(!runner.stop.is_due())
    }
}
