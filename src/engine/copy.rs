//! Copies the results of one manifest from one store into another.

use std::sync::Arc;

use anyhow::Result;

use super::plan::{Artifacts, Plan};
use super::selection::Selection;
use crate::store::{Store, StudyId, Transfer};

#[derive(Default)]
pub struct Copied {
    pub results: usize,
    pub bytes: u64,
    pub present: usize,
    /// Wanted, and in neither store.
    pub missing: usize,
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
    let mut artifacts = Artifacts::new();
    for id in plan.ids() {
        let is_wanted = selection.wants(id);
        let Some(key) = plan.key(id, &artifacts) else {
            copied.missing += usize::from(is_wanted);
            artifacts.push(None);
            continue;
        };
        writer.root_keys([plan.rooted(id, key)])?;
        let mut artifact = transfer.look_up(key)?;
        if is_wanted {
            if artifact.is_some() {
                copied.present += 1;
            } else if from.look_up(key)?.is_some()
                && let Some(record) = from.record(key)?
            {
                copied.results += 1;
                copied.bytes += record.files.values().map(|file| file.size).sum::<u64>();
                artifact = Some(record.artifact());
                transfer.add(record, &plan.manifest.name_of(id))?;
            } else {
                copied.missing += 1;
            }
        }
        artifacts.push(artifact.map(Arc::new));
    }
    transfer.flush()?;
    // Read back, since a run beside this copy may have stored a key first.
    let (_, artifacts) = plan.stored(to)?;
    writer.show(&writer.view()?, &plan.view_entries(&artifacts))?;
    Ok(copied)
}
