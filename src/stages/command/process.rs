//! Runs the user's program, and reads what it printed.

use std::ffi::OsString;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::watchdog::Watchdog;
use crate::kind::{Environment, Host, Interrupted};

/// Of a longer log, only the end is kept.
const LONGEST_LOG: u64 = 16 << 20;
const LONGEST_LAST_LINE: usize = 400;
/// Slurm signals each process of a job in turn, and a program that is cut off may still exit with 0.
const SIGNALS_APART: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Whatever the program started ends with it, so that nothing goes on writing its outputs.
pub fn run(
    arguments: &[OsString],
    environment: &Environment,
    folder: &Path,
    log: &Path,
    host: &dyn Host,
) -> Result<()> {
    let log = fs_err::File::create(log)?.into_file();
    let name = Path::new(&arguments[0]);
    make_executable(folder)?;
    let mut command = Command::new(locate(name, folder));
    command
        .args(&arguments[1..])
        .current_dir(folder)
        .env_clear()
        .envs(environment)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    let watchdog = Watchdog::start().context("cannot start /bin/sh")?;
    let mut program = watchdog.spawn(&mut command).with_context(|| {
        format!(
            "cannot start `{}`, which must be on the PATH, have a full path, or be among `files`",
            name.display()
        )
    })?;

    let mut pause = Duration::from_millis(1);
    let status = loop {
        if let Some(status) = program.try_wait()? {
            break status;
        }
        host.progress(0, 1)?;
        std::thread::sleep(pause);
        pause = (2 * pause).min(LONGEST_PAUSE);
    };
    std::thread::sleep(SIGNALS_APART);
    host.progress(0, 1)?;
    ensure!(status.success(), "`{}` ended with {status}", name.display());
    Ok(())
}

/// A name such as `./fit.py` is that of a copy in the program's folder.
fn locate(name: &Path, folder: &Path) -> PathBuf {
    let copy = folder.join(name);
    let has_folder = name.components().count() > 1;
    if has_folder && copy.is_file() {
        copy
    } else {
        name.into()
    }
}

/// A file's mode is no part of the key, so every copy gets the same.
fn make_executable(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        return fs_err::set_permissions(path, PermissionsExt::from_mode(0o755));
    }
    for entry in fs_err::read_dir(path)? {
        make_executable(&entry?.path())?;
    }
    Ok(())
}

pub fn read_log(path: &Path) -> Result<String> {
    let mut file = fs_err::File::open(path)?;
    let skipped = file.metadata()?.len().saturating_sub(LONGEST_LOG);
    let mut bytes = Vec::new();
    if skipped > 0 {
        bytes.extend(format!("[the first {skipped} bytes are left out]\n").bytes());
    }
    file.seek(SeekFrom::Start(skipped))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The end of a log, where a program that failed says why.
pub fn last_lines(log: &str) -> &str {
    const LINES: usize = 8;
    let mut breaks = log.trim_end().rmatch_indices('\n');
    breaks.nth(LINES - 1).map_or(log, |(at, _)| &log[at..])
}

/// Adds the program's last line, which usually names the cause.
pub fn explain(error: anyhow::Error, log: &str, hint: Option<String>) -> anyhow::Error {
    if error.is::<Interrupted>() {
        return error;
    }
    let Some(line) = log.lines().rfind(|line| !line.trim().is_empty()) else {
        return error;
    };
    let letters = line.trim().chars().filter(|it| !it.is_control());
    let line: String = letters.take(LONGEST_LAST_LINE).collect();
    match hint {
        Some(hint) => anyhow!("{error:#}: {line} ({hint})"),
        None if line.contains("No such file") => {
            anyhow!("{error:#}: {line} (it sees only what `files` lists)")
        }
        None => anyhow!("{error:#}: {line}"),
    }
}
