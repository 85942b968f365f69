//! An order for a log's rows, and how well it fits them.

use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::hash_map::HashMap;
use crate::formats::import::dataset::log::Log;
use crate::formats::import::dataset::measures::{self, is_one_step, mix, share, usual_advance};

/// Rows in groups. A group is an episode, or all that one environment did. No row follows one of another group.
#[derive(Default)]
pub struct Arrangement {
    pub rows: Vec<usize>,
    /// For each of `rows`, whether it is the first of its group.
    pub opens_group: Vec<bool>,
}

/// What to arrange by, besides the log's `episode`. Each has a value for every row.
#[derive(Clone, Copy, Default)]
pub struct Keys<'a> {
    pub stream: Option<&'a [f64]>,
    pub time: Option<&'a [f64]>,
    pub is_reversed: bool,
}

impl Arrangement {
    /// Groups come in the order of their first rows. Without a time, rows keep their order.
    pub fn by(log: &Log, keys: Keys) -> Self {
        let mut rows: Vec<_> = (0..log.rows()).collect();
        if keys.is_reversed {
            rows.reverse();
        }
        let mut groups = vec![0; log.rows()];
        let mut numbers = HashMap::default();
        if log.has(Field::Episode) || keys.stream.is_some() {
            for &row in &rows {
                let stream = keys.stream.map_or(0, |stream| stream[row].to_bits());
                let next_number = numbers.len();
                groups[row] = *numbers
                    .entry((episode_key(log, row), stream))
                    .or_insert(next_number);
            }
        }
        let time = |row: usize| keys.time.map_or(0.0, |time| time[row]);
        rows.sort_by(|&a, &b| groups[a].cmp(&groups[b]).then(time(a).total_cmp(&time(b))));
        let opens = |index: usize| index == 0 || groups[rows[index]] != groups[rows[index - 1]];
        Self {
            opens_group: (0..rows.len()).map(opens).collect(),
            rows,
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = &[usize]> {
        let mut rest = &self.rows[..];
        let lengths = self
            .opens_group
            .chunk_by(|_, &opens| !opens)
            .map(<[bool]>::len);
        lengths.filter_map(move |length| rest.split_off(..length))
    }

    /// Neighbours within a group.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        let indices = (1..self.rows.len()).filter(|&index| !self.opens_group[index]);
        indices.map(|index| (self.rows[index - 1], self.rows[index]))
    }

    /// The pairs that should be one step apart, since no flag parts them.
    pub fn steps(&self, log: &Log) -> Vec<(usize, usize)> {
        self.pairs()
            .filter(|&(row, _)| !log.is_flagged(row))
            .collect()
    }

    /// How much `values` rise from each row to its neighbour.
    pub fn advances(&self, values: &[f64]) -> impl Iterator<Item = f64> {
        self.pairs().map(|(row, next)| values[next] - values[row])
    }

    pub fn has_ties(&self, values: &[f64]) -> bool {
        self.advances(values).any(|advance| advance == 0.0)
    }

    /// Whether `values` mostly rise by one fixed amount.
    pub fn is_counted_by(&self, values: &[f64]) -> bool {
        let usual = usual_advance(self.advances(values));
        let rises = self.advances(values).filter(|&advance| advance >= 0.0);
        usual.is_finite()
            && share(rises.map(|advance| (advance - usual).abs() <= 0.01 * usual)) >= 0.6
    }

    pub fn misfit(&self, log: &Log) -> f64 {
        misfit(log, &self.steps(log))
    }

    pub fn roughness(&self, log: &Log) -> f64 {
        measures::roughness(log, &self.steps(log), self.groups())
    }
}

pub fn episode_key(log: &Log, row: usize) -> u64 {
    let labels = log.values(Field::Episode, row).iter();
    labels.fold(0, |key, label| mix(key, label.to_bits()))
}

/// The share of these pairs of rows that `next_obs`, or else `step`, shows not to follow each other.
pub fn misfit(log: &Log, pairs: &[(usize, usize)]) -> f64 {
    let steps = match log.column(Field::Step) {
        Some(steps) if !log.has(Field::NextObs) => &steps.values,
        _ => return share(pairs.iter().map(|&(row, next)| !log.leads_to(row, next))),
    };
    let usual = usual_advance(pairs.iter().map(|&(row, next)| steps[next] - steps[row]));
    let lowest = steps.iter().copied().fold(f64::INFINITY, f64::min);
    let fits = |&(row, next): &(usize, usize)| {
        let restarts = steps[next] == lowest && steps[row] > lowest;
        restarts || is_one_step(steps[next] - steps[row], usual)
    };
    share(pairs.iter().map(|pair| !fits(pair)))
}

/// Each row's environment, if `count` of them take turns.
pub fn turns(log: &Log, count: usize) -> Vec<f64> {
    log.file_rows
        .iter()
        .map(|row| (row % count) as f64)
        .collect()
}

/// The first pairs of rows that lie `stride` apart, and have no flag between them.
pub fn strided_steps(log: &Log, stride: usize) -> Vec<(usize, usize)> {
    let rows = (0..log.rows().saturating_sub(stride)).filter(|&row| !log.is_flagged(row));
    rows.take(2000).map(|row| (row, row + stride)).collect()
}

/// The numbers of environments that a file of this length could hold, taking turns.
pub fn possible_strides(log: &Log) -> impl Iterator<Item = usize> + use<> {
    const MOST_ENVIRONMENTS: usize = 256;
    2..=MOST_ENVIRONMENTS.min(log.rows() / 4)
}
