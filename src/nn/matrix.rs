//! A row-major f32 matrix, laid out for vector kernels.

use bytemuck::{Pod, Zeroable};

use super::memory::prefer_huge_pages;

pub(super) const LANES: usize = 16;

/// One cache line of values, and the unit in which kernels work.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line(pub [f32; LANES]);

/// Every row starts on a cache line and is padded with zeros to whole lines.
#[derive(Clone, Debug, Default)]
pub struct Matrix {
    rows: usize,
    cols: usize,
    /// Lines from one row to the next.
    stride: usize,
    data: Vec<Line>,
}

impl Matrix {
    pub fn zeros(rows: usize, cols: usize) -> Self {
        let mut matrix = Self::default();
        matrix.reshape(rows, cols);
        matrix
    }

    pub fn from_values(rows: usize, cols: usize, values: &[f32]) -> Self {
        assert_eq!(values.len(), rows * cols);
        let mut matrix = Self::zeros(rows, cols);
        for (row, values) in values.chunks_exact(cols).enumerate() {
            matrix.row_mut(row).copy_from_slice(values);
        }
        matrix
    }

    /// Changes the shape and keeps the allocation. The values are then unspecified.
    pub fn reshape(&mut self, rows: usize, cols: usize) {
        if cols != self.cols {
            self.data.clear();
        }
        self.reshape_for_overwriting(rows, cols);
    }

    /// `reshape` for a kernel that is about to write every line, padding included.
    pub(super) fn reshape_for_overwriting(&mut self, rows: usize, cols: usize) {
        let lines = cols.div_ceil(LANES);
        // Rows that lie a large power of two apart would compete for the same few cache sets.
        self.stride = lines + usize::from(lines.is_multiple_of(8));
        (self.rows, self.cols) = (rows, cols);
        if self.data.len() < rows * self.stride {
            self.data
                .reserve_exact(rows * self.stride - self.data.len());
            prefer_huge_pages(self.data.spare_capacity_mut());
            self.data.resize(rows * self.stride, Line::default());
        }
    }

    /// Leaves no rows, for `push_row` to add some of this width.
    pub fn clear(&mut self, cols: usize) {
        self.reshape(0, cols);
    }

    /// Adds a row, whose values are unspecified.
    #[inline]
    pub fn push_row(&mut self) -> &mut [f32] {
        self.rows += 1;
        if self.data.len() < self.rows * self.stride {
            self.data.resize(self.rows * self.stride, Line::default());
        }
        self.row_mut(self.rows - 1)
    }

    /// A copy of some rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        let mut selected = Self::zeros(rows.len(), self.cols);
        for (index, &row) in rows.iter().enumerate() {
            selected.row_mut(index).copy_from_slice(self.row(row));
        }
        selected
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        &bytemuck::cast_slice(self.lines(row))[..self.cols]
    }

    #[inline]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let cols = self.cols;
        &mut bytemuck::cast_slice_mut(self.lines_mut(row))[..cols]
    }

    /// The first value of each row: all there is of a value network's output.
    pub fn column(&self) -> impl Iterator<Item = f32> {
        (0..self.rows).map(|row| self.row(row)[0])
    }

    pub fn values(&self) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.rows * self.cols);
        for row in 0..self.rows {
            values.extend_from_slice(self.row(row));
        }
        values
    }

    /// The lines that hold one row's values.
    #[inline]
    pub(super) fn width(&self) -> usize {
        self.cols.div_ceil(LANES)
    }

    #[inline]
    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    #[inline]
    pub(super) fn lines(&self, row: usize) -> &[Line] {
        &self.data[row * self.stride..][..self.width()]
    }

    #[inline]
    pub(super) fn lines_mut(&mut self, row: usize) -> &mut [Line] {
        let width = self.width();
        &mut self.data[row * self.stride..][..width]
    }

    /// All rows, with the padding between them: `rows() * stride()` lines.
    #[inline]
    pub(super) fn storage(&self) -> &[Line] {
        &self.data[..self.rows * self.stride]
    }

    #[inline]
    pub(super) fn storage_mut(&mut self) -> &mut [Line] {
        &mut self.data[..self.rows * self.stride]
    }
}
