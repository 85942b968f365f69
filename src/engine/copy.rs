//! Copies the results of one manifest from one store into another.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::plan::Artifacts;
use super::run::view_entries;
use super::{Plan, Selection};
use crate::store::{Store, Study};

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
    study: &Study,
) -> Result<Copied> {
    let (writer, mut copied, mut artifacts) = (
        to.writer(study, plan.fingerprint())?,
        Copied::default(),
        Artifacts::new(),
    );
    for id in plan.ids() {
        let mut stored = None;
        if let Some(key) = plan
            .inputs(id, &artifacts)
            .map(|inputs| plan.description(id, &inputs).key())
        {
            writer.root_keys([plan.rooted(id, key)].into_iter())?;
            stored = to.look_up(key)?;
            copied.present += usize::from(stored.is_some() && selection.wants(id));
            let wanted = stored.is_none() && selection.wants(id) && from.look_up(key)?.is_some();
            if let Some(record) = if wanted { from.record(key)? } else { None } {
                let staging = writer.stage()?;
                for (name, file) in &record.files {
                    let adopted = staging.adopt(name, &from.path(file), file.digest);
                    adopted.with_context(|| {
                        format!("cannot copy {name} of {}", plan.manifest.name_of(id))
                    })?;
                    copied.bytes += file.size;
                }
                stored = Some(writer.publish(staging, &record)?);
                copied.results += 1;
            }
        }
        copied.missing += usize::from(stored.is_none() && selection.wants(id));
        artifacts.push(stored.map(Arc::new));
    }
    writer.show(&writer.view(study)?, &view_entries(plan, &artifacts))?;
    Ok(copied)
}
