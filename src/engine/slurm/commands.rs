//! Slurm's own programs. Arguments go to them as a list, never through a shell.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

/// Far beyond Slurm's own timeouts, for a call that hangs.
const PATIENCE: Duration = Duration::from_secs(300);
/// They would hide jobs or partitions, or make `sbatch` wait, go elsewhere or split a task's log.
const MISLEADING_VARIABLES: [&str; 17] = [
    "SBATCH_CLUSTERS",
    "SBATCH_ERROR",
    "SBATCH_WAIT",
    "SCANCEL_ACCOUNT",
    "SCANCEL_INTERACTIVE",
    "SCANCEL_NAME",
    "SCANCEL_PARTITION",
    "SCANCEL_QOS",
    "SCANCEL_STATE",
    "SCANCEL_USER",
    "SCANCEL_WCKEY",
    "SINFO_PARTITION",
    "SQUEUE_ACCOUNT",
    "SQUEUE_LICENSES",
    "SQUEUE_PARTITION",
    "SQUEUE_QOS",
    "SQUEUE_USERS",
];
const FINAL_STATES: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];
/// Words of a call that ended without the controller's answer.
const NO_ANSWER: [&str; 6] = [
    "timed out",
    "cut off",
    "unable to contact",
    "connection",
    "zero bytes",
    "standby mode",
];

/// Returns what the program printed.
pub fn call(program: &str, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
    let output = tempfile::tempfile()?;
    let errors = tempfile::tempfile()?;
    let mut command = Command::new(program);
    for name in MISLEADING_VARIABLES {
        command.env_remove(name);
    }
    let child = command
        .args(arguments)
        // Ctrl-C must not reach it, or nobody would know whether Slurm took the jobs.
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?)
        .spawn()
        .with_context(|| {
            format!("cannot start `{program}`: is this a login node of a Slurm cluster?")
        })?;
    let status = wait_patiently(child)?.with_context(|| format!("`{program}` timed out"))?;
    ensure!(
        status.code().is_some(),
        "`{program}` was cut off by a signal"
    );
    if !status.success() {
        let errors = text_of(errors)?.trim().replace('\n', "; ");
        bail!("`{program}` failed: {errors}");
    }
    Ok(text_of(output)?)
}

/// `None` if it had to be killed.
fn wait_patiently(mut child: Child) -> io::Result<Option<ExitStatus>> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill()?;
    child.wait()?;
    Ok(None)
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub enum Submitted {
    /// With the array's id.
    Accepted(String),
    /// There are too many jobs, by a limit that lifts as they end.
    Full(Crowd, String),
    /// No answer came, so the jobs may or may not be there.
    Unknown(String),
}

/// Whose jobs a limit counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crowd {
    User,
    /// Those of an account, a QOS or the whole cluster.
    Others,
}

/// An error is a refusal that trying again would not mend.
pub fn sbatch(arguments: &[OsString]) -> Result<Submitted> {
    let error = match call("sbatch", arguments) {
        Ok(text) => {
            // The last line is `ID` or `ID;CLUSTER`.
            let answer = text.lines().last().unwrap_or_default();
            let id = answer.split(';').next().unwrap_or_default();
            return Ok(Submitted::Accepted(id.trim().into()));
        }
        Err(error) => error,
    };
    let message = format!("{error:#}");
    if let Some(crowd) = crowd_in(&message) {
        return Ok(Submitted::Full(crowd, message));
    }
    let lowercase = message.to_lowercase();
    if NO_ANSWER.iter().any(|words| lowercase.contains(words)) {
        return Ok(Submitted::Unknown(message));
    }
    Err(error)
}

/// `None` unless a refusal is for the number of jobs.
///
/// Slurm refuses for every limit in the same words, which mention a "job submit limit". Only the name on the line
/// before tells a limit on jobs from one on cores, memory or time, which the same request meets again and again.
fn crowd_in(refusal: &str) -> Option<Crowd> {
    let refusal = refusal.to_lowercase();
    let lines = refusal
        .split(';')
        .filter_map(|line| line.rsplit_once("error: "));
    let mut messages = lines.map(|(_, message)| message.trim());
    let names_a_limit = messages.any(|it| !it.is_empty() && it.chars().all(char::is_alphanumeric));
    let says = |words| refusal.contains(words);

    if says("grpsubmitjobs") || says("submitjobsperaccount") {
        Some(Crowd::Others)
    } else if says("submitjob") {
        Some(Crowd::User)
    } else if names_a_limit {
        None
    } else if says("temporarily un") || says("queue full") {
        Some(Crowd::Others)
    } else {
        says("job submit limit").then_some(Crowd::User)
    }
}

/// What `squeue` says of a task.
#[derive(Clone, PartialEq)]
pub struct State {
    pub array: String,
    pub name: String,
    pub reason: String,
}

impl State {
    /// A state that is not known here counts as live, so that nothing is sent twice.
    pub fn is_live(&self) -> bool {
        !FINAL_STATES.contains(&self.name.as_str())
    }

    pub fn is_running(&self) -> bool {
        self.name == "RUNNING"
    }
}

/// By the job's name and the task's index.
pub type States = HashMap<(String, usize), State>;

/// One question about all these jobs. Slurm forgets a task some minutes after its end.
pub fn squeue(names: &[&str]) -> Result<States> {
    let arguments = [
        "--noheader",
        "--all",
        "--array",
        "--states=all",
        "--format=%j|%F|%K|%T|%r",
        &format!("--name={}", names.join(",")),
    ];
    let mut states = States::new();
    for line in call("squeue", &arguments)?.lines() {
        let fields: Vec<_> = line.trim().splitn(5, '|').collect();
        let [job, array, indices, name, reason] = fields[..] else {
            continue;
        };
        let state = State {
            array: array.into(),
            name: name.into(),
            reason: reason.into(),
        };
        for index in indices_in(indices) {
            states.insert((job.to_owned(), index), state.clone());
        }
    }
    Ok(states)
}

/// Tasks that were cancelled before they started stay together, as in `3,5-9%2`.
fn indices_in(list: &str) -> Vec<usize> {
    let without_throttle = list.split('%').next().unwrap_or_default();
    let mut indices = Vec::new();
    for range in without_throttle.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        if let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse()) {
            indices.extend(first..=last);
        }
    }
    indices
}

/// False only if Slurm says so.
pub fn user_may_have_jobs() -> bool {
    let arguments = ["--noheader", "--all", "--me", "--states=all", "--format=%T"];
    let Ok(states) = call("squeue", &arguments) else {
        return true;
    };
    let mut states = states.split_whitespace();
    states.any(|state| !FINAL_STATES.contains(&state))
}

pub fn scancel(arrays: &[String]) -> Result<()> {
    if !arrays.is_empty() {
        let mut arguments = vec!["--quiet".to_owned()];
        arguments.extend_from_slice(arrays);
        call("scancel", &arguments)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{Crowd, crowd_in};

    /// The names are among Slurm's job reason codes.
    #[test]
    fn only_a_limit_on_the_number_of_jobs_is_a_full_queue() {
        let general = "sbatch: error: Batch job submission failed: Job violates accounting/QOS \
                       policy (job submit limit, user's size and/or time limits)";
        for (limit, crowd) in [
            ("QOSMaxSubmitJobPerUserLimit", Some(Crowd::User)),
            ("AssocMaxSubmitJobLimit", Some(Crowd::User)),
            ("QOSGrpSubmitJobsLimit", Some(Crowd::Others)),
            ("AssocGrpSubmitJobsLimit", Some(Crowd::Others)),
            ("MaxSubmitJobsPerAccount", Some(Crowd::Others)),
            ("MaxCpuPerAccount", None),
            ("MaxMemoryPerAccount", None),
            ("MaxGRESPerAccount", None),
            ("QOSMaxWallDurationPerJobLimit", None),
            ("QOSMinCpuNotSatisfied", None),
            ("AssocGrpBillingMinutes", None),
            ("AccountingPolicy", None),
        ] {
            let refusal = format!("`sbatch` failed: sbatch: error: {limit}; {general}");
            assert_eq!(crowd_in(&refusal), crowd, "{limit}");
        }
        assert_eq!(crowd_in(general), Some(Crowd::User));
        let busy = "sbatch: error: Batch job submission failed: Resource temporarily unavailable";
        assert_eq!(crowd_in(busy), Some(Crowd::Others));
    }
}
