//! Chooses which ready job starts next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::digest::Digest;
use crate::kind::Cost;

/// Milliseconds to the end, shared data (so that equal jobs on one dataset are neighbours), and order of arrival.
type Place = (Reverse<u64>, Option<Digest>, usize);

/// Jobs with the longest way to go come first, as far as memory allows.
pub(super) struct Queue<T> {
    ready: BTreeMap<Place, (Cost, T)>,
    pushed: usize,
    memory_limit: u64,
    memory_used: u64,
    running: usize,
    /// How many running jobs use each piece of shared data.
    sharers: HashMap<Digest, usize>,
}

impl<T> Queue<T> {
    pub fn new(memory_limit: u64) -> Self {
        Self { ready: BTreeMap::new(), pushed: 0, memory_limit, memory_used: 0, running: 0, sharers: HashMap::new() }
    }

    /// `seconds_to_end` is the job's own time plus that of the longest chain that waits for it.
    pub fn push(&mut self, seconds_to_end: f64, cost: Cost, job: T) {
        self.pushed += 1;
        let shared = cost.shared.map(|(digest, _)| digest);
        self.ready.insert((Reverse((seconds_to_end * 1e3) as u64), shared, self.pushed), (cost, job));
    }

    pub fn is_shared(&self, digest: Digest) -> bool {
        self.sharers.contains_key(&digest)
    }

    /// What a job adds to those that are running.
    fn memory_of(&self, cost: &Cost) -> u64 {
        cost.memory + cost.shared.filter(|(digest, _)| !self.is_shared(*digest)).map_or(0, |(_, size)| size)
    }

    /// A job that is too large for the limit runs alone.
    pub fn start(&mut self) -> Option<(Cost, T)> {
        let fits = |cost: &Cost| self.running == 0 || self.memory_used + self.memory_of(cost) <= self.memory_limit;
        let place = *self.ready.iter().find(|(_, (cost, _))| fits(cost))?.0;
        let (cost, job) = self.ready.remove(&place)?;
        self.memory_used += self.memory_of(&cost);
        self.running += 1;
        if let Some((digest, _)) = cost.shared {
            *self.sharers.entry(digest).or_default() += 1;
        }
        Some((cost, job))
    }

    pub fn finish(&mut self, cost: &Cost) {
        if let Some((digest, _)) = cost.shared {
            self.sharers.entry(digest).and_modify(|count| *count -= 1);
            self.sharers.retain(|_, count| *count > 0);
        }
        self.memory_used = self.memory_used.saturating_sub(self.memory_of(cost));
        self.running -= 1;
    }
}
