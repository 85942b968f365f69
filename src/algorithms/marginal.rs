//! Marginal importance weights that are linear in random features φ(s, a).
//!
//! With linear weights and linear tests, the saddle point of DualDICE or of minimax weight learning has
//! a closed form. It is summed here step by step, which also serves a finite horizon:
//!
//! ```text
//! μ₀ = mean φ(s₀, π)      wₜ = φᵀ (C + λ)⁻¹ μₜ      μₜ₊₁ = mean wₜ φ(s′, π)      C = mean φ φᵀ
//! ```
//!
//! φ(s′, π) is 0 after a terminal. The first feature is 1, so μₜ begins with the chance of still running.

use std::collections::HashSet;

use anyhow::Result;

use super::scaling::Scaling;
use crate::domain::{Discounting, Distribution, Logs, States};
use crate::evaluation::linear::{dot, solve};
use crate::evaluation::marginal::MarginalWeights;
use crate::evaluation::target::TargetPairs;
use crate::nn::{Activation, Frozen, Layer, Matrix, Weights, cross_product};
use crate::random::{Stream, Streams};

const FEATURES: usize = 256;
/// The error of so few features is far above that of this many rows.
const MOST_ROWS: usize = 50_000;
/// The first λ under which the weights stay sane is taken.
const RIDGES: [f64; 4] = [1e-4, 1e-2, 1e-1, 1.0];
/// A discounted chance that is further below 0 than this is not sane.
const SLACK: f64 = 0.02;
/// Steps are summed until their discounted weights are this small.
const SPENT: f64 = 1e-5;
const GAUSSIAN_PAIRS: usize = 2;
/// Rows whose products are summed in f32.
const CHUNK: usize = 512;

/// The step at which every episode ends, if observations do not show that it is the last. Marginal
/// weights would take such an end for a chance at every step.
pub fn hidden_time_limit(logs: &Logs) -> Option<u64> {
    let last = *logs.step.iter().max().filter(|_| logs.has_deadline())?;
    let is_last = |row: &usize| logs.step[*row] == last;
    let (at_end, earlier): (Vec<_>, Vec<_>) = (0..logs.rows()).partition(is_last);
    let is_shown = match States::of(logs) {
        Some(states) => {
            let seen: HashSet<_> = at_end.iter().map(|&row| states.of_row[row]).collect();
            let mut going_on = earlier.iter().filter(|&&row| !logs.terminal[row]);
            !going_on.any(|&row| seen.contains(&states.of_row[row]))
        }
        None => (0..logs.obs_width()).any(|column| {
            let value = logs.obs(at_end[0])[column];
            let has_it = |row: &usize| logs.obs(*row)[column] == value;
            at_end.iter().all(has_it) && !earlier.iter().any(has_it)
        }),
    };
    (!is_shown).then_some(last + 1)
}

/// A constant, and hinges that each pass through a logged row.
struct Features<'a> {
    pairs: &'a TargetPairs<'a>,
    scaling: Scaling,
    layer: Frozen,
}

impl<'a> Features<'a> {
    fn new(pairs: &'a TargetPairs<'a>, rows: &[usize], stream: &mut Stream) -> Self {
        let width = pairs.logs.pairs.cols() + pairs.columns.added_width();
        let mut inputs = Matrix::zeros(rows.len(), width);
        for (index, &row) in rows.iter().enumerate() {
            let pair = pairs.logs.pairs.row(row);
            pairs.columns.encode(pair, inputs.row_mut(index));
        }
        let scaling = Scaling::of_matrix(&inputs);
        let inputs = scaling.applied_to(inputs);
        let mut layer = Layer {
            weight: vec![0.0; width],
            bias: vec![1.0],
        };
        for _ in 1..FEATURES {
            let mut bias = 0.0;
            for value in inputs.row(stream.below(rows.len())) {
                let weight = (stream.normal() / (width as f64).sqrt()) as f32;
                layer.weight.push(weight);
                bias -= weight * value;
            }
            layer.bias.push(bias);
        }
        let layers = vec![layer];
        Self {
            pairs,
            scaling,
            layer: Frozen::new(&Weights { layers }, Activation::Relu),
        }
    }

    /// φ of each row of [s, a].
    fn of(&self, pairs: &Matrix) -> Matrix {
        let mut inputs = Matrix::zeros(pairs.rows(), self.scaling.mean.len());
        for row in 0..pairs.rows() {
            self.pairs
                .columns
                .encode(pairs.row(row), inputs.row_mut(row));
        }
        let inputs = self.scaling.applied_to(inputs);
        let mut features = std::mem::take(self.layer.forward(&inputs, &mut Vec::new()));
        for row in 0..features.rows() {
            for value in features.row_mut(row) {
                *value = value.max(0.0);
            }
        }
        features
    }

    /// φ(s, π) at each place, or 0 where there is none.
    fn expected(&self, places: &[Option<Place>], stream: &mut Stream) -> Matrix {
        let mut pairs = Matrix::zeros(0, self.pairs.logs.pairs.cols());
        let mut owners = Vec::new();
        for (owner, place) in places.iter().enumerate() {
            let Some(Place { obs, actions, row }) = place else {
                continue;
            };
            actions.visit_actions(*row, GAUSSIAN_PAIRS, stream, |action, chance| {
                let pair = pairs.push_row();
                pair[..obs.len()].copy_from_slice(obs);
                pair[obs.len()..].copy_from_slice(action);
                owners.push((owner, chance as f32));
            });
        }
        let mut expected = Matrix::zeros(places.len(), FEATURES);
        if !owners.is_empty() {
            let features = self.of(&pairs);
            for (index, (owner, chance)) in owners.into_iter().enumerate() {
                for (sum, value) in expected.row_mut(owner).iter_mut().zip(features.row(index)) {
                    *sum += chance * value;
                }
            }
        }
        expected
    }
}

/// An observation, and the row of `actions` that says what the target does there.
struct Place<'a> {
    obs: &'a [f32],
    actions: &'a Distribution,
    row: usize,
}

impl<'a> Place<'a> {
    fn at(pairs: &'a TargetPairs, row: usize) -> Self {
        Self {
            obs: pairs.logs.obs(row),
            actions: &pairs.actions,
            row,
        }
    }

    fn after(pairs: &'a TargetPairs, row: usize) -> Option<Self> {
        if pairs.logs.is_continued(row) {
            return Some(Self::at(pairs, row + 1));
        }
        (!pairs.logs.terminal[row]).then(|| Self {
            obs: pairs.logs.next_obs.row(row),
            actions: &pairs.last_actions,
            row: pairs.trajectories.partition_point(|rows| rows.end <= row),
        })
    }
}

/// The means that the weights follow from.
struct Moments {
    start: Vec<f64>,
    /// C
    same: Vec<Vec<f64>>,
    /// The mean of φ(s′, π) φ(s, a)ᵀ.
    next: Vec<Vec<f64>>,
}

fn times(matrix: &[Vec<f64>], vector: &[f64]) -> Vec<f64> {
    matrix.iter().map(|row| dot(row, vector)).collect()
}

fn add_row(sums: &mut [f64], row: &[f32], count: usize) {
    for (sum, &value) in sums.iter_mut().zip(row) {
        *sum += f64::from(value) / count as f64;
    }
}

impl Moments {
    fn of(features: &Features, rows: &[usize], stream: &mut Stream) -> Self {
        let pairs = features.pairs;
        let mut moments = Self {
            start: vec![0.0; FEATURES],
            same: vec![vec![0.0; FEATURES]; FEATURES],
            next: vec![vec![0.0; FEATURES]; FEATURES],
        };
        let starts: Vec<_> = pairs.episodes().map(|(_, rows)| rows.start).collect();
        let starts: Vec<_> = sample(starts.len(), stream).map(|it| starts[it]).collect();
        for chunk in starts.chunks(CHUNK) {
            let places: Vec<_> = chunk.iter().map(|&it| Some(Place::at(pairs, it))).collect();
            let expected = features.expected(&places, stream);
            for index in 0..chunk.len() {
                add_row(&mut moments.start, expected.row(index), starts.len());
            }
        }
        for chunk in rows.chunks(CHUNK) {
            let logged = features.of(&pairs.logs.pairs.select(chunk));
            let places: Vec<_> = chunk.iter().map(|&it| Place::after(pairs, it)).collect();
            let same = cross_product(&logged, &logged);
            let next = cross_product(&features.expected(&places, stream), &logged);
            for feature in 0..FEATURES {
                add_row(&mut moments.same[feature], same.row(feature), rows.len());
                add_row(&mut moments.next[feature], next.row(feature), rows.len());
            }
        }
        moments
    }

    /// The coefficients of Σₜ γᵗ wₜ, and of its last term in a finite horizon, unless they run away.
    fn coefficients(
        &self,
        ridge: f64,
        rows: usize,
        discounting: Discounting,
        pause: &dyn Fn() -> Result<()>,
    ) -> Result<Option<[Vec<f64>; 2]>> {
        let mut equations = self.same.clone();
        for (feature, equation) in equations.iter_mut().enumerate() {
            // The constant is not shrunk, so that weights keep their mean.
            equation[feature] += if feature == 0 { 0.0 } else { ridge };
            equation.resize(2 * FEATURES, 0.0);
            equation[FEATURES + feature] = 1.0;
        }
        let inverse = solve(equations);

        let mut total = vec![0.0; FEATURES];
        let mut last = total.clone();
        let mut means = self.start.clone();
        for time in 0..discounting.horizon.steps().unwrap_or(usize::MAX) {
            pause()?;
            let now = times(&inverse, &means);
            // One row that carries a whole step has a mean square weight of `rows`.
            let mean_square = dot(&now, &means);
            if mean_square.is_nan() || mean_square > rows as f64 || means[0] < -SLACK {
                return Ok(None);
            }
            for (sum, coefficient) in total.iter_mut().zip(&now) {
                *sum += coefficient;
            }
            let next = times(&self.next, &now);
            if discounting.horizon.steps() == Some(time + 1) {
                last = now;
            }
            if mean_square < SPENT * SPENT {
                break;
            }
            // Negative weights on terminals would bring episodes back to life.
            let revived = match means[0] > 0.0 {
                true => (next[0] / means[0]).max(1.0),
                false => 1.0,
            };
            let factor = discounting.gamma / revived;
            means = next.into_iter().map(|mean| factor * mean).collect();
        }
        Ok(Some([total, last]))
    }
}

/// Up to `MOST_ROWS` of the numbers below `count`, in order.
fn sample(count: usize, stream: &mut Stream) -> impl Iterator<Item = usize> + use<> {
    let mut numbers: Vec<_> = (0..count).collect();
    stream.shuffle(&mut numbers);
    numbers.truncate(MOST_ROWS);
    numbers.sort_unstable();
    numbers.into_iter()
}

pub fn linear_weights(
    pairs: &TargetPairs,
    discounting: Discounting,
    seed: u64,
    pause: &dyn Fn() -> Result<()>,
) -> Result<MarginalWeights> {
    let logs = pairs.logs;
    let stream = &mut Streams::new("marginal features", &[seed]).stream(0);
    let rows: Vec<_> = sample(logs.rows(), stream).collect();
    let features = Features::new(pairs, &rows, stream);
    let moments = Moments::of(&features, &rows, stream);
    let mut weights = MarginalWeights {
        total: vec![0.0; logs.rows()],
        last: vec![0.0; logs.rows()],
        warning: None,
    };
    for ridge in RIDGES {
        let Some([total, last]) = moments.coefficients(ridge, rows.len(), discounting, pause)?
        else {
            continue;
        };
        for chunk in rows.chunks(CHUNK) {
            let logged = features.of(&logs.pairs.select(chunk));
            for (index, &row) in chunk.iter().enumerate() {
                let own: Vec<_> = logged.row(index).iter().map(|&it| it.into()).collect();
                weights.total[row] = dot(&own, &total) / rows.len() as f64;
                weights.last[row] = dot(&own, &last) / rows.len() as f64;
            }
        }
        return Ok(weights);
    }
    weights.total.fill(f64::NAN);
    Ok(weights)
}
