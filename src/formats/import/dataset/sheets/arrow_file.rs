//! Reads an Arrow file, which is also what pandas saves as Feather.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow_ipc::reader::{FileReader, read_footer_length};
use arrow_ipc::{Block, root_as_footer, root_as_message};

use crate::formats::import::array::Budget;

const NOT_WHOLE: &str = "it is not a whole Arrow file";

pub fn read(path: &Path, budget: &Budget) -> Result<Vec<RecordBatch>> {
    let bytes = fs_err::read(path)?;
    budget.spend(unpacked_size(&bytes).context(NOT_WHOLE)?)?;
    let reader = FileReader::try_new(Cursor::new(bytes), None).context(NOT_WHOLE)?;
    reader.collect::<Result<_, _>>().context("it is damaged")
}

/// Arrow's reader allocates whatever the file claims, so the claims are added up first.
fn unpacked_size(file: &[u8]) -> Option<u64> {
    let (rest, end) = file.split_last_chunk()?;
    let footer_offset = rest.len().checked_sub(read_footer_length(*end).ok()?)?;
    let footer = root_as_footer(&rest[footer_offset..]).ok()?;
    let blocks = footer
        .recordBatches()
        .into_iter()
        .chain(footer.dictionaries());
    let mut size: u64 = 0;
    for block in blocks.flatten() {
        size = size.saturating_add(unpacked_block_size(file, block)?);
    }
    Some(size)
}

fn unpacked_block_size(file: &[u8], block: &Block) -> Option<u64> {
    let from_block = file.get(block.offset() as usize..)?;
    let (metadata, rest) = from_block.split_at_checked(block.metaDataLength() as usize)?;
    let body = rest.get(..block.bodyLength() as usize)?;
    // The message comes after its length, which newer files put after a marker.
    let after_marker = metadata.strip_prefix(&[0xff; 4]).unwrap_or(metadata);
    let message = root_as_message(after_marker.get(4..)?).ok()?;
    let batch = message
        .header_as_record_batch()
        .or_else(|| message.header_as_dictionary_batch()?.data())?;
    let mut size = body.len() as u64;
    if batch.compression().is_some() {
        // A compressed buffer starts with its unpacked length, or with −1 if it was left as it is.
        for buffer in batch.buffers()?.iter().filter(|buffer| buffer.length() > 0) {
            let length = body.get(buffer.offset() as usize..)?.first_chunk()?;
            size = size.saturating_add(i64::from_le_bytes(*length).max(0) as u64);
        }
    }
    Some(size)
}
