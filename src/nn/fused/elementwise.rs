//! Kernels that pass over their operands once.

use std::hint::black_box;

use super::dispatch::dispatch;
use super::vector::Vector;
use crate::nn::Matrix;
use crate::nn::adam::{BETA1, BETA2, EPSILON};
use crate::nn::matrix::{LANES, Line};

/// A trained matrix, with its gradient and Adam's moments.
pub(super) struct Parameter {
    pub value: Matrix,
    pub gradient: Matrix,
    pub first_moment: Matrix,
    pub second_moment: Matrix,
}

dispatch!(
    /// One Adam step. `rate` and `root_correction` hold the bias corrections.
    pub(super) fn adam = adam_on(parameter: &mut Parameter, rate: f32, root_correction: f32)
);

#[inline(always)]
fn adam_on<V: Vector>(parameter: &mut Parameter, rate: f32, root_correction: f32) {
    let moments = parameter
        .first_moment
        .storage_mut()
        .iter_mut()
        .zip(parameter.second_moment.storage_mut());
    let values = parameter
        .value
        .storage_mut()
        .iter_mut()
        .zip(parameter.gradient.storage());
    for ((value, gradient), (first, second)) in values.zip(moments) {
        let gradient = V::load(gradient);
        let m = decayed(V::load(first), gradient, BETA1);
        let v = decayed(V::load(second), gradient.mul(gradient), BETA2);
        let direction = m.div(
            v.sqrt()
                .mul_add(V::splat(root_correction), V::splat(EPSILON as f32)),
        );
        (*first, *second) = (m.line(), v.line());
        *value = direction.mul_add(V::splat(-rate), V::load(value)).line();
    }
}

/// A moving average. Those of dead units would decay into denormals, which are slow, so they are flushed.
#[inline(always)]
fn decayed<V: Vector>(average: V, sample: V, beta: f64) -> V {
    let average = average.mul_add(
        V::splat(beta as f32),
        sample.mul(V::splat((1.0 - beta) as f32)),
    );
    average.gated(average.abs().sub(V::splat(1e-30)))
}

dispatch!(
    /// Moves `target` towards `source` by the fraction `tau`.
    pub(super) fn polyak = polyak_on(target: &mut Matrix, source: &Matrix, tau: f32)
);

#[inline(always)]
fn polyak_on<V: Vector>(target: &mut Matrix, source: &Matrix, tau: f32) {
    for (target, source) in target.storage_mut().iter_mut().zip(source.storage()) {
        *target = V::load(source)
            .sub(V::load(target))
            .mul_add(V::splat(tau), V::load(target))
            .line();
    }
}

dispatch!(pub(super) fn transpose = transpose_on(matrix: &Matrix, result: &mut Matrix));

#[inline(always)]
fn transpose_on<V: Vector>(matrix: &Matrix, result: &mut Matrix) {
    result.reshape(matrix.cols(), matrix.rows());
    let from_stride = matrix.stride();
    let to_stride = result.stride();
    let to_width = result.width();
    for (from_line, to) in result
        .storage_mut()
        .chunks_mut(LANES * to_stride)
        .enumerate()
    {
        for (to_line, from) in matrix
            .storage()
            .chunks(LANES * from_stride)
            .enumerate()
            .take(to_width)
        {
            let mut block = [V::zero(); LANES];
            for (row, vector) in block.iter_mut().enumerate() {
                if let Some(line) = from.get(row * from_stride + from_line) {
                    *vector = V::load(line);
                }
            }
            // Four perfect shuffles exchange the row index with the lane index.
            for (row, vector) in shuffled(shuffled(shuffled(shuffled(block))))
                .iter()
                .enumerate()
            {
                if let Some(line) = to.get_mut(row * to_stride + to_line) {
                    *line = vector.line();
                }
            }
        }
    }
}

#[inline(always)]
fn shuffled<V: Vector>(block: [V; LANES]) -> [V; LANES] {
    let mut result = block;
    for row in 0..LANES / 2 {
        [result[2 * row], result[2 * row + 1]] = block[row].zip(block[row + LANES / 2]);
    }
    result
}

dispatch!(pub(super) fn sum_rows = sum_rows_on(matrix: &Matrix, result: &mut Matrix));

#[inline(always)]
fn sum_rows_on<V: Vector>(matrix: &Matrix, result: &mut Matrix) {
    let sums = result.lines_mut(0);
    sums.fill(Line::default());
    for row in 0..matrix.rows() {
        for (sum, line) in sums.iter_mut().zip(matrix.lines(row)) {
            *sum = V::load(sum).add(V::load(line)).line();
        }
    }
}

dispatch!(
    /// A layer with one output, on which a product would waste 15 lanes of 16.
    pub(super) fn dot_rows = dot_rows_on(matrix: &Matrix, weight: &Matrix, bias: f32, result: &mut Matrix)
);

#[inline(always)]
fn dot_rows_on<V: Vector>(matrix: &Matrix, weight: &Matrix, bias: f32, result: &mut Matrix) {
    let weight = weight.lines(0);
    result.reshape(matrix.rows(), 1);
    for row in 0..matrix.rows() {
        let mut sum = V::zero();
        for (line, weight) in matrix.lines(row).iter().zip(weight) {
            sum = V::load(line).mul_add(V::load(weight), sum);
        }
        result.row_mut(row)[0] = sum.reduce(|a, b| a + b) + bias;
    }
}

dispatch!(
    /// Replaces each value by its hyperbolic tangent, to within 3e-7 of its size.
    pub fn tanh = tanh_on(matrix: &mut Matrix)
);

#[inline(always)]
fn tanh_on<V: Vector>(matrix: &mut Matrix) {
    const TAYLOR: [f32; 7] = [
        1.0 / 5040.0,
        1.0 / 720.0,
        1.0 / 120.0,
        1.0 / 24.0,
        1.0 / 6.0,
        0.5,
        1.0,
    ];
    /// Adding this rounds to a whole number n, and leaves n + 127 in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    for line in matrix.storage_mut() {
        // tanh |x| = −e / (e + 2), where e = exp(−2|x|) − 1 = 2ⁿ (exp(r) − 1) + 2ⁿ − 1 for a small r.
        let exponent = V::load(line)
            .abs()
            .mul(V::splat(-2.0))
            .at_least(V::splat(-40.0));
        let rounded = exponent.mul_add(V::splat(std::f32::consts::LOG2_E), V::splat(ROUNDER));
        let r = rounded
            .sub(V::splat(ROUNDER))
            .mul_add(V::splat(-std::f32::consts::LN_2), exponent);
        let mut series = V::zero();
        for coefficient in TAYLOR {
            series = series.mul_add(r, V::splat(coefficient));
        }
        let mut power = rounded.line();
        for lane in &mut power.0 {
            *lane = f32::from_bits(lane.to_bits() << 23);
        }
        let e = V::load(&power).mul_add(series.mul(r), V::load(&power).sub(V::splat(1.0)));
        for (x, size) in line.0.iter_mut().zip(e.div(e.add(V::splat(2.0))).line().0) {
            *x = size.copysign(*x);
        }
    }
}

dispatch!(
    /// Does nothing but `count` multiply-adds, to measure the most that a core can do.
    pub fn multiply_add_loop = multiply_add_loop_on(count: usize)
);

#[inline(always)]
fn multiply_add_loop_on<V: Vector>(count: usize) {
    if V::MANY_REGISTERS {
        independent_chains::<V, 24>(count)
    } else {
        independent_chains::<V, 6>(count)
    }
}

#[inline(always)]
fn independent_chains<V: Vector, const CHAINS: usize>(count: usize) {
    let a = V::splat(black_box(1e-3));
    let b = V::splat(black_box(1e-3));
    let mut sums = [V::zero(); CHAINS];
    for sum in &mut sums {
        *sum = V::load(&black_box(Line::default()));
    }
    for _ in 0..count / (CHAINS * LANES) {
        for sum in &mut sums {
            *sum = a.mul_add(b, *sum);
        }
    }
    for sum in sums {
        black_box(sum.line());
    }
}
