//! What `check`, `status` and `run` tell scripts.

use serde_json::{Value, json};

use super::finished::Finished;
use super::loaded::Study;
use super::status::Status;
use crate::engine::slurm::Queued;
use crate::kind::Remark;
use crate::manifest::InstanceId;

impl Study<'_> {
    /// Each stage's kind, instances and axes, with the notices of [`Study::check`].
    pub fn to_json(&self, notices: &[Remark]) -> Value {
        let manifest = self.manifest();
        let mut stages = serde_json::Map::new();
        for stage in &manifest.stages {
            let names: Value = manifest.axes_of(stage).map(|(axis, _)| axis).collect();
            let origins: Value = manifest
                .axes_of(stage)
                .filter_map(|(axis, input)| Some((axis, input?)))
                .collect();
            let entry = json!({
                "kind": stage.kind_name(),
                "instances": stage.rows.len(),
                "axes": names,
                "axes_from": origins,
            });
            stages.insert(stage.name.clone(), entry);
        }
        json!({"instances": manifest.instances.len(), "stages": stages, "notices": notices})
    }
}

impl Status {
    pub fn to_json(&self) -> Value {
        let stages = self.stages.iter().map(|stage| {
            let mut entry = json!(stage.outlook);
            entry["reasons"] = json!(stage.reasons);
            (&stage.name, entry)
        });
        let nothing = Queued::default();
        let queued = self.queued.as_ref().unwrap_or(&nothing);
        let mut object = json!(self.total);
        object["stages"] = stages.collect();
        object["is_being_run"] = self.is_being_run.into();
        object["slurm"] =
            json!({"pending": queued.pending, "running": queued.running, "arrays": queued.arrays});
        object
    }
}

impl Finished<'_> {
    pub fn to_json(&self, notices: &[Remark]) -> Value {
        let manifest = self.study.manifest();
        let instance = |id: InstanceId| json!({"stage": manifest.stage_of(id).name, "labels": manifest.labels_of(id)});
        let stages = manifest
            .stages
            .iter()
            .map(|stage| (&stage.name, json!(self.of_stage(stage))));
        let failures = self.failures().map(|(id, failure)| {
            let mut entry = instance(id);
            entry["error"] = json!(failure.error);
            entry["log"] = json!(failure.log.as_ref().map(|log| log.to_string_lossy()));
            entry
        });
        let differences = self.differences().map(|(id, files)| {
            let mut entry = instance(id);
            entry["files"] = json!(files);
            entry
        });
        let mut object = json!(self.total());
        object["stages"] = stages.collect();
        object["failures"] = failures.collect();
        object["differences"] = differences.collect();
        object["notices"] = json!(notices);
        object["remarks"] = json!(self.remarks());
        object["view"] = self.view.to_string_lossy().into();
        object
    }
}
