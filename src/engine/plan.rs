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
use crate::manifest::{
    Instance, InstanceId, Link, Manifest, Setup, StageId, instance_name, label_text,
};
use crate::store::{Description, Key, Member, RootedKey, Store, ViewEntry};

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

/// For each stage, role and values of the facts that the role may vary with, the first input that had them.
type Yardsticks = HashMap<(StageId, &'static str, Vec<Option<String>>), InstanceId>;

impl<'a> Plan<'a> {
    /// Refuses, with a `manifest::Error`, any instance whose inputs do not belong together.
    pub fn new(manifest: Arc<Manifest<'a>>, store: &Store) -> Result<Self> {
        let mut plan = Self {
            manifest: manifest.clone(),
            graph: graph_of(&manifest),
            files: HashMap::new(),
            recipes: Vec::new(),
            costs: Vec::new(),
        };
        let mut yardsticks = Yardsticks::new();
        // Instances that differ only in their inputs share a setup, which is so hashed once for all of them.
        let mut setup_digests: HashMap<*const Setup, Digest> = HashMap::new();
        for (id, instance) in plan.ids().zip(&manifest.instances) {
            let setup = &instance.setup;
            for (_, path) in setup.files.iter() {
                if !plan.files.contains_key(path.as_path()) {
                    plan.files.insert(path.clone(), store.source_digest(path)?);
                }
            }
            let inputs = plan.inputs(id, &plan.recipes).expect("inputs come first");
            let refuse = |refusal| manifest.refusal(id, &refusal);
            let facts = setup.params.work.describe(&inputs).map_err(refuse)?;
            plan.check_yardsticks(id, &mut yardsticks).map_err(refuse)?;

            let setup_digest = setup_digests
                .entry(Arc::as_ptr(setup))
                .or_insert_with(|| plan.setup_description(id).key().into());
            let recipe = Artifact {
                id: recipe_id(*setup_digest, setup, &inputs)?,
                facts,
                files: BTreeMap::new(),
                remarks: Vec::new(),
            };
            plan.costs.push(setup.params.work.cost(&inputs));
            plan.recipes.push(Some(Arc::new(recipe)));
        }
        Ok(plan)
    }

    /// Enforces `Role::varies_only_with`.
    fn check_yardsticks(&self, id: InstanceId, yardsticks: &mut Yardsticks) -> Result<(), Refusal> {
        let instance = self.instance(id);
        for link in &instance.inputs {
            if link.role.varies_only_with.is_empty() {
                continue;
            }
            let input = self.recipe(link.instance);
            let facts = link.role.varies_only_with.iter();
            let values = facts.map(|fact| input.facts.get(*fact).cloned()).collect();
            let class = (instance.stage, link.role.name, values);
            let first = *yardsticks.entry(class).or_insert(link.instance);
            if self.recipe(first).id != input.id {
                return Err(self.second_yardstick(link, first));
            }
        }
        Ok(())
    }

    fn second_yardstick(&self, link: &Link, first: InstanceId) -> Refusal {
        let role = link.role.name;
        let message = format!(
            "`{role}` may vary only with the {}, so that results can be compared. \
             Here it is {} for some of them and {} for others",
            link.role.varies_only_with.join(" and the "),
            self.manifest.name_of(first),
            self.manifest.name_of(link.instance),
        );
        let help = format!(
            "pick one value of its other axes: `{role}: {{stage: {}, where: {{AXIS: VALUE}}}}`",
            self.manifest.stage_of(link.instance).name
        );
        Refusal::new(role, message, help)
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = InstanceId> + use<> {
        (0..self.manifest.instances.len()).map(InstanceId)
    }

    pub(super) fn instance(&self, id: InstanceId) -> &Instance {
        &self.manifest.instances[id.0]
    }

    fn recipe(&self, id: InstanceId) -> &Artifact {
        self.recipes[id.0].as_ref().expect("each has a recipe")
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
                hasher.update(self.recipe(row.instance).id.as_bytes());
            }
        }
        hasher.finalize().into()
    }

    pub fn cost(&self, id: InstanceId) -> Cost {
        self.costs[id.0]
    }

    pub fn notices(&self, id: InstanceId) -> Vec<String> {
        let work = &self.instance(id).setup.params.work;
        work.notices(&self.inputs(id, &self.recipes).unwrap_or_default())
    }

    pub(super) fn runs_together(&self, id: InstanceId, engine: &str) -> bool {
        let work = &self.instance(id).setup.params.work;
        let inputs = self.inputs(id, &self.recipes);
        inputs.is_some_and(|inputs| work.together(&inputs, engine).is_some())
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
        let mut inputs = Vec::new();
        for group in self.instance(id).inputs.chunk_by(|a, b| a.name == b.name) {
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

    /// The description with recipes in place of inputs. All but its inputs are what they will be.
    pub(super) fn provisional_description(&self, id: InstanceId) -> Description {
        self.description(id, &self.inputs(id, &self.recipes).unwrap_or_default())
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
                labels: input.labels.clone(),
                digest: input.artifact.id,
            });
        }
        description
    }

    /// The part of a description that does not depend on the inputs.
    fn setup_description(&self, id: InstanceId) -> Description {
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
        let mut keys = Vec::new();
        let mut artifacts = Artifacts::new();
        for id in self.ids() {
            let key = self.key(id, &artifacts);
            let artifact = match key {
                Some(key) => store.look_up(key)?,
                None => None,
            };
            keys.push(key);
            artifacts.push(artifact.map(Arc::new));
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

/// Equal for instances that are bound to get the same key. It is never stored, so it needs no fixed encoding.
fn recipe_id(setup_digest: Digest, setup: &Setup, inputs: &Inputs) -> Result<Digest> {
    let mut by_role: Vec<_> = inputs.0.iter().collect();
    by_role.sort_by_key(|input| &input.role);
    let mut bytes = setup_digest.as_bytes().to_vec();
    serde_json::to_writer(&mut bytes, &setup.params.work.code(inputs))?;
    serde_json::to_writer(&mut bytes, &background::as_parameters(inputs))?;
    for input in by_role {
        serde_json::to_writer(&mut bytes, &(&input.role, &input.labels))?;
        bytes.extend(input.artifact.id.as_bytes());
    }
    Ok(Digest::of(&bytes))
}
