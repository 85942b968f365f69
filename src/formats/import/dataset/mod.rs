//! Datasets as other libraries and spreadsheets save them.
//!
//! A file is opened as one `Sheet` of named columns, or one for each episode. `fields` finds what the columns mean,
//! and `episodes` cuts the rows into transitions.

mod columnar;
mod delimited;
mod episodes;
mod episodic;
mod fields;
mod sheet;

use std::path::Path;

use anyhow::{Result, bail};

pub use episodes::Tally;
pub use fields::{ColumnChoices, Field};

use super::array::Budget;
use super::{FileType, guarded, hdf5};
use crate::domain::Transition;
use crate::formats::transitions::Layout;
use episodes::Cutter;
use episodic::Episodic;
use fields::Fields;
use sheet::{Hdf5Sheet, NpzSheet, Sheet};

pub struct Options {
    pub columns: ColumnChoices,
    /// The user's.
    pub time_limit: Option<usize>,
    /// The task's, for a file that gives no other sign of where episodes were cut.
    pub task_time_limit: Option<usize>,
}

/// What can be told without reading the rows.
pub struct Outline {
    pub origin: &'static str,
    pub env: Option<String>,
    pub layout: Layout,
    pub has_logp: bool,
    /// At most.
    pub rows: usize,
}

pub struct Dataset {
    pub outline: Outline,
    content: Content,
}

enum Content {
    Flat(Box<dyn Sheet>, Fields),
    Episodic(Episodic),
}

fn open_sheet(path: &Path) -> Result<(&'static str, Box<dyn Sheet>)> {
    let budget = Budget::for_file(fs_err::metadata(path)?.len());
    Ok(match FileType::of(path)? {
        FileType::Hdf5 => (
            "HDF5",
            Box::new(Hdf5Sheet::new(
                &hdf5::open(path, &budget)?.root_group()?,
                budget.into(),
            )?),
        ),
        FileType::Npz => ("NPZ", Box::new(NpzSheet::open(path, budget)?)),
        FileType::Parquet => (
            "Parquet",
            Box::new(columnar::Columnar::parquet(path, budget)?),
        ),
        FileType::Arrow => ("Arrow", Box::new(columnar::Columnar::arrow(path, budget)?)),
        FileType::Pickle => bail!("it is a pickle: save it as Parquet or NPZ"),
        FileType::Text => ("CSV", Box::new(delimited::Delimited::open(path)?)),
        other => bail!("it is {other}"),
    })
}

impl Dataset {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        guarded(|| {
            if let Some(mut episodic) = Episodic::open(path)? {
                if !options.columns.is_empty() || options.time_limit.is_some() {
                    bail!(
                        "it names its own columns and episodes: remove `columns` and `time_limit`"
                    );
                }
                return Ok(Self {
                    outline: episodic.outline()?,
                    content: Content::Episodic(episodic),
                });
            }
            let (origin, mut sheet) = open_sheet(path)?;
            let fields = Fields::find(sheet.as_mut(), options)?;
            Ok(Self {
                outline: fields.outline(origin),
                content: Content::Flat(sheet, fields),
            })
        })
    }

    pub fn read(self, visit: &mut dyn FnMut(Transition) -> Result<()>) -> Result<Tally> {
        let mut cutter = Cutter::new(visit);
        guarded(|| match self.content {
            Content::Flat(mut sheet, fields) => {
                cutter.cut(&fields.read(sheet.as_mut())?, &|row| sheet.place(row))
            }
            Content::Episodic(episodic) => episodic.read(&self.outline, &mut cutter),
        })?;
        cutter.finish()
    }
}

/// Columns of single numbers, from a table in any of these formats.
pub fn read_columns(path: &Path, names: &[&str]) -> Result<Vec<Vec<f64>>> {
    guarded(|| {
        let mut sheet = open_sheet(path)?.1;
        let known = sheet.names();
        for name in names {
            anyhow::ensure!(
                known.iter().any(|it| it == name),
                "it has no column `{name}`, only {}",
                known.join(", ")
            );
            anyhow::ensure!(
                sheet.shape(name)?.1 == 1,
                "its column `{name}` has several values in a row"
            );
        }
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        Ok(sheet
            .read(&names, None)?
            .into_iter()
            .map(|column| column.values)
            .collect())
    })
}
