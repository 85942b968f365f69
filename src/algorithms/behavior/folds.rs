//! The groups of rows that are held out together.

use std::ops::Range;

use crate::domain::Logs;

const FEWEST_GROUPS: usize = 20;

/// The episodes, or if they are few, as many equal runs of rows as it takes.
pub fn groups(logs: &Logs) -> Vec<Range<usize>> {
    let mut groups = Vec::new();
    let mut first = 0;
    for episode in logs.episode.chunk_by(|first, second| first == second) {
        groups.push(first..first + episode.len());
        first += episode.len();
    }
    if groups.len() >= FEWEST_GROUPS {
        return groups;
    }
    let edge = |group: usize| group * logs.rows() / FEWEST_GROUPS;
    (0..FEWEST_GROUPS)
        .map(|group| edge(group)..edge(group + 1))
        .collect()
}
