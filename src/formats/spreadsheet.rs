//! Arrow tables as CSV that is safe to open in a spreadsheet.
//!
//! Nearly every field is a number, which needs no quotes. So only text is checked for them.

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::table::spreadsheet_text;

const USUAL_FIELD_BYTES: usize = 12;

/// A vector becomes the columns `obs_0`, `obs_1`, ….
pub fn column_names(batch: &RecordBatch) -> Vec<String> {
    let mut names = Vec::new();
    for field in batch.schema_ref().fields() {
        let name = field.name();
        match field.data_type() {
            DataType::FixedSizeList(_, width) => {
                names.extend((0..*width).map(|index| format!("{name}_{index}")));
            }
            _ => names.push(name.clone()),
        }
    }
    names
}

pub fn header(names: &[String]) -> String {
    let mut line = String::new();
    for name in names {
        push_text(name, &mut line);
        line.push(',');
    }
    end_line(0, &mut line);
    line
}

struct Column<'a> {
    values: Values<'a>,
    /// The fields that it takes in each row.
    width: usize,
}

enum Values<'a> {
    /// Most of a dataset, so they are spared Arrow's cost for each value.
    Floats(&'a [f32]),
    Numbers(ArrayFormatter<'a>),
    Text(ArrayFormatter<'a>),
}

/// `last_field` is added to every row.
pub fn rows(batch: &RecordBatch, last_field: Option<&str>) -> Result<String> {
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

    let fields: usize = columns.iter().map(|column| column.width).sum();
    let mut lines = String::with_capacity(batch.num_rows() * fields * USUAL_FIELD_BYTES);
    let mut digits = zmij::Buffer::new();
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        let start = lines.len();
        for column in &columns {
            for index in row * column.width..(row + 1) * column.width {
                match &column.values {
                    Values::Floats(floats) => lines.push_str(digits.format(floats[index])),
                    Values::Numbers(numbers) => numbers.value(index).write(&mut lines)?,
                    Values::Text(texts) => {
                        text.clear();
                        texts.value(index).write(&mut text)?;
                        push_text(&text, &mut lines);
                    }
                }
                lines.push(',');
            }
        }
        if let Some(text) = last_field {
            push_text(text, &mut lines);
            lines.push(',');
        }
        end_line(start, &mut lines);
    }
    Ok(lines)
}

/// Quoted as in RFC 4180, where it must be.
fn push_text(text: &str, line: &mut String) {
    let text = spreadsheet_text(text);
    if text.contains([',', '"', '\r', '\n']) {
        *line += &format!("\"{}\"", text.replace('"', "\"\""));
    } else {
        *line += &text;
    }
}

/// Replaces the comma after the last field of the line that begins at `start`.
fn end_line(start: usize, lines: &mut String) {
    lines.pop();
    // Readers skip an empty line.
    if lines.len() == start {
        *lines += "\"\"";
    }
    lines.push('\n');
}
