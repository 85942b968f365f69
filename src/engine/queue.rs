//! Chooses which ready jobs start next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use crate::digest::Digest;
use crate::kind::{Cost, Together};

/// On a CPU a larger group is no faster, and all its results come later.
const LARGEST_GROUP: usize = 16;
pub(super) const LARGEST_DEVICE_GROUP: usize = 128;

/// Milliseconds to the end, shared data (so that equal jobs on one dataset are neighbours), and order of arrival.
type Place = (Reverse<u64>, Option<Digest>, usize);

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
        let (ready, sharers) = Default::default();
        Self {
            ready,
            pushed: 0,
            memory_limit,
            device_memory_limit,
            memory_used: 0,
            running: 0,
            on_device: 0,
            feeders: 0,
            sharers,
        }
    }

    pub fn push(&mut self, seconds_to_end: f64, needs: Needs, job: T) {
        self.pushed += 1;
        self.feeders += usize::from(needs.feeds_a_group);
        let shared = needs.cost.shared.map(|(digest, _)| digest);
        self.ready.insert(
            (Reverse((seconds_to_end * 1e3) as u64), shared, self.pushed),
            (needs, job),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    pub fn is_shared(&self, digest: Digest) -> bool {
        self.sharers.contains_key(&digest)
    }

    /// What a job adds to those that are running.
    fn memory_of(&self, cost: &Cost) -> u64 {
        cost.memory
            + cost
                .shared
                .filter(|(digest, _)| !self.is_shared(*digest))
                .map_or(0, |(_, size)| size)
    }

    /// A job that is too large for the limit runs alone.
    fn fits(&self, needs: &Needs) -> bool {
        self.running == 0 || self.memory_used + self.memory_of(&needs.cost) <= self.memory_limit
    }

    /// The next job, with those that are to run together with it. `idle` counts the threads that want work.
    pub fn start(&mut self, idle: usize) -> Vec<T> {
        let may_start = |needs: &Needs| {
            let must_wait = needs.together.is_some() && self.feeders > 0
                || needs.device_memory().is_some() && self.on_device > 0;
            !must_wait && self.fits(needs)
        };
        let Some((&first, &(needs, _))) =
            self.ready.iter().find(|(_, (needs, _))| may_start(needs))
        else {
            return Vec::new();
        };
        let Some(together) = needs.together else {
            return self.take(first).into_iter().collect();
        };
        let is_fellow = |needs: &Needs| {
            needs
                .together
                .is_some_and(|own| own.group == together.group)
        };
        let mut fellows: Vec<_> = self
            .ready
            .iter()
            .filter(|(_, (needs, _))| is_fellow(needs))
            .map(|(place, (needs, _))| (*place, *needs))
            .collect();
        fellows.sort_by_key(|(place, _)| (*place != first, place.1 != first.1, place.1));
        let size = match together.device_memory {
            Some(_) => fellows
                .len()
                .div_ceil(fellows.len().div_ceil(LARGEST_DEVICE_GROUP)),
            None => fellows.len().div_ceil(idle).min(LARGEST_GROUP),
        };
        let (mut group, mut on_device, mut device_memory) = (Vec::new(), HashSet::new(), 0);
        for (place, needs) in fellows.into_iter().take(size) {
            if let Some(own) = needs.device_memory() {
                device_memory += own
                    + needs
                        .cost
                        .shared
                        .filter(|(digest, _)| on_device.insert(*digest))
                        .map_or(0, |(_, size)| size);
            }
            if !group.is_empty() && (!self.fits(&needs) || device_memory > self.device_memory_limit)
            {
                break;
            }
            group.extend(self.take(place));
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
    fn queue_of(datasets: &[u8], device_memory_limit: u64) -> (Queue<Needs>, Needs) {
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
        (
            queue,
            Needs {
                cost: Cost::default(),
                together: None,
                feeds_a_group: true,
            },
        )
    }

    #[test]
    fn one_group_at_a_time_fills_the_device() {
        let (mut queue, _) = queue_of(&[0, 1, 2, 0, 1, 2, 0, 1, 2], 255);
        let first = queue.start(8);
        assert_eq!((first.len(), queue.start(8).len()), (5, 0));
        first.iter().for_each(|needs| queue.finish(needs));
        assert_eq!(queue.start(8).len(), 4);
    }

    #[test]
    fn a_group_waits_for_the_data_of_further_members() {
        let (mut queue, feeder) = queue_of(&[0, 0], 1000);
        queue.push(0.0, feeder, feeder);
        assert!(queue.start(2)[0].feeds_a_group && queue.start(1).is_empty());
        queue.finish(&feeder);
        assert_eq!(queue.start(2).len(), 2);
    }
}
