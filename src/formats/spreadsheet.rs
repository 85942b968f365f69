//! Arrow tables as CSV that is safe to open in a spreadsheet.

use std::io::Write;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::table::spreadsheet_text;

/// A vector becomes the columns `obs_0`, `obs_1`, ….
pub fn header(batch: &RecordBatch) -> Vec<String> {
    let mut header = Vec::new();
    for field in batch.schema_ref().fields() {
        let name = spreadsheet_text(field.name());
        match field.data_type() {
            DataType::FixedSizeList(_, width) => {
                header.extend((0..*width).map(|index| format!("{name}_{index}")));
            }
            _ => header.push(name),
        }
    }
    header
}

struct Column<'a> {
    values: ArrayFormatter<'a>,
    /// The fields that it takes in each row.
    width: usize,
    is_numeric: bool,
}

/// `last_field` is added to every row.
pub fn write_rows(
    writer: &mut csv::Writer<impl Write>,
    batch: &RecordBatch,
    last_field: Option<&str>,
) -> Result<()> {
    let options = FormatOptions::default();
    let mut columns = Vec::new();
    for column in batch.columns() {
        let (values, width) = match column.as_fixed_size_list_opt() {
            Some(vectors) => (vectors.values(), vectors.value_length() as usize),
            None => (column, 1),
        };
        columns.push(Column {
            values: ArrayFormatter::try_new(values, &options)?,
            width,
            is_numeric: values.data_type().is_numeric(),
        });
    }
    let mut field = String::new();
    for row in 0..batch.num_rows() {
        for column in &columns {
            for index in row * column.width..(row + 1) * column.width {
                field.clear();
                column.values.value(index).write(&mut field)?;
                if column.is_numeric {
                    writer.write_field(&field)?;
                } else {
                    writer.write_field(spreadsheet_text(&field))?;
                }
            }
        }
        // This ends the line.
        writer.write_record(last_field)?;
    }
    Ok(())
}
