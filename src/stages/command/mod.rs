//! The `command` stage.

mod environment;
mod inputs;
mod outputs;
mod process;
mod template;
mod watchdog;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{ESTIMATOR_FILE, POLICY_FILE, inference_code};
use super::parameters::{BelowOne, OneOrMany, Plain, Word};
use super::provenance::{PROVENANCE_FILE, Provenance};
use crate::kind::{
    ANY, Cost, Facts, Inputs, Job, Kind, Output, Place, Products, Refusal, Role, Signature,
};
use inputs::ProgramInputs;
use outputs::{LOG_FILE, Sort};

const SCRIPT_ENDINGS: [&str; 4] = ["py", "sh", "R", "jl"];

/// Runs any program as a cached stage.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Command {
    /// The program and its arguments. `{NAME}` is an input's file, `{out}` the folder to write in, and `{params}` a JSON file.
    #[schemars(length(min = 1))]
    run: Vec<Word>,
    /// The files and folders that the program reads, such as its script. It runs in a folder that holds copies of them.
    #[serde(default)]
    files: Vec<PathBuf>,
    /// Values for the program to find in `{params}`.
    #[serde(default)]
    params: BTreeMap<String, OneOrMany<Plain>>,
    /// Variables to set for it.
    #[serde(default)]
    environment: BTreeMap<String, Word>,
    /// Variables that it takes from your environment, such as `WANDB_*`. Their values are not in the key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inherit: Vec<String>,
    /// The files that it writes in `{out}`, each with its type: `estimator`, `predictions`, `policy`, `table` or `file`.
    outputs: BTreeMap<String, Sort>,
    /// The discount of what it learns. By default, that of its inputs, or else 0.99.
    #[serde(default)]
    gamma: Option<BelowOne>,
    /// Which input the predictions are for, where several are datasets. The others count as trained on.
    #[serde(default)]
    predicts: Option<String>,
}

impl Command {
    /// The output that other kinds can take, if any.
    fn result(&self) -> Option<Sort> {
        let mut sorts = self.outputs.values().copied();
        sorts.find(|sort| sort.file().is_some())
    }

    /// The program runs among copies, but a script that is found by its full path or on the PATH is the original.
    fn refuse_scripts_outside_the_key(&self) -> Result<(), Refusal> {
        for (position, Word(argument)) in self.run.iter().enumerate() {
            let path = Path::new(argument);
            let ending = path.extension().unwrap_or_default();
            if SCRIPT_ENDINGS.iter().all(|known| ending != *known) {
                continue;
            }
            let help = if path.is_absolute() {
                "list it in `files`".into()
            } else if position == 0 && !argument.contains('/') {
                format!("list it in `files`, and call it as `./{argument}`")
            } else {
                continue;
            };
            let message = format!("an edit of {argument} would go unnoticed");
            return Err(Refusal::new("run", message, help));
        }
        Ok(())
    }

    fn program_inputs<'a>(&self, inputs: &'a Inputs) -> Result<ProgramInputs<'a>, Refusal> {
        ProgramInputs::new(inputs, self.result(), self.predicts.as_deref())
    }

    /// Runs the program among copies of its files, and returns what it printed.
    fn run_program(&self, job: &Job, scratch: &Path) -> Result<String> {
        let folder = std::path::absolute(job.host.source("files")?)?;
        fs_err::create_dir_all(&folder)?;
        let arguments = template::fill(&self.run, job.inputs, scratch)?;
        let outer = job.host.environment();
        let given = environment::for_program(outer, &self.inherit, &self.environment);
        let log_path = scratch.join(LOG_FILE);
        let ended = process::run(&arguments, &given, &folder, &log_path, job.host);

        let log = process::read_log(&log_path)?;
        job.host.log(&format!("What the program printed:\n{log}\n"));
        if let Err(error) = ended {
            let hint = environment::hint(outer, &given, process::last_lines(&log));
            return Err(process::explain(error, &log, hint));
        }
        Ok(log)
    }
}

impl Kind for Command {
    const SIGNATURE: Signature = Signature {
        name: "command",
        roles: &[Role {
            optional: true,
            place: Place::Map,
            ..Role::new("inputs", ANY, "Stages by name, for `{NAME}` in `run`.")
        }],
        sources: &["files"],
        makes: ANY,
        outputs: &[
            Output::file(ESTIMATOR_FILE),
            outputs::PREDICTIONS,
            Output::file(POLICY_FILE),
            Output::file(PROVENANCE_FILE),
            Output {
                passed_on: false,
                ..Output::file(LOG_FILE)
            },
        ],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        outputs::check(&self.outputs)?;
        environment::check_names("environment", self.environment.keys())?;
        environment::check_names("inherit", &self.inherit)?;
        self.inherit.sort();
        self.inherit.dedup();
        self.refuse_scripts_outside_the_key()
    }

    fn products(&self) -> Products {
        let result = self.result();
        let mut products = Products::of(&Self::SIGNATURE);
        products.makes = result.map_or("files", Sort::makes).into();
        products.outputs.retain(|output| {
            let is_result = result.and_then(Sort::file) == Some(output.name);
            is_result || [PROVENANCE_FILE, LOG_FILE].contains(&output.name)
        });
        for (name, sort) in &self.outputs {
            if sort.file().is_none() {
                products.named.push(name.clone());
            }
        }
        products
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        template::fill(&self.run, inputs, Path::new(""))?;
        let gamma = self.gamma.as_ref().map(|gamma| gamma.0);
        self.program_inputs(inputs)?.facts(self.result(), gamma)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("command", 1.to_string()), inference_code()]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let files = inputs.0.iter().flat_map(|it| it.artifact.files.values());
        let data: u64 = files.map(|file| file.size).sum();
        Cost {
            seconds: 600.0,
            memory: (1 << 30) + 4 * data,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let scratch = std::path::absolute(job.host.scratch()?)?;
        let out = scratch.join(template::OUT);
        fs_err::create_dir_all(&out)?;
        let inputs = self.program_inputs(job.inputs)?;
        inputs.hand_over(job, &scratch.join(template::INPUTS))?;
        let params = serde_json::to_vec_pretty(&self.params)?;
        fs_err::write(scratch.join(template::PARAMS), params)?;

        let log = self.run_program(job, &scratch)?;

        for (file, sort) in &self.outputs {
            outputs::store(job, *sort, file, &out.join(file), inputs.predicted)
                .with_context(|| format!("cannot use the program's output {file}"))?;
        }
        let mut provenance = Provenance::default();
        for input in inputs.trained_on() {
            provenance.add(Provenance::of(job, &input.artifact)?);
        }
        job.write(PROVENANCE_FILE, &serde_json::to_vec(&provenance)?)?;
        job.write(LOG_FILE, log.as_bytes())
    }
}
