//! A manifest with its axes expanded into instances.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::axes::{Axis, label_at, label_text};
use super::axis_definitions::all_axes;
use super::definitions::{Definitions, Document};
use super::error::{Checked, Error, Source, Span};
use super::files::Folders;
use super::filter::Filter;
use super::instances::{self, Instances};
use super::node::{Entry, find_path};
use super::points::Point;
use super::setup::Scope;
use super::shape::Shaper;
use super::stage::{Instance, InstanceId, Origin, Stage, StageId};
use super::{outline, overrides};
use crate::kind::{Labels, Refusal, Registration};
use crate::spelling::suggest;

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// The names and values of `--set`.
    pub sets: Vec<(String, String)>,
    /// What `~/` stands for in a path.
    pub home: Option<PathBuf>,
}

/// Stages and instances each come after their inputs.
pub struct Manifest<'k> {
    pub axes: Vec<Axis>,
    pub stages: Vec<Stage<'k>>,
    pub instances: Vec<Instance>,
    sources: Vec<Source>,
    /// By stage.
    written: Vec<Written>,
    /// What the stages' parameters name, be it for an instance that nothing needs.
    named_files: BTreeSet<PathBuf>,
}

/// Where a stage's kind is named, and what stands under it.
struct Written {
    kind: Span,
    entries: Vec<Entry>,
}

impl<'k> Manifest<'k> {
    pub fn load(
        document: Document,
        options: &LoadOptions,
        kinds: &'k [Registration],
    ) -> Result<Self, Error> {
        let mut sources = Vec::new();
        match Self::expand(document, options, kinds, &mut sources) {
            Ok(manifest) => Ok(Self {
                sources,
                ..manifest
            }),
            Err(problem) => Err(problem.render(&sources)),
        }
    }

    fn expand(
        document: Document,
        options: &LoadOptions,
        kinds: &'k [Registration],
        sources: &mut Vec<Source>,
    ) -> Checked<Self> {
        let mut definitions = Definitions::load(document, sources)?;
        for (name, value) in &options.sets {
            overrides::set(&mut definitions, name, value, sources)?;
        }
        overrides::refuse_idle(&definitions, sources)?;
        let outlines = outline::outlines(&definitions, kinds)?;
        let axes = all_axes(&definitions, &outlines)?;
        let scope = Scope {
            vars: &definitions.vars,
            axes: &axes,
            folders: Folders {
                sources,
                home: options.home.as_deref(),
            },
        };

        // All shapes come first, so that a manifest past the limit is refused before any parameters are built.
        let mut shaper = Shaper::new(&definitions, scope)?;
        let mut wirings = Vec::new();
        for outline in &outlines {
            wirings.push(shaper.add(outline)?);
        }
        let mut stages = shaper.finish()?;

        let mut built = Instances::new(scope);
        for (index, stage) in stages.iter().enumerate() {
            built.add(StageId(index), stage, &outlines[index], &wirings[index])?;
        }
        let is_target = |stage: StageId| definitions.is_target(outlines[stage.0].definition);
        let instances = instances::keep_needed(&mut stages, built.list, is_target);
        let named_files = built.named_files;
        // Which files a stage writes can depend on its parameters.
        for stage in &mut stages {
            if let Some(row) = stage.rows.first() {
                stage.products = instances[row.instance.0].setup.params.products.clone();
            }
        }
        let written = outlines.iter().map(|outline| Written {
            kind: outline.span,
            entries: outline.entries.to_vec(),
        });
        Ok(Self {
            axes,
            stages,
            instances,
            sources: Vec::new(),
            written: written.collect(),
            named_files,
        })
    }

    /// As it was written, without the files that it includes.
    pub fn text(&self) -> &str {
        &self.sources[0].text
    }

    /// Each of a stage's axes, with the input that brought it. It has none if the stage names the axis itself.
    pub fn axes_of<'a>(
        &'a self,
        stage: &'a Stage,
    ) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        stage.axes.iter().map(|&(axis, origin)| {
            let input = match origin {
                Origin::Input(index) => Some(stage.inputs[index].0.as_str()),
                Origin::Named => None,
            };
            (self.axes[axis].name.as_str(), input)
        })
    }

    /// The manifest's own files, and all that its stages name.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let own = self
            .sources
            .iter()
            .filter_map(|source| source.file.as_deref());
        own.chain(self.named_files.iter().map(PathBuf::as_path))
    }

    /// The folders that a stage reads as one input, such as a dataset in parts.
    pub fn folders(&self) -> BTreeSet<&Path> {
        let mut paths = BTreeSet::new();
        for instance in &self.instances {
            for &parameter in self.stages[instance.stage.0].kind.signature.sources {
                paths.extend(
                    instance.setup.params.given[parameter]
                        .as_str()
                        .map(Path::new),
                );
            }
        }
        paths.retain(|path| path.is_dir());
        paths
    }

    pub fn stage_named(&self, name: &str) -> Result<StageId, Error> {
        match self.stages.iter().position(|stage| stage.name == name) {
            Some(index) => Ok(StageId(index)),
            None => Err(Error::unplaced(
                format!("the manifest has no stage `{name}`"),
                suggest(name, self.stages.iter().map(|stage| &stage.name)),
            )),
        }
    }

    pub fn stage_of(&self, instance: InstanceId) -> &Stage<'k> {
        &self.stages[self.instances[instance.0].stage.0]
    }

    /// Each pair is an axis's name and one label, or several with commas between them.
    pub fn filter(&self, pairs: &[(String, String)]) -> Result<Filter, Error> {
        Filter::new(&self.axes, pairs)
    }

    /// A point's value on each of a stage's axes, in the manifest's order. It is null where a member of a
    /// `concat` lacks the axis.
    pub fn labels(&self, stage: &Stage, point: &Point) -> Vec<(&str, Value)> {
        let labelled = |axis: usize| {
            (
                self.axes[axis].name.as_str(),
                label_at(&self.axes, axis, point),
            )
        };
        stage.axes.iter().map(|&(axis, _)| labelled(axis)).collect()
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
        let labels = self.labels(stage, &self.instances[instance.0].point);
        instance_name(&stage.name, labels)
    }

    /// Shows a refusal at the key that it is about.
    pub fn refusal(&self, instance: InstanceId, refusal: &Refusal) -> Error {
        let written = &self.written[self.instances[instance.0].stage.0];
        let span = find_path(&written.entries, &refusal.field).unwrap_or(written.kind);
        let message = format!("{}: {}", self.name_of(instance), refusal.message);
        span.problem(message, &refusal.help).render(&self.sources)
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
