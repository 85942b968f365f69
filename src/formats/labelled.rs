//! Transitions with labels in place of one-hot actions and numbered categories, as people and other tools read them.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, Float32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Float32Type;

use super::table;
use super::transitions::vectors;
use crate::domain::{ActionLabels, ObsColumn, ObsColumns, place_of_largest};

/// `action` becomes a label, and `next_action` a chance under each `next_action/LABEL`. An observation with categories
/// becomes the columns `obs/NAME`.
pub fn with_labels(
    batch: &RecordBatch,
    actions: Option<&ActionLabels>,
    obs: &ObsColumns,
) -> Result<RecordBatch> {
    let mut columns: Vec<(String, ArrayRef)> = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let name = field.name().as_str();
        let rows = || vectors::<Float32Type>(batch, name);
        match (name, actions) {
            ("action", Some(labels)) => {
                let places = rows()?.into_iter().map(place_of_largest);
                columns.push((name.into(), label_array(&labels.0, places)));
            }
            ("next_action", Some(labels)) => {
                let rows = rows()?;
                for (index, label) in labels.0.iter().enumerate() {
                    columns.push((format!("{name}/{label}"), component(&rows, index)));
                }
            }
            ("obs" | "next_obs", _) if obs.has_categories() => {
                let rows = rows()?;
                for (
                    index,
                    ObsColumn {
                        name: inner,
                        categories,
                    },
                ) in obs.0.iter().enumerate()
                {
                    let array = if categories.is_empty() {
                        component(&rows, index)
                    } else {
                        label_array(categories, rows.iter().map(|row| row[index] as usize))
                    };
                    columns.push((format!("{name}/{inner}"), array));
                }
            }
            _ => columns.push((name.into(), array.clone())),
        }
    }
    table::batch(
        columns
            .iter()
            .map(|(name, array)| (name.as_str(), array.clone())),
    )
}

fn component(rows: &[&[f32]], index: usize) -> ArrayRef {
    Arc::new(Float32Array::from_iter_values(
        rows.iter().map(|row| row[index]),
    ))
}

/// Labels that are all whole numbers stay numbers.
fn label_array(labels: &[String], places: impl Iterator<Item = usize>) -> ArrayRef {
    let whole = |label: &String| {
        label
            .parse()
            .ok()
            .filter(|number: &i64| number.to_string() == *label)
    };
    match labels.iter().map(whole).collect::<Option<Vec<_>>>() {
        Some(numbers) => Arc::new(Int64Array::from_iter(
            places.map(|place| numbers.get(place).copied()),
        )),
        None => Arc::new(StringArray::from_iter(
            places.map(|place| labels.get(place)),
        )),
    }
}
