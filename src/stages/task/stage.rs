//! The `task` stage.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choice::{MODEL_TENSOR, TABULAR, TASK_FILE, set_discrete};
use super::tabular::{self, Built};
use crate::digest::Digest;
use crate::facts::Known;
use crate::formats::import::mdp::{ArrayNames, ColumnNames};
use crate::formats::tensors::TensorFile;
use crate::kind::{Facts, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::sim::{Declaration, DeclarationError, compile_file, from_compiled};
use crate::stages::facts::RANDOM_DYNAMICS;
use crate::stages::inputs::{env_code, tabular_code, world};
use crate::stages::mdp_notation::{ByPair, Chances, Step};
use crate::stages::parameters::{Count, Fraction, OneOrMany, Word};

/// Declares a task of your own: on an MJCF model, or a tabular MDP.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OwnTask {
    /// An MJCF file, in which every actuator has a `ctrlrange`. Or a tabular MDP, as a table or as NPZ arrays.
    #[serde(default)]
    path: Option<PathBuf>,
    /// For an MJCF file: formulas whose values, joined, are the observation.
    #[serde(default)]
    observation: Option<OneOrMany<Word>>,
    /// For an MJCF file: a formula for the reward of a step.
    #[serde(default)]
    reward: Option<Word>,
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
    /// In place of `path`, a tabular MDP: for each state and each of its actions, the `reward` and what comes `next`.
    #[serde(default)]
    mdp: Option<ByPair<Step>>,
    /// For a tabular MDP: the state that episodes begin in, or each state's chance. By default, what its file says.
    #[serde(default)]
    start: Option<Chances>,
    /// For a table: its names for `state`, `action`, `next_state`, `probability`, `reward`, `terminal` and `start`, if they differ.
    #[serde(default)]
    columns: Option<ColumnNames>,
    /// For NPZ arrays: their names for `transitions`, `rewards`, `start` and `terminal`, if they differ.
    #[serde(default)]
    arrays: Option<ArrayNames>,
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
    #[serde(skip)]
    tabular: Option<Built>,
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

/// Refuses the first of these parameters that is given.
fn refuse_given(parameters: &[(&str, bool)], sort: &str) -> Result<(), Refusal> {
    match parameters.iter().find(|(_, is_given)| *is_given) {
        Some(&(name, _)) => Err(Refusal::new(
            name,
            format!("`{name}` means nothing for {sort}"),
            "remove it",
        )),
        None => Ok(()),
    }
}

impl OwnTask {
    fn path(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new(""))
    }

    fn is_mujoco(&self) -> bool {
        let has_formulas = self.observation.is_some() || self.reward.is_some();
        let is_xml = self.path().extension().is_some_and(|it| it == "xml");
        self.path.is_some() && (has_formulas || is_xml)
    }

    fn settle_mujoco(&mut self) -> Result<(), Refusal> {
        let of_tabular = [
            ("mdp", self.mdp.is_some()),
            ("start", self.start.is_some()),
            ("columns", self.columns.is_some()),
            ("arrays", self.arrays.is_some()),
        ];
        refuse_given(&of_tabular, "a task on an MJCF model")?;
        let declaration = self.declaration()?;
        let compiled = self.compile().map_err(|cause| self.refuse_model(cause))?;
        let mujoco = from_compiled(&compiled).map_err(|cause| self.refuse_model(cause))?;
        let task = declaration.compile("", mujoco);
        self.widths = task.map_err(|error| self.refuse_declaration(error))?.widths;
        self.compiled_model = Digest::of(&compiled).to_string();
        Ok(())
    }

    fn build_tabular(&self) -> Result<Built, Refusal> {
        let start = self.start.as_ref();
        let built = match (&self.mdp, &self.path) {
            (Some(mdp), _) => {
                let of_files = [
                    ("path", self.path.is_some()),
                    ("columns", self.columns.is_some()),
                    ("arrays", self.arrays.is_some()),
                ];
                refuse_given(&of_files, "a task whose `mdp` is written out")?;
                tabular::written(mdp, start, self.time_limit.0)
            }
            (None, Some(path)) => {
                let names = (self.columns.as_ref(), self.arrays.as_ref());
                tabular::from_file(path, names, start, self.time_limit.0)
            }
            (None, None) => {
                let help = "add one: docs/tasks.md has examples";
                return Err(Refusal::new("path", "`task` needs `path` or `mdp`", help));
            }
        };
        let of_mujoco = [
            ("observation", self.observation.is_some()),
            ("reward", self.reward.is_some()),
            ("terminal", self.terminal.is_some()),
            ("frame_skip", self.frame_skip != one()),
            ("reset_noise", self.reset_noise != reset_noise()),
            ("action_noise", self.action_noise.is_some()),
        ];
        refuse_given(&of_mujoco, "a tabular task")?;
        built
    }

    fn compile(&self) -> Result<Vec<u8>> {
        let is_at_home = self.path_as_written.starts_with("~");
        let name = if is_at_home {
            self.path()
        } else {
            &self.path_as_written
        };
        compile_file(self.path(), name.parent().unwrap_or(Path::new("")))
    }

    fn refuse_model(&self, cause: anyhow::Error) -> Refusal {
        let message = format!("cannot use {} as a model: {cause:#}", self.path().display());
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

    fn declaration(&self) -> Result<Declaration, Refusal> {
        let missing = |name: &str| {
            let message = format!("a task on an MJCF model needs `{name}`");
            Refusal::new(name, message, "docs/tasks.md describes formulas")
        };
        let observation = self
            .observation
            .as_ref()
            .ok_or_else(|| missing("observation"))?;
        let reward = self.reward.as_ref().ok_or_else(|| missing("reward"))?;
        Ok(Declaration {
            observation: observation.all().iter().map(|it| it.0.clone()).collect(),
            reward: reward.0.clone(),
            terminal: self.terminal.as_ref().map(|formula| formula.0.clone()),
            frame_skip: self.frame_skip.0,
            time_limit: self.time_limit.0,
            reset_noise: self.reset_noise.0,
            action_noise: self.action_noise.as_ref().map(|noise| noise.0),
        })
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
        if self.is_mujoco() {
            return self.settle_mujoco();
        }
        let built = self.build_tabular()?;
        self.widths = (1, built.task.actions.0.len());
        self.compiled_model = Digest::of(&built.task.to_bytes()).to_string();
        self.tabular = Some(built);
        Ok(())
    }

    fn describe(&self, _: &Inputs) -> Result<Facts, Refusal> {
        let mut known = world(None, self.widths);
        let mut is_random = self.action_noise.is_some();
        if let Some(Built { task, .. }) = &self.tabular {
            set_discrete(&mut known, task.actions.clone(), task.obs_columns());
            is_random = task.is_random();
        }
        known.set(RANDOM_DYNAMICS, is_random.then_some(true));
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        match self.tabular {
            Some(_) => vec![tabular_code()],
            None => vec![env_code("")],
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut file = TensorFile::default();
        if let Some(Built { task, remark }) = &self.tabular {
            file.put_list(MODEL_TENSOR, &task.to_bytes());
            file.set_field("task", TABULAR);
            if let Some(remark) = remark {
                job.host.remark(remark.clone());
            }
        } else {
            let compiled = self.compile()?;
            let is_unchanged = Digest::of(&compiled).to_string() == self.compiled_model;
            ensure!(
                is_unchanged,
                "{} changed after this run started: run again",
                self.path().display()
            );
            file.put_list(MODEL_TENSOR, &compiled);
            file.set_field("task", serde_json::to_string(&self.declaration()?)?);
        }
        job.write(TASK_FILE, &file.to_bytes())
    }
}
