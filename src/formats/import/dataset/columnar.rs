//! Parquet and Arrow files.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, SchemaRef};
use arrow::error::ArrowError;
use arrow_ipc::reader::{FileReader, read_footer_length};
use arrow_ipc::root_as_footer;

use super::sheet::{Column, Numbering, Sheet};
use crate::formats::import::array::Budget;
use crate::formats::table::{Table, as_numbers};

pub struct Columnar {
    /// Parquet is read as it is needed.
    parquet: Option<PathBuf>,
    /// For Parquet, only the first.
    batches: Vec<RecordBatch>,
    schema: SchemaRef,
    rows: usize,
    budget: Budget,
}

impl Columnar {
    pub fn parquet(path: &Path, budget: Budget) -> Result<Self> {
        let table = Table::open(path).context("it is not a whole Parquet file")?;
        budget.spend(table.unpacked_size())?;
        let (schema, rows) = (table.schema(), table.rows());
        Ok(Self {
            parquet: Some(path.into()),
            batches: table
                .batches()?
                .take(1)
                .collect::<Result<_, _>>()
                .context("it is damaged, or compressed with Brotli")?,
            schema,
            rows,
            budget,
        })
    }

    pub fn arrow(path: &Path, budget: Budget) -> Result<Self> {
        let bytes = fs_err::read(path)?;
        ensure!(
            blocks_fit(&bytes) == Some(true),
            "it is not a whole Arrow file"
        );
        let reader = FileReader::try_new(Cursor::new(bytes), None)
            .context("it is not a whole Arrow file")?;
        let (schema, batches) = (reader.schema(), reader.collect::<Result<Vec<_>, _>>());
        let batches = batches.context(
            "it is damaged or compressed: save it as Parquet, or as Arrow without compression",
        )?;
        Ok(Self {
            parquet: None,
            rows: batches.iter().map(RecordBatch::num_rows).sum(),
            batches,
            schema,
            budget,
        })
    }
}

/// Arrow's reader allocates whatever the footer claims for a block.
fn blocks_fit(file: &[u8]) -> Option<bool> {
    let (rest, end) = file.split_last_chunk()?;
    let footer =
        root_as_footer(&rest[rest.len().checked_sub(read_footer_length(*end).ok()?)?..]).ok()?;
    let blocks = footer
        .recordBatches()
        .into_iter()
        .chain(footer.dictionaries())
        .flatten();
    let mut lengths = blocks.flat_map(|block| [block.bodyLength(), block.metaDataLength().into()]);
    Some(
        lengths
            .try_fold(file.len() as u64, |left, length| {
                left.checked_sub(length as u64)
            })
            .is_some(),
    )
}

/// A column, or as `column/field` a field of one.
fn find(batch: &RecordBatch, name: &str) -> Result<ArrayRef> {
    let inner = || {
        let (outer, inner) = name.split_once('/')?;
        batch
            .column_by_name(outer)?
            .as_struct_opt()?
            .column_by_name(inner)
    };
    batch
        .column_by_name(name)
        .or_else(inner)
        .cloned()
        .with_context(|| format!("it has no column `{name}`"))
}

/// Each row's numbers, or `None` for a column of single values.
fn lists(array: &ArrayRef) -> Result<Option<ArrayRef>> {
    let floats = DataType::LargeList(Field::new_list_field(DataType::Float64, true).into());
    match array.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)
            if !item.data_type().is_nested() =>
        {
            Ok(Some(cast(array, &floats)?))
        }
        kind if kind.is_nested() => bail!("it holds {kind}, not numbers or lists of them"),
        _ => Ok(None),
    }
}

fn append(array: &ArrayRef, column: &mut Column, place: impl Fn(usize) -> String) -> Result<()> {
    let Some(lists) = lists(array)? else {
        let strictly = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        column.values.extend(as_numbers(&cast_with_options(
            array,
            &DataType::Float64,
            &strictly,
        )?)?);
        return Ok(());
    };
    let lists = lists.as_list::<i64>();
    let values = as_numbers(lists.values())?;
    for (row, ends) in lists.value_offsets().windows(2).enumerate() {
        match &values[ends[0] as usize..ends[1] as usize] {
            _ if lists.is_null(row) => column
                .values
                .extend(std::iter::repeat_n(f64::NAN, column.width)),
            values if values.len() == column.width => column.values.extend(values),
            values => {
                bail!(
                    "{} has {} values, but most rows have {}",
                    place(column.rows()),
                    values.len(),
                    column.width
                )
            }
        }
    }
    Ok(())
}

impl Sheet for Columnar {
    fn names(&self) -> Vec<String> {
        let names = self
            .schema
            .fields()
            .iter()
            .flat_map(|field| match field.data_type() {
                DataType::Struct(inner) => inner
                    .iter()
                    .map(|inner| format!("{}/{}", field.name(), inner.name()))
                    .collect(),
                _ => vec![field.name().clone()],
            });
        names.collect()
    }

    fn shape(&mut self, name: &str) -> Result<(usize, usize)> {
        let first = self
            .batches
            .iter()
            .find(|batch| batch.num_rows() > 0)
            .context("it has no rows")?;
        let Some(lists) =
            lists(&find(first, name)?).with_context(|| format!("cannot read `{name}`"))?
        else {
            return Ok((self.rows, 1));
        };
        // The median, so that an odd first row is the one that gets the blame.
        let mut widths: Vec<_> = lists
            .as_list::<i64>()
            .iter()
            .flatten()
            .take(99)
            .map(|row| row.len())
            .collect();
        widths.sort_unstable();
        Ok((
            self.rows,
            *widths
                .get(widths.len() / 2)
                .with_context(|| format!("`{name}` is empty"))?,
        ))
    }

    fn read(&mut self, names: &[String], labels: Option<&str>) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for name in names {
            let (rows, width) = self.shape(name)?;
            columns.push(Column {
                width,
                values: self.budget.reserve(&[rows, width])?.0,
            });
        }
        let batches: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>> = match &self.parquet
        {
            Some(path) => Box::new(Table::open(path)?.batches()?),
            None => Box::new(self.batches.iter().cloned().map(Ok)),
        };
        let mut numbering = Numbering::default();
        for batch in batches {
            let batch = batch?;
            for (name, column) in names.iter().zip(&mut columns) {
                let array = find(&batch, name)?;
                ensure!(
                    column.rows() + array.len() <= self.rows,
                    "it has more rows than it states"
                );
                if labels == Some(name) {
                    let texts = cast(&array, &DataType::Utf8)?;
                    column.values.extend(
                        texts
                            .as_string::<i32>()
                            .iter()
                            .map(|it| numbering.of(it.unwrap_or_default().as_bytes())),
                    );
                } else {
                    append(&array, column, |row| self.place(row))
                        .with_context(|| format!("cannot read `{name}`"))?;
                }
            }
        }
        Ok(columns)
    }
}
