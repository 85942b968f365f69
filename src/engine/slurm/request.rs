//! What a task asks Slurm for.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use serde_json::Value;

use super::limits::Limits;
use super::profile::Profile;
use crate::kind::Environment;
use crate::manifest::label_text;
use crate::manifest::resources::{Resources, bytes, seconds};

/// The variables that `sbatch` takes for options which bear on what else may be asked.
const VARIABLES: [(&str, &str); 8] = [
    ("SBATCH_PARTITION", "partition"),
    ("SBATCH_MEM_PER_CPU", PER_CPU),
    ("SBATCH_MEM_PER_GPU", PER_GPU),
    ("SBATCH_GRES", "gres"),
    ("SBATCH_GPUS", "gpus"),
    ("SBATCH_GPUS_PER_NODE", "gpus-per-node"),
    ("SBATCH_GPUS_PER_SOCKET", "gpus-per-socket"),
    ("SBATCH_GPUS_PER_TASK", "gpus-per-task"),
];
// Slurm takes only one of these two and `mem`.
const PER_CPU: &str = "mem-per-cpu";
const PER_GPU: &str = "mem-per-gpu";

/// Memory and time, in Slurm's units.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amounts {
    pub megabytes: u64,
    pub minutes: u64,
}

/// What a task's jobs need, by the engine's own reckoning.
pub struct Demand {
    pub estimate: Amounts,
    /// What earlier attempts have shown that it needs at least.
    pub floor: Amounts,
    pub is_on_device: bool,
}

/// All tasks of an array ask for the same.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub amounts: Amounts,
    pub cpus: usize,
    /// For `sbatch`.
    pub options: Vec<String>,
    /// Says so if a limit has cut what the user asked for.
    pub shortfall: Option<String>,
}

/// What a site asks of each job, and what it allows.
pub struct Site<'a> {
    pub profile: &'a Profile,
    pub limits: Limits,
    /// What the environment would tell `sbatch`.
    inherited: Resources,
}

/// What the user asks for, from the environment, the profile and the stage. Each wins over those before.
#[derive(Default)]
struct Wishes {
    megabytes: Option<u64>,
    minutes: Option<u64>,
    cpus: Option<usize>,
    /// `None` is an option without a value.
    options: BTreeMap<String, Option<String>>,
}

impl Wishes {
    fn add(&mut self, layer: &Resources) {
        for (name, value) in &layer.sbatch {
            if *value == false {
                self.options.remove(name);
                continue;
            }
            if name == PER_CPU || name == PER_GPU {
                self.megabytes = None;
                self.options.remove(PER_CPU);
                self.options.remove(PER_GPU);
            }
            let text = (*value != true).then(|| label_text(value));
            self.options.insert(name.clone(), text);
        }
        for (name, value) in [("partition", &layer.partition), ("account", &layer.account)] {
            if value.is_some() {
                self.options.insert(name.into(), value.clone());
            }
        }
        let megabytes = layer.memory.as_ref().and_then(bytes);
        let minutes = layer.time.as_ref().and_then(seconds).map(whole_minutes);
        self.megabytes = megabytes.map(|it| it.div_ceil(1 << 20)).or(self.megabytes);
        self.minutes = minutes.or(self.minutes);
        self.cpus = layer.cpus.or(self.cpus);
    }

    fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name)?.as_deref()
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.options.insert(name.into(), Some(value.to_string()));
    }

    fn names_gpus(&self) -> bool {
        let mut names = self.options.keys();
        names.any(|name| name == "gres" || name.starts_with("gpus"))
    }

    /// The option by which the user gives memory in parts, if any, and how many parts a task has.
    fn memory_in_parts(&self) -> Option<(&'static str, u64)> {
        let candidates = [(PER_CPU, self.cpus.unwrap_or(1) as u64), (PER_GPU, 1)];
        let mut candidates = candidates.into_iter();
        candidates.find(|(name, _)| self.options.contains_key(*name))
    }

    fn megabytes_of_all_parts(&self) -> Option<u64> {
        let (name, parts) = self.memory_in_parts()?;
        Some(slurm_megabytes(self.option(name)?)?.saturating_mul(parts))
    }

    /// Memory is asked for in the user's own form, since some sites allow no other.
    fn set_memory(&mut self, megabytes: u64, is_known_to_slurm: bool) {
        match (self.memory_in_parts(), self.megabytes_of_all_parts()) {
            (Some((name, parts)), Some(given)) if given != megabytes => {
                self.set(name, format!("{}M", (megabytes / parts).max(1)));
            }
            (None, _) if is_known_to_slurm => self.set("mem", format!("{megabytes}M")),
            _ => {}
        }
    }

    fn arguments(&self) -> Vec<String> {
        let argument = |(name, value): (&String, &Option<String>)| match value {
            Some(value) => format!("--{name}={value}"),
            None => format!("--{name}"),
        };
        self.options.iter().map(argument).collect()
    }
}

impl<'a> Site<'a> {
    pub fn new(profile: &'a Profile, limits: Limits, environment: &Environment) -> Self {
        let mut inherited = Resources::default();
        for (variable, option) in VARIABLES {
            let value = environment.get(OsStr::new(variable));
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                let value = Value::from(value.to_string_lossy());
                inherited.sbatch.insert(option.into(), value);
            }
        }
        Self {
            profile,
            limits,
            inherited,
        }
    }

    pub fn request(&self, stage: &Resources, demand: &Demand) -> Request {
        let mut wishes = Wishes::default();
        for layer in [&self.inherited, &self.profile.resources, stage] {
            wishes.add(layer);
        }
        if !wishes.names_gpus() {
            if demand.is_on_device {
                wishes.set("gres", "gpu:1");
            } else {
                wishes.options.remove(PER_GPU);
                wishes.options.remove("cpus-per-gpu");
            }
        }

        let partition = self.limits.partition(wishes.option("partition"));
        let most_memory = self.profile.max_memory.as_ref().and_then(bytes);
        let most_megabytes = most_memory.map(|most| most >> 20);
        let most_megabytes = most_megabytes.or(partition.most_megabytes());
        let most_time = self.profile.max_time.as_ref().and_then(seconds);
        let most_minutes = whole_minutes(most_time.unwrap_or(partition.most_seconds()));

        let given_megabytes = wishes.megabytes.or(wishes.megabytes_of_all_parts());
        let megabytes = given_megabytes.unwrap_or(demand.estimate.megabytes);
        let megabytes = megabytes.max(demand.floor.megabytes);
        let minutes = wishes.minutes.unwrap_or(demand.estimate.minutes);
        let minutes = minutes.max(demand.floor.minutes);
        let amounts = Amounts {
            megabytes: megabytes.min(most_megabytes.unwrap_or(u64::MAX)),
            minutes: minutes.min(most_minutes),
        };
        let shortfall = if wishes.minutes > Some(amounts.minutes) {
            Some(format!(
                "{most_minutes} minutes, the limit of its partition or of `max_time`"
            ))
        } else if given_megabytes > Some(amounts.megabytes) {
            let most = amounts.megabytes;
            Some(format!(
                "{most} MB, the limit of its partition or of `max_memory`"
            ))
        } else {
            None
        };

        let cpus = wishes.cpus.unwrap_or(1);
        wishes.set_memory(amounts.megabytes, partition.most_megabytes().is_some());
        wishes.set("time", amounts.minutes);
        // Slurm takes only one of these two.
        if !wishes.options.contains_key("cpus-per-gpu") {
            wishes.set("cpus-per-task", cpus);
        }
        Request {
            amounts,
            cpus,
            options: wishes.arguments(),
            shortfall,
        }
    }
}

/// An infinite time gives the largest number.
fn whole_minutes(seconds: f64) -> u64 {
    (seconds / 60.0).ceil() as u64
}

/// A size as Slurm reads it: megabytes, unless a unit follows.
fn slurm_megabytes(size: &str) -> Option<u64> {
    let unit = size.trim_start_matches(|it: char| it.is_ascii_digit());
    let number: u64 = size.strip_suffix(unit)?.parse().ok()?;
    let megabytes = match unit.to_lowercase().as_str() {
        "k" | "kb" => number.div_ceil(1 << 10),
        "" | "m" | "mb" => number,
        "g" | "gb" => number.checked_mul(1 << 10)?,
        "t" | "tb" => number.checked_mul(1 << 20)?,
        _ => return None,
    };
    // Slurm takes 0 for all that a node has.
    (megabytes > 0).then_some(megabytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: &str =
        "short*|30:00|8000\nlong|2-00:00:00|4000\nlong|2-00:00:00|16000\nbare|infinite|1";

    /// The options for a task that is estimated at 300 MB and 60 minutes.
    fn options(variable: (&str, &str), profile: &str, stage: &str, floor_megabytes: u64) -> String {
        let profile: Profile = serde_json::from_str(profile).unwrap();
        let environment = [(variable.0.into(), variable.1.into())].into();
        let site = Site::new(&profile, Limits::parse("", NODES), &environment);
        let demand = Demand {
            estimate: Amounts {
                megabytes: 300,
                minutes: 60,
            },
            floor: Amounts {
                megabytes: floor_megabytes,
                minutes: 0,
            },
            is_on_device: false,
        };
        let request = site.request(&serde_json::from_str(stage).unwrap(), &demand);
        request.options.join(" ")
    }

    const NONE: (&str, &str) = ("HOME", "/");

    #[test]
    fn limits_are_those_of_the_partition_that_the_job_goes_to() {
        let big = r#"{"time": "12h", "memory": 10}"#;
        let long = "--cpus-per-task=1 --mem=10240M --partition=long --time=720";
        assert_eq!(
            options(NONE, "{}", big, 0),
            "--cpus-per-task=1 --mem=8000M --time=30"
        );
        assert_eq!(options(("SBATCH_PARTITION", "long"), "{}", big, 0), long);
        let profile = r#"{"partition": "long"}"#;
        assert_eq!(
            options(("SBATCH_PARTITION", "short"), profile, big, 0),
            long
        );
        assert_eq!(
            options(NONE, profile, r#"{"sbatch": {"partition": "short"}}"#, 0),
            "--cpus-per-task=1 --mem=300M --partition=short --time=30"
        );
        assert_eq!(
            options(
                NONE,
                r#"{"partition": "short,long"}"#,
                r#"{"time": "3d"}"#,
                0
            ),
            "--cpus-per-task=1 --mem=300M --partition=short,long --time=2880"
        );
    }

    #[test]
    fn memory_is_asked_for_in_one_form_and_only_where_slurm_knows_it() {
        assert_eq!(
            options(NONE, r#"{"partition": "bare"}"#, r#"{"memory": 2}"#, 0),
            "--cpus-per-task=1 --partition=bare --time=60"
        );
        let per_cpu = r#"{"cpus": 2, "sbatch": {"mem-per-cpu": "1G"}}"#;
        for (stage, floor, expected) in [
            ("{}", 0, "--mem-per-cpu=1G"),
            ("{}", 4096, "--mem-per-cpu=2048M"),
            (r#"{"memory": "500M"}"#, 0, "--mem-per-cpu=250M"),
            (r#"{"sbatch": {"mem-per-cpu": false}}"#, 0, "--mem=300M"),
        ] {
            let expected = format!("--cpus-per-task=2 {expected} --time=30");
            assert_eq!(options(NONE, per_cpu, stage, floor), expected);
        }
        assert_eq!(
            options(("SBATCH_MEM_PER_CPU", "700"), "{}", "{}", 0),
            "--cpus-per-task=1 --mem-per-cpu=700 --time=30"
        );
        let per_gpu = r#"{"sbatch": {"mem-per-gpu": "2G", "cpus-per-gpu": 4}}"#;
        assert_eq!(
            options(NONE, per_gpu, r#"{"sbatch": {"gpus": 1}}"#, 0),
            "--cpus-per-gpu=4 --gpus=1 --mem-per-gpu=2G --time=30"
        );
        assert_eq!(
            options(NONE, per_gpu, "{}", 0),
            "--cpus-per-task=1 --mem=300M --time=30"
        );
    }
}
