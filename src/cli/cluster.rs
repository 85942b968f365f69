//! What `--executor slurm` adds: the site's profile, `--detach`, `cancel`, and the worker on a node.

use std::fmt::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::arguments::{Run, StudyArguments};
use super::exit::{INTERRUPTED, SUCCESS};
use super::{signals, text};
use crate::engine::Machine;
use crate::engine::slurm::{self, Cluster, Profile, Worker};
use crate::kind::Registration;
use crate::manifest::resources::read_section;
use crate::store::{Store, Study};
use crate::study::machine;

const PROFILE_FILE: &str = "trustbell-slurm.yaml";
/// Set for the driver that `--detach` starts.
const DETACHED: &str = "TRUSTBELL_DETACHED";
/// It stays this program even when the file is replaced.
const THIS_PROGRAM: &str = "/proc/self/exe";
/// Slurm allows 30 s between its two signals, unless the site says otherwise.
const WORKER_GRACE: Duration = Duration::from_secs(25);

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// The site's profile, where `--profile` names none.
pub fn usual_profile(manifest: &Path) -> Result<Option<PathBuf>> {
    let manifest = std::path::absolute(manifest)?;
    let home = variable("XDG_CONFIG_HOME").or(variable("HOME").map(|home| home.join(".config")));
    let mut usual = manifest
        .ancestors()
        .skip(1)
        .map(|folder| folder.join(PROFILE_FILE))
        .chain(home.map(|it| it.join("trustbell/slurm.yaml")));
    Ok(variable("TRUSTBELL_PROFILE").or_else(|| usual.find(|path| path.is_file())))
}

pub fn cluster(arguments: &Run) -> Result<Cluster> {
    let usual = usual_profile(&arguments.targets.study.manifest)?;
    let path = arguments.profile.clone().or(usual);
    let profile = path.map_or(Ok(Profile::default()), |path| {
        read_section(&path, "profile")
    })?;
    Ok(Cluster {
        profile,
        program: THIS_PROGRAM.into(),
    })
}

/// In the detached driver, leaves the terminal behind, and tells the first process that the manifest is read.
pub fn is_detached_driver() -> Result<bool> {
    let is_detached = variable(DETACHED).is_some();
    if is_detached {
        rustix::process::setsid()?;
    }
    Ok(is_detached)
}

pub fn detach(store: &Store, study: &Study, out: &mut String) -> Result<u8> {
    let (log, path) = (
        store.open_driver_log(study)?,
        text::path(&store.driver_log(study)),
    );
    let mut command = Command::new(THIS_PROGRAM);
    command
        .arg0("trustbell")
        .args(std::env::args_os().skip(1))
        .env(DETACHED, "1");
    let mut driver = command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    let process = rustix::process::Pid::from_child(&driver);
    // A moment more, to catch a submission that Slurm refuses.
    let mut ticks_left = 20;
    while ticks_left > 0 {
        match driver.try_wait()? {
            Some(status) if status.success() => {
                writeln!(
                    out,
                    "The driver has finished already, and {path} has its results."
                )?;
                return Ok(SUCCESS);
            }
            Some(_) => bail!("the driver stopped: {path} says why"),
            None => std::thread::sleep(Duration::from_millis(50)),
        }
        ticks_left -= usize::from(
            rustix::process::getsid(Some(process)).is_ok_and(|session| session == process),
        );
    }
    writeln!(
        out,
        "The driver goes on as process {} on {}, and writes to {path}.",
        driver.id(),
        machine::host_name()
    )?;
    writeln!(
        out,
        "`trustbell status` shows how far it is, and `trustbell cancel` stops it and its jobs."
    )?;
    Ok(SUCCESS)
}

/// It does not read the manifest, which may have been edited since.
pub fn cancel(store: &Store, arguments: &StudyArguments, out: &mut String) -> Result<u8> {
    let queued = slurm::cancel(
        store,
        &Study::new(store, &arguments.manifest, &arguments.sets)?,
    )?;
    let (instances, arrays) = (
        text::count(queued.running + queued.pending, "instance"),
        text::count(queued.arrays.len(), "job array"),
    );
    writeln!(
        out,
        "cancelled {instances} in {arrays}; finished results and checkpoints are kept"
    )?;
    Ok(SUCCESS)
}

pub fn work(folder: &Path, index: usize, kinds: &[Registration]) -> Result<u8> {
    let (root, name) =
        Store::around_submission(folder).context("this is not the folder of a submission")?;
    let store = Store::open(root)?;
    let worker = Worker::open(&store, name)?;
    let (engine, cpus, memory, checkpoint_interval) = worker.requested();
    let machine = Machine {
        jobs: 1,
        cores: cpus,
        memory,
        // Only tasks that stack their jobs have asked for a GPU. If it is missing, those jobs say so.
        device_memory: machine::device_memory(engine).unwrap_or(0),
        engine: engine.into(),
        host: machine::host_name(),
        environment: std::env::vars_os().collect(),
        checkpoint_interval,
        interrupt: signals::watch_for_interrupt(
            WORKER_GRACE,
            "stopped before a checkpoint could be saved",
        )?,
    };
    Ok(if worker.work(index, kinds, &machine)? {
        SUCCESS
    } else {
        INTERRUPTED
    })
}
