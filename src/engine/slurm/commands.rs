//! Slurm's own programs. Arguments go to them as a list, never through a shell.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::manifest::resources::seconds;

/// Far beyond Slurm's own timeouts, for a call that hangs.
const PATIENCE: Duration = Duration::from_secs(300);
/// They would hide jobs from `squeue`, or make `sbatch` wait or go elsewhere.
const MISLEADING_VARIABLES: [&str; 9] = [
    "SQUEUE_ACCOUNT",
    "SQUEUE_PARTITION",
    "SQUEUE_QOS",
    "SQUEUE_USERS",
    "SQUEUE_LICENSES",
    "SBATCH_WAIT",
    "SBATCH_CLUSTERS",
    "SINFO_PARTITION",
    "SCANCEL_INTERACTIVE",
];

fn call(program: &str, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<String> {
    let (mut output, mut errors, mut command) = (
        tempfile::tempfile()?,
        tempfile::tempfile()?,
        Command::new(program),
    );
    MISLEADING_VARIABLES
        .iter()
        .fold(&mut command, |command, name| command.env_remove(name));
    command
        .args(arguments.into_iter().map(Into::into))
        // Ctrl-C must not reach it, or nobody would know whether Slurm took the jobs.
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?);
    let mut child = command.spawn().with_context(|| {
        format!("cannot start `{program}`: is this a login node of a Slurm cluster?")
    })?;
    let started = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if started.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(5)),
            None => {
                child.kill().and_then(|()| child.wait())?;
                bail!("`{program}` timed out");
            }
        }
    };
    ensure!(
        status.code().is_some(),
        "`{program}` was cut off by a signal"
    );
    let (file, mut bytes) = (
        if status.success() {
            &mut output
        } else {
            &mut errors
        },
        Vec::new(),
    );
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    let text = String::from_utf8_lossy(&bytes);
    ensure!(
        status.success(),
        "`{program}` failed: {}",
        text.trim().replace('\n', "; ")
    );
    Ok(text.into_owned())
}

pub enum Submitted {
    /// With the array's id.
    Accepted(String),
    /// The queue is at one of its limits.
    Full(String),
    /// No answer came, so the jobs may or may not be there.
    Unknown(String),
}

/// An error is a refusal that trying again would not mend.
pub fn sbatch(arguments: Vec<OsString>) -> Result<Submitted> {
    let error = match call("sbatch", arguments) {
        Ok(text) => {
            return Ok(Submitted::Accepted(
                text.lines()
                    .last()
                    .and_then(|it| it.split(';').next())
                    .unwrap_or_default()
                    .trim()
                    .into(),
            ));
        }
        Err(error) => error,
    };
    let text = format!("{error:#}").to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    // The general words of a policy's refusal also follow the name of any other limit, which waiting does not lift.
    let names_a_limit = says(&["error: assoc", "error: qos"]);
    if says(&["submitjob", "temporarily un", "queue full"])
        || !names_a_limit && says(&["job submit limit"])
    {
        Ok(Submitted::Full(format!("{error:#}")))
    } else if says(&[
        "timed out",
        "cut off",
        "unable to contact",
        "connection",
        "zero bytes",
        "standby mode",
    ]) {
        Ok(Submitted::Unknown(format!("{error:#}")))
    } else {
        Err(error)
    }
}

#[derive(Clone, PartialEq)]
pub struct State {
    pub array: String,
    pub name: String,
    pub reason: String,
}

impl State {
    /// A state that is not known here counts as live, so that nothing is sent twice.
    pub fn is_live(&self) -> bool {
        let final_states = [
            "COMPLETED",
            "CANCELLED",
            "FAILED",
            "TIMEOUT",
            "OUT_OF_MEMORY",
            "NODE_FAIL",
            "PREEMPTED",
            "BOOT_FAIL",
            "DEADLINE",
        ];
        !final_states.contains(&self.name.as_str())
    }

    pub fn is_running(&self) -> bool {
        self.name == "RUNNING"
    }
}

/// By the job's name and the task's index, in one question. Slurm forgets a task some minutes after its end.
pub fn squeue<'a>(names: impl Iterator<Item = &'a str>) -> Result<HashMap<(String, usize), State>> {
    let names = format!("--name={}", names.collect::<Vec<_>>().join(","));
    let text = call(
        "squeue",
        [
            "--noheader",
            "--all",
            "--array",
            "--states=all",
            "--format=%j|%F|%K|%T|%r",
            &names,
        ],
    )?;
    let mut states = HashMap::new();
    for line in text.lines() {
        let [job, array, indices, name, reason] =
            line.trim().splitn(5, '|').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let state = State {
            array: array.into(),
            name: name.into(),
            reason: reason.into(),
        };
        // Tasks that were cancelled before they started stay together as `3,5-9`.
        for range in indices.split('%').take(1).flat_map(|list| list.split(',')) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse()) else {
                continue;
            };
            states.extend((first..=last).map(|index| ((job.to_owned(), index), state.clone())));
        }
    }
    Ok(states)
}

pub fn scancel(arrays: &[String]) -> Result<()> {
    if arrays.is_empty() {
        Ok(())
    } else {
        call("scancel", ["--quiet".to_owned()].iter().chain(arrays)).map(drop)
    }
}

/// What the site allows, as far as Slurm says.
#[derive(Default)]
pub struct Limits {
    pub array_size: Option<usize>,
    /// Seconds and bytes by partition. The default one is also under the empty name.
    pub partitions: HashMap<String, (Option<f64>, u64)>,
}

impl Limits {
    pub fn ask() -> Result<Self> {
        // Slurm itself is there or not. The other two programs only add knowledge, and some sites close them.
        call("sbatch", ["--version"])?;
        let config = call("scontrol", ["show", "config"]).unwrap_or_default();
        let array_size = config.lines().find_map(|line| {
            line.strip_prefix("MaxArraySize")?
                .trim_start_matches([' ', '='])
                .trim()
                .parse()
                .ok()
        });
        let mut limits = Self {
            array_size,
            ..Self::default()
        };
        for line in call("sinfo", ["--noheader", "--exact", "--format=%P|%l|%m"])
            .unwrap_or_default()
            .lines()
        {
            let [name, time, megabytes] = line.trim().split('|').collect::<Vec<_>>()[..] else {
                continue;
            };
            for name in [name.trim_end_matches('*')]
                .into_iter()
                .chain(name.ends_with('*').then_some(""))
            {
                let (_, memory) = limits
                    .partitions
                    .entry(name.into())
                    .or_insert((seconds(&time.into()), 0));
                *memory = (*memory)
                    .max(megabytes.trim_end_matches('+').parse::<u64>().unwrap_or(0) << 20);
            }
        }
        Ok(limits)
    }
}
