//! Parquet and Arrow tables.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, RecordBatch};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field};

use super::arrow_file::ArrowFile;
use super::cells::{ColumnBuilder, Decimals};
use super::parquet_parts::Part;
use super::sheet::{Column, Reading, Request, Shape, Sheet, usual_width};
use crate::formats::import::array::Budget;
use crate::formats::table::{Table, as_numbers};
use crate::parallel::read_ahead;

const SAMPLED_ROWS: usize = 99;

pub struct Columnar {
    source: Source,
    /// It shows the columns' names and widths.
    first_batch: RecordBatch,
    rows: usize,
    budget: Budget,
}

/// Read as it is needed.
enum Source {
    Parquet(Vec<Part>),
    Arrow(ArrowFile),
}

type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

impl Source {
    /// Given some `names`, a batch may lack the other columns.
    fn batches<'a>(&'a self, names: Option<&'a [&str]>) -> Result<Batches<'a>> {
        const DAMAGED: &str = "it is damaged";
        Ok(match self {
            Self::Arrow(file) => Box::new(file.batches()?.map(|batch| batch.context(DAMAGED))),
            Self::Parquet(parts) => Box::new(parts.iter().flat_map(move |part| -> Batches {
                match part.batches(names) {
                    Ok(batches) => Box::new(batches.map(|batch| batch.context(DAMAGED))),
                    Err(error) => Box::new(std::iter::once(Err(error))),
                }
            })),
        })
    }
}

impl Columnar {
    /// A file, or a folder of parts.
    pub fn parquet(path: &Path) -> Result<Self> {
        let parts = Part::all_in(path)?;
        ensure!(
            !parts.is_empty(),
            "it is a folder with neither Minari's `data/metadata.json` nor Parquet files"
        );
        let mut size = 0;
        let mut unpacked_size: u64 = 0;
        let mut rows: usize = 0;
        for part in &parts {
            let table = Table::open(&part.path).context("it is not a whole Parquet file")?;
            size += fs_err::metadata(&part.path)?.len();
            unpacked_size = unpacked_size.saturating_add(table.unpacked_size());
            rows = rows.saturating_add(table.rows());
        }
        let budget = Budget::for_table(size);
        budget.spend(unpacked_size)?;
        Self::new(Source::Parquet(parts), rows, budget)
    }

    pub fn arrow(path: &Path, budget: Budget) -> Result<Self> {
        let file = ArrowFile::open(path, &budget)?;
        let rows = file.rows;
        Self::new(Source::Arrow(file), rows, budget)
    }

    fn new(source: Source, rows: usize, budget: Budget) -> Result<Self> {
        let is_empty = |batch: &Result<RecordBatch>| matches!(batch, Ok(it) if it.num_rows() == 0);
        let first_batch = source.batches(None)?.find(|batch| !is_empty(batch));
        Ok(Self {
            source,
            first_batch: first_batch.context("it has no rows")??,
            rows,
            budget,
        })
    }

    fn builder(&mut self, request: &Request, most_rows: usize) -> Result<ColumnBuilder> {
        let shape = self.shape(request.name)?;
        let mut builder = ColumnBuilder::new(request.reading, shape.width);
        builder.column.values = self
            .budget
            .reserve(&[shape.rows.min(most_rows), shape.width])?
            .0;
        Ok(builder)
    }
}

/// A column, or as `column/field` a field of one.
fn find<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    let field = || {
        let (outer, inner) = name.split_once('/')?;
        let fields = batch.column_by_name(outer)?.as_struct_opt()?;
        fields.column_by_name(inner)
    };
    batch
        .column_by_name(name)
        .or_else(field)
        .with_context(|| format!("it has no column `{name}`"))
}

/// Each row's numbers, or `None` for a column of single values.
fn lists(array: &ArrayRef) -> Result<Option<LargeListArray>> {
    let floats = DataType::LargeList(Field::new_list_field(DataType::Float64, true).into());
    match array.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)
            if !item.data_type().is_nested() =>
        {
            Ok(Some(cast(array, &floats)?.as_list().clone()))
        }
        other if other.is_nested() => bail!("it holds {other}, not numbers or lists of them"),
        _ => Ok(None),
    }
}

/// A categorical as its values, and a time as a count.
fn plain(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Dictionary(_, values) => plain(&cast(array, values)?),
        DataType::Time32(_) => Ok(cast(array, &DataType::Int32)?),
        other if other.is_temporal() => Ok(cast(array, &DataType::Int64)?),
        _ => Ok(array.clone()),
    }
}

fn is_text(kind: &DataType) -> bool {
    match kind {
        DataType::Dictionary(_, values) => is_text(values),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => true,
        other => other.is_string(),
    }
}

fn append(array: &ArrayRef, builder: &mut ColumnBuilder) -> Result<()> {
    let array = plain(array)?;
    if builder.reading == Reading::Labels {
        append_labels(&array, builder)
    } else if let Some(lists) = lists(&array)? {
        append_lists(&lists, builder)
    } else if is_text(array.data_type())
        || builder.reading == Reading::Words && *array.data_type() == DataType::Boolean
    {
        for text in cast(&array, &DataType::Utf8)?.as_string::<i32>() {
            let row = builder.column.rows();
            builder
                .push_text(text.unwrap_or_default(), &mut Decimals::default())
                .map_err(|error| in_row(row, &error))?;
        }
        Ok(())
    } else {
        builder.check_width(1)?;
        let strictly = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        let floats = cast_with_options(&array, &DataType::Float64, &strictly)?;
        builder.column.values.extend(as_numbers(&floats)?);
        Ok(())
    }
}

fn append_labels(array: &ArrayRef, builder: &mut ColumnBuilder) -> Result<()> {
    let is_bytes = matches!(
        array.data_type(),
        DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_)
    );
    let labels = if is_bytes {
        array.clone()
    } else {
        cast(array, &DataType::Utf8)?
    };
    for label in cast(&labels, &DataType::Binary)?.as_binary::<i32>() {
        builder.push_label(label.unwrap_or_default());
    }
    Ok(())
}

fn append_lists(lists: &LargeListArray, builder: &mut ColumnBuilder) -> Result<()> {
    let values = as_numbers(lists.values())?;
    for (index, ends) in lists.value_offsets().windows(2).enumerate() {
        if lists.is_null(index) {
            builder.push_empty();
            continue;
        }
        let list = &values[ends[0] as usize..ends[1] as usize];
        builder
            .check_width(list.len())
            .map_err(|error| in_row(builder.column.rows(), &error))?;
        builder.column.values.extend_from_slice(list);
    }
    Ok(())
}

fn in_row(row: usize, error: &anyhow::Error) -> anyhow::Error {
    anyhow!("row {row} (counting from 0) {error}")
}

impl Sheet for Columnar {
    fn origin(&self) -> &'static str {
        match self.source {
            Source::Parquet(_) => "Parquet",
            Source::Arrow(_) => "Arrow",
        }
    }

    fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for field in self.first_batch.schema_ref().fields() {
            let name = field.name();
            match field.data_type() {
                DataType::Struct(fields) => {
                    names.extend(
                        fields
                            .iter()
                            .map(|inner| format!("{name}/{}", inner.name())),
                    );
                }
                _ => names.push(name.clone()),
            }
        }
        names
    }

    fn shape(&mut self, name: &str) -> Result<Shape> {
        let array = find(&self.first_batch, name)?;
        let width = match lists(array).with_context(|| format!("cannot read `{name}`"))? {
            Some(lists) => {
                let sampled = lists.iter().flatten().take(SAMPLED_ROWS);
                usual_width(sampled.map(|list| list.len()))
                    .with_context(|| format!("`{name}` is empty"))?
            }
            None => 1,
        };
        Ok(Shape {
            rows: self.rows,
            width,
            may_be_text: is_text(array.data_type()),
        })
    }

    fn read_each(&mut self, requests: &[Request], most_rows: usize) -> Result<Vec<Result<Column>>> {
        let mut builders: Vec<_> = requests
            .iter()
            .map(|request| self.builder(request, most_rows))
            .collect();
        let mut rows = 0;
        let names: Vec<_> = requests.iter().map(|request| request.name).collect();
        read_ahead(self.source.batches(Some(&names))?, |mut batches| {
            while rows < most_rows
                && let Some(batch) = batches.next().transpose()?
            {
                rows += batch.num_rows();
                ensure!(rows <= self.rows, "it has more rows than it states");
                for (slot, Request { name, .. }) in builders.iter_mut().zip(requests) {
                    let Ok(builder) = slot else { continue };
                    if let Err(error) = find(&batch, name).and_then(|it| append(it, builder)) {
                        *slot = Err(error.context(format!("cannot read `{name}`")));
                    }
                }
            }
            Ok(())
        })?;
        let columns = builders.into_iter().map(|builder| Ok(builder?.column));
        Ok(columns.collect())
    }

    fn metadata(&self, key: &str) -> Option<String> {
        match &self.source {
            Source::Parquet(parts) => Table::open(&parts.first()?.path).ok()?.metadata(key),
            Source::Arrow(_) => self.first_batch.schema_ref().metadata().get(key).cloned(),
        }
    }
}
