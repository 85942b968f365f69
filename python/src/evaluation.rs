//! What `evaluate` needs besides a study.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pyo3::prelude::*;
use serde_json::{Value, json};
use trustbell::cli::{answer_table, write_answer};
use trustbell::digest::Digest;
use trustbell::study::{self, EvaluationFile, Options, Parameters, Question, check_policy_count};

use crate::errors::raise;
use crate::study::{KINDS, Loaded};
use crate::worker::wait_for;

/// A [`Question`] whose parameters are JSON, and whose paths start from the working folder.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Asked {
    manifest: Option<PathBuf>,
    logs: String,
    policies: Vec<(String, String)>,
    gamma: f64,
    horizon: String,
    effort: String,
}

impl Asked {
    pub fn write(self, options: &Options) -> Result<(Loaded, EvaluationFile)> {
        check_policy_count(self.policies.len())?;
        let logs: Parameters = serde_json::from_str(&self.logs)?;
        let logs_path = Path::new(logs["path"].as_str().unwrap_or_default());
        let mut file = EvaluationFile::choose(self.manifest.as_deref(), logs_path)?;
        let mut policies = Vec::new();
        for (name, parameters) in self.policies {
            policies.push((name, spelled(serde_json::from_str(&parameters)?, &file)?));
        }
        let question = Question {
            logs: spelled(logs, &file)?,
            policies,
            gamma: self.gamma,
            horizon: serde_json::from_str(&self.horizon)?,
            effort: self.effort,
        };
        // The study must outlive a change of the working folder.
        file.path = std::path::absolute(&file.path)?;
        Ok((file.write(&question, options, &KINDS)?, file))
    }
}

fn spelled(mut parameters: Parameters, file: &EvaluationFile) -> Result<Parameters> {
    for (name, value) in &mut parameters {
        let is_source = KINDS
            .iter()
            .any(|kind| kind.signature.sources.contains(&name.as_str()));
        if is_source && let Value::String(path) = value {
            *value = file.spell(Path::new(path))?;
        }
    }
    Ok(parameters)
}

pub fn answer(study: &Loaded, stage: &str) -> Result<(String, String)> {
    let answer = study.answer(stage)?;
    let mut text = String::new();
    write_answer(&answer, &mut text)?;
    let mut shown = json!(answer_table(&answer));
    shown["text"] = text.into();
    Ok((serde_json::to_string(&answer)?, shown.to_string()))
}

/// The names of a kind's parameters.
#[pyfunction]
pub fn parameters_of(kind: &str) -> Vec<String> {
    let kinds = KINDS.iter().filter(|it| it.signature.name == kind);
    let properties = kinds.filter_map(|it| it.schema["properties"].as_object());
    properties.flat_map(|it| it.keys().cloned()).collect()
}

/// The names that the program gives to policies' files.
#[pyfunction]
pub fn policy_names(paths: Vec<PathBuf>) -> PyResult<Vec<String>> {
    study::policy_names(&paths).map_err(raise)
}

/// Of the content of some files, one after another.
#[pyfunction]
pub fn digest(py: Python, paths: Vec<PathBuf>) -> PyResult<String> {
    wait_for(py, || {
        let mut hasher = blake3::Hasher::new();
        for path in paths {
            hasher.update_reader(fs_err::File::open(path)?)?;
        }
        Ok(Digest::from(hasher.finalize()).short())
    })
}
