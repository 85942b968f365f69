//! The values that a pool of candidates points to, although none of them may be right.
//!
//! Two guesses are made for each row:
//!
//! - the median of the candidates, each weighted by how small its mean residual is;
//! - the fixed point of the Bellman equation among linear combinations of the candidates (LSTD). It
//!   can reach beyond all of them, but a single solve is erratic, so this is the median over random
//!   parts of the pool.
//!
//! Training on off-policy data mostly leaves values too close to zero, so the larger guess in size
//! is taken. That is a bet, and `selectors::recommend` checks whether a ranking hangs on it.

use super::linear::{dot, solve};
use super::pool::{Candidate, Pool};
use super::statistics::{quantile, weighted_median};
use crate::random::Streams;

const SOLVES: u64 = 101;
const MOST_FEATURES: usize = 32;

/// For each row.
#[derive(Default)]
pub struct Guesses {
    pub voted: Vec<f64>,
    pub solved: Vec<f64>,
}

impl Guesses {
    pub fn consensus(&self) -> Vec<f64> {
        let larger = |(&voted, &solved): (&f64, &f64)| {
            if solved.abs() > voted.abs() {
                solved
            } else {
                voted
            }
        };
        self.voted.iter().zip(&self.solved).map(larger).collect()
    }
}

pub fn guesses(pool: &Pool) -> Guesses {
    let count = pool.candidates.len();
    if count == 0 {
        return Guesses::default();
    }
    // By content, so that names and order play no part in which of them meet.
    let mut sorted: Vec<_> = pool.candidates.iter().collect();
    sorted.sort_by(|a, b| {
        (&a.q, &a.v)
            .partial_cmp(&(&b.q, &b.v))
            .expect("candidates are finite")
    });
    let mut solves = Vec::new();
    for number in 0..SOLVES {
        let mut members = sorted.clone();
        Streams::new("consensus", &[])
            .stream(number)
            .shuffle(&mut members);
        members.truncate((count * 3 / 4).clamp(1, MOST_FEATURES));
        solves.extend(fixed_point(pool, &members));
    }
    let weights = weights(pool);
    let mut guesses = Guesses::default();
    for row in 0..pool.rows() {
        let votes = pool.candidates.iter().map(|it| it.q[row]);
        guesses
            .voted
            .push(weighted_median(votes.zip(weights.iter().copied())));
        guesses.solved.push(weighted_median(
            solves.iter().map(|values| (values[row], 1.0)),
        ));
    }
    guesses
}

fn weights(pool: &Pool) -> Vec<f64> {
    let drifts: Vec<_> = pool.candidates.iter().map(|it| pool.drift(it)).collect();
    let mut sorted = drifts.clone();
    sorted.sort_by(f64::total_cmp);
    // Without this, a candidate whose residuals cancel by chance would get the whole vote.
    let floor = quantile(&sorted, 0.25).max(1e-100);
    let roots = drifts.iter().map(|drift| floor / (drift + floor));
    roots.map(|root| root * root).collect()
}

fn mean_product(a: &[f64], b: &[f64]) -> f64 {
    dot(a, b) / a.len() as f64
}

/// Takes out the part of `feature` that lies along `unit`, and returns its size.
fn project_out(feature: &mut Candidate, unit: &Candidate) -> f64 {
    let share = mean_product(&feature.q, &unit.q);
    for (values, units) in [(&mut feature.q, &unit.q), (&mut feature.v, &unit.v)] {
        for (value, unit) in values.iter_mut().zip(units) {
            *value -= share * unit;
        }
    }
    share
}

/// A constant and the members, made orthonormal. A member that adds next to nothing is left out.
fn basis(pool: &Pool, members: &[&Candidate]) -> Vec<Candidate> {
    let size_of = |feature: &Candidate| mean_product(&feature.q, &feature.q).sqrt();
    let mut basis = vec![Candidate {
        q: vec![1.0; pool.rows()],
        v: pool.discount.to_vec(),
    }];
    for &member in members {
        let mut feature = member.clone();
        let level = project_out(&mut feature, &basis[0]);
        let spread = size_of(&feature).max(1e-6 * level.abs());
        for earlier in &basis[1..] {
            project_out(&mut feature, earlier);
        }
        let size = size_of(&feature);
        if size > 1e-3 * spread {
            for value in feature.q.iter_mut().chain(&mut feature.v) {
                *value /= size;
            }
            basis.push(feature);
        }
    }
    basis
}

/// The combination whose residuals are orthogonal to every member, if there is just one.
fn fixed_point(pool: &Pool, members: &[&Candidate]) -> Option<Vec<f64>> {
    let basis = basis(pool, members);
    let mut equations = Vec::new();
    for (row, test) in basis.iter().enumerate() {
        let mut equation: Vec<_> = basis
            .iter()
            .map(|it| -mean_product(&test.q, &it.v))
            .collect();
        equation[row] += 1.0;
        equation.push(mean_product(&test.q, pool.reward));
        equations.push(equation);
    }
    let mut values = vec![0.0; pool.rows()];
    for (feature, factor) in basis.iter().zip(solve(equations)) {
        for (value, q) in values.iter_mut().zip(&feature.q) {
            *value += factor[0] * q;
        }
    }
    values
        .iter()
        .all(|value| value.is_finite())
        .then_some(values)
}
