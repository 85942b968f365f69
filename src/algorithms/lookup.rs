//! Runs a policy that is a table. One that was read from the logs' columns guesses where it has no row.

use anyhow::Result;

use super::distances::offsets_network;
use super::scaling::Scaling;
use crate::domain::{
    ActionSpace, Actions, Distribution, Gap, ObsColumns, Policy, PolicyTable, StateIndex,
};
use crate::nn::{Frozen, Matrix};
use crate::random::{Stream, Streams};

/// The most rows that a guess chooses from.
const CANDIDATES: usize = 4096;
/// The most rows that guesses are tried on.
const HELD_OUT: usize = 1024;

pub struct TablePolicy {
    table: PolicyTable,
    index: StateIndex,
    nearest: Option<Nearest>,
    space: ActionSpace,
}

impl TablePolicy {
    pub fn new(table: PolicyTable, space: ActionSpace) -> Self {
        let guesses = table.guess_error.is_some();
        let mut index = StateIndex::default();
        for row in 0..table.states.rows() {
            index.add(table.states.row(row));
        }
        Self {
            index,
            nearest: guesses.then(|| Nearest::among(&table, shuffled_rows(&table))),
            table,
            space,
        }
    }
}

impl Policy for TablePolicy {
    fn action_space(&self) -> &ActionSpace {
        &self.space
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        actions.draw_from(&self.distribution(obs)?, stream);
        Ok(())
    }

    fn distribution(&self, obs: &Matrix) -> Result<Distribution> {
        let mut actions = Matrix::zeros(obs.rows(), self.space.width());
        let mut copy = |row: usize, listed: usize| {
            let action = self.table.actions.row(listed);
            actions.row_mut(row).copy_from_slice(action);
        };
        let mut unlisted = Vec::new();
        for row in 0..obs.rows() {
            match self.index.find(obs.row(row)) {
                Some(listed) => copy(row, listed),
                None => unlisted.push(row),
            }
        }
        if let Some(nearest) = &self.nearest {
            for (&row, listed) in unlisted.iter().zip(nearest.to(obs, &unlisted)) {
                copy(row, listed);
            }
        }
        Ok(match self.space.is_discrete() {
            true => Distribution::Categorical(actions),
            false => Distribution::Certain(actions),
        })
    }

    fn explain_gap(&self, obs: &[f32]) -> Option<Gap> {
        let is_unlisted = self.nearest.is_none() && self.index.find(obs).is_none();
        is_unlisted.then_some(Gap::UnlistedState)
    }

    fn guess_error(&self) -> f64 {
        self.table.guess_error.unwrap_or(0.0)
    }
}

/// How far the table is from the true action at a fresh observation like the logged ones, on average.
/// `visits` counts the logged rows of each state. By Good and Turing's rule, a fresh observation is as
/// likely to be unlisted as a logged one is to be the only one of its state.
pub fn held_out_guess_error(table: &PolicyTable, visits: &[usize], space: &ActionSpace) -> f64 {
    let rows = shuffled_rows(table);
    let (mut single, mut others): (Vec<_>, Vec<_>) =
        rows.iter().partition(|&&row| visits[row] == 1);
    let unlisted_share = single.len() as f64 / visits.iter().sum::<usize>() as f64;
    let count = single.len().min(HELD_OUT).min(rows.len().div_ceil(5));
    others.extend(single.split_off(count));
    if single.is_empty() || others.is_empty() {
        return unlisted_share;
    }
    let guesses = Nearest::among(table, others).to(&table.states, &single);
    let mut sum = 0.0;
    for (&row, guess) in single.iter().zip(guesses) {
        sum += distance(table.actions.row(row), table.actions.row(guess), space);
    }
    unlisted_share * sum / single.len() as f64
}

/// Rounding may take the distance between equal chances just below 0.
fn distance(first: &[f32], second: &[f32], space: &ActionSpace) -> f64 {
    space.distance(first, second).max(0.0)
}

fn shuffled_rows(table: &PolicyTable) -> Vec<usize> {
    let mut rows: Vec<_> = (0..table.states.rows()).collect();
    Streams::new("table sample", &[])
        .stream(0)
        .shuffle(&mut rows);
    rows
}

/// Finds the nearest of some of a table's rows, with categories encoded and every column standardised.
struct Nearest {
    columns: ObsColumns,
    scaling: Scaling,
    candidates: Vec<usize>,
    offsets: Frozen,
}

impl Nearest {
    fn among(table: &PolicyTable, mut candidates: Vec<usize>) -> Self {
        candidates.truncate(CANDIDATES);
        let states = encoded(&table.columns, &table.states, &candidates);
        let scaling = Scaling::of_matrix(&states);
        Self {
            columns: table.columns.clone(),
            offsets: offsets_network(&scaling.applied_to(states)),
            scaling,
            candidates,
        }
    }

    /// A row of the table for each of these rows of `obs`.
    fn to(&self, obs: &Matrix, rows: &[usize]) -> Vec<usize> {
        let mut buffers = Vec::new();
        let mut nearest = Vec::new();
        for rows in rows.chunks(48) {
            let chunk = self.scaling.applied_to(encoded(&self.columns, obs, rows));
            let offsets = self.offsets.forward(&chunk, &mut buffers);
            for row in 0..rows.len() {
                let offsets = offsets.row(row);
                let least = offsets.iter().copied().fold(f32::MAX, f32::min);
                let place = offsets.iter().position(|&offset| offset == least);
                nearest.push(self.candidates[place.unwrap_or(0)]);
            }
        }
        nearest
    }
}

fn encoded(columns: &ObsColumns, obs: &Matrix, rows: &[usize]) -> Matrix {
    let mut encoded = Matrix::zeros(rows.len(), obs.cols() + columns.added_width());
    for (place, &row) in rows.iter().enumerate() {
        columns.encode(obs.row(row), encoded.row_mut(place));
    }
    encoded
}
