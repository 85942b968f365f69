//! `transitions.parquet`.

use std::borrow::Borrow;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, PrimitiveArray, RecordBatch};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, Float32Type, Float64Type};
use arrow::error::ArrowError;

use super::Metadata;
use super::table::{self, BATCH_ROWS, Cell, Table, as_numbers, column};
use super::table_writer::TableWriter;
use crate::domain::{Logs, Transition};
use crate::nn::Matrix;
use crate::parallel::read_ahead;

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
    parquet: TableWriter<W>,
    /// The first `filled` wait for a whole batch. The others are kept for their memory.
    pending: Vec<Transition>,
    filled: usize,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(layout: &Layout, metadata: &Metadata, file: W) -> Result<Self> {
        let parquet = TableWriter::new(to_batch(layout, &[])?.schema(), metadata, file)?;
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
        self.parquet.write(to_batch(&self.layout, rows)?)
    }

    pub fn finish(mut self, is_broken: bool) -> Result<()> {
        self.write_pending()?;
        let flag = is_broken.then(|| (BROKEN.into(), "true".into()));
        self.parquet.finish(Metadata::from_iter(flag))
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

/// Lends each row to `visit`, in order.
pub fn read(path: &Path, visit: impl FnMut(&mut Transition) -> Result<()>) -> Result<()> {
    read_as(path, &Layout::of_file(path)?, visit)
}

/// The same with only the optional columns that `layout` has.
pub fn read_as(
    path: &Path,
    layout: &Layout,
    visit: impl FnMut(&mut Transition) -> Result<()>,
) -> Result<()> {
    let schema = to_batch(layout, &[])?.schema();
    let names: Vec<_> = schema
        .fields()
        .iter()
        .map(|it| it.name().as_str())
        .collect();
    let batches = Table::open(path)?.select(&names)?.batches()?;
    read_ahead(batches, |batches| visit_rows(batches, layout, visit))
}

fn visit_rows(
    batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
    layout: &Layout,
    mut visit: impl FnMut(&mut Transition) -> Result<()>,
) -> Result<()> {
    let mut transition = Transition::default();
    for batch in batches {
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
            transition.episode = episode[row] as u64;
            transition.step = step[row] as u64;
            obs[row].clone_into(&mut transition.obs);
            action[row].clone_into(&mut transition.action);
            transition.reward = reward[row];
            next_obs[row].clone_into(&mut transition.next_obs);
            transition.terminal = terminal[row] != 0.0;
            transition.truncated = truncated[row] != 0.0;
            transition.behavior_logp = Some(logp[row]).filter(|logp| !logp.is_nan());
            if let Some(actions) = &next_action {
                actions[row].clone_into(&mut transition.next_action);
            }
            transition.state.clear();
            for field in &state {
                transition.state.extend_from_slice(field[row]);
            }
            visit(&mut transition)?;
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
    read_ahead(table.batches()?, |mut batches| {
        batches.try_for_each(|batch| append(&batch?, &mut logs))
    })?;
    Ok(logs)
}

/// The matrices of `logs` have all their rows already.
fn append(batch: &RecordBatch, logs: &mut Logs) -> Result<()> {
    let first_row = logs.rows();
    let obs_width = logs.obs_width();
    copy_vectors(batch, "obs", &mut logs.pairs, first_row, 0)?;
    copy_vectors(batch, "action", &mut logs.pairs, first_row, obs_width)?;
    copy_vectors(batch, "next_obs", &mut logs.next_obs, first_row, 0)?;
    let numbers = |name| anyhow::Ok(as_numbers(column(batch, name)?)?.into_iter());
    logs.reward.extend(numbers("reward")?);
    logs.terminal
        .extend(numbers("terminal")?.map(|flag| flag != 0.0));
    logs.truncated
        .extend(numbers("truncated")?.map(|flag| flag != 0.0));
    logs.episode
        .extend(numbers("episode")?.map(|number| number as u64));
    logs.step
        .extend(numbers("step")?.map(|number| number as u64));
    Ok(())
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
