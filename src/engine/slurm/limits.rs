//! What the site allows, as far as Slurm says.

use std::collections::HashMap;

use anyhow::Result;

use super::commands::call;
use crate::manifest::resources::seconds;

/// A node whose `RealMemory` is not configured reports 1 MB, and Slurm refuses any job that asks for more.
const LEAST_REAL_MEGABYTES: u64 = 64;

#[derive(Default)]
pub struct Limits {
    /// The most tasks in one array.
    pub array_size: Option<usize>,
    partitions: HashMap<String, Partition>,
    default_partition: String,
}

#[derive(Clone, Copy, Default)]
pub struct Partition {
    /// Infinite where there is no limit.
    seconds: f64,
    /// Of its largest node.
    megabytes: u64,
}

impl Partition {
    const UNKNOWN: Self = Self {
        seconds: f64::INFINITY,
        megabytes: u64::MAX,
    };

    fn widen(&mut self, other: Self) {
        self.seconds = self.seconds.max(other.seconds);
        self.megabytes = self.megabytes.max(other.megabytes);
    }

    pub fn most_seconds(self) -> f64 {
        self.seconds
    }

    /// `None` where Slurm does not know its nodes' memory.
    pub fn most_megabytes(self) -> Option<u64> {
        (self.megabytes >= LEAST_REAL_MEGABYTES).then_some(self.megabytes)
    }
}

impl Limits {
    pub fn ask() -> Result<Self> {
        // Slurm itself is there or not. The other two programs only add knowledge, and some sites close them.
        call("sbatch", &["--version"])?;
        let config = call("scontrol", &["show", "config"]);
        let nodes = call(
            "sinfo",
            &["--noheader", "--all", "--exact", "--format=%P|%l|%m"],
        );
        Ok(Self::parse(
            &config.unwrap_or_default(),
            &nodes.unwrap_or_default(),
        ))
    }

    /// `nodes` has a line for each sort of node in each partition.
    pub fn parse(config: &str, nodes: &str) -> Self {
        let mut limits = Self {
            array_size: array_size(config),
            ..Self::default()
        };
        for line in nodes.lines() {
            let fields: Vec<_> = line.trim().split('|').collect();
            let [marked_name, time, memory] = fields[..] else {
                continue;
            };
            let name = marked_name.trim_end_matches('*');
            if name != marked_name {
                limits.default_partition = name.into();
            }
            let partition = limits.partitions.entry(name.into()).or_default();
            partition.widen(Partition {
                seconds: seconds(&time.into()).unwrap_or(f64::INFINITY),
                megabytes: memory.trim_end_matches('+').parse().unwrap_or(u64::MAX),
            });
        }
        limits
    }

    /// The most that a job can get from `--partition`, which may list several.
    pub fn partition(&self, names: Option<&str>) -> Partition {
        let mut widest = Partition::default();
        for name in names.unwrap_or(&self.default_partition).split(',') {
            widest.widen(*self.partitions.get(name).unwrap_or(&Partition::UNKNOWN));
        }
        widest
    }
}

/// `MaxArraySize` bounds the indices, which start at 0 here, and `max_array_tasks` their number.
fn array_size(config: &str) -> Option<usize> {
    let indices = setting(config.lines(), "MaxArraySize");
    let scheduler = setting(config.lines(), "SchedulerParameters").unwrap_or_default();
    let tasks = setting(scheduler.split(','), "max_array_tasks");
    let bounds = indices.into_iter().chain(tasks);
    bounds.filter_map(|bound| bound.parse().ok()).min()
}

/// The value among entries of the form `NAME=VALUE`.
fn setting<'a>(entries: impl Iterator<Item = &'a str>, wanted: &str) -> Option<&'a str> {
    let mut pairs = entries.filter_map(|entry| entry.split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
    Some(value.trim())
}

#[cfg(test)]
mod tests {
    use super::array_size;

    #[test]
    fn the_lower_of_the_two_limits_on_an_array_counts() {
        let config = |scheduler| {
            format!("MaxArraySize            = 1001\nSchedulerParameters     = {scheduler}\n")
        };
        assert_eq!(array_size(&config("(null)")), Some(1001));
        assert_eq!(
            array_size(&config("bf_continue,max_array_tasks=50,defer")),
            Some(50)
        );
        assert_eq!(array_size(&config("max_array_tasks=5000")), Some(1001));
    }
}
