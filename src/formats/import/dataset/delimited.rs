//! CSV, as pandas, polars and spreadsheets write it.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use csv::ByteRecord;

use super::sheet::{Column, Numbering, Sheet};

const LONGEST_HEADER: u64 = 1 << 20;

pub struct Delimited {
    path: PathBuf,
    delimiter: u8,
    /// The bytes and lines before the header.
    skipped: (u64, u64),
    header: Vec<String>,
    first_rows: Vec<ByteRecord>,
    /// At most.
    rows: usize,
    /// Where each row that was read starts.
    lines: Vec<u64>,
}

impl Delimited {
    pub fn open(path: &Path) -> Result<Self> {
        let mut first_line = Vec::new();
        BufReader::new(fs_err::File::open(path)?.take(LONGEST_HEADER))
            .read_until(b'\n', &mut first_line)?;
        ensure!(
            !matches!(first_line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
            "it is UTF-16 text: save it as UTF-8"
        );
        ensure!(
            !first_line.contains(&0),
            "it is not Minari, HDF5, Parquet, Arrow, NPZ or CSV"
        );
        let header = first_line
            .split(|&byte| byte == b'\r')
            .next()
            .unwrap_or_default();
        let count = |delimiter: &u8| header.iter().filter(|&byte| byte == delimiter).count();
        // Excel's own way to name the delimiter.
        let (delimiter, skipped) = match first_line
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(&first_line)
            .trim_ascii_end()
        {
            [b's', b'e', b'p', b'=', delimiter] => (*delimiter, (first_line.len() as u64, 1)),
            _ => (
                b"\t;,".iter().copied().max_by_key(count).unwrap_or(b','),
                (0, 0),
            ),
        };
        let mut sheet = Self {
            path: path.into(),
            delimiter,
            skipped,
            header: Vec::new(),
            first_rows: Vec::new(),
            rows: 1,
            lines: Vec::new(),
        };
        let mut records = sheet.records()?;
        let header = records.next().context("it is empty")??;
        sheet.header = header
            .iter()
            .map(|name| String::from_utf8_lossy(name).trim().to_owned())
            .collect();
        sheet.first_rows = records.take(9).collect::<Result<_, _>>()?;
        let mut file = BufReader::with_capacity(1 << 16, fs_err::File::open(path)?);
        let line_end = if first_line.ends_with(b"\n") {
            b'\n'
        } else {
            b'\r'
        };
        while file.skip_until(line_end)? > 0 {
            sheet.rows += 1;
        }
        Ok(sheet)
    }

    /// Without the rows of empty cells that spreadsheets leave.
    fn records(&self) -> Result<impl Iterator<Item = csv::Result<ByteRecord>> + use<>> {
        let mut file = fs_err::File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.skipped.0))?;
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .from_reader(file);
        Ok(reader.into_byte_records().filter(|record| {
            !record
                .as_ref()
                .is_ok_and(|it| it.as_slice().trim_ascii().is_empty())
        }))
    }

    fn index(&self, name: &str) -> Result<usize> {
        let mut matches = self
            .header
            .iter()
            .enumerate()
            .filter(|(_, own)| *own == name)
            .map(|(index, _)| index);
        let index = matches
            .next()
            .with_context(|| format!("it has no column `{name}`"))?;
        ensure!(
            matches.next().is_none(),
            "it has two columns named `{name}`"
        );
        Ok(index)
    }
}

/// The parts of a cell such as `[0.1, 0.2]` or `[0.1 0.2]`, or else the whole cell.
fn parts(cell: &str) -> Vec<&str> {
    let cell = cell.trim();
    // In a spreadsheet, `(0.1)` is a negative number.
    let tuple = cell
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'))
        .filter(|it| it.contains(", ") || it.ends_with(','));
    let Some(list) = cell
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .or(tuple)
    else {
        return vec![cell];
    };
    let parts = list
        .split(|it: char| it == ',' || it.is_whitespace())
        .filter(|part| !part.is_empty());
    // NumPy 2 prints a number in a list as `np.float64(0.1)`.
    parts
        .map(|part| {
            part.strip_prefix("np.")
                .and_then(|it| it.split(['(', ')']).nth(1))
                .unwrap_or(part)
        })
        .collect()
}

/// Where commas do not part the cells, they may mark decimals. One file must keep to one mark, or the other
/// would be a separator of thousands.
#[derive(Default)]
struct Decimals {
    allows_commas: bool,
    mark: Option<char>,
}

impl Decimals {
    fn parse(&mut self, text: &str) -> Result<f64> {
        if let Some(mark) = text
            .chars()
            .find(|it| ".,".contains(*it))
            .filter(|_| self.allows_commas)
        {
            ensure!(
                *self.mark.get_or_insert(mark) == mark,
                "is `{text:.40}`, but earlier numbers have another decimal mark"
            );
        }
        let number = if self.allows_commas {
            text.replace(',', ".").parse()
        } else {
            text.parse()
        };
        number.or_else(|_| match text.to_lowercase().as_str() {
            "" | "na" | "null" | "none" => Ok(f64::NAN),
            "true" => Ok(1.0),
            "false" => Ok(0.0),
            _ => bail!("is `{text:.40}`, which is not a number"),
        })
    }
}

impl Sheet for Delimited {
    fn names(&self) -> Vec<String> {
        self.header.clone()
    }

    fn shape(&mut self, name: &str) -> Result<(usize, usize)> {
        let index = self.index(name)?;
        let cells = self
            .first_rows
            .iter()
            .filter_map(|record| record.get(index));
        let mut widths: Vec<_> = cells
            .map(|cell| parts(&String::from_utf8_lossy(cell)).len())
            .collect();
        widths.sort_unstable();
        Ok((
            self.rows,
            *widths
                .get(widths.len() / 2)
                .context("it has no rows with as many cells as its header")?,
        ))
    }

    fn read(&mut self, names: &[String], labels: Option<&str>) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for name in names {
            columns.push((
                name,
                self.index(name)?,
                Column {
                    width: self.shape(name)?.1,
                    values: Vec::new(),
                },
            ));
        }
        let (mut numbering, mut decimals) = (
            Numbering::default(),
            Decimals {
                allows_commas: self.delimiter != b',',
                mark: None,
            },
        );
        for (row, record) in self.records()?.skip(1).enumerate() {
            let record = record?;
            self.lines
                .push(record.position().map_or(0, |position| position.line()) + self.skipped.1);
            let (cells, named) = (record.len(), self.header.len());
            let is_whole = cells >= named && record.iter().skip(named).all(<[u8]>::is_empty);
            ensure!(
                is_whole,
                "{} has {cells} cells, but the header has {named}",
                self.place(row)
            );
            for (name, index, column) in &mut columns {
                let cell = String::from_utf8_lossy(&record[*index]);
                let mut read = || {
                    match parts(&cell)[..] {
                        _ if labels == Some(name) => {
                            column.values.push(numbering.of(cell.trim().as_bytes()))
                        }
                        [""] => column
                            .values
                            .extend(std::iter::repeat_n(f64::NAN, column.width)),
                        ref parts if parts.len() != column.width => {
                            bail!(
                                "has {} values, but most rows have {}",
                                parts.len(),
                                column.width
                            )
                        }
                        ref parts => parts.iter().try_for_each(|part| {
                            decimals.parse(part).map(|it| column.values.push(it))
                        })?,
                    }
                    Ok(())
                };
                read()
                    .map_err(|error| anyhow::anyhow!("`{name}` in {} {error}", self.place(row)))?;
            }
        }
        Ok(columns.into_iter().map(|(_, _, column)| column).collect())
    }

    fn place(&self, row: usize) -> String {
        format!(
            "row {row} (line {})",
            self.lines.get(row).copied().unwrap_or_default()
        )
    }
}
