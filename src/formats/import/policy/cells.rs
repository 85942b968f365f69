//! The columns of a table that describes a policy.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use crate::domain::{ActionLabels, ObsColumn, ObsColumns, SUM_TOLERANCE};
use crate::formats::import::dataset::sheets::{
    Column, Reading, Request, Sheet, is_missing, label_of_number,
};
use crate::formats::import::dataset::{MOST_ACTIONS, MOST_CATEGORIES, member_name};
use crate::nn::Matrix;

/// Reads columns of equal length. A single value that may be text is read as a word.
pub fn read_words(sheet: &mut dyn Sheet, names: &[String]) -> Result<Vec<Column>> {
    let mut requests = Vec::new();
    for name in names {
        let reading = match sheet.shape(name)?.width {
            1 => Reading::Words,
            _ => Reading::Numbers,
        };
        requests.push(Request { name, reading });
    }
    sheet.read(&requests)
}

/// Like `read_words`, but spares long columns of numbers the search for their distinct values.
pub fn read_numbers_or_words(sheet: &mut dyn Sheet, names: &[String]) -> Result<Vec<Column>> {
    let requests: Vec<_> = names.iter().map(|name| Request::numbers(name)).collect();
    let mut columns = Vec::new();
    for (name, numbers) in names.iter().zip(sheet.read_each(&requests, usize::MAX)?) {
        columns.push(match numbers {
            Ok(column) if !column.values.iter().any(|value| value.is_nan()) => column,
            _ => read_words(sheet, std::slice::from_ref(name))?.remove(0),
        });
    }
    Ok(columns)
}

pub fn same_rows<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Result<usize> {
    let rows: Vec<_> = columns.into_iter().map(Column::rows).collect();
    ensure!(
        rows.iter().all(|&count| count == rows[0]),
        "its columns differ in length"
    );
    ensure!(rows[0] > 0, "it has no rows");
    Ok(rows[0])
}

/// The distinct labels of a column of single values, in order, and each row's place among them.
pub struct Labelled {
    pub labels: Vec<String>,
    /// A missing value has none.
    pub places: Vec<Option<usize>>,
}

impl Labelled {
    pub fn of(column: &Column) -> Self {
        let mut by_bits = HashMap::new();
        for value in column.values.iter().filter(|value| !value.is_nan()) {
            by_bits
                .entry(value.to_bits())
                .or_insert_with(|| column.label(*value));
        }
        by_bits.retain(|_, label| !is_missing(label));
        let number = |label: &String| label.parse().unwrap_or(f64::INFINITY);
        let order = |a: &String, b: &String| number(a).total_cmp(&number(b)).then(a.cmp(b));
        let mut labels: Vec<_> = by_bits.values().cloned().collect();
        labels.sort_by(order);
        labels.dedup();
        let mut place_by_bits = HashMap::new();
        for (bits, label) in by_bits {
            place_by_bits.extend(
                labels
                    .binary_search_by(|it| order(it, &label))
                    .map(|it| (bits, it)),
            );
        }
        let place = |value: &f64| place_by_bits.get(&value.to_bits()).copied();
        Self {
            places: column.values.iter().map(place).collect(),
            labels,
        }
    }

    pub fn action_labels(&self, name: &str) -> Result<ActionLabels> {
        ensure!(
            self.labels.len() <= MOST_ACTIONS,
            "`{name}` holds more than {MOST_ACTIONS} different actions"
        );
        Ok(ActionLabels(self.labels.clone()))
    }

    /// `None` if any label is text, or a code such as `007` that a number would not keep.
    pub fn numbers(&self) -> Option<Vec<f64>> {
        let number = |label: &String| {
            let number: f64 = label.parse().ok()?;
            let is_blurred = number.fract() == 0.0 && f64::from(number as f32) != number;
            let is_code = label_of_number(number) != *label || is_blurred;
            (!is_code || self.labels.len() > MOST_CATEGORIES).then_some(number)
        };
        self.labels.iter().map(number).collect()
    }
}

/// Each row's observation, as a [`PolicyTable`](crate::domain::PolicyTable) holds it. A missing value is NaN.
pub fn observations(names: &[String], columns: &[Column]) -> Result<(ObsColumns, Matrix)> {
    let width = columns.iter().map(|column| column.width).sum();
    let mut states = Matrix::zeros(same_rows(columns)?, width);
    let mut described = Vec::new();
    for (name, column) in names.iter().zip(columns) {
        let mut categories = Vec::new();
        let mut numbers = Vec::new();
        if !column.words.is_empty() {
            let labelled = Labelled::of(column);
            let of_label = labelled.numbers().unwrap_or_else(|| {
                categories.clone_from(&labelled.labels);
                (0..categories.len()).map(|place| place as f64).collect()
            });
            let number = |place: &Option<usize>| place.map_or(f64::NAN, |place| of_label[place]);
            numbers.extend(labelled.places.iter().map(number));
        }
        ensure!(
            categories.len() <= MOST_CATEGORIES,
            "`{name}` has more than {MOST_CATEGORIES} categories"
        );
        let values = if numbers.is_empty() {
            &column.values
        } else {
            &numbers
        };
        let first = described.len();
        for (row, values) in values.chunks_exact(column.width.max(1)).enumerate() {
            for (state, &value) in states.row_mut(row)[first..].iter_mut().zip(values) {
                *state = value as f32;
            }
        }
        for index in first..first + column.width {
            described.push(ObsColumn {
                name: match column.width {
                    1 => member_name(name).into(),
                    _ => format!("obs_{index}"),
                },
                categories: categories.clone(),
            });
        }
    }
    Ok((ObsColumns(described), states))
}

/// Makes rounded chances sum to 1. An error completes the sentence "the probabilities …".
pub fn normalize(chances: &mut [f32]) -> Result<()> {
    if let Some(wrong) = chances
        .iter()
        .find(|it| !(0.0..=1.0 + SUM_TOLERANCE).contains(*it))
    {
        bail!("include {wrong}, which is not between 0 and 1");
    }
    let sum: f64 = chances.iter().copied().map(f64::from).sum();
    ensure!(
        (sum - 1.0).abs() <= SUM_TOLERANCE.into(),
        "sum to {}, and not to 1",
        (sum * 1e6).round() / 1e6
    );
    for chance in chances {
        *chance = (f64::from(*chance) / sum) as f32;
    }
    Ok(())
}
