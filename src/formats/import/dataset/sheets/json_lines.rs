//! JSON lines: an object on each line, which holds one step, or a list of steps under each name.

use std::collections::BTreeMap;
use std::io::BufRead;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::cells::{ColumnBuilder, Decimals};
use super::sheet::{Column, Reading, Request, Shape, Sheet, usual_width};
use super::text::TextFile;
use crate::formats::import::array::Budget;
use crate::formats::import::python_json;

/// A line holds several steps if it has a list under one of these.
const REWARD_NAMES: [&str; 3] = ["reward", "rewards", "rew"];
const SAMPLED_STEPS: usize = 9;

pub struct JsonLines {
    file: TextFile,
    /// The widths of the first cells of each column that are not null.
    widths: BTreeMap<String, Vec<usize>>,
    /// The line of each row.
    lines: Vec<usize>,
}

struct Line {
    number: usize,
    /// What nested objects hold is named `outer/inner`.
    cells: BTreeMap<String, Value>,
    /// How many steps its lists hold, if it is more than a single row.
    batch_size: Option<usize>,
}

impl Line {
    fn parse(number: usize, text: &str) -> Result<Self> {
        let Ok(Value::Object(object)) = python_json(text) else {
            bail!(
                "it is JSON, but its line {number} is not one whole object: write a step on each line, as \
                 `to_json(orient=\"records\", lines=True)` does"
            );
        };
        let mut cells = BTreeMap::new();
        flatten("", object, &mut cells);
        let rewards = REWARD_NAMES.iter().find_map(|&name| cells.get(name));
        let batch_size = rewards.and_then(Value::as_array).map(Vec::len);
        // A step may wrap its one reward in a list, but then its other lists are vectors of any length.
        let lists = || cells.values().filter_map(Value::as_array);
        let is_one_step = batch_size == Some(1) && lists().any(|list| list.len() != 1);
        Ok(Self {
            number,
            batch_size: batch_size.filter(|_| !is_one_step),
            cells,
        })
    }

    fn steps(&self) -> usize {
        self.batch_size.unwrap_or(1)
    }

    /// In a batch, a value that is no list stands for every step.
    fn cell(&self, name: &str, step: usize) -> Result<&Value> {
        match (self.cells.get(name), self.batch_size) {
            (Some(Value::Array(list)), Some(steps)) => {
                ensure!(
                    list.len() == steps,
                    "has {} items for {steps} rewards",
                    list.len()
                );
                Ok(&list[step])
            }
            (cell, _) => Ok(cell.unwrap_or(&Value::Null)),
        }
    }
}

fn flatten(prefix: &str, object: Map<String, Value>, cells: &mut BTreeMap<String, Value>) {
    for (name, value) in object {
        match value {
            Value::Object(inner) => flatten(&format!("{prefix}{name}/"), inner, cells),
            value => drop(cells.insert(format!("{prefix}{name}"), value)),
        }
    }
}

fn lines_of(file: &TextFile) -> Result<impl Iterator<Item = Result<Line>> + use<>> {
    let numbered = file.reader()?.lines().zip(1..);
    Ok(numbered.filter_map(|(text, number)| match text {
        Ok(text) if text.trim().is_empty() => None,
        Ok(text) => Some(Line::parse(number, &text)),
        Err(error) => Some(Err(anyhow!("cannot read line {number}: {error}"))),
    }))
}

fn width_of(cell: &Value) -> usize {
    match cell {
        Value::Array(items) => items.iter().map(width_of).sum(),
        _ => 1,
    }
}

fn push_numbers(cell: &Value, values: &mut Vec<f64>) -> Result<()> {
    match cell {
        Value::Array(items) => {
            for item in items {
                push_numbers(item, values)?;
            }
        }
        Value::Number(number) => values.extend(number.as_f64()),
        Value::Bool(flag) => values.push(f64::from(*flag)),
        Value::Null => values.push(f64::NAN),
        _ => bail!("holds `{:.40}`, which is not a number", cell.to_string()),
    }
    Ok(())
}

fn push(cell: &Value, builder: &mut ColumnBuilder) -> Result<()> {
    match cell {
        Value::Null => builder.push_empty(),
        Value::String(text) => builder.push_text(text, &mut Decimals::default())?,
        _ if builder.reading == Reading::Labels => builder.push_label(cell.to_string().as_bytes()),
        Value::Array(items) if builder.reading == Reading::Words && items.len() == 1 => {
            push(&items[0], builder)?
        }
        _ if builder.reading == Reading::Words => {
            builder.push_text(&cell.to_string(), &mut Decimals::default())?
        }
        _ => {
            builder.check_width(width_of(cell))?;
            push_numbers(cell, &mut builder.column.values)?;
        }
    }
    Ok(())
}

impl JsonLines {
    /// Reads every line, since a name may first appear on any of them.
    pub fn open(file: TextFile, budget: &Budget) -> Result<Self> {
        file.count_lines(b'\n', budget)?;
        let mut widths: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        let mut lines = Vec::new();
        for line in lines_of(&file)? {
            let line = line?;
            for name in line.cells.keys().filter(|_| line.steps() > 0) {
                let sampled = widths.entry(name.clone()).or_default();
                let cell = line.cell(name, 0).unwrap_or(&Value::Null);
                if sampled.len() < SAMPLED_STEPS && !cell.is_null() {
                    sampled.push(width_of(cell));
                }
            }
            lines.extend(std::iter::repeat_n(line.number, line.steps()));
        }
        Ok(Self {
            file,
            widths,
            lines,
        })
    }
}

impl Sheet for JsonLines {
    fn origin(&self) -> &'static str {
        "JSON lines"
    }

    fn names(&self) -> Vec<String> {
        self.widths.keys().cloned().collect()
    }

    fn shape(&mut self, name: &str) -> Result<Shape> {
        let widths = self.widths.get(name);
        let widths = widths.with_context(|| format!("it has no column `{name}`"))?;
        Ok(Shape {
            rows: self.lines.len(),
            width: usual_width(widths.iter().copied()).unwrap_or(1),
            may_be_text: true,
        })
    }

    fn read_each(&mut self, requests: &[Request], most_rows: usize) -> Result<Vec<Result<Column>>> {
        let mut builders = Vec::new();
        for request in requests {
            let width = self.shape(request.name)?.width;
            builders.push(Ok(ColumnBuilder::new(request.reading, width)));
        }
        let mut rows = 0;
        for line in lines_of(&self.file)? {
            if rows >= most_rows {
                break;
            }
            let line = line?;
            rows += line.steps();
            for (slot, Request { name, .. }) in builders.iter_mut().zip(requests) {
                let Ok(builder) = slot else { continue };
                let mut steps = 0..line.steps();
                if let Err(error) = steps.try_for_each(|step| push(line.cell(name, step)?, builder))
                {
                    *slot = Err(anyhow!("`{name}` in line {} {error}", line.number));
                }
            }
        }
        let columns = builders.into_iter().map(|builder| Ok(builder?.column));
        Ok(columns.collect())
    }

    fn place(&self, row: usize) -> String {
        let line = self.lines.get(row).copied().unwrap_or_default();
        format!("row {row} (line {line})")
    }
}
