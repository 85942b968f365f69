//! What this machine has to offer.

use std::num::NonZeroUsize;
use std::path::Path;

/// The standard library heeds CPU affinity and cgroup quotas.
pub fn jobs(asked: Option<NonZeroUsize>) -> usize {
    asked.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
}

pub fn host_name() -> String {
    read(Path::new("/proc/sys/kernel/hostname")).trim().to_owned()
}

/// The bytes that are available, or the limit of any cgroup around this process if that is lower.
pub fn memory() -> u64 {
    memory_under(Path::new("/"))
}

fn memory_under(root: &Path) -> u64 {
    let meminfo = read(&root.join("proc/meminfo"));
    let available = meminfo
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse::<u64>().ok());
    let mut limit = available.map_or(u64::MAX, |kilobytes| kilobytes * 1024);
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            limit = limit.min(read(&root.join(mount).join(folder).join(file)).trim().parse().unwrap_or(u64::MAX));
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
        write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
        assert_eq!(super::memory_under(root.path()), 8_192_000);
        write("proc/self/cgroup", "4:memory:/old\n0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "5000000\n");
        assert_eq!(super::memory_under(root.path()), 5_000_000);
        write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "4000000\n");
        assert_eq!(super::memory_under(root.path()), 4_000_000);
    }
}
