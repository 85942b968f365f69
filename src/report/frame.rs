//! The gathered rows, with their axes as columns.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use serde_json::Value;

use super::spec::{METRIC, Plan, Scalar, Values, Wanted};
use crate::digest::Digest;
use crate::formats::table::{Table, as_numbers, column};

const MOST_ROWS: usize = 2_000_000;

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
    Ok(if *kind == DataType::Boolean {
        array
            .as_boolean()
            .iter()
            .map(|flag| flag.map_or(Datum::Null, Datum::Flag))
            .collect()
    } else if kind.is_numeric() {
        let numbers = as_numbers(array)?.into_iter();
        numbers
            .map(|number| {
                if number.is_finite() {
                    Datum::Number(number)
                } else {
                    Datum::Null
                }
            })
            .collect()
    } else {
        let texts = arrow::compute::cast(array, &DataType::Utf8)?;
        texts
            .as_string::<i32>()
            .iter()
            .map(|text| text.map_or(Datum::Null, |it| Datum::Text(it.into())))
            .collect()
    })
}

/// What the rows of a results table say of the runs behind them.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub runs: usize,
    pub diverged: usize,
    pub trimmed: usize,
}

/// One value of one row.
pub struct Observation {
    /// In the order of [`Plan::placed`].
    pub places: Vec<Datum>,
    pub member: usize,
    /// The same for rows that merely repeat each other under other labels.
    pub origin: (Digest, usize),
    /// The same for rows about one run.
    pub run: (Digest, usize),
    pub metric: String,
    pub value: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// For a row that is one run, whether it diverged.
    pub diverged: bool,
    /// For a row that sums up many.
    pub tally: Option<Tally>,
}

pub fn read(plan: &Plan, members: &[Member]) -> Result<Vec<Observation>> {
    let (mut observations, mut rows_read) = (Vec::new(), 0);
    for (index, member) in members.iter().enumerate() {
        let table = Table::open(&member.path)?;
        rows_read += table.rows();
        ensure!(
            rows_read <= MOST_ROWS,
            "it reads more than the limit of {MOST_ROWS} rows"
        );
        let schema = table.schema();
        let has = |name: &str| schema.index_of(name).is_ok();
        let is_named = |name: &str| plan.places(name) || plan.layout.only.contains_key(name);
        let main_rows = member
            .main_rows
            .filter(|(flag, key)| !is_named(flag) && !is_named(key))
            .map(|(flag, _)| flag);
        let mut first_row = 0;
        for batch in table.batches()? {
            let batch = batch?;
            let named = plan
                .placed()
                .map(|(_, name)| name)
                .chain(plan.values.columns())
                .chain(plan.layout.only.keys());
            let named = named
                .chain(plan.layout.interval.iter().flatten())
                .map(String::as_str);
            let counts = ["diverged", "dropped", "n", "candidates"]
                .into_iter()
                .filter(|name| has(name));
            let mut columns = HashMap::new();
            for name in named
                .chain(counts)
                .chain(main_rows)
                .filter(|name| !is_metric(plan, name))
            {
                let values = match member.labels.get(name) {
                    Some(label) => vec![Datum::of_label(label); batch.num_rows()],
                    None => data(column(&batch, name)?, name)?,
                };
                columns.insert(name, values);
            }
            for row in 0..batch.num_rows() {
                let cell = |name: &str| {
                    columns
                        .get(name)
                        .map_or(&Datum::Null, |values| &values[row])
                };
                let is_wanted = plan
                    .layout
                    .only
                    .iter()
                    .all(|(name, wanted)| cell(name).is_among(wanted));
                if is_wanted && main_rows.is_none_or(|flag| *cell(flag) == Datum::Flag(true)) {
                    observe(
                        plan,
                        &cell,
                        (index, member),
                        first_row + row,
                        &mut observations,
                    )?;
                }
            }
            first_row += batch.num_rows();
        }
    }
    ensure!(!observations.is_empty(), "no row is left to show");
    Ok(observations)
}

fn is_metric(plan: &Plan, name: &str) -> bool {
    name == METRIC && plan.values.are_several()
}

fn observe<'a>(
    plan: &Plan,
    cell: &dyn Fn(&str) -> &'a Datum,
    (index, member): (usize, &Member),
    row: usize,
    into: &mut Vec<Observation>,
) -> Result<()> {
    let metrics = match &plan.values {
        Values::Columns(names) => names.all(),
        Values::ByColor(columns) => {
            let series = cell(&plan.color[0]).text();
            ensure!(
                columns.contains_key(&series),
                "`y` has no column for `{series}`"
            );
            std::slice::from_ref(&columns[&series])
        }
    };
    let count = |name| cell(name).number().unwrap_or(0.0) as usize;
    let tally = matches!(cell("diverged"), Datum::Number(_)).then(|| Tally {
        runs: count("n") + count("dropped") + count("candidates"),
        diverged: count("diverged"),
        trimmed: count("dropped"),
    });
    for metric in metrics {
        ensure!(
            !matches!(cell(metric), Datum::Text(_)),
            "`{metric}` holds text, not numbers"
        );
        let place = |name: &String| {
            if is_metric(plan, name) {
                Datum::Text(metric.clone())
            } else {
                cell(name).clone()
            }
        };
        into.push(Observation {
            places: plan.placed().map(|(_, name)| place(name)).collect(),
            member: index,
            origin: (member.id, row),
            run: (member.id, if member.has_a_run_per_row { row } else { 0 }),
            metric: metric.clone(),
            value: cell(metric).number(),
            interval: plan
                .layout
                .interval
                .as_ref()
                .and_then(|[low, high]| Some([cell(low).number()?, cell(high).number()?])),
            diverged: *cell("diverged") == Datum::Flag(true),
            tally,
        });
    }
    Ok(())
}
