//! Arrow tables as CSV that is safe to open in a spreadsheet.

use std::io::Write;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type};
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
    values: Values<'a>,
    /// The fields that it takes in each row.
    width: usize,
}

enum Values<'a> {
    /// Most of a dataset. They are printed as Arrow would print them, without its cost for each value.
    Floats(&'a [f32]),
    Numbers(ArrayFormatter<'a>),
    Text(ArrayFormatter<'a>),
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
        let formatter = ArrayFormatter::try_new(values, &options)?;
        let values = match values.as_primitive_opt::<Float32Type>() {
            Some(floats) if values.null_count() == 0 => Values::Floats(floats.values()),
            _ if values.data_type().is_numeric() => Values::Numbers(formatter),
            _ => Values::Text(formatter),
        };
        columns.push(Column { values, width });
    }
    let mut line = csv::ByteRecord::new();
    let mut digits = ryu::Buffer::new();
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        line.clear();
        for column in &columns {
            for index in row * column.width..(row + 1) * column.width {
                text.clear();
                match &column.values {
                    Values::Floats(floats) => {
                        line.push_field(digits.format(floats[index]).as_bytes())
                    }
                    Values::Numbers(numbers) => {
                        numbers.value(index).write(&mut text)?;
                        line.push_field(text.as_bytes());
                    }
                    Values::Text(texts) => {
                        texts.value(index).write(&mut text)?;
                        line.push_field(spreadsheet_text(&text).as_bytes());
                    }
                }
            }
        }
        line.extend(last_field);
        writer.write_byte_record(&line)?;
    }
    Ok(())
}
