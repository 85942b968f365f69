//! The gathered rows, with their axes as columns.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use serde_json::Value;

use super::spec::{Arrangement, Scalar, Values, Wanted};
use crate::digest::Digest;
use crate::formats::table::{Table, as_numbers, column};
use crate::kind::Background;

const MOST_ROWS: usize = 2_000_000;
/// The columns in which a table of results counts the runs behind a row.
const COUNTS: [&str; 4] = ["diverged", "dropped", "n", "candidates"];

/// What one figure or table shows.
pub struct Results {
    pub members: Vec<Member>,
    pub background: Background,
}

impl Results {
    pub fn has_rows(&self) -> Result<bool> {
        for member in &self.members {
            if Table::open(&member.path)?.rows() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// One instance of the stage that is shown.
pub struct Member {
    pub labels: BTreeMap<String, Value>,
    pub id: Digest,
    pub path: PathBuf,
    /// A boolean column that marks the rows to keep, such as `final`, unless the second column tells rows apart.
    pub main_rows: Option<(&'static str, &'static str)>,
    /// Each row is about a run of its own, as in a ranking.
    pub has_a_run_per_row: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    Null,
    Flag(bool),
    /// Always finite.
    Number(f64),
    Text(String),
}

impl Datum {
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Flag(flag) => Some(f64::from(*flag)),
            Self::Number(number) => Some(*number),
            Self::Null | Self::Text(_) => None,
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::Flag(flag) => flag.to_string(),
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }

    fn of_label(label: &Value) -> Self {
        match label {
            Value::Bool(flag) => Self::Flag(*flag),
            Value::String(text) => Self::Text(text.clone()),
            // A seed may be too large for a float to hold.
            Value::Number(large) if large.as_u64().is_some_and(|it| it >> 53 > 0) => {
                Self::Text(large.to_string())
            }
            other => other.as_f64().map_or(Self::Null, Self::Number),
        }
    }

    fn is_among(&self, wanted: &Wanted) -> bool {
        let options = match wanted {
            Wanted::One(one) => std::slice::from_ref(one),
            Wanted::Many(many) => many,
        };
        options.iter().any(|option| match option {
            Scalar::Flag(flag) => self.text() == flag.to_string(),
            Scalar::Number(number) => self.text() == number.to_string(),
            Scalar::Text(text) => self.text() == *text,
        })
    }
}

fn data(array: &ArrayRef, name: &str) -> Result<Vec<Datum>> {
    let kind = array.data_type();
    ensure!(
        !kind.is_nested(),
        "the column `{name}` holds vectors, which cannot be shown"
    );
    if *kind == DataType::Boolean {
        let flags = array.as_boolean().iter();
        return Ok(flags
            .map(|flag| flag.map_or(Datum::Null, Datum::Flag))
            .collect());
    }
    if kind.is_numeric() {
        let datum = |number: f64| {
            if number.is_finite() {
                Datum::Number(number)
            } else {
                Datum::Null
            }
        };
        return Ok(as_numbers(array)?.into_iter().map(datum).collect());
    }
    let texts = arrow::compute::cast(array, &DataType::Utf8)?;
    let datum = |text: Option<&str>| text.map_or(Datum::Null, |text| Datum::Text(text.into()));
    Ok(texts.as_string::<i32>().iter().map(datum).collect())
}

/// What a row that sums up many runs says of them.
#[derive(Clone, Copy, Default)]
pub struct RunCounts {
    pub runs: usize,
    pub diverged: usize,
    pub trimmed: usize,
}

/// The same for rows that merely repeat each other under other labels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowId {
    pub artifact: Digest,
    row: usize,
}

/// The same for all rows about one run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId {
    artifact: Digest,
    /// Where each row is about a run of its own.
    row: Option<usize>,
}

/// One value of one row.
pub struct Observation {
    /// In the order of [`Arrangement::placed`].
    pub places: Vec<Datum>,
    pub member: usize,
    pub origin: RowId,
    pub run: RunId,
    pub metric: String,
    pub value: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// For a row that is one run, whether it diverged.
    pub diverged: bool,
    /// For a row that sums up many.
    pub summary: Option<RunCounts>,
}

/// A row of a member's table, with the columns that matter.
struct Row<'a> {
    columns: &'a HashMap<&'a str, Vec<Datum>>,
    in_batch: usize,
    in_table: usize,
    member: &'a Member,
    member_index: usize,
}

pub fn read(arrangement: &Arrangement, members: &[Member]) -> Result<Vec<Observation>> {
    let only = &arrangement.layout.only;
    let is_named = |name: &str| arrangement.places(name) || only.contains_key(name);
    let mut observations = Vec::new();
    let mut rows_read = 0;
    for (member_index, member) in members.iter().enumerate() {
        let table = Table::open(&member.path)?;
        rows_read += table.rows();
        ensure!(
            rows_read <= MOST_ROWS,
            "it reads more than the limit of {MOST_ROWS} rows. Pick fewer instances with `where`"
        );
        let main_rows = member
            .main_rows
            .filter(|(flag, key)| !is_named(flag) && !is_named(key));
        let main_rows = main_rows.map(|it| main_value(member, it)).transpose()?;
        let main_column = main_rows.as_ref().map(|(column, _)| *column);
        let mut first_row = 0;
        for batch in table.batches()? {
            let batch = batch?;
            let columns = columns_of(&batch, member, arrangement, main_column)?;
            for in_batch in 0..batch.num_rows() {
                let row = Row {
                    columns: &columns,
                    in_batch,
                    in_table: first_row + in_batch,
                    member,
                    member_index,
                };
                let is_wanted = only
                    .iter()
                    .all(|(name, wanted)| row.get(name).is_among(wanted));
                if is_wanted
                    && main_rows
                        .as_ref()
                        .is_none_or(|(column, value)| row.get(column) == value)
                {
                    for metric in row.metrics(arrangement)? {
                        observations.push(row.observe(metric, arrangement)?);
                    }
                }
            }
            first_row += batch.num_rows();
        }
    }
    ensure!(
        !observations.is_empty(),
        "no row is left to show. Check that the values in `only` occur in the table"
    );
    Ok(observations)
}

/// The column and the value that mark a member's main rows. Where none is flagged, as when no
/// selector is recommended, those like the first are shown, and the member's remark says why.
fn main_value(
    member: &Member,
    (flag, key): (&'static str, &'static str),
) -> Result<(&'static str, Datum)> {
    let flags = Table::open(&member.path)?.numbers(flag)?;
    let first_batch = Table::open(&member.path)?.batches()?.next();
    match first_batch.filter(|_| !flags.contains(&1.0)) {
        Some(batch) => Ok((key, data(column(&batch?, key)?, key)?.swap_remove(0))),
        None => Ok((flag, Datum::Flag(true))),
    }
}

/// The columns and axes that are needed, by name.
fn columns_of<'a>(
    batch: &RecordBatch,
    member: &Member,
    arrangement: &'a Arrangement,
    main_column: Option<&'a str>,
) -> Result<HashMap<&'a str, Vec<Datum>>> {
    let layout = arrangement.layout;
    let mut names: Vec<&str> = Vec::new();
    names.extend(arrangement.placed().map(|(_, name)| name.as_str()));
    names.extend(arrangement.values.columns().into_iter().map(String::as_str));
    names.extend(layout.only.keys().map(String::as_str));
    names.extend(layout.interval.iter().flatten().map(String::as_str));
    names.extend(
        COUNTS
            .into_iter()
            .filter(|name| batch.column_by_name(name).is_some()),
    );
    names.extend(main_column);
    names.retain(|name| !arrangement.is_metric(name));

    let mut columns = HashMap::new();
    for name in names {
        let values = match member.labels.get(name) {
            Some(label) => vec![Datum::of_label(label); batch.num_rows()],
            None => data(column(batch, name)?, name)?,
        };
        columns.insert(name, values);
    }
    Ok(columns)
}

impl Row<'_> {
    fn get(&self, name: &str) -> &Datum {
        self.columns
            .get(name)
            .map_or(&Datum::Null, |values| &values[self.in_batch])
    }

    /// The columns of it that are shown.
    fn metrics<'a>(&self, arrangement: &'a Arrangement) -> Result<&'a [String]> {
        match &arrangement.values {
            Values::Columns(names) => Ok(names.all()),
            Values::ByColor(columns) => {
                let series = self.get(&arrangement.color[0]).text();
                ensure!(
                    columns.contains_key(&series),
                    "`y` has no column for the colour `{series}`. Add `{series}: COLUMN` to it"
                );
                Ok(std::slice::from_ref(&columns[&series]))
            }
        }
    }

    /// In a row about many runs, `diverged` is a count and not a flag.
    fn summary(&self) -> Option<RunCounts> {
        let count = |name| self.get(name).number().unwrap_or(0.0) as usize;
        matches!(self.get("diverged"), Datum::Number(_)).then(|| RunCounts {
            runs: count("n") + count("dropped") + count("candidates"),
            diverged: count("diverged"),
            trimmed: count("dropped"),
        })
    }

    fn observe(&self, metric: &str, arrangement: &Arrangement) -> Result<Observation> {
        ensure!(
            !matches!(self.get(metric), Datum::Text(_)),
            "`{metric}` holds text, not numbers"
        );
        let place = |name: &str| {
            if arrangement.is_metric(name) {
                Datum::Text(metric.into())
            } else {
                self.get(name).clone()
            }
        };
        let ends =
            |[low, high]: &[String; 2]| Some([self.get(low).number()?, self.get(high).number()?]);
        let artifact = self.member.id;
        Ok(Observation {
            places: arrangement.placed().map(|(_, name)| place(name)).collect(),
            member: self.member_index,
            origin: RowId {
                artifact,
                row: self.in_table,
            },
            run: RunId {
                artifact,
                row: self.member.has_a_run_per_row.then_some(self.in_table),
            },
            metric: metric.into(),
            value: self.get(metric).number(),
            interval: arrangement.layout.interval.as_ref().and_then(ends),
            diverged: *self.get("diverged") == Datum::Flag(true),
            summary: self.summary(),
        })
    }
}
