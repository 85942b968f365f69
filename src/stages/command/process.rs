//! Runs the user's program, and ends it with the job.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

use crate::kind::{Host, Interrupted};
use crate::stages::parameters::Word;

/// Of a longer log, only the end is kept.
const LONGEST_LOG: u64 = 16 << 20;
/// Slurm signals each process of a job in turn, and a program that is cut off may still exit with 0.
const SIGNALS_APART: Duration = Duration::from_millis(200);

/// Whatever the program started must not outlive it, or go on writing its outputs.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // It fails when all have ended already.
        let _ = (
            kill_process_group(Pid::from_child(&self.0), Signal::KILL),
            self.0.wait(),
        );
    }
}

pub fn run(
    arguments: &[OsString],
    environment: &BTreeMap<String, Word>,
    folder: &Path,
    log: &Path,
    host: &dyn Host,
) -> Result<()> {
    let (log, name) = (
        fs_err::File::create(log)?.into_file(),
        Path::new(&arguments[0]),
    );
    let own_copy = Some(folder.join(name))
        .filter(|copy| name.is_relative() && name.components().count() > 1 && copy.is_file());
    make_executable(folder)?;
    let mut command = Command::new(own_copy.as_deref().unwrap_or(name));
    // SAFETY: this is one system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let child = command
        .args(&arguments[1..])
        .current_dir(folder)
        // Jobs run one to a core, and numeric libraries would each take all cores.
        .env("OMP_NUM_THREADS", "1")
        .envs(environment.iter().map(|(name, value)| (name, &value.0)))
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .process_group(0)
        .spawn()
        .with_context(|| {
            format!(
                "cannot start `{}`, which must be on the PATH, have a full path, or be among `files`",
                name.display()
            )
        })?;
    let (mut group, mut pause) = (Group(child), Duration::from_millis(1));
    loop {
        if let Some(status) = group.0.try_wait()? {
            std::thread::sleep(SIGNALS_APART);
            host.progress(0, 1)?;
            ensure!(status.success(), "`{}` ended with {status}", name.display());
            return Ok(());
        }
        host.progress(0, 1)?;
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// A file's mode is no part of the key, so every copy gets the same.
fn make_executable(path: &Path) -> std::io::Result<()> {
    match path.is_dir() {
        true => fs_err::read_dir(path)?.try_for_each(|entry| make_executable(&entry?.path())),
        false => fs_err::set_permissions(path, PermissionsExt::from_mode(0o755)),
    }
}

pub fn read_log(path: &Path) -> Result<String> {
    let (mut file, mut bytes) = (fs_err::File::open(path)?, Vec::new());
    let skipped = file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(LONGEST_LOG),
    ))?;
    file.read_to_end(&mut bytes)?;
    let note = if skipped > 0 {
        format!("[the first {skipped} bytes are left out]\n")
    } else {
        String::new()
    };
    Ok(note + &String::from_utf8_lossy(&bytes))
}

/// A program's last words usually name the cause.
pub fn with_last_line(error: anyhow::Error, log: &str) -> anyhow::Error {
    let Some(line) = log
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .filter(|_| !error.is::<Interrupted>())
    else {
        return error;
    };
    let line: String = line
        .chars()
        .filter(|it| !it.is_control())
        .take(400)
        .collect();
    let hint = if line.contains("No such file") {
        " (it sees only what `files` lists)"
    } else {
        ""
    };
    anyhow!("{error:#}: {}{hint}", line.trim())
}
