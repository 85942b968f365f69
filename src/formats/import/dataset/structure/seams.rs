//! The places where a row that seems to begin an episode has the observation that another row ended in.

use super::rows::{Entry, Structure};
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::hash_map::HashMap;
use crate::formats::import::dataset::log::Log;
use crate::formats::import::dataset::measures::{Ruler, fingerprint, sample};

#[derive(Clone, Copy)]
pub struct Seam {
    /// The last row of one run.
    pub end: usize,
    /// The first row of another.
    pub head: usize,
}

impl Seam {
    pub fn before(head: usize) -> Self {
        Self {
            end: head - 1,
            head,
        }
    }

    pub fn is_adjacent(self) -> bool {
        self.head == self.end + 1
    }
}

pub fn as_moves(seams: &[Seam]) -> Vec<(usize, usize)> {
    seams.iter().map(|seam| (seam.end, seam.head)).collect()
}

/// Each end of a run that the next row does not follow, with that row.
pub fn all(structure: &Structure) -> Vec<Seam> {
    let is_head = |row: usize| structure.is_data(row) && structure.entries[row] != Entry::Follows;
    let heads = (1..structure.rows()).filter(|&row| is_head(row) && structure.is_data(row - 1));
    heads.map(Seam::before).collect()
}

/// The seams at which `next_obs` is the head's observation. Where environments take turns, or a ring buffer has
/// wrapped around, the end may lie anywhere in the log.
pub fn continued(log: &Log, structure: &Structure) -> Vec<Seam> {
    if !log.has(Field::NextObs) {
        return Vec::new();
    }
    let heads: Vec<_> = structure
        .data_rows()
        .filter(|&row| structure.entries[row] != Entry::Follows)
        .collect();
    let ends: Vec<_> = structure.last_rows().collect();
    let head_counts = counts(heads.iter().map(|&head| log.obs(head)));
    let mut only_end = HashMap::default();
    for &end in &ends {
        let slot = only_end.entry(fingerprint(log.next_obs(end)));
        slot.and_modify(|only| *only = None).or_insert(Some(end));
    }
    let mut seams = Vec::new();
    let mut remote = Vec::new();
    for &head in &heads {
        let key = fingerprint(log.obs(head));
        if head > 0 && structure.is_data(head - 1) && log.leads_to(head - 1, head) {
            seams.push(Seam::before(head));
        } else if let Some(&Some(end)) = only_end.get(&key).filter(|_| head_counts[&key] == 1) {
            remote.extend((end != head).then_some(Seam { end, head }));
        }
    }
    let mut unique_heads = heads;
    unique_heads.retain(|&head| head_counts[&fingerprint(log.obs(head))] == 1);
    if !remote.is_empty() && are_no_chance(log, structure, remote.len(), &unique_heads, ends.len())
    {
        seams.append(&mut remote);
    }
    seams
}

/// Among many heads and ends, a few rounded observations are equal by chance.
fn are_no_chance(
    log: &Log,
    structure: &Structure,
    matches: usize,
    heads: &[usize],
    ends: usize,
) -> bool {
    let ordinary = sample(&structure.rows_with(Entry::Follows));
    if ordinary.len() < 2 {
        return false;
    }
    if 2 * matches >= heads.len() {
        return matches as f64 > 10.0 * ends as f64 * matches_by_chance(log, structure, heads);
    }

    let counts = counts(ordinary.iter().map(|&row| log.obs(row)));
    let equal_pairs: usize = counts.values().map(|count| count * (count - 1)).sum();
    let expected = (heads.len() * ends) as f64 * equal_pairs as f64 / ordinary.len().pow(2) as f64;
    matches as f64 > 100.0 * expected
}

/// How many of these rows would have the observation that an ordinary step leads to, if each met one at random.
pub fn matches_by_chance(log: &Log, structure: &Structure, heads: &[usize]) -> f64 {
    let head_counts = counts(heads.iter().map(|&head| log.obs(head)));
    let ordinary = structure.rows_with(Entry::Follows);
    let matches = ordinary
        .iter()
        .filter_map(|&row| head_counts.get(&fingerprint(log.obs(row))));
    matches.sum::<usize>() as f64 / ordinary.len().max(1) as f64
}

/// How many of these seams would be continued if their ends and heads were paired at random.
pub fn matches_if_shuffled(log: &Log, seams: &[Seam]) -> f64 {
    let head_counts = counts(seams.iter().map(|seam| log.obs(seam.head)));
    let mut matches = 0;
    for seam in seams {
        let key = fingerprint(log.next_obs(seam.end));
        let own = usize::from(key == fingerprint(log.obs(seam.head)));
        matches += head_counts.get(&key).copied().unwrap_or(0) - own;
    }
    matches as f64 / seams.len().saturating_sub(1).max(1) as f64
}

/// How often each observation occurs, by its fingerprint.
pub fn counts<'a>(observations: impl Iterator<Item = &'a [f64]>) -> HashMap<u64, usize> {
    let mut counts = HashMap::default();
    for obs in observations {
        *counts.entry(fingerprint(obs)).or_default() += 1;
    }
    counts
}

/// After a reset, a head is no nearer to its own end than the next head is.
pub fn are_heads_near_their_ends(log: &Log, ruler: &Ruler, seams: &[Seam]) -> bool {
    let mut wins = 0.0;
    let mut losses = 0.0;
    for pair in seams.windows(2) {
        let own = ruler.distance(log.obs(pair[0].end), log.obs(pair[0].head));
        let rival = ruler.distance(log.obs(pair[0].end), log.obs(pair[1].head));
        wins += f64::from(own < 0.999 * rival);
        losses += f64::from(own > 1.001 * rival);
    }
    let contests: f64 = wins + losses;
    losses == 0.0 && wins >= 8.0 || wins - losses > 3.5 * contests.sqrt()
}
