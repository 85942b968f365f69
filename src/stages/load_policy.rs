//! The `load_policy` stage.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{POLICY_FILE, facts};
use crate::formats::tensors::TensorFile;
use crate::kind::{Facts, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::nn::PolicyWeights;
use crate::sim::Task;

/// Brings a policy file into the study.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoadPolicy {
    /// A policy in trustbell's safetensors format.
    path: PathBuf,
}

impl Kind for LoadPolicy {
    const SIGNATURE: Signature = Signature {
        name: "load_policy",
        roles: &[],
        sources: &["path"],
        makes: "policy",
        outputs: &[Output::file(POLICY_FILE)],
    };

    fn describe(&self, _: &Inputs) -> Result<Facts, Refusal> {
        let (task, _) = read(&self.path).map_err(|error| {
            let message = format!("cannot use {} as a policy: {error:#}", self.path.display());
            Refusal::new("path", message, "docs/files.md describes the policy format")
        })?;
        Ok(facts([("env", &task)]))
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("load_policy", 1.to_string())]
    }

    fn run(&self, job: &Job) -> Result<()> {
        // Written afresh, so that the same policy saved another way reruns nothing downstream.
        let (task, policy) = read(&job.host.source("path")?)?;
        job.write(POLICY_FILE, &TensorFile::from_policy(&task.to_string(), &policy).to_bytes())
    }
}

fn read(path: &Path) -> Result<(Task, PolicyWeights)> {
    const LARGEST_FILE: u64 = 1 << 30;
    ensure!(fs_err::metadata(path)?.len() <= LARGEST_FILE, "it is larger than 1 GiB");
    let file = TensorFile::read(path)?;
    let (policy, task) = (file.policy()?, Task::named(&file.field::<String>("env")?)?);
    let ((inputs, outputs), (obs, action)) = ((policy.weights.inputs(), policy.weights.outputs()), task.widths());
    ensure!(
        (inputs, outputs) == (obs, action),
        "it maps {inputs} inputs to {outputs} outputs, but {task} has {obs} observations and {action} actions"
    );
    Ok((task, policy))
}
