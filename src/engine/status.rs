//! What a run would do, why, and for how long. This writes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;

use super::background::REMARKS;
use super::pace::Pace;
use super::plan::{Artifacts, Plan};
use super::selection::Selection;
use crate::kind::Labels;
use crate::manifest::{InstanceId, Stage};
use crate::store::{Description, Key, Record, RootedKey, Store, StudyId};

/// How many records of a stage calibrate its time, and how many vanished instances are compared with a new one.
const SAMPLE: usize = 200;
const NEW: &str = "new";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    Cached,
    WillRun,
    /// It runs only if an input that is being made again comes out differently.
    MayRun,
}

pub struct Forecast {
    pub id: InstanceId,
    pub prospect: Prospect,
    pub reasons: Vec<String>,
    pub seconds: f64,
    /// Whether past runs back `seconds`.
    pub is_measured: bool,
}

pub fn forecast(
    plan: &Plan,
    selection: &Selection,
    store: &Store,
    study: &StudyId,
) -> Result<Vec<Forecast>> {
    let (keys, artifacts) = plan.stored(store)?;
    if artifacts.iter().all(Option::is_some) {
        return Ok(plan
            .ids()
            .filter(|&id| selection.wants(id))
            .map(cached)
            .collect());
    }
    let history = history_for(store, study)?;
    let needs_recipes = !history.is_empty() && keys.contains(&None);
    let forecaster = Forecaster {
        plan,
        store,
        keys,
        artifacts,
        recipes: needs_recipes.then(|| plan.recipes()).transpose()?,
        attempted: history.iter().map(|rooted| rooted.key).collect(),
        history,
    };
    let mut forecasts = Vec::new();
    for stage in &plan.manifest.stages {
        let wanted = stage.instances().filter(|&id| selection.wants(id));
        forecasts.extend(forecaster.of_stage(stage, wanted.collect())?);
    }
    Ok(forecasts)
}

fn history_for(store: &Store, study: &StudyId) -> Result<Vec<RootedKey>> {
    // A trial is explained by how it differs from the real study.
    let real_study = StudyId {
        sets: Vec::new(),
        ..study.clone()
    };
    let mut history = store.history(&real_study)?;
    if *study != real_study {
        history.extend(store.history(study)?);
    }
    // The manifest or the store may have been moved.
    if history.is_empty() {
        history = store.whole_history()?;
    }
    Ok(history)
}

struct Forecaster<'a> {
    plan: &'a Plan<'a>,
    store: &'a Store,
    keys: Vec<Option<Key>>,
    artifacts: Artifacts,
    /// Only if some instance that has no key yet can be compared with an earlier one.
    recipes: Option<Artifacts>,
    history: Vec<RootedKey>,
    attempted: HashSet<Key>,
}

impl Forecaster<'_> {
    fn is_cached(&self, id: InstanceId) -> bool {
        self.artifacts[id.0].is_some()
    }

    fn of_stage(&self, stage: &Stage, wanted: Vec<InstanceId>) -> Result<Vec<Forecast>> {
        if wanted.iter().all(|&id| self.is_cached(id)) {
            return Ok(wanted.into_iter().map(cached).collect());
        }
        let own_history = self.history.iter().filter(|it| it.stage == stage.name);
        let past = Past::of(self.store, own_history)?;
        let kind = stage.kind.signature.name;
        let mut pace = past.pace(kind);
        if pace.is_empty() {
            let recent = self.history.iter().rev().take(SAMPLE);
            pace = Past::of(self.store, recent)?.pace(kind);
        }
        let manifest = &self.plan.manifest;
        let vanished = past.vanished(stage.instances().map(|id| manifest.labels_of(id)));

        let mut forecasts = Vec::new();
        for id in wanted {
            if self.is_cached(id) {
                forecasts.push(cached(id));
                continue;
            }
            let labels = manifest.labels_of(id);
            let previous = past.at(&labels).or_else(|| most_alike(&vanished, &labels));
            let previous = previous.map(|it| &it.record.description);
            forecasts.push(self.of_instance(id, previous, pace)?);
        }
        Ok(forecasts)
    }

    fn of_instance(
        &self,
        id: InstanceId,
        previous: Option<&Description>,
        pace: Pace,
    ) -> Result<Forecast> {
        let mut expected = self.plan.cost(id).seconds;
        let (prospect, mut reasons) = match self.keys[id.0] {
            Some(key) => (Prospect::WillRun, self.explain(id, key, previous)?),
            None => self.explain_pending(id, previous),
        };
        if let Some(key) = self.keys[id.0] {
            if self.store.has_failed(key) {
                reasons.push("failed last time".into());
            }
            if let Some(done) = self.store.checkpoint_progress(key)? {
                reasons.push("goes on from its checkpoint".into());
                expected *= 1.0 - done;
            }
        }
        Ok(Forecast {
            id,
            prospect,
            reasons,
            seconds: pace.estimate(expected),
            is_measured: pace.is_evidence_for(expected),
        })
    }

    fn explain(
        &self,
        id: InstanceId,
        key: Key,
        previous: Option<&Description>,
    ) -> Result<Vec<String>> {
        if self.store.record(key)?.is_some() {
            return Ok(vec!["its files are missing or cut short".into()]);
        }
        if let Some(previous) = previous {
            let inputs = self.plan.inputs(id, &self.artifacts).expect("it has a key");
            return Ok(self.plan.description(id, &inputs).changes_since(previous));
        }
        if self.attempted.contains(&key) {
            return Ok(vec!["not finished, or lost since".into()]);
        }
        Ok(vec![NEW.into()])
    }

    /// For an instance whose key is not known yet, because an input has to be made first. It supposes that the
    /// input comes out as before, and sees whether anything else differs.
    fn explain_pending(
        &self,
        id: InstanceId,
        previous: Option<&Description>,
    ) -> (Prospect, Vec<String>) {
        let Some((previous, recipes)) = previous.zip(self.recipes.as_ref()) else {
            return (Prospect::WillRun, vec![NEW.into()]);
        };
        // All but its inputs are what they will be.
        let inputs = self.plan.inputs(id, recipes).expect("each has a recipe");
        let mut description = self.plan.description(id, &inputs);
        // Pending inputs have made no remarks yet.
        if let Some(remarks) = previous.params.get(REMARKS) {
            description.params.insert(REMARKS.into(), remarks.clone());
        }
        let mut waits = BTreeSet::new();
        for (role, members) in &mut description.inputs {
            let links = self.plan.instance(id).inputs.iter();
            let links = links.filter(|link| *link.name == **role);
            for (index, link) in links.enumerate() {
                if let Some(artifact) = &self.artifacts[link.instance.0] {
                    members[index].digest = artifact.id;
                    continue;
                }
                if let Some(old) = previous.inputs.get(role).and_then(|old| old.get(index)) {
                    members[index].digest = old.digest;
                }
                let stage = self.plan.manifest.stage_of(link.instance);
                waits.insert(format!("waits for {}", stage.name));
            }
        }
        let changes = description.changes_since(previous);
        if changes.is_empty() {
            (Prospect::MayRun, waits.into_iter().collect())
        } else {
            (Prospect::WillRun, changes)
        }
    }
}

fn cached(id: InstanceId) -> Forecast {
    Forecast {
        id,
        prospect: Prospect::Cached,
        reasons: Vec::new(),
        seconds: 0.0,
        is_measured: true,
    }
}

/// Labels in a form that can key a map.
fn point_of(labels: &Labels) -> String {
    serde_json::json!(labels).to_string()
}

struct PastResult {
    labels: Labels,
    record: Record,
}

fn most_alike<'a>(results: &[&'a PastResult], labels: &Labels) -> Option<&'a PastResult> {
    let likeness = |result: &&PastResult| {
        let is_shared = |(axis, label): &(&String, _)| result.labels.get(*axis) == Some(*label);
        labels.iter().filter(is_shared).count()
    };
    results.iter().copied().max_by_key(likeness)
}

/// The latest result that earlier runs used at each point of a stage.
struct Past {
    by_point: BTreeMap<String, PastResult>,
}

impl Past {
    fn of<'a>(store: &Store, history: impl Iterator<Item = &'a RootedKey>) -> Result<Self> {
        let mut uses: HashMap<_, Vec<_>> = HashMap::new();
        for rooted in history {
            uses.entry(point_of(&rooted.labels))
                .or_default()
                .push(rooted);
        }
        let mut by_point = BTreeMap::new();
        for (point, used) in uses {
            for rooted in used.into_iter().rev() {
                if let Some(record) = store.record(rooted.key)? {
                    let labels = rooted.labels.clone();
                    by_point.insert(point, PastResult { labels, record });
                    break;
                }
            }
        }
        Ok(Self { by_point })
    }

    fn at(&self, labels: &Labels) -> Option<&PastResult> {
        self.by_point.get(&point_of(labels))
    }

    /// Some of the results at points that the stage no longer has.
    fn vanished(&self, current: impl Iterator<Item = Labels>) -> Vec<&PastResult> {
        let current: HashSet<_> = current.map(|labels| point_of(&labels)).collect();
        let vanished = self
            .by_point
            .iter()
            .filter(|(point, _)| !current.contains(*point));
        vanished.map(|(_, result)| result).take(SAMPLE).collect()
    }

    fn pace(&self, kind: &str) -> Pace {
        let mut pace = Pace::default();
        for PastResult { record, .. } in self.by_point.values() {
            if record.description.kind == kind {
                pace.add(record.made.seconds, record.made.expected_seconds);
            }
        }
        pace
    }
}
