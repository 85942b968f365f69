//! Products on scaled 16-bit integers, for `precision: mixed`.
//!
//! Each row of the left operand and each column of the right gets its own unit, chosen so that its values fit
//! in 16 bits and its Euclidean norm is at most 46,000 units. By Cauchy–Schwarz no sum then overflows 32 bits,
//! so the integer product is exact. A non-finite or overflowing operand gets a non-finite unit, which makes
//! the result non-finite too: nothing wraps around or saturates.

use super::dispatch::{Isa, dispatch};
use super::product::{Finish, Left, Units, multiply_packed};
use super::vector::Vector;
use crate::nn::Matrix;
use crate::nn::matrix::{LANES, Line};

const LARGEST_VALUE: f32 = 32_767.0;
/// Below √2³¹ = 46,341 by more than rounding can add to a norm of `LONGEST_SUM` values.
const LARGEST_NORM: f32 = 46_000.0;
const LONGEST_SUM: usize = 1 << 16;
/// Values whose squares underflow are missed by the norm. With this unit they round to zero.
const SMALLEST_UNIT: f32 = 1e-18;

/// Packed operands, kept between products to save allocations.
#[derive(Default)]
pub(super) struct Packer {
    left: Packed,
    right: Packed,
    balance: Balance,
}

/// Term t of a sum shares its lane with term t + 16, within each run of 32.
#[derive(Default)]
struct Packed {
    values: Matrix,
    units: Matrix,
    /// Each column's largest magnitude, and then the reciprocal of its unit.
    scratch: Matrix,
}

/// Inputs differ widely in size, and the small ones would be rounded away. So each column of the left operand
/// is divided by the root of its norm, and the matching row of the right is multiplied by it.
#[derive(Default)]
struct Balance {
    left: Matrix,
    right: Matrix,
}

/// Whether packing the operands costs less than it saves.
pub(super) fn pays_off(left: Left, right: &Matrix) -> bool {
    left.rows() >= 64 && right.cols() >= 64 && (64..=LONGEST_SUM).contains(&right.rows())
}

impl Packer {
    pub fn multiply(
        &mut self,
        isa: Isa,
        left: Left,
        right: &Matrix,
        finish: Finish,
        result: &mut Matrix,
    ) {
        let packed_left = match left {
            Left::Rows(left) => {
                find_balance(isa, left, &mut self.balance);
                pack_rows(isa, left, &self.balance.left, &mut self.left);
                pack_columns(isa, right, Some(self.balance.right.row(0)), &mut self.right);
                Left::Rows(&self.left.values)
            }
            Left::Columns(left) => {
                pack_columns(isa, left, None, &mut self.left);
                pack_columns(isa, right, None, &mut self.right);
                Left::Columns(&self.left.values)
            }
        };
        let units = Units {
            of_rows: &self.left.units,
            of_columns: &self.right.units,
        };
        multiply_packed(isa, packed_left, &self.right.values, units, finish, result);
    }
}

fn packed_length(terms: usize) -> usize {
    terms / (2 * LANES) * LANES + (terms % (2 * LANES)).min(LANES)
}

#[inline(always)]
fn unit<V: Vector>(squares: V, largest: V) -> V {
    let by_norm = squares.sqrt().mul(V::splat(1.0 / LARGEST_NORM));
    by_norm
        .at_least(largest.mul(V::splat(1.0 / LARGEST_VALUE)))
        .at_least(V::splat(SMALLEST_UNIT))
}

dispatch!(fn find_balance = find_balance_on(left: &Matrix, balance: &mut Balance));

#[inline(always)]
fn find_balance_on<V: Vector>(left: &Matrix, balance: &mut Balance) {
    balance.left.reshape(1, left.cols());
    balance.right.reshape(1, left.cols());
    let factors = balance.right.lines_mut(0);
    factors.fill(Line::default());
    for row in 0..left.rows() {
        for (squares, line) in factors.iter_mut().zip(left.lines(row)) {
            *squares = V::load(line)
                .mul_add(V::load(line), V::load(squares))
                .line();
        }
    }
    for (factor, reciprocal) in factors.iter_mut().zip(balance.left.lines_mut(0)) {
        let root = V::load(factor).sqrt().sqrt().at_least(V::splat(1e-6));
        *factor = root.line();
        *reciprocal = V::splat(1.0).div(root).line();
    }
}

dispatch!(fn pack_rows = pack_rows_on(matrix: &Matrix, factors: &Matrix, packed: &mut Packed));

#[inline(always)]
fn pack_rows_on<V: Vector>(matrix: &Matrix, factors: &Matrix, packed: &mut Packed) {
    packed
        .values
        .reshape_for_overwriting(matrix.rows(), packed_length(matrix.cols()));
    packed.units.reshape(1, matrix.rows());
    let factors = factors.lines(0);
    // Sixteen rows at a time, so that their roots and reciprocals take one instruction each.
    for (block, units) in packed.units.lines_mut(0).iter_mut().enumerate() {
        let rows = block * LANES..matrix.rows().min((block + 1) * LANES);
        let mut row_squares = Line::default();
        let mut row_largest = Line::default();
        for (lane, row) in rows.clone().enumerate() {
            let mut squares = V::zero();
            let mut largest = V::zero();
            for (line, factor) in matrix.lines(row).iter().zip(factors) {
                let value = V::load(line).mul(V::load(factor));
                squares = value.mul_add(value, squares);
                largest = value.abs().at_least(largest);
            }
            row_squares.0[lane] = squares.reduce(|a, b| a + b);
            row_largest.0[lane] = largest.reduce(|a, b| if a > b { a } else { b });
        }
        *units = unit(V::load(&row_squares), V::load(&row_largest)).line();
        let scales = V::splat(1.0).div(V::load(units)).line();
        for (row, scale) in rows.zip(scales.0) {
            let scale = V::splat(scale);
            let pairs = matrix.lines(row).chunks(2).zip(factors.chunks(2));
            for (lanes, (pair, factors)) in packed.values.lines_mut(row).iter_mut().zip(pairs) {
                let low = V::load(&pair[0]).mul(V::load(&factors[0])).mul(scale);
                let high = match pair.len() {
                    2 => V::load(&pair[1]).mul(V::load(&factors[1])).mul(scale),
                    _ => V::zero(),
                };
                *lanes = low.pack(high).line();
            }
        }
    }
}

dispatch!(fn pack_columns = pack_columns_on(matrix: &Matrix, factors: Option<&[f32]>, packed: &mut Packed));

#[inline(always)]
fn pack_columns_on<V: Vector>(matrix: &Matrix, factors: Option<&[f32]>, packed: &mut Packed) {
    let factor = |row: usize| factors.map_or(1.0, |factors| factors[row]);
    packed
        .values
        .reshape_for_overwriting(packed_length(matrix.rows()), matrix.cols());
    packed.units.reshape(1, matrix.cols());
    packed.scratch.reshape(1, matrix.cols());
    // These first gather each column's sum of squares and its largest magnitude.
    let units = packed.units.lines_mut(0);
    let scales = packed.scratch.lines_mut(0);
    units.fill(Line::default());
    scales.fill(Line::default());
    for row in 0..matrix.rows() {
        let factor = V::splat(factor(row));
        for ((line, squares), largest) in
            matrix.lines(row).iter().zip(&mut *units).zip(&mut *scales)
        {
            let value = V::load(line).mul(factor);
            *squares = value.mul_add(value, V::load(squares)).line();
            *largest = value.abs().at_least(V::load(largest)).line();
        }
    }
    for (squares, largest) in units.iter_mut().zip(&mut *scales) {
        let unit = unit(V::load(squares), V::load(largest));
        *squares = unit.line();
        *largest = V::splat(1.0).div(unit).line();
    }
    for row in 0..packed.values.rows() {
        let low = row / LANES * 2 * LANES + row % LANES;
        // A last row without a partner is paired with itself, times zero.
        let has_partner = low + LANES < matrix.rows();
        let high = if has_partner { low + LANES } else { low };
        let low_factor = V::splat(factor(low));
        let high_factor = V::splat(if has_partner { factor(high) } else { 0.0 });
        let sources = matrix
            .lines(low)
            .iter()
            .zip(matrix.lines(high))
            .zip(&*scales);
        for (lanes, ((low, high), scale)) in packed.values.lines_mut(row).iter_mut().zip(sources) {
            let scale = V::load(scale);
            *lanes = V::load(low)
                .mul(low_factor)
                .mul(scale)
                .pack(V::load(high).mul(high_factor).mul(scale))
                .line();
        }
    }
}
