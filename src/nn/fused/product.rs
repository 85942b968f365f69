//! The matrix product, on floats or on packed 16-bit integers.

use std::ops::Range;

use super::bits::{Bits, WORD, find_active_on, transpose_bits};
use super::dispatch::dispatch;
use super::vector::Vector;
use crate::nn::Matrix;
use crate::nn::matrix::{LANES, Line};

/// The left operand of a product.
#[derive(Clone, Copy)]
pub(in crate::nn) enum Left<'a> {
    Rows(&'a Matrix),
    /// The transpose of this matrix.
    Columns(&'a Matrix),
}

impl Left<'_> {
    pub(super) fn rows(self) -> usize {
        match self {
            Self::Rows(matrix) => matrix.rows(),
            Self::Columns(matrix) => matrix.cols(),
        }
    }

    fn cols(self) -> usize {
        match self {
            Self::Rows(matrix) => matrix.cols(),
            Self::Columns(matrix) => matrix.rows(),
        }
    }
}

/// What happens to a result while it is still in registers.
#[derive(Clone, Copy, Default)]
pub(in crate::nn) struct Finish<'a> {
    /// One row, added to every row.
    pub bias: Option<&'a Matrix>,
    pub relu: bool,
    /// The result is zero wherever this is not positive: the backward pass of ReLU.
    pub gate: Option<&'a Matrix>,
}

/// What one unit of a packed operand stands for: a row of values, with one for each row or column of the result.
#[derive(Clone, Copy)]
pub(super) struct Units<'a> {
    pub of_rows: &'a Matrix,
    pub of_columns: &'a Matrix,
}

dispatch!(
    /// `result = finish(left × right)`.
    pub(in crate::nn) fn multiply = on_floats(left: Left, right: &Matrix, finish: Finish, result: &mut Matrix)
);

dispatch!(
    /// The same for operands that `integer` has packed.
    pub(super) fn multiply_packed =
        on_integers(left: Left, right: &Matrix, units: Units, finish: Finish, result: &mut Matrix)
);

dispatch!(
    /// `multiply`, leaving out the terms whose left factor is zero. After a ReLU that is half of them, and the
    /// sums come out the same.
    pub(in crate::nn) fn multiply_skipping =
        on_sparse_floats(left: Left, right: &Matrix, zeros: &mut Zeros, finish: Finish, result: &mut Matrix)
);

/// Buffers for where the left operand is not zero.
#[derive(Default)]
pub(in crate::nn) struct Zeros {
    by_row: Bits,
    by_column: Bits,
}

/// Skipping shares no load between rows, so it needs this many lines of sums to keep the multipliers busy.
const SPARSE_LINES: usize = 8;
const DENSEST: f32 = 0.8;

#[inline(always)]
fn on_sparse_floats<V: Vector>(
    left: Left,
    right: &Matrix,
    zeros: &mut Zeros,
    finish: Finish,
    result: &mut Matrix,
) {
    let mut product = Product::new(left, right, None, finish, result);
    let mut done = 0;
    if product.width >= SPARSE_LINES && product.depth >= WORD {
        let (Left::Rows(matrix) | Left::Columns(matrix)) = left;
        find_active_on::<V>(matrix, &mut zeros.by_row);
        if zeros.by_row.density() <= DENSEST {
            let terms = match left {
                Left::Rows(_) => &zeros.by_row,
                Left::Columns(_) => {
                    transpose_bits(&zeros.by_row, &mut zeros.by_column);
                    &zeros.by_column
                }
            };
            // As many lines at once as the registers hold. For AVX2 that is six, or fewer if the rest
            // would then be too few for a strip of four.
            loop {
                done += match product.width - done {
                    SPARSE_LINES.. if V::MANY_REGISTERS => {
                        product.sparse_strip::<V, SPARSE_LINES>(terms, done)
                    }
                    _ if V::MANY_REGISTERS => break,
                    ..4 => break,
                    4 | 8 | 9 => product.sparse_strip::<V, 4>(terms, done),
                    5 | 10 => product.sparse_strip::<V, 5>(terms, done),
                    _ => product.sparse_strip::<V, 6>(terms, done),
                };
            }
        }
    }
    product.run::<V, false>(done);
}

#[inline(always)]
fn on_floats<V: Vector>(left: Left, right: &Matrix, finish: Finish, result: &mut Matrix) {
    Product::new(left, right, None, finish, result).run::<V, false>(0);
}

#[inline(always)]
fn on_integers<V: Vector>(
    left: Left,
    right: &Matrix,
    units: Units,
    finish: Finish,
    result: &mut Matrix,
) {
    Product::new(left, right, Some(units), finish, result).run::<V, true>(0);
}

/// Operands whose shapes were checked. `right`, `gate` and `result` have one width, so they have one stride.
struct Product<'a> {
    rows: usize,
    depth: usize,
    width: usize,
    stride: usize,
    left: &'a [f32],
    /// The distance in `left` to the next row.
    row_step: usize,
    /// The distance in `left` to the next term of a sum.
    term_step: usize,
    right: &'a [Line],
    row_units: &'a [f32],
    column_units: &'a [Line],
    bias: Option<&'a [Line]>,
    floor: f32,
    gate: Option<&'a [Line]>,
    result: &'a mut [Line],
}

/// The lines of the right operand that one sweep over the left may use, so that they stay in the L2 cache.
const BLOCK_LINES: usize = 4096;

impl<'a> Product<'a> {
    #[inline(always)]
    fn new(
        left: Left<'a>,
        right: &'a Matrix,
        units: Option<Units<'a>>,
        finish: Finish<'a>,
        result: &'a mut Matrix,
    ) -> Self {
        let rows = left.rows();
        let cols = right.cols();
        let depth = left.cols();
        let (Left::Rows(matrix) | Left::Columns(matrix)) = left;
        let is_transposed = matches!(left, Left::Columns(_));
        let left_stride = matrix.stride() * LANES;
        assert_eq!(depth, right.rows());
        assert!(finish.bias.is_none_or(|bias| bias.cols() == cols));
        assert!(
            finish
                .gate
                .is_none_or(|gate| (gate.rows(), gate.cols()) == (rows, cols))
        );
        assert!(units.is_none_or(|units| (units.of_rows.cols(), units.of_columns.cols()) == (rows, cols)));
        result.reshape(rows, cols);
        Self {
            rows,
            depth,
            width: right.width(),
            stride: right.stride(),
            left: bytemuck::cast_slice(matrix.storage()),
            row_step: if is_transposed { 1 } else { left_stride },
            term_step: if is_transposed { left_stride } else { 1 },
            right: right.storage(),
            row_units: units.map_or(&[], |units| units.of_rows.row(0)),
            column_units: units.map_or(&[], |units| units.of_columns.lines(0)),
            bias: finish.bias.map(|bias| bias.lines(0)),
            floor: if finish.relu { 0.0 } else { f32::NEG_INFINITY },
            gate: finish.gate.map(Matrix::storage),
            result: result.storage_mut(),
        }
    }

    /// Computes `LINES` lines from the marked terms, and returns their number. 64 terms of them stay in the L1 cache.
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "constant ranges unroll, which keeps the sums in registers"
    )]
    fn sparse_strip<V: Vector, const LINES: usize>(&mut self, terms: &Bits, line: usize) -> usize {
        assert!((terms.rows, terms.cols) == (self.rows, self.depth) && line + LINES <= self.width);
        let Self {
            row_step,
            term_step,
            stride,
            ..
        } = *self;
        for first in (0..self.depth).step_by(WORD) {
            let factors = &self.right[first * stride + line..];
            // This holds even if a matrix's padding were not zero.
            let within_depth = u64::MAX >> (first + WORD).saturating_sub(self.depth);
            for (row, &word) in terms.words_from(first).iter().enumerate() {
                let corner = row * stride + line;
                let result = &mut self.result[corner..][..LINES];
                let values = &self.left[row * row_step + first * term_step..];
                let mut sums = [V::zero(); LINES];
                if first > 0 {
                    for j in 0..LINES {
                        sums[j] = V::load(&result[j]);
                    }
                }
                let mut word = word & within_depth;
                while word != 0 {
                    let term = word.trailing_zeros() as usize;
                    word &= word - 1;
                    // SAFETY: `first + term` is below `depth`, and `new` and the assertion checked the other bounds.
                    unsafe {
                        let value = V::splat(*values.get_unchecked(term * term_step));
                        let factors = factors.as_ptr().add(term * stride);
                        for j in 0..LINES {
                            sums[j] = value.mul_add(V::load(&*factors.add(j)), sums[j]);
                        }
                    }
                }
                if first + WORD >= self.depth {
                    let biases = self.bias.map_or(&[Line([0.0; LANES]); LINES][..], |bias| {
                        &bias[line..][..LINES]
                    });
                    for j in 0..LINES {
                        sums[j] = sums[j]
                            .add(V::load(&biases[j]))
                            .at_least(V::splat(self.floor));
                    }
                    if let Some(gate) = self.gate {
                        let gate = &gate[corner..][..LINES];
                        for j in 0..LINES {
                            sums[j] = sums[j].gated(V::load(&gate[j]));
                        }
                    }
                }
                for j in 0..LINES {
                    result[j] = sums[j].line();
                }
            }
        }
        LINES
    }

    /// Computes the lines from `first` on.
    #[inline(always)]
    fn run<V: Vector, const PACKED: bool>(&mut self, first: usize) {
        let block = (BLOCK_LINES / self.depth.max(1)).max(4) / 4 * 4;
        for start in (first..self.width).step_by(block) {
            let lines = start..self.width.min(start + block);
            let mut row = 0;
            while row < self.rows {
                row += match self.rows - row {
                    6.. => self.strip::<V, PACKED, 6>(row, lines.clone()),
                    4.. => self.strip::<V, PACKED, 4>(row, lines.clone()),
                    2.. => self.strip::<V, PACKED, 2>(row, lines.clone()),
                    _ => self.strip::<V, PACKED, 1>(row, lines.clone()),
                };
            }
        }
    }

    #[inline(always)]
    fn strip<V: Vector, const PACKED: bool, const ROWS: usize>(
        &mut self,
        row: usize,
        lines: Range<usize>,
    ) -> usize {
        let mut line = lines.start;
        while line < lines.end {
            line += match lines.end - line {
                4.. if V::MANY_REGISTERS || ROWS == 1 => self.tile::<V, PACKED, ROWS, 4>(row, line),
                2.. if V::MANY_REGISTERS => self.tile::<V, PACKED, ROWS, 2>(row, line),
                _ => self.tile::<V, PACKED, ROWS, 1>(row, line),
            };
        }
        ROWS
    }

    /// Computes one block of the result in registers. Each value is summed term by term, in order.
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "constant ranges unroll, which keeps the sums in registers"
    )]
    fn tile<V: Vector, const PACKED: bool, const ROWS: usize, const LINES: usize>(
        &mut self,
        row: usize,
        line: usize,
    ) -> usize {
        assert!(row + ROWS <= self.rows && line + LINES <= self.width);
        let row_step = self.row_step;
        let term_step = self.term_step;
        let mut sums = [[V::zero(); LINES]; ROWS];
        // SAFETY: `new` checked the shapes, and the assertion keeps the tile inside them. `PACKED` is set only
        // where `new` was given units.
        unsafe {
            let left = self.left.as_ptr().add(row * row_step);
            let right = self.right.as_ptr().wrapping_add(line);
            for term in 0..self.depth {
                let mut factors = [V::zero(); LINES];
                for j in 0..LINES {
                    factors[j] = V::load(&*right.add(term * self.stride + j));
                }
                for i in 0..ROWS {
                    let value = V::splat(*left.add(i * row_step + term * term_step));
                    for j in 0..LINES {
                        sums[i][j] = match PACKED {
                            true => value.dot_packed(factors[j], sums[i][j]),
                            false => value.mul_add(factors[j], sums[i][j]),
                        };
                    }
                }
            }
            let mut biases = [V::zero(); LINES];
            if let Some(bias) = self.bias {
                for j in 0..LINES {
                    biases[j] = V::load(bias.get_unchecked(line + j));
                }
            }
            for i in 0..ROWS {
                for j in 0..LINES {
                    sums[i][j] = match PACKED {
                        true => sums[i][j]
                            .integer_to_float()
                            .mul(V::splat(*self.row_units.get_unchecked(row + i)))
                            .mul_add(
                                V::load(self.column_units.get_unchecked(line + j)),
                                biases[j],
                            ),
                        false => sums[i][j].add(biases[j]),
                    }
                    .at_least(V::splat(self.floor));
                }
            }
            let corner = row * self.stride + line;
            if let Some(gate) = self.gate {
                for i in 0..ROWS {
                    for j in 0..LINES {
                        sums[i][j] = sums[i][j]
                            .gated(V::load(gate.get_unchecked(corner + i * self.stride + j)));
                    }
                }
            }
            let result = self.result.as_mut_ptr().add(corner);
            let stride = self.stride;
            for i in 0..ROWS {
                for j in 0..LINES {
                    *result.add(i * stride + j) = sums[i][j].line();
                }
            }
        }
        LINES
    }
}
