//! Parquet tables.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use arrow::array::ArrayRef;
use arrow::array::{
    Array, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
};
use arrow::datatypes::{DataType, Float64Type, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use serde_json::Value;

use super::Metadata;
use super::table_source::Source;

/// Rows in a batch that is read or written. Page boundaries follow from it, so it is part of the format.
pub const BATCH_ROWS: usize = 1024;
pub(super) const GROUP_ROWS: usize = 16 * BATCH_ROWS;

/// Declares a table: a struct for one row, and from it the columns, their documentation and a writer.
#[macro_export]
macro_rules! table {
    ($(#[$doc:meta])* pub struct $name:ident { $(#[doc = $help:literal] $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            $(#[doc = $help] pub $field: $type,)*
        }

        impl $name {
            /// The name, type and meaning of each column.
            pub const COLUMNS: &[[&str; 3]] =
                &[$([$crate::formats::table::column_name(stringify!($field)), <$type as $crate::formats::table::Cell>::TYPE, $help.trim_ascii()],)*];
        }

        impl $crate::formats::table::Rows for $name {
            fn columns(rows: &[Self]) -> Vec<(&'static str, $crate::formats::table::ArrayRef)> {
                vec![$((
                    $crate::formats::table::column_name(stringify!($field)),
                    <$type as $crate::formats::table::Cell>::array(rows.iter().map(|row| row.$field.clone())),
                ),)*]
            }
        }
    };
}
pub use table;

/// A struct that [`table!`] declared.
pub trait Rows: Sized {
    fn columns(rows: &[Self]) -> Vec<(&'static str, ArrayRef)>;

    fn write(rows: &[Self], metadata: &Metadata, file: impl Write + Send) -> Result<()> {
        write(Self::columns(rows), metadata, file)
    }

    /// With each row's values of some axes in front.
    fn write_labelled(
        labels: &[BTreeMap<String, Value>],
        rows: &[Self],
        metadata: &Metadata,
        file: impl Write + Send,
    ) -> Result<()> {
        let axes = labels.iter().take(1).flat_map(BTreeMap::keys).map(|axis| {
            let values = || labels.iter().map(|labels| labels[axis].clone());
            (axis.as_str(), label_array(values(), &label_type(values())))
        });
        write(axes.chain(Self::columns(rows)), metadata, file)
    }
}

/// The narrowest type that holds all these values of an axis.
pub fn label_type(labels: impl Iterator<Item = Value>) -> DataType {
    let labels: Vec<_> = labels.filter(|label| !label.is_null()).collect();
    // A large whole number, such as a seed, would be rounded.
    let fits_a_float = |label: &Value| {
        label.is_f64()
            || label
                .as_f64()
                .is_some_and(|whole| whole.abs() < (1u64 << 53) as f64)
    };
    if labels.iter().all(Value::is_i64) {
        DataType::Int64
    } else if labels.iter().all(fits_a_float) {
        DataType::Float64
    } else if labels.iter().all(Value::is_boolean) {
        DataType::Boolean
    } else {
        DataType::Utf8
    }
}

pub fn label_array(labels: impl Iterator<Item = Value>, kind: &DataType) -> ArrayRef {
    let text = |label: Value| match label {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };
    match kind {
        DataType::Int64 => Arc::new(Int64Array::from_iter(labels.map(|it| it.as_i64()))),
        DataType::Float64 => Arc::new(Float64Array::from_iter(labels.map(|it| it.as_f64()))),
        DataType::Boolean => Arc::new(BooleanArray::from_iter(labels.map(|it| it.as_bool()))),
        _ => Arc::new(StringArray::from_iter(labels.map(text))),
    }
}

/// A field such as `r#final` names the column `final`.
pub const fn column_name(field: &'static str) -> &'static str {
    if let [b'r', b'#', ..] = field.as_bytes() {
        field.split_at(2).1
    } else {
        field
    }
}

/// A type that a column can hold.
pub trait Cell: Sized {
    const TYPE: &str;
    fn array(values: impl Iterator<Item = Self>) -> ArrayRef;
}

macro_rules! cells {
    ($($type:ty => $name:literal, $array:ty, $convert:expr;)*) => {$(
        impl Cell for $type {
            const TYPE: &str = $name;
            fn array(values: impl Iterator<Item = Self>) -> ArrayRef {
                Arc::new(values.map($convert).collect::<$array>())
            }
        }
    )*};
}

cells! {
    u64 => "int64", Int64Array, |value| Some(value as i64);
    Option<u64> => "int64 or null", Int64Array, |value| value.map(|value| value as i64);
    f64 => "float64", Float64Array, Some;
    Option<f64> => "float64 or null", Float64Array, |value| value;
    bool => "boolean", BooleanArray, Some;
    String => "string", StringArray, Some;
}

/// Every column may hold nulls, so that all instances of a stage have one schema.
pub fn batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, array)| (name, array, true)),
    )?)
}

pub fn write<'a>(
    columns: impl IntoIterator<Item = (&'a str, ArrayRef)>,
    metadata: &Metadata,
    file: impl Write + Send,
) -> Result<()> {
    let batch = batch(columns)?;
    let mut writer = writer(batch.schema(), metadata, file)?;
    writer.write(&batch)?;
    writer.close()?;
    Ok(())
}

pub fn writer<W: Write + Send>(
    schema: SchemaRef,
    metadata: &Metadata,
    file: W,
) -> Result<ArrowWriter<W>> {
    let pairs = metadata
        .iter()
        .map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    let properties = WriterProperties::builder()
        // The default names the library's version, which would change every digest on an upgrade.
        .set_created_by("trustbell".into())
        .set_key_value_metadata(Some(pairs.collect()))
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .build();
    Ok(ArrowWriter::try_new(
        file,
        Arc::new(Schema::new(schema.fields().clone())),
        Some(properties),
    )?)
}

/// An open Parquet file.
pub struct Table(ParquetRecordBatchReaderBuilder<Source>);

impl Table {
    pub fn open(path: &Path) -> Result<Self> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(Source::open(path)?);
        Ok(Self(
            builder
                .with_context(|| format!("cannot read {}", path.display()))?
                .with_batch_size(BATCH_ROWS),
        ))
    }

    pub fn rows(&self) -> usize {
        self.0.metadata().file_metadata().num_rows() as usize
    }

    /// The bytes that its footer says it holds, before compression.
    pub fn unpacked_size(&self) -> u64 {
        self.0.metadata().row_groups().iter().fold(0, |sum, group| {
            sum.saturating_add(group.total_byte_size() as u64)
        })
    }

    pub fn metadata(&self, key: &str) -> Option<String> {
        let pairs = self.0.metadata().file_metadata().key_value_metadata()?;
        pairs.iter().find(|pair| pair.key == key)?.value.clone()
    }

    pub fn has_metadata(&self, key: &str) -> bool {
        self.metadata(key).is_some()
    }

    pub fn schema(&self) -> SchemaRef {
        self.0.schema().clone()
    }

    /// Leaves the other columns unread.
    pub fn select(self, names: &[&str]) -> Result<Self> {
        let roots = names
            .iter()
            .map(|name| self.0.schema().index_of(name))
            .collect::<Result<Vec<_>, _>>()?;
        let mask = ProjectionMask::roots(self.0.parquet_schema(), roots);
        Ok(Self(self.0.with_projection(mask)))
    }

    pub fn batches(self) -> Result<ParquetRecordBatchReader> {
        Ok(self.0.build()?)
    }

    pub fn texts(self, name: &str) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for batch in self.select(&[name])?.batches()? {
            let batch = batch?;
            let column = batch
                .column(0)
                .as_string_opt::<i32>()
                .with_context(|| format!("`{name}` holds no text"))?;
            texts.extend(
                column
                    .iter()
                    .map(|text| text.unwrap_or_default().to_owned()),
            );
        }
        Ok(texts)
    }

    /// A whole column of numbers, with NaN for null.
    pub fn numbers(self, name: &str) -> Result<Vec<f64>> {
        let mut numbers = Vec::with_capacity(self.rows());
        for batch in self.select(&[name])?.batches()? {
            numbers.extend(as_numbers(batch?.column(0))?);
        }
        Ok(numbers)
    }
}

pub fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch
        .column_by_name(name)
        .with_context(|| format!("the table has no column `{name}`"))
}

/// Numbers or flags as f64, with NaN for null.
pub fn as_numbers(array: &ArrayRef) -> Result<Vec<f64>> {
    let floats = arrow::compute::cast(array, &DataType::Float64)?;
    let floats = floats.as_primitive::<Float64Type>();
    if floats.null_count() == 0 {
        return Ok(floats.values().to_vec());
    }
    Ok(floats
        .iter()
        .map(|value| value.unwrap_or(f64::NAN))
        .collect())
}

/// Spreadsheets run a CSV field that starts like a formula, unless an apostrophe comes first.
pub fn spreadsheet_text(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text.to_owned()
    }
}
