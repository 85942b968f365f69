//! A checked manifest: its graph of instances, and how to key each of them.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use petgraph::graph::{DiGraph, NodeIndex};

use super::background;
use super::recipes::describe_each;
use crate::digest::Digest;
use crate::kind::{Artifact, Cost, Input, Inputs, Labels};
use crate::manifest::{Instance, InstanceId, Manifest, StageId, instance_name, label_text};
use crate::parallel;
use crate::store::{Description, Key, Member, RootedKey, Store, ViewEntry};

/// Each instance's artifact, if it has one yet.
pub type Artifacts = Vec<Option<Arc<Artifact>>>;

pub struct Plan<'a> {
    pub manifest: Arc<Manifest<'a>>,
    /// An edge leads from an input to each instance that takes it.
    graph: DiGraph<(), ()>,
    /// The files that the manifest names, as they were when the plan was made.
    files: HashMap<PathBuf, Digest>,
    /// Equal for instances that are bound to get the same key.
    recipe_ids: Vec<Digest>,
    costs: Vec<Cost>,
    notices: BTreeMap<InstanceId, Vec<String>>,
    /// For each stage, one of its instances, with recipes as its inputs.
    examples: HashMap<StageId, (InstanceId, Inputs)>,
}

impl<'a> Plan<'a> {
    /// Refuses, with a `manifest::Error`, any instance whose inputs do not belong together.
    pub fn new(manifest: Arc<Manifest<'a>>, store: &Store) -> Result<Self> {
        let unchecked = Self {
            graph: graph_of(&manifest),
            files: file_digests(&manifest, store)?,
            manifest,
            recipe_ids: Vec::new(),
            costs: Vec::new(),
            notices: BTreeMap::new(),
            examples: HashMap::new(),
        };
        let count = unchecked.manifest.instances.len();
        let mut recipe_ids = vec![Digest::of(&[]); count];
        let mut costs = vec![Cost::default(); count];
        let mut notices = BTreeMap::new();
        let mut examples = HashMap::new();
        describe_each(&unchecked, |id, inputs, recipe| {
            let instance = unchecked.instance(id);
            let work = &instance.setup.params.work;
            recipe_ids[id.0] = recipe.id;
            costs[id.0] = work.cost(&inputs);
            let own_notices = work.notices(&inputs);
            if !own_notices.is_empty() {
                notices.insert(id, own_notices);
            }
            examples.entry(instance.stage).or_insert((id, inputs));
        })?;
        Ok(Self {
            recipe_ids,
            costs,
            notices,
            examples,
            ..unchecked
        })
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = InstanceId> + use<> {
        (0..self.manifest.instances.len()).map(InstanceId)
    }

    pub(super) fn instance(&self, id: InstanceId) -> &Instance {
        &self.manifest.instances[id.0]
    }

    /// Stand-ins for all results, which the plan does not keep.
    pub(super) fn recipes(&self) -> Result<Artifacts> {
        let mut recipes = vec![None; self.manifest.instances.len()];
        describe_each(self, |id, _, recipe| recipes[id.0] = Some(recipe.clone()))?;
        Ok(recipes)
    }

    /// Once for each link.
    pub(super) fn dependants(&self, id: InstanceId) -> impl Iterator<Item = InstanceId> {
        let nodes = self.graph.neighbors(NodeIndex::new(id.0));
        nodes.map(|node| InstanceId(node.index()))
    }

    /// Equal for two plans that would fill a view alike.
    pub(super) fn fingerprint(&self) -> Digest {
        let mut hasher = blake3::Hasher::new();
        for stage in &self.manifest.stages {
            for row in &stage.rows {
                let labels = self.manifest.labels(stage, &row.point);
                hasher.update(instance_name(&stage.name, labels).as_bytes());
                hasher.update(self.recipe_ids[row.instance.0].as_bytes());
            }
        }
        hasher.finalize().into()
    }

    pub fn cost(&self, id: InstanceId) -> Cost {
        self.costs[id.0]
    }

    /// Of the instances that have any.
    pub fn notices(&self) -> impl Iterator<Item = (InstanceId, Vec<String>)> {
        self.notices.iter().map(|(id, texts)| (*id, texts.clone()))
    }

    pub(super) fn runs_together(&self, stage: StageId, engine: &str) -> bool {
        self.examples.get(&stage).is_some_and(|(id, inputs)| {
            let work = &self.instance(*id).setup.params.work;
            work.together(inputs, engine).is_some()
        })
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
        let links = &self.instance(id).inputs;
        let mut inputs = Vec::with_capacity(links.len());
        for group in links.chunk_by(|a, b| a.name == b.name) {
            let first = inputs.len();
            for link in group {
                inputs.push(Input {
                    artifact: artifacts[link.instance.0].clone()?,
                    role: link.name.clone(),
                    products: self.instance(link.instance).setup.params.products.clone(),
                    labels: link.labels.clone(),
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

    /// `None` while an input has no artifact.
    pub(super) fn key(&self, id: InstanceId, artifacts: &Artifacts) -> Option<Key> {
        let inputs = self.inputs(id, artifacts)?;
        Some(self.description(id, &inputs).key())
    }

    pub(super) fn description(&self, id: InstanceId, inputs: &Inputs) -> Description {
        let mut description = self.setup_description(id);
        description.params.extend(background::as_parameters(inputs));
        for (name, version) in self.instance(id).setup.params.work.code(inputs) {
            description.code.insert(name.to_owned(), version);
        }
        for input in &inputs.0 {
            let members = description.inputs.entry(input.role.to_string());
            members.or_default().push(Member {
                labels: Labels::clone(&input.labels),
                digest: input.artifact.id,
            });
        }
        description
    }

    /// The part of a description that does not depend on the inputs.
    pub(super) fn setup_description(&self, id: InstanceId) -> Description {
        let setup = &self.instance(id).setup;
        let signature = &self.manifest.stage_of(id).kind.signature;
        let mut description = Description {
            kind: signature.name.to_owned(),
            ..Description::default()
        };
        for (name, value) in setup.params.values.as_object().into_iter().flatten() {
            if !value.is_null() && !signature.sources.contains(&name.as_str()) {
                description.params.insert(name.clone(), value.clone());
            }
        }
        for (name, path) in setup.files.iter() {
            description
                .files
                .insert(name.clone(), self.file_digest(path));
        }
        description
    }

    /// Each instance's key, once its inputs are stored, and its artifact if that is stored too. Writes nothing.
    pub fn stored(&self, store: &Store) -> io::Result<(Vec<Option<Key>>, Artifacts)> {
        self.stored_among(store, |_| true)
    }

    /// The same for only some instances, which must include all that they were made from.
    pub fn stored_among(
        &self,
        store: &Store,
        is_wanted: impl Fn(InstanceId) -> bool,
    ) -> io::Result<(Vec<Option<Key>>, Artifacts)> {
        let mut keys = vec![None; self.manifest.instances.len()];
        let mut artifacts = vec![None; keys.len()];
        for stage in &self.manifest.stages {
            let wanted = stage.instances().filter(|&id| is_wanted(id));
            let found = parallel::map(wanted.collect(), |id| {
                let key = self.key(id, &artifacts)?;
                Some((id, key, store.look_up(key)))
            });
            for (id, key, artifact) in found.into_iter().flatten() {
                keys[id.0] = Some(key);
                artifacts[id.0] = artifact?.map(Arc::new);
            }
        }
        Ok((keys, artifacts))
    }

    pub(super) fn view_entries<'v>(&'v self, artifacts: &'v Artifacts) -> Vec<ViewEntry<'v>> {
        let mut entries = Vec::new();
        for stage in &self.manifest.stages {
            for row in &stage.rows {
                let mut labels = Vec::new();
                for (axis, label) in self.manifest.labels(stage, &row.point) {
                    labels.push((axis, (!label.is_null()).then(|| label_text(&label))));
                }
                let artifact = artifacts[row.instance.0].as_ref();
                entries.push(ViewEntry {
                    stage: &stage.name,
                    labels,
                    files: artifact.map(|artifact| &artifact.files),
                });
            }
        }
        entries
    }
}

fn graph_of(manifest: &Manifest) -> DiGraph<(), ()> {
    let mut graph = DiGraph::new();
    for instance in &manifest.instances {
        let node = graph.add_node(());
        for link in &instance.inputs {
            graph.add_edge(NodeIndex::new(link.instance.0), node, ());
        }
    }
    graph
}

fn file_digests(manifest: &Manifest, store: &Store) -> Result<HashMap<PathBuf, Digest>> {
    let mut digests = HashMap::new();
    for instance in &manifest.instances {
        for (_, path) in instance.setup.files.iter() {
            if !digests.contains_key(path.as_path()) {
                digests.insert(path.clone(), store.source_digest(path)?);
            }
        }
    }
    Ok(digests)
}
