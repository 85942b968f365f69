//! What this machine has to offer.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use rustix::process::{Resource, getrlimit};

use crate::nn::{Engine, cuda};

/// The standard library heeds CPU affinity and cgroup quotas.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

pub fn host_name() -> String {
    read(Path::new("/proc/sys/kernel/hostname"))
        .trim()
        .to_owned()
}

/// What jobs may take between them: most of what is free now.
pub fn usable_memory() -> u64 {
    available_under(Path::new("/")) / 5 * 4
}

/// The most that this process could have, were nothing else running.
pub fn largest_memory() -> u64 {
    let address_space = getrlimit(Resource::As).current.unwrap_or(u64::MAX);
    capacity_under(Path::new("/")).min(address_space)
}

/// What jobs may take of the GPU, if the engine uses one.
pub fn device_memory(engine: &str) -> Result<u64> {
    if engine != Engine::CUDA {
        return Ok(0);
    }
    let (_, free) = cuda::open()?;
    Ok(free / 5 * 4)
}

fn available_under(root: &Path) -> u64 {
    let available = meminfo(root, "MemAvailable:").unwrap_or(u64::MAX);
    available.min(cgroup_limit(root))
}

fn capacity_under(root: &Path) -> u64 {
    let installed = meminfo(root, "MemTotal:").unwrap_or(u64::MAX);
    let swap = meminfo(root, "SwapTotal:").unwrap_or(0);
    installed.min(cgroup_limit(root)).saturating_add(swap)
}

/// In bytes.
fn meminfo(root: &Path, field: &str) -> Option<u64> {
    let text = read(&root.join("proc/meminfo"));
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    let kilobytes: u64 = value.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1024)
}

/// The lowest limit of any cgroup around this process.
fn cgroup_limit(root: &Path) -> u64 {
    let mut lowest = u64::MAX;
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = read(&root.join(mount).join(folder).join(file));
            lowest = lowest.min(limit.trim().parse().unwrap_or(u64::MAX));
        }
    }
    lowest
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
            "MemTotal: 9000 kB\nMemAvailable:    8000 kB\nSwapTotal: 1000 kB\n",
        );
        assert_eq!(super::available_under(root.path()), 8_192_000);
        assert_eq!(super::capacity_under(root.path()), 10_240_000);
        write("proc/self/cgroup", "4:memory:/old\n0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "5000000\n");
        assert_eq!(super::available_under(root.path()), 5_000_000);
        write(
            "sys/fs/cgroup/memory/old/memory.limit_in_bytes",
            "4000000\n",
        );
        assert_eq!(super::available_under(root.path()), 4_000_000);
        assert_eq!(super::capacity_under(root.path()), 5_024_000);
    }
}
