//! The `train` stage.

mod jobs;
mod parameters;

use anyhow::Result;

use super::agreement::same_world;
use super::dynamics::{DYNAMICS, learning_cost, same_logs};
use super::facts::{
    ALGORITHM, BEHAVIOR_POLICY, DATASET, HAS_TARGET, MULTIPLY_ADDS, POLICY, SAMPLES, SNAPSHOTS,
    SOURCE, is_discrete, obs_columns, set_discounting,
};
use super::inputs::{
    ESTIMATOR_FILE, LOG_FILE, MULTIPLY_ADD_SECONDS, SNAPSHOTS_FILE, TARGET_POLICY_OR_COLUMN,
    inference_code, is_on_policy, max_rows, needs_whole_episodes, pair_width, pass_seconds,
    reading_seconds, source, target, training_code,
};
use super::parameters::multiply_adds;
use crate::algorithms::estimators::Data;
use crate::digest::Digest;
use crate::domain::Logs;
use crate::facts::Known;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature, Together};
use crate::nn::Engine;
use jobs::LogRow;
pub use parameters::Train;

fn check_data(data: Data, name: &str, inputs: &Inputs) -> Result<(), Refusal> {
    let dataset = inputs.get("dataset");
    let policy = inputs.optional("policy");
    match data {
        Data::Logged => Ok(()),
        Data::OnPolicyEpisodes => {
            needs_whole_episodes(inputs, name)?;
            // An imported dataset shows whose it is only in its rows.
            let is_imported = dataset.fact(BEHAVIOR_POLICY).is_none();
            if is_imported || policy.is_some_and(|policy| is_on_policy(dataset, policy)) {
                return Ok(());
            }
            Err(Refusal::new(
                "dataset",
                format!(
                    "this dataset is off-policy, so `{name}` would estimate the value of its behaviour policy"
                ),
                format!(
                    "give `{name}` only the target's own data at noise 0, with `where` or `exclude`"
                ),
            ))
        }
        Data::OwnModel | Data::Ensemble if policy.is_some() => Ok(()),
        Data::OwnModel | Data::Ensemble => Err(Refusal::new(
            "algorithm",
            format!("`{name}` runs the target in its model, so `next_action` is not enough"),
            "add `policy`",
        )),
    }
}

impl Kind for Train {
    const SIGNATURE: Signature = Signature {
        name: "train",
        roles: &[
            TARGET_POLICY_OR_COLUMN,
            Role::new("dataset", "dataset", "The training data."),
            Role {
                optional: true,
                help: "For `auto`, models of the same dataset. Without them it learns its own.",
                ..DYNAMICS
            },
        ],
        sources: &[],
        makes: "estimator",
        outputs: &[
            Output::file(ESTIMATOR_FILE),
            Output::file(SNAPSHOTS_FILE),
            Output {
                passed_on: false,
                ..Output::table(LOG_FILE, LogRow::COLUMNS)
            },
        ],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        self.settle_parameters()
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let settings = self.settings();
        let estimator = settings.estimator;
        let dataset = inputs.get("dataset");
        let mut known = same_world(inputs)?;
        check_data(estimator.data, estimator.name(), inputs)?;
        same_logs(inputs)?;
        known.set(DATASET, dataset.id);
        known.set(SOURCE, source(dataset));
        known.set(POLICY, target(inputs)?);
        known.set(
            SAMPLES,
            inputs
                .optional("policy")
                .and_then(|policy| policy.fact(SAMPLES)),
        );
        known.set(ALGORITHM, estimator.name().to_owned());
        known.set(HAS_TARGET, estimator.has_target() && settings.members == 1);
        let weights = multiply_adds(pair_width(dataset), &settings.hidden);
        known.set(MULTIPLY_ADDS, settings.members as f64 * weights);
        known.set(SNAPSHOTS, settings.snapshot_steps.len() + 1);
        set_discounting(&mut known, settings.discounting);
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        let mut code = vec![("train", 1.to_string()), inference_code(), training_code()];
        for (name, version) in self.settings().estimator.code {
            code.push((name, version.to_string()));
        }
        code
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let settings = self.settings();
        let dataset = inputs.get("dataset");
        let rows = max_rows(dataset);
        let width = pair_width(dataset) + obs_columns(&dataset.facts).added_width();
        let weights = multiply_adds(width, &settings.hidden);
        let batch = settings.batch_size as f64;
        let passes = if settings.estimator.has_target() {
            3.0
        } else {
            4.0
        };
        let updates = settings.steps * settings.members + 2 * settings.model_steps;
        let activations = batch * (width + settings.hidden.iter().sum::<usize>()) as f64;
        // Weights, moments, gradients and a checkpoint's copies, and each snapshot twice.
        let copies = 24.0 + 4.0 * settings.snapshot_steps.len() as f64;
        let networks = settings.members as f64 * 4.0 * (copies * weights + 6.0 * activations);
        let imagined = if settings.rollout_steps > 1 {
            2 * Logs::memory(rows, width)
        } else {
            0
        };
        let loading = reading_seconds(dataset)
            + rows as f64 * inputs.optional("policy").map_or(0.0, pass_seconds);
        let own_ensemble = self
            .effort
            .filter(|_| inputs.optional("dynamics").is_none());
        let learning = own_ensemble.map(|effort| learning_cost(effort, dataset));
        Cost {
            seconds: learning.map_or(0.0, |it| it.seconds)
                + loading
                + updates as f64
                    * (1e-5 + batch * (1e-7 + passes * weights * MULTIPLY_ADD_SECONDS)),
            memory: learning.map_or(32 << 20, |it| it.memory)
                + 96 * rows as u64
                + imagined
                + networks as u64,
            shared: Some((dataset.id, Logs::memory(rows, width))),
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        Self::run_together(&[(self, job)]).remove(0)
    }

    fn together(&self, inputs: &Inputs, engine: &str) -> Option<Together> {
        let engine = Engine::named(engine)
            .ok()
            .filter(|it| it.stacks_networks())?;
        let settings = self.settings();
        let width = pair_width(inputs.get("dataset"));
        let mut shape = serde_json::to_value(self).ok()?;
        for free in ["seed", "learning_rate", "snapshots"] {
            shape[free].take();
        }
        // The rows of a batch depend on how many next actions a target has.
        if is_discrete(&inputs.get("dataset").facts)
            || inputs
                .0
                .iter()
                .any(|it| it.artifact.fact(SAMPLES).is_some())
        {
            shape["inputs"] = inputs
                .0
                .iter()
                .map(|it| it.artifact.id.to_string())
                .collect();
        }
        // Weights, moments and the temporaries of a step, then activations and their gradients.
        let activations = 2 * settings.batch_size * (width + settings.hidden.iter().sum::<usize>());
        let numbers = 16 * multiply_adds(width, &settings.hidden) as u64 + 6 * activations as u64;
        Some(Together {
            group: Digest::of(format!("{width} {shape}").as_bytes()),
            device_memory: (engine == Engine::Cuda)
                .then_some(4 * settings.members as u64 * numbers),
        })
    }

    fn run_together(jobs: &[(&Self, &Job)]) -> Vec<Result<()>> {
        jobs::run(jobs)
    }
}
