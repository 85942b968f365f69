//! HDF5 files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hdf5_reader::error::Error;
use hdf5_reader::group::Group;
use hdf5_reader::{ByteOrder, Dataset, Datatype, FilterRegistry, Hdf5File, OpenOptions};

use super::array::{Array, Budget, Element};

/// The number under which h5py registers its LZF compression.
const LZF_FILTER: u16 = 32000;
/// LZF's longest match is 264 bytes, and takes 3.
const LZF_MOST_GROWTH: usize = 88;

pub fn open(path: &Path, budget: &Budget) -> Result<Hdf5File> {
    let size = fs_err::metadata(path)?.len();
    let mut filters = FilterRegistry::new();
    filters.register(LZF_FILTER, Box::new(|_, chunk, _| unpack_lzf(chunk)));
    let options = OpenOptions::default()
        .with_filter_registry(filters)
        .with_chunk_cache_bytes(0)
        .with_max_chunk_bytes(budget.left().min(Budget::for_file(size).left()))
        .with_max_read_bytes(budget.left());
    let file = Hdf5File::open_with_options(path, options).context("it is not a whole HDF5 file")?;
    ensure!(size >= file.superblock().eof_address, "it is cut short");
    Ok(file)
}

fn unpack_lzf(chunk: &[u8]) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; chunk.len() * LZF_MOST_GROWTH];
    let length = lzf_rust::decompress(chunk, &mut bytes)
        .map_err(|error| Error::DecompressionError(error.to_string()))?;
    bytes.truncate(length);
    Ok(bytes)
}

/// A group's datasets, and those of the groups in it as `group/dataset`.
pub fn datasets(group: &Group) -> Result<BTreeMap<String, Dataset>> {
    let (groups, own) = group.members()?;
    let mut all: BTreeMap<_, _> = own
        .into_iter()
        .map(|dataset| (dataset.name().to_owned(), dataset))
        .collect();
    for inner in groups {
        all.extend(
            inner
                .datasets()?
                .into_iter()
                .map(|dataset| (format!("{}/{}", inner.name(), dataset.name()), dataset)),
        );
    }
    Ok(all)
}

pub fn shape(dataset: &Dataset) -> Vec<usize> {
    dataset
        .shape()
        .iter()
        .map(|&length| length as usize)
        .collect()
}

fn element(datatype: &Datatype) -> Result<Element> {
    let (letter, size, order) = match datatype {
        Datatype::FixedPoint {
            size,
            signed,
            byte_order,
        } => (if *signed { 'i' } else { 'u' }, size, byte_order),
        Datatype::FloatingPoint { size, byte_order } => ('f', size, byte_order),
        // h5py's booleans.
        Datatype::Enum { base, .. } => return element(base),
        _ => bail!("it does not hold plain numbers"),
    };
    let order = if *order == ByteOrder::BigEndian {
        '>'
    } else {
        '<'
    };
    Element::parse(&format!("{order}{letter}{size}"))
}

pub fn read(dataset: &Dataset, budget: &Budget) -> Result<Array> {
    let read = || {
        let element = element(dataset.dtype())?;
        element.dense(
            &read_bytes(dataset, budget)?,
            &shape(dataset),
            false,
            budget,
        )
    };
    read().with_context(|| format!("cannot read `{}`", dataset.name()))
}

/// The values as the file stores them.
pub fn read_bytes(dataset: &Dataset, budget: &Budget) -> Result<Vec<u8>> {
    let (mut bytes, length) = budget.reserve(&[dataset.raw_byte_len()?])?;
    bytes.resize(length, 0);
    if !read_in_chunk_order(dataset, &mut bytes)? {
        dataset.read_raw_bytes_into(&mut bytes)?;
    }
    Ok(bytes)
}

/// HDF5 numbers the chunks of a table with a fixed `maxshape` by that shape, but hdf5-reader 0.13 goes by the
/// present one. It still lists them in order, which places them if all were written. Says whether this did.
fn read_in_chunk_order(dataset: &Dataset, bytes: &mut [u8]) -> Result<bool> {
    let (
        &[rows, columns],
        Some(&[most_rows, most_columns]),
        Some(&[chunk_rows, chunk_columns, ..]),
    ) = (
        &shape(dataset)[..],
        dataset.max_dims(),
        dataset.chunks().as_deref(),
    )
    else {
        return Ok(false);
    };
    if most_rows == u64::MAX || most_columns == u64::MAX || most_columns == columns as u64 {
        return Ok(false);
    }
    let size = dataset.raw_element_size()?;
    let chunk_rows = chunk_rows as usize;
    let chunk_width = chunk_columns as usize * size;
    let width = columns * size;
    let mut chunks = dataset.iter_chunks()?;
    for first_row in (0..rows).step_by(chunk_rows) {
        for offset in (0..width).step_by(chunk_width) {
            let Some(chunk) = chunks.next().transpose()? else {
                return Ok(false);
            };
            let length = chunk_width.min(width - offset);
            for (row, values) in (first_row..rows).zip(chunk.bytes().chunks_exact(chunk_width)) {
                bytes[row * width + offset..][..length].copy_from_slice(&values[..length]);
            }
        }
    }
    Ok(chunks.next().is_none())
}

pub fn read_texts(dataset: &Dataset, budget: &Budget) -> Result<Vec<String>> {
    let handles = dataset
        .num_elements()?
        .saturating_mul(size_of::<String>() as u64);
    budget.spend(handles.saturating_add(dataset.raw_byte_len()? as u64))?;
    Ok(dataset.read_strings()?)
}
