//! Ends a program and all that it started, even if this process is killed.
//!
//! A killed process can do nothing more, but the kernel closes its pipes. So a small shell waits on a pipe, and acts
//! when that closes. It leads the process group that the program joins. Descendants that leave the group, as those
//! under `timeout` or `setsid` do, are found by walking down from the program.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{getpid, set_child_subreaper};

/// It reads the program's id, and then a second line only if the program has ended by itself. A process is stopped
/// before its children are listed, so that it starts no more.
const SCRIPT: &str = r#"
trap '' HUP INT TERM
end() {
    kill -s STOP "$1"
    for list in /proc/"$1"/task/*/children; do
        children=
        read -r children < "$list"
        for child in $children; do end "$child"; done
    done
    kill -s KILL "$1"
}
if read -r program && ! read -r has_ended; then end "$program"; fi
kill -s KILL 0
"#;

pub struct Watchdog(Child);

/// A running program. Dropping it ends it.
pub struct Watched {
    program: Child,
    watchdog: Watchdog,
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "trustbell-watchdog"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self(shell))
    }

    pub fn spawn(mut self, command: &mut Command) -> io::Result<Watched> {
        // The program adopts its orphaned descendants, so that they stay below it.
        let adopt_orphans = || Ok(set_child_subreaper(Some(getpid()))?);
        // SAFETY: these are two system calls, which are allowed between fork and exec.
        unsafe { command.pre_exec(adopt_orphans) };
        let program = command.process_group(self.0.id() as i32).spawn()?;
        self.tell(&program.id().to_string());
        Ok(Watched {
            program,
            watchdog: self,
        })
    }

    fn tell(&mut self, line: &str) {
        if let Some(pipe) = &mut self.0.stdin {
            // The program may have killed its whole group.
            pipe.write_all(format!("{line}\n").as_bytes()).ok();
        }
    }

    /// Closes the pipe, and waits until the shell has done its work.
    fn release(&mut self) {
        self.0.wait().ok();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.release();
    }
}

impl Watched {
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = self.program.try_wait()?;
        if status.is_some() {
            // Its id is free for another process now.
            self.watchdog.tell("ended");
        }
        Ok(status)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.watchdog.release();
        // In case something killed the watchdog first.
        self.program.kill().ok();
        self.program.wait().ok();
    }
}
