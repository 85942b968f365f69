//! What can be said of a study before it runs, beyond its being valid.

use anyhow::Result;
use indicatif::DecimalBytes;

use super::loaded::{Study, Targets};
use super::machine;
use crate::engine::{Selection, background};
use crate::kind::{Cost, Refusal, Remark};
use crate::manifest::{InstanceId, Resources};

/// Estimates are rough, so a job counts as too large only when its estimate is this many times the machine.
const MARGIN: f64 = 1.5;

/// Where a study's jobs are to run.
#[derive(Clone, Copy, PartialEq)]
pub enum Venue {
    ThisMachine,
    /// Its nodes may be far larger than this machine.
    Cluster,
}

/// An instance that has yet to run, and that this machine cannot hold.
struct Oversized {
    id: InstanceId,
    message: String,
}

impl Study<'_> {
    /// Refuses a job that cannot fit in this machine's memory, unless it is meant for a cluster, as one with
    /// `resources` is. Returns what the user should know before a run.
    pub fn check(&self, venue: Venue) -> Result<Vec<Remark>> {
        let manifest = self.manifest();
        let selection = self.select(&Targets::default())?;
        let mut warnings = Vec::new();
        for Oversized { id, message } in self.oversized(&selection)? {
            let has_resources = *manifest.stage_of(id).resources != Resources::default();
            if venue == Venue::ThisMachine && !has_resources {
                return Err(self.refuse_oversized(id, message));
            }
            warnings.push((
                id,
                vec![format!("{message}, so it can run only on a cluster")],
            ));
        }
        let mut notices = self.notices(&selection);
        notices.extend(background::merge(manifest, warnings.into_iter()));
        Ok(notices)
    }

    pub(super) fn notices(&self, selection: &Selection) -> Vec<Remark> {
        let wanted = self.plan.notices().filter(|(id, _)| selection.wants(*id));
        background::merge(self.manifest(), wanted)
    }

    pub(super) fn ensure_it_fits(&self, selection: &Selection) -> Result<()> {
        match self.oversized(selection)?.into_iter().next() {
            Some(Oversized { id, message }) => Err(self.refuse_oversized(id, message)),
            None => Ok(()),
        }
    }

    fn refuse_oversized(&self, id: InstanceId, message: String) -> anyhow::Error {
        let help = "make it smaller, or add `--executor slurm` if it is meant for a cluster. If it needs less, \
                    say how much: `resources: {memory: 8G}`";
        self.manifest()
            .refusal(id, &Refusal::new("", message, help))
            .into()
    }

    fn oversized(&self, selection: &Selection) -> Result<Vec<Oversized>> {
        let largest = machine::largest_memory();
        let is_too_large = |id| self.least_memory(id) as f64 > MARGIN * largest as f64;
        let mut ids: Vec<_> = self
            .plan
            .ids()
            .filter(|&id| selection.wants(id) && is_too_large(id))
            .collect();
        if !ids.is_empty() {
            // What a larger machine has made needs no memory here.
            let (_, artifacts) = self.plan.stored(&self.store)?;
            ids.retain(|id| artifacts[id.0].is_none());
        }
        let describe = |id| Oversized {
            id,
            message: format!(
                "this needs about {} of memory, and this machine has {}",
                DecimalBytes(self.least_memory(id)),
                DecimalBytes(largest)
            ),
        };
        Ok(ids.into_iter().map(describe).collect())
    }

    /// The estimate, or the stage's own `memory` if that is lower. A higher one is a generous request to a cluster.
    fn least_memory(&self, id: InstanceId) -> u64 {
        let total = |cost: Cost| {
            cost.memory
                .saturating_add(cost.shared.map_or(0, |(_, size)| size))
        };
        let estimate = self.plan.cost(id);
        let stated = self.manifest().stage_of(id).resources.applied_to(estimate);
        total(estimate).min(total(stated))
    }
}
