//! Copies the results of one manifest from one store into another.

use std::sync::Arc;

use anyhow::Result;

use super::plan::{Artifacts, Plan};
use super::selection::Selection;
use crate::kind::Artifact;
use crate::manifest::InstanceId;
use crate::parallel;
use crate::store::{Key, Record, Store, StudyId, Transfer};

#[derive(Default)]
pub struct Copied {
    pub results: usize,
    pub bytes: u64,
    pub present: usize,
    /// Wanted, and in neither store.
    pub missing: usize,
}

/// Where an instance's result is.
enum Found {
    Arrived(Artifact),
    ToCopy(Box<Record>),
    Nowhere,
}

/// `study` is the manifest as seen from `to`. A result that `to` has already stands, and later keys follow from it.
pub fn copy(
    plan: &Plan,
    selection: &Selection,
    from: &Store,
    to: &Store,
    study: &StudyId,
) -> Result<Copied> {
    let writer = to.writer(study, plan.fingerprint(), plan.manifest.text())?;
    let mut transfer = Transfer::new(from, &writer);
    let mut copied = Copied::default();
    let mut artifacts: Artifacts = vec![None; plan.manifest.instances.len()];
    for stage in &plan.manifest.stages {
        let keyed = |id| Some((id, plan.key(id, &artifacts)?));
        let keyed = parallel::map(stage.instances().collect(), keyed);
        let keyed: Vec<_> = keyed.into_iter().flatten().collect();
        writer.root_keys(keyed.iter().map(|&(id, key)| plan.rooted(id, key)))?;

        let find = |(id, key): (InstanceId, Key)| -> Result<_> {
            if let Some(artifact) = to.look_up(key)? {
                return Ok((id, Found::Arrived(artifact)));
            }
            let is_offered = selection.wants(id) && from.look_up(key)?.is_some();
            let record = if is_offered { from.record(key)? } else { None };
            Ok((
                id,
                record.map_or(Found::Nowhere, |it| Found::ToCopy(it.into())),
            ))
        };
        for found in parallel::map(keyed, find) {
            let (id, found) = found?;
            let artifact = match found {
                Found::Nowhere => continue,
                Found::Arrived(artifact) => {
                    copied.present += usize::from(selection.wants(id));
                    artifact
                }
                Found::ToCopy(record) if transfer.has(record.key) => {
                    copied.present += 1;
                    record.artifact()
                }
                Found::ToCopy(record) => {
                    copied.results += 1;
                    copied.bytes += record.files.values().map(|file| file.size).sum::<u64>();
                    let artifact = record.artifact();
                    transfer.add(*record, plan.manifest.name_of(id))?;
                    artifact
                }
            };
            artifacts[id.0] = Some(Arc::new(artifact));
        }
    }
    transfer.flush()?;
    let wanted = plan.ids().filter(|&id| selection.wants(id));
    copied.missing = wanted.filter(|id| artifacts[id.0].is_none()).count();

    // Read back, since a run beside this copy may have stored a key first.
    let (_, artifacts) = plan.stored(to)?;
    writer.show(&writer.view()?, &plan.view_entries(&artifacts))?;
    Ok(copied)
}
