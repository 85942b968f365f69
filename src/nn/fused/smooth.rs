//! The kernels of [`Architecture::Residual`](crate::nn::Architecture::Residual).

use super::dispatch::dispatch;
use super::vector::Vector;
use crate::nn::Matrix;

dispatch!(
    /// Replaces each z by its activation, plus `skip` if there is one. `slopes` gets the
    /// activation's derivative.
    pub(in crate::nn) fn activate = activate_on(values: &mut Matrix, skip: Option<&Matrix>, slopes: Option<&mut Matrix>)
);

#[inline(always)]
fn activate_on<V: Vector>(
    values: &mut Matrix,
    skip: Option<&Matrix>,
    mut slopes: Option<&mut Matrix>,
) {
    if let Some(slopes) = &mut slopes {
        slopes.reshape_for_overwriting(values.rows(), values.cols());
    }
    let half = V::splat(0.5);
    for (index, line) in values.storage_mut().iter_mut().enumerate() {
        let z = V::load(line);
        let inverse = V::splat(1.0).div(z.mul_add(z, V::splat(4.0)).sqrt());
        let ratio = z.mul(inverse);
        let gate = ratio.mul_add(half, half);
        let mut activation = z.mul(gate);
        if let Some(skip) = skip {
            activation = activation.add(V::load(&skip.storage()[index]));
        }
        *line = activation.line();
        if let Some(slopes) = &mut slopes {
            let slope = ratio.add(ratio).mul_add(inverse.mul(inverse), gate);
            slopes.storage_mut()[index] = slope.line();
        }
    }
}

dispatch!(
    /// Multiplies each value by the factor in its place.
    pub(super) fn scale = scale_on(values: &mut Matrix, factors: &Matrix)
);

#[inline(always)]
fn scale_on<V: Vector>(values: &mut Matrix, factors: &Matrix) {
    for (line, factors) in values.storage_mut().iter_mut().zip(factors.storage()) {
        *line = V::load(line).mul(V::load(factors)).line();
    }
}

dispatch!(pub(super) fn add = add_on(values: &mut Matrix, terms: &Matrix));

#[inline(always)]
fn add_on<V: Vector>(values: &mut Matrix, terms: &Matrix) {
    for (line, terms) in values.storage_mut().iter_mut().zip(terms.storage()) {
        *line = V::load(line).add(V::load(terms)).line();
    }
}
