//! The columns that no field claims. One of them may still explain the order of the rows.

use crate::formats::import::dataset::log::Log;
use crate::formats::import::dataset::names::Hint;
use crate::formats::import::dataset::sheets::{Column, Reading, Request, Sheet};

/// Each costs memory and a sort.
const MOST_COLUMNS: usize = 16;

pub struct Spare<'a> {
    pub sheet: &'a mut dyn Sheet,
    pub names: &'a [String],
    /// Of the whole file.
    pub rows: usize,
}

/// A spare column with one value for each row of the log.
pub struct Witness {
    pub name: String,
    pub hint: Option<Hint>,
    pub values: Vec<f64>,
}

impl Witness {
    /// For a message. pandas gives its index no name.
    pub fn title(&self) -> String {
        if self.name.is_empty() {
            "the index".into()
        } else {
            format!("`{}`", self.name)
        }
    }
}

impl Spare<'_> {
    /// Hinted columns come first. One that cannot be read explains nothing, and is left out.
    pub fn witnesses(
        &mut self,
        log: &Log,
        is_wanted: impl Fn(Option<Hint>) -> bool,
    ) -> Vec<Witness> {
        let mut names: Vec<_> = self
            .names
            .iter()
            .filter(|name| is_wanted(Hint::of(name)))
            .collect();
        names.retain(|name| self.sheet.shape(name).is_ok_and(|shape| shape.width == 1));
        names.sort_by_key(|name| Hint::of(name).is_none());
        names.truncate(MOST_COLUMNS);
        if names.is_empty() {
            return Vec::new();
        }
        let reading = |name: &str| match Hint::of(name) {
            Some(Hint::Stream) => Reading::Labels,
            _ => Reading::Times,
        };
        let requests: Vec<_> = names
            .iter()
            .map(|name| Request {
                name,
                reading: reading(name),
            })
            .collect();
        let columns = self
            .sheet
            .read_each(&requests, usize::MAX)
            .unwrap_or_default();
        let mut witnesses = Vec::new();
        for (name, column) in names.into_iter().zip(columns) {
            let Some(column) = column.ok().and_then(|column| self.aligned(log, &column)) else {
                continue;
            };
            if column.values.iter().all(|value| value.is_finite()) {
                witnesses.push(Witness {
                    name: name.clone(),
                    hint: Hint::of(name),
                    values: column.values,
                });
            }
        }
        witnesses
    }

    pub fn vector(&mut self, log: &Log, names: &[String]) -> Option<Column> {
        let requests: Vec<_> = names.iter().map(|name| Request::numbers(name)).collect();
        let parts = self.sheet.read(&requests).ok()?;
        let parts: Option<_> = parts.iter().map(|part| self.aligned(log, part)).collect();
        parts.map(Column::joined)
    }

    fn aligned(&self, log: &Log, column: &Column) -> Option<Column> {
        (column.rows() == self.rows).then(|| column.take(log.file_rows.iter().copied()))
    }
}
