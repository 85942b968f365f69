//! What `--executor slurm` adds: the site's profile, `--detach`, `cancel`, and the worker on a node.

use std::fmt::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::arguments::{Run, StudyArguments};
use super::exit::{INTERRUPTED, SUCCESS};
use super::launch::Launch;
use super::{signals, text};
use crate::engine::Machine;
use crate::engine::slurm::{self, Cluster, Profile, Worker};
use crate::kind::{Functions, Registration};
use crate::manifest::resources::read_section;
use crate::store::{Store, StudyId};
use crate::study::machine;

const PROFILE_FILE: &str = "trustbell-slurm.yaml";
/// Set for the driver that `--detach` starts.
const DETACHED: &str = "TRUSTBELL_DETACHED";
/// Slurm allows 30 s between its two signals, unless the site says otherwise.
const WORKER_GRACE: Duration = Duration::from_secs(25);

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// The site's profile, where `--profile` names none.
pub fn usual_profile(manifest: &Path) -> Result<Option<PathBuf>> {
    let named = variable("TRUSTBELL_PROFILE");
    if named.is_some() {
        return Ok(named);
    }
    let manifest = std::path::absolute(manifest)?;
    let folders = manifest.ancestors().skip(1);
    let mut usual: Vec<_> = folders.map(|folder| folder.join(PROFILE_FILE)).collect();
    let in_home = variable("HOME").map(|home| home.join(".config"));
    if let Some(config) = variable("XDG_CONFIG_HOME").or(in_home) {
        usual.push(config.join("trustbell/slurm.yaml"));
    }
    Ok(usual.into_iter().find(|path| path.is_file()))
}

pub fn cluster(arguments: &Run, launch: &Launch) -> Result<Cluster> {
    let usual = usual_profile(&arguments.targets.study.manifest)?;
    let profile = match arguments.profile.clone().or(usual) {
        Some(path) => read_section(&path, "profile")?,
        None => Profile::default(),
    };
    Ok(Cluster {
        profile,
        program: launch.file.clone(),
        loader: launch.loader.clone(),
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

pub fn detach(store: &Store, study: &StudyId, launch: &Launch, out: &mut String) -> Result<u8> {
    let log = store.open_driver_log(study)?;
    let path = text::path(&store.driver_log(study));
    let mut command;
    if let Some((loader, options)) = launch.loader.split_first() {
        command = Command::new(loader);
        command.args(options).arg(&launch.file);
    } else {
        command = Command::new(&launch.file);
        command.arg0("trustbell");
    }
    let mut driver = command
        .args(&launch.arguments[1..])
        .env(DETACHED, "1")
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    let process = rustix::process::Pid::from_child(&driver);
    // A moment more once it has left the terminal, to catch a submission that Slurm refuses.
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
        if rustix::process::getsid(Some(process)) == Ok(process) {
            ticks_left -= 1;
        }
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
    let study = StudyId::new(store, &arguments.manifest, &arguments.sets)?;
    let queued = slurm::cancel(store, &study)?;
    let instances = text::count(queued.running + queued.pending, "instance");
    let arrays = text::count(queued.arrays.len(), "job array");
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
    let requested = worker.requested();
    let machine = Machine {
        jobs: 1,
        cores: requested.cpus,
        memory: requested.memory,
        // Only tasks that stack their jobs have asked for a GPU. If it is missing, those jobs say so.
        device_memory: machine::device_memory(&requested.engine).unwrap_or(0),
        engine: requested.engine.clone(),
        host: machine::host_name(),
        environment: std::env::vars_os().collect(),
        functions: Functions::new(),
        checkpoint_interval: requested.checkpoint_interval,
        interrupt: signals::watch_for_interrupt(
            WORKER_GRACE,
            "stopped before a checkpoint could be saved",
        )?,
    };
    let has_finished = worker.work(index, kinds, &machine)?;
    Ok(if has_finished { SUCCESS } else { INTERRUPTED })
}
