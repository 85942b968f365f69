//! What a run would do, stage by stage.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::loaded::{Study, Targets};
use crate::engine::slurm::{self, Queued};
use crate::engine::{Forecast, Prospect, forecast};
use crate::parallel::on_all_cores;

/// Counts of instances.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Outlook {
    pub cached: usize,
    pub will_run: usize,
    /// They run only if an input that is made again comes out differently.
    pub may_run: usize,
    /// On one core, if all that may run does.
    pub seconds: f64,
    /// Those of the longest job.
    #[serde(skip)]
    pub longest: f64,
    /// Whether some of the time is backed by no past run.
    #[serde(skip)]
    pub is_guess: bool,
}

pub struct StageStatus {
    pub name: String,
    pub outlook: Outlook,
    /// Why instances are not cached, and how many each reason holds for.
    pub reasons: BTreeMap<String, usize>,
}

pub struct Status {
    pub total: Outlook,
    pub stages: Vec<StageStatus>,
    /// By any process, on any machine.
    pub is_being_run: bool,
    /// The study's jobs on a cluster, or why that could not be asked.
    pub queued: Result<Queued>,
}

impl Outlook {
    fn of(forecasts: &[Forecast]) -> Self {
        let mut outlook = Self::default();
        for forecast in forecasts {
            match forecast.prospect {
                Prospect::Cached => outlook.cached += 1,
                Prospect::WillRun => outlook.will_run += 1,
                Prospect::MayRun => outlook.may_run += 1,
            }
            outlook.seconds += forecast.seconds;
            outlook.longest = outlook.longest.max(forecast.seconds);
            outlook.is_guess |= !forecast.is_measured;
        }
        outlook
    }

    pub fn pending(&self) -> usize {
        self.will_run + self.may_run
    }
}

impl Study<'_> {
    /// It writes no result.
    pub fn status(&self, targets: &Targets) -> Result<Status> {
        let manifest = self.manifest();
        let selection = self.select(targets)?;
        let forecasts = on_all_cores(|| forecast(&self.plan, &selection, &self.store, &self.id))?;
        let stage_of = |forecast: &Forecast| manifest.instances[forecast.id.0].stage;
        let mut stages = Vec::new();
        for of_stage in forecasts.chunk_by(|a, b| stage_of(a) == stage_of(b)) {
            let mut reasons = BTreeMap::new();
            for reason in of_stage.iter().flat_map(|forecast| &forecast.reasons) {
                *reasons.entry(reason.clone()).or_default() += 1;
            }
            stages.push(StageStatus {
                name: manifest.stage_of(of_stage[0].id).name.clone(),
                outlook: Outlook::of(of_stage),
                reasons,
            });
        }
        Ok(Status {
            total: Outlook::of(&forecasts),
            stages,
            is_being_run: self.store.is_being_run(&self.id)?,
            queued: slurm::queued(&self.store, &self.id),
        })
    }
}
