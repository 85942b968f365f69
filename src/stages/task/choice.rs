//! How other kinds choose between `env` and `task`, and how a policy brings its task along.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::domain::{ActionLabels, ObsColumns, PolicyWeights};
use crate::facts::Known;
use crate::formats::tensors::TensorFile;
use crate::kind::{Facts, Inputs, Job, Refusal, Role};
use crate::sim::tabular::TabularTask;
use crate::sim::{CompiledTask, Declaration, Task, from_compiled};
use crate::stages::facts::{ACTION_LABELS, ARE_CATEGORIES_GIVEN, ENV, OBS_COLUMNS};
use crate::stages::inputs::world;

pub(super) const TASK_FILE: &str = "task.safetensors";
/// The model in MuJoCo's binary form, or a tabular MDP. A policy for the task holds it too, and so
/// brings its simulator along.
pub(super) const MODEL_TENSOR: &str = "task.model";
/// What the field `task` holds in place of a declaration's formulas.
pub(super) const TABULAR: &str = "tabular";

pub const OWN_TASK: Role = Role {
    optional: true,
    ..Role::new("task", "task", "A task of your own, in place of `env`.")
};

/// One of Gymnasium's tasks.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskName(pub String);

impl JsonSchema for TaskName {
    fn schema_name() -> Cow<'static, str> {
        "TaskName".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Task::all().map(|task| task.to_string()).collect::<Vec<_>>()})
    }
}

pub fn is_declared(env: &str) -> bool {
    env.starts_with("declared-")
}

pub(super) fn set_discrete(known: &mut Facts, labels: ActionLabels, columns: ObsColumns) {
    known.set(ACTION_LABELS, labels);
    known.set(OBS_COLUMNS, columns);
    known.set(ARE_CATEGORIES_GIVEN, true);
}

/// The `world` of the task that a stage names, in `env` or as its input `task`.
pub fn chosen(env: Option<&str>, inputs: &Inputs) -> Result<Option<Facts>, Refusal> {
    match (env, inputs.optional("task")) {
        (Some(_), Some(_)) => Err(Refusal::new(
            "task",
            "`env` and `task` both name a task",
            "remove one of them",
        )),
        (None, Some(task)) => {
            let mut known = task.facts.clone();
            known.set(ENV, format!("declared-{:.12}", task.id.to_string()));
            Ok(Some(known))
        }
        (Some(env), None) => Ok(Task::named(env).ok().map(|task| {
            let mut known = world(Some(env), task.widths());
            if let Some(labels) = task.action_labels() {
                set_discrete(&mut known, labels, task.obs_columns());
            }
            known
        })),
        (None, None) => Ok(None),
    }
}

/// The task that the job's facts name.
pub fn chosen_model(job: &Job) -> Result<Option<CompiledTask>> {
    let Some(env) = job.facts.fact(ENV) else {
        return Ok(None);
    };
    Ok(Some(match job.inputs.optional("task") {
        Some(task) => model_in(&env, &TensorFile::read(&job.path(task, TASK_FILE)?)?)?,
        None => Task::named(&env)?.compile()?,
    }))
}

/// The declared task in a file of the store.
pub fn model_in(env: &str, file: &TensorFile) -> Result<CompiledTask> {
    let declaration: String = file.field("task")?;
    if declaration == TABULAR {
        let task = TabularTask::from_bytes(&file.values(MODEL_TENSOR)?)?;
        return Ok(CompiledTask::of_tabular(env, Arc::new(task)));
    }
    let declaration: Declaration = serde_json::from_str(&declaration)?;
    declaration
        .compile(env, from_compiled(&file.values(MODEL_TENSOR)?)?)
        .map_err(|error| error.cause)
}

/// A policy for the job's task.
pub fn policy_file(job: &Job, task: &CompiledTask, policy: &PolicyWeights) -> Result<TensorFile> {
    let mut file = TensorFile::from_policy(&task.name, policy);
    add_task(job, task, &mut file)?;
    Ok(file)
}

/// Makes a policy's file one for the job's task.
pub fn add_task(job: &Job, task: &CompiledTask, file: &mut TensorFile) -> Result<()> {
    file.set_field("env", &task.name);
    if let Some(declared) = job.inputs.optional("task") {
        let task_file = TensorFile::read(&job.path(declared, TASK_FILE)?)?;
        file.put_file("", &task_file);
        file.metadata.extend(task_file.metadata);
        if !task.space.is_discrete() {
            file.put_bounds(&task.space.bounds);
        }
    }
    Ok(())
}
