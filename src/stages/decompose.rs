//! The `decompose` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::same_world;
use super::facts::{
    DATASET, POLICY, SAMPLES, Target, discounting, set_discounting, valued_actions,
};
use super::inputs::{
    TARGET_POLICY, discounting_of, inference_code, max_rows, needs_network, pair_width,
    same_target, step_seconds, task_code,
};
use super::loading::{check_against_policy, read_logs, read_value_function};
use super::parameters::{Episodes, Positive, Steps};
use super::policies::policy_in_task;
use super::provenance::Provenance;
use super::starts::{needs_states, read_starts, rollouts, tolerance};
use crate::algorithms::decompose::{BANDS, Decomposer, Decomposition, Remoteness, VERSION};
use crate::domain::{Discounting, Logs};
use crate::evaluation::statistics::finite;
use crate::facts::Known;
use crate::formats::table::{Rows, table};
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};

const BY_STEP_FILE: &str = "by_step.parquet";
const BY_DISTANCE_FILE: &str = "by_distance.parquet";
const BY_ROW_FILE: &str = "by_row.parquet";

/// Splits an estimator's value error into the discounted Bellman errors along the target's path.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Decompose {
    /// The steps from each row that get a part of their own. True values take this many, or as many as `oracle`'s if that is more.
    #[serde(default = "horizon")]
    horizon: Steps,
    /// How many paths to average for each row, as in `oracle`.
    #[serde(default)]
    rollouts: Option<Episodes>,
    /// For imported data, as in `oracle`.
    #[serde(default = "tolerance")]
    tolerance: Positive,
}

fn horizon() -> Steps {
    Steps(1000)
}

table! {
    pub struct ByStep {
        /// The steps since the test row. The last row, at the horizon, is the remainder.
        step: u64,
        /// Whether this is the remainder, γᴴ times the value error at the horizon.
        remainder: bool,
        /// The mean over test rows of γᵗ εₜ. The column sums to the mean value error.
        part: Option<f64>,
        /// The sum of `part` so far.
        cumulative: Option<f64>,
        /// The mean of |γᵗ εₜ|.
        absolute_part: Option<f64>,
        /// Whether the estimator diverged on these paths.
        diverged: bool,
        /// Which of the policy's actions were valued: `mode` or `sample`.
        valued_as: String,
    }
}

table! {
    pub struct ByDistance {
        /// From the nearest training row, in multiples of what is usual for training rows. In a tabular task, the first band has the pairs that were trained on, and `over 8` the others. The last row is `remainder`.
        distance: String,
        /// The mean over test rows of the sum of γᵗ εₜ at this distance. The column sums to the mean value error.
        part: Option<f64>,
        /// The same for |γᵗ εₜ|.
        absolute_part: Option<f64>,
        /// The share of the target's discounted steps that lie at this distance.
        occupancy: f64,
        /// Whether the estimator diverged on these paths.
        diverged: bool,
        /// Which of the policy's actions were valued: `mode` or `sample`.
        valued_as: String,
    }
}

table! {
    pub struct ByRow {
        /// The row of the test set, from 0.
        row: u64,
        /// Q(s, a) minus its true value.
        value_error: Option<f64>,
        /// The row's own Bellman error, which is all that `score` can see.
        first_part: Option<f64>,
        /// Σ γᵗ εₜ.
        summed_parts: Option<f64>,
        /// What lies past the horizon. With `summed_parts` it makes `value_error`.
        remainder: Option<f64>,
        /// Which of the policy's actions were valued: `mode` or `sample`.
        valued_as: String,
    }
}

fn write(job: &Job, sums: &Decomposition) -> Result<()> {
    let mut by_step = Vec::new();
    let mut cumulative = 0.0;
    for (step, share) in sums.by_step.iter().enumerate() {
        cumulative += share.part;
        by_step.push(ByStep {
            step: step as u64,
            remainder: step + 1 == sums.by_step.len(),
            part: finite(share.part),
            cumulative: finite(cumulative),
            absolute_part: finite(share.absolute_part),
            diverged: sums.diverged,
            valued_as: valued_actions(job.facts),
        });
    }
    ByStep::write(&by_step, job.facts, job.host.create(BY_STEP_FILE)?)?;

    let names = BANDS.iter().map(|(_, name)| *name).chain(["remainder"]);
    let all_steps: f64 = sums.by_distance.iter().map(|share| share.discount).sum();
    let mut by_distance = Vec::new();
    for (name, share) in names.zip(sums.by_distance) {
        by_distance.push(ByDistance {
            distance: name.into(),
            part: finite(share.part),
            absolute_part: finite(share.absolute_part),
            occupancy: share.discount / all_steps,
            diverged: sums.diverged,
            valued_as: valued_actions(job.facts),
        });
    }
    ByDistance::write(&by_distance, job.facts, job.host.create(BY_DISTANCE_FILE)?)?;

    let mut by_row = Vec::new();
    for (row, error) in sums.by_row.iter().enumerate() {
        by_row.push(ByRow {
            row: row as u64,
            value_error: finite(error.value_error),
            first_part: finite(error.first_part),
            summed_parts: finite(error.summed_parts),
            remainder: finite(error.remainder),
            valued_as: valued_actions(job.facts),
        });
    }
    ByRow::write(&by_row, job.facts, job.host.create(BY_ROW_FILE)?)
}

impl Kind for Decompose {
    const SIGNATURE: Signature = Signature {
        name: "decompose",
        roles: &[
            Role::new("estimator", "estimator", "A value network."),
            TARGET_POLICY,
            Role::new("dataset", "dataset", "The test rows to start from."),
            Role::new(
                "training",
                "dataset",
                "The data that the estimator was trained on.",
            ),
        ],
        sources: &[],
        makes: "decomposition",
        outputs: &[
            Output::table(BY_STEP_FILE, ByStep::COLUMNS),
            Output::table(BY_DISTANCE_FILE, ByDistance::COLUMNS),
            Output::table(BY_ROW_FILE, ByRow::COLUMNS),
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let mut known = same_world(inputs)?;
        let estimator = inputs.get("estimator");
        let target = Target::Policy(inputs.get("policy").id);
        let discounting = discounting_of("estimator", estimator)?;
        same_target("estimator", estimator, target, discounting.gamma)?;
        needs_network(estimator)?;
        needs_states(inputs)?;
        if estimator
            .fact(DATASET)
            .is_some_and(|own| own != inputs.get("training").id)
        {
            let message = "`estimator` was trained on other data than this";
            return Err(Refusal::new("training", message, "name its `dataset` here"));
        }
        known.set(POLICY, target);
        known.set(SAMPLES, inputs.get("policy").fact(SAMPLES));
        set_discounting(&mut known, discounting);
        Ok(known)
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        vec![
            ("decompose", VERSION.to_string()),
            inference_code(),
            task_code(inputs.get("policy")),
        ]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let policy = inputs.get("policy");
        let rows = max_rows(inputs.get("dataset"));
        let steps =
            discounting(&inputs.get("estimator").facts).map_or(0, Discounting::rollout_steps);
        let paths = rows * rollouts(&self.rollouts, inputs);
        let rows_in_memory = max_rows(inputs.get("training")) + 3 * rows;
        Cost {
            seconds: paths as f64
                * self.horizon.0.max(steps) as f64
                * (step_seconds(policy) + 1e-5),
            memory: (256 << 20) + Logs::memory(rows_in_memory, pair_width(policy)),
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (model, policy) = policy_in_task(job)?;
        let estimator = job.inputs.get("estimator");
        let q = read_value_function(job, estimator)?;
        let training = read_logs(job, "training")?;
        check_against_policy(job, job.inputs.get("training"), &training, &*policy)?;
        let decomposer = Decomposer {
            model: &model,
            policy: &*policy,
            q: &q,
            distances: &Remoteness::new(&model, &training.pairs),
            divergence: Provenance::of(job, estimator)?.divergence(&training, q.discounting),
            steps: self.horizon.0,
            samples: job.facts.fact(SAMPLES) == Some(true),
            rollouts: rollouts(&self.rollouts, job.inputs),
        };
        let starts = read_starts(job, &model, self.tolerance.0, |row| row)?;
        let progress = |done, total| job.host.progress(done, total);
        write(job, &decomposer.decompose(&starts, &progress)?)
    }
}
