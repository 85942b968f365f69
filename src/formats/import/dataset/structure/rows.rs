//! What is known of each row: how it comes after the row before, and how it ends.

use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::log::Log;
use crate::formats::import::dataset::measures::{Ruler, is_one_step, usual_advance};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    /// It begins an episode.
    Start,
    /// It is the step after the row before.
    Follows,
    /// Rows are missing between the row before and this one.
    AfterGap,
    /// It is of another episode than the row before, but not known to begin it.
    Midway,
    /// It is no step, but it holds the observation that the row before led to.
    FinalObs,
    NotData,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// No flag is set.
    Open,
    Cut,
    Terminal,
}

/// Each list has an item for every row of the log.
pub struct Structure {
    pub entries: Vec<Entry>,
    pub exits: Vec<Exit>,
    /// The row's `next_obs` is the first observation of the next episode.
    pub has_reset_as_next_obs: Vec<bool>,
    /// The step within the episode, where that is known.
    pub steps: Vec<Option<usize>>,
    /// The row is the first of an episode's id, or of an environment.
    pub opens_group: Vec<bool>,
    /// How far `step` moves from one row to the next.
    pub usual_advance: f64,
}

impl Structure {
    /// Takes the flags, ids, `step` and `next_obs` at their word.
    pub fn as_logged(log: &Log, opens_group: Vec<bool>, exits: Vec<Exit>) -> Self {
        let within_groups = (1..log.rows()).filter(|&row| !opens_group[row]);
        let usual_advance = usual_advance(within_groups.filter_map(|row| advance(log, row)));
        let lowest_step = lowest_step(log, 0..log.rows());
        let entry = |row: usize| {
            if opens_group[row] || exits[row - 1] != Exit::Open {
                return Entry::Start;
            }
            let advance = advance(log, row);
            let follows = if log.has(Field::NextObs) {
                log.leads_to(row - 1, row)
            } else {
                advance.is_none_or(|advance| is_one_step(advance, usual_advance))
            };
            if advance.is_some_and(|advance| advance <= 0.0)
                && log.number(Field::Step, row) == Some(lowest_step)
            {
                Entry::Start
            } else if follows {
                Entry::Follows
            } else {
                Entry::AfterGap
            }
        };
        Self {
            entries: (0..log.rows()).map(entry).collect(),
            exits,
            has_reset_as_next_obs: vec![false; log.rows()],
            steps: vec![None; log.rows()],
            opens_group,
            usual_advance,
        }
    }

    pub fn rows(&self) -> usize {
        self.entries.len()
    }

    pub fn is_data(&self, row: usize) -> bool {
        !matches!(self.entries[row], Entry::FinalObs | Entry::NotData)
    }

    pub fn data_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.rows()).filter(|&row| self.is_data(row))
    }

    pub fn rows_with(&self, entry: Entry) -> Vec<usize> {
        (0..self.rows())
            .filter(|&row| self.entries[row] == entry)
            .collect()
    }

    pub fn is_followed(&self, row: usize) -> bool {
        self.entries.get(row + 1) == Some(&Entry::Follows)
    }

    /// The last row of each run of rows that follow each other.
    pub fn last_rows(&self) -> impl Iterator<Item = usize> {
        self.data_rows().filter(|&row| !self.is_followed(row))
    }

    /// The pairs of rows that follow each other.
    pub fn ordinary_steps(&self) -> Vec<(usize, usize)> {
        self.rows_with(Entry::Follows)
            .into_iter()
            .map(|row| (row - 1, row))
            .collect()
    }

    pub fn ruler(&self, log: &Log) -> Ruler {
        Ruler::new(log, &self.ordinary_steps())
    }
}

/// How far `step` rises from the row before to this one.
pub fn advance(log: &Log, row: usize) -> Option<f64> {
    Some(log.number(Field::Step, row)? - log.number(Field::Step, row.checked_sub(1)?)?)
}

pub fn lowest_step(log: &Log, rows: impl Iterator<Item = usize>) -> f64 {
    rows.filter_map(|row| log.number(Field::Step, row))
        .fold(f64::INFINITY, f64::min)
}
