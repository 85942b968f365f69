//! `show`.

use std::fmt::Write;

use anyhow::{Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::array_value_to_string;
use serde_json::{Map, Value, json};

use super::arguments::Show;
use super::exit::SUCCESS;
use super::terminal::{Printout, notes};
use super::text::{self, NULL};
use crate::formats::table;
use crate::study::{Study, Sweep};

const MOST_PRINTED_ROWS: usize = 1000;

pub fn show(study: &Study, arguments: &Show, out: &mut Printout) -> Result<u8> {
    let sweep = study.sweep(&arguments.table.stage, &arguments.table.query())?;
    if arguments.json {
        let limit = arguments.limit.unwrap_or(usize::MAX);
        let excerpt = Excerpt::read(&sweep, arguments.brief, limit)?;
        write_json(&sweep, &excerpt, &mut out.results)?;
    } else {
        let limit = arguments.limit.unwrap_or(MOST_PRINTED_ROWS);
        out.results += &render(&sweep, arguments.brief, limit)?;
        out.notes.extend(notes(&sweep.remarks()));
    }
    if sweep.missing > 0 {
        let missing = text::count(sweep.missing, "instance");
        out.notes.push(format!(
            "warning: this table lacks {missing} that `run` has yet to make"
        ));
    }
    Ok(SUCCESS)
}

/// `brief` keeps the headline rows and columns.
pub fn render(sweep: &Sweep, brief: bool, limit: usize) -> Result<String> {
    let excerpt = Excerpt::read(sweep, brief, limit)?;
    let header = excerpt.header();
    let mut rows = Vec::new();
    for (batch, row) in excerpt.rows() {
        let mut cells = Vec::new();
        for (index, column) in batch.columns().iter().enumerate() {
            cells.push(readable(column, row, index < excerpt.axes)?);
        }
        rows.push(cells);
    }
    let mut table = text::table(&header, &rows);
    if excerpt.is_cut_short {
        table += &format!("… only the first {limit} rows: `show --limit` or `export` gives more\n");
    }
    Ok(table)
}

/// Each row stands on a line of its own.
fn write_json(sweep: &Sweep, excerpt: &Excerpt, out: &mut String) -> Result<()> {
    let header = excerpt.header();
    *out += "{\n  \"rows\": [";
    for (index, (batch, row)) in excerpt.rows().enumerate() {
        let mut cells = Map::new();
        for (name, column) in header.iter().zip(batch.columns()) {
            cells.insert(name.clone(), exact(column, row)?);
        }
        let comma = if index == 0 { "" } else { "," };
        write!(out, "{comma}\n    {}", Value::Object(cells))?;
    }
    writeln!(out, "\n  ],")?;
    writeln!(out, "  \"has_more_rows\": {},", excerpt.is_cut_short)?;
    writeln!(out, "  \"missing_instances\": {},", sweep.missing)?;
    writeln!(out, "  \"remarks\": {}\n}}", json!(sweep.remarks()))?;
    Ok(())
}

/// The first rows of a sweep.
struct Excerpt {
    /// All have the same columns, though their vectors may differ in width.
    batches: Vec<RecordBatch>,
    /// How many of the columns are axes. They come first.
    axes: usize,
    is_cut_short: bool,
}

impl Excerpt {
    fn read(sweep: &Sweep, brief: bool, limit: usize) -> Result<Self> {
        let brief = brief && !sweep.output.headline.is_empty();
        let mut excerpt = Self {
            batches: Vec::new(),
            axes: sweep.stage.axes.len(),
            is_cut_short: false,
        };
        let mut room = limit;
        for batch in sweep.batches() {
            let mut batch = batch?;
            if brief && let Some((flag, _)) = sweep.output.headline_rows {
                batch = filter_record_batch(&batch, table::column(&batch, flag)?.as_boolean())?;
            }
            if sweep.output.has_labels {
                excerpt.axes = batch.num_columns() - sweep.output.columns.len();
            }
            ensure!(
                excerpt.batches.is_empty() || excerpt.header() == column_names(&batch),
                "these instances have different columns, so they fit no one table. Pick some with `--where AXIS=VALUE`"
            );
            let taken = batch.num_rows().min(room);
            excerpt.batches.push(batch.slice(0, taken));
            room -= taken;
            if taken < batch.num_rows() {
                excerpt.is_cut_short = true;
                break;
            }
        }
        if brief {
            excerpt.keep_headline_columns(sweep)?;
        }
        Ok(excerpt)
    }

    fn keep_headline_columns(&mut self, sweep: &Sweep) -> Result<()> {
        let mut kept = Vec::new();
        for (index, name) in self.header().iter().enumerate() {
            let name = name.as_str();
            let has_values = self
                .rows()
                .any(|(batch, row)| batch.column(index).is_valid(row));
            if index < self.axes
                || sweep.output.headline.contains(&name)
                || has_values && sweep.output.headline_if_any.contains(&name)
            {
                kept.push(index);
            }
        }
        for batch in &mut self.batches {
            *batch = batch.project(&kept)?;
        }
        Ok(())
    }

    fn header(&self) -> Vec<String> {
        self.batches.first().map(column_names).unwrap_or_default()
    }

    /// Each row, as its batch and its place in that.
    fn rows(&self) -> impl Iterator<Item = (&RecordBatch, usize)> {
        let batches = self.batches.iter();
        batches.flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)))
    }
}

fn column_names(batch: &RecordBatch) -> Vec<String> {
    let fields = batch.schema_ref().fields();
    fields.iter().map(|field| field.name().clone()).collect()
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

fn exact(column: &ArrayRef, row: usize) -> Result<Value> {
    if column.is_null(row) {
        return Ok(Value::Null);
    }
    if let Some(vectors) = column.as_fixed_size_list_opt() {
        let vector = vectors.value(row);
        return (0..vector.len())
            .map(|index| exact(&vector, index))
            .collect();
    }
    let text = array_value_to_string(column, row)?;
    let kind = column.data_type();
    if kind.is_numeric() || *kind == DataType::Boolean {
        // JSON has no infinity and no NaN.
        return Ok(text.parse().unwrap_or(Value::Null));
    }
    Ok(text.into())
}
