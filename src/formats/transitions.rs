//! `transitions.parquet`.

use std::borrow::Borrow;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, PrimitiveArray, RecordBatch};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, Float32Type, Float64Type};
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::KeyValue;

use super::Metadata;
use super::table::{self, BATCH_ROWS, Cell, Table, as_numbers, column};
use crate::domain::{Logs, Transition};
use crate::nn::Matrix;

/// The name, type and meaning of each column.
pub const COLUMNS: &[[&str; 3]] = &[
    [
        "episode",
        "int64",
        "The episode's number in the `collect` or `load_dataset` that made it.",
    ],
    [
        "step",
        "int64",
        "The step within the episode. It is 0 only in a row that is known to begin one.",
    ],
    ["obs", "list of float32", "The observation."],
    ["action", "list of float32", "The action taken."],
    ["reward", "float64", "The reward."],
    [
        "next_obs",
        "list of float32",
        "The observation after the step, also at an episode's end.",
    ],
    [
        "terminal",
        "boolean",
        "Nothing follows, as when the robot fell.",
    ],
    [
        "truncated",
        "boolean",
        "The episode was cut here, by the time limit or the end of the dataset.",
    ],
    [
        "behavior_logp",
        "float64 or null",
        "The log density of the action under the behaviour policy, where that is known.",
    ],
    [
        "next_action",
        "list of float32",
        "The target's action at `next_obs`. Only if it was imported, or for a `command`.",
    ],
    [
        "qpos",
        "list of float64",
        "The joints' positions before the step. Imported data may lack them.",
    ],
    [
        "qvel",
        "list of float64",
        "The joints' velocities before the step. Likewise.",
    ],
    [
        "warmstart",
        "list of float64",
        "MuJoCo's `qacc_warmstart` before the step. Only from `collect`.",
    ],
    [
        "carried",
        "list of float64",
        "What else a step needs of the one before, such as where its forward reward is measured from. In a tabular task, the state's number.",
    ],
];

const STATE_FIELDS: [&str; 4] = ["qpos", "qvel", "warmstart", "carried"];
/// In the metadata of a file whose episodes turned out to have gaps.
const BROKEN: &str = "broken_episodes";

/// Which of the optional columns a file has, and the widths of its vectors.
#[derive(Clone)]
pub struct Layout {
    /// Of an observation and of an action.
    pub widths: (usize, usize),
    pub state: Vec<(&'static str, usize)>,
    pub has_next_action: bool,
}

impl Layout {
    pub fn of_file(path: &Path) -> Result<Self> {
        let schema = Table::open(path)?.schema();
        let width = |name| match schema.field_with_name(name).map(|field| field.data_type()) {
            Ok(DataType::FixedSizeList(_, width)) => Some(*width as usize),
            _ => None,
        };
        Ok(Self {
            widths: width("obs")
                .zip(width("action"))
                .context("it holds no transitions")?,
            state: STATE_FIELDS
                .into_iter()
                .filter_map(|name| Some((name, width(name)?)))
                .collect(),
            has_next_action: width("next_action").is_some(),
        })
    }
}

pub fn is_broken(path: &Path) -> Result<bool> {
    Ok(Table::open(path)?.has_metadata(BROKEN))
}

/// Writes in batches of one size, so that the bytes do not depend on how the rows arrive.
pub struct Writer<W: Write + Send> {
    layout: Layout,
    parquet: ArrowWriter<W>,
    /// The first `filled` wait for a whole batch. The others are kept for their memory.
    pending: Vec<Transition>,
    filled: usize,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(layout: &Layout, metadata: &Metadata, file: W) -> Result<Self> {
        let parquet = table::writer(to_batch(layout, &[])?.schema(), metadata, file)?;
        Ok(Self {
            layout: layout.clone(),
            parquet,
            pending: vec![Transition::default(); BATCH_ROWS],
            filled: 0,
        })
    }

    pub fn push(&mut self, transition: impl Borrow<Transition>) -> Result<()> {
        self.pending[self.filled].copy_from(transition.borrow());
        self.filled += 1;
        if self.filled == BATCH_ROWS {
            self.write_pending()?;
        }
        Ok(())
    }

    fn write_pending(&mut self) -> Result<()> {
        let rows = &self.pending[..std::mem::take(&mut self.filled)];
        Ok(self.parquet.write(&to_batch(&self.layout, rows)?)?)
    }

    pub fn finish(mut self, is_broken: bool) -> Result<()> {
        self.write_pending()?;
        if is_broken {
            self.parquet
                .append_key_value_metadata(KeyValue::new(BROKEN.into(), String::from("true")));
        }
        self.parquet.close()?;
        Ok(())
    }
}

fn to_batch(layout: &Layout, rows: &[Transition]) -> Result<RecordBatch> {
    let (obs, action) = layout.widths;
    let mut columns = vec![
        ("episode", Cell::array(rows.iter().map(|row| row.episode))),
        ("step", Cell::array(rows.iter().map(|row| row.step))),
        (
            "obs",
            vector_array::<Float32Type>(obs, rows.iter().map(|row| &row.obs[..])),
        ),
        (
            "action",
            vector_array::<Float32Type>(action, rows.iter().map(|row| &row.action[..])),
        ),
        ("reward", Cell::array(rows.iter().map(|row| row.reward))),
        (
            "next_obs",
            vector_array::<Float32Type>(obs, rows.iter().map(|row| &row.next_obs[..])),
        ),
        ("terminal", Cell::array(rows.iter().map(|row| row.terminal))),
        (
            "truncated",
            Cell::array(rows.iter().map(|row| row.truncated)),
        ),
        (
            "behavior_logp",
            Cell::array(rows.iter().map(|row| row.behavior_logp)),
        ),
    ];
    if layout.has_next_action {
        columns.push((
            "next_action",
            vector_array::<Float32Type>(action, rows.iter().map(|row| &row.next_action[..])),
        ));
    }
    let mut start = 0;
    for &(name, width) in &layout.state {
        columns.push((
            name,
            vector_array::<Float64Type>(width, rows.iter().map(|row| &row.state[start..][..width])),
        ));
        start += width;
    }
    table::batch(columns)
}

fn vector_array<'a, T: ArrowPrimitiveType>(
    width: usize,
    rows: impl ExactSizeIterator<Item = &'a [T::Native]>,
) -> ArrayRef {
    let mut values = Vec::with_capacity(rows.len() * width);
    for row in rows {
        values.extend_from_slice(row);
    }
    let values = PrimitiveArray::<T>::new(values.into(), None);
    let item = Arc::new(Field::new("element", T::DATA_TYPE, false));
    Arc::new(FixedSizeListArray::new(
        item,
        width as i32,
        Arc::new(values),
        None,
    ))
}

/// The rows of a column of vectors.
pub fn vectors<'a, T: ArrowPrimitiveType>(
    batch: &'a RecordBatch,
    name: &str,
) -> Result<Vec<&'a [T::Native]>> {
    let wrong_type = || {
        format!(
            "the column `{name}` does not hold fixed-size lists of {}",
            T::DATA_TYPE
        )
    };
    let list = column(batch, name)?
        .as_fixed_size_list_opt()
        .with_context(wrong_type)?;
    let values = list
        .values()
        .as_primitive_opt::<T>()
        .with_context(wrong_type)?;
    Ok(values
        .values()
        .chunks_exact(list.value_length() as usize)
        .collect())
}

/// Hands each row to `visit`, in order.
pub fn read(path: &Path, mut visit: impl FnMut(Transition) -> Result<()>) -> Result<()> {
    let layout = Layout::of_file(path)?;
    for batch in Table::open(path)?.batches()? {
        let batch = batch?;
        let numbers = |name| as_numbers(column(&batch, name)?);
        let episode = numbers("episode")?;
        let step = numbers("step")?;
        let reward = numbers("reward")?;
        let terminal = numbers("terminal")?;
        let truncated = numbers("truncated")?;
        let logp = numbers("behavior_logp")?;
        let floats = |name| vectors::<Float32Type>(&batch, name);
        let obs = floats("obs")?;
        let action = floats("action")?;
        let next_obs = floats("next_obs")?;
        let next_action = layout
            .has_next_action
            .then(|| floats("next_action"))
            .transpose()?;
        let state = layout
            .state
            .iter()
            .map(|(name, _)| vectors::<Float64Type>(&batch, name))
            .collect::<Result<Vec<_>>>()?;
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
                behavior_logp: Some(logp[row]).filter(|logp| !logp.is_nan()),
                next_action: next_action
                    .as_ref()
                    .map_or(Vec::new(), |actions| actions[row].to_vec()),
                state: state.iter().flat_map(|field| field[row]).copied().collect(),
            })?;
        }
    }
    Ok(())
}

/// The columns that learning needs.
pub fn read_logs(path: &Path) -> Result<Logs> {
    let (obs_width, action_width) = Layout::of_file(path)?.widths;
    let names = [
        "episode",
        "step",
        "obs",
        "action",
        "reward",
        "next_obs",
        "terminal",
        "truncated",
    ];
    let table = Table::open(path)?.select(&names)?;
    let mut logs = Logs {
        pairs: Matrix::zeros(table.rows(), obs_width + action_width),
        next_obs: Matrix::zeros(table.rows(), obs_width),
        ..Logs::default()
    };
    for batch in table.batches()? {
        let batch = batch?;
        let first_row = logs.rows();
        copy_vectors(&batch, "obs", &mut logs.pairs, first_row, 0)?;
        copy_vectors(&batch, "action", &mut logs.pairs, first_row, obs_width)?;
        copy_vectors(&batch, "next_obs", &mut logs.next_obs, first_row, 0)?;
        let numbers = |name| as_numbers(column(&batch, name)?);
        logs.reward.extend(numbers("reward")?);
        logs.terminal
            .extend(numbers("terminal")?.iter().map(|&flag| flag != 0.0));
        logs.truncated
            .extend(numbers("truncated")?.iter().map(|&flag| flag != 0.0));
        logs.episode
            .extend(numbers("episode")?.iter().map(|&number| number as u64));
        logs.step
            .extend(numbers("step")?.iter().map(|&number| number as u64));
    }
    Ok(logs)
}

pub fn read_next_actions(path: &Path) -> Result<Matrix> {
    let table = Table::open(path)?.select(&["next_action"])?;
    let mut actions = Matrix::zeros(table.rows(), Layout::of_file(path)?.widths.1);
    let mut first_row = 0;
    for batch in table.batches()? {
        let batch = batch?;
        copy_vectors(&batch, "next_action", &mut actions, first_row, 0)?;
        first_row += batch.num_rows();
    }
    Ok(actions)
}

fn copy_vectors(
    batch: &RecordBatch,
    name: &str,
    into: &mut Matrix,
    first_row: usize,
    first_column: usize,
) -> Result<()> {
    for (row, vector) in (first_row..).zip(vectors::<Float32Type>(batch, name)?) {
        into.row_mut(row)[first_column..][..vector.len()].copy_from_slice(vector);
    }
    Ok(())
}
