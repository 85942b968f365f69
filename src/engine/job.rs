//! Runs a job, or a group of them, in this process, and publishes the results.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};

use super::Machine;
use super::host::{LocalHost, Progress, SharedSlot, lock};
use super::order::{Assignment, Ending, Order};
use crate::digest::Digest;
use crate::kind::{Interrupted, Job, Products, StoredFile};
use crate::store::{Made, Record, Writer};

pub(super) struct Started {
    pub assignment: Assignment,
    pub shared: SharedSlot,
    pub progress: Arc<Progress>,
}

/// What all jobs of a process have in common.
pub(super) struct Runner<'a> {
    pub writer: &'a Writer<'a>,
    pub machine: &'a Machine,
    /// Set by `--fail-fast`, and when the run itself fails.
    stopping: AtomicBool,
    /// The objects that this run has hashed or written.
    confirmed: Mutex<HashMap<Digest, Arc<Mutex<bool>>>>,
}

impl<'a> Runner<'a> {
    pub fn new(writer: &'a Writer<'a>, machine: &'a Machine) -> Self {
        Self {
            writer,
            machine,
            stopping: AtomicBool::new(false),
            confirmed: Mutex::default(),
        }
    }

    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed) || self.machine.interrupt.load(Relaxed)
    }

    /// Each job's ending, or `None` where another run is working on it.
    pub fn execute(&self, group: &[Started]) -> Vec<Option<Ending>> {
        let is_ours = |order: &Order| order.is_repeat || self.writer.claim(order.key);
        let (mut endings, mut hosts) = (vec![None; group.len()], Vec::new());
        for (index, job) in group
            .iter()
            .enumerate()
            .filter(|(_, job)| is_ours(&job.assignment.order))
        {
            match self.prepare(job) {
                Ok(Ok(host)) => hosts.push((index, host)),
                Ok(Err(ending)) => endings[index] = Some(ending),
                Err(error) => {
                    endings[index] = Some(self.failure(&job.assignment.order, &error, ""))
                }
            }
        }
        let started = Instant::now();
        let results = self.run(
            hosts
                .iter()
                .map(|(index, host)| (&group[*index].assignment, host))
                .collect(),
        );
        let seconds = started.elapsed().as_secs_f64() / hosts.len() as f64;
        for ((index, host), result) in hosts.into_iter().zip(results) {
            let (assignment, log) = (
                &group[index].assignment,
                std::mem::take(&mut *lock(&host.log)),
            );
            let ending = result.and_then(|()| self.publish(assignment, host, seconds));
            endings[index] =
                Some(ending.unwrap_or_else(|error| self.failure(&assignment.order, &error, &log)));
        }
        for (job, _) in group
            .iter()
            .zip(&endings)
            .filter(|(job, ending)| ending.is_some() && !job.assignment.order.is_repeat)
        {
            self.writer.release(job.assignment.order.key);
        }
        endings
    }

    /// A host for the job, or why it need not or cannot run.
    fn prepare<'b>(&'b self, job: &'b Started) -> Result<Result<LocalHost<'b>, Ending>> {
        let (Assignment { order, inputs, .. }, store) = (&job.assignment, self.writer.store());
        if !order.is_repeat && store.look_up(order.key)?.is_some() {
            return Ok(Err(Ending::Found));
        }
        let mut intact = true;
        for file in inputs
            .0
            .iter()
            .flat_map(|input| input.artifact.files.values())
        {
            let entry = lock(&self.confirmed)
                .entry(file.digest)
                .or_default()
                .clone();
            let mut confirmed = lock(&entry);
            *confirmed = *confirmed || store.confirm(file.digest)?;
            intact &= *confirmed;
        }
        if !intact {
            return Ok(Err(Ending::InputLost));
        }
        let (staging, (checkpoints, notes, log)) = (self.writer.stage()?, Default::default());
        Ok(Ok(LocalHost {
            runner: self,
            order,
            staging,
            shared: &job.shared,
            progress: &job.progress,
            checkpoints,
            notes,
            remarks: Mutex::default(),
            log,
        }))
    }

    fn run(&self, members: Vec<(&Assignment, &LocalHost)>) -> Vec<Result<()>> {
        let engine = &self.machine.engine;
        let jobs: Vec<_> = members
            .iter()
            .map(|(it, host)| Job {
                inputs: &it.inputs,
                facts: &it.order.facts,
                engine,
                host: *host,
            })
            .collect();
        let jobs: Vec<_> = members
            .iter()
            .zip(&jobs)
            .map(|((assignment, _), job)| (&*assignment.params.work, job))
            .collect();
        let results = catch_unwind(AssertUnwindSafe(|| {
            jobs.first().map_or(Vec::new(), |(work, _)| work.run(&jobs))
        }));
        results.unwrap_or_else(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            jobs.iter()
                .map(|_| {
                    Err(anyhow!(
                        "the stage panicked, which is a bug: {}",
                        text.unwrap_or("no message")
                    ))
                })
                .collect()
        })
    }

    fn publish(
        &self,
        Assignment { order, params, .. }: &Assignment,
        host: LocalHost,
        seconds: f64,
    ) -> Result<Ending> {
        let files = host
            .staging
            .seal(params.products.files().map(|(name, _)| name))?;
        let expected_seconds = order.cost.seconds * (1.0 - host.progress.inherited());
        let made = Made {
            version: env!("CARGO_PKG_VERSION").into(),
            host: self.machine.host.clone(),
            finished_at: SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs(),
            seconds,
            expected_seconds,
            notes: std::mem::take(&mut lock(&host.notes)),
            ..order.made.clone()
        };
        let (description, facts, id) = (
            order.description.clone(),
            order.facts.clone(),
            identity(&params.products, &files),
        );
        let record = Record {
            key: order.key,
            description,
            facts,
            files,
            id,
            remarks: std::mem::take(&mut lock(&host.remarks)),
            made,
        };
        let outputs = self.writer.publish(host.staging, &record)?;
        lock(&self.confirmed).extend(
            record
                .files
                .values()
                .map(|file| (file.digest, Arc::new(Mutex::new(true)))),
        );
        let differing = record
            .files
            .iter()
            .filter(|(name, file)| outputs.files.get(*name) != Some(file));
        let differing = differing.map(|(name, _)| name.clone()).collect();
        Ok(Ending::Ran {
            seconds,
            expected_seconds,
            differing,
        })
    }

    pub fn failure(&self, order: &Order, error: &anyhow::Error, log: &str) -> Ending {
        if error.is::<Interrupted>() {
            return Ending::Interrupted;
        }
        Ending::Failed {
            error: format!("{error:#}"),
            log: self.write_log(order, error, log),
        }
    }

    fn write_log(&self, order: &Order, error: &anyhow::Error, log: &str) -> Option<PathBuf> {
        let (description, version) = (
            serde_json::to_string_pretty(&order.description).ok()?,
            env!("CARGO_PKG_VERSION"),
        );
        let (name, Machine { engine, host, .. }) = (order.name(), self.machine);
        let text = format!(
            "{name} failed under trustbell {version}, engine {engine}, on {host}\n\n{error:?}\n\n{log}{description}\n"
        );
        self.writer.write_log(order.key, &text).ok()
    }
}

/// The digest of the one file that is passed on, or of the digests of several.
fn identity(products: &Products, files: &BTreeMap<String, StoredFile>) -> Digest {
    let passed_on = products.files().filter(|(_, passed_on)| *passed_on);
    let digests: Vec<_> = passed_on.map(|(name, _)| files[name].digest).collect();
    // A program that takes these files finds them by name.
    let names = products
        .named
        .iter()
        .flat_map(|name| name.bytes().chain([0]));
    match digests[..] {
        [only] if products.named.is_empty() => only,
        _ => Digest::of(
            &digests
                .iter()
                .flat_map(Digest::as_bytes)
                .copied()
                .chain(names)
                .collect::<Vec<_>>(),
        ),
    }
}
