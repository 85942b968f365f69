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

use super::bits::{Bits, WORD};
use super::dispatch::dispatch;
use super::vector::Vector;
use crate::nn::Matrix;
use crate::nn::matrix::Line;

/// The tables that cover one word of bits.
const TABLES: usize = WORD / 4;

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
    let GatedProduct {
        outer,
        bits,
        inner,
        terms,
        gate,
    } = product;
    assert_eq!(
        (bits.rows, bits.cols, bits.cols),
        (outer.len(), inner.len(), terms.rows())
    );
    assert!(gate.is_none_or(|gate| (gate.rows(), gate.cols()) == (bits.rows, terms.cols())));
    result.reshape(bits.rows, terms.cols());
    let line = strips::<V, 2>(product, 0, result);
    strips::<V, 1>(product, line, result);
}

/// Computes as many strips of `LINES` lines as fit after `start`, and returns where they end.
#[inline(always)]
fn strips<V: Vector, const LINES: usize>(
    product: GatedProduct,
    start: usize,
    result: &mut Matrix,
) -> usize {
    let end = result.width() - (result.width() - start) % LINES;
    if start == end {
        return end;
    }
    let mut tables: Tables<LINES> = [[[Line::default(); LINES]; 16]; TABLES];
    for line in (start..end).step_by(LINES) {
        for first_term in (0..product.inner.len()).step_by(4 * TABLES) {
            fill_tables::<V, LINES>(product, first_term, line, &mut tables);
            let is_first = first_term == 0;
            let is_last = first_term + 4 * TABLES >= product.inner.len();
            match (is_first, is_last) {
                (true, true) => {
                    look_up::<V, LINES, true, true>(product, first_term, line, &tables, result)
                }
                (true, false) => {
                    look_up::<V, LINES, true, false>(product, first_term, line, &tables, result)
                }
                (false, true) => {
                    look_up::<V, LINES, false, true>(product, first_term, line, &tables, result)
                }
                (false, false) => {
                    look_up::<V, LINES, false, false>(product, first_term, line, &tables, result)
                }
            }
        }
    }
    end
}

/// For each four terms, the sums of their 16 subsets. The strip is narrow enough for this to stay in the L1 cache.
type Tables<const LINES: usize> = [[[Line; LINES]; 16]; TABLES];

#[inline(always)]
#[expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, which keeps the sums in registers"
)]
fn fill_tables<V: Vector, const LINES: usize>(
    product: GatedProduct,
    first_term: usize,
    line: usize,
    tables: &mut Tables<LINES>,
) {
    let terms = product.terms.storage();
    let stride = product.terms.stride();
    for (index, table) in tables.iter_mut().enumerate() {
        let mut scaled = [[V::zero(); LINES]; 4];
        for bit in 0..4 {
            let term = first_term + 4 * index + bit;
            if let Some(&factor) = product.inner.get(term) {
                let lines = &terms[term * stride + line..][..LINES];
                for j in 0..LINES {
                    scaled[bit][j] = V::load(&lines[j]).mul(V::splat(factor));
                }
            }
        }
        for j in 0..LINES {
            let mut sums = [V::zero(); 16];
            for bit in 0..4 {
                for without in 0..1 << bit {
                    sums[without | 1 << bit] = sums[without].add(scaled[bit][j]);
                }
            }
            for subset in 1..16 {
                table[subset][j] = sums[subset].line();
            }
        }
    }
}

#[inline(always)]
#[expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, which keeps the sums in registers"
)]
fn look_up<V: Vector, const LINES: usize, const FIRST: bool, const LAST: bool>(
    product: GatedProduct,
    first_term: usize,
    line: usize,
    tables: &Tables<LINES>,
    result: &mut Matrix,
) {
    let selectors = product.bits.words_from(first_term);
    let stride = result.stride();
    let gate = product.gate.map(Matrix::storage);
    let result = result.storage_mut();
    for (row, (selector, &factor)) in selectors.iter().zip(product.outer).enumerate() {
        let corner = row * stride + line;
        let lines = &mut result[corner..corner + LINES];
        let mut sums = [V::zero(); LINES];
        for j in 0..LINES {
            sums[j] = if FIRST { sums[j] } else { V::load(&lines[j]) };
        }
        // Training leaves many units dead, and their rows of Aᵀ empty.
        if *selector != 0 {
            for index in 0..TABLES {
                let entry = &tables[index][(selector >> (4 * index) & 15) as usize];
                for j in 0..LINES {
                    sums[j] = sums[j].add(V::load(&entry[j]));
                }
            }
        }
        if LAST {
            for j in 0..LINES {
                sums[j] = sums[j].mul(V::splat(factor));
            }
            if let Some(gate) = gate {
                let gate = &gate[corner..corner + LINES];
                for j in 0..LINES {
                    sums[j] = sums[j].gated(V::load(&gate[j]));
                }
            }
        }
        for j in 0..LINES {
            lines[j] = sums[j].line();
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
fn head_gradients_on<V: Vector>(
    hidden: &Matrix,
    weight: &Matrix,
    slopes: &[f32],
    into: HeadGradients,
) {
    let of_weight = into.output_weight.lines_mut(0);
    let of_bias = into.hidden_bias.lines_mut(0);
    of_weight.fill(Line::default());
    of_bias.fill(Line::default());
    for (row, &slope) in slopes.iter().enumerate() {
        let slope = V::splat(slope);
        for ((hidden, of_weight), of_bias) in hidden
            .lines(row)
            .iter()
            .zip(&mut *of_weight)
            .zip(&mut *of_bias)
        {
            let hidden = V::load(hidden);
            *of_weight = hidden.mul_add(slope, V::load(of_weight)).line();
            *of_bias = V::load(of_bias).add(slope.gated(hidden)).line();
        }
    }
    for (of_bias, weight) in of_bias.iter_mut().zip(weight.lines(0)) {
        *of_bias = V::load(of_bias).mul(V::load(weight)).line();
    }
}
