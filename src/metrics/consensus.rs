//! The values that a pool of candidates points to, although none of them may be right.
//!
//! Two guesses are made for each row:
//!
//! - the median of the candidates, each weighted by how small its mean residual is;
//! - the fixed point of the Bellman equation among linear combinations of the candidates (LSTD). It can reach
//!   beyond all of them, but a single solve is erratic, so this is the median over random parts of the pool.
//!
//! Training on off-policy data mostly leaves values too close to zero, so the larger guess in size is taken.

use super::selectors::{Candidate, Pool};
use super::statistics::{mean, quantile};
use crate::random::Streams;

const SOLVES: u64 = 101;
const MOST_FEATURES: usize = 32;

pub fn consensus(pool: &Pool) -> Vec<f64> {
    let count = pool.candidates.len();
    if count == 0 {
        return Vec::new();
    }
    // By content, so that names and order play no part in which of them meet.
    let mut sorted: Vec<_> = pool.candidates.iter().collect();
    sorted.sort_by(|a, b| {
        (&a.q, &a.v)
            .partial_cmp(&(&b.q, &b.v))
            .expect("candidates are finite")
    });
    let solves = (0..SOLVES).filter_map(|number| {
        let mut members = sorted.clone();
        Streams::new("consensus", &[])
            .stream(number)
            .shuffle(&mut members);
        fixed_point(pool, &members[..(count * 3 / 4).clamp(1, MOST_FEATURES)])
    });
    let (solves, weights): (Vec<_>, _) = (solves.collect(), weights(pool));
    let rows = (0..pool.reward.len()).map(|row| {
        let voted = weighted_median(
            pool.candidates
                .iter()
                .map(|it| it.q[row])
                .zip(weights.iter().copied()),
        );
        let solved = weighted_median(solves.iter().map(|values| (values[row], 1.0)));
        if solved.abs() > voted.abs() {
            solved
        } else {
            voted
        }
    });
    rows.collect()
}

fn weights(pool: &Pool) -> Vec<f64> {
    let drifts: Vec<_> = pool
        .candidates
        .iter()
        .map(|it| (mean(&it.q) - mean(pool.reward) - mean(&it.v)).abs())
        .collect();
    let mut sorted = drifts.clone();
    sorted.sort_by(f64::total_cmp);
    // Without this, a candidate whose residuals cancel by chance would get the whole vote.
    let floor = quantile(&sorted, 0.25).max(1e-100);
    drifts
        .iter()
        .map(|drift| (floor / (drift + floor)) * (floor / (drift + floor)))
        .collect()
}

/// Of no values, 0.
fn weighted_median(votes: impl Iterator<Item = (f64, f64)>) -> f64 {
    let mut votes: Vec<_> = votes.collect();
    votes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = votes.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    let middle = votes.iter().find(|(_, weight)| {
        left -= weight;
        left <= 0.0
    });
    middle.map_or(0.0, |(value, _)| *value)
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / a.len() as f64
}

/// A constant and the members, made orthonormal. A member that adds next to nothing is left out.
fn basis(pool: &Pool, members: &[&Candidate]) -> Vec<Candidate> {
    let mut basis = vec![Candidate {
        q: vec![1.0; pool.reward.len()],
        v: pool.discount.to_vec(),
    }];
    for &member in members {
        let (mut feature, mut spread) = (member.clone(), 0.0);
        for (index, earlier) in basis.iter().enumerate() {
            let share = dot(&feature.q, &earlier.q);
            let pairs = feature
                .q
                .iter_mut()
                .zip(&earlier.q)
                .chain(feature.v.iter_mut().zip(&earlier.v));
            pairs.for_each(|(own, earlier)| *own -= share * earlier);
            spread = if index == 0 {
                dot(&feature.q, &feature.q).sqrt().max(1e-6 * share.abs())
            } else {
                spread
            };
        }
        let size = dot(&feature.q, &feature.q).sqrt();
        if size > 1e-3 * spread {
            feature
                .q
                .iter_mut()
                .chain(&mut feature.v)
                .for_each(|value| *value /= size);
            basis.push(feature);
        }
    }
    basis
}

/// The combination whose residuals are orthogonal to every member, if there is just one.
fn fixed_point(pool: &Pool, members: &[&Candidate]) -> Option<Vec<f64>> {
    let basis = basis(pool, members);
    let equations = basis.iter().enumerate().map(|(row, test)| {
        let factors = basis
            .iter()
            .enumerate()
            .map(|(column, feature)| f64::from(row == column) - dot(&test.q, &feature.v));
        factors
            .chain([dot(&test.q, pool.reward)])
            .collect::<Vec<_>>()
    });
    let mut rows: Vec<_> = equations.collect();
    for index in 0..rows.len() {
        let largest = (index..rows.len())
            .max_by(|&a, &b| rows[a][index].abs().total_cmp(&rows[b][index].abs()))?;
        rows.swap(index, largest);
        let pivot: Vec<_> = rows[index]
            .iter()
            .map(|value| value / rows[index][index])
            .collect();
        for row in &mut rows {
            let factor = row[index];
            row.iter_mut()
                .zip(&pivot)
                .for_each(|(value, pivot)| *value -= factor * pivot);
        }
        rows[index] = pivot;
    }
    let values = (0..pool.reward.len()).map(|row| {
        basis
            .iter()
            .zip(&rows)
            .map(|(feature, solved)| solved[basis.len()] * feature.q[row])
            .sum()
    });
    Some(values.collect::<Vec<f64>>()).filter(|values| values.iter().all(|value| value.is_finite()))
}
