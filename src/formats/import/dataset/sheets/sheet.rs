//! Named columns, whatever file holds them.

use anyhow::Result;

use super::words::label_of_number;
use crate::formats::import::array::{Array, count_values};
use crate::nn::memory::prefer_huge_pages;

/// A column of so many fills a huge page.
const FREED_ROWS: usize = 1 << 18;

/// `width` numbers for each row. An empty cell is NaN.
#[derive(Clone, Default)]
pub struct Column {
    pub width: usize,
    pub values: Vec<f64>,
    /// If it has any, each value is a place among them.
    pub words: Vec<String>,
}

impl Column {
    pub fn new(width: usize, values: Vec<f64>) -> Self {
        Self {
            width,
            values,
            words: Vec::new(),
        }
    }

    pub fn of_scalars(values: Vec<f64>) -> Self {
        Self::new(1, values)
    }

    /// With `false` and `true` for 0 and 1, if words were asked for.
    pub fn of_booleans(array: Array, reading: Reading) -> Self {
        let mut column = Self::from(array);
        if reading == Reading::Words
            && column
                .values
                .iter()
                .all(|&value| value == 0.0 || value == 1.0)
        {
            column.words = vec!["false".into(), "true".into()];
        }
        column
    }

    /// What one of its values stands for.
    pub fn label(&self, value: f64) -> String {
        match self.words.get(value as usize) {
            Some(word) => word.clone(),
            None => label_of_number(value),
        }
    }

    /// Puts columns of equal length next to each other.
    pub fn joined(mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let width: usize = parts.iter().map(|part| part.width).sum();
        let rows = parts.first().map_or(0, Self::rows);
        let mut values = vec![0.0; rows * width];
        prefer_huge_pages(&values);
        // From the end, so that the parts can give back their memory as the whole takes its own.
        for first in (0..rows).step_by(FREED_ROWS).rev() {
            let block = &mut values[first * width..(rows.min(first + FREED_ROWS)) * width];
            for (row, whole) in (first..).zip(block.chunks_exact_mut(width.max(1))) {
                let mut places = whole.iter_mut();
                for part in &parts {
                    for (value, place) in part.row(row).iter().zip(&mut places) {
                        *place = *value;
                    }
                }
            }
            for part in &mut parts {
                part.values.truncate(first * part.width);
                part.values.shrink_to_fit();
            }
        }
        Self::new(width, values)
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
        Self::new(self.width, values)
    }
}

impl From<Array> for Column {
    fn from(array: Array) -> Self {
        Self::new(Shape::of_array(&array.shape).width, array.values)
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// At most.
    pub rows: usize,
    pub width: usize,
    pub may_be_text: bool,
}

impl Shape {
    /// An array's first axis counts rows, and the others are flattened.
    pub fn of_array(lengths: &[usize]) -> Self {
        Self {
            rows: lengths.first().copied().unwrap_or(1),
            width: count_values(lengths.get(1..).unwrap_or_default()),
            may_be_text: false,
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
    /// Single values, which come back as `Column::words` unless the format holds them as numbers.
    Words,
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
    /// It may stop after `most_rows`.
    fn read_each(&mut self, requests: &[Request], most_rows: usize) -> Result<Vec<Result<Column>>>;

    fn read(&mut self, requests: &[Request]) -> Result<Vec<Column>> {
        self.read_each(requests, usize::MAX)?.into_iter().collect()
    }

    /// What the file says of itself, under this key.
    fn metadata(&self, _key: &str) -> Option<String> {
        None
    }

    fn place(&self, row: usize) -> String {
        format!("row {row} (counting from 0)")
    }
}
