//! What this machine has to offer.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::INTERRUPTED;
use super::progress::say;
use crate::nn::{Engine, cuda};

/// The standard library heeds CPU affinity and cgroup quotas.
pub fn jobs(asked: Option<NonZeroUsize>) -> usize {
    asked
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get)
}

pub fn host_name() -> String {
    read(Path::new("/proc/sys/kernel/hostname"))
        .trim()
        .to_owned()
}

/// The bytes that are available, or the limit of any cgroup around this process if that is lower.
pub fn memory() -> u64 {
    memory_under(Path::new("/"))
}

/// What jobs may take of the GPU, if the engine uses one.
pub fn device_memory(engine: &str) -> Result<u64> {
    Ok(if engine == Engine::CUDA {
        cuda::open()?.1 / 5 * 4
    } else {
        0
    })
}

/// Jobs get `grace` to save their checkpoints. The store is valid whenever the process ends.
pub fn watch_for_interrupt(grace: Duration, last_words: &'static str) -> Result<Arc<AtomicBool>> {
    let (interrupt, mut signals) = (
        Arc::new(AtomicBool::new(false)),
        Signals::new([SIGINT, SIGTERM])?,
    );
    let flag = interrupt.clone();
    std::thread::spawn(move || {
        if signals.forever().next().is_some() {
            flag.store(true, Relaxed);
            std::thread::sleep(grace);
            say(last_words);
            signal_hook::low_level::exit(INTERRUPTED.into());
        }
    });
    Ok(interrupt)
}

fn memory_under(root: &Path) -> u64 {
    let meminfo = read(&root.join("proc/meminfo"));
    let available = meminfo.lines().find_map(|line| {
        line.strip_prefix("MemAvailable:")?
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    });
    let mut limit = available.map_or(u64::MAX, |kilobytes| kilobytes * 1024);
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            limit = limit.min(
                read(&root.join(mount).join(folder).join(file))
                    .trim()
                    .parse()
                    .unwrap_or(u64::MAX),
            );
        }
    }
    limit
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tightest_limit_of_either_cgroup_version_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write(
            "proc/meminfo",
            "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n",
        );
        assert_eq!(super::memory_under(root.path()), 8_192_000);
        write("proc/self/cgroup", "4:memory:/old\n0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "5000000\n");
        assert_eq!(super::memory_under(root.path()), 5_000_000);
        write(
            "sys/fs/cgroup/memory/old/memory.limit_in_bytes",
            "4000000\n",
        );
        assert_eq!(super::memory_under(root.path()), 4_000_000);
    }
}
