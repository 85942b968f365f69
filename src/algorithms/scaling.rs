//! Standardised inputs, and how to fold them back into a network.

use crate::nn::{Matrix, Weights};

/// Each column's mean, and one over its standard deviation.
pub struct Scaling {
    pub mean: Vec<f32>,
    pub factor: Vec<f32>,
}

impl Scaling {
    /// A constant column gets the factor 0: nothing can be learned about it.
    pub fn of(rows: usize, width: usize, value: impl Fn(usize, usize) -> f32) -> Self {
        let (mut means, mut squares) = (vec![0.0; width], vec![0.0; width]);
        for row in 0..rows {
            means
                .iter_mut()
                .enumerate()
                .for_each(|(column, sum)| *sum += f64::from(value(row, column)));
        }
        means.iter_mut().for_each(|sum| *sum /= rows as f64);
        for row in 0..rows {
            for (column, (sum, mean)) in squares.iter_mut().zip(&means).enumerate() {
                let offset = f64::from(value(row, column)) - mean;
                *sum += offset * offset;
            }
        }
        let deviations = squares.iter().map(|sum| (sum / rows as f64).sqrt());
        let factors = deviations.zip(&means).map(|(it, mean)| {
            if it > 1e-6 * (1.0 + mean.abs()) {
                (1.0 / it) as f32
            } else {
                0.0
            }
        });
        Self {
            factor: factors.collect(),
            mean: means.iter().map(|&mean| mean as f32).collect(),
        }
    }

    pub fn of_matrix(matrix: &Matrix) -> Self {
        Self::of(matrix.rows(), matrix.cols(), |row, column| {
            matrix.row(row)[column]
        })
    }

    pub fn apply(&self, matrix: &mut Matrix) {
        for row in 0..matrix.rows() {
            for ((value, mean), factor) in matrix
                .row_mut(row)
                .iter_mut()
                .zip(&self.mean)
                .zip(&self.factor)
            {
                *value = (*value - mean) * factor;
            }
        }
    }

    /// The network that takes raw inputs, and gives `unit` times what `weights` gives for standardised ones.
    pub fn folded(&self, weights: &Weights, unit: f64) -> Weights {
        let mut folded = weights.clone();
        let first = &mut folded.layers[0];
        for (row, bias) in first
            .weight
            .chunks_exact_mut(self.mean.len())
            .zip(&mut first.bias)
        {
            row.iter_mut()
                .zip(&self.factor)
                .for_each(|(weight, factor)| *weight *= factor);
            let shift: f64 = row
                .iter()
                .zip(&self.mean)
                .map(|(&weight, &mean)| f64::from(weight) * f64::from(mean))
                .sum();
            *bias = (f64::from(*bias) - shift) as f32;
        }
        let last = &mut folded.layers[weights.layers.len() - 1];
        last.weight
            .iter_mut()
            .chain(&mut last.bias)
            .for_each(|value| *value *= unit as f32);
        folded
    }
}
