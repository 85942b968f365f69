//! The arrays of an HDF5 group, as columns.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use hdf5_reader::group::Group;
use hdf5_reader::{Dataset, Datatype};

use super::cells::{column_of_labels, column_of_texts};
use super::sheet::{Column, Reading, Request, Shape, Sheet};
use crate::formats::import::array::Budget;
use crate::formats::import::hdf5;

pub struct Hdf5Group {
    pub datasets: BTreeMap<String, Dataset>,
    pub budget: Rc<Budget>,
}

impl Hdf5Group {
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

    fn column(&self, request: &Request) -> Result<Column> {
        let dataset = self.dataset(request.name)?;
        let cannot_read = || format!("cannot read `{}`", request.name);
        if is_text(dataset) {
            let texts = hdf5::read_texts(dataset, &self.budget).with_context(cannot_read)?;
            column_of_texts(&texts, request.reading).with_context(cannot_read)
        } else if request.reading == Reading::Labels {
            let bytes = hdf5::read_bytes(dataset, &self.budget).with_context(cannot_read)?;
            Ok(column_of_labels(&bytes, dataset.raw_element_size()?))
        } else if is_boolean(dataset) {
            let flags = hdf5::read(dataset, &self.budget)?;
            Ok(Column::of_booleans(flags, request.reading))
        } else {
            Ok(hdf5::read(dataset, &self.budget)?.into())
        }
    }
}

fn is_text(dataset: &Dataset) -> bool {
    matches!(
        dataset.dtype(),
        Datatype::String { .. } | Datatype::VarLen { .. }
    )
}

/// As h5py saves them.
fn is_boolean(dataset: &Dataset) -> bool {
    let Datatype::Enum { members, .. } = dataset.dtype() else {
        return false;
    };
    members
        .iter()
        .map(|member| &member.name)
        .eq(["FALSE", "TRUE"])
}

impl Sheet for Hdf5Group {
    fn origin(&self) -> &'static str {
        "HDF5"
    }

    fn names(&self) -> Vec<String> {
        self.datasets.keys().cloned().collect()
    }

    fn shape(&mut self, name: &str) -> Result<Shape> {
        let dataset = self.dataset(name)?;
        let shape = Shape {
            may_be_text: is_text(dataset),
            ..Shape::of_array(&hdf5::shape(dataset))
        };
        self.budget
            .allows(shape.values())
            .with_context(|| format!("cannot read `{name}`"))?;
        Ok(shape)
    }

    fn read_each(&mut self, requests: &[Request], _: usize) -> Result<Vec<Result<Column>>> {
        Ok(requests
            .iter()
            .map(|request| self.column(request))
            .collect())
    }
}
