//! Builds a column from cells of text.

use anyhow::{Result, anyhow, bail, ensure};
use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;

use super::sheet::{Column, Reading};
use super::words::{flag_of, is_missing, label_of_number, label_of_text};
use crate::formats::import::dataset::hash_map::HashMap;
use crate::formats::table::spreadsheet_text;

pub struct ColumnBuilder {
    pub column: Column,
    pub reading: Reading,
    labels: HashMap<Vec<u8>, usize>,
}

impl ColumnBuilder {
    pub fn new(reading: Reading, width: usize) -> Self {
        Self {
            column: Column::new(width, Vec::new()),
            reading,
            labels: HashMap::default(),
        }
    }

    pub fn push_empty(&mut self) {
        let empty = std::iter::repeat_n(f64::NAN, self.column.width);
        self.column.values.extend(empty);
    }

    pub fn push_label(&mut self, label: &[u8]) {
        let count = self.labels.len();
        let number = match self.labels.get(label) {
            _ if label.is_empty() => f64::NAN,
            Some(&number) => number as f64,
            None => {
                self.labels.insert(label.to_vec(), count);
                count as f64
            }
        };
        self.column.values.push(number);
    }

    /// `push_text`, with a short way for the cell that is a plain number.
    #[inline]
    pub fn push_bytes(&mut self, cell: &[u8], decimals: &mut Decimals) -> Result<()> {
        if matches!(self.reading, Reading::Numbers | Reading::Times)
            && self.column.width == 1
            && let Some(number) = decimals.parse_plain(cell)
        {
            self.column.values.push(number);
            return Ok(());
        }
        self.push_text(&String::from_utf8_lossy(cell), decimals)
    }

    /// An error completes the sentence "this cell …".
    pub fn push_text(&mut self, cell: &str, decimals: &mut Decimals) -> Result<()> {
        let cell = cell.trim();
        if self.reading == Reading::Labels {
            self.push_label(cell.as_bytes());
            return Ok(());
        }
        if cell.is_empty() {
            self.push_empty();
            return Ok(());
        }
        if self.reading == Reading::Words {
            self.push_label(cell.as_bytes());
            if self.column.words.len() < self.labels.len() {
                self.column.words.push(word_of_cell(cell, decimals));
            }
            return Ok(());
        }
        let before = self.column.values.len();
        match list_items(cell) {
            Some(items) => {
                for item in items {
                    self.column.values.push(decimals.parse(item)?);
                }
            }
            None => {
                let number = decimals.parse(cell).or_else(|error| match self.reading {
                    Reading::Times => seconds(cell).ok_or(error),
                    _ => Err(error),
                });
                self.column.values.push(number?);
            }
        }
        self.check_width(self.column.values.len() - before)
    }

    /// An error completes the sentence "this cell …".
    pub fn check_width(&self, width: usize) -> Result<()> {
        let usual = self.column.width;
        ensure!(
            width == usual,
            "has {width} values, but most rows have {usual}"
        );
        Ok(())
    }
}

fn word_of_cell(cell: &str, decimals: &mut Decimals) -> String {
    // `export` guards a label against spreadsheets.
    if let Some(label) = cell.strip_prefix('\'')
        && spreadsheet_text(label) == cell
    {
        return label.to_owned();
    }
    let items: Vec<_> = list_items(cell).into_iter().flatten().collect();
    let item = if let [only] = items[..] { only } else { cell };
    match decimals.parse(item) {
        Ok(number) if item != cell || item.contains(',') => label_of_number(number),
        _ => label_of_text(cell),
    }
}

/// For the formats that hold a column of text as one array.
pub fn column_of_texts(texts: &[impl AsRef<str>], reading: Reading) -> Result<Column> {
    let mut builder = ColumnBuilder::new(reading, 1);
    for (row, text) in texts.iter().enumerate() {
        builder
            .push_text(text.as_ref(), &mut Decimals::default())
            .map_err(|error| anyhow!("row {row} (counting from 0) {error}"))?;
    }
    Ok(builder.column)
}

/// Numbers raw values by their bytes, since f64 cannot tell large integers apart.
pub fn column_of_labels(bytes: &[u8], label_size: usize) -> Column {
    let mut builder = ColumnBuilder::new(Reading::Labels, 1);
    for label in bytes.chunks_exact(label_size.max(1)) {
        builder.push_label(label);
    }
    builder.column
}

pub fn width_of_cell(cell: &str) -> usize {
    list_items(cell.trim()).map_or(1, Iterator::count)
}

/// The items of a cell such as `[0.1, 0.2]`, `[0.1 0.2]` or `(0.1, 0.2)`.
fn list_items(cell: &str) -> Option<impl Iterator<Item = &str>> {
    let between = |open, close| cell.strip_prefix(open)?.strip_suffix(close);
    // In a spreadsheet, `(0.1)` is a negative number.
    let tuple = between('(', ')').filter(|items| items.contains(", ") || items.ends_with(','));
    let items = between('[', ']')
        .or(tuple)?
        .split(|sign: char| sign == ',' || sign.is_whitespace())
        .filter(|item| !item.is_empty());
    Some(items.map(without_numpy_type))
}

/// NumPy 2 prints a number in a list as `np.float64(0.1)`.
fn without_numpy_type(item: &str) -> &str {
    item.strip_prefix("np.")
        .and_then(|call| call.split(['(', ')']).nth(1))
        .unwrap_or(item)
}

fn seconds(time: &str) -> Option<f64> {
    let nanoseconds = string_to_timestamp_nanos(time).ok()?;
    Some(nanoseconds as f64 / 1e9)
}

/// Where commas do not part the cells, they may mark decimals. One file must keep to one mark, or the other
/// would be a separator of thousands.
#[derive(Default)]
pub struct Decimals {
    allows_commas: bool,
    mark: Option<char>,
}

impl Decimals {
    pub fn between(delimiter: u8) -> Self {
        Self {
            allows_commas: delimiter != b',',
            mark: None,
        }
    }

    /// `None` for anything that needs a closer look, such as the file's first decimal point.
    #[inline]
    fn parse_plain(&self, cell: &[u8]) -> Option<f64> {
        let is_point_settled = !self.allows_commas || self.mark == Some('.');
        fast_float2::parse(cell).ok().filter(|_| is_point_settled)
    }

    fn parse(&mut self, text: &str) -> Result<f64> {
        let mark = text.chars().find(|&sign| sign == '.' || sign == ',');
        let number = if self.allows_commas && mark == Some(',') {
            text.replace(',', ".").parse()
        } else {
            text.parse()
        };
        let Ok(number) = number else {
            return word(text);
        };
        if let Some(mark) = mark.filter(|_| self.allows_commas) {
            ensure!(
                *self.mark.get_or_insert(mark) == mark,
                "is `{text:.40}`, but earlier numbers have another decimal mark"
            );
        }
        Ok(number)
    }
}

fn word(text: &str) -> Result<f64> {
    if let Some(flag) = flag_of(text) {
        Ok(flag.into())
    } else if is_missing(text) || text.eq_ignore_ascii_case("none") {
        Ok(f64::NAN)
    } else {
        bail!("is `{text:.40}`, which is not a number")
    }
}
