//! A checked manifest: its graph of instances, and how to key each of them.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use petgraph::graph::{DiGraph, NodeIndex};

use super::background;
use crate::digest::Digest;
use crate::kind::{Artifact, Cost, Input, Inputs, Refusal};
use crate::manifest::{InstanceId, Manifest, instance_name};
use crate::store::{Description, Key, Member, RootedKey, Store};

/// Each instance's artifact, if it has one yet.
pub type Artifacts = Vec<Option<Arc<Artifact>>>;

pub struct Plan<'a> {
    pub manifest: Arc<Manifest<'a>>,
    /// An edge leads from an input to each instance that takes it.
    graph: DiGraph<(), ()>,
    /// The files that the manifest names, as they were when the plan was made.
    files: HashMap<PathBuf, Digest>,
    /// Stand-ins for the results, identified by how they would be made.
    recipes: Artifacts,
    costs: Vec<Cost>,
}

impl<'a> Plan<'a> {
    /// Refuses, with a `manifest::Error`, any instance whose inputs do not belong together.
    pub fn new(manifest: Arc<Manifest<'a>>, store: &Store) -> Result<Self> {
        let mut plan = Self {
            manifest: manifest.clone(),
            graph: DiGraph::new(),
            files: HashMap::new(),
            recipes: Vec::new(),
            costs: Vec::new(),
        };
        let mut yardsticks = HashMap::new();
        for (id, instance) in plan.ids().zip(&manifest.instances) {
            let node = plan.graph.add_node(());
            for link in &instance.inputs {
                plan.graph
                    .add_edge(NodeIndex::new(link.instance.0), node, ());
            }
            for (_, path) in instance.setup.files.iter() {
                if !plan.files.contains_key(path.as_path()) {
                    plan.files.insert(path.clone(), store.source_digest(path)?);
                }
            }
            let (work, inputs) = (
                &instance.setup.params.work,
                plan.inputs(id, &plan.recipes).expect("inputs come first"),
            );
            let facts = work
                .describe(&inputs)
                .map_err(|refusal| manifest.refusal(id, &refusal))?;
            for (link, input) in instance
                .inputs
                .iter()
                .zip(&inputs.0)
                .filter(|(link, _)| !link.role.varies_only_with.is_empty())
            {
                let class: Vec<_> = link
                    .role
                    .varies_only_with
                    .iter()
                    .map(|fact| input.artifact.facts.get(*fact).cloned())
                    .collect();
                let first = *yardsticks
                    .entry((instance.stage, link.role.name, class))
                    .or_insert((input.artifact.id, link.instance));
                if first.0 != input.artifact.id {
                    let (role, a, b) = (
                        link.role.name,
                        manifest.name_of(first.1),
                        manifest.name_of(link.instance),
                    );
                    let message = format!(
                        "`{role}` may vary only with the {}, or results cannot be compared, but it is both {a} and {b}",
                        link.role.varies_only_with.join(" and the ")
                    );
                    let help = format!(
                        "pin its other axes: `{role}: {{stage: {}, where: {{AXIS: VALUE}}}}`",
                        manifest.stage_of(link.instance).name
                    );
                    return Err(manifest
                        .refusal(id, &Refusal::new(role, message, help))
                        .into());
                }
            }
            plan.costs.push(work.cost(&inputs));
            let recipe = plan.description(id, &inputs).key().into();
            plan.recipes.push(Some(Arc::new(Artifact {
                id: recipe,
                facts,
                files: BTreeMap::new(),
                remarks: Vec::new(),
            })));
        }
        Ok(plan)
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = InstanceId> + use<> {
        (0..self.manifest.instances.len()).map(InstanceId)
    }

    /// Once for each link.
    pub(super) fn dependants(&self, id: InstanceId) -> impl Iterator<Item = InstanceId> {
        self.graph
            .neighbors(NodeIndex::new(id.0))
            .map(|node| InstanceId(node.index()))
    }

    /// Equal for two plans that would fill a view alike.
    pub(super) fn fingerprint(&self) -> Digest {
        let mut hasher = blake3::Hasher::new();
        for stage in &self.manifest.stages {
            for row in &stage.rows {
                hasher.update(
                    instance_name(&stage.name, self.manifest.labels(stage, &row.point)).as_bytes(),
                );
                hasher.update(
                    self.recipes[row.instance.0]
                        .as_ref()
                        .map_or(&[0; 32], |recipe| recipe.id.as_bytes()),
                );
            }
        }
        hasher.finalize().into()
    }

    pub fn cost(&self, id: InstanceId) -> Cost {
        self.costs[id.0]
    }

    pub fn notices(&self, id: InstanceId) -> Vec<String> {
        let work = &self.manifest.instances[id.0].setup.params.work;
        work.notices(&self.inputs(id, &self.recipes).unwrap_or_default())
    }

    pub(super) fn runs_together(&self, id: InstanceId, engine: &str) -> bool {
        let work = &self.manifest.instances[id.0].setup.params.work;
        self.inputs(id, &self.recipes)
            .is_some_and(|inputs| work.together(&inputs, engine).is_some())
    }

    pub(super) fn rooted(&self, id: InstanceId, key: Key) -> RootedKey {
        RootedKey {
            key,
            stage: self.manifest.stage_of(id).name.clone(),
            labels: self.manifest.labels_of(id),
        }
    }

    pub(super) fn file_digest(&self, path: &Path) -> Digest {
        self.files[path]
    }

    /// `None` while an input has no artifact.
    pub(super) fn inputs(&self, id: InstanceId, artifacts: &Artifacts) -> Option<Inputs> {
        let instances = &self.manifest.instances;
        let mut inputs = Vec::new();
        for group in instances[id.0].inputs.chunk_by(|a, b| a.name == b.name) {
            let first = inputs.len();
            for link in group {
                inputs.push(Input {
                    role: link.name.clone(),
                    products: instances[link.instance.0].setup.params.products.clone(),
                    labels: link.labels.clone(),
                    artifact: artifacts[link.instance.0].clone()?,
                    background: None,
                });
            }
            if group[0].role.is_shown {
                let background = background::of_group(&self.manifest, artifacts, group);
                inputs[first].background = Some(Arc::new(background));
            }
        }
        Some(Inputs(inputs))
    }

    /// The description with recipes in place of inputs. All but its inputs are what they will be.
    pub(super) fn provisional_description(&self, id: InstanceId) -> Description {
        self.description(id, &self.inputs(id, &self.recipes).unwrap_or_default())
    }

    pub(super) fn description(&self, id: InstanceId, inputs: &Inputs) -> Description {
        let setup = &self.manifest.instances[id.0].setup;
        let files: BTreeMap<_, _> = setup
            .files
            .iter()
            .map(|(name, path)| (name.clone(), self.file_digest(path)))
            .collect();
        let params = setup.params.values.as_object().into_iter().flatten();
        let sources = self.manifest.stage_of(id).kind.signature.sources;
        let params =
            params.filter(|(name, value)| !value.is_null() && !sources.contains(&name.as_str()));
        let mut members: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for input in &inputs.0 {
            members
                .entry(input.role.to_string())
                .or_default()
                .push(Member {
                    labels: input.labels.clone(),
                    digest: input.artifact.id,
                });
        }
        Description {
            kind: self.manifest.stage_of(id).kind.signature.name.to_owned(),
            code: setup
                .params
                .work
                .code(inputs)
                .into_iter()
                .map(|(name, version)| (name.to_owned(), version))
                .collect(),
            params: params
                .map(|(name, value)| (name.clone(), value.clone()))
                .chain(background::as_parameters(inputs))
                .collect(),
            files,
            inputs: members,
        }
    }

    /// Each instance's key, once its inputs are stored, and its artifact if that is stored too. Writes nothing.
    pub fn stored(&self, store: &Store) -> io::Result<(Vec<Option<Key>>, Artifacts)> {
        let (mut keys, mut artifacts) = (Vec::new(), Artifacts::new());
        for id in self.ids() {
            let key = self
                .inputs(id, &artifacts)
                .map(|inputs| self.description(id, &inputs).key());
            artifacts.push(
                key.map(|key| store.look_up(key))
                    .transpose()?
                    .flatten()
                    .map(Arc::new),
            );
            keys.push(key);
        }
        Ok((keys, artifacts))
    }
}
