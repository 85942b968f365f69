//! Packs ready jobs into tasks, and works out what each task asks for.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Profile;
use super::commands::Limits;
use crate::engine::order::Assignment;
use crate::engine::queue::LARGEST_DEVICE_GROUP;
use crate::manifest::label_text;
use crate::manifest::resources::{bytes, seconds};
use crate::store::Key;

const MOST_IN_A_TASK: usize = 250;
/// How long cheap jobs wait for more of their sort, while other work is under way.
const LINGER: Duration = Duration::from_secs(300);
/// A stage with more tasks than this first sends a few, to learn whether they are cheap.
const MANY_TASKS: usize = 64;
/// What the driver and cuBLAS may take of the host.
const CUDA_MEMORY: u64 = 3 << 30;
const PILOTS: usize = 4;
const PILOT_PATIENCE: Duration = Duration::from_secs(60);

/// A job that has not ended yet.
pub struct Open {
    pub assignment: Assignment,
    pub since: Instant,
    /// The attempts that counted against it.
    pub setbacks: usize,
    /// What the next attempt asks for at least.
    pub floor: (u64, u64),
    /// Of its checkpoint, when it was last sent.
    pub progress: f64,
}

/// All tasks of an array ask for the same.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub stage: String,
    pub megabytes: u64,
    pub minutes: u64,
    pub cpus: usize,
    others: BTreeMap<String, Option<String>>,
}

impl Request {
    pub fn options(&self) -> impl Iterator<Item = String> {
        let own = [
            format!("--mem={}M", self.megabytes),
            format!("--time={}", self.minutes),
            format!("--cpus-per-task={}", self.cpus),
        ];
        own.into_iter()
            .chain(self.others.iter().map(|(name, value)| {
                value
                    .as_ref()
                    .map_or(format!("--{name}"), |it| format!("--{name}={it}"))
            }))
    }
}

/// What is known of how long a stage's jobs take.
#[derive(Default)]
pub struct Pace {
    pub seconds: f64,
    pub expected_seconds: f64,
    pub first_sent: Option<Instant>,
}

pub struct Packer<'a> {
    pub profile: &'a Profile,
    pub limits: Limits,
    pub paces: HashMap<String, Pace>,
}

/// Up to a power of two, or one and a half times one, so that similar tasks share an array.
fn rounded(amount: f64) -> u64 {
    let power = (amount.ceil() as u64).next_power_of_two();
    if amount <= (power / 4 * 3) as f64 {
        power / 4 * 3
    } else {
        power
    }
}

impl Packer<'_> {
    fn seconds(&self, job: &Open) -> f64 {
        let pace = self
            .paces
            .get(&job.assignment.order.made.stage)
            .filter(|pace| pace.expected_seconds > 0.0);
        job.assignment.order.cost.seconds
            * pace.map_or(1.0, |pace| pace.seconds / pace.expected_seconds)
    }

    fn is_on_device(job: &Open) -> bool {
        job.assignment
            .order
            .together
            .is_some_and(|together| together.device_memory.is_some())
    }

    pub fn request(&self, task: &[&Open]) -> Request {
        let (own, site) = (&task[0].assignment.resources, &self.profile.resources);
        let named = [
            (
                "partition",
                own.partition.as_ref().or(site.partition.as_ref()),
            ),
            ("account", own.account.as_ref().or(site.account.as_ref())),
        ];
        let named = named
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), Value::from(value?.as_str()))));
        let mut others: BTreeMap<_, _> = site
            .sbatch
            .clone()
            .into_iter()
            .chain(own.sbatch.clone())
            .chain(named)
            .collect();
        let is_on_device = Self::is_on_device(task[0]);
        if is_on_device
            && !others
                .keys()
                .any(|name| name == "gres" || name.starts_with("gpus"))
        {
            others.insert("gres".into(), "gpu:1".into());
        }
        others.retain(|_, value| *value != false);

        // Jobs of a task run one after another, unless they are stacked on a GPU.
        let costs = || task.iter().map(|job| job.assignment.order.cost);
        let shared: HashMap<_, _> = costs().filter_map(|cost| cost.shared).collect();
        let sizes = |sizes: Vec<u64>| {
            if is_on_device {
                sizes.iter().sum()
            } else {
                sizes.into_iter().max().unwrap_or(0)
            }
        };
        let estimate = sizes(costs().map(|cost| cost.memory).collect())
            + sizes(shared.into_values().collect())
            + u64::from(is_on_device) * CUDA_MEMORY;
        let given = own.memory.as_ref().or(site.memory.as_ref()).and_then(bytes);
        let megabytes = given.map_or(rounded(1.5 * (estimate >> 20) as f64 + 200.0), |given| {
            given.div_ceil(1 << 20)
        });
        let work = task.iter().map(|job| self.seconds(job));
        // A stack's measured time is shared out among its members, while the estimate is for one alone on a core.
        let is_measured = self
            .paces
            .get(&task[0].assignment.order.made.stage)
            .is_some_and(|it| it.expected_seconds > 0.0);
        let work = if is_on_device && !is_measured {
            work.fold(0.0, f64::max) * (1.0 + task.len() as f64 / 8.0)
        } else {
            work.sum()
        };
        let given = own.time.as_ref().or(site.time.as_ref()).and_then(seconds);
        let minutes = given.map_or(rounded(5.0 + work / 20.0), |given| {
            (given / 60.0).ceil() as u64
        });

        let partition = others.get("partition").map_or(String::new(), label_text);
        let (time_limit, node_memory) = self
            .limits
            .partitions
            .get(&partition)
            .copied()
            .unwrap_or_default();
        let most_memory = self
            .profile
            .max_memory
            .as_ref()
            .and_then(bytes)
            .or((node_memory >= 64 << 20).then_some(node_memory));
        let most_time = self
            .profile
            .max_time
            .as_ref()
            .and_then(seconds)
            .or(time_limit);
        Request {
            stage: task[0].assignment.order.made.stage.clone(),
            megabytes: task
                .iter()
                .map(|job| job.floor.0)
                .fold(megabytes, u64::max)
                .min(most_memory.map_or(u64::MAX, |most| most >> 20)),
            minutes: task
                .iter()
                .map(|job| job.floor.1)
                .fold(minutes, u64::max)
                .min(most_time.map_or(u64::MAX, |most| (most / 60.0).ceil() as u64)),
            cpus: own.cpus.or(site.cpus).unwrap_or(1),
            others: others
                .into_iter()
                .map(|(name, value)| (name, (value != true).then(|| label_text(&value))))
                .collect(),
        }
    }

    /// The tasks that are worth sending now, by what they ask for. The most urgent come first.
    pub fn pack(&self, mut waiting: Vec<&Open>, is_busy: bool) -> Vec<(Request, Vec<Vec<Key>>)> {
        let sort = |job: &&Open| {
            let order = &job.assignment.order;
            (
                order.made.stage.clone(),
                job.floor,
                order.together.map(|it| it.group),
                order.cost.shared.map(|it| it.0),
                job.since,
            )
        };
        waiting.sort_by_cached_key(sort);
        let mut arrays: BTreeMap<Request, (f64, Vec<Vec<Key>>)> = BTreeMap::new();
        let are_alike = |a: &&Open, b: &&Open| {
            (&a.assignment.order.made.stage, a.floor) == (&b.assignment.order.made.stage, b.floor)
        };
        for alike in waiting.chunk_by(are_alike) {
            for task in self.tasks(alike, is_busy) {
                let (urgency, tasks) = arrays.entry(self.request(task)).or_default();
                *urgency = task
                    .iter()
                    .map(|job| job.assignment.seconds_to_end)
                    .fold(*urgency, f64::max);
                tasks.push(task.iter().map(|job| job.assignment.order.key).collect());
            }
        }
        let mut arrays: Vec<_> = arrays.into_iter().collect();
        arrays.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
        arrays
            .into_iter()
            .map(|(request, (_, tasks))| (request, tasks))
            .collect()
    }

    fn tasks<'j>(&self, jobs: &'j [&'j Open], is_busy: bool) -> Vec<&'j [&'j Open]> {
        let (mut tasks, mut start, mut work) = (Vec::new(), 0, 0.0);
        let group = |job: &Open| {
            job.assignment
                .order
                .together
                .filter(|_| Self::is_on_device(job))
                .map(|it| it.group)
        };
        for (index, job) in jobs.iter().enumerate() {
            work += self.seconds(job);
            let (size, next) = (index + 1 - start, jobs.get(index + 1));
            let is_full = match Self::is_on_device(job) {
                true => size == LARGEST_DEVICE_GROUP,
                false => {
                    size == MOST_IN_A_TASK
                        || work + next.map_or(0.0, |next| self.seconds(next))
                            > self.profile.batch_seconds
                }
            };
            if is_full || next.is_some_and(|next| group(next) != group(job)) {
                tasks.push(&jobs[start..=index]);
                (start, work) = (index + 1, 0.0);
            }
        }
        let rest = &jobs[start..];
        let is_urgent = |job: &&Open| {
            job.since.elapsed() > LINGER
                || !Self::is_on_device(job)
                    && job.assignment.seconds_to_end > self.profile.batch_seconds
        };
        tasks.extend(
            Some(rest).filter(|rest| !rest.is_empty() && (!is_busy || rest.iter().any(is_urgent))),
        );
        let pace = self.paces.get(&jobs[0].assignment.order.made.stage);
        if tasks.len() > MANY_TASKS
            && self.profile.batch_seconds > 0.0
            && pace.is_none_or(|pace| pace.expected_seconds == 0.0)
        {
            match pace.and_then(|pace| pace.first_sent) {
                None => tasks.truncate(PILOTS),
                Some(sent) if is_busy && sent.elapsed() < PILOT_PATIENCE => tasks.clear(),
                Some(_) => {}
            }
        }
        tasks
    }
}
