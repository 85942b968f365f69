//! Batch value-function tournaments (Xie and Jiang, 2021).
//!
//! Two candidates' values are put in bins. A candidate's error against another is the RMS distance of its
//! q from the mean of its r + v over the rows that share both bins, and its score is its largest error.
//! Of ten bin widths, the one with the lowest winning score counts.

use anyhow::Result;

use super::pool::{Candidate, Pool};
use crate::parallel;

const WIDTHS: u32 = 10;
const SCORES_AT_ONCE: usize = 16;

/// A candidate's rows, in the order of q.
struct Sorted {
    rows: Vec<u32>,
    q: Vec<f64>,
    /// r + v
    targets: Vec<f64>,
}

/// A candidate's bins at one width. Only those with rows are numbered.
struct Bins {
    of_row: Vec<u32>,
    /// Where each begins among the sorted rows, and where the last one ends.
    edges: Vec<usize>,
}

impl Sorted {
    fn of(pool: &Pool, own: &Candidate) -> Self {
        let mut rows: Vec<_> = (0..pool.rows()).collect();
        rows.sort_by(|&first, &second| own.q[first].total_cmp(&own.q[second]));
        let target = |&row: &usize| pool.reward[row] + own.v[row];
        Self {
            q: rows.iter().map(|&row| own.q[row]).collect(),
            targets: rows.iter().map(target).collect(),
            rows: rows.into_iter().map(|row| row as u32).collect(),
        }
    }

    fn bins(&self, width: f64) -> Bins {
        let mut of_row = vec![0; self.rows.len()];
        let mut edges = Vec::new();
        let mut earlier = f64::NAN;
        for (place, (&row, q)) in self.rows.iter().zip(&self.q).enumerate() {
            let bin = (q / width).floor();
            if bin != earlier {
                edges.push(place);
                earlier = bin;
            }
            of_row[row as usize] = edges.len() as u32 - 1;
        }
        edges.push(self.rows.len());
        Bins { of_row, edges }
    }

    /// `groups` has a sum and a count for each of the other's bins, which are 0 before and after.
    fn error(&self, own: &Bins, other: &Bins, groups: &mut [[f64; 2]]) -> f64 {
        let mut squares = 0.0;
        for edges in own.edges.windows(2) {
            let places = edges[0]..edges[1];
            let rows = &self.rows[places.clone()];
            let group_of = |row: u32| other.of_row[row as usize] as usize;
            for (&row, target) in rows.iter().zip(&self.targets[places.clone()]) {
                let [sum, count] = &mut groups[group_of(row)];
                *sum += target;
                *count += 1.0;
            }
            for (&row, q) in rows.iter().zip(&self.q[places]) {
                let [sum, count] = groups[group_of(row)];
                let distance = q - sum / count;
                squares += distance * distance;
            }
            if other.edges.len() < rows.len() {
                groups[..other.edges.len()].fill([0.0; 2]);
            } else {
                for &row in rows {
                    groups[group_of(row)] = [0.0; 2];
                }
            }
        }
        (squares / self.rows.len() as f64).sqrt()
    }
}

pub fn bvft(pool: &Pool, pause: &dyn Fn() -> Result<()>) -> Result<Vec<f64>> {
    let candidates = pool.candidates.iter();
    let sorted: Vec<_> = candidates.map(|it| Sorted::of(pool, it)).collect();
    let range = |it: &Sorted| it.q[pool.rows() - 1] - it.q[0];
    let mut ranges: Vec<_> = sorted.iter().map(range).collect();
    ranges.sort_by(f64::total_cmp);
    let typical_range = ranges
        .get(ranges.len() / 2)
        .map_or(1.0, |range| range.max(1e-12));

    let bins_at = |halvings: u32| {
        let width = typical_range / f64::from(1 << halvings);
        parallel::map(sorted.iter().collect(), |it: &Sorted| it.bins(width))
    };
    // A score is exact if it is below `limit`.
    let score = |own: usize, bins: &[Bins], limit: f64| {
        let mut groups = vec![[0.0; 2]; bins.iter().map(|it| it.edges.len()).max().unwrap_or(0)];
        let mut score = 0.0;
        for other in bins {
            score = sorted[own].error(&bins[own], other, &mut groups).max(score);
            if score >= limit {
                break;
            }
        }
        score
    };

    let mut best = 0;
    let mut lowest = f64::INFINITY;
    for halvings in 0..WIDTHS {
        let bins = bins_at(halvings);
        for own in 0..sorted.len() {
            pause()?;
            let score = score(own, &bins, lowest);
            if score < lowest {
                lowest = score;
                best = halvings;
            }
        }
    }
    let bins = bins_at(best);
    let mut scores = Vec::new();
    for first in (0..sorted.len()).step_by(SCORES_AT_ONCE) {
        pause()?;
        let some = first..sorted.len().min(first + SCORES_AT_ONCE);
        scores.extend(parallel::map(some.collect(), |own| {
            score(own, &bins, f64::INFINITY)
        }));
    }
    Ok(scores)
}
