//! The `task` stage, and how other kinds choose between it and `env`.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::facts::{ACTION_LABELS, ARE_CATEGORIES_GIVEN, ENV, OBS_COLUMNS, RANDOM_DYNAMICS};
use super::inputs::{env_code, world};
use super::parameters::{Count, Fraction, OneOrMany, Word};
use crate::digest::Digest;
use crate::domain::{ActionLabels, ObsColumns, PolicyWeights};
use crate::facts::Known;
use crate::formats::tensors::TensorFile;
use crate::kind::{Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::sim::{CompiledTask, Declaration, DeclarationError, Task, compile_file, from_compiled};

const TASK_FILE: &str = "task.safetensors";
/// The model in MuJoCo's binary form. A policy for the task holds it too, and so brings its simulator along.
const MODEL_TENSOR: &str = "task.model";

pub const OWN_TASK: Role = Role {
    optional: true,
    ..Role::new("task", "task", "A task of your own, in place of `env`.")
};

/// Declares a task on an MJCF model of your own.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OwnTask {
    /// The MJCF file. Every actuator needs a `ctrlrange`.
    path: PathBuf,
    /// Formulas whose values, joined, are the observation.
    observation: OneOrMany<Word>,
    /// A formula for the reward of a step.
    reward: Word,
    /// A formula that is true when nothing follows a step.
    #[serde(default)]
    terminal: Option<Word>,
    /// Physics steps per action.
    #[serde(default = "one")]
    frame_skip: Count,
    /// Steps after which an episode is cut.
    #[serde(default = "time_limit")]
    time_limit: Count,
    /// An episode starts from the model's pose, with each position and velocity moved uniformly by up to this.
    #[serde(default = "reset_noise")]
    reset_noise: Fraction,
    /// Makes the dynamics random: each action reaches the physics with Gaussian noise of this share of its bound.
    #[serde(default)]
    action_noise: Option<Fraction>,
    /// The same from any working directory, which `path` is not.
    #[serde(default, skip_serializing)]
    #[schemars(skip)]
    path_as_written: PathBuf,
    /// Puts whatever the file includes, meshes too, into the key.
    #[serde(skip_deserializing)]
    #[schemars(skip)]
    compiled_model: String,
    #[serde(skip)]
    widths: (usize, usize),
}

fn one() -> Count {
    Count(1)
}

fn time_limit() -> Count {
    Count(1000)
}

fn reset_noise() -> Fraction {
    Fraction(0.01)
}

impl OwnTask {
    fn compile(&self) -> Result<Vec<u8>> {
        let is_at_home = self.path_as_written.starts_with("~");
        let name = if is_at_home {
            &self.path
        } else {
            &self.path_as_written
        };
        compile_file(&self.path, name.parent().unwrap_or(Path::new("")))
    }

    fn refuse_model(&self, cause: anyhow::Error) -> Refusal {
        let message = format!("cannot use {} as a model: {cause:#}", self.path.display());
        Refusal::new("path", message, "")
    }

    fn refuse_declaration(&self, DeclarationError { key, cause }: DeclarationError) -> Refusal {
        match key {
            "path" => self.refuse_model(cause),
            _ => Refusal::new(
                key,
                format!("{cause:#}"),
                "docs/tasks.md describes formulas",
            ),
        }
    }

    fn declaration(&self) -> Declaration {
        Declaration {
            observation: self
                .observation
                .all()
                .iter()
                .map(|formula| formula.0.clone())
                .collect(),
            reward: self.reward.0.clone(),
            terminal: self.terminal.as_ref().map(|formula| formula.0.clone()),
            frame_skip: self.frame_skip.0,
            time_limit: self.time_limit.0,
            reset_noise: self.reset_noise.0,
            action_noise: self.action_noise.as_ref().map(|noise| noise.0),
        }
    }
}

impl Kind for OwnTask {
    const SIGNATURE: Signature = Signature {
        name: "task",
        roles: &[],
        sources: &["path"],
        makes: "task",
        outputs: &[Output::file(TASK_FILE)],
    };
    const READS_IN_PLACE: bool = true;

    fn settle(&mut self) -> Result<(), Refusal> {
        self.action_noise.take_if(|noise| noise.0 == 0.0);
        let compiled = self.compile().map_err(|cause| self.refuse_model(cause))?;
        let mujoco = from_compiled(&compiled).map_err(|cause| self.refuse_model(cause))?;
        let task = self.declaration().compile("", mujoco);
        self.widths = task.map_err(|error| self.refuse_declaration(error))?.widths;
        self.compiled_model = Digest::of(&compiled).to_string();
        Ok(())
    }

    fn describe(&self, _: &Inputs) -> Result<Facts, Refusal> {
        let mut known = world(None, self.widths);
        known.set(RANDOM_DYNAMICS, self.action_noise.is_some().then_some(true));
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![env_code("")]
    }

    fn run(&self, job: &Job) -> Result<()> {
        let compiled = self.compile()?;
        let is_unchanged = Digest::of(&compiled).to_string() == self.compiled_model;
        ensure!(
            is_unchanged,
            "{} changed after this run started: run again",
            self.path.display()
        );
        let mut file = TensorFile::default();
        file.put_list(MODEL_TENSOR, &compiled);
        file.set_field("task", serde_json::to_string(&self.declaration())?);
        job.write(TASK_FILE, &file.to_bytes())
    }
}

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

fn set_discrete(known: &mut Facts, labels: ActionLabels, columns: ObsColumns) {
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
    let declaration: Declaration = serde_json::from_str(&file.field::<String>("task")?)?;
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
        file.put_bounds(&task.space.bounds);
    }
    Ok(())
}
