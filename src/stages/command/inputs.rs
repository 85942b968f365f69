//! A program's inputs: what they say of its result, and the copies that it gets.

use std::path::Path;

use anyhow::Result;

use super::outputs::Sort;
use super::template::{files, name};
use crate::domain::{Distribution, distribution_at};
use crate::facts::Known;
use crate::formats::transitions;
use crate::kind::{Facts, Input, Inputs, Job, Refusal};
use crate::random::Streams;
use crate::spelling::suggest;
use crate::stages::agreement::same_world;
use crate::stages::facts::{
    ALGORITHM, GAMMA, HAS_NEXT_ACTION, HAS_TARGET, POLICY, PREDICTS, RANDOM_DYNAMICS, SAMPLES,
    SOURCE, Target,
};
use crate::stages::inputs::{TRANSITIONS_FILE, metadata, same_target, source};
use crate::stages::parameters::paper;
use crate::stages::policies::read_policy_for;

pub struct ProgramInputs<'a> {
    all: &'a Inputs,
    policies: Vec<&'a Input>,
    /// The dataset whose rows are predicted.
    pub predicted: Option<&'a Input>,
}

fn making<'a>(inputs: &'a Inputs, result: &str) -> Vec<&'a Input> {
    let inputs = inputs.0.iter();
    inputs.filter(|it| it.products.makes == result).collect()
}

fn predicted_dataset<'a>(inputs: &'a Inputs, predicts: Option<&str>) -> Result<&'a Input, Refusal> {
    let datasets = making(inputs, "dataset");
    let names = || suggest("", datasets.iter().map(|input| name(input)));
    if let Some(wanted) = predicts {
        let found = datasets.iter().copied().find(|input| name(input) == wanted);
        let message = format!("no dataset is named `{wanted}`");
        return found.ok_or_else(|| Refusal::new("predicts", message, names()));
    }
    match datasets[..] {
        [only] => Ok(only),
        [] => {
            let message = "predictions are for the rows of a dataset";
            Err(Refusal::new("outputs", message, "add one to `inputs`"))
        }
        _ => {
            let help = format!("add `predicts`, and {}", names());
            Err(Refusal::new("inputs", "several inputs are datasets", help))
        }
    }
}

impl<'a> ProgramInputs<'a> {
    /// `result` is the sort of the output that other kinds can take.
    pub fn new(
        all: &'a Inputs,
        result: Option<Sort>,
        predicts: Option<&str>,
    ) -> Result<Self, Refusal> {
        let mut predicted = None;
        if result == Some(Sort::Predictions) {
            predicted = Some(predicted_dataset(all, predicts)?);
        } else if predicts.is_some() {
            let message = "no output is of the type `predictions`";
            return Err(Refusal::new(
                "predicts",
                message,
                "remove `predicts`, or give an output that type",
            ));
        }
        Ok(Self {
            all,
            policies: making(all, "policy"),
            predicted,
        })
    }

    /// The inputs that may have been learned from.
    pub fn trained_on(&self) -> impl Iterator<Item = &'a Input> {
        let predicted = self.predicted.map(name);
        let inputs = self.all.0.iter();
        inputs.filter(move |input| Some(name(input)) != predicted)
    }

    /// The facts of the program's result.
    pub fn facts(&self, result: Option<Sort>, given_gamma: Option<f64>) -> Result<Facts, Refusal> {
        let mut facts = match result {
            Some(_) => same_world(self.all)?,
            // A program that only makes files may compare whatever it likes.
            None => same_world(self.all).unwrap_or_default(),
        };
        if result == Some(Sort::Policy) {
            if facts.is_empty() {
                let message = "nothing says what this policy acts in";
                let help = "add a policy or a dataset of the same task to `inputs`";
                return Err(Refusal::new("outputs", message, help));
            }
            let mut inputs = self.all.0.iter();
            let is_random = inputs.find_map(|it| it.artifact.fact(RANDOM_DYNAMICS));
            facts.set(RANDOM_DYNAMICS, is_random);
            return Ok(facts);
        }

        let inherited_gamma = self.all.0.iter().find_map(|it| it.artifact.fact(GAMMA));
        let gamma = given_gamma.or(inherited_gamma);
        facts.set(POLICY, self.target());
        facts.set(GAMMA, gamma);
        facts.set(
            SAMPLES,
            self.all.0.iter().find_map(|it| it.artifact.fact(SAMPLES)),
        );
        if matches!(result, Some(Sort::Estimator | Sort::Predictions)) {
            let gamma = gamma.unwrap_or(paper::gamma().0);
            self.agree_on_target(gamma)?;
            facts.set(GAMMA, gamma);
            facts.set(ALGORITHM, "command".to_owned());
            facts.set(HAS_TARGET, false);
        }
        let source_of = |input: &Input| match input.products.makes.as_str() {
            "dataset" => Some(source(&input.artifact)),
            _ => input.artifact.fact(SOURCE),
        };
        facts.set(SOURCE, self.trained_on().find_map(source_of));
        facts.set(PREDICTS, self.predicted.map(|input| input.artifact.id));
        Ok(facts)
    }

    /// A dataset that came with a `next_action` of its own.
    fn with_next_action(&self) -> Option<&'a Input> {
        let mut inputs = self.all.0.iter();
        inputs.find(|input| input.artifact.fact(HAS_NEXT_ACTION) == Some(true))
    }

    /// Whose values the program learns.
    fn target(&self) -> Option<Target> {
        match self.policies[..] {
            [policy] => Some(Target::Policy(policy.artifact.id)),
            [] => {
                let inherited = self.all.0.iter().find_map(|it| it.artifact.fact(POLICY));
                inherited.or(self.with_next_action().map(|_| Target::NextAction))
            }
            _ => None,
        }
    }

    fn agree_on_target(&self, gamma: f64) -> Result<(), Refusal> {
        let Some(target) = self.target() else {
            let message = "nothing says whose values these are";
            let help = "put one policy among `inputs`, or a dataset with `next_action`";
            return Err(Refusal::new("outputs", message, help));
        };
        if let Some(dataset) = self.with_next_action()
            && self.policies.is_empty()
            && target != Target::NextAction
        {
            let message = "this dataset's `next_action` is as it was logged, \
                           and not that of the other inputs' policy";
            let help = "add that policy to `inputs`";
            return Err(Refusal::new(&*dataset.role, message, help));
        }
        for input in &self.all.0 {
            if input.artifact.fact(POLICY).is_some() {
                same_target(&input.role, &input.artifact, target, gamma)?;
            }
        }
        Ok(())
    }

    /// Copies each input's files into a folder of its name, so that the program cannot harm the store.
    pub fn hand_over(&self, job: &Job, folder: &Path) -> Result<()> {
        for input in &self.all.0 {
            let folder = folder.join(name(input));
            fs_err::create_dir_all(&folder)?;
            for file in files(input) {
                let copy = folder.join(file);
                let is_transitions = input.products.makes == "dataset" && file == TRANSITIONS_FILE;
                match self.policies[..] {
                    [policy] if is_transitions => copy_with_next_action(job, input, policy, &copy)?,
                    _ => {
                        fs_err::copy(job.path(&input.artifact, file)?, copy)?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn copy_with_next_action(job: &Job, dataset: &Input, policy: &Input, copy: &Path) -> Result<()> {
    let original = job.path(&dataset.artifact, TRANSITIONS_FILE)?;
    let policy = read_policy_for(job, &policy.artifact, &dataset.artifact.facts)?;
    let next_obs = transitions::read_logs(&original)?.next_obs;
    let next_actions = distribution_at(&*policy, &next_obs, next_obs.cols())?;
    let mut stream = Streams::new("next actions of a command", &[]).stream(0);
    let layout = transitions::Layout {
        has_next_action: true,
        ..transitions::Layout::of_file(&original)?
    };
    let metadata = metadata(&dataset.artifact.facts);
    let mut writer = transitions::Writer::new(&layout, &metadata, fs_err::File::create(copy)?)?;
    let mut written = 0;
    transitions::read(&original, |row| {
        job.host.progress(0, 1)?;
        row.next_action = next_actions.parameters().row(written).to_vec();
        if let Distribution::Gaussian(_) = next_actions {
            next_actions.draw(written, &mut stream, &mut row.next_action);
        }
        written += 1;
        writer.push(row)
    })?;
    writer.finish(transitions::is_broken(&original)?)?;
    Ok(())
}
