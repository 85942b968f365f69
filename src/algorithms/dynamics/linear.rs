//! The part of a transition that ridge regression explains, and the units of the rest.

use crate::algorithms::ridge::ridge;
use crate::algorithms::scaling::Scaling;
use crate::domain::Logs;
use crate::nn::{Activation, Frozen, Matrix, Weights};

const MOST_ROWS: usize = 50_000;
/// A network is not asked for more precision than this share of a column's spread.
const FINEST_UNIT: f32 = 1e-3;

/// Writes [s′ − s, r].
pub fn write_outcome(logs: &Logs, row: usize, outcome: &mut [f32]) {
    let obs = logs.obs(row);
    for (column, next) in logs.next_obs.row(row).iter().enumerate() {
        outcome[column] = next - obs[column];
    }
    outcome[obs.len()] = logs.reward[row] as f32;
}

pub struct Linear {
    pub inputs: Scaling,
    /// From standardised inputs to the outcome.
    pub weights: Weights,
    /// For each column of the outcome, the spread of what is left. It is 0 for a constant column.
    pub units: Vec<f32>,
    /// The spread of each observation, and of the reward.
    pub spreads: Vec<f32>,
}

impl Linear {
    /// On rows whose next observation is known. The reward's spread is that of all rows.
    pub fn fit(logs: &Logs, rows: &[usize]) -> Self {
        let inputs = Scaling::of_matrix(&logs.pairs);
        let rows: Vec<_> = rows
            .iter()
            .copied()
            .step_by(rows.len().div_ceil(MOST_ROWS).max(1))
            .collect();
        let width = logs.obs_width() + 1;
        let mut outcomes = Matrix::zeros(rows.len(), width);
        for (index, &row) in rows.iter().enumerate() {
            write_outcome(logs, row, outcomes.row_mut(index));
        }
        let standard = inputs.applied_to(logs.pairs.select(&rows));
        let weights = ridge(&standard, &outcomes);

        let rewards = Scaling::of(logs.rows(), 1, |row, _| logs.reward[row] as f32);
        let factors = inputs.factor[..width - 1].iter().chain(&rewards.factor);
        let mut spreads: Vec<_> = factors
            .map(|&it| if it > 0.0 { 1.0 / it } else { 0.0 })
            .collect();
        let mut squares = vec![0.0; width];
        let mut buffers = Vec::new();
        let predicted = Frozen::new(&weights, Activation::Relu).forward(&standard, &mut buffers);
        for row in 0..rows.len() {
            for (column, sum) in squares.iter_mut().enumerate() {
                let left = f64::from(outcomes.row(row)[column] - predicted.row(row)[column]);
                *sum += left * left / rows.len() as f64;
            }
        }
        // A reward that comes only with a terminal is in none of these rows.
        if rows.len() < logs.rows() {
            let unseen = f64::from(spreads[width - 1]) / 4.0;
            squares[width - 1] = squares[width - 1].max(unseen * unseen);
        }
        let mut units = Vec::new();
        for (square, spread) in squares.iter().zip(&mut spreads) {
            let unit = (square.sqrt() as f32).max(FINEST_UNIT * *spread);
            let is_constant = *spread == 0.0 && unit < 1e-6;
            *spread = if is_constant { 0.0 } else { spread.max(unit) };
            units.push(if is_constant { 0.0 } else { unit });
        }
        Self {
            inputs,
            weights,
            units,
            spreads,
        }
    }
}
