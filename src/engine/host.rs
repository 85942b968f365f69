//! What a running job may ask for.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use anyhow::Result;

use super::machine::{Machine, Stop};
use super::order::Assignment;
use crate::kind::{Environment, Host, Interrupted, Shared, StoredFile};
use crate::store::{Key, Staging, Writer};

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
    fn report(&self, fraction: f64) {
        self.now.store(fraction.to_bits(), Relaxed);
        self.first.get_or_init(|| fraction);
    }

    pub fn fraction(&self) -> f64 {
        f64::from_bits(self.now.load(Relaxed))
    }

    /// The share that was done before this run.
    pub fn inherited(&self) -> f64 {
        self.first.get().copied().unwrap_or(0.0)
    }
}

/// A job that has been given a thread.
pub(super) struct Started {
    pub assignment: Assignment,
    pub shared: SharedSlot,
    pub progress: Arc<Progress>,
}

#[derive(Clone, Copy)]
enum Checkpoints {
    /// The job has never asked whether one is due.
    Unused,
    Since(Instant),
    /// The job has been told to save its last one.
    Closing,
}

/// What a job has said besides its files.
#[derive(Default)]
pub(super) struct Said {
    pub notes: BTreeMap<String, String>,
    pub remarks: Vec<String>,
    pub log: String,
}

pub(super) struct LocalHost<'a> {
    writer: &'a Writer<'a>,
    machine: &'a Machine,
    stop: &'a Stop<'a>,
    pub job: &'a Started,
    pub staging: Staging<'a>,
    pub said: Mutex<Said>,
    checkpoints: Mutex<Checkpoints>,
}

impl<'a> LocalHost<'a> {
    pub fn new(
        writer: &'a Writer<'a>,
        machine: &'a Machine,
        stop: &'a Stop<'a>,
        job: &'a Started,
    ) -> io::Result<Self> {
        Ok(Self {
            writer,
            machine,
            stop,
            job,
            staging: writer.stage()?,
            said: Mutex::default(),
            checkpoints: Mutex::new(Checkpoints::Unused),
        })
    }

    fn key(&self) -> Key {
        self.job.assignment.order.key
    }

    /// A job that runs only to be compared starts afresh, and leaves no checkpoint.
    fn is_repeat(&self) -> bool {
        self.job.assignment.order.is_repeat
    }
}

impl Host for LocalHost<'_> {
    fn path(&self, file: &StoredFile) -> PathBuf {
        self.writer.store().path(file)
    }

    fn source(&self, parameter: &str) -> Result<PathBuf> {
        let order = &self.job.assignment.order;
        let copies = self.staging.scratch()?;
        for (name, path) in &order.sources {
            if name.split('/').next() == Some(parameter) {
                let digest = order.source_digest(name);
                let source = self.writer.source_path(path, digest);
                let copy = copies.join(name);
                self.writer.store().freeze(&source, digest, &copy)?;
            }
        }
        Ok(copies.join(parameter))
    }

    fn scratch(&self) -> Result<PathBuf> {
        Ok(self.staging.scratch()?)
    }

    fn environment(&self) -> &Environment {
        &self.machine.environment
    }

    fn function(&self, name: &str) -> Option<Shared> {
        self.machine.functions.get(name).cloned()
    }

    fn log(&self, text: &str) {
        lock(&self.said).log.push_str(text);
    }

    fn create(&self, name: &str) -> Result<Box<dyn Write + Send + '_>> {
        Ok(Box::new(self.staging.create(name)?))
    }

    fn progress(&self, done: usize, total: usize) -> Result<()> {
        self.job.progress.report(done as f64 / total.max(1) as f64);
        // A job that keeps checkpoints gets one more round, in which it saves.
        if self.stop.is_due() && !matches!(*lock(&self.checkpoints), Checkpoints::Since(_)) {
            return Err(Interrupted.into());
        }
        Ok(())
    }

    fn checkpoint_due(&self) -> bool {
        if self.is_repeat() {
            return false;
        }
        let mut checkpoints = lock(&self.checkpoints);
        match *checkpoints {
            Checkpoints::Unused => {
                *checkpoints = Checkpoints::Since(Instant::now());
                false
            }
            _ if self.stop.is_due() => {
                *checkpoints = Checkpoints::Closing;
                true
            }
            Checkpoints::Since(last) if last.elapsed() < self.machine.checkpoint_interval => false,
            _ => {
                *checkpoints = Checkpoints::Since(Instant::now());
                true
            }
        }
    }

    fn save_checkpoint(&self, part: &str, bytes: &[u8]) -> Result<()> {
        let fraction = self.job.progress.fraction();
        self.writer.save_checkpoint_progress(self.key(), fraction)?;
        Ok(self.writer.save_checkpoint(self.key(), part, bytes)?)
    }

    fn load_checkpoint(&self, part: &str) -> Result<Option<Vec<u8>>> {
        if self.is_repeat() {
            return Ok(None);
        }
        Ok(self.writer.store().load_checkpoint(self.key(), part)?)
    }

    fn drop_checkpoint(&self, part: &str) -> Result<()> {
        Ok(self.writer.drop_checkpoint(self.key(), part)?)
    }

    fn shared(&self, load: &dyn Fn() -> Result<Shared>) -> Result<Shared> {
        let mut slot = lock(&self.job.shared);
        match &*slot {
            Some(data) => Ok(data.clone()),
            None => Ok(slot.insert(load()?).clone()),
        }
    }

    fn note(&self, name: &str, text: String) {
        lock(&self.said).notes.insert(name.to_owned(), text);
    }

    fn remark(&self, text: String) {
        lock(&self.said).remarks.push(text);
    }
}
