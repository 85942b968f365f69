//! Puts shuffled rows back into episodes, by joining each `next_obs` to a row with that observation.

use std::collections::{HashMap, HashSet, VecDeque};

use super::arrangement::{Arrangement, episode_key};
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::log::Log;
use crate::formats::import::dataset::measures::{fingerprint, mix};

/// `None` if too many rows are missing to tell the episodes' first rows from those after a gap.
pub fn relink(log: &Log) -> Option<Arrangement> {
    let links = Links::of(log);
    let mut waiting: HashMap<u64, VecDeque<usize>> = HashMap::new();
    for row in 0..log.rows() {
        waiting.entry(links.own[row]).or_default().push_back(row);
    }
    // A chain begins wherever more rows have an observation than lead to it.
    let mut arrivals: HashMap<u64, usize> = HashMap::new();
    for row in (0..log.rows()).filter(|&row| !log.is_flagged(row)) {
        *arrivals.entry(links.next[row]).or_default() += 1;
    }
    let mut heads = Vec::new();
    for key in &links.own {
        let rows = waiting.get_mut(key)?;
        if rows.len() > arrivals.get(key).copied().unwrap_or(0) {
            heads.extend(rows.pop_front());
        }
    }
    let mut chains = Vec::new();
    for head in heads {
        let mut chain = vec![head];
        let mut row = head;
        while !log.is_flagged(row)
            && let Some(next) = waiting
                .get_mut(&links.next[row])
                .and_then(VecDeque::pop_front)
        {
            chain.push(next);
            row = next;
        }
        chains.push(chain);
    }
    let linked: usize = chains.iter().map(Vec::len).sum();
    if linked < log.rows() || !are_whole(log, &chains) {
        return None;
    }
    let mut arrangement = Arrangement::default();
    for chain in chains {
        arrangement
            .opens_group
            .extend((0..chain.len()).map(|index| index == 0));
        arrangement.rows.extend(chain);
    }
    Some(arrangement)
}

/// A row can follow another if its `own` key is the other's `next`.
struct Links {
    own: Vec<u64>,
    next: Vec<u64>,
}

impl Links {
    fn of(log: &Log) -> Self {
        let mut steps = log
            .column(Field::Step)
            .map_or(Vec::new(), |steps| steps.values.clone());
        steps.sort_by(f64::total_cmp);
        steps.dedup();
        let mut links = Self {
            own: Vec::new(),
            next: Vec::new(),
        };
        for row in 0..log.rows() {
            let step = log.number(Field::Step, row).unwrap_or_default();
            let position = steps.partition_point(|&other| other < step) as u64;
            let next_position = position + u64::from(log.has(Field::Step));
            let key = |obs, position| mix(mix(fingerprint(obs), position), episode_key(log, row));
            links.own.push(key(log.obs(row), position));
            links.next.push(key(log.next_obs(row), next_position));
        }
        links
    }
}

/// A missing row leaves a chain that stops for no reason, and another that only seems to begin an episode.
fn are_whole(log: &Log, chains: &[Vec<usize>]) -> bool {
    let longest = chains.iter().map(Vec::len).max().unwrap_or(0);
    if longest < 2 {
        return false;
    }
    if log.has(Field::Step) {
        return true;
    }
    let is_unexplained =
        |chain: &&Vec<usize>| chain.len() < longest && !log.is_flagged(chain[chain.len() - 1]);
    let mut unexplained = chains.iter().filter(is_unexplained).count();
    if log.has(Field::Episode) {
        let episodes: HashSet<_> = chains
            .iter()
            .map(|chain| episode_key(log, chain[0]))
            .collect();
        unexplained = unexplained.min(chains.len() - episodes.len());
    }
    // Logging may stop in the middle of an episode.
    unexplained <= 1 + chains.len() / 50 && unexplained < chains.len().div_ceil(2)
}
