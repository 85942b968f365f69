//! An MDP as a table with a row for each way that an action can turn out.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::{MdpFile, Parts, Row, in_natural_order};
use crate::formats::import::dataset::sheets::{self, Column, Reading, Request, Sheet};

const MOST_ROWS: usize = 20_000_000;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ColumnNames {
    #[serde(default)]
    state: Option<String>,
    #[serde(default)]
    action: Option<String>,
    #[serde(default)]
    next_state: Option<String>,
    #[serde(default)]
    probability: Option<String>,
    #[serde(default)]
    reward: Option<String>,
    #[serde(default)]
    terminal: Option<String>,
    /// The chance that an episode begins in the row's `state`.
    #[serde(default)]
    start: Option<String>,
}

/// The distinct names in some columns.
struct Names {
    in_order: Vec<String>,
    places: HashMap<String, usize>,
}

impl Names {
    fn of(columns: &[&Column]) -> Self {
        let mut distinct = HashSet::new();
        for column in columns {
            distinct.extend((0..column.rows()).filter_map(|row| label(column, row)));
        }
        let in_order = in_natural_order(distinct.into_iter().collect());
        let places = in_order.iter().cloned().zip(0..).collect();
        Self { in_order, places }
    }

    fn place(&self, column: &Column, row: usize) -> Option<usize> {
        Some(self.places[&label(column, row)?])
    }
}

/// An empty cell has none.
fn label(column: &Column, row: usize) -> Option<String> {
    let value = column.values[row];
    (!value.is_nan()).then(|| column.label(value))
}

fn column(sheet: &mut dyn Sheet, name: &str, reading: Reading) -> Result<Column> {
    let shape = sheet.shape(name)?;
    ensure!(
        shape.width == 1,
        "`{name}` holds {} values in a row, and not one",
        shape.width
    );
    ensure!(shape.rows <= MOST_ROWS, "it has more than {MOST_ROWS} rows");
    Ok(sheet.read(&[Request { name, reading }])?.remove(0))
}

fn numbers(sheet: &mut dyn Sheet, name: Option<String>) -> Result<Option<Vec<f64>>> {
    let read = |name: String| Ok(column(sheet, &name, Reading::Numbers)?.values);
    name.map(read).transpose()
}

pub(super) fn read(path: &Path, names: &ColumnNames) -> Result<MdpFile> {
    let sheet = &mut *sheets::open(path)?;
    let mut parts = Parts::new("columns", sheet.names());
    let mut words =
        |given, usual: &[&str]| column(sheet, &parts.required(given, usual)?, Reading::Words);
    let state = words(&names.state, &["state", "s"])?;
    let action = words(&names.action, &["action", "a"])?;
    let next_state = words(&names.next_state, &["next_state", "next"])?;
    let reward = column(
        sheet,
        &parts.required(&names.reward, &["reward", "r"])?,
        Reading::Numbers,
    )?;
    let mut optional = |given, usual: &[&str]| numbers(sheet, parts.optional(given, usual)?);
    let probability = optional(&names.probability, &["probability", "prob", "p"])?;
    let terminal = optional(&names.terminal, &["terminal", "terminated", "done"])?;
    let start = optional(&names.start, &["start"])?;
    let optional_columns = [&probability, &terminal, &start].into_iter().flatten();
    let mut lengths: Vec<_> = optional_columns.map(Vec::len).collect();
    lengths.extend([&action, &next_state, &reward].map(Column::rows));
    ensure!(
        lengths.iter().all(|&it| it == state.rows()),
        "its columns differ in length"
    );

    let states = Names::of(&[&state, &next_state]);
    let actions = Names::of(&[&action]);
    let mut rows = Vec::new();
    for row in 0..state.rows() {
        let lacks = |part| format!("{} has no {part}", sheet.place(row));
        let own_state = states.place(&state, row).with_context(|| lacks("state"))?;
        let next = states.place(&next_state, row);
        let flag = terminal
            .as_ref()
            .map_or(f64::from(next.is_none()), |flags| flags[row]);
        ensure!(
            flag == 0.0 || flag == 1.0,
            lacks("flag, 0 or 1, for `terminal`")
        );
        ensure!(
            next.is_some() || flag == 1.0,
            lacks("next state, and is not terminal")
        );
        rows.push(Row {
            state: own_state,
            action: actions
                .place(&action, row)
                .with_context(|| lacks("action"))?,
            next_state: next.unwrap_or(own_state),
            probability: probability.as_ref().map_or(1.0, |chances| chances[row]),
            reward: reward.values[row],
            terminal: flag == 1.0,
        });
    }
    let start = start.map(|chances| by_state(&chances, &rows, &states.in_order));
    Ok(MdpFile {
        start: start.transpose()?,
        marks_terminals: terminal.is_some() || rows.iter().any(|row| row.terminal),
        states: states.in_order,
        actions: actions.in_order,
        rows,
        ignored: parts.unused,
    })
}

/// A state's rows must agree on its chance of being the start, or leave the cell empty.
fn by_state(chances: &[f64], rows: &[Row], states: &[String]) -> Result<Vec<f64>> {
    let mut by_state = vec![None; states.len()];
    for (row, &chance) in rows.iter().zip(chances).filter(|(_, it)| !it.is_nan()) {
        let first = *by_state[row.state].get_or_insert(chance);
        ensure!(
            first == chance,
            "the chance of starting in the state `{}` is {first} in one row and {chance} in another",
            states[row.state]
        );
    }
    Ok(by_state
        .iter()
        .map(|chance| chance.unwrap_or(0.0))
        .collect())
}
