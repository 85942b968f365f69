//! Who is writing to the store, and whether their process is still there.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::time::Duration;

use crate::digest::Digest;

/// After this long without a heartbeat, others run an owner's keys themselves.
pub(super) const CLAIM_PATIENCE: Duration = Duration::from_secs(60);
/// After this long, its unfinished files are garbage. Long enough for a suspended job or a skewed clock.
pub(super) const FILE_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// That of [`Digest::short`].
const MACHINE_LENGTH: usize = 12;

/// One run or `gc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Owner {
    /// Owners that share this can see each other's processes.
    machine: String,
    process: u32,
    /// Tells a process from a later one with the same number.
    started: u64,
    /// Tells the owners of one process apart.
    random: u64,
}

impl Owner {
    pub fn new(machine: &str) -> Self {
        let process = std::process::id();
        Self {
            machine: machine.into(),
            process,
            started: start_time(process).unwrap_or(0),
            random: RandomState::new().hash_one(process),
        }
    }

    /// `machine` is the one that asks.
    pub fn is_known_dead_on(&self, machine: &str) -> bool {
        self.machine == machine
            && self.started != 0
            && start_time(self.process) != Some(self.started)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}-{}-{}-{}",
            self.machine, self.process, self.started, self.random
        )
    }
}

impl FromStr for Owner {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let parts: Vec<_> = name.split('-').collect();
        let [machine, process, started, random] = parts[..] else {
            return Err(());
        };
        if machine.len() != MACHINE_LENGTH {
            return Err(());
        }
        Ok(Self {
            machine: machine.into(),
            process: process.parse().map_err(drop)?,
            started: started.parse().map_err(drop)?,
            random: random.parse().map_err(drop)?,
        })
    }
}

/// This boot of this kernel, in this container, for this user: /proc may hide the processes of others.
pub(super) fn this_machine() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let container = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let user = std::fs::metadata("/proc/self").map_or(0, |process| process.uid());
    Digest::of(format!("{boot}{}{user}", container.display()).as_bytes()).short()
}

/// `None` for a process that has ended, even if its parent has yet to notice.
fn start_time(process: u32) -> Option<u64> {
    // Places among the fields that follow the program's name, which may itself hold spaces.
    const STATE: usize = 0;
    const START_TIME: usize = 19;
    const ZOMBIE: &str = "Z";

    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let (_, fields) = stat.rsplit_once(") ")?;
    let fields: Vec<_> = fields.split(' ').collect();
    if fields[STATE] == ZOMBIE {
        return None;
    }
    fields.get(START_TIME)?.parse().ok()
}
