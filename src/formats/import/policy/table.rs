//! A policy as a table: the observation's columns, `action`, and perhaps `probability`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::cells::{Labelled, normalize, observations, read_words, same_rows};
use super::layouts::listed;
use crate::domain::{ActionLabels, Bounds, PolicyTable, StateIndex};
use crate::formats::import::dataset::sheets::{self, Request};
use crate::nn::Matrix;

/// What pandas calls an index that has no name.
const INDEX_NAMES: [&str; 3] = ["", "Unnamed: 0", "__index_level_0__"];

pub struct FoundTable {
    pub table: PolicyTable,
    /// Only discrete actions have them.
    pub labels: Option<ActionLabels>,
    /// What continuous actions span in the logs.
    pub range: Option<Vec<Bounds>>,
    pub rows: Rows,
    pub remarks: Vec<String>,
}

/// What the rows of a file show beyond the policy.
#[derive(Default)]
pub struct Rows {
    /// For columns of the logs, how many rows have each state.
    pub visits: Vec<usize>,
    /// For a table, where each state and each action first occurs.
    pub of_states: Vec<String>,
    pub of_actions: Vec<String>,
}

pub fn read(path: &Path) -> Result<FoundTable> {
    let mut sheet = sheets::open(path).context("it cannot be read as a table")?;
    let mut names = sheet.names();
    let mut take = |wanted: &[&str]| {
        let is_wanted = |name: &String| wanted.contains(&name.to_lowercase().as_str());
        names
            .iter()
            .position(is_wanted)
            .map(|place| names.remove(place))
    };
    ensure!(
        take(&["reward", "rewards"]).is_none(),
        "it has rewards, and logs go to `load_dataset`. For a policy that they hold, add `columns: {{action: COLUMN}}`"
    );
    let probability = take(&["probability", "probabilities", "prob"]);
    let Some(action) = take(&["action", "actions"]) else {
        bail!(
            "it is a table without a column `action`, only {}. A policy's table has a row for each state and action, \
             and logs go to `load_dataset`",
            listed(sheet.names().iter())
        );
    };
    let is_index = |name: &String| INDEX_NAMES.contains(&name.as_str());
    if !names.iter().all(is_index) {
        names.retain(|name| !is_index(name));
    }
    ensure!(!names.is_empty(), "it has no column for the observation");
    for name in probability.iter().chain([&action]) {
        ensure!(
            sheet.shape(name)?.width == 1,
            "`{name}` has several values in a row: give the table a row for each state and action"
        );
    }

    let obs = read_words(sheet.as_mut(), &names)?;
    let actions = read_words(sheet.as_mut(), std::slice::from_ref(&action))?.remove(0);
    let probabilities = match &probability {
        Some(name) => sheet.read(&[Request::numbers(name)])?.pop(),
        None => None,
    };
    let rows = same_rows(obs.iter().chain([&actions]).chain(&probabilities))?;
    let (columns, obs) = observations(&names, &obs)?;
    let actions = Labelled::of(&actions);
    let labels = actions.action_labels(&action)?;

    let mut index = StateIndex::default();
    let mut chances = Matrix::zeros(0, labels.0.len());
    let mut places = Rows::default();
    places.of_actions.resize(labels.0.len(), String::new());
    let mut row_of_entry = HashMap::new();
    for row in 0..rows {
        let place = || sheet.place(row);
        let state = || columns.describe(obs.row(row));
        if let Some(column) = obs.row(row).iter().position(|value| !value.is_finite()) {
            bail!("`{}` has no value in {}", columns.0[column].name, place());
        }
        let chosen = actions.places[row]
            .with_context(|| format!("`{action}` has no value in {}", place()))?;
        let number = index.add(obs.row(row));
        if number == chances.rows() {
            chances.push_row().fill(0.0);
            places.of_states.push(place());
        }
        if places.of_actions[chosen].is_empty() {
            places.of_actions[chosen] = place();
        }
        // Without probabilities, a state has one row.
        let entry = (number, probabilities.as_ref().map(|_| chosen));
        if let Some(earlier) = row_of_entry.insert(entry, row) {
            let (earlier, place, state) = (sheet.place(earlier), place(), state());
            match probabilities {
                Some(_) => bail!(
                    "{earlier} and {place} both list `{}` at {state}",
                    labels.0[chosen]
                ),
                None => bail!(
                    "{earlier} and {place} both list {state}: keep one, or add a column `probability`"
                ),
            }
        }
        let chance = probabilities
            .as_ref()
            .map_or(1.0, |column| column.values[row]);
        ensure!(
            !chance.is_nan(),
            "its probability has no value in {}",
            place()
        );
        ensure!(
            chance >= 0.0,
            "its probability in {} is negative: {chance}",
            place()
        );
        chances.row_mut(number)[chosen] = chance as f32;
    }
    for (number, place) in places.of_states.iter().enumerate() {
        normalize(chances.row_mut(number)).map_err(|error| {
            let state = columns.describe(index.obs.row(number));
            anyhow!("its probabilities at {state}, which begin in {place}, {error}")
        })?;
    }
    Ok(FoundTable {
        table: PolicyTable {
            columns,
            states: index.obs,
            actions: chances,
            guess_error: None,
        },
        labels: Some(labels),
        range: None,
        rows: places,
        remarks: Vec::new(),
    })
}
