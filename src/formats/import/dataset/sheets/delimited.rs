//! CSV, as pandas, polars, NumPy and spreadsheets write it.

use std::io::Read;
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, ensure};
use csv::ByteRecord;

use super::cells::{ColumnBuilder, Decimals, width_of_cell};
use super::sheet::{Column, Reading, Request, Shape, Sheet, usual_width};
use super::text::TextFile;
use crate::formats::import::array::{Budget, room_for};
use crate::parallel::read_ahead;

const MOST_LINES_ABOVE_HEADER: usize = 50;
const SAMPLED_ROWS: usize = 9;
const BLOCK_CELLS: usize = 1 << 15;
/// An observation, an action and a reward. A line with fewer cells is a title.
const FEWEST_NAMES: usize = 3;

pub struct Delimited {
    file: TextFile,
    header: Header,
    names: Vec<String>,
    first_rows: Vec<ByteRecord>,
    /// At most.
    rows: usize,
    /// Where each row that was read starts.
    lines: Vec<u64>,
}

/// Where the header is.
#[derive(Clone, Copy)]
struct Header {
    offset: usize,
    lines_above: u64,
    delimiter: u8,
}

impl Header {
    /// The first line that is followed by a row of as many cells, with a number among them. Failing that, the
    /// first line that has any text.
    fn find(start: &[u8], line_end: u8) -> Option<Self> {
        let mut candidates = Vec::new();
        let mut stated_delimiter = None;
        let mut offset = 0;
        let lines = start.split_inclusive(|&byte| byte == line_end);
        for (line, lines_above) in lines.take(MOST_LINES_ABOVE_HEADER).zip(0..) {
            // `numpy.savetxt` writes its header as a comment.
            let comment_mark = [&b"# "[..], b"#"]
                .into_iter()
                .find(|mark| line.starts_with(mark))
                .unwrap_or_default();
            match line.trim_ascii() {
                // Excel's own way to name the delimiter.
                [b's', b'e', b'p', b'=', delimiter] => stated_delimiter = Some(*delimiter),
                [] => {}
                _ => candidates.push(Self {
                    offset: offset + comment_mark.len(),
                    lines_above,
                    delimiter: stated_delimiter.unwrap_or_else(|| commonest_delimiter(line)),
                }),
            }
            offset += line.len();
        }
        let Some(fitting) = candidates.iter().position(|header| header.fits(start)) else {
            return candidates.first().copied();
        };
        // A row of units fits too, but the line above it has as many names.
        let names = |index: usize| candidates[index].count_names(start);
        let is_under_header = fitting > 0
            && candidates[fitting - 1].delimiter == candidates[fitting].delimiter
            && candidates[fitting].delimiter != b' '
            && names(fitting - 1) == names(fitting);
        Some(candidates[fitting - usize::from(is_under_header)])
    }

    fn fits(self, start: &[u8]) -> bool {
        let mut records = self.records(&start[self.offset..]).flatten();
        let (Some(names), Some(row)) = (records.next(), records.next()) else {
            return false;
        };
        self.count_names(start) >= FEWEST_NAMES
            && has_cells_for(&row, names.len())
            && row.iter().any(|cell| self.is_number(cell))
    }

    fn count_names(self, start: &[u8]) -> usize {
        let names = self
            .records(&start[self.offset..])
            .flatten()
            .next()
            .unwrap_or_default();
        names
            .iter()
            .filter(|name| !name.trim_ascii().is_empty())
            .count()
    }

    fn is_number(self, cell: &[u8]) -> bool {
        let cell = String::from_utf8_lossy(cell);
        let mut builder = ColumnBuilder::new(Reading::Numbers, width_of_cell(&cell));
        let parsed = builder.push_text(&cell, &mut Decimals::between(self.delimiter));
        parsed.is_ok() && cell.contains(|sign: char| sign.is_ascii_digit())
    }

    fn reader<R: Read>(self, text: R) -> csv::Reader<R> {
        csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .buffer_capacity(1 << 16)
            .from_reader(text)
    }

    fn records<R: Read>(self, text: R) -> impl Iterator<Item = csv::Result<ByteRecord>> + use<R> {
        let mut reader = self.reader(text);
        std::iter::from_fn(move || {
            let mut record = ByteRecord::new();
            let has_read = read_row(&mut reader, &mut record);
            has_read
                .map(|has_read| has_read.then_some(record))
                .transpose()
        })
    }
}

/// False at the end. It skips the rows of empty cells that spreadsheets leave.
fn read_row(reader: &mut csv::Reader<impl Read>, record: &mut ByteRecord) -> csv::Result<bool> {
    while reader.read_byte_record(record)? {
        if !record.as_slice().trim_ascii().is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Spaces, which `numpy.savetxt` uses, count only where there is no other.
fn commonest_delimiter(line: &[u8]) -> u8 {
    let count = |delimiter: &u8| line.iter().filter(|&byte| byte == delimiter).count();
    let commonest = b"|\t;,".iter().copied().max_by_key(count);
    commonest
        .filter(|delimiter| count(delimiter) > 0)
        .unwrap_or(b' ')
}

/// A row may end in further empty cells.
fn has_cells_for(row: &ByteRecord, columns: usize) -> bool {
    row.len() >= columns && row.iter().skip(columns).all(<[u8]>::is_empty)
}

impl Delimited {
    pub fn open(file: TextFile, budget: &Budget) -> Result<Self> {
        let start = file.start()?;
        let line_end = if start.contains(&b'\n') { b'\n' } else { b'\r' };
        let header = Header::find(&start, line_end).context("it is empty")?;
        let rows = file.count_lines(line_end, budget)?;
        let mut records = header.records(file.reader_from(header.offset)?);
        let names = records.next().context("it is empty")??;
        ensure!(
            !names.iter().all(|name| header.is_number(name)),
            "it has no header: add a first line that names its columns, such as `obs_0,obs_1,action,reward,terminal`"
        );
        let name = |name| String::from_utf8_lossy(name).trim().to_owned();
        Ok(Self {
            file,
            header,
            names: names.iter().map(name).collect(),
            first_rows: records.take(SAMPLED_ROWS).collect::<Result<_, _>>()?,
            rows,
            lines: Vec::new(),
        })
    }

    /// Visits the rows below the header, while another thread splits the next ones into cells.
    fn each_record(
        &mut self,
        most_rows: usize,
        mut visit: impl FnMut(&mut Self, &ByteRecord) -> Result<()>,
    ) -> Result<()> {
        let mut reader = self
            .header
            .reader(self.file.reader_from(self.header.offset)?);
        read_row(&mut reader, &mut ByteRecord::new())?;
        let block_rows = BLOCK_CELLS.div_ceil(self.names.len()).min(most_rows);
        // Blocks go back to be filled again, which saves allocating every record.
        let (give_back, used) = mpsc::channel::<Vec<ByteRecord>>();
        let blocks = std::iter::from_fn(move || {
            let mut block = used.try_recv().unwrap_or_default();
            block.resize_with(block_rows, ByteRecord::new);
            for row in 0..block_rows {
                match read_row(&mut reader, &mut block[row]) {
                    Ok(true) => {}
                    Ok(false) => {
                        block.truncate(row);
                        break;
                    }
                    Err(error) => return Some(Err(error)),
                }
            }
            (!block.is_empty()).then_some(Ok(block))
        });
        read_ahead(
            blocks.take(most_rows.div_ceil(block_rows.max(1))),
            |blocks| {
                let mut rows_left = most_rows;
                for block in blocks {
                    let block = block?;
                    for record in block.iter().take(rows_left) {
                        visit(self, record)?;
                    }
                    rows_left = rows_left.saturating_sub(block.len());
                    give_back.send(block).ok();
                }
                Ok(())
            },
        )
    }

    fn index(&self, name: &str) -> Result<usize> {
        let mut matches = (0..self.names.len()).filter(|&index| self.names[index] == name);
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

impl Sheet for Delimited {
    fn origin(&self) -> &'static str {
        "CSV"
    }

    fn names(&self) -> Vec<String> {
        self.names.clone()
    }

    fn shape(&mut self, name: &str) -> Result<Shape> {
        let index = self.index(name)?;
        let cells = self.first_rows.iter().filter_map(|row| row.get(index));
        let width = usual_width(cells.map(|cell| width_of_cell(&String::from_utf8_lossy(cell))));
        Ok(Shape {
            rows: self.rows,
            width: width.context("it has no rows with as many cells as its header")?,
            may_be_text: true,
        })
    }

    fn read_each(&mut self, requests: &[Request], most_rows: usize) -> Result<Vec<Result<Column>>> {
        let mut indices = Vec::new();
        let mut builders = Vec::new();
        for request in requests {
            indices.push(self.index(request.name)?);
            let width = self.shape(request.name)?.width;
            let mut builder = ColumnBuilder::new(request.reading, width);
            // A list's width is only what the first rows claim.
            builder.column.values = room_for(self.rows.min(most_rows))?;
            builders.push(Ok(builder));
        }
        let mut decimals = Decimals::between(self.header.delimiter);
        let mut row = 0;
        self.each_record(most_rows, |sheet, record| {
            let line = record.position().map_or(0, csv::Position::line);
            if row == sheet.lines.len() {
                sheet.lines.push(line + sheet.header.lines_above);
            }
            ensure!(
                has_cells_for(record, sheet.names.len()),
                "{} has {} cells, but the header has {}",
                sheet.place(row),
                record.len(),
                sheet.names.len()
            );
            for (slot, &index) in builders.iter_mut().zip(&indices) {
                let Ok(builder) = slot else { continue };
                if let Err(error) = builder.push_bytes(&record[index], &mut decimals) {
                    let name = &sheet.names[index];
                    *slot = Err(anyhow!("`{name}` in {} {error}", sheet.place(row)));
                }
            }
            row += 1;
            Ok(())
        })?;
        let columns = builders.into_iter().map(|builder| Ok(builder?.column));
        Ok(columns.collect())
    }

    fn place(&self, row: usize) -> String {
        let line = self.lines.get(row).copied().unwrap_or_default();
        format!("row {row} (line {line})")
    }
}
