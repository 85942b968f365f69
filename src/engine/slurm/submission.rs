//! One job array's folder in the store:
//!
//! ```text
//! contents.json    the study and each task's keys; written last, and before `sbatch` is called
//! accepted.json    Slurm's id, once `sbatch` has answered
//! job.sh, trustbell, sources/
//! N.orders, N.log, N.verdict
//! ```

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::batches::Request;
use crate::digest::Digest;
use crate::engine::Settings;
use crate::engine::order::{Assignment, Ending};
use crate::store::{Key, Store, Study, SubmissionFolder, Writer};

pub const CONTENTS: &str = "contents.json";
pub const ACCEPTED: &str = "accepted.json";
const SCRIPT: &str = "job.sh";

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub study: Study,
    pub engine: String,
    pub checkpoint_interval: Duration,
    pub cpus: usize,
    pub memory: u64,
    pub tasks: Vec<Vec<Key>>,
}

/// How each job of a task ended. One that is missing never started.
pub type Verdict = Vec<(Key, Ending)>;

pub struct Submission<'a> {
    pub folder: SubmissionFolder<'a>,
    pub contents: Contents,
}

impl<'a> Submission<'a> {
    pub fn open(folder: SubmissionFolder<'a>) -> io::Result<Option<Self>> {
        Ok(folder
            .read(CONTENTS)?
            .map(|contents| Self { folder, contents }))
    }

    pub fn all(store: &'a Store) -> io::Result<Vec<Self>> {
        store
            .submissions()?
            .into_iter()
            .filter_map(|folder| Self::open(folder).transpose())
            .collect()
    }

    /// The sources of each assignment must have been kept.
    pub fn create(
        writer: &Writer<'a>,
        (cluster, program): (&Cluster, Digest),
        settings: &Settings,
        request: &Request,
        tasks: &[Vec<&Assignment>],
    ) -> Result<Self> {
        let folder = writer
            .store()
            .submission(&format!("trustbell-{}", writer.unique_name()));
        folder.add_program(writer, "trustbell", &cluster.program, program)?;
        let mut copies = BTreeMap::new();
        for (index, task) in tasks.iter().enumerate() {
            let orders = task.iter().map(|&assignment| {
                let mut travelling = assignment.clone();
                for (name, path) in &mut travelling.order.sources {
                    let digest = assignment.order.source_digest(name);
                    *path = match copies.get(&digest) {
                        Some(copy) => std::path::PathBuf::clone(copy),
                        None => copies
                            .entry(digest)
                            .or_insert(folder.add(
                                writer,
                                &format!("sources/{digest}"),
                                path,
                                digest,
                            )?)
                            .clone(),
                    };
                }
                Ok(travelling.pack())
            });
            folder.write(
                writer,
                &format!("{index}.orders"),
                &orders.collect::<Result<Vec<_>>>()?,
            )?;
        }
        // The folder comes as an argument, so no path or label is ever part of the script. With `exec`, Slurm's
        // signals reach the worker.
        let setup: String = cluster
            .profile
            .setup
            .iter()
            .map(|line| format!("{line}\n"))
            .collect();
        let shell = if setup.is_empty() {
            "/bin/sh"
        } else {
            "/bin/bash -l"
        };
        let script = format!(
            "#!{shell}\nset -e\nsubmission=$1\n{setup}exec \"$submission/trustbell\" work \"$submission\" \"$SLURM_ARRAY_TASK_ID\"\n"
        );
        folder.write_text(writer, SCRIPT, &script)?;
        let contents = Contents {
            study: settings.study.clone(),
            engine: settings.machine.engine.clone(),
            checkpoint_interval: settings.machine.checkpoint_interval,
            cpus: request.cpus,
            memory: request.megabytes << 20,
            tasks: tasks
                .iter()
                .map(|task| task.iter().map(|assignment| assignment.order.key).collect())
                .collect(),
        };
        folder.write(writer, CONTENTS, &contents)?;
        Ok(Self { folder, contents })
    }

    pub fn sbatch_arguments(&self, request: &Request) -> Result<Vec<OsString>> {
        let path = std::path::absolute(self.folder.path())?;
        // Slurm reads the whole path of a log as a pattern, which a backslash turns off.
        let Some(folder) = path.to_str().filter(|text| !text.contains('\\')) else {
            bail!(
                "Slurm cannot write logs under {}: use a store whose path has no backslash",
                path.display()
            );
        };
        let own = [
            "--parsable".into(),
            "--requeue".into(),
            "--open-mode=append".into(),
            format!("--output={}/%a.log", folder.replace('%', "%%")),
            format!("--chdir={folder}"),
            format!("--job-name={}", self.folder.name),
            format!("--array=0-{}", self.contents.tasks.len() - 1),
        ];
        let options = own.into_iter().chain(request.options()).map(OsString::from);
        Ok(options
            .chain([path.join(SCRIPT).into(), path.into()])
            .collect())
    }

    pub fn verdict(&self, index: usize) -> io::Result<Option<Verdict>> {
        self.folder.read(&format!("{index}.verdict"))
    }

    /// The tasks that have left a verdict. Listing the folder does not make NFS remember that a file was absent.
    pub fn judged(&self) -> io::Result<Vec<usize>> {
        Ok(self
            .folder
            .files()?
            .iter()
            .filter_map(|file| file.strip_suffix(".verdict")?.parse().ok())
            .collect())
    }

    pub fn log(&self, index: usize) -> io::Result<String> {
        self.folder.text(&format!("{index}.log"))
    }
}
