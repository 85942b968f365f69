//! A file of text, which may be compressed with gzip.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;

use crate::formats::import::array::Budget;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// A header and the first rows must lie within so many bytes.
const LONGEST_START: u64 = 4 << 20;

pub struct TextFile {
    path: PathBuf,
    is_gzip: bool,
}

impl TextFile {
    pub fn new(path: &Path, is_gzip: bool) -> Self {
        Self {
            path: path.into(),
            is_gzip,
        }
    }

    /// Starts after a byte-order mark.
    pub fn reader(&self) -> Result<impl BufRead + Send + use<>> {
        let file = fs_err::File::open(&self.path)?;
        let bytes: Box<dyn Read + Send> = if self.is_gzip {
            Box::new(MultiGzDecoder::new(file))
        } else {
            Box::new(file)
        };
        let mut reader = BufReader::with_capacity(1 << 16, bytes);
        if reader.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            reader.consume(BYTE_ORDER_MARK.len());
        }
        Ok(reader)
    }

    pub fn start(&self) -> Result<Vec<u8>> {
        let mut start = Vec::new();
        self.reader()?.take(LONGEST_START).read_to_end(&mut start)?;
        Ok(start)
    }

    /// Also proves that the text unpacks whole, and within the budget.
    pub fn count_lines(&self, line_end: u8, budget: &Budget) -> Result<usize> {
        let mut reader = self.reader()?;
        let mut lines = 1;
        loop {
            let bytes = reader.fill_buf().context("it is damaged or cut short")?;
            let length = bytes.len();
            if length == 0 {
                return Ok(lines);
            }
            budget.spend(length as u64)?;
            lines += memchr::memchr_iter(line_end, bytes).count();
            reader.consume(length);
        }
    }

    pub fn reader_from(&self, offset: usize) -> Result<impl BufRead + Send + use<>> {
        let mut reader = self.reader()?;
        io::copy(&mut reader.by_ref().take(offset as u64), &mut io::sink())?;
        Ok(reader)
    }
}
