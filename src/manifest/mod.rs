//! From YAML to typed stages and instances. This reads the manifest's files and touches nothing else.
//!
//! `definitions` merges the files, `outline` finds each stage's kind and inputs, `shape` joins their axes, and
//! `instances` gives each point its checked parameters.

mod axes;
mod definitions;
mod error;
mod files;
mod filter;
mod instances;
mod outline;
mod parameters;
mod points;
mod references;
pub mod resources;
mod schema;
mod shape;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

pub use axes::{Axis, label_text};
pub use error::Error;
pub use filter::Filter;
pub use parameters::describe;
pub use points::Point;
pub use resources::Resources;
pub use schema::json_schema;

use crate::kind::{Labels, Params, Products, Refusal, Registration, Role};
use definitions::Definitions;
use error::{Checked, Source, Span, suggest};
use outline::{Form, Outline};
use points::{AxisSet, MOST_AXES};
use references::Resolver;
use yaml::{Data, Entry, Node, find_path};

const MOST_INSTANCES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId(pub usize);

/// Stages and instances each come after their inputs.
pub struct Manifest<'k> {
    pub axes: Vec<Axis>,
    pub stages: Vec<Stage<'k>>,
    pub instances: Vec<Instance>,
    sources: Vec<Source>,
    /// For each stage, where its kind is named, and what stands under it.
    written: Vec<(Span, Vec<Entry>)>,
}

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
    pub files: Vec<(String, PathBuf)>,
}

pub struct Link {
    pub role: &'static Role,
    /// The role's name, or `role.NAME`.
    pub name: Arc<str>,
    /// The values of the pooled axes, for a member of a group.
    pub labels: Labels,
    pub instance: InstanceId,
}

impl Stage<'_> {
    pub fn kind_name(&self) -> &'static str {
        if self.is_concat {
            outline::CONCAT
        } else {
            self.kind.signature.name
        }
    }

    /// The instances that this stage runs.
    pub fn instances(&self) -> impl Iterator<Item = InstanceId> {
        self.rows
            .iter()
            .filter(|_| !self.is_concat)
            .map(|row| row.instance)
    }

    fn axis_set(&self) -> AxisSet {
        self.axes.iter().map(|(axis, _)| *axis).collect()
    }
}

impl<'k> Manifest<'k> {
    /// `sets` are the names and values of `--set`.
    pub fn load(
        path: &Path,
        sets: &[(String, String)],
        kinds: &'k [Registration],
    ) -> Result<Self, Error> {
        let mut sources = Vec::new();
        let loaded = Definitions::load(path, sets, &mut sources)
            .and_then(|it| Self::expand(&it, &sources, kinds));
        match loaded {
            Ok(manifest) => Ok(Self {
                sources,
                ..manifest
            }),
            Err(problem) => Err(problem.render(&sources)),
        }
    }

    fn expand(
        definitions: &Definitions,
        sources: &[Source],
        kinds: &'k [Registration],
    ) -> Checked<Self> {
        let outlines = outline::outlines(definitions, kinds)?;
        let axes = all_axes(definitions, &outlines)?;
        let builder = instances::Builder {
            vars: &definitions.vars,
            axes: &axes,
            sources,
        };
        // All shapes come first, so that a manifest past the limit is refused before any parameters are built.
        let mut shaper = shape::Shaper::new(definitions, &axes)?;
        let wirings = outlines
            .iter()
            .map(|outline| shaper.add(outline, &builder))
            .collect::<Checked<Vec<_>>>()?;
        let mut stages = shaper.finish()?;

        let mut instances = Vec::new();
        for (index, (outline, wiring)) in outlines.iter().zip(&wirings).enumerate() {
            builder.build(
                StageId(index),
                &stages[index],
                outline,
                wiring,
                &mut instances,
            )?;
        }
        instances::drop_unneeded(&mut stages, &mut instances, |stage| {
            definitions.is_target(outlines[stage].definition)
        });
        // Which files a stage writes can depend on its parameters.
        for stage in &mut stages {
            if let Some(row) = stage.rows.first() {
                stage.products = instances[row.instance.0].setup.params.products.clone();
            }
        }
        let written = outlines
            .iter()
            .map(|outline| (outline.span, outline.entries.to_vec()))
            .collect();
        Ok(Self {
            axes,
            stages,
            instances,
            sources: Vec::new(),
            written,
        })
    }

    pub fn stage_named(&self, name: &str) -> Result<StageId, Error> {
        let help = || suggest(name, self.stages.iter().map(|stage| &stage.name));
        let index = self.stages.iter().position(|stage| stage.name == name);
        index
            .map(StageId)
            .ok_or_else(|| Error::unplaced(format!("the manifest has no stage `{name}`"), help()))
    }

    pub fn stage_of(&self, instance: InstanceId) -> &Stage<'k> {
        &self.stages[self.instances[instance.0].stage.0]
    }

    /// A point's value on each of a stage's axes, in the manifest's order. It is null where a member of a
    /// `concat` lacks the axis.
    pub fn labels(&self, stage: &Stage, point: &Point) -> Vec<(&str, Value)> {
        let label = |axis: usize| {
            point
                .get(axis)
                .map_or(Value::Null, |index| self.axes[axis].label(index))
        };
        stage
            .axes
            .iter()
            .map(|&(axis, _)| (self.axes[axis].name.as_str(), label(axis)))
            .collect()
    }

    pub fn labels_of(&self, instance: InstanceId) -> Labels {
        let labels = self.labels(self.stage_of(instance), &self.instances[instance.0].point);
        labels
            .into_iter()
            .map(|(name, label)| (name.to_owned(), label))
            .collect()
    }

    /// `q [noise=0.1, seed=2]`
    pub fn name_of(&self, instance: InstanceId) -> String {
        let stage = self.stage_of(instance);
        instance_name(
            &stage.name,
            self.labels(stage, &self.instances[instance.0].point),
        )
    }

    /// Shows a refusal at the key that it is about.
    pub fn refusal(&self, instance: InstanceId, refusal: &Refusal) -> Error {
        let (kind, entries) = &self.written[self.instances[instance.0].stage.0];
        let message = format!("{}: {}", self.name_of(instance), refusal.message);
        find_path(entries, &refusal.field)
            .unwrap_or(*kind)
            .problem(message, &refusal.help)
            .render(&self.sources)
    }
}

pub fn instance_name(
    stage: &str,
    labels: impl IntoIterator<Item = (impl AsRef<str>, Value)>,
) -> String {
    let labels: Vec<_> = labels
        .into_iter()
        .map(|(axis, label)| format!("{}={}", axis.as_ref(), label_text(&label)))
        .collect();
    if labels.is_empty() {
        stage.to_owned()
    } else {
        format!("{stage} [{}]", labels.join(", "))
    }
}

/// The declared axes, then those that `concat` stages add. Two of these stages may share one.
fn all_axes(definitions: &Definitions, outlines: &[Outline]) -> Checked<Vec<Axis>> {
    let mut resolver = Resolver::new(&definitions.vars, &[], None);
    let mut axes = definitions
        .axes
        .iter()
        .map(|axis| Axis::parse(axis, &mut resolver))
        .collect::<Checked<Vec<_>>>()?;
    for outline in outlines {
        let Form::Concat { axis: entry } = outline.form else {
            continue;
        };
        if definitions
            .axes
            .iter()
            .chain(&definitions.vars)
            .any(|definition| definition.name == entry.key)
        {
            return entry.span.refuse(
                format!("`{}` is already an axis or a var", entry.key),
                "a `concat` names a new axis",
            );
        }
        let index = axes
            .iter()
            .position(|axis| axis.name == entry.key)
            .unwrap_or_else(|| {
                axes.push(Axis::empty(&entry.key, entry.span));
                axes.len() - 1
            });
        for member in outline.inputs.iter().map(|input| input.entry) {
            if axes[index].find(&member.key).is_none() {
                axes[index].push(Node {
                    data: Data::Scalar(member.key.clone().into()),
                    span: member.span,
                })?;
            }
        }
    }
    for (index, axis) in axes.iter().enumerate() {
        if index == MOST_AXES {
            return axis.span.refuse(
                format!("this is more than the limit of {MOST_AXES} axes"),
                "",
            );
        }
        if let Some(twin) = axes[..index]
            .iter()
            .find(|other| other.name.eq_ignore_ascii_case(&axis.name))
        {
            let message = format!(
                "the axes `{}` and `{}` differ only in case, so SQL cannot tell them apart",
                twin.name, axis.name
            );
            return axis.span.refuse(message, "rename one of them");
        }
    }
    Ok(axes)
}
