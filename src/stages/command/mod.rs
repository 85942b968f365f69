//! The `command` stage.

mod outputs;
mod process;
mod template;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{
    ALGORITHM, GAMMA, HAS_NEXT_ACTION, HAS_TARGET, POLICY, PREDICTS, SOURCE, Target,
};
use super::inputs::{
    ESTIMATOR_FILE, POLICY_FILE, TRANSITIONS_FILE, inference_code, metadata, same_target,
    same_world, source,
};
use super::loading::read_policy;
use super::parameters::{BelowOne, OneOrMany, Plain, Word, paper};
use super::provenance::{PROVENANCE_FILE, Provenance};
use crate::domain::actions_at;
use crate::facts::Known;
use crate::formats::transitions;
use crate::kind::{
    ANY, Cost, Facts, Input, Inputs, Job, Kind, Output, Place, Products, Refusal, Role, Signature,
};
use crate::spelling::suggest;
use outputs::Sort;

const LOG_FILE: &str = "log.txt";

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
    /// Variables to add to its environment.
    #[serde(default)]
    environment: BTreeMap<String, Word>,
    /// The files that it writes in `{out}`, each with its type: `estimator`, `predictions`, `policy`, `table` or `file`.
    outputs: BTreeMap<String, Sort>,
    /// The discount of what it learns. By default, that of its inputs, or else 0.99.
    #[serde(default)]
    gamma: Option<BelowOne>,
    /// Which input the predictions are for, where several are datasets. The others count as trained on.
    #[serde(default)]
    predicts: Option<String>,
}

fn name(input: &Input) -> &str {
    input.role.trim_start_matches("inputs.")
}

fn making<'a>(inputs: &'a Inputs, result: &str) -> Vec<&'a Input> {
    inputs
        .0
        .iter()
        .filter(|input| input.products.makes == result)
        .collect()
}

impl Command {
    /// The output that other kinds can take, if any.
    fn result(&self) -> Option<Sort> {
        self.outputs
            .values()
            .copied()
            .find(|sort| sort.file().is_some())
    }

    /// The dataset whose rows are predicted.
    fn predicted<'a>(&self, inputs: &'a Inputs) -> Result<Option<&'a Input>, Refusal> {
        let datasets = making(inputs, "dataset");
        let names = || suggest("", datasets.iter().map(|input| name(input)));
        match (
            self.result() == Some(Sort::Predictions),
            &self.predicts,
            &datasets[..],
        ) {
            (false, None, _) => Ok(None),
            (false, Some(_), _) => Err(Refusal::new(
                "predicts",
                "no output is of the type `predictions`",
                "",
            )),
            (true, None, [only]) => Ok(Some(only)),
            (true, None, []) => Err(Refusal::new(
                "outputs",
                "predictions are for the rows of a dataset",
                "add one to `inputs`",
            )),
            (true, None, _) => Err(Refusal::new(
                "inputs",
                "several inputs are datasets",
                format!("add `predicts`, and {}", names()),
            )),
            (true, Some(wanted), _) => {
                let found = datasets.iter().find(|input| name(input) == wanted);
                found.map(|input| Some(*input)).ok_or_else(|| {
                    Refusal::new(
                        "predicts",
                        format!("no dataset is named `{wanted}`"),
                        names(),
                    )
                })
            }
        }
    }

    /// The inputs that may have been learned from.
    fn teachers<'a>(&self, inputs: &'a Inputs) -> Result<impl Iterator<Item = &'a Input>, Refusal> {
        let predicted = self.predicted(inputs)?.map(name);
        Ok(inputs
            .0
            .iter()
            .filter(move |input| Some(name(input)) != predicted))
    }

    /// Copies an input's files, so that the program cannot harm the store.
    fn hand_over(job: &Job, input: &Input, folder: &Path) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        for (file, _) in input.products.files().filter(|(_, passed_on)| *passed_on) {
            let (from, to) = (job.path(&input.artifact, file)?, folder.join(file));
            match (
                input.products.makes.as_str(),
                &making(job.inputs, "policy")[..],
            ) {
                ("dataset", [policy]) if file == TRANSITIONS_FILE => {
                    let policy = read_policy(job, &policy.artifact)?;
                    let next_obs = transitions::read_logs(&from)?.next_obs;
                    let next_actions = actions_at(&*policy, &next_obs, next_obs.cols())?;
                    let mut done = 0;
                    let layout = transitions::Layout {
                        has_next_action: true,
                        ..transitions::Layout::of_file(&from)?
                    };
                    let mut writer = transitions::Writer::new(
                        &layout,
                        &metadata(&input.artifact.facts),
                        fs_err::File::create(to)?,
                    )?;
                    transitions::read(&from, |mut row| {
                        job.host.progress(0, 1)?;
                        row.next_action = next_actions.row(done).to_vec();
                        done += 1;
                        writer.push(row)
                    })?;
                    writer.finish(transitions::is_broken(&from)?)?;
                }
                _ => drop(fs_err::copy(from, to)?),
            }
        }
        Ok(())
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
        if let Some(bad) = self
            .environment
            .keys()
            .find(|name| name.is_empty() || name.contains(['=', '\0']))
        {
            return Err(Refusal::new(
                "environment",
                format!("`{bad}` cannot name a variable"),
                "",
            ));
        }
        // The program runs among copies, so a script that is named by its full path would escape the key.
        let is_script = |path: &Path| {
            path.extension()
                .is_some_and(|it| ["py", "sh", "R", "jl"].iter().any(|known| it == *known))
        };
        if let Some(script) = self
            .run
            .iter()
            .map(|word| Path::new(&word.0))
            .find(|it| it.is_absolute() && is_script(it))
        {
            return Err(Refusal::new(
                "run",
                format!("an edit of {} would go unnoticed", script.display()),
                "list it in `files`",
            ));
        }
        Ok(())
    }

    fn products(&self) -> Products {
        let (result, mut products) = (self.result(), Products::of(&Self::SIGNATURE));
        let written = [
            result.and_then(Sort::file),
            Some(PROVENANCE_FILE),
            Some(LOG_FILE),
        ];
        products
            .outputs
            .retain(|output| written.contains(&Some(output.name)));
        let named = self
            .outputs
            .iter()
            .filter(|(_, sort)| sort.file().is_none())
            .map(|(name, _)| name.clone());
        Products {
            makes: result.map_or("files", Sort::makes).into(),
            named: named.collect(),
            ..products
        }
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        template::fill(&self.run, inputs, Path::new(""))?;
        let policies = making(inputs, "policy");
        let is_estimator = self
            .result()
            .is_some_and(|sort| sort.makes() == "estimator");
        // A program that only makes files may compare whatever it likes.
        let mut known = same_world(inputs)
            .or_else(|refusal| self.result().map_or(Ok(Facts::new()), |_| Err(refusal)))?;
        if self.result() == Some(Sort::Policy) {
            let help = "add a policy or a dataset of the same task to `inputs`";
            return if known.is_empty() {
                Err(Refusal::new(
                    "outputs",
                    "nothing says what this policy acts in",
                    help,
                ))
            } else {
                Ok(known)
            };
        }
        let artifacts = || inputs.0.iter().map(|input| &input.artifact);
        let has_column = inputs
            .0
            .iter()
            .find(|input| input.artifact.fact(HAS_NEXT_ACTION) == Some(true));
        let target = match &policies[..] {
            [policy] => Some(Target::Policy(policy.artifact.id)),
            [] => artifacts()
                .find_map(|it| it.fact(POLICY))
                .or(has_column.map(|_| Target::NextAction)),
            _ => None,
        };
        let given_gamma = self.gamma.as_ref().map(|gamma| gamma.0);
        let gamma = given_gamma.or(artifacts().find_map(|it| it.fact(GAMMA)));
        known.set(POLICY, target);
        known.set(GAMMA, gamma);
        if is_estimator {
            if let Some(input) =
                has_column.filter(|_| policies.is_empty() && target != Some(Target::NextAction))
            {
                let message = "this dataset's `next_action` is as it was logged, and not that of the other inputs' policy";
                return Err(Refusal::new(
                    &*input.role,
                    message,
                    "add that policy to `inputs`",
                ));
            }
            let help = "put one policy among `inputs`, or a dataset with `next_action`";
            let target = target.ok_or_else(|| {
                Refusal::new("outputs", "nothing says whose values these are", help)
            })?;
            let gamma = gamma.unwrap_or(paper::gamma().0);
            for input in inputs
                .0
                .iter()
                .filter(|input| input.artifact.fact(POLICY).is_some())
            {
                same_target(&input.role, &input.artifact, target, gamma)?;
            }
            known.set(GAMMA, gamma);
            known.set(ALGORITHM, "command".to_owned());
            known.set(HAS_TARGET, false);
        }
        let origin = |input: &Input| match input.products.makes.as_str() {
            "dataset" => Some(source(&input.artifact)),
            _ => input.artifact.fact(SOURCE),
        };
        known.set(SOURCE, self.teachers(inputs)?.find_map(origin));
        known.set(
            PREDICTS,
            self.predicted(inputs)?.map(|input| input.artifact.id),
        );
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("command", 1.to_string()), inference_code()]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let data = inputs
            .0
            .iter()
            .flat_map(|input| input.artifact.files.values())
            .map(|file| file.size)
            .sum::<u64>();
        Cost {
            seconds: 600.0,
            memory: (1 << 30) + 4 * data,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let scratch = std::path::absolute(job.host.scratch()?)?;
        let (folder, out) = (
            std::path::absolute(job.host.source("files")?)?,
            scratch.join(template::OUT),
        );
        fs_err::create_dir_all(&folder).and_then(|()| fs_err::create_dir_all(&out))?;
        for input in &job.inputs.0 {
            Self::hand_over(
                job,
                input,
                &scratch.join(template::INPUTS).join(name(input)),
            )?;
        }
        fs_err::write(
            scratch.join(template::PARAMS),
            serde_json::to_vec_pretty(&self.params)?,
        )?;
        let (arguments, log) = (
            template::fill(&self.run, job.inputs, &scratch)?,
            scratch.join(LOG_FILE),
        );
        let ended = process::run(&arguments, &self.environment, &folder, &log, job.host);
        let (text, predicted) = (process::read_log(&log)?, self.predicted(job.inputs)?);
        job.host
            .log(&format!("What the program printed:\n{text}\n"));
        ended.map_err(|error| process::with_last_line(error, &text))?;

        let mut provenance = Provenance::default();
        for input in self.teachers(job.inputs)? {
            provenance.add(Provenance::of(job, &input.artifact)?);
        }
        for (file, sort) in &self.outputs {
            let stored = outputs::store(job, *sort, file, &out.join(file), predicted);
            stored.with_context(|| format!("cannot use the program's output {file}"))?;
        }
        job.write(PROVENANCE_FILE, &serde_json::to_vec(&provenance)?)?;
        job.write(LOG_FILE, text.as_bytes())
    }
}
