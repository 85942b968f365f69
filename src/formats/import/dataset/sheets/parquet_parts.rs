//! A Parquet table, as one file or as a folder of parts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, RecordBatch, StringArray};

use crate::formats::import::FileType;
use crate::formats::table::{self, Table};

pub struct Part {
    pub path: PathBuf,
    /// From the names of the folders above it, such as `episode=3`.
    keys: Vec<(String, String)>,
}

impl Part {
    /// In the order of their names. Marker files such as `_SUCCESS` are left out.
    pub fn all_in(path: &Path) -> Result<Vec<Self>> {
        let mut parts = Vec::new();
        Self::gather(path, &[], &mut parts)?;
        Ok(parts)
    }

    fn gather(path: &Path, keys: &[(String, String)], parts: &mut Vec<Self>) -> Result<()> {
        if !path.is_dir() {
            let name = name_of(path);
            let is_parquet = FileType::of(path).is_ok_and(|found| found == FileType::Parquet);
            ensure!(
                is_parquet || !name.ends_with(".parquet"),
                "its part `{name}` is not a Parquet file"
            );
            parts.extend(is_parquet.then(|| Self {
                path: path.into(),
                keys: keys.to_vec(),
            }));
            return Ok(());
        }
        let mut entries = Vec::new();
        for entry in fs_err::read_dir(path)? {
            entries.push(entry?.path());
        }
        entries.retain(|entry| !name_of(entry).starts_with(['.', '_']));
        entries.sort_by_cached_key(|entry| with_padded_numbers(&name_of(entry)));
        for entry in entries {
            let mut keys = keys.to_vec();
            if let Some((key, value)) = name_of(&entry).split_once('=').filter(|_| entry.is_dir()) {
                keys.push((key.to_owned(), value.to_owned()));
            }
            Self::gather(&entry, &keys, parts)?;
        }
        Ok(())
    }

    /// Given some `names`, it reads only the columns that hold them.
    pub fn batches(
        &self,
        names: Option<&[&str]>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let mut table = Table::open(&self.path)?;
        if let Some(names) = names {
            let schema = table.schema();
            let holds = |column: &str, name: &str| {
                let rest = name.strip_prefix(column);
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            let mut columns: Vec<_> = schema
                .fields()
                .iter()
                .map(|it| it.name().as_str())
                .collect();
            columns.retain(|column| names.iter().any(|name| holds(column, name)));
            if !columns.is_empty() {
                table = table.select(&columns)?;
            }
        }
        let batches = table.batches()?;
        Ok(batches.map(|batch| self.with_keys(&batch?)))
    }

    fn with_keys(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns: Vec<(&str, ArrayRef)> = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            columns.push((field.name(), array.clone()));
        }
        for (key, value) in &self.keys {
            if batch.column_by_name(key).is_none() {
                let values = std::iter::repeat_n(value, batch.num_rows());
                columns.push((key, Arc::new(StringArray::from_iter_values(values))));
            }
        }
        table::batch(columns)
    }
}

fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// So that `part-2` sorts before `part-10`.
fn with_padded_numbers(name: &str) -> Vec<u8> {
    let mut padded = Vec::new();
    let runs = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    for run in runs {
        if run[0].is_ascii_digit() {
            padded.extend(std::iter::repeat_n(
                b'0',
                20_usize.saturating_sub(run.len()),
            ));
        }
        padded.extend_from_slice(run);
    }
    padded
}
