//! One task of an array, on a node.

use std::time::Duration;

use anyhow::{Context, Result};

use super::submission::{Submission, Verdict};
use crate::engine::Machine;
use crate::engine::job::Runner;
use crate::engine::order::Packed;
use crate::engine::pool::{Executor, Pool};
use crate::engine::threads::JobThreads;
use crate::kind::Registration;
use crate::store::Store;

pub struct Worker<'a> {
    store: &'a Store,
    submission: Submission<'a>,
}

impl<'a> Worker<'a> {
    pub fn open(store: &'a Store, name: &str) -> Result<Self> {
        let submission = Submission::open(store.submission(name))?;
        Ok(Self {
            store,
            submission: submission
                .with_context(|| format!("the store has no submission {name}"))?,
        })
    }

    /// The engine, the cores, the bytes of memory and the time between checkpoints.
    pub fn requested(&self) -> (&str, usize, u64, Duration) {
        let contents = &self.submission.contents;
        (
            &contents.engine,
            contents.cpus,
            contents.memory,
            contents.checkpoint_interval,
        )
    }

    /// Returns whether every job came to an end, be it a failure.
    pub fn work(&self, index: usize, kinds: &[Registration], machine: &Machine) -> Result<bool> {
        let Submission { folder, contents } = &self.submission;
        let orders: Vec<Packed> = folder
            .read(&format!("{index}.orders"))?
            .with_context(|| format!("task {index} has no orders"))?;
        let (writer, count, mut verdict) = (
            self.store.helper(&contents.study)?,
            orders.len(),
            Verdict::new(),
        );
        let runner = Runner::new(&writer, machine);
        JobThreads::scope(machine.jobs, machine.cores, |scope| {
            let mut pool = Pool::new(&runner, scope);
            for (position, order) in orders.into_iter().enumerate() {
                pool.submit(order.unpack(kinds, (count - position) as f64)?);
            }
            while !pool.is_done() {
                verdict.extend(pool.wait(&mut |_| {})?);
            }
            anyhow::Ok(())
        })?;
        folder.write(&writer, &format!("{index}.verdict"), &verdict)?;
        Ok(!runner.is_stopping())
    }
}
