//! Ridge regression.

use super::scaling::Scaling;
use crate::evaluation::linear::solve;
use crate::nn::{Layer, Matrix, Weights, cross_product};

const RIDGE: f64 = 1e-4;
/// Rows whose products are summed in f32.
const CHUNK: usize = 512;

/// From standardised inputs. The result is one layer, whose bias is not shrunk.
pub fn ridge(inputs: &Matrix, outcomes: &Matrix) -> Weights {
    let width = inputs.cols();
    let columns = outcomes.cols();
    let mut layer = Layer {
        weight: vec![0.0; width * columns],
        bias: vec![0.0; columns],
    };
    if inputs.rows() == 0 {
        return Weights {
            layers: vec![layer],
        };
    }
    let input_means = Scaling::of_matrix(inputs).mean;
    let outcome_means = Scaling::of_matrix(outcomes).mean;
    let means = [&input_means[..], &outcome_means].concat();
    let mut equations = vec![vec![0.0; width + columns]; width];
    let mut left = Matrix::default();
    let mut both = Matrix::default();
    for start in (0..inputs.rows()).step_by(CHUNK) {
        left.clear(width);
        both.clear(width + columns);
        for row in start..inputs.rows().min(start + CHUNK) {
            let centred = both.push_row();
            let values = inputs.row(row).iter().chain(outcomes.row(row));
            for (column, value) in values.enumerate() {
                centred[column] = value - means[column];
            }
            left.push_row().copy_from_slice(&centred[..width]);
        }
        let products = cross_product(&left, &both);
        for (index, equation) in equations.iter_mut().enumerate() {
            for (sum, &product) in equation.iter_mut().zip(products.row(index)) {
                *sum += f64::from(product) / inputs.rows() as f64;
            }
        }
    }
    for (index, equation) in equations.iter_mut().enumerate() {
        equation[index] += RIDGE;
    }
    layer.bias = outcome_means;
    for (input, factors) in solve(equations).into_iter().enumerate() {
        for (column, factor) in factors.into_iter().enumerate() {
            layer.weight[column * width + input] = factor as f32;
            layer.bias[column] -= factor as f32 * input_means[input];
        }
    }
    Weights {
        layers: vec![layer],
    }
}
