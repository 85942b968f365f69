//! `show` and `export`.

use std::path::Path;

use anyhow::{Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::array_value_to_string;

use super::arguments::TableArguments;
use super::exit::SUCCESS;
use super::terminal::{Printout, notes};
use super::text::{self, NULL};
use crate::formats::table;
use crate::study::{Study, Sweep};

pub fn show(
    study: &Study,
    arguments: &TableArguments,
    brief: bool,
    limit: usize,
    out: &mut Printout,
) -> Result<u8> {
    let sweep = study.sweep(&arguments.stage, &arguments.query())?;
    out.results += &render(&sweep, brief, limit)?;
    out.notes.extend(notes(&sweep.remarks()));
    if sweep.missing > 0 {
        let missing = text::count(sweep.missing, "instance");
        out.notes.push(format!(
            "warning: this table lacks {missing} that `run` has yet to make"
        ));
    }
    Ok(SUCCESS)
}

pub fn export(
    study: &Study,
    arguments: &TableArguments,
    path: &Path,
    out: &mut Printout,
) -> Result<u8> {
    let exported = study.export(&arguments.stage, &arguments.query(), path)?;
    let instances = text::count(exported.instances, "instance");
    out.notes
        .push(format!("wrote {} from {instances}", path.display()));
    out.notes.extend(notes(&exported.remarks));
    Ok(SUCCESS)
}

/// The first rows of a sweep, as text.
struct Excerpt {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    /// How many of the columns are axes. They come first.
    axes: usize,
    is_cut_short: bool,
}

/// `brief` keeps the headline rows and columns.
pub fn render(sweep: &Sweep, brief: bool, limit: usize) -> Result<String> {
    let output = &sweep.output;
    let brief = brief && !output.headline.is_empty();
    let mut excerpt = Excerpt::read(sweep, brief, limit)?;
    if brief {
        for index in (excerpt.axes..excerpt.header.len()).rev() {
            let name = excerpt.header[index].as_str();
            let has_values = excerpt.rows.iter().any(|row| row[index] != NULL);
            if !(output.headline.contains(&name)
                || has_values && output.headline_if_any.contains(&name))
            {
                excerpt.remove_column(index);
            }
        }
    }
    let mut table = text::table(&excerpt.header, &excerpt.rows);
    if excerpt.is_cut_short {
        table += &format!("… only the first {limit} rows: `show --limit` or `export` gives more\n");
    }
    Ok(table)
}

impl Excerpt {
    fn read(sweep: &Sweep, brief: bool, limit: usize) -> Result<Self> {
        let mut excerpt = Self {
            header: Vec::new(),
            rows: Vec::new(),
            axes: sweep.stage.axes.len(),
            is_cut_short: false,
        };
        for batch in sweep.batches() {
            let mut batch = batch?;
            if brief && let Some((flag, _)) = sweep.output.headline_rows {
                batch = filter_record_batch(&batch, table::column(&batch, flag)?.as_boolean())?;
            }
            if sweep.output.has_labels {
                excerpt.axes = batch.num_columns() - sweep.output.columns.len();
            }
            let fields = batch.schema_ref().fields();
            let header: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
            ensure!(
                excerpt.header.is_empty() || excerpt.header == header,
                "these instances have different columns, so they fit no one table: pick some with --where"
            );
            excerpt.header = header;
            for row in 0..batch.num_rows() {
                if excerpt.rows.len() == limit {
                    excerpt.is_cut_short = true;
                    return Ok(excerpt);
                }
                let mut cells = Vec::new();
                for (index, column) in batch.columns().iter().enumerate() {
                    cells.push(readable(column, row, index < excerpt.axes)?);
                }
                excerpt.rows.push(cells);
            }
        }
        Ok(excerpt)
    }

    fn remove_column(&mut self, index: usize) {
        self.header.remove(index);
        for row in &mut self.rows {
            row.remove(index);
        }
    }
}

/// A label is never rounded.
fn readable(column: &ArrayRef, row: usize, is_label: bool) -> Result<String> {
    let float = || column.as_primitive::<Float64Type>().value(row);
    Ok(match column.data_type() {
        _ if column.is_null(row) => NULL.into(),
        DataType::FixedSizeList(_, width) => format!("[{}]", text::count(*width as usize, "value")),
        DataType::Float64 if is_label => float().to_string(),
        DataType::Float64 => text::number(float()),
        _ => array_value_to_string(column, row)?,
    })
}
