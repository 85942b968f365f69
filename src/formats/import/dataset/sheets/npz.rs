//! NumPy's NPZ: a zip archive with a `.npy` file for each column.

use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::cells::{column_of_labels, column_of_texts};
use super::sheet::{Column, Reading, Request, Shape, Sheet};
use crate::formats::import::archive::Archive;
use crate::formats::import::array::{Array, Budget, Element, count_values};
use crate::formats::import::pickle::{Object, Pickle};

const LONGEST_HEADER: usize = 4096;

pub struct Npz {
    archive: Archive<BufReader<fs_err::File>>,
    budget: Budget,
}

/// The start of a `.npy` file.
struct Header {
    /// Such as `<f4`.
    type_code: String,
    by_columns: bool,
    lengths: Vec<usize>,
    data_offset: usize,
}

impl Header {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let text_range = match bytes.strip_prefix(b"\x93NUMPY") {
            Some(&[1, _, a, b, ..]) => 10..10 + usize::from(u16::from_le_bytes([a, b])),
            Some(&[2 | 3, _, a, b, c, d, ..]) => 12..12 + u32::from_le_bytes([a, b, c, d]) as usize,
            _ => bail!("it is not a NumPy array"),
        };
        let data_offset = text_range.end;
        let text = bytes.get(text_range).context("its header is cut short")?;
        let text = String::from_utf8_lossy(text);
        let entry = |key: &str, end: char| {
            text.split_once(&format!("'{key}':"))
                .and_then(|(_, rest)| rest.split_once(end))
                .map(|(value, _)| value.trim_matches([' ', '\'', '(']))
                .with_context(|| format!("its header has no `{key}`"))
        };
        let lengths: Result<_, _> = entry("shape", ')')?
            .split(',')
            .map(str::trim)
            .filter(|length| !length.is_empty())
            .map(str::parse)
            .collect();
        Ok(Self {
            type_code: entry("descr", ',')?.to_owned(),
            by_columns: entry("fortran_order", ',')? == "True",
            lengths: lengths.context("its shape is not whole numbers")?,
            data_offset,
        })
    }

    /// NumPy's letter for the sort of its values.
    fn letter(&self) -> Option<char> {
        self.type_code.chars().nth(1)
    }

    /// A cell of bytes or of UTF-32, without the zeros that fill it up.
    fn text(&self, cell: &[u8]) -> String {
        let decode = |&bytes: &[u8; 4]| {
            let code = if self.type_code.starts_with('>') {
                u32::from_be_bytes(bytes)
            } else {
                u32::from_le_bytes(bytes)
            };
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        let text: String = match self.letter() {
            Some('U') => cell.as_chunks().0.iter().map(decode).collect(),
            _ => String::from_utf8_lossy(cell).into(),
        };
        text.replace('\0', "")
    }
}

impl Npz {
    pub fn open(path: &Path, budget: Budget) -> Result<Self> {
        let archive = Archive::open(BufReader::new(fs_err::File::open(path)?))?;
        Ok(Self { archive, budget })
    }

    /// An array of numbers, with its axes kept apart.
    pub fn array(&mut self, name: &str) -> Result<Array> {
        let values = self.read(&[Request::numbers(name)])?.remove(0).values;
        let shape = self.header(name)?.lengths;
        ensure!(
            values.len() == count_values(&shape),
            "`{name}` is no array of numbers"
        );
        Ok(Array { shape, values })
    }

    fn header(&mut self, name: &str) -> Result<Header> {
        let member = format!("{name}.npy");
        Header::parse(&self.archive.read(&member, LONGEST_HEADER, &self.budget)?)
    }

    fn column(&mut self, request: &Request) -> Result<Column> {
        let member = format!("{}.npy", request.name);
        let bytes = self.archive.read(&member, usize::MAX, &self.budget)?;
        let header = Header::parse(&bytes)?;
        let data = &bytes[header.data_offset..];
        let rows = Shape::of_array(&header.lengths).rows;
        let row_size = data.len().checked_div(rows).unwrap_or(0).max(1);
        let letter = header.letter();
        match letter {
            Some('O') => column_of_texts(&pickled_texts(data, rows)?, request.reading),
            _ if request.reading == Reading::Labels => Ok(column_of_labels(data, row_size)),
            Some('U' | 'S') => {
                let decode = |cell| header.text(cell);
                let texts: Vec<_> = data.chunks_exact(row_size).map(decode).collect();
                column_of_texts(&texts, request.reading)
            }
            _ => {
                let is_time =
                    request.reading == Reading::Times && matches!(letter, Some('M' | 'm'));
                let element = Element::parse(if is_time { "<i8" } else { &header.type_code })?;
                let array =
                    element.dense(data, &header.lengths, header.by_columns, &self.budget)?;
                Ok(match letter {
                    Some('b') => Column::of_booleans(array, request.reading),
                    _ => array.into(),
                })
            }
        }
    }
}

/// NumPy pickles an array of Python objects, which is how a pandas column of text arrives.
fn pickled_texts(mut data: &[u8], rows: usize) -> Result<Vec<String>> {
    let pickle = Pickle::parse(&mut data)?;
    let text = |item: Object| match item.text() {
        Some(text) => Some(text.to_owned()),
        None => item.number().map(|number| number.to_string()),
    };
    let lists = pickle.objects().filter(|list| list.items().count() == rows);
    let texts = lists
        .filter_map(|list| list.items().map(text).collect())
        .last();
    texts.context("it holds Python objects, as an array with rows of unequal length does")
}

impl Sheet for Npz {
    fn origin(&self) -> &'static str {
        "NPZ"
    }

    fn names(&self) -> Vec<String> {
        let members = self.archive.names();
        let names = members.iter().filter_map(|name| name.strip_suffix(".npy"));
        names.map(String::from).collect()
    }

    fn shape(&mut self, name: &str) -> Result<Shape> {
        let cannot_read = || format!("cannot read `{name}`");
        let header = self.header(name).with_context(cannot_read)?;
        ensure!(
            !header.type_code.starts_with('['),
            "`{name}` is a structured array: save each of its fields as an array"
        );
        let shape = Shape {
            may_be_text: matches!(header.letter(), Some('O' | 'U' | 'S')),
            ..Shape::of_array(&header.lengths)
        };
        self.budget
            .allows(shape.values())
            .with_context(cannot_read)?;
        Ok(shape)
    }

    fn read_each(&mut self, requests: &[Request], _: usize) -> Result<Vec<Result<Column>>> {
        let columns = requests.iter().map(|request| {
            self.column(request)
                .with_context(|| format!("cannot read `{}`", request.name))
        });
        Ok(columns.collect())
    }
}
