//! Who is writing to the store, and whether they are still alive.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{Area, Store};
use crate::digest::Digest;

/// After this long without a heartbeat, others run an owner's keys themselves.
pub(super) const CLAIM_PATIENCE: Duration = Duration::from_secs(60);
/// After this long, its unfinished files are garbage. Long enough for a suspended job or a skewed clock.
pub(super) const FILE_PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// One run or `gc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Owner {
    /// Owners that share this can see each other's processes.
    machine: String,
    process: u32,
    /// Tells a process from a later one with the same number.
    started: u64,
    serial: u64,
}

impl Owner {
    pub fn new() -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let process = std::process::id();
        Self {
            machine: machine().into(),
            process,
            started: start_time(process).unwrap_or(0),
            serial: SERIAL.fetch_add(1, Relaxed),
        }
    }

    fn is_known_dead(&self) -> bool {
        self.machine == machine()
            && self.started != 0
            && start_time(self.process) != Some(self.started)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}-{}-{}-{}",
            self.machine, self.process, self.started, self.serial
        )
    }
}

impl FromStr for Owner {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let [machine, process, started, serial] = name.split('-').collect::<Vec<_>>()[..] else {
            return Err(());
        };
        let number = |text: &str| text.parse::<u64>().map_err(drop);
        if machine.len() != 12 {
            return Err(());
        }
        Ok(Self {
            machine: machine.into(),
            process: number(process)? as u32,
            started: number(started)?,
            serial: number(serial)?,
        })
    }
}

/// This boot of this kernel, in this container, for this user: /proc may hide the processes of others.
fn machine() -> &'static str {
    static MACHINE: OnceLock<String> = OnceLock::new();
    MACHINE.get_or_init(|| {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let container = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let user = std::fs::metadata("/proc/self")
            .map_or(0, |process| std::os::unix::fs::MetadataExt::uid(&process));
        Digest::of(format!("{boot}{}{user}", container.display()).as_bytes()).short()
    })
}

/// `None` for a process that has ended, even if its parent has yet to notice.
fn start_time(process: u32) -> Option<u64> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    fields.nth(18)?.parse().ok()
}

impl Store {
    pub(super) fn is_alive(&self, owner: &Owner, patience: Duration) -> std::io::Result<bool> {
        let Some(staging) = self
            .disk
            .metadata(&self.area(Area::Staging).join(owner.to_string()))?
        else {
            return Ok(false);
        };
        Ok(!owner.is_known_dead() && staging.modified()?.elapsed().unwrap_or_default() < patience)
    }
}
