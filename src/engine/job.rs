//! Runs one job in this process, and publishes its result.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};

use super::{Plan, Settings};
use crate::digest::Digest;
use crate::kind::{Host, Inputs, Interrupted, Job, Products, REMARK, Shared, StoredFile};
use crate::manifest::InstanceId;
use crate::store::{Key, Made, Outputs, Record, Staging, Writer};

/// An instance whose inputs exist.
pub(super) struct Task {
    pub id: InstanceId,
    pub key: Key,
    pub inputs: Inputs,
    /// It is stored already, and runs only to be compared.
    pub is_repeat: bool,
}

pub(super) enum Ending {
    /// With the files that came out differently from a stored result, which stands.
    Ran {
        outputs: Outputs,
        differing: Vec<String>,
        remark: Option<String>,
    },
    /// Another run stored it meanwhile.
    Found(Outputs),
    /// Another run is working on it.
    Claimed,
    /// An input was damaged and has been removed.
    InputLost,
    Interrupted,
    Failed {
        error: anyhow::Error,
        log: Option<PathBuf>,
    },
}

/// Data that the first job to ask loads for all.
pub(super) type SharedSlot = Arc<Mutex<Option<Shared>>>;

/// How much of a job is done, from 0 to 1.
#[derive(Default)]
pub(super) struct Progress {
    now: AtomicU64,
    /// The first report, which tells where a resumed job started.
    first: std::sync::OnceLock<f64>,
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

/// What all jobs of a run have in common.
pub(super) struct Executor<'a> {
    pub plan: &'a Plan<'a>,
    pub writer: &'a Writer<'a>,
    pub settings: &'a Settings,
    /// Set by `--fail-fast`, and when the run itself fails.
    pub stopping: AtomicBool,
    /// The objects that this run has hashed or written.
    pub confirmed: Mutex<HashMap<Digest, Arc<Mutex<bool>>>>,
}

/// Jobs are caught when they panic, and leave nothing half-changed under these locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Executor<'_> {
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed) || self.settings.interrupt.load(Relaxed)
    }

    pub fn execute(&self, task: &Task, shared: SharedSlot, progress: &Progress) -> Ending {
        if !task.is_repeat && !self.writer.claim(task.key) {
            return Ending::Claimed;
        }
        let log = Mutex::default();
        let attempt = catch_unwind(AssertUnwindSafe(|| self.attempt(task, shared, progress, &log)));
        let ending = attempt.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(anyhow!("the stage panicked, which is a bug: {}", text.unwrap_or("no message")))
        });
        if !task.is_repeat {
            self.writer.release(task.key);
        }
        ending.unwrap_or_else(|error| match error.is::<Interrupted>() {
            true => Ending::Interrupted,
            false => Ending::Failed { log: self.write_log(task, &error, &lock(&log)), error },
        })
    }

    fn attempt(&self, task: &Task, shared: SharedSlot, progress: &Progress, log: &Mutex<String>) -> Result<Ending> {
        let (manifest, store) = (self.plan.manifest, self.writer.store());
        if let Some(outputs) = store.look_up(task.key)?.filter(|_| !task.is_repeat) {
            return Ok(Ending::Found(outputs));
        }
        let mut intact = true;
        for file in task.inputs.0.iter().flat_map(|input| input.artifact.files.values()) {
            let entry = lock(&self.confirmed).entry(file.digest).or_default().clone();
            let mut confirmed = lock(&entry);
            *confirmed = *confirmed || store.confirm(file.digest)?;
            intact &= *confirmed;
        }
        if !intact {
            return Ok(Ending::InputLost);
        }

        let (setup, stage) = (&manifest.instances[task.id.0].setup, manifest.stage_of(task.id));
        let facts = setup.params.work.describe(&task.inputs)?;
        let started = Instant::now();
        let host = LocalHost {
            executor: self,
            task,
            staging: self.writer.stage()?,
            shared,
            progress,
            checkpoints: Mutex::new(Checkpoints::Unused),
            notes: Mutex::default(),
            log,
        };
        setup
            .params
            .work
            .run(&[(
                &*setup.params.work,
                &Job { inputs: &task.inputs, facts: &facts, engine: &self.settings.engine, host: &host },
            )])
            .remove(0)?;

        let files = host.staging.seal(setup.params.products.files().map(|(name, _)| name))?;
        let made = Made {
            manifest: self.settings.study.manifest.display().to_string(),
            stage: stage.name.clone(),
            labels: manifest.labels_of(task.id),
            paths: setup.files.iter().map(|(name, path)| (name.clone(), path.display().to_string())).collect(),
            version: env!("CARGO_PKG_VERSION").into(),
            host: self.settings.host.clone(),
            finished_at: SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs(),
            seconds: started.elapsed().as_secs_f64(),
            expected_seconds: self.plan.cost(task.id).seconds * (1.0 - progress.inherited()),
            notes: std::mem::take(&mut lock(&host.notes)),
        };
        let (id, description) =
            (identity(&setup.params.products, &files), self.plan.description(task.id, &task.inputs));
        let record = Record { key: task.key, description, facts, files, id, made };
        let outputs = self.writer.publish(host.staging, &record)?;
        lock(&self.confirmed).extend(record.files.values().map(|file| (file.digest, Arc::new(Mutex::new(true)))));
        let differing = record.files.iter().filter(|(name, file)| outputs.files.get(*name) != Some(file));
        Ok(Ending::Ran {
            differing: differing.map(|(name, _)| name.clone()).collect(),
            outputs,
            remark: record.made.notes.get(REMARK).cloned(),
        })
    }

    fn write_log(&self, task: &Task, error: &anyhow::Error, log: &str) -> Option<PathBuf> {
        let description = serde_json::to_string_pretty(&self.plan.description(task.id, &task.inputs)).ok()?;
        let (name, version) = (self.plan.manifest.name_of(task.id), env!("CARGO_PKG_VERSION"));
        let text = format!(
            "{name} failed under trustbell {version}, engine {}\n\n{error:?}\n\n{log}{description}\n",
            self.settings.engine
        );
        self.writer.write_log(task.key, &text).ok()
    }
}

/// The digest of the one file that is passed on, or of the digests of several.
fn identity(products: &Products, files: &BTreeMap<String, StoredFile>) -> Digest {
    let passed_on = products.files().filter(|(_, passed_on)| *passed_on);
    match passed_on.map(|(name, _)| files[name].digest).collect::<Vec<_>>()[..] {
        [only] => only,
        ref several => Digest::of(&several.iter().flat_map(Digest::as_bytes).copied().collect::<Vec<_>>()),
    }
}

#[derive(Clone, Copy)]
enum Checkpoints {
    /// The job has never asked whether one is due.
    Unused,
    Since(Instant),
    /// The job has been told to save its last one.
    Closing,
}

struct LocalHost<'a> {
    executor: &'a Executor<'a>,
    task: &'a Task,
    staging: Staging<'a>,
    shared: SharedSlot,
    progress: &'a Progress,
    checkpoints: Mutex<Checkpoints>,
    notes: Mutex<BTreeMap<String, String>>,
    log: &'a Mutex<String>,
}

impl Host for LocalHost<'_> {
    fn path(&self, file: &StoredFile) -> PathBuf {
        self.executor.writer.store().path(file)
    }

    fn source(&self, parameter: &str) -> Result<PathBuf> {
        let plan = self.executor.plan;
        let files = &plan.manifest.instances[self.task.id.0].setup.files;
        let copies = self.staging.scratch()?;
        for (name, path) in files.iter().filter(|(name, _)| name.split('/').next() == Some(parameter)) {
            self.staging.freeze(path, plan.file_digest(path), &copies.join(name))?;
        }
        Ok(copies.join(parameter))
    }

    fn scratch(&self) -> Result<PathBuf> {
        Ok(self.staging.scratch()?)
    }

    fn log(&self, text: &str) {
        lock(self.log).push_str(text);
    }

    fn create(&self, name: &str) -> Result<Box<dyn Write + Send + '_>> {
        Ok(Box::new(self.staging.create(name)?))
    }

    fn progress(&self, done: usize, total: usize) -> Result<()> {
        let fraction = done as f64 / total.max(1) as f64;
        self.progress.now.store(fraction.to_bits(), Relaxed);
        self.progress.first.get_or_init(|| fraction);
        // A job that keeps checkpoints gets one more round, in which it saves.
        if self.executor.is_stopping() && !matches!(*lock(&self.checkpoints), Checkpoints::Since(_)) {
            return Err(Interrupted.into());
        }
        Ok(())
    }

    fn checkpoint_due(&self) -> bool {
        if self.task.is_repeat {
            return false;
        }
        let mut checkpoints = lock(&self.checkpoints);
        let (next, due) = match *checkpoints {
            Checkpoints::Unused => (Checkpoints::Since(Instant::now()), false),
            _ if self.executor.is_stopping() => (Checkpoints::Closing, true),
            Checkpoints::Since(last) if last.elapsed() < self.executor.settings.checkpoint_interval => {
                (Checkpoints::Since(last), false)
            }
            _ => (Checkpoints::Since(Instant::now()), true),
        };
        *checkpoints = next;
        due
    }

    fn save_checkpoint(&self, part: &str, bytes: &[u8]) -> Result<()> {
        self.executor.writer.save_checkpoint_progress(self.task.key, self.progress.fraction())?;
        Ok(self.executor.writer.save_checkpoint(self.task.key, part, bytes)?)
    }

    fn load_checkpoint(&self, part: &str) -> Result<Option<Vec<u8>>> {
        Ok(if self.task.is_repeat { None } else { self.executor.writer.load_checkpoint(self.task.key, part)? })
    }

    fn drop_checkpoint(&self, part: &str) -> Result<()> {
        Ok(self.executor.writer.drop_checkpoint(self.task.key, part)?)
    }

    fn shared(&self, load: &dyn Fn() -> Result<Shared>) -> Result<Shared> {
        let mut slot = lock(&self.shared);
        match &*slot {
            Some(data) => Ok(data.clone()),
            None => Ok(slot.insert(load()?).clone()),
        }
    }

    fn note(&self, name: &str, text: String) {
        lock(&self.notes).insert(name.to_owned(), text);
    }
}
