//! Readers of other tools' files. They trust no size that a file claims, and run nothing that it holds.

mod archive;
mod array;
pub mod dataset;
mod file_type;
mod hdf5;
pub mod mdp;
mod pickle;
pub mod policy;
mod torch;

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};

use file_type::FileType;

/// The libraries behind Parquet, Arrow and HDF5 panic on some damaged files.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(anyhow!("the file is damaged")))
}

/// JSON as Python writes it. Its bare `NaN` and `Infinity` become null, also within text.
fn python_json(text: &str) -> serde_json::Result<serde_json::Value> {
    let mut text = text.to_owned();
    for before in [' ', '['] {
        for word in ["-Infinity", "Infinity", "NaN"] {
            text = text.replace(&format!("{before}{word}"), &format!("{before}null"));
        }
    }
    serde_json::from_str(&text)
}
