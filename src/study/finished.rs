//! What became of a run.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Serialize;

use super::loaded::Study;
use super::sweep::Sweep;
use crate::engine::{Artifacts, Failure, Outcome, Report, Selection, background};
use crate::kind::{Interrupted, Remark};
use crate::manifest::{InstanceId, Row, Stage};

/// Counts of the instances that were asked for.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub ran: usize,
    pub cached: usize,
    pub failed: usize,
    /// An input failed, or the run stopped first.
    pub skipped: usize,
    pub seconds: f64,
}

pub struct Finished<'a> {
    pub(super) study: &'a Study<'a>,
    pub(super) selection: Selection,
    pub(super) outcomes: Vec<Outcome>,
    artifacts: Arc<Artifacts>,
    pub(super) seconds: f64,
    pub was_interrupted: bool,
    /// The folder that has the results under readable names.
    pub view: PathBuf,
}

impl<'a> Finished<'a> {
    pub(super) fn new(study: &'a Study<'a>, selection: Selection, report: Report) -> Self {
        Self {
            study,
            selection,
            outcomes: report.outcomes,
            artifacts: Arc::new(report.artifacts),
            seconds: 0.0,
            was_interrupted: false,
            view: report.view,
        }
    }

    /// Fails with the first failure's message, or with [`Interrupted`], unless all that was asked for is there.
    pub fn ensure_complete(&self) -> Result<()> {
        if let Some((id, failure)) = self.failures().next() {
            bail!(
                "{} failed: {}",
                self.study.manifest().name_of(id),
                failure.error
            );
        }
        if self.total().skipped > 0 {
            bail!(Interrupted);
        }
        Ok(())
    }

    /// Its `seconds` are those of the clock.
    pub fn total(&self) -> Tally {
        Tally {
            seconds: self.seconds,
            ..self.tally(self.study.plan.ids())
        }
    }

    /// Its `seconds` are those of the stage's jobs, added up.
    pub fn of_stage(&self, stage: &Stage) -> Tally {
        self.tally(stage.instances())
    }

    fn tally(&self, instances: impl Iterator<Item = InstanceId>) -> Tally {
        let mut tally = Tally::default();
        for id in instances.filter(|&id| self.selection.wants(id)) {
            match &self.outcomes[id.0] {
                Outcome::NotRun => tally.skipped += 1,
                Outcome::Cached => tally.cached += 1,
                Outcome::Failed(_) => tally.failed += 1,
                Outcome::Ran { seconds, .. } => {
                    tally.ran += 1;
                    tally.seconds += seconds;
                }
            }
        }
        tally
    }

    fn outcomes(&self) -> impl Iterator<Item = (InstanceId, &Outcome)> {
        self.study.plan.ids().zip(&self.outcomes)
    }

    pub fn failures(&self) -> impl Iterator<Item = (InstanceId, &Failure)> {
        self.outcomes().filter_map(|(id, outcome)| match outcome {
            Outcome::Failed(failure) => Some((id, &**failure)),
            _ => None,
        })
    }

    /// Whether logs or a policy could not be read, which another parameter of the importer may mend.
    pub fn has_failed_import(&self) -> bool {
        let manifest = self.study.manifest();
        self.failures()
            .any(|(id, _)| manifest.stage_of(id).products.kind.starts_with("load_"))
    }

    /// The instances that ran again and gave other bytes than were stored, with the names of those files.
    pub fn differences(&self) -> impl Iterator<Item = (InstanceId, &[String])> {
        self.outcomes().filter_map(|(id, outcome)| match outcome {
            Outcome::Ran { differing, .. } if !differing.is_empty() => Some((id, &differing[..])),
            _ => None,
        })
    }

    /// The instances that were left out, since the filters cover only part of what they pool.
    pub fn incomplete_groups(&self) -> usize {
        self.selection.incomplete_groups
    }

    /// What qualifies the results that were asked for, whether they were cached or not.
    pub fn remarks(&self) -> Vec<Remark> {
        self.remarks_where(|_, _| true)
    }

    /// The same, of only some instances and texts.
    pub fn remarks_where(&self, is_wanted: impl Fn(InstanceId, &str) -> bool) -> Vec<Remark> {
        let mut texts = Vec::new();
        for id in self.study.plan.ids().filter(|&id| self.selection.wants(id)) {
            if let Some(artifact) = &self.artifacts[id.0] {
                let wanted = artifact.remarks.iter().filter(|text| is_wanted(id, text));
                texts.push((id, wanted.cloned().collect()));
            }
        }
        background::merge(self.study.manifest(), texts.into_iter())
    }

    /// The targets' main tables: those whose kind names columns to print.
    pub fn headlines(&self) -> Vec<Sweep<'a>> {
        let is_target = |row: &Row| self.selection.is_target(row.instance);
        let mut sweeps = Vec::new();
        for stage in &self.study.manifest().stages {
            for (file, output) in stage.products.tables() {
                if !stage.is_concat && !output.headline.is_empty() {
                    let artifacts = self.artifacts.clone();
                    sweeps.push(Sweep::new(
                        self.study, stage, file, output, artifacts, is_target,
                    ));
                }
            }
        }
        sweeps
    }

    /// The targets' HTML pages in the view, by stage. Where a stage has several instances, its folder stands for them.
    pub fn pages(&self) -> Vec<(&'a str, PathBuf)> {
        let is_made =
            |id: InstanceId| self.selection.is_target(id) && self.artifacts[id.0].is_some();
        let mut pages = Vec::new();
        for stage in &self.study.manifest().stages {
            let mut files = stage.products.files();
            if let Some((page, _)) = files.find(|(name, _)| name.ends_with(".html"))
                && stage.instances().any(is_made)
            {
                let mut path = self.view.join(&stage.name);
                if stage.axes.is_empty() {
                    path.push(page);
                }
                pages.push((stage.name.as_str(), path));
            }
        }
        pages
    }
}
