//! Reads an Arrow file, which is also what pandas saves as Feather.

use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arrow_ipc::reader::{FileReader, read_footer_length};
use arrow_ipc::{Block, root_as_footer, root_as_message};

use crate::formats::import::array::Budget;

const NOT_WHOLE: &str = "it is not a whole Arrow file";
/// The footer's length, and Arrow's mark.
const END_BYTES: u64 = 10;

pub struct ArrowFile {
    path: PathBuf,
    pub rows: usize,
}

impl ArrowFile {
    /// Arrow's reader allocates whatever the file claims, so the claims are added up first.
    pub fn open(path: &Path, budget: &Budget) -> Result<Self> {
        let file = fs_err::File::open(path)?;
        let size = file.metadata()?.len();
        let claims = Bytes {
            file: file.into_file(),
            size,
        }
        .claims()
        .context(NOT_WHOLE)?;
        budget.spend(claims.unpacked_size)?;
        Ok(Self {
            path: path.to_owned(),
            rows: claims.rows,
        })
    }

    pub fn batches(&self) -> Result<FileReader<BufReader<fs_err::File>>> {
        FileReader::try_new_buffered(fs_err::File::open(&self.path)?, None).context(NOT_WHOLE)
    }
}

#[derive(Default)]
struct Claims {
    unpacked_size: u64,
    rows: usize,
}

struct Bytes {
    file: std::fs::File,
    size: u64,
}

impl Bytes {
    /// `None` if they reach past the end.
    fn at(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let is_within = offset.checked_add(length)? <= self.size;
        let mut bytes = is_within.then(|| vec![0; length as usize])?;
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    fn claims(&self) -> Option<Claims> {
        let end_offset = self.size.checked_sub(END_BYTES)?;
        let end = self.at(end_offset, END_BYTES)?.try_into().ok()?;
        let footer_length = read_footer_length(end).ok()? as u64;
        let footer = self.at(end_offset.checked_sub(footer_length)?, footer_length)?;
        let footer = root_as_footer(&footer).ok()?;
        let blocks = footer
            .recordBatches()
            .into_iter()
            .chain(footer.dictionaries());
        let mut claims = Claims::default();
        for block in blocks.flatten() {
            self.add_claims(block, &mut claims)?;
        }
        Some(claims)
    }

    fn add_claims(&self, block: &Block, claims: &mut Claims) -> Option<()> {
        let metadata = self.at(block.offset() as u64, block.metaDataLength() as u64)?;
        let body_offset = block.offset() as u64 + metadata.len() as u64;
        let body_length = block.bodyLength() as u64;
        if body_length > self.size - body_offset {
            return None;
        }
        // The message comes after its length, which newer files put after a marker.
        let after_marker = metadata.strip_prefix(&[0xff; 4]).unwrap_or(&metadata);
        let message = root_as_message(after_marker.get(4..)?).ok()?;
        let batch = match message.header_as_record_batch() {
            Some(batch) => {
                claims.rows = claims.rows.checked_add(batch.length().try_into().ok()?)?;
                batch
            }
            None => message.header_as_dictionary_batch()?.data()?,
        };
        let mut size = body_length;
        if batch.compression().is_some() {
            // A compressed buffer starts with its unpacked length, or with −1 if it was left as it is.
            for buffer in batch.buffers()?.iter().filter(|buffer| buffer.length() > 0) {
                let length = self.at(body_offset.checked_add(buffer.offset() as u64)?, 8)?;
                size =
                    size.saturating_add(i64::from_le_bytes(length.try_into().ok()?).max(0) as u64);
            }
        }
        claims.unpacked_size = claims.unpacked_size.saturating_add(size);
        Some(())
    }
}
