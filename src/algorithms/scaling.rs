//! Standardised inputs, and how to fold them back into a network.

use crate::nn::{Matrix, Weights};

/// Each column's mean, and one over its standard deviation.
#[derive(Clone)]
pub struct Scaling {
    pub mean: Vec<f32>,
    pub factor: Vec<f32>,
}

impl Scaling {
    /// A constant column gets the factor 0: nothing can be learned about it.
    pub fn of(rows: usize, width: usize, value: impl Fn(usize, usize) -> f32) -> Self {
        let mut means = vec![0.0; width];
        for row in 0..rows {
            for (column, sum) in means.iter_mut().enumerate() {
                *sum += f64::from(value(row, column));
            }
        }
        for sum in &mut means {
            *sum /= rows as f64;
        }
        let mut squares = vec![0.0; width];
        for row in 0..rows {
            for (column, sum) in squares.iter_mut().enumerate() {
                let offset = f64::from(value(row, column)) - means[column];
                *sum += offset * offset;
            }
        }
        let mut factor = Vec::new();
        for (sum, mean) in squares.iter().zip(&means) {
            let deviation = (sum / rows as f64).sqrt();
            let varies = deviation > 1e-6 * (1.0 + mean.abs());
            factor.push(if varies {
                (1.0 / deviation) as f32
            } else {
                0.0
            });
        }
        let mean = means.iter().map(|&mean| mean as f32).collect();
        Self { mean, factor }
    }

    pub fn of_matrix(matrix: &Matrix) -> Self {
        Self::of(matrix.rows(), matrix.cols(), |row, column| {
            matrix.row(row)[column]
        })
    }

    #[inline]
    pub fn standardise(&self, column: usize, value: f32) -> f32 {
        (value - self.mean[column]) * self.factor[column]
    }

    /// Undoes `standardise`.
    #[inline]
    pub fn restore(&self, column: usize, standard: f32) -> f32 {
        match self.factor[column] {
            0.0 => self.mean[column],
            factor => self.mean[column] + standard / factor,
        }
    }

    #[inline]
    pub fn apply(&self, row: &mut [f32]) {
        for ((value, mean), factor) in row.iter_mut().zip(&self.mean).zip(&self.factor) {
            *value = (*value - mean) * factor;
        }
    }

    pub fn applied_to(&self, mut matrix: Matrix) -> Matrix {
        for row in 0..matrix.rows() {
            self.apply(matrix.row_mut(row));
        }
        matrix
    }

    /// The network that takes raw inputs, and gives `unit` times what `weights` gives for
    /// standardised ones.
    pub fn folded(&self, weights: &Weights, unit: f64) -> Weights {
        let mut folded = weights.clone();
        let first = &mut folded.layers[0];
        for (row, bias) in first
            .weight
            .chunks_exact_mut(self.mean.len())
            .zip(&mut first.bias)
        {
            let mut shift = 0.0;
            for (column, weight) in row.iter_mut().enumerate() {
                *weight *= self.factor[column];
                shift += f64::from(*weight) * f64::from(self.mean[column]);
            }
            *bias = (f64::from(*bias) - shift) as f32;
        }
        let last = &mut folded.layers[weights.layers.len() - 1];
        for value in last.weight.iter_mut().chain(&mut last.bias) {
            *value *= unit as f32;
        }
        folded
    }
}
