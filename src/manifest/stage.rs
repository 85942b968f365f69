//! Stages and their instances.

use std::path::PathBuf;
use std::sync::Arc;

use super::points::{AxisSet, Point};
use super::resources::Resources;
use crate::kind::{Labels, Params, Products, Registration, Role};

pub(super) const CONCAT: &str = "concat";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId(pub usize);

pub struct Stage<'k> {
    pub name: String,
    /// For a `concat`, the kind of its first member.
    pub kind: &'k Registration,
    /// What all its instances write.
    pub products: Arc<Products>,
    pub resources: Arc<Resources>,
    /// A `concat` has no instances of its own: its rows point to those of its members.
    pub is_concat: bool,
    /// Indices into the manifest's axes, in order.
    pub axes: Vec<(usize, Origin)>,
    /// By role, or by a `concat`'s labels.
    pub inputs: Vec<(String, StageId)>,
    pub rows: Vec<Row>,
}

/// Why a stage varies over an axis.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Named,
    /// An index into the stage's inputs.
    Input(usize),
}

/// One point of a stage's sweep, and the instance that gives its result.
#[derive(Clone, Debug)]
pub struct Row {
    pub point: Point,
    pub instance: InstanceId,
}

pub struct Instance {
    pub stage: StageId,
    pub point: Point,
    pub setup: Arc<Setup>,
    pub inputs: Vec<Link>,
}

/// What instances with the same parameters share.
pub struct Setup {
    pub params: Arc<Params>,
    /// The files that the source parameters name, as `parameter` or `parameter/relative/path`.
    pub files: Arc<[(String, PathBuf)]>,
    /// About the bytes of the parameters, with vars and axes put in.
    pub(super) size: usize,
}

pub struct Link {
    pub role: &'static Role,
    /// The role's name, or `role.NAME`.
    pub name: Arc<str>,
    /// The values of the pooled axes, for a member of a group.
    pub labels: Arc<Labels>,
    pub instance: InstanceId,
}

impl Stage<'_> {
    pub fn kind_name(&self) -> &'static str {
        if self.is_concat {
            CONCAT
        } else {
            self.kind.signature.name
        }
    }

    /// The instances that this stage runs.
    pub fn instances(&self) -> impl Iterator<Item = InstanceId> {
        let own_rows = if self.is_concat { &[] } else { &self.rows[..] };
        own_rows.iter().map(|row| row.instance)
    }

    pub fn varies_over(&self, axis: usize) -> bool {
        self.axis_set().contains(axis)
    }

    pub(super) fn axis_set(&self) -> AxisSet {
        self.axes.iter().map(|(axis, _)| *axis).collect()
    }

    pub(super) fn add_axes(&mut self, axes: AxisSet, origin: Origin) {
        for axis in axes.without(self.axis_set()).iter() {
            self.axes.push((axis, origin));
        }
        self.axes.sort_by_key(|(axis, _)| *axis);
    }
}
