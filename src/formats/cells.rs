//! A small table in memory, read cell by cell.

use std::path::Path;

use anyhow::{Context, Result};
use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;

use super::table::{Table, as_numbers, column};

pub struct Cells(pub RecordBatch);

impl Cells {
    pub fn of_file(path: &Path) -> Result<Self> {
        let table = Table::open(path)?;
        let schema = table.schema();
        let batches = table.batches()?.collect::<Result<Vec<_>, _>>()?;
        Ok(Self(concat_batches(&schema, &batches)?))
    }

    pub fn rows(&self) -> usize {
        self.0.num_rows()
    }

    /// A null is NaN.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        as_numbers(column(&self.0, name)?)
    }

    pub fn number(&self, name: &str, row: usize) -> Result<Option<f64>> {
        let number = as_numbers(&column(&self.0, name)?.slice(row, 1))?[0];
        Ok(Some(number).filter(|number| !number.is_nan()))
    }

    pub fn text(&self, name: &str, row: usize) -> Result<String> {
        let texts = column(&self.0, name)?.as_string_opt::<i32>();
        Ok(texts
            .with_context(|| format!("`{name}` holds no text"))?
            .value(row)
            .into())
    }
}
