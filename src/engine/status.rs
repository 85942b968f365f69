//! What a run would do, why, and for how long. This writes nothing.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use super::background::REMARKS;
use super::{Plan, Selection};
use crate::kind::Labels;
use crate::manifest::InstanceId;
use crate::store::{Description, Key, Record, RootedKey, Store, Study};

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
    study: &Study,
) -> Result<Vec<Forecast>> {
    let (keys, artifacts) = plan.stored(store)?;
    // A trial is explained by how it differs from the real study.
    let mut history = store.history(&Study {
        sets: Vec::new(),
        ..study.clone()
    })?;
    if !study.sets.is_empty() {
        history.extend(store.history(study)?);
    }
    // The manifest or the store may have been moved.
    if history.is_empty() {
        history = store.whole_history()?;
    }
    let attempted: HashSet<_> = history.iter().map(|rooted| rooted.key).collect();
    let mut forecasts = Vec::new();
    for stage in &plan.manifest.stages {
        let wanted: Vec<_> = stage
            .instances()
            .filter(|&id| selection.wants(id))
            .collect();
        if wanted.iter().all(|id| artifacts[id.0].is_some()) {
            forecasts.extend(wanted.into_iter().map(cached));
            continue;
        }
        let past = Past::of(
            store,
            history.iter().filter(|rooted| rooted.stage == stage.name),
        )?;
        let current: HashSet<_> = stage
            .instances()
            .map(|id| labels_key(&plan.manifest.labels_of(id)))
            .collect();
        let vanished: Vec<_> = past
            .latest
            .iter()
            .filter(|(labels, _)| !current.contains(*labels))
            .map(|(_, it)| it)
            .take(SAMPLE)
            .collect();
        let pace = match past.pace(stage.kind.signature.name) {
            None => {
                Past::of(store, history.iter().rev().take(SAMPLE))?.pace(stage.kind.signature.name)
            }
            known => known,
        };
        for id in wanted {
            if artifacts[id.0].is_some() {
                forecasts.push(cached(id));
                continue;
            }
            let labels = plan.manifest.labels_of(id);
            let likeness = |(old, _): &&&(Labels, Record)| {
                labels
                    .iter()
                    .filter(|(axis, label)| old.get(*axis) == Some(label))
                    .count()
            };
            let previous = past
                .latest
                .get(&labels_key(&labels))
                .or_else(|| vanished.iter().max_by_key(likeness).copied());
            let previous = previous.map(|(_, record)| &record.description);
            let (prospect, mut reasons) = match (keys[id.0], plan.inputs(id, &artifacts)) {
                (Some(key), Some(inputs)) => (
                    Prospect::WillRun,
                    explain(store, key, &plan.description(id, &inputs), previous)?,
                ),
                _ => explain_pending(plan, id, &artifacts, previous),
            };
            let mut expected = plan.cost(id).seconds;
            if let Some(key) = keys[id.0] {
                if reasons == [NEW] && attempted.contains(&key) {
                    reasons = vec!["not finished, or lost since".into()];
                }
                reasons.extend(store.has_failed(key).then(|| "failed last time".into()));
                if let Some(done) = store.checkpoint_progress(key)? {
                    reasons.push("goes on from its checkpoint".into());
                    expected *= 1.0 - done;
                }
            }
            let (seconds, is_measured) =
                pace.map_or((expected, false), |pace| pace.estimate(expected));
            forecasts.push(Forecast {
                id,
                prospect,
                reasons,
                seconds,
                is_measured,
            });
        }
    }
    Ok(forecasts)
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

fn explain(
    store: &Store,
    key: Key,
    description: &Description,
    previous: Option<&Description>,
) -> Result<Vec<String>> {
    Ok(match previous {
        _ if store.record(key)?.is_some() => vec!["its files are missing or cut short".into()],
        Some(previous) => description.changes_since(previous),
        None => vec![NEW.into()],
    })
}

/// For an instance whose key is not known yet, because an input has to be made first.
fn explain_pending(
    plan: &Plan,
    id: InstanceId,
    artifacts: &super::Artifacts,
    previous: Option<&Description>,
) -> (Prospect, Vec<String>) {
    let Some(previous) = previous else {
        return (Prospect::WillRun, vec![NEW.into()]);
    };
    let mut description = plan.provisional_description(id);
    // Pending inputs have made no remarks yet.
    if let Some(remarks) = previous.params.get(REMARKS) {
        description.params.insert(REMARKS.into(), remarks.clone());
    }
    let links = &plan.manifest.instances[id.0].inputs;
    let mut pending = Vec::new();
    for (role, members) in &mut description.inputs {
        for (index, (member, link)) in members
            .iter_mut()
            .zip(links.iter().filter(|link| *link.name == **role))
            .enumerate()
        {
            // Suppose that what is pending comes out as before, and see whether anything else differs.
            match &artifacts[link.instance.0] {
                Some(artifact) => member.digest = artifact.id,
                None => {
                    member.digest = previous
                        .inputs
                        .get(role)
                        .and_then(|old| old.get(index))
                        .map_or(member.digest, |old| old.digest);
                    pending.push(format!(
                        "waits for {}",
                        plan.manifest.stage_of(link.instance).name
                    ));
                }
            }
        }
    }
    pending.sort();
    pending.dedup();
    match description.changes_since(previous) {
        none if none.is_empty() => (Prospect::MayRun, pending),
        changes => (Prospect::WillRun, changes),
    }
}

fn labels_key(labels: &Labels) -> String {
    serde_json::json!(labels).to_string()
}

/// The latest record that earlier runs used at each point of a stage.
struct Past {
    latest: BTreeMap<String, (Labels, Record)>,
}

impl Past {
    fn of<'a>(store: &Store, history: impl Iterator<Item = &'a RootedKey>) -> Result<Self> {
        let mut by_point: HashMap<_, Vec<_>> = HashMap::new();
        for rooted in history {
            by_point
                .entry(labels_key(&rooted.labels))
                .or_default()
                .push(rooted);
        }
        let mut latest = BTreeMap::new();
        for (point, used) in by_point {
            let mut records = used
                .iter()
                .rev()
                .filter_map(|rooted| store.record(rooted.key).transpose());
            if let Some(record) = records.next().transpose()? {
                latest.insert(point, (used[0].labels.clone(), record));
            }
        }
        Ok(Self { latest })
    }

    fn pace(&self, kind: &str) -> Option<Pace> {
        let records = self
            .latest
            .values()
            .map(|(_, record)| record)
            .filter(|record| record.description.kind == kind);
        let paces = records.map(|it| Pace {
            count: 1.0,
            taken: it.made.seconds,
            expected: it.made.expected_seconds,
        });
        paces.reduce(|a, b| Pace {
            count: a.count + b.count,
            taken: a.taken + b.taken,
            expected: a.expected + b.expected,
        })
    }
}

/// The seconds that some past jobs took between them, and that their kind had expected.
#[derive(Clone, Copy)]
struct Pace {
    count: f64,
    taken: f64,
    expected: f64,
}

impl Pace {
    /// The seconds for a job, and whether the past jobs were large enough to tell. Tiny ones measure little but
    /// the fixed cost of a job, so that is added and not scaled.
    fn estimate(self, expected: f64) -> (f64, bool) {
        const FIXED_SECONDS: f64 = 0.05;
        let fixed = (self.taken - self.expected).clamp(0.0, FIXED_SECONDS * self.count);
        let ratio = (self.taken - fixed + FIXED_SECONDS) / (self.expected + FIXED_SECONDS);
        (
            fixed / self.count + expected * ratio,
            self.expected / self.count >= (expected / 10.0).min(1.0),
        )
    }
}
