//! Named columns, whatever file holds them.

use anyhow::Result;

use crate::formats::import::array::{Array, count_values};

/// `width` numbers for each row. An empty cell is NaN.
#[derive(Clone, Default)]
pub struct Column {
    pub width: usize,
    pub values: Vec<f64>,
}

impl Column {
    pub fn of_scalars(values: Vec<f64>) -> Self {
        Self { width: 1, values }
    }

    /// Puts columns of equal length next to each other.
    pub fn joined(mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let width = parts.iter().map(|part| part.width).sum();
        let rows = parts.first().map_or(0, Self::rows);
        let mut values = Vec::with_capacity(rows * width);
        for row in 0..rows {
            for part in &parts {
                values.extend_from_slice(part.row(row));
            }
        }
        Self { width, values }
    }

    pub fn rows(&self) -> usize {
        self.values.len().checked_div(self.width).unwrap_or(0)
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.width..][..self.width]
    }

    /// These rows, in this order.
    pub fn take(&self, rows: impl ExactSizeIterator<Item = usize>) -> Self {
        let mut values = Vec::with_capacity(rows.len() * self.width);
        for row in rows {
            values.extend_from_slice(self.row(row));
        }
        Self {
            width: self.width,
            values,
        }
    }
}

impl From<Array> for Column {
    fn from(array: Array) -> Self {
        Self {
            width: Shape::of_array(&array.shape).width,
            values: array.values,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// At most.
    pub rows: usize,
    pub width: usize,
}

impl Shape {
    /// An array's first axis counts rows, and the others are flattened.
    pub fn of_array(lengths: &[usize]) -> Self {
        Self {
            rows: lengths.first().copied().unwrap_or(1),
            width: count_values(lengths.get(1..).unwrap_or_default()),
        }
    }

    pub fn values(self) -> u64 {
        self.rows.saturating_mul(self.width) as u64
    }
}

/// The median, so that an odd first row is the one that gets the blame.
pub fn usual_width(widths: impl Iterator<Item = usize>) -> Option<usize> {
    let mut widths: Vec<_> = widths.collect();
    widths.sort_unstable();
    widths.get(widths.len() / 2).copied()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// Numbers, or flags as words.
    Numbers,
    /// Numbers, or dates and times.
    Times,
    /// Values of any type, which come back numbered by their first appearance.
    Labels,
}

pub struct Request<'a> {
    pub name: &'a str,
    pub reading: Reading,
}

impl<'a> Request<'a> {
    pub fn numbers(name: &'a str) -> Self {
        Self {
            name,
            reading: Reading::Numbers,
        }
    }
}

pub trait Sheet {
    /// The format's name.
    fn origin(&self) -> &'static str;

    fn names(&self) -> Vec<String>;

    fn shape(&mut self, name: &str) -> Result<Shape>;

    /// A result for each request, since one unreadable column need not spoil the others.
    fn read_each(&mut self, requests: &[Request]) -> Result<Vec<Result<Column>>>;

    fn read(&mut self, requests: &[Request]) -> Result<Vec<Column>> {
        self.read_each(requests)?.into_iter().collect()
    }

    fn place(&self, row: usize) -> String {
        format!("row {row} (counting from 0)")
    }
}
