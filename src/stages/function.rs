//! The `function` stage. Its file only names the function, which each job that uses the policy asks its host for.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{ACTION_LABELS, ARE_LABELS_GIVEN, ENV, OBS_COLUMNS, OBS_WIDTH, SAMPLES};
use super::inputs::{POLICY_FILE, max_rows, pair_width, widths, world};
use super::load_policy::Acting;
use super::loading::read_logs;
use super::parameters::{Positive, Word};
use super::task::chosen;
use crate::domain::{
    ActionLabels, ActionSpace, Bounds, Function, FunctionPolicy, Logs, ObsColumns, Policy,
};
use crate::facts::Known;
use crate::formats::tensors::TensorFile;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::nn::Matrix;
use crate::sim::Task;

const VERSION: u32 = 1;
/// In the metadata of its file.
pub(super) const FUNCTION_FIELD: &str = "function";
const TRIAL_ROWS: usize = 1000;
/// How far two replies to one observation may differ. Sums in another order round differently.
const TRIAL_TOLERANCE: f32 = 1e-3;

/// Makes a policy of a function that the Python package or a Rust program hands to the run.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CallerFunction {
    /// The name under which the run is given it.
    name: Word,
    /// Results are reused for as long as this stays the same. Without it, they never are.
    #[serde(default)]
    version: Option<Word>,
    /// `mode` takes the likeliest of its discrete actions, which are otherwise drawn. `sample` lets it draw continuous ones itself.
    #[serde(default)]
    actions: Option<Acting>,
    /// The names of the discrete actions that its numbers, or its columns of probabilities, stand for.
    #[serde(default)]
    labels: Option<Vec<Word>>,
    /// Continuous actions are clipped to ± this. By default they are clipped to the bounds of the logs' task, if there is one.
    #[serde(default)]
    max_action: Option<Positive>,
}

/// What the policy's file says.
#[derive(Serialize, Deserialize)]
struct Reference {
    name: String,
    /// It gives the policy another digest, and so every stage that uses it another key.
    version: Option<Word>,
    labels: Option<ActionLabels>,
    bounds: Vec<[f32; 2]>,
    clips: bool,
    takes_mode: bool,
}

/// The policy in a file of this stage, or `None` for any other file. `own` are the policy's facts, and `host` those of
/// the logs that it meets.
pub(super) fn function_in(
    job: &Job,
    file: &TensorFile,
    own: &Facts,
    host: &Facts,
) -> Result<Option<FunctionPolicy>> {
    let Some(text) = file.metadata.get(FUNCTION_FIELD) else {
        return Ok(None);
    };
    serde_json::from_str::<Reference>(text)?
        .resolve(job, own, host)
        .map(Some)
}

impl Reference {
    fn resolve(&self, job: &Job, own: &Facts, host: &Facts) -> Result<FunctionPolicy> {
        let name = &self.name;
        let function = job.host.function(name).with_context(|| {
            format!(
                "this run was given no function `{name}`. Run it from Python, with \
                 `trustbell.run(MANIFEST, functions={{{name:?}: FUNCTION}})`"
            )
        })?;
        let function = function
            .downcast::<Function>()
            .map_err(|_| anyhow!("`{name}` is not a policy"))?;

        // It speaks of actions and categories by name, so it can meet the host's own numbering of them.
        let own_columns: ObsColumns = own.fact(OBS_COLUMNS).unwrap_or_default();
        let columns = host.fact(OBS_COLUMNS).unwrap_or(own_columns.clone());
        let names =
            |columns: &ObsColumns| Vec::from_iter(columns.0.iter().map(|it| it.name.clone()));
        ensure!(
            names(&columns) == names(&own_columns)
                && host
                    .fact(OBS_WIDTH)
                    .is_none_or(|width| width == widths(own).0),
            "the function `{name}` is for logs with other columns: give its stage this `dataset`"
        );
        let bounds = self.bounds.iter().map(|&[low, high]| Bounds { low, high });
        let space = match host.fact(ACTION_LABELS).or(own.fact(ACTION_LABELS)) {
            Some(labels) => ActionSpace::discrete(labels),
            None => ActionSpace::new(&bounds.collect::<Vec<_>>()),
        };
        Ok(FunctionPolicy {
            name: name.clone(),
            function: Function::clone(&function),
            columns,
            space,
            labels: self.labels.clone(),
            clips: self.clips,
            takes_mode: self.takes_mode,
        })
    }
}

/// The least and the greatest logged value of each component.
fn logged_range(logs: &Logs) -> Vec<Bounds> {
    let only = |&value: &f32| Bounds {
        low: value,
        high: value,
    };
    let mut range: Vec<_> = logs.action(0).iter().map(only).collect();
    for row in 0..logs.rows() {
        for (bounds, &value) in range.iter_mut().zip(logs.action(row)) {
            bounds.low = bounds.low.min(value);
            bounds.high = bounds.high.max(value);
        }
    }
    // A range is a scale that others divide by.
    for bounds in range.iter_mut().filter(|bounds| bounds.low == bounds.high) {
        let margin = bounds.low.abs().max(1.0);
        bounds.low -= margin;
        bounds.high += margin;
    }
    range
}

/// Estimators ask about states in any order and any number of times. That would give a wrong value to a function that
/// remembers, that mixes the rows of a batch, or that draws its actions unseen.
fn check_repeatable(policy: &FunctionPolicy, obs: &Matrix) -> Result<()> {
    let first = policy.distribution(obs)?;
    let rows: Vec<_> = (obs.rows() / 3..obs.rows()).rev().collect();
    let second = policy.distribution(&obs.select(&rows))?;
    for (place, &row) in rows.iter().enumerate() {
        let pairs = first
            .parameters()
            .row(row)
            .iter()
            .zip(second.parameters().row(place));
        let is_same = pairs
            .zip(&policy.space.bounds)
            .all(|((first, second), bounds)| {
                (first - second).abs() <= TRIAL_TOLERANCE * bounds.half_width().max(first.abs())
            });
        ensure!(
            is_same,
            "the function `{}` gave two different replies to the observation {}. Each row of its reply must depend \
             on that row's observation alone. If it draws its actions, {}",
            policy.name,
            policy.columns.describe(obs.row(row)),
            match policy.space.is_discrete() {
                true => "return their probabilities instead",
                false => "add `actions: sample`",
            }
        );
    }
    Ok(())
}

impl CallerFunction {
    fn limits(&self, dataset: &Facts) -> Result<Option<Vec<Bounds>>> {
        if let Some(Positive(size)) = self.max_action {
            let bounds = Bounds {
                low: -size as f32,
                high: size as f32,
            };
            return Ok(Some(vec![bounds; widths(dataset).1]));
        }
        let task = dataset.fact(ENV).and_then(|env| Task::named(&env).ok());
        task.map(|task| Ok(task.compile()?.space.bounds))
            .transpose()
    }

    /// Finds a mistake before any model has been trained for it.
    fn try_out(&self, policy: &FunctionPolicy, logs: &Logs) -> Result<()> {
        let count = TRIAL_ROWS.min(logs.rows());
        let rows: Vec<_> = (0..count)
            .map(|index| index * logs.rows() / count)
            .collect();
        let (obs, _) = logs.obs_and_actions(&rows);
        if self.actions == Some(Acting::Sample) && !policy.space.is_discrete() {
            return policy.distribution(&obs).map(drop);
        }
        check_repeatable(policy, &obs)
    }
}

impl Kind for CallerFunction {
    const SIGNATURE: Signature = Signature {
        name: "function",
        roles: &[Role::new(
            "dataset",
            "dataset",
            "The logs whose observations and actions it deals in.",
        )],
        sources: &[],
        makes: "policy",
        outputs: &[Output::file(POLICY_FILE)],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        // Nothing shows all that a function depends on, so each loading of the manifest takes it for a new one.
        let unique = || Word(format!("unique-{:016x}", RandomState::new().hash_one(())));
        self.version.get_or_insert_with(unique);
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let dataset = inputs.get("dataset");
        let labels = dataset.fact(ACTION_LABELS);
        let samples = self
            .actions
            .map_or(labels.is_some(), |it| it == Acting::Sample);
        // With one of Gymnasium's tasks it has a simulator too.
        let mut known = match chosen(dataset.fact(ENV).as_deref(), inputs)? {
            Some(of_task) => of_task,
            None => world(None, widths(&dataset.facts)),
        };
        known.set(ARE_LABELS_GIVEN, labels.is_some().then_some(true));
        known.set(ACTION_LABELS, labels);
        known.set(OBS_COLUMNS, dataset.fact(OBS_COLUMNS));
        known.set(SAMPLES, samples.then_some(true));
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("function", VERSION.to_string())]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let dataset = inputs.get("dataset");
        let rows = max_rows(dataset);
        Cost {
            seconds: 0.01 + 5e-7 * rows as f64,
            memory: (16 << 20) + Logs::memory(rows, pair_width(dataset)),
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let dataset = job.inputs.get("dataset");
        let logs = read_logs(job, "dataset")?;
        let limits = match dataset.fact(ACTION_LABELS) {
            Some(_) => None,
            None => self.limits(&dataset.facts)?,
        };
        let clips = limits.is_some();
        let bounds = limits.unwrap_or_else(|| logged_range(&logs));
        let reference = Reference {
            name: self.name.0.clone(),
            version: self.version.clone(),
            labels: self
                .labels
                .as_ref()
                .map(|words| ActionLabels(words.iter().map(|it| it.0.clone()).collect())),
            bounds: bounds.iter().map(|it| [it.low, it.high]).collect(),
            clips,
            takes_mode: self.actions == Some(Acting::Mode),
        };
        self.try_out(&reference.resolve(job, job.facts, job.facts)?, &logs)?;
        let mut file = TensorFile::default();
        file.set_field(FUNCTION_FIELD, serde_json::to_string(&reference)?);
        job.write(POLICY_FILE, &file.to_bytes())
    }
}
