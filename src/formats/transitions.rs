//! `transitions.parquet`.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, PrimitiveArray, RecordBatch};
use arrow::datatypes::{ArrowPrimitiveType, Field, Float32Type, Float64Type};
use parquet::arrow::ArrowWriter;

use super::Metadata;
use super::table::{self, BATCH_ROWS, Cell, Table, as_numbers, column};
use crate::sim::{Model, Transition};

/// The name, type and meaning of each column.
pub const COLUMNS: &[[&str; 3]] = &[
    ["episode", "int64", "The episode's number in the `collect` that made it."],
    ["step", "int64", "The step within the episode, from 0."],
    ["obs", "list of float32", "The observation."],
    ["action", "list of float32", "The action taken."],
    ["reward", "float64", "The reward."],
    ["next_obs", "list of float32", "The observation after the step, also at an episode's end."],
    ["terminal", "boolean", "The robot fell: nothing follows."],
    ["truncated", "boolean", "The episode was cut here, by the time limit or the end of the dataset."],
    ["qpos", "list of float64", "MuJoCo's positions before the step."],
    ["qvel", "list of float64", "MuJoCo's velocities before the step."],
    ["warmstart", "list of float64", "MuJoCo's `qacc_warmstart` before the step."],
    ["root_x", "list of float64", "One value: the position from which the step's forward reward is measured."],
];

/// Writes in batches of one size, so that the bytes do not depend on how the rows arrive.
pub struct Writer<'a, W: Write + Send> {
    model: &'a Model,
    parquet: ArrowWriter<W>,
    pending: Vec<Transition>,
}

impl<'a, W: Write + Send> Writer<'a, W> {
    pub fn new(model: &'a Model, metadata: &Metadata, file: W) -> Result<Self> {
        Ok(Self { model, parquet: table::writer(to_batch(model, &[])?.schema(), metadata, file)?, pending: Vec::new() })
    }

    pub fn push(&mut self, transition: Transition) -> Result<()> {
        self.pending.push(transition);
        if self.pending.len() == BATCH_ROWS {
            self.parquet.write(&to_batch(self.model, &self.pending)?)?;
            self.pending.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.parquet.write(&to_batch(self.model, &self.pending)?)?;
        self.parquet.close()?;
        Ok(())
    }
}

fn to_batch(model: &Model, rows: &[Transition]) -> Result<RecordBatch> {
    let (obs, action) = model.task.widths();
    let mut columns = vec![
        ("episode", Cell::array(rows.iter().map(|row| row.episode))),
        ("step", Cell::array(rows.iter().map(|row| row.step))),
        ("obs", vector_array::<Float32Type>(obs, rows.iter().map(|row| &row.obs[..]))),
        ("action", vector_array::<Float32Type>(action, rows.iter().map(|row| &row.action[..]))),
        ("reward", Cell::array(rows.iter().map(|row| row.reward))),
        ("next_obs", vector_array::<Float32Type>(obs, rows.iter().map(|row| &row.next_obs[..]))),
        ("terminal", Cell::array(rows.iter().map(|row| row.terminal))),
        ("truncated", Cell::array(rows.iter().map(|row| row.truncated))),
    ];
    let mut start = 0;
    for (name, width) in model.state_fields() {
        columns.push((name, vector_array::<Float64Type>(width, rows.iter().map(|row| &row.state[start..][..width]))));
        start += width;
    }
    table::batch(columns)
}

fn vector_array<'a, T: ArrowPrimitiveType>(width: usize, rows: impl Iterator<Item = &'a [T::Native]>) -> ArrayRef {
    let values = PrimitiveArray::<T>::new(rows.collect::<Vec<_>>().concat().into(), None);
    let item = Arc::new(Field::new("element", T::DATA_TYPE, false));
    Arc::new(FixedSizeListArray::new(item, width as i32, Arc::new(values), None))
}

/// The rows of a column of vectors.
pub fn vectors<'a, T: ArrowPrimitiveType>(batch: &'a RecordBatch, name: &str) -> Result<Vec<&'a [T::Native]>> {
    let wrong_type = || format!("the column `{name}` does not hold fixed-size lists of {}", T::DATA_TYPE);
    let list = column(batch, name)?.as_fixed_size_list_opt().with_context(wrong_type)?;
    let values = list.values().as_primitive_opt::<T>().with_context(wrong_type)?;
    Ok(values.values().chunks_exact(list.value_length() as usize).collect())
}

/// Hands each row to `visit`, in order.
pub fn read(path: &Path, model: &Model, mut visit: impl FnMut(Transition) -> Result<()>) -> Result<()> {
    for batch in Table::open(path)?.batches()? {
        let batch = batch?;
        let numbers = |name| as_numbers(column(&batch, name)?);
        let (episode, step, reward) = (numbers("episode")?, numbers("step")?, numbers("reward")?);
        let (terminal, truncated) = (numbers("terminal")?, numbers("truncated")?);
        let floats = |name| vectors::<Float32Type>(&batch, name);
        let (obs, action, next_obs) = (floats("obs")?, floats("action")?, floats("next_obs")?);
        let state = model.state_fields().map(|(name, _)| vectors::<Float64Type>(&batch, name));
        let state = state.into_iter().collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            visit(Transition {
                episode: episode[row] as u64,
                step: step[row] as u64,
                obs: obs[row].to_vec(),
                action: action[row].to_vec(),
                reward: reward[row],
                next_obs: next_obs[row].to_vec(),
                terminal: terminal[row] != 0.0,
                truncated: truncated[row] != 0.0,
                state: state.iter().flat_map(|field| field[row]).copied().collect(),
            })?;
        }
    }
    Ok(())
}
