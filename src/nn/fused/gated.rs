//! The backward pass under a single output, without multiplying matrices.
//!
//! A value network ends in q = w·h + b with h = relu(W x + c). For a batch with ∂loss/∂q = g, the gradient at
//! the last hidden layer is diag(g) A diag(w), where A holds a 1 for each active unit and 0 elsewhere. So
//!
//! ```text
//! ∂loss/∂x = diag(g) A  (diag(w) W)
//! ∂loss/∂W = diag(w) Aᵀ (diag(g) x)
//! ```
//!
//! A product with a 0/1 matrix only adds rows. With the 16 sums of every four rows in a table (the "four
//! Russians" method), one addition replaces four multiply-adds.

use super::vector::{Vector, dispatch};
use crate::nn::Matrix;
use crate::nn::matrix::{LANES, Line};

const WORD: usize = u64::BITS as usize;
/// The tables that cover one word of bits.
const TABLES: usize = WORD / 4;

/// A 0/1 matrix. It is stored word column by word column, and padded with zeros to whole 64 × 64 blocks.
#[derive(Default)]
pub(super) struct Bits {
    rows: usize,
    cols: usize,
    words: Vec<u64>,
}

impl Bits {
    fn reset(&mut self, rows: usize, cols: usize) {
        (self.rows, self.cols) = (rows, cols);
        self.words.clear();
        self.words.resize(self.height() * cols.div_ceil(WORD), 0);
    }

    fn height(&self) -> usize {
        self.rows.next_multiple_of(WORD)
    }
}

dispatch!(
    /// Marks the positive values.
    pub(super) fn find_active = find_active_on(hidden: &Matrix, active: &mut Bits)
);

#[inline(always)]
fn find_active_on<V: Vector>(hidden: &Matrix, active: &mut Bits) {
    active.reset(hidden.rows(), hidden.cols());
    let height = active.height();
    for row in 0..hidden.rows() {
        for (word, lines) in hidden.lines(row).chunks(WORD / LANES).enumerate() {
            let mut bits = 0;
            for (index, line) in lines.iter().enumerate() {
                bits |= u64::from(V::load(line).open_lanes()) << (index * LANES);
            }
            active.words[word * height + row] = bits;
        }
    }
}

/// Transposes each 64 × 64 block by swapping ever smaller squares across its diagonal.
pub(super) fn transpose_bits(bits: &Bits, result: &mut Bits) {
    result.reset(bits.cols, bits.rows);
    let (height, result_height) = (bits.height(), result.height());
    for row in (0..height).step_by(WORD) {
        for col in (0..result_height).step_by(WORD) {
            let block = &mut result.words[row / WORD * result_height + col..][..WORD];
            block.copy_from_slice(&bits.words[col / WORD * height + row..][..WORD]);
            for size in [32, 16, 8, 4, 2, 1] {
                let low_halves = u64::MAX / ((1 << size) + 1);
                for pair in block.chunks_exact_mut(2 * size) {
                    let (upper, lower) = pair.split_at_mut(size);
                    for (upper, lower) in upper.iter_mut().zip(lower) {
                        let difference = (*upper >> size ^ *lower) & low_halves;
                        *upper ^= difference << size;
                        *lower ^= difference;
                    }
                }
            }
        }
    }
}

/// diag(outer) × bits × diag(inner) × terms, zeroed wherever `gate` is not positive.
#[derive(Clone, Copy)]
pub(super) struct GatedProduct<'a> {
    pub outer: &'a [f32],
    pub bits: &'a Bits,
    pub inner: &'a [f32],
    pub terms: &'a Matrix,
    pub gate: Option<&'a Matrix>,
}

dispatch!(pub(super) fn multiply_gated = multiply_gated_on(product: GatedProduct, result: &mut Matrix));

#[inline(always)]
fn multiply_gated_on<V: Vector>(product: GatedProduct, result: &mut Matrix) {
    assert_eq!((product.bits.rows, product.bits.cols), (product.outer.len(), product.terms.rows()));
    result.reshape(product.bits.rows, product.terms.cols());
    let width = result.width();
    let mut tables = [[[Line::default(); 2]; 16]; TABLES];
    for line in (0..width - width % 2).step_by(2) {
        columns::<V, 2>(product, line, &mut tables, result);
    }
    if width % 2 == 1 {
        columns::<V, 1>(product, width - 1, &mut [[[Line::default(); 1]; 16]; TABLES], result);
    }
}

/// Computes a strip of the result that is narrow enough for its tables to stay in the L1 cache.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, which keeps the sums in registers")]
fn columns<V: Vector, const LINES: usize>(
    product: GatedProduct,
    line: usize,
    tables: &mut [[[Line; LINES]; 16]; TABLES],
    result: &mut Matrix,
) {
    let GatedProduct { outer, bits, inner, terms, gate } = product;
    let (words, stride) = (bits.cols.div_ceil(WORD), result.stride());
    for (word, selectors) in bits.words.chunks_exact(bits.height()).enumerate() {
        for (index, table) in tables.iter_mut().enumerate() {
            for j in 0..LINES {
                let mut sums = [V::zero(); 16];
                for bit in 0..4 {
                    let term = word * WORD + index * 4 + bit;
                    let scaled = match term < terms.rows() {
                        true => V::load(&terms.storage()[term * stride + line + j]).mul(V::splat(inner[term])),
                        false => V::zero(),
                    };
                    for without in 0..1 << bit {
                        sums[without | 1 << bit] = sums[without].add(scaled);
                    }
                }
                for choice in 1..16 {
                    table[choice][j] = sums[choice].line();
                }
            }
        }
        for (row, (lines, selector)) in result.storage_mut().chunks_exact_mut(stride).zip(selectors).enumerate() {
            let lines = &mut lines[line..line + LINES];
            let mut sums = [V::zero(); LINES];
            if word > 0 {
                for j in 0..LINES {
                    sums[j] = V::load(&lines[j]);
                }
            }
            for index in 0..TABLES {
                let entry = &tables[index][(selector >> (4 * index) & 15) as usize];
                for j in 0..LINES {
                    sums[j] = sums[j].add(V::load(&entry[j]));
                }
            }
            if word + 1 == words {
                for j in 0..LINES {
                    sums[j] = sums[j].mul(V::splat(outer[row]));
                    if let Some(gate) = gate {
                        sums[j] = sums[j].gated(V::load(&gate.storage()[row * stride + line + j]));
                    }
                }
            }
            for j in 0..LINES {
                lines[j] = sums[j].line();
            }
        }
    }
}

/// The gradients that need no product: of the output's weights w, and of the last hidden layer's bias c.
pub(super) struct HeadGradients<'a> {
    pub output_weight: &'a mut Matrix,
    pub hidden_bias: &'a mut Matrix,
}

dispatch!(
    pub(super) fn head_gradients = head_gradients_on(hidden: &Matrix, weight: &Matrix, slopes: &[f32], into: HeadGradients)
);

#[inline(always)]
fn head_gradients_on<V: Vector>(hidden: &Matrix, weight: &Matrix, slopes: &[f32], into: HeadGradients) {
    let (of_weight, of_bias) = (into.output_weight.lines_mut(0), into.hidden_bias.lines_mut(0));
    of_weight.fill(Line::default());
    of_bias.fill(Line::default());
    for (row, &slope) in slopes.iter().enumerate() {
        let slope = V::splat(slope);
        for ((hidden, of_weight), of_bias) in hidden.lines(row).iter().zip(&mut *of_weight).zip(&mut *of_bias) {
            let hidden = V::load(hidden);
            *of_weight = hidden.mul_add(slope, V::load(of_weight)).line();
            *of_bias = V::load(of_bias).add(slope.gated(hidden)).line();
        }
    }
    for (of_bias, weight) in of_bias.iter_mut().zip(weight.lines(0)) {
        *of_bias = V::load(of_bias).mul(V::load(weight)).line();
    }
}
