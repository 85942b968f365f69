//! Which units are active, as matrices of bits.

use super::dispatch::dispatch;
use super::vector::Vector;
use crate::nn::Matrix;
use crate::nn::matrix::LANES;

pub(super) const WORD: usize = u64::BITS as usize;

/// A 0/1 matrix. It is stored word column by word column, and padded with zeros to whole 64 × 64 blocks.
#[derive(Default)]
pub(super) struct Bits {
    pub rows: usize,
    pub cols: usize,
    words: Vec<u64>,
}

impl Bits {
    fn reset(&mut self, rows: usize, cols: usize) {
        self.rows = rows;
        self.cols = cols;
        self.words.clear();
        self.words.resize(self.height() * cols.div_ceil(WORD), 0);
    }

    /// For each row, its 64 bits from the column `first` on.
    #[inline]
    pub fn words_from(&self, first: usize) -> &[u64] {
        &self.words[first / WORD * self.height()..][..self.rows]
    }

    /// The share of ones.
    #[inline(always)]
    pub fn density(&self) -> f32 {
        let ones: u32 = self.words.iter().map(|word| word.count_ones()).sum();
        ones as f32 / (self.rows * self.cols) as f32
    }

    fn height(&self) -> usize {
        self.rows.next_multiple_of(WORD)
    }
}

dispatch!(
    /// Marks the values that are not zero.
    pub(super) fn find_active = find_active_on(hidden: &Matrix, active: &mut Bits)
);

#[inline(always)]
pub(super) fn find_active_on<V: Vector>(hidden: &Matrix, active: &mut Bits) {
    active.reset(hidden.rows(), hidden.cols());
    let height = active.height();
    for row in 0..hidden.rows() {
        for (word, lines) in hidden.lines(row).chunks(WORD / LANES).enumerate() {
            let mut bits = 0;
            for (index, line) in lines.iter().enumerate() {
                bits |= u64::from(V::load(line).abs().open_lanes()) << (index * LANES);
            }
            active.words[word * height + row] = bits;
        }
    }
}

/// Transposes each 64 × 64 block by swapping ever smaller squares across its diagonal.
pub(super) fn transpose_bits(bits: &Bits, result: &mut Bits) {
    result.reset(bits.cols, bits.rows);
    let height = bits.height();
    let result_height = result.height();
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
