//! Runs a job, or a group of them, in this process, and publishes the results.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};

use super::host::{LocalHost, Started, lock};
use super::machine::{Machine, Stop};
use super::order::{Assignment, Ending, Order};
use crate::digest::Digest;
use crate::kind::{Inputs, Interrupted, Job, Products, StoredFile};
use crate::store::{Made, Record, Writer};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What all jobs of a run have in common.
pub(super) struct Runner<'a> {
    pub writer: &'a Writer<'a>,
    pub machine: &'a Machine,
    pub stop: Stop<'a>,
    /// Whether this run has hashed or written an object. Each has its own lock, so that two jobs never hash the
    /// same one, and never wait for different ones.
    confirmed: Mutex<HashMap<Digest, Arc<Mutex<bool>>>>,
}

impl<'a> Runner<'a> {
    pub fn new(writer: &'a Writer<'a>, machine: &'a Machine) -> Self {
        Self {
            writer,
            machine,
            stop: Stop::new(machine),
            confirmed: Mutex::default(),
        }
    }

    /// Each job's ending, or `None` where another run is working on it.
    pub fn execute(&self, group: &[Started]) -> Vec<Option<Ending>> {
        let mut endings = vec![None; group.len()];
        let mut claimed = Vec::new();
        let mut positions = Vec::new();
        let mut hosts = Vec::new();
        for (position, job) in group.iter().enumerate() {
            let order = &job.assignment.order;
            if !order.is_repeat {
                if !self.writer.claim(order.key) {
                    continue;
                }
                claimed.push(order.key);
            }
            match self.prepare(job) {
                Ok(ControlFlow::Continue(host)) => {
                    positions.push(position);
                    hosts.push(host);
                }
                Ok(ControlFlow::Break(ending)) => endings[position] = Some(ending),
                Err(error) => endings[position] = Some(self.failure(order, &error, "")),
            }
        }
        for (position, ending) in positions.into_iter().zip(self.run_and_publish(hosts)) {
            endings[position] = Some(ending);
        }
        for key in claimed {
            self.writer.release(key);
        }
        endings
    }

    /// A host for the job, or why it need not or cannot run.
    fn prepare<'b>(&'b self, job: &'b Started) -> Result<ControlFlow<Ending, LocalHost<'b>>> {
        let Assignment { order, inputs, .. } = &job.assignment;
        if !order.is_repeat && self.writer.store().look_up(order.key)?.is_some() {
            return Ok(ControlFlow::Break(Ending::Found));
        }
        if !self.are_intact(inputs)? {
            return Ok(ControlFlow::Break(Ending::InputLost));
        }
        let host = LocalHost::new(self.writer, self.machine, &self.stop, job)?;
        Ok(ControlFlow::Continue(host))
    }

    /// Goes through all files, so that every damaged one is removed in this round.
    fn are_intact(&self, inputs: &Inputs) -> io::Result<bool> {
        let mut are_intact = true;
        for input in &inputs.0 {
            for file in input.artifact.files.values() {
                let flag = self.confirmation(file.digest);
                let mut is_confirmed = lock(&flag);
                if !*is_confirmed {
                    *is_confirmed = self.writer.store().confirm(file.digest)?;
                }
                are_intact &= *is_confirmed;
            }
        }
        Ok(are_intact)
    }

    fn confirmation(&self, digest: Digest) -> Arc<Mutex<bool>> {
        lock(&self.confirmed).entry(digest).or_default().clone()
    }

    fn run_and_publish(&self, hosts: Vec<LocalHost>) -> Vec<Ending> {
        let started = Instant::now();
        let results = self.run(&hosts);
        let seconds_each = started.elapsed().as_secs_f64() / hosts.len() as f64;
        let mut endings = Vec::new();
        for (host, result) in hosts.into_iter().zip(results) {
            let order = &host.job.assignment.order;
            let log = std::mem::take(&mut lock(&host.said).log);
            let ending = result.and_then(|()| self.publish(host, seconds_each));
            endings.push(ending.unwrap_or_else(|error| self.failure(order, &error, &log)));
        }
        endings
    }

    fn run(&self, hosts: &[LocalHost]) -> Vec<Result<()>> {
        let mut works = Vec::new();
        let mut jobs = Vec::new();
        for host in hosts {
            let assignment = &host.job.assignment;
            works.push(&*assignment.params.work);
            jobs.push(Job {
                inputs: &assignment.inputs,
                facts: &assignment.order.facts,
                engine: &self.machine.engine,
                host,
            });
        }
        let group: Vec<_> = works.into_iter().zip(&jobs).collect();
        let Some((work, _)) = group.first() else {
            return Vec::new();
        };
        catch_unwind(AssertUnwindSafe(|| work.run(&group))).unwrap_or_else(|panic| {
            let message = panic_message(&*panic);
            let error = || anyhow!("the stage panicked, which is a bug: {message}");
            hosts.iter().map(|_| Err(error())).collect()
        })
    }

    fn publish(&self, host: LocalHost, seconds: f64) -> Result<Ending> {
        let Assignment { order, params, .. } = &host.job.assignment;
        let names = params.products.files().map(|(name, _)| name);
        let files = host.staging.seal(names)?;
        let said = std::mem::take(&mut *lock(&host.said));
        let expected_seconds = order.cost.seconds * (1.0 - host.job.progress.inherited());
        let record = Record {
            key: order.key,
            description: order.description.clone(),
            facts: order.facts.clone(),
            id: identity(&params.products, &files),
            files,
            remarks: said.remarks,
            made: Made {
                version: VERSION.into(),
                host: self.machine.host.clone(),
                finished_at: SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs(),
                seconds,
                expected_seconds,
                notes: said.notes,
                ..order.made.clone()
            },
        };
        let stored = self.writer.publish(host.staging, &record)?;
        let mut differing = Vec::new();
        for (name, file) in &record.files {
            *lock(&self.confirmation(file.digest)) = true;
            if stored.files.get(name) != Some(file) {
                differing.push(name.clone());
            }
        }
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
        let description = serde_json::to_string_pretty(&order.description).ok()?;
        let name = order.name();
        let Machine { engine, host, .. } = self.machine;
        let text = format!(
            "{name} failed under trustbell {VERSION}, engine {engine}, on {host}\n\n\
             {error:?}\n\n{log}{description}\n"
        );
        self.writer.write_log(order.key, &text).ok()
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    match panic.downcast_ref::<String>() {
        Some(message) => message,
        None => panic.downcast_ref::<&str>().unwrap_or(&"no message"),
    }
}

/// The digest of the one file that is passed on, or of the digests of several.
fn identity(products: &Products, files: &BTreeMap<String, StoredFile>) -> Digest {
    let passed_on = products.files().filter(|(_, passed_on)| *passed_on);
    let digests: Vec<_> = passed_on.map(|(name, _)| files[name].digest).collect();
    if digests.len() == 1 && products.named.is_empty() {
        return digests[0];
    }
    let mut bytes = Vec::new();
    for digest in &digests {
        bytes.extend(digest.as_bytes());
    }
    // A program that takes these files finds them by name.
    for name in &products.named {
        bytes.extend(name.as_bytes());
        bytes.push(0);
    }
    Digest::of(&bytes)
}
