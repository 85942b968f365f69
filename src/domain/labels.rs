//! The names of discrete things: actions, and the categories of an observation's columns.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The names of a task's discrete actions, in the order of their columns. An action is a row that is
/// 1 in its own column and 0 in the others. Numbered actions go by their numbers: `0`, `1`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ActionLabels(pub Vec<String>);

impl ActionLabels {
    pub fn numbered(count: usize) -> Self {
        Self((0..count).map(|number| number.to_string()).collect())
    }

    pub fn position(&self, label: &str) -> Option<usize> {
        self.0.iter().position(|own| own == label)
    }
}

/// One column of an observation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObsColumn {
    pub name: String,
    /// Empty for a number. Otherwise the column holds a place in this list, from 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
}

/// What each column of an observation is. It is empty where all are numbers without names.
///
/// Logs, tasks and policies hold a category as one number. Only the networks that we train see it
/// *encoded*, as one column for each category.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObsColumns(pub Vec<ObsColumn>);

impl ObsColumns {
    pub fn has_categories(&self) -> bool {
        self.0.iter().any(|column| !column.categories.is_empty())
    }

    /// How many more columns an encoded observation has.
    pub fn added_width(&self) -> usize {
        let added = |column: &ObsColumn| column.categories.len().saturating_sub(1);
        self.0.iter().map(added).sum()
    }

    /// Whatever follows the observation in `row`, such as an action, is copied.
    pub fn encode(&self, row: &[f32], encoded: &mut [f32]) {
        let mut next = 0;
        for (column, &value) in self.0.iter().zip(row) {
            let count = column.categories.len();
            if count == 0 {
                encoded[next] = value;
            } else {
                encoded[next..next + count].fill(0.0);
                encoded[next + (value as usize).min(count - 1)] = 1.0;
            }
            next += count.max(1);
        }
        encoded[next..].copy_from_slice(&row[self.0.len()..]);
    }

    /// Undoes `encode`, by the largest of each column's categories.
    pub fn decode(&self, encoded: &[f32], row: &mut [f32]) {
        let mut next = 0;
        for (column, value) in self.0.iter().zip(&mut *row) {
            *value = match column.categories.len() {
                0 => encoded[next],
                count => place_of_largest(&encoded[next..next + count]) as f32,
            };
            next += column.categories.len().max(1);
        }
        row[self.0.len()..].copy_from_slice(&encoded[next..]);
    }

    /// An observation as a message shows it.
    pub fn describe(&self, obs: &[f32]) -> String {
        let mut parts = Vec::new();
        for (index, value) in obs.iter().enumerate() {
            parts.push(match self.0.get(index) {
                None => value.to_string(),
                Some(ObsColumn { name, categories }) => match categories.get(*value as usize) {
                    Some(category) => format!("{name} = {category}"),
                    None => format!("{name} = {value}"),
                },
            });
        }
        format!("({})", parts.join(", "))
    }
}

/// A label as a number, which a truth value is too.
pub fn label_number(label: &str) -> Option<f32> {
    match label.to_lowercase().as_str() {
        "false" => Some(0.0),
        "true" => Some(1.0),
        text => Some(text.parse::<f64>().ok()? as f32).filter(|number| number.is_finite()),
    }
}

/// `1.0` finds `1`.
pub fn place_of(label: &str, labels: &[String]) -> Option<usize> {
    let exact = labels.iter().position(|other| other == label);
    exact.or_else(|| {
        // Larger whole numbers, such as codes, may differ and still round to the same f32.
        let own = label_number(label).filter(|number| number.abs() < 16_777_216.0)?;
        labels
            .iter()
            .position(|other| label_number(other) == Some(own))
    })
}

/// The first of them, if several are equal. For a discrete action, it is the action's number.
pub fn place_of_largest(values: &[f32]) -> usize {
    let mut best = 0;
    for (place, &value) in values.iter().enumerate() {
        if value > values[best] {
            best = place;
        }
    }
    best
}

/// Lets a list be a fact, as JSON.
macro_rules! as_json {
    ($name:ident) => {
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
            }
        }

        impl FromStr for $name {
            type Err = serde_json::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                serde_json::from_str(text)
            }
        }
    };
}

as_json!(ActionLabels);
as_json!(ObsColumns);
