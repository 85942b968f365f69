//! Opens a table of any format as a `Sheet` of named columns. Nothing here knows what the columns mean.

mod arrow_file;
mod cells;
mod columnar;
mod delimited;
mod hdf5_group;
mod json_lines;
mod npz;
mod parquet_parts;
mod sheet;
mod text;
mod words;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

pub use hdf5_group::Hdf5Group;
pub use npz::Npz;
pub use sheet::{Column, Reading, Request, Shape, Sheet};
pub use words::{flag_of, is_missing, label_of_number, label_of_text};

use crate::formats::import::array::Budget;
use crate::formats::import::{FileType, hdf5};
use columnar::Columnar;
use delimited::Delimited;
use json_lines::JsonLines;
use text::TextFile;

pub fn open(path: &Path) -> Result<Box<dyn Sheet>> {
    let budget = Budget::for_table(fs_err::metadata(path)?.len());
    Ok(match FileType::of(path)? {
        FileType::Folder | FileType::Parquet => Box::new(Columnar::parquet(path)?),
        FileType::Arrow => Box::new(Columnar::arrow(path, budget)?),
        FileType::Npz => Box::new(Npz::open(path, budget)?),
        FileType::Hdf5 => {
            let root = hdf5::open(path, &budget)?.root_group()?;
            let sheet = Hdf5Group::new(&root, budget.into())?;
            let is_of_pandas = |name: &String| name.ends_with("/block0_values");
            ensure!(
                !sheet.names().iter().any(is_of_pandas),
                "it is a pandas HDFStore: save the table with `to_parquet`"
            );
            Box::new(sheet)
        }
        FileType::Text => Box::new(Delimited::open(TextFile::new(path, false), &budget)?),
        FileType::Json => Box::new(JsonLines::open(TextFile::new(path, false), &budget)?),
        FileType::Gzip => open_gzip(path, &budget)?,
        FileType::Foreign(description) => bail!("it is {description}"),
        FileType::StableBaselines3 | FileType::Onnx => {
            bail!("it is {}, and holds no logged steps", FileType::of(path)?)
        }
        other => bail!("it is {other}: save the logged steps as Parquet or NPZ"),
    })
}

fn open_gzip(path: &Path, budget: &Budget) -> Result<Box<dyn Sheet>> {
    let file = TextFile::new(path, true);
    let start = file.start().context("it is not a whole gzip file")?;
    Ok(match FileType::of_start(&start[..start.len().min(512)]) {
        FileType::Text => Box::new(Delimited::open(file, budget)?),
        FileType::Json => Box::new(JsonLines::open(file, budget)?),
        inner => bail!("it is compressed with gzip, and unpacked it is {inner}"),
    })
}
