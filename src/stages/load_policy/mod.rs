//! The `load_policy` stage.

mod answers;
mod onnx;
mod parameters;
mod perceptron;
mod table;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};

pub use parameters::{Acting, LoadPolicy};

use super::facts::{ACTION_LABELS, ENV, SAMPLES};
use super::guests::fitting;
use super::inputs::{POLICY_FILE, env_code, env_step_seconds, inference_code, widths};
use super::policies::{fitted, own_facts};
use super::task::{OWN_TASK, add_task, chosen_model};
use crate::algorithms::lookup::held_out_guess_error;
use crate::algorithms::returns::total_return;
use crate::domain::Policy;
use crate::evaluation::statistics::{margin_of_mean, mean};
use crate::facts::Known;
use crate::formats::import::policy::weights_file;
use crate::formats::policies::SavedBody;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::random::Streams;
use crate::sim::{CompiledTask, Task};
use answers::{Files, LAYOUTS, Loaded};
use parameters::Expected;

const VERSION: u32 = 3;
const WEIGHTS: &str = "weights";
const TRIAL_EPISODES: usize = 10;
/// How far from `expect_return` the mean may lie in any case, as a share of it.
const TRIAL_MARGIN: f64 = 0.2;

impl LoadPolicy {
    fn check_without_task(&self, loaded: &Loaded) -> Result<(), Refusal> {
        let policy = &loaded.policy;
        if loaded.bounds.is_none() && policy.range.is_none() && !policy.head.is_discrete() {
            let cause = match loaded.env.as_deref().map(Task::named) {
                Some(Err(error)) => error.to_string(),
                _ => "it stores neither its task nor the range of its actions".into(),
            };
            return Err(self.refusal(
                "path",
                cause,
                "add `env`, or `max_action` if there is no simulator",
            ));
        }
        if self.expect_return.is_some() {
            return Err(Refusal::new(
                "expect_return",
                "there is no task to run it in",
                "add `env`",
            ));
        }
        Ok(())
    }

    fn check_against_task(&self, loaded: &Loaded, task: &Facts) -> Result<(), Refusal> {
        let env = &task.fact(ENV).unwrap_or_default();
        let field = if self.env.is_some() { "env" } else { "path" };
        if self.columns.is_some() {
            let cause =
                "it is known only at the logged observations, so it cannot be run in a simulator";
            return Err(self.refusal(field, cause, "remove `env` or `task`"));
        }
        let table = match &loaded.policy.body {
            SavedBody::Table(table) => Some(table),
            _ => None,
        };
        let own = own_facts(&loaded.policy);
        let is_discrete = loaded.policy.head.is_discrete();
        if is_discrete != task.fact(ACTION_LABELS).is_some() {
            let sort = if is_discrete {
                "discrete"
            } else {
                "continuous"
            };
            let cause = format!("its actions are {sort}, and those of {env} are not");
            return Err(self.refusal(field, cause, "was it trained on another task?"));
        }
        let (inputs, outputs) = widths(&own);
        let (obs, actions) = widths(task);
        let fitting = fitting(&own, task, "the task's");
        let has_all_actions = outputs == actions || loaded.policy.labels.is_some();
        if !has_all_actions || table.is_none() && fitting.is_err() && inputs != obs {
            let cause = format!(
                "it maps {inputs} inputs to {outputs} outputs, but {env} has {obs} observations and {actions} actions"
            );
            let help = if outputs == actions {
                "was it trained on another version of the task, or behind a wrapper that adds observations?"
            } else {
                ""
            };
            return Err(self.refusal(field, cause, help));
        }
        let fitting = fitting.map_err(|it| self.refusal(field, it.message, &it.help))?;
        if let Some(table) = table {
            self.refuse_unknown_states(table, &loaded.rows, &fitting)?;
        }
        if let Some((known, places)) = fitting.actions
            && let Some(unknown) = places.iter().position(Option::is_none)
        {
            let label = &own.fact(ACTION_LABELS).unwrap_or_default().0[unknown];
            let place = loaded
                .rows
                .of_actions
                .get(unknown)
                .map_or("it", String::as_str);
            let cause = format!("{place} has the action `{label}`, which its task does not");
            return Err(self.refusal(field, cause, &format!("the task's actions are {known}")));
        }
        if let Some(bounds) = &loaded.bounds
            && let Ok(task) = Task::named(env).and_then(Task::compile)
        {
            self.same_bounds(
                &loaded.policy,
                bounds,
                &task.space.bounds,
                "env",
                &format!("those of {env} from"),
            )?;
        }
        Ok(())
    }
}

impl Expected {
    /// Returns what to tell the user.
    fn try_out(&self, job: &Job, task: &CompiledTask, policy: &dyn Policy) -> Result<String> {
        let streams = Streams::new("policy trial", &[]);
        let mut returns = Vec::new();
        for number in 0..TRIAL_EPISODES as u64 {
            job.host.progress(returns.len(), TRIAL_EPISODES)?;
            returns.push(total_return(task, policy, streams.stream(number))?);
        }
        let mean = mean(&returns);
        let [low, high] = match *self {
            Self::About(about) => {
                let margin = margin_of_mean(&returns)
                    .unwrap_or(0.0)
                    .max(TRIAL_MARGIN * about.abs());
                [about - margin, about + margin]
            }
            Self::Between(limits) => limits,
        };
        let result = format!("its mean return over {TRIAL_EPISODES} episodes is {mean:.1}");
        ensure!(
            (low..=high).contains(&mean),
            "{result}, and `expect_return` asks for {low:.1} to {high:.1}: check `env`, `activation` and `vecnormalize`"
        );
        Ok(result)
    }
}

impl Kind for LoadPolicy {
    const SIGNATURE: Signature = Signature {
        name: "load_policy",
        roles: &[OWN_TASK],
        sources: &["path", "vecnormalize"],
        makes: "policy",
        outputs: &[Output::file(POLICY_FILE)],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        let labels = self.given_labels().unwrap_or_default().0;
        if labels.len() != BTreeSet::from_iter(&labels).len() {
            let message = "`labels` names an action twice";
            return Err(Refusal::new("labels", message, "list each once"));
        }
        match &self.columns {
            Some(columns) if columns.action.is_some() == columns.probabilities.is_some() => {
                let message = "`columns` needs either `action` or `probabilities`";
                return Err(Refusal::new(
                    "columns",
                    message,
                    "for example: `columns: {action: target_action}`",
                ));
            }
            Some(_) => {}
            None => {
                let weights = weights_file(&self.path);
                self.weights = weights.map_err(|error| self.refusal("path", error, LAYOUTS))?;
            }
        }
        Ok(())
    }

    fn companions(&self) -> Vec<(String, PathBuf)> {
        Vec::from_iter(self.weights.clone().map(|path| (WEIGHTS.into(), path)))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let files = Files {
            policy: &self.path,
            vecnormalize: self.vecnormalize.as_deref(),
            weights: self.weights.as_deref(),
        };
        let loaded = self.load(&files, inputs)?;
        let own = own_facts(&loaded.policy);
        let Some(mut known) = loaded.task.clone() else {
            self.check_without_task(&loaded)?;
            return Ok(own);
        };
        self.check_against_task(&loaded, &known)?;
        known.set(SAMPLES, own.fact(SAMPLES));
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        let mut code = vec![("load_policy", VERSION.to_string())];
        if self.expect_return.is_some() {
            code.extend([
                inference_code(),
                env_code(self.given_env().unwrap_or_default()),
            ]);
        }
        code
    }

    fn cost(&self, _: &Inputs) -> Cost {
        let steps = if self.expect_return.is_some() {
            TRIAL_EPISODES * 1000
        } else {
            0
        };
        Cost {
            seconds: 0.01 + steps as f64 * env_step_seconds(self.given_env().unwrap_or_default()),
            memory: 64 << 20,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let copy =
            |name, path: &Option<PathBuf>| path.as_ref().map(|_| job.host.source(name)).transpose();
        let vecnormalize = copy("vecnormalize", &self.vecnormalize)?;
        let weights = copy(WEIGHTS, &self.weights)?;
        let files = Files {
            policy: &job.host.source("path")?,
            vecnormalize: vecnormalize.as_deref(),
            weights: weights.as_deref(),
        };
        let Loaded {
            mut policy,
            bounds,
            rows,
            mut remarks,
            ..
        } = self.load(&files, job.inputs)?;
        let space = policy.action_space(bounds.as_deref().unwrap_or_default());
        if let SavedBody::Table(table) = &mut policy.body
            && self.columns.is_some()
        {
            table.guess_error = Some(held_out_guess_error(table, &rows.visits, &space));
        }
        // Written afresh, so that the same policy saved another way reruns nothing downstream.
        let mut file = policy.to_file();
        if let Some(task) = chosen_model(job)? {
            let bounds = bounds.unwrap_or_default();
            self.same_bounds(
                &policy,
                &bounds,
                &task.space.bounds,
                "task",
                "the task's from",
            )?;
            let policy = fitted(policy, &task.space.bounds, job.facts)?;
            if let Some(task) = task.tabular().filter(|_| !rows.of_states.is_empty()) {
                table::refuse_missing_states(&*policy, task)?;
            }
            if let Some(expected) = &self.expect_return {
                remarks.push(expected.try_out(job, &task, &*policy)?);
            }
            add_task(job, &task, &mut file)?;
        } else if let Some(bounds) = bounds.or(policy.range) {
            file.put_bounds(&bounds);
        }
        if !remarks.is_empty() {
            job.host.remark(remarks.join("; "));
        }
        job.write(POLICY_FILE, &file.to_bytes())
    }
}
