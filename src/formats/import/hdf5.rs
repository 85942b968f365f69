//! HDF5 files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hdf5_reader::group::Group;
use hdf5_reader::{ByteOrder, Dataset, Datatype, Hdf5File, OpenOptions};

use super::array::{Array, Budget, Element};

pub fn open(path: &Path, budget: &Budget) -> Result<Hdf5File> {
    let options = OpenOptions::default()
        .with_chunk_cache_bytes(0)
        .with_max_chunk_bytes(budget.left());
    let file = Hdf5File::open_with_options(path, options.with_max_read_bytes(budget.left()));
    let file = file.context("it is not a whole HDF5 file")?;
    ensure!(
        fs_err::metadata(path)?.len() >= file.superblock().eof_address,
        "it is cut short"
    );
    Ok(file)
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
    Element::parse(&format!(
        "{}{letter}{size}",
        if *order == ByteOrder::BigEndian {
            '>'
        } else {
            '<'
        }
    ))
}

pub fn read(dataset: &Dataset, budget: &Budget) -> Result<Array> {
    let read = || {
        let element = element(dataset.dtype())?;
        let (mut bytes, length) =
            budget.reserve(&[&shape(dataset)[..], &[element.size]].concat())?;
        bytes.resize(length, 0);
        dataset.read_raw_bytes_into(&mut bytes)?;
        element.dense(&bytes, &shape(dataset), false, budget)
    };
    read().with_context(|| format!("cannot read `{}`", dataset.name()))
}
