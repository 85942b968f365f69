//! Puts a policy file together with the manifest's answers to what it leaves open.

use std::path::Path;

use super::parameters::{Acting, LoadPolicy};
use super::table::table_policy;
use crate::domain::{ActionLabels, Bounds};
use crate::facts::{Facts, Known};
use crate::formats::import::policy::{self, Ending, PolicyFile, Rows, Sampling};
use crate::formats::policies::{SavedBody, SavedPolicy};
use crate::kind::{Inputs, Refusal};
use crate::sim::Task;
use crate::stages::facts::ACTION_LABELS;
use crate::stages::task::chosen;

pub const LAYOUTS: &str = "docs/import.md lists the layouts";

/// A file, with the manifest's answers filled in.
pub struct Loaded {
    pub policy: SavedPolicy,
    pub bounds: Option<Vec<Bounds>>,
    /// The task that the manifest names in `env`, or else the file.
    pub env: Option<String>,
    /// The facts of that task, or of the input `task`.
    pub task: Option<Facts>,
    /// Only a table has any.
    pub rows: Rows,
    pub remarks: Vec<String>,
}

/// Where the files that a stage names lie.
pub struct Files<'a> {
    pub policy: &'a Path,
    pub vecnormalize: Option<&'a Path>,
    pub weights: Option<&'a Path>,
}

impl LoadPolicy {
    pub(super) fn load(&self, files: &Files, inputs: &Inputs) -> Result<Loaded, Refusal> {
        let file = match self.wanted_columns() {
            Some(wanted) => policy::read_columns(files.policy, &wanted),
            None => {
                let output_name = self.output_name.as_ref().map(|name| name.0.as_str());
                policy::read(files.policy, files.weights, output_name)
            }
        };
        let file = file.map_err(|error| self.refusal("path", error, LAYOUTS))?;
        let stored_env = match &file {
            PolicyFile::Perceptron(found) => found.env.as_deref(),
            _ => None,
        };
        let env = self.env(stored_env, inputs)?;
        let task = chosen(env.as_deref(), inputs)?;
        let mut remarks = Vec::new();
        let mut sampling = Sampling::OnRequest;
        let mut stored_bounds = None;
        let mut rows = Rows::default();
        let mut policy = match file {
            PolicyFile::Perceptron(found) => {
                remarks.extend(found.origin.map(|origin| format!("read as {origin}")));
                remarks.extend(found.remarks.iter().cloned());
                let task = env.as_deref().and_then(|env| Task::named(env).ok());
                let perceptron = self.perceptron(&found, files.vecnormalize, task, &mut remarks)?;
                sampling = found.sampling;
                stored_bounds = found.bounds;
                SavedPolicy {
                    labels: found.labels,
                    range: found.range,
                    ..SavedPolicy::new(SavedBody::Perceptron(perceptron), found.head)
                }
            }
            PolicyFile::Onnx(mut found) => {
                if let Some(path) = files.vecnormalize {
                    found.graph.normalization = self.statistics(path, found.graph.inputs)?;
                }
                // A final tanh may or may not stand for other bounds, which only the user knows.
                if found.ending == Ending::Tanh && self.output.is_none() {
                    stored_bounds = Some(vec![Bounds::UNIT; found.graph.actions]);
                }
                self.onnx_policy(found, task.as_ref())?
            }
            PolicyFile::Table(mut found) => {
                remarks.append(&mut found.remarks);
                sampling = Sampling::ByDefault;
                stored_bounds = found.range.take().filter(|_| self.max_action.is_none());
                rows = std::mem::take(&mut found.rows);
                table_policy(found)
            }
        };
        self.name_actions(&mut policy, task.as_ref())?;
        remarks.extend(self.choose_acting(&mut policy, sampling)?);
        Ok(Loaded {
            bounds: self.bounds(&policy, stored_bounds)?,
            policy,
            env,
            task,
            rows,
            remarks,
        })
    }

    fn env(&self, stored: Option<&str>, inputs: &Inputs) -> Result<Option<String>, Refusal> {
        let has_own_task = inputs.optional("task").is_some();
        let stored = stored.filter(|_| !has_own_task);
        if let (Some(given), Some(stored)) = (self.given_env(), stored)
            && let (Ok(given_task), Ok(stored_task)) = (Task::named(given), Task::named(stored))
            && !given_task.has_robot_of(stored_task)
        {
            return Err(self.refusal("env", format!("it is for {stored}"), "remove `env`"));
        }
        Ok(self.given_env().or(stored).map(String::from))
    }

    /// A task lists its actions in the order of their numbers.
    fn name_actions(&self, policy: &mut SavedPolicy, task: Option<&Facts>) -> Result<(), Refusal> {
        let count = policy.action_width();
        if let SavedBody::Table(_) = policy.body {
            return Ok(());
        }
        let Some(labels) = self.given_labels() else {
            let of_task = task.and_then(|task| task.fact(ACTION_LABELS));
            if policy.head.is_discrete() && policy.labels.is_none() {
                let numbered = ActionLabels::numbered(count);
                policy.labels = of_task.filter(|it| it.0.len() == count && *it != numbered);
            }
            return Ok(());
        };
        let refusal = |cause: String, help| Err(self.refusal("labels", cause, help));
        if !policy.head.is_discrete() {
            return refusal("its actions are continuous".into(), "remove `labels`");
        }
        if labels.0.len() != count {
            let cause = format!("it has {count} actions, and `labels` must name each once");
            return refusal(cause, "list them in the order of its outputs");
        }
        policy.labels = Some(labels);
        Ok(())
    }

    /// Returns what to tell the user.
    fn choose_acting(
        &self,
        policy: &mut SavedPolicy,
        sampling: Sampling,
    ) -> Result<Option<String>, Refusal> {
        const AT_MODE: &str = "it is stochastic, and is taken at its mode";
        let default = match sampling {
            Sampling::ByDefault => Acting::Sample,
            _ => Acting::Mode,
        };
        let can_sample = policy.head.samples();
        let acting = self.actions.unwrap_or(default);
        if acting == Acting::Mode {
            policy.take_mode();
        }
        Ok(match (acting, sampling) {
            (Acting::Sample, Sampling::Impossible(reason)) => {
                let cause = format!("it cannot be sampled, since {reason}");
                return Err(self.refusal("actions", cause, "use `actions: mode`"));
            }
            (Acting::Mode, Sampling::Impossible(_)) => Some(AT_MODE.into()),
            (Acting::Mode, _) if can_sample => Some(format!(
                "{AT_MODE}, which may earn far more or less than it does with `actions: sample`"
            )),
            (Acting::Sample, _) if !can_sample && self.actions.is_some() => {
                Some("it is deterministic, so there is nothing to sample".into())
            }
            _ => None,
        })
    }

    fn bounds(
        &self,
        policy: &SavedPolicy,
        stored: Option<Vec<Bounds>>,
    ) -> Result<Option<Vec<Bounds>>, Refusal> {
        if policy.head.is_discrete() {
            return match self.max_action {
                Some(_) => Err(self.refusal(
                    "max_action",
                    "its actions are discrete",
                    "remove `max_action`",
                )),
                None => Ok(None),
            };
        }
        let actions = policy.action_width();
        let given = self.max_action.as_ref().map(|max| {
            let high = max.0 as f32;
            vec![Bounds { low: -high, high }; actions]
        });
        let Some(bounds) = stored.or(given.clone()) else {
            return Ok(None);
        };
        let is_range =
            |bounds: &Bounds| bounds.low < bounds.high && bounds.half_width().is_finite();
        if bounds.len() != actions || !bounds.iter().all(is_range) {
            return Err(self.refusal(
                "path",
                "it does not have a finite range for each action",
                "",
            ));
        }
        if let Some(given) = given {
            self.same_bounds(policy, &bounds, &given, "max_action", "`max_action` says")?;
        }
        Ok(Some(bounds))
    }

    pub(super) fn same_bounds(
        &self,
        policy: &SavedPolicy,
        own: &[Bounds],
        others: &[Bounds],
        field: &str,
        whose: &str,
    ) -> Result<(), Refusal> {
        for (own, other) in own.iter().zip(others) {
            let difference = (own.low - other.low)
                .abs()
                .max((own.high - other.high).abs());
            if difference > 1e-5 * own.half_width() {
                let cause = format!(
                    "its actions run from {} to {}, but {whose} {} to {}",
                    own.low, own.high, other.low, other.high
                );
                let help = match policy.body {
                    SavedBody::Onnx(_) if self.output.is_none() => {
                        "add `output: scaled_actions` if -1 and 1 stand for the bounds, as in the SAC and TD3 of \
                         Stable-Baselines3, or else `output: actions`"
                    }
                    _ => {
                        "was it trained on another task, or behind a wrapper that rescales actions?"
                    }
                };
                return Err(self.refusal(field, cause, help));
            }
        }
        Ok(())
    }
}
