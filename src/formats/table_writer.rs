//! Writes a long Parquet table. Other threads encode its row groups while more rows arrive.

use std::collections::VecDeque;
use std::io::Write;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::file::metadata::KeyValue;
use parquet::file::writer::SerializedFileWriter;

use super::Metadata;
use super::table::{self, GROUP_ROWS};

/// So many row groups are encoded at once, if they take no more memory than this.
const MOST_GROUPS: usize = 2;
const MOST_BYTES: usize = 32 << 20;

/// It gives the same bytes as [`table::writer`].
pub struct TableWriter<W: Write + Send> {
    file: SerializedFileWriter<W>,
    encoders: ArrowRowGroupWriterFactory,
    rows: usize,
    /// The start of the next row group.
    batches: Vec<RecordBatch>,
    /// The row groups before that, which are not in the file yet.
    encoding: VecDeque<JoinHandle<Result<Vec<ArrowColumnChunk>>>>,
}

impl<W: Write + Send> TableWriter<W> {
    pub fn new(schema: SchemaRef, metadata: &Metadata, file: W) -> Result<Self> {
        let (file, encoders) = table::writer(schema, metadata, file)?.into_serialized_writer()?;
        Ok(Self {
            file,
            encoders,
            rows: 0,
            batches: Vec::new(),
            encoding: VecDeque::new(),
        })
    }

    pub fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        while batch.num_rows() > 0 {
            let room = GROUP_ROWS - self.rows % GROUP_ROWS;
            let taken = room.min(batch.num_rows());
            self.batches.push(batch.slice(0, taken));
            self.rows += taken;
            batch = batch.slice(taken, batch.num_rows() - taken);
            if taken == room {
                let columns = self.columns_of_next_group()?;
                let batches = std::mem::take(&mut self.batches);
                let bytes: usize = batches.iter().map(RecordBatch::get_array_memory_size).sum();
                self.encoding
                    .push_back(std::thread::spawn(move || encode(&batches, columns)));
                self.append_all_but(MOST_GROUPS.min(MOST_BYTES / bytes.max(1)))?;
            }
        }
        Ok(())
    }

    /// `late_metadata` is what was not known at the start.
    pub fn finish(mut self, late_metadata: Metadata) -> Result<()> {
        self.append_all_but(0)?;
        if !self.batches.is_empty() {
            self.append(encode(&self.batches, self.columns_of_next_group()?)?)?;
        }
        for (key, value) in late_metadata {
            self.file
                .append_key_value_metadata(KeyValue::new(key, value));
        }
        self.file.close()?;
        Ok(())
    }

    fn columns_of_next_group(&self) -> Result<Vec<ArrowColumnWriter>> {
        let group = self.file.flushed_row_groups().len() + self.encoding.len();
        Ok(self.encoders.create_column_writers(group)?)
    }

    fn append_all_but(&mut self, groups: usize) -> Result<()> {
        while self.encoding.len() > groups
            && let Some(oldest) = self.encoding.pop_front()
        {
            self.append(
                oldest
                    .join()
                    .map_err(|_| anyhow!("Parquet's encoder panicked"))??,
            )?;
        }
        Ok(())
    }

    fn append(&mut self, chunks: Vec<ArrowColumnChunk>) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for chunk in chunks {
            chunk.append_to_row_group(&mut group)?;
        }
        group.close()?;
        Ok(())
    }
}

fn encode(
    batches: &[RecordBatch],
    mut columns: Vec<ArrowColumnWriter>,
) -> Result<Vec<ArrowColumnChunk>> {
    for batch in batches {
        let mut leaves = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            leaves.extend(compute_leaves(field, array)?);
        }
        for (column, leaf) in columns.iter_mut().zip(&leaves) {
            column.write(leaf)?;
        }
    }
    let chunks = columns.into_iter().map(ArrowColumnWriter::close);
    Ok(chunks.collect::<Result<_, _>>()?)
}
