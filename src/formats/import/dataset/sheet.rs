//! Named columns, and the two formats that hold them as whole arrays.

use std::collections::{BTreeMap, HashMap};
use std::io::BufReader;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use hdf5_reader::Dataset;
use hdf5_reader::group::Group;

use crate::formats::import::archive::Archive;
use crate::formats::import::array::{Array, Budget, Element};
use crate::formats::import::hdf5;

/// `width` numbers for each row. An empty cell is NaN.
#[derive(Clone, Default)]
pub struct Column {
    pub width: usize,
    pub values: Vec<f64>,
}

impl Column {
    pub fn rows(&self) -> usize {
        self.values.len().checked_div(self.width).unwrap_or(0)
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn slice(&self, rows: std::ops::Range<usize>) -> Self {
        Self {
            width: self.width,
            values: self.values[rows.start * self.width..rows.end * self.width].to_vec(),
        }
    }
}

impl From<Array> for Column {
    fn from(array: Array) -> Self {
        Self {
            width: rows_and_width(&array.shape).1,
            values: array.values,
        }
    }
}

fn rows_and_width(shape: &[usize]) -> (usize, usize) {
    (
        shape.first().copied().unwrap_or(1),
        shape
            .iter()
            .skip(1)
            .fold(1, |width, &length| length.saturating_mul(width)),
    )
}

/// Numbers for names, in their order of appearance.
#[derive(Default)]
pub struct Numbering(HashMap<Vec<u8>, usize>);

impl Numbering {
    pub fn of(&mut self, name: &[u8]) -> f64 {
        let next = self.0.len();
        if name.is_empty() {
            f64::NAN
        } else {
            *self.0.entry(name.to_vec()).or_insert(next) as f64
        }
    }
}

pub trait Sheet {
    fn names(&self) -> Vec<String>;

    /// A column's rows, at most, and its width.
    fn shape(&mut self, name: &str) -> Result<(usize, usize)>;

    /// The column `labels` may hold any text, and comes back numbered.
    fn read(&mut self, names: &[String], labels: Option<&str>) -> Result<Vec<Column>>;

    fn place(&self, row: usize) -> String {
        format!("row {row} (counting from 0)")
    }
}

pub struct Hdf5Sheet {
    pub datasets: BTreeMap<String, Dataset>,
    pub budget: Rc<Budget>,
}

impl Hdf5Sheet {
    pub fn new(group: &Group, budget: Rc<Budget>) -> Result<Self> {
        Ok(Self {
            datasets: hdf5::datasets(group)?,
            budget,
        })
    }

    fn dataset(&self, name: &str) -> Result<&Dataset> {
        self.datasets
            .get(name)
            .with_context(|| format!("it has no `{name}`"))
    }
}

impl Sheet for Hdf5Sheet {
    fn names(&self) -> Vec<String> {
        self.datasets.keys().cloned().collect()
    }

    fn shape(&mut self, name: &str) -> Result<(usize, usize)> {
        let (rows, width) = rows_and_width(&hdf5::shape(self.dataset(name)?));
        self.budget
            .allows(rows.saturating_mul(width) as u64)
            .with_context(|| format!("cannot read `{name}`"))?;
        Ok((rows, width))
    }

    fn read(&mut self, names: &[String], _: Option<&str>) -> Result<Vec<Column>> {
        names
            .iter()
            .map(|name| Ok(hdf5::read(self.dataset(name)?, &self.budget)?.into()))
            .collect()
    }
}

pub struct NpzSheet {
    archive: Archive<BufReader<fs_err::File>>,
    budget: Budget,
}

/// The start of a `.npy` file.
struct NpyHeader {
    element: Element,
    by_columns: bool,
    shape: Vec<usize>,
    length: usize,
}

impl NpyHeader {
    const LONGEST: usize = 4096;

    fn parse(bytes: &[u8]) -> Result<Self> {
        let (start, length) = match *bytes {
            [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, ..] => {
                (10, usize::from(u16::from_le_bytes([a, b])))
            }
            [0x93, b'N', b'U', b'M', b'P', b'Y', 2 | 3, _, a, b, c, d, ..] => {
                (12, u32::from_le_bytes([a, b, c, d]) as usize)
            }
            _ => bail!("it is not a NumPy array"),
        };
        let text = String::from_utf8_lossy(
            bytes
                .get(start..start + length)
                .context("its header is cut short")?,
        );
        let field = |key: &str, end: char| {
            let value = text
                .split_once(&format!("'{key}':"))
                .and_then(|(_, rest)| rest.split_once(end));
            value
                .map(|(value, _)| value.trim_matches([' ', '\'', '(']))
                .with_context(|| format!("its header has no `{key}`"))
        };
        let lengths = field("shape", ')')?
            .split(',')
            .map(str::trim)
            .filter(|length| !length.is_empty());
        Ok(Self {
            element: Element::parse(field("descr", ',')?)?,
            by_columns: field("fortran_order", ',')? == "True",
            shape: lengths
                .map(str::parse)
                .collect::<Result<_, _>>()
                .context("its shape is not whole numbers")?,
            length: start + length,
        })
    }
}

impl NpzSheet {
    pub fn open(path: &Path, budget: Budget) -> Result<Self> {
        let sheet = Self {
            archive: Archive::open(BufReader::new(fs_err::File::open(path)?))?,
            budget,
        };
        ensure!(
            !sheet.names().is_empty(),
            "it is a zip archive without NumPy arrays; save a spreadsheet as CSV"
        );
        Ok(sheet)
    }
}

impl Sheet for NpzSheet {
    fn names(&self) -> Vec<String> {
        self.archive
            .names()
            .iter()
            .filter_map(|name| name.strip_suffix(".npy"))
            .map(String::from)
            .collect()
    }

    fn shape(&mut self, name: &str) -> Result<(usize, usize)> {
        let start = self
            .archive
            .read(&format!("{name}.npy"), NpyHeader::LONGEST, &self.budget)?;
        let shape = NpyHeader::parse(&start).map(|header| rows_and_width(&header.shape));
        let checked = shape.and_then(|(rows, width)| {
            self.budget
                .allows(rows.saturating_mul(width) as u64)
                .map(|()| (rows, width))
        });
        checked.with_context(|| format!("cannot read `{name}`"))
    }

    fn read(&mut self, names: &[String], _: Option<&str>) -> Result<Vec<Column>> {
        let mut read = |name: &String| {
            let bytes = self
                .archive
                .read(&format!("{name}.npy"), usize::MAX, &self.budget)?;
            let NpyHeader {
                element,
                by_columns,
                shape,
                length,
            } = NpyHeader::parse(&bytes)?;
            anyhow::Ok(
                element
                    .dense(&bytes[length..], &shape, by_columns, &self.budget)?
                    .into(),
            )
        };
        names
            .iter()
            .map(|name| read(name).with_context(|| format!("cannot read `{name}`")))
            .collect()
    }
}
