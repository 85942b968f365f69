//! Packs ready jobs into tasks, and tasks into arrays.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::request::{Amounts, Demand, Request, Site};
use crate::digest::Digest;
use crate::engine::order::{Assignment, Order};
use crate::engine::pace::Pace;
use crate::engine::queue::LARGEST_DEVICE_GROUP;
use crate::store::Key;

const MOST_IN_A_TASK: usize = 250;
/// How long cheap jobs wait for more of their sort, while other work is under way.
const LINGER: Duration = Duration::from_secs(300);
/// A stage with more tasks than this first sends a few, to learn whether they are cheap.
const MANY_TASKS: usize = 64;
const PILOTS: usize = 4;
const PILOT_PATIENCE: Duration = Duration::from_secs(60);
/// What the driver and cuBLAS may take of the host.
const CUDA_MEMORY: u64 = 3 << 30;
/// A stack on a GPU is expected to take as long as one member on a core, and again as long for this many members.
const MEMBERS_PER_CORE: f64 = 8.0;

/// A job that has not ended yet.
pub struct Open {
    pub assignment: Assignment,
    pub since: Instant,
    /// The attempts that counted against it.
    pub setbacks: usize,
    /// What the next attempt asks for at least.
    pub floor: Amounts,
    /// Of its checkpoint, when it was last sent.
    pub progress: f64,
}

impl Open {
    pub fn new(assignment: Assignment) -> Self {
        Self {
            assignment,
            since: Instant::now(),
            setbacks: 0,
            floor: Amounts::default(),
            progress: 0.0,
        }
    }

    pub fn order(&self) -> &Order {
        &self.assignment.order
    }

    fn stage(&self) -> &str {
        &self.order().made.stage
    }

    /// For a job on a GPU, the group of those that it can be stacked with.
    fn stack(&self) -> Option<Digest> {
        let together = self.order().together?;
        together.device_memory.map(|_| together.group)
    }
}

/// Tasks of one stage that ask for the same.
pub struct Array {
    pub stage: String,
    pub request: Request,
    pub tasks: Vec<Vec<Key>>,
    /// The longest way that any of its jobs has to go, in seconds.
    urgency: f64,
}

pub struct Packer<'a> {
    pub site: Site<'a>,
    /// By stage.
    paces: HashMap<String, Pace>,
    first_sent: HashMap<String, Instant>,
}

/// Up to a power of two, or one and a half times one, so that similar tasks share an array.
fn rounded(amount: f64) -> u64 {
    let power = (amount.ceil() as u64).next_power_of_two();
    let between = power / 4 * 3;
    if amount <= between as f64 {
        between
    } else {
        power
    }
}

/// Jobs of a task run one after another, unless they are stacked on a GPU.
fn expected_bytes(task: &[&Open]) -> u64 {
    let costs = task.iter().map(|job| job.order().cost);
    let own = costs.clone().map(|cost| cost.memory);
    let shared: HashMap<_, _> = costs.filter_map(|cost| cost.shared).collect();
    if task[0].stack().is_some() {
        CUDA_MEMORY + own.sum::<u64>() + shared.into_values().sum::<u64>()
    } else {
        own.max().unwrap_or(0) + shared.into_values().max().unwrap_or(0)
    }
}

impl<'a> Packer<'a> {
    pub fn new(site: Site<'a>) -> Self {
        Self {
            site,
            paces: HashMap::new(),
            first_sent: HashMap::new(),
        }
    }

    /// Returns whether these were the stage's first tasks.
    pub fn note_sent(&mut self, stage: &str) -> bool {
        let is_first = !self.first_sent.contains_key(stage);
        if is_first {
            self.first_sent.insert(stage.into(), Instant::now());
        }
        is_first
    }

    pub fn note_time(&mut self, job: &Open, taken: f64, expected: f64) {
        let pace = self.paces.entry(job.stage().into()).or_default();
        pace.add(taken, expected);
    }

    /// How many times as long as expected the stage's jobs have taken.
    fn measured_ratio(&self, job: &Open) -> Option<f64> {
        self.paces.get(job.stage())?.ratio()
    }

    fn seconds(&self, job: &Open) -> f64 {
        job.order().cost.seconds * self.measured_ratio(job).unwrap_or(1.0)
    }

    fn expected_seconds(&self, task: &[&Open]) -> f64 {
        let seconds = task.iter().map(|job| self.seconds(job));
        // A stack's measured time is shared out among its members, while the estimate is for one alone on a core.
        if task[0].stack().is_some() && self.measured_ratio(task[0]).is_none() {
            seconds.fold(0.0, f64::max) * (1.0 + task.len() as f64 / MEMBERS_PER_CORE)
        } else {
            seconds.sum()
        }
    }

    /// The jobs are of one stage, and have one floor.
    pub fn request(&self, task: &[&Open]) -> Request {
        let megabytes = (expected_bytes(task) >> 20) as f64;
        let minutes = self.expected_seconds(task) / 60.0;
        let demand = Demand {
            estimate: Amounts {
                megabytes: rounded(1.5 * megabytes + 200.0),
                minutes: rounded(3.0 * minutes + 5.0),
            },
            floor: task[0].floor,
            is_on_device: task[0].stack().is_some(),
        };
        self.site.request(&task[0].assignment.resources, &demand)
    }

    /// The arrays that are worth sending now, the most urgent first.
    pub fn pack(&self, mut waiting: Vec<&Open>, is_busy: bool) -> Vec<Array> {
        waiting.sort_by_key(|&job| {
            let group = job.order().together.map(|together| together.group);
            let data = job.order().cost.shared.map(|(digest, _)| digest);
            (job.stage(), job.floor, group, data, job.since)
        });
        let mut arrays = BTreeMap::new();
        for alike in waiting.chunk_by(|a, b| a.stage() == b.stage() && a.floor == b.floor) {
            let stage = alike[0].stage();
            for task in self.tasks(alike, is_busy) {
                let request = self.request(task);
                let array = arrays.entry((stage, request.clone())).or_insert(Array {
                    stage: stage.into(),
                    request,
                    tasks: Vec::new(),
                    urgency: 0.0,
                });
                array
                    .tasks
                    .push(task.iter().map(|job| job.order().key).collect());
                for job in task {
                    array.urgency = array.urgency.max(job.assignment.seconds_to_end);
                }
            }
        }
        let mut arrays: Vec<_> = arrays.into_values().collect();
        arrays.sort_by(|a, b| b.urgency.total_cmp(&a.urgency));
        arrays
    }

    fn tasks<'j>(&self, jobs: &'j [&'j Open], is_busy: bool) -> Vec<&'j [&'j Open]> {
        let mut tasks = Vec::new();
        let mut rest = jobs;
        while let Some(size) = self.size_of_full_task(rest) {
            tasks.push(&rest[..size]);
            rest = &rest[size..];
        }
        if !rest.is_empty() && (!is_busy || rest.iter().any(|job| self.is_urgent(job))) {
            tasks.push(rest);
        }
        let is_unmeasured = self.measured_ratio(jobs[0]).is_none();
        if tasks.len() > MANY_TASKS && is_unmeasured && self.site.profile.batch_seconds > 0.0 {
            match self.first_sent.get(jobs[0].stage()) {
                None => tasks.truncate(PILOTS),
                Some(sent) if is_busy && sent.elapsed() < PILOT_PATIENCE => tasks.clear(),
                Some(_) => {}
            }
        }
        tasks
    }

    /// How many of the first jobs fill a task, if they do.
    fn size_of_full_task(&self, jobs: &[&Open]) -> Option<usize> {
        let mut seconds = 0.0;
        for (index, job) in jobs.iter().enumerate() {
            seconds += self.seconds(job);
            let size = index + 1;
            let next = jobs.get(size);
            let is_full = if job.stack().is_some() {
                size == LARGEST_DEVICE_GROUP
            } else {
                let with_next = seconds + next.map_or(0.0, |next| self.seconds(next));
                size == MOST_IN_A_TASK || with_next > self.site.profile.batch_seconds
            };
            if is_full || next.is_some_and(|next| next.stack() != job.stack()) {
                return Some(size);
            }
        }
        None
    }

    /// It has waited long enough for others to share its task, or long work is waiting for it.
    fn is_urgent(&self, job: &Open) -> bool {
        let is_awaited = job.assignment.seconds_to_end > self.site.profile.batch_seconds;
        job.since.elapsed() > LINGER || is_awaited && job.stack().is_none()
    }
}
