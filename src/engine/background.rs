//! What is known of results besides their files: the remarks that qualify them, and the order of their axes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::digest::Digest;
use crate::kind::{Artifact, Background, Inputs, Remark};
use crate::manifest::{InstanceId, Link, Manifest, Stage, label_text};

/// The names under which backgrounds enter a key. No parameter of a kind has a space in its name.
pub(super) const REMARKS: &str = "remarks on inputs";
const TEXT_AXES: &str = "order of axes";
/// Of more instances with one remark, only the first is named.
const MOST_NAMED: usize = 3;

/// These instances and all that they were made from, inputs first.
pub fn lineage(
    manifest: &Manifest,
    results: impl IntoIterator<Item = InstanceId>,
) -> BTreeSet<InstanceId> {
    let mut lineage = BTreeSet::new();
    let mut unvisited: Vec<_> = results.into_iter().collect();
    while let Some(id) = unvisited.pop() {
        if lineage.insert(id) {
            let inputs = &manifest.instances[id.0].inputs;
            unvisited.extend(inputs.iter().map(|link| link.instance));
        }
    }
    lineage
}

/// The remarks on those of these instances that have an artifact.
pub fn remarks(
    manifest: &Manifest,
    artifacts: &[Option<Arc<Artifact>>],
    instances: impl IntoIterator<Item = InstanceId>,
) -> Vec<Remark> {
    let texts = instances
        .into_iter()
        .filter_map(|id| Some((id, artifacts[id.0].as_ref()?.remarks.clone())));
    merge(manifest, texts)
}

/// Gives each text once, however many instances say it.
pub fn merge(
    manifest: &Manifest,
    texts: impl Iterator<Item = (InstanceId, Vec<String>)>,
) -> Vec<Remark> {
    let mut merged: Vec<(String, BTreeSet<InstanceId>)> = Vec::new();
    let mut positions = HashMap::new();
    for (id, texts) in texts {
        for text in texts {
            let position = *positions.entry(text.clone()).or_insert(merged.len());
            if position == merged.len() {
                merged.push((text, BTreeSet::new()));
            }
            merged[position].1.insert(id);
        }
    }
    let mut remarks = Vec::new();
    for (text, speakers) in merged {
        let first = *speakers.first().expect("a text has a speaker");
        remarks.push(Remark {
            stage: manifest.stage_of(first).name.clone(),
            about: in_words(manifest, &speakers),
            text,
        });
    }
    remarks
}

/// Names some instances briefly: by their stage if they are all of it, which may be a `concat`.
fn in_words(manifest: &Manifest, instances: &BTreeSet<InstanceId>) -> String {
    let is_exactly_them = |stage: &&Stage| {
        stage.rows.len() == instances.len() && instances.iter().copied().eq(instances_of(stage))
    };
    if instances.len() > 1
        && let Some(stage) = manifest.stages.iter().find(is_exactly_them)
    {
        return stage.name.clone();
    }
    let mut names = instances.iter().map(|&id| labelled_name(manifest, id));
    if instances.len() <= MOST_NAMED {
        return names.collect::<Vec<_>>().join(", ");
    }
    let first = names.next().unwrap_or_default();
    format!("{first} and {} more", instances.len() - 1)
}

fn instances_of(stage: &Stage) -> BTreeSet<InstanceId> {
    stage.rows.iter().map(|row| row.instance).collect()
}

/// A reader knows a lone member of a `concat` by its label there, as with `policy_2 (candidate)`.
fn labelled_name(manifest: &Manifest, id: InstanceId) -> String {
    let name = manifest.name_of(id);
    if !manifest.stage_of(id).axes.is_empty() {
        return name;
    }
    let concats = manifest.stages.iter().filter(|stage| stage.is_concat);
    let mut members = concats.flat_map(|stage| &stage.inputs);
    match members.find(|(_, member)| *member == manifest.instances[id.0].stage) {
        Some((label, _)) if *label != name => format!("{name} ({label})"),
        _ => name,
    }
}

/// The background of the inputs that fill one role.
pub(super) fn of_group(
    manifest: &Manifest,
    artifacts: &[Option<Arc<Artifact>>],
    group: &[Link],
) -> Background {
    let members = || group.iter().map(|link| link.instance);
    // The axes that a member pools can be columns of its tables.
    let pooled = members().flat_map(|id| &manifest.instances[id.0].inputs);
    let names: BTreeSet<_> = group
        .iter()
        .chain(pooled)
        .flat_map(|link| link.labels.keys())
        .collect();
    let mut text_axes = BTreeMap::new();
    for axis in &manifest.axes {
        if names.contains(&axis.name) && axis.labels().any(|label| !label.is_number()) {
            let labels = axis.labels().map(|label| label_text(&label));
            text_axes.insert(axis.name.clone(), labels.collect());
        }
    }
    Background {
        remarks: remarks(manifest, artifacts, lineage(manifest, members())),
        text_axes,
    }
}

/// The backgrounds of an instance's inputs, as its key has them. What is empty is left out.
pub(super) fn as_parameters(inputs: &Inputs) -> Vec<(String, Value)> {
    let mut remarks = BTreeMap::new();
    let mut text_axes = BTreeMap::new();
    for input in &inputs.0 {
        let Some(background) = &input.background else {
            continue;
        };
        if !background.remarks.is_empty() {
            remarks.insert(&*input.role, &background.remarks);
        }
        text_axes.extend(&background.text_axes);
    }
    let mut parameters = Vec::new();
    if !remarks.is_empty() {
        let digest = Digest::of(json!(remarks).to_string().as_bytes());
        parameters.push((REMARKS.into(), digest.short().into()));
    }
    if !text_axes.is_empty() {
        parameters.push((TEXT_AXES.into(), json!(text_axes)));
    }
    parameters
}
