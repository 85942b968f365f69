//! Checks what a program wrote, and stores it in the form that other kinds read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::facts::Known;
use crate::formats::import::dataset::read_columns;
use crate::formats::policies::{SavedBody, SavedPolicy};
use crate::formats::table::{Rows, Table, table};
use crate::formats::tensors::TensorFile;
use crate::kind::{Input, Job, Output, Refusal};
use crate::sim::Task;
use crate::stages::facts::{ACTION_LABELS, ENV};
use crate::stages::inputs::{
    ESTIMATOR_FILE, POLICY_FILE, PREDICTIONS_FILE, SNAPSHOTS_FILE, TRANSITIONS_FILE, widths,
};
use crate::stages::provenance::PROVENANCE_FILE;
use crate::stages::task::is_declared;

pub const LOG_FILE: &str = "log.txt";

const LONGEST_NAME: usize = 100;
const TAKEN_NAMES: [&str; 7] = [
    LOG_FILE,
    PROVENANCE_FILE,
    ESTIMATOR_FILE,
    SNAPSHOTS_FILE,
    PREDICTIONS_FILE,
    POLICY_FILE,
    TRANSITIONS_FILE,
];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    Estimator,
    Predictions,
    Policy,
    Table,
    File,
}

table! {
    pub struct Prediction {
        /// The row of the dataset, from 0.
        row: u64,
        /// Q(s, a).
        q: f64,
        /// Q(s′, π(s′)). It counts as 0 after a terminal, whatever it is.
        next_q: f64,
    }
}

pub const PREDICTIONS: Output = Output::table(PREDICTIONS_FILE, Prediction::COLUMNS);

impl Sort {
    /// The name under which it is stored, unless it keeps its own.
    pub fn file(self) -> Option<&'static str> {
        match self {
            Self::Estimator => Some(ESTIMATOR_FILE),
            Self::Predictions => Some(PREDICTIONS_FILE),
            Self::Policy => Some(POLICY_FILE),
            Self::Table | Self::File => None,
        }
    }

    pub fn makes(self) -> &'static str {
        match self {
            Self::Estimator | Self::Predictions => "estimator",
            Self::Policy => "policy",
            Self::Table | Self::File => "files",
        }
    }
}

pub fn check(outputs: &BTreeMap<String, Sort>) -> Result<(), Refusal> {
    let refuse = |message: String, help: &str| Err(Refusal::new("outputs", message, help));
    if outputs.is_empty() {
        return refuse(
            "this command has no outputs".into(),
            "for example: `outputs: {q.safetensors: estimator}`",
        );
    }
    let results = outputs.values().filter(|sort| sort.file().is_some());
    if results.count() > 1 {
        return refuse(
            "a stage has one result for others to take".into(),
            "give all outputs but one the type `file`",
        );
    }
    let mut names = BTreeSet::new();
    for (name, sort) in outputs {
        if !is_plain(name) || !names.insert(name.to_lowercase()) {
            return refuse(
                format!("`{name}` cannot name an output"),
                "use letters, digits, `.`, `_` and `-`, and no folder",
            );
        }
        if sort.file().is_none() && TAKEN_NAMES.contains(&name.to_lowercase().as_str()) {
            return refuse(
                format!("the name {name} has a meaning of its own"),
                "rename it, or give it its type",
            );
        }
        if *sort == Sort::Table && !name.ends_with(".parquet") {
            return refuse(
                format!("a table is Parquet, and {name} does not end in .parquet"),
                "give it the type `file`",
            );
        }
    }
    Ok(())
}

fn is_plain(name: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    starts_well && name.len() <= LONGEST_NAME && name.chars().all(is_allowed)
}

pub fn store(
    job: &Job,
    sort: Sort,
    name: &str,
    path: &Path,
    predicted: Option<&Input>,
) -> Result<()> {
    ensure!(path.is_file(), "it is not in the folder `{{out}}`");
    match sort {
        Sort::Estimator => {
            let file = estimator(job, &TensorFile::read(path)?)?;
            job.write(ESTIMATOR_FILE, &file.to_bytes())
        }
        Sort::Policy => {
            let file = policy(job, &TensorFile::read(path)?)?;
            job.write(POLICY_FILE, &file.to_bytes())
        }
        Sort::Predictions => {
            let dataset = &predicted.context("there is no dataset")?.artifact;
            let count = Table::open(&job.path(dataset, TRANSITIONS_FILE)?)?.rows();
            let rows = predictions(path, count)?;
            Prediction::write(&rows, job.facts, job.host.create(PREDICTIONS_FILE)?)
        }
        Sort::Table | Sort::File => {
            if sort == Sort::Table {
                Table::open(path)?;
            }
            std::io::copy(&mut fs_err::File::open(path)?, &mut job.host.create(name)?)?;
            Ok(())
        }
    }
}

fn estimator(job: &Job, given: &TensorFile) -> Result<TensorFile> {
    let weights = given.weights("")?;
    let inputs = weights.inputs();
    let outputs = weights.outputs();
    let (obs, action) = widths(job.facts);
    ensure!(
        (inputs, outputs) == (obs + action, 1),
        "it maps {inputs} inputs to {outputs} outputs, and not {obs} + {action} to 1"
    );
    let mut file = TensorFile::default();
    file.metadata = job.facts.clone();
    file.put_weights("", &weights);
    if let Some(target) = given.optional_weights("target.")? {
        ensure!(
            (target.inputs(), target.outputs()) == (inputs, 1),
            "its target network has other widths"
        );
        file.put_weights("target.", &target);
    }
    if let Some(name) = given.names().find(|name| file.shape(name).is_none()) {
        bail!(
            "it has a tensor `{name}`, which is no part of a plain ReLU network: give predictions instead"
        );
    }
    let activation = given.metadata.get("activation");
    ensure!(
        activation.is_none_or(|it| it == "relu"),
        "its activation is not `relu`: give predictions instead"
    );
    if given.metadata.contains_key("gamma") {
        let own: f64 = given.field("gamma")?;
        let stated: f64 = file.field("gamma")?;
        ensure!(
            own == stated,
            "it has a discount of {own}, but the stage's `gamma` is {stated}"
        );
    }
    if given.metadata.contains_key("step") {
        file.set_field("step", given.field::<u64>("step")?);
    }
    Ok(file)
}

fn policy(job: &Job, given: &TensorFile) -> Result<TensorFile> {
    let mut policy = SavedPolicy::from_file(given)?;
    ensure!(
        matches!(policy.body, SavedBody::Perceptron(_)) && !policy.head.samples(),
        "it must be a deterministic perceptron: load any other with `load_policy`"
    );
    let inputs = policy.inputs();
    let outputs = policy.action_width();
    let labels = job.facts.fact(ACTION_LABELS);
    ensure!(
        policy.head.is_discrete() == labels.is_some(),
        "its `output` must be `values` for discrete actions, and `tanh` or `clip` for continuous ones"
    );
    // Its outputs are the columns of the actions that the program was handed.
    policy.labels = policy.labels.or(labels);
    let (obs, action) = widths(job.facts);
    ensure!(
        (inputs, outputs) == (obs, action),
        "it maps {inputs} inputs to {outputs} outputs, and not {obs} to {action}"
    );
    let env = &job.facts.fact(ENV).unwrap_or_default();
    let mut file = policy.to_file();
    file.set_field("env", env);
    if is_declared(env) {
        // A declared task travels inside its policies.
        let sibling = job.inputs.0.iter().find(|input| {
            input.products.makes == "policy" && input.artifact.fact(ENV).as_ref() == Some(env)
        });
        let sibling = sibling.context("add a policy of its task to `inputs`")?;
        let sibling = TensorFile::read(&job.path(&sibling.artifact, POLICY_FILE)?)?;
        file.put_file("task.", &sibling.file("task."));
        file.set_field("task", sibling.field::<String>("task")?);
        if let Some(bounds) = sibling.bounds()? {
            file.put_bounds(&bounds);
        }
    } else if Task::named(env).is_err() {
        file.metadata.remove("env");
        if policy.head.is_discrete() {
            return Ok(file);
        }
        let bounds = given.bounds()?;
        let bounds = bounds.context("without a task, it needs `action_low` and `action_high`")?;
        file.put_bounds(&bounds);
    }
    Ok(file)
}

/// In the order of the dataset, with each of its rows exactly once.
fn predictions(path: &Path, count: usize) -> Result<Vec<Prediction>> {
    let [row, q, next_q] = &read_columns(path, &["row", "q", "next_q"])?[..] else {
        unreachable!("three were asked for")
    };
    ensure!(
        row.len() == q.len() && q.len() == next_q.len(),
        "its columns differ in length"
    );
    let mut by_row = vec![None; count];
    for (index, &number) in row.iter().enumerate() {
        ensure!(
            number.fract() == 0.0 && (0.0..count as f64).contains(&number),
            "it has the row {number}, but the dataset has rows 0 to {}",
            count - 1
        );
        let place = &mut by_row[number as usize];
        ensure!(place.is_none(), "it has the row {number} twice");
        *place = Some(Prediction {
            row: number as u64,
            q: q[index],
            next_q: next_q[index],
        });
    }
    if let Some(missing) = by_row.iter().position(Option::is_none) {
        bail!("it lacks the row {missing} of {count}");
    }
    Ok(by_row.into_iter().flatten().collect())
}
