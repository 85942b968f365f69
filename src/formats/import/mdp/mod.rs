//! Tabular MDPs, as a table with a row for each transition or as NumPy arrays.

mod arrays;
mod file;
mod table;

use std::path::Path;

use anyhow::{Result, ensure};

pub use arrays::ArrayNames;
pub use file::{MdpFile, Row, in_natural_order};
pub use table::ColumnNames;

use super::{FileType, guarded};

pub fn read(
    path: &Path,
    columns: Option<&ColumnNames>,
    arrays: Option<&ArrayNames>,
) -> Result<MdpFile> {
    guarded(|| {
        if matches!(FileType::of(path)?, FileType::Npz) {
            ensure!(
                columns.is_none(),
                "it holds arrays: name them in `arrays`, and not in `columns`"
            );
            arrays::read(path, arrays.unwrap_or(&ArrayNames::default()))
        } else {
            ensure!(
                arrays.is_none(),
                "it is no NPZ file: name its columns in `columns`, and not in `arrays`"
            );
            table::read(path, columns.unwrap_or(&ColumnNames::default()))
        }
    })
}
