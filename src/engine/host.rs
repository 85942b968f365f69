//! What a running job may ask for.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use anyhow::Result;

use super::job::Runner;
use super::order::Order;
use crate::kind::{Environment, Host, Interrupted, Shared, StoredFile};
use crate::store::Staging;

/// Data that the first job to ask loads for all.
pub(super) type SharedSlot = Arc<Mutex<Option<Shared>>>;

/// Jobs are caught when they panic, and leave nothing half-changed under these locks.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How much of a job is done, from 0 to 1.
#[derive(Default)]
pub(super) struct Progress {
    now: AtomicU64,
    /// The first report, which tells where a resumed job started.
    first: OnceLock<f64>,
}

impl Progress {
    pub fn fraction(&self) -> f64 {
        f64::from_bits(self.now.load(Relaxed))
    }

    /// The share that was done before this run.
    pub fn inherited(&self) -> f64 {
        self.first.get().copied().unwrap_or(0.0)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) enum Checkpoints {
    /// The job has never asked whether one is due.
    #[default]
    Unused,
    Since(Instant),
    /// The job has been told to save its last one.
    Closing,
}

pub(super) struct LocalHost<'a> {
    pub runner: &'a Runner<'a>,
    pub order: &'a Order,
    pub staging: Staging<'a>,
    pub shared: &'a SharedSlot,
    pub progress: &'a Progress,
    pub checkpoints: Mutex<Checkpoints>,
    pub notes: Mutex<BTreeMap<String, String>>,
    pub remarks: Mutex<Vec<String>>,
    pub log: Mutex<String>,
}

impl Host for LocalHost<'_> {
    fn path(&self, file: &StoredFile) -> PathBuf {
        self.runner.writer.store().path(file)
    }

    fn source(&self, parameter: &str) -> Result<PathBuf> {
        let copies = self.staging.scratch()?;
        for (name, path) in self
            .order
            .sources
            .iter()
            .filter(|(name, _)| name.split('/').next() == Some(parameter))
        {
            let digest = self.order.source_digest(name);
            let kept = self.runner.writer.kept_source(digest);
            self.runner.writer.store().freeze(
                kept.as_ref().unwrap_or(path),
                digest,
                &copies.join(name),
            )?;
        }
        Ok(copies.join(parameter))
    }

    fn scratch(&self) -> Result<PathBuf> {
        Ok(self.staging.scratch()?)
    }

    fn environment(&self) -> &Environment {
        &self.runner.machine.environment
    }

    fn log(&self, text: &str) {
        lock(&self.log).push_str(text);
    }

    fn create(&self, name: &str) -> Result<Box<dyn Write + Send + '_>> {
        Ok(Box::new(self.staging.create(name)?))
    }

    fn progress(&self, done: usize, total: usize) -> Result<()> {
        let fraction = done as f64 / total.max(1) as f64;
        self.progress.now.store(fraction.to_bits(), Relaxed);
        self.progress.first.get_or_init(|| fraction);
        // A job that keeps checkpoints gets one more round, in which it saves.
        if self.runner.is_stopping() && !matches!(*lock(&self.checkpoints), Checkpoints::Since(_)) {
            return Err(Interrupted.into());
        }
        Ok(())
    }

    fn checkpoint_due(&self) -> bool {
        if self.order.is_repeat {
            return false;
        }
        let mut checkpoints = lock(&self.checkpoints);
        let (next, due) = match *checkpoints {
            Checkpoints::Unused => (Checkpoints::Since(Instant::now()), false),
            _ if self.runner.is_stopping() => (Checkpoints::Closing, true),
            Checkpoints::Since(last)
                if last.elapsed() < self.runner.machine.checkpoint_interval =>
            {
                (Checkpoints::Since(last), false)
            }
            _ => (Checkpoints::Since(Instant::now()), true),
        };
        *checkpoints = next;
        due
    }

    fn save_checkpoint(&self, part: &str, bytes: &[u8]) -> Result<()> {
        self.runner
            .writer
            .save_checkpoint_progress(self.order.key, self.progress.fraction())?;
        Ok(self
            .runner
            .writer
            .save_checkpoint(self.order.key, part, bytes)?)
    }

    fn load_checkpoint(&self, part: &str) -> Result<Option<Vec<u8>>> {
        Ok(if self.order.is_repeat {
            None
        } else {
            self.runner.writer.load_checkpoint(self.order.key, part)?
        })
    }

    fn drop_checkpoint(&self, part: &str) -> Result<()> {
        Ok(self.runner.writer.drop_checkpoint(self.order.key, part)?)
    }

    fn shared(&self, load: &dyn Fn() -> Result<Shared>) -> Result<Shared> {
        let mut slot = lock(self.shared);
        match &*slot {
            Some(data) => Ok(data.clone()),
            None => Ok(slot.insert(load()?).clone()),
        }
    }

    fn note(&self, name: &str, text: String) {
        lock(&self.notes).insert(name.to_owned(), text);
    }

    fn remark(&self, text: String) {
        lock(&self.remarks).push(text);
    }
}
