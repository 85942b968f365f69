//! Readers of other tools' files. They trust no size that a file claims, and run nothing that it holds.

mod archive;
mod array;
pub mod dataset;
mod hdf5;
mod pickle;
pub mod policy;
mod torch;

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Result, anyhow};

/// What a file is, by its first bytes. Names say little: many of these files have no ending.
#[derive(Clone, Copy, PartialEq)]
enum Container {
    Zip,
    Hdf5,
    Parquet,
    Arrow,
    Pickle,
    Gzip,
    Other,
}

impl Container {
    fn of(path: &Path) -> Result<Self> {
        let mut start = Vec::new();
        fs_err::File::open(path)?.take(9).read_to_end(&mut start)?;
        Ok(match &start[..] {
            [b'P', b'K', 3 | 5, 4 | 6, ..] => Self::Zip,
            [0x89, b'H', b'D', b'F', ..] => Self::Hdf5,
            [b'P', b'A', b'R', b'1', ..] => Self::Parquet,
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => Self::Arrow,
            // The length of a safetensors header may start with any two bytes.
            [.., 0, 0, 0, 0, b'{'] => Self::Other,
            [0x80, 2..=5, ..] => Self::Pickle,
            [0x1f, 0x8b, ..] => Self::Gzip,
            _ => Self::Other,
        })
    }
}

/// The libraries behind Parquet, Arrow and HDF5 panic on some damaged files.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(anyhow!("the file is damaged")))
}

/// JSON as Python writes it, with bare `NaN` and `Infinity`. No reader here needs those values, or text that has them.
fn python_json(text: &str) -> serde_json::Result<serde_json::Value> {
    let words = [
        " -Infinity",
        " Infinity",
        " NaN",
        "[-Infinity",
        "[Infinity",
        "[NaN",
    ];
    serde_json::from_str(&words.iter().fold(text.to_owned(), |text, word| {
        text.replace(word, &format!("{}null", &word[..1]))
    }))
}
