//! The threads that jobs run on.
//!
//! They belong to a rayon pool of the run's own, so a job's inner loops use that pool and not the process's. Jobs
//! reach them through a channel and never through rayon's queues, so a job that waits in rayon cannot be handed
//! another, hour-long job.

use std::sync::{Mutex, mpsc};

use anyhow::Result;

type Work<'env> = Box<dyn FnOnce() + Send + 'env>;

pub(super) struct JobThreads<'env>(mpsc::Sender<Work<'env>>);

impl<'env> JobThreads<'env> {
    /// Calls `body` with threads for so many `jobs` at once, and waits for the jobs that it has started. A job that
    /// runs alone can use all the `cores`.
    pub fn scope<T>(jobs: usize, cores: usize, body: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let helpers = cores.saturating_sub(1);
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(jobs + helpers)
            .build()?;
        let (sender, receiver) = mpsc::channel::<Work>();
        let receiver = Mutex::new(receiver);
        let next_job = || receiver.lock().ok()?.recv().ok();
        pool.in_place_scope(|scope| {
            scope.spawn_broadcast(|_, thread| {
                while thread.index() < jobs
                    && let Some(job) = next_job()
                {
                    job();
                }
            });
            // Dropping the sender ends those loops.
            let threads = Self(sender);
            body(&threads)
        })
    }

    pub fn spawn(&self, job: impl FnOnce() + Send + 'env) {
        self.0
            .send(Box::new(job))
            .expect("the receiver outlives the scope");
    }
}
