//! Chooses which ready jobs start next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use crate::digest::Digest;
use crate::kind::{Cost, Together};

/// On a CPU a larger group is no faster, and all its results come later.
const LARGEST_GROUP: usize = 16;
pub(super) const LARGEST_DEVICE_GROUP: usize = 128;

/// A job's place in the queue. The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    milliseconds_to_end: Reverse<u64>,
    /// So that equal jobs on one dataset are neighbours.
    shared: Option<Digest>,
    arrival: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub cost: Cost,
    pub together: Option<Together>,
    /// Groups wait while such a job is unfinished, so that they start at their full size.
    pub feeds_a_group: bool,
}

impl Needs {
    fn device_memory(&self) -> Option<u64> {
        self.together?.device_memory
    }
}

/// Jobs with the longest way to go come first, as far as memory allows.
pub(super) struct Queue<T> {
    ready: BTreeMap<Place, (Needs, T)>,
    pushed: usize,
    memory_limit: u64,
    device_memory_limit: u64,
    memory_used: u64,
    running: usize,
    on_device: usize,
    feeders: usize,
    /// How many running jobs use each piece of shared data.
    sharers: HashMap<Digest, usize>,
}

impl<T> Queue<T> {
    pub fn new(memory_limit: u64, device_memory_limit: u64) -> Self {
        Self {
            ready: BTreeMap::new(),
            pushed: 0,
            memory_limit,
            device_memory_limit,
            memory_used: 0,
            running: 0,
            on_device: 0,
            feeders: 0,
            sharers: HashMap::new(),
        }
    }

    pub fn push(&mut self, seconds_to_end: f64, needs: Needs, job: T) {
        self.pushed += 1;
        self.feeders += usize::from(needs.feeds_a_group);
        let place = Place {
            milliseconds_to_end: Reverse((seconds_to_end * 1e3) as u64),
            shared: needs.cost.shared.map(|(digest, _)| digest),
            arrival: self.pushed,
        };
        self.ready.insert(place, (needs, job));
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    pub fn is_shared(&self, digest: Digest) -> bool {
        self.sharers.contains_key(&digest)
    }

    /// What a job adds to those that are running.
    fn memory_of(&self, cost: &Cost) -> u64 {
        match cost.shared {
            Some((digest, size)) if !self.is_shared(digest) => cost.memory + size,
            _ => cost.memory,
        }
    }

    /// A job that is too large for the limit runs alone.
    fn fits(&self, needs: &Needs) -> bool {
        self.running == 0 || self.memory_used + self.memory_of(&needs.cost) <= self.memory_limit
    }

    fn may_start(&self, needs: &Needs) -> bool {
        let waits_for_feeders = needs.together.is_some() && self.feeders > 0;
        let waits_for_device = needs.device_memory().is_some() && self.on_device > 0;
        !waits_for_feeders && !waits_for_device && self.fits(needs)
    }

    fn waiting(&self) -> impl Iterator<Item = (Place, Needs)> {
        self.ready
            .iter()
            .map(|(place, (needs, _))| (*place, *needs))
    }

    /// The next job, with those that are to run together with it. `idle` counts the threads that want work.
    pub fn start(&mut self, idle: usize) -> Vec<T> {
        let Some((first, needs)) = self.waiting().find(|(_, needs)| self.may_start(needs)) else {
            return Vec::new();
        };
        let Some(together) = needs.together else {
            return Vec::from_iter(self.take(first));
        };
        let is_fellow = |needs: &Needs| needs.together.is_some_and(|it| it.group == together.group);
        let mut fellows: Vec<_> = self.waiting().filter(|(_, it)| is_fellow(it)).collect();
        // The first job, then those on its data, then the others dataset by dataset.
        fellows.sort_by_key(|(it, _)| (*it != first, it.shared != first.shared, it.shared));
        let size = if together.device_memory.is_some() {
            let groups = fellows.len().div_ceil(LARGEST_DEVICE_GROUP);
            fellows.len().div_ceil(groups)
        } else {
            fellows.len().div_ceil(idle).min(LARGEST_GROUP)
        };
        self.take_what_fits(&fellows[..size])
    }

    /// At least the first.
    fn take_what_fits(&mut self, fellows: &[(Place, Needs)]) -> Vec<T> {
        let mut group = Vec::new();
        let mut data_on_device = HashSet::new();
        let mut device_memory = 0;
        for (place, needs) in fellows {
            if let Some(own) = needs.device_memory() {
                device_memory += own;
                if let Some((digest, size)) = needs.cost.shared
                    && data_on_device.insert(digest)
                {
                    device_memory += size;
                }
            }
            let fits = self.fits(needs) && device_memory <= self.device_memory_limit;
            if !fits && !group.is_empty() {
                break;
            }
            group.extend(self.take(*place));
        }
        group
    }

    fn take(&mut self, place: Place) -> Option<T> {
        let (needs, job) = self.ready.remove(&place)?;
        self.memory_used += self.memory_of(&needs.cost);
        self.running += 1;
        self.on_device += usize::from(needs.device_memory().is_some());
        if let Some((digest, _)) = needs.cost.shared {
            *self.sharers.entry(digest).or_default() += 1;
        }
        Some(job)
    }

    pub fn finish(&mut self, needs: &Needs) {
        if let Some((digest, _)) = needs.cost.shared {
            self.sharers.entry(digest).and_modify(|count| *count -= 1);
            self.sharers.retain(|_, count| *count > 0);
        }
        self.memory_used = self.memory_used.saturating_sub(self.memory_of(&needs.cost));
        self.running -= 1;
        self.on_device -= usize::from(needs.device_memory().is_some());
        self.feeders -= usize::from(needs.feeds_a_group);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each takes 10 bytes of the device, and each dataset 100.
    fn queue_of(datasets: &[u8], device_memory_limit: u64) -> Queue<Needs> {
        let mut queue = Queue::new(u64::MAX, device_memory_limit);
        let together = Some(Together {
            group: Digest::of(b""),
            device_memory: Some(10),
        });
        for &dataset in datasets {
            let needs = Needs {
                cost: Cost {
                    shared: Some((Digest::of(&[dataset]), 100)),
                    ..Cost::default()
                },
                together,
                feeds_a_group: false,
            };
            queue.push(1.0, needs, needs);
        }
        queue
    }

    #[test]
    fn one_group_at_a_time_fills_the_device() {
        let mut queue = queue_of(&[0, 1, 2, 0, 1, 2, 0, 1, 2], 255);
        let first = queue.start(8);
        assert_eq!((first.len(), queue.start(8).len()), (5, 0));
        for needs in &first {
            queue.finish(needs);
        }
        assert_eq!(queue.start(8).len(), 4);
    }

    #[test]
    fn a_group_waits_for_the_data_of_further_members() {
        let mut queue = queue_of(&[0, 0], 1000);
        let feeder = Needs {
            cost: Cost::default(),
            together: None,
            feeds_a_group: true,
        };
        queue.push(0.0, feeder, feeder);
        assert!(queue.start(2)[0].feeds_a_group && queue.start(1).is_empty());
        queue.finish(&feeder);
        assert_eq!(queue.start(2).len(), 2);
    }
}
