//! One job array's folder in the store:
//!
//! ```text
//! contents.json    the study and each task's keys; written last, and before `sbatch` is called
//! accepted.json    Slurm's id, once `sbatch` has answered
//! unanswered.json  what `sbatch` said, if it had no answer
//! job.sh, trustbell, sources/
//! N.orders, N.log, N.verdict
//! ```

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::profile::Cluster;
use super::request::Request;
use crate::digest::Digest;
use crate::engine::job::Runner;
use crate::engine::order::{Assignment, Ending, Packed};
use crate::store::{Key, Store, StudyId, SubmissionFolder, Writer};

const CONTENTS: &str = "contents.json";
const ACCEPTED: &str = "accepted.json";
const UNANSWERED: &str = "unanswered.json";
const SCRIPT: &str = "job.sh";
const PROGRAM: &str = "trustbell";

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub study: StudyId,
    #[serde(flatten)]
    pub requested: Requested,
    pub tasks: Vec<Vec<Key>>,
}

/// How a worker is to run its jobs.
#[derive(Serialize, Deserialize)]
pub struct Requested {
    pub engine: String,
    pub checkpoint_interval: Duration,
    pub cpus: usize,
    /// In bytes.
    pub memory: u64,
}

/// How each job of a task ended. One that is missing never started.
pub type Verdict = Vec<(Key, Ending)>;

pub struct Submission<'a> {
    pub folder: SubmissionFolder<'a>,
    pub contents: Contents,
}

impl<'a> Submission<'a> {
    pub fn open(folder: SubmissionFolder<'a>) -> io::Result<Option<Self>> {
        let contents = folder.read(CONTENTS)?;
        Ok(contents.map(|contents| Self { folder, contents }))
    }

    pub fn all(store: &'a Store) -> io::Result<Vec<Self>> {
        let mut submissions = Vec::new();
        for folder in store.submissions()? {
            submissions.extend(Self::open(folder)?);
        }
        Ok(submissions)
    }

    pub fn create(
        runner: &Runner<'a>,
        cluster: &Cluster,
        program: Digest,
        request: &Request,
        tasks: &[Vec<&Assignment>],
    ) -> Result<Self> {
        let writer = runner.writer;
        let name = format!("trustbell-{}", writer.unique_name());
        let folder = writer.store().submission(&name);
        folder.add_program(writer, PROGRAM, &cluster.program, program)?;
        folder.write_text(writer, SCRIPT, &script(cluster))?;

        let mut copies = HashMap::new();
        let mut keys = Vec::new();
        for (index, task) in tasks.iter().enumerate() {
            let mut orders: Vec<_> = task.iter().map(|assignment| assignment.pack()).collect();
            for packed in &mut orders {
                bring_sources(packed, &folder, writer, &mut copies)?;
            }
            folder.write(writer, &format!("{index}.orders"), &orders)?;
            keys.push(orders.iter().map(|packed| packed.order.key).collect());
        }
        let contents = Contents {
            study: writer.study().clone(),
            requested: Requested {
                engine: runner.machine.engine.clone(),
                checkpoint_interval: runner.machine.checkpoint_interval,
                cpus: request.cpus,
                memory: request.amounts.megabytes << 20,
            },
            tasks: keys,
        };
        folder.write(writer, CONTENTS, &contents)?;
        Ok(Self { folder, contents })
    }

    /// Also the name of its job in Slurm.
    pub fn name(&self) -> &str {
        &self.folder.name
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
        let mut arguments: Vec<OsString> = vec![
            "--parsable".into(),
            "--requeue".into(),
            "--open-mode=append".into(),
            format!("--output={}/%a.log", folder.replace('%', "%%")).into(),
            format!("--chdir={folder}").into(),
            format!("--job-name={}", self.name()).into(),
            format!("--array=0-{}", self.contents.tasks.len() - 1).into(),
        ];
        arguments.extend(request.options.iter().map(OsString::from));
        arguments.push(path.join(SCRIPT).into());
        arguments.push(path.into());
        Ok(arguments)
    }

    pub fn note_accepted(&self, writer: &Writer, array: &str) -> io::Result<()> {
        self.folder.write(writer, ACCEPTED, &array)
    }

    /// This also starts the time that the jobs have to appear.
    pub fn note_unanswered(&self, writer: &Writer, error: &str) -> io::Result<()> {
        self.folder.write(writer, UNANSWERED, &error)
    }

    pub fn is_accepted(&self) -> io::Result<bool> {
        Ok(self.folder.files()?.iter().any(|file| file == ACCEPTED))
    }

    pub fn orders(&self, index: usize) -> io::Result<Option<Vec<Packed>>> {
        self.folder.read(&format!("{index}.orders"))
    }

    pub fn verdict(&self, index: usize) -> io::Result<Option<Verdict>> {
        self.folder.read(&format!("{index}.verdict"))
    }

    pub fn write_verdict(
        &self,
        writer: &Writer,
        index: usize,
        verdict: &Verdict,
    ) -> io::Result<()> {
        self.folder
            .write(writer, &format!("{index}.verdict"), verdict)
    }

    /// The tasks that have left a verdict. Listing the folder does not make NFS remember that a file was absent.
    pub fn judged(&self) -> io::Result<Vec<usize>> {
        let files = self.folder.files()?;
        let indices = files.iter().filter_map(|it| it.strip_suffix(".verdict"));
        Ok(indices.filter_map(|index| index.parse().ok()).collect())
    }

    pub fn log(&self, index: usize) -> io::Result<String> {
        self.folder.text(&format!("{index}.log"))
    }
}

/// Points an order to copies of its sources in the submission's folder.
fn bring_sources(
    packed: &mut Packed,
    folder: &SubmissionFolder,
    writer: &Writer,
    copies: &mut HashMap<Digest, PathBuf>,
) -> Result<()> {
    let order = &mut packed.order;
    for (name, path) in &mut order.sources {
        let digest = order.description.files[name];
        if let Some(copy) = copies.get(&digest) {
            *path = copy.clone();
        } else {
            *path = folder.add(writer, &format!("sources/{digest}"), path, digest)?;
            copies.insert(digest, path.clone());
        }
    }
    Ok(())
}

/// The folder comes as an argument, so no path or label of a study is ever part of the script. With `exec`, Slurm's signals
/// reach the worker.
fn script(cluster: &Cluster) -> String {
    let setup = &cluster.profile.setup;
    let shell = if setup.is_empty() {
        "/bin/sh"
    } else {
        "/bin/bash -l"
    };
    let mut script = format!("#!{shell}\nset -e\nsubmission=$1\n");
    for line in setup {
        script += &format!("{line}\n");
    }
    script += "exec";
    for word in &cluster.loader {
        script += &format!(" '{}'", word.to_string_lossy().replace('\'', r"'\''"));
    }
    script + &format!(" \"$submission/{PROGRAM}\" work \"$submission\" \"$SLURM_ARRAY_TASK_ID\"\n")
}
