//! The `decompose` stage.

use anyhow::Result;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{
    ESTIMATOR_FILE, TARGET_POLICY, TRANSITIONS_FILE, facts, inference_code, load_policy, max_rows,
    needs_network, pair_width, same_target, same_world, step_seconds, task_code,
};
use super::oracle::{needs_states, read_starts, tolerance};
use super::parameters::{Horizon, Positive};
use crate::algorithms::Dataset;
use crate::algorithms::decompose::{Decomposer, Distances, Path, SHORTEST_ROLLOUT, VERSION};
use crate::formats::table::{Rows, table};
use crate::formats::tensors::TensorFile;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::metrics::errors::diverged;
use crate::metrics::finite;
use crate::nn::{Activation, Frozen};

const BY_STEP_FILE: &str = "by_step.parquet";
const BY_DISTANCE_FILE: &str = "by_distance.parquet";
const BY_ROW_FILE: &str = "by_row.parquet";
/// The upper end and the name of each band of distances.
const BANDS: [(f64, &str); 5] = [
    (1.0, "up to 1"),
    (2.0, "1 to 2"),
    (4.0, "2 to 4"),
    (8.0, "4 to 8"),
    (f64::INFINITY, "over 8"),
];

/// Splits an estimator's value error into the discounted Bellman errors along the target's path.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Decompose {
    /// The steps from each row that get a part of their own. True values take this many, or 1,000 if that is more.
    #[serde(default = "horizon")]
    horizon: Horizon,
    /// For imported data, as in `oracle`.
    #[serde(default = "tolerance")]
    tolerance: Positive,
}

fn horizon() -> Horizon {
    Horizon(1000)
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
    }
}

table! {
    pub struct ByDistance {
        /// From the nearest training row, in multiples of what is usual for training rows. The last row is `remainder`.
        distance: String,
        /// The mean over test rows of the sum of γᵗ εₜ at this distance. The column sums to the mean value error.
        part: Option<f64>,
        /// The same for |γᵗ εₜ|.
        absolute_part: Option<f64>,
        /// The share of the target's discounted steps that lie at this distance.
        occupancy: f64,
        /// Whether the estimator diverged on these paths.
        diverged: bool,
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
    }
}

/// Sums of parts, of their sizes and of their discounts. The last entry of each list is the remainder's.
struct Sums {
    by_step: Vec<[f64; 3]>,
    by_distance: [[f64; 3]; BANDS.len() + 1],
    by_row: Vec<ByRow>,
    largest_reward: f64,
    diverged: bool,
}

impl Sums {
    fn add(&mut self, path: &Path, gamma: f64) {
        let (horizon, band) = (self.by_step.len() - 1, |distance: f64| {
            BANDS.iter().position(|(end, _)| distance <= *end)
        });
        let parts = path.parts.iter().zip(&path.distances).enumerate();
        let parts = parts.map(|(time, (&part, &distance))| {
            (
                time,
                band(distance).unwrap_or(BANDS.len() - 1),
                part,
                libm::pow(gamma, time as f64),
            )
        });
        for (time, band, part, discount) in
            parts.chain([(horizon, BANDS.len(), path.remainder, 0.0)])
        {
            for sums in [&mut self.by_step[time], &mut self.by_distance[band]] {
                *sums = [sums[0] + part, sums[1] + part.abs(), sums[2] + discount];
            }
        }
        self.diverged |= diverged(path.q.iter(), self.largest_reward, gamma);
        self.by_row.push(ByRow {
            row: self.by_row.len() as u64,
            value_error: finite(path.value_error),
            first_part: finite(path.parts[0]),
            summed_parts: finite(path.parts.iter().sum()),
            remainder: finite(path.remainder),
        });
    }

    fn write(&self, job: &Job) -> Result<()> {
        let (mean, mut so_far) = (|sum: f64| finite(sum / self.by_row.len() as f64), 0.0);
        let by_step = self
            .by_step
            .iter()
            .enumerate()
            .map(|(step, &[part, size, _])| {
                so_far += part;
                let remainder = step + 1 == self.by_step.len();
                ByStep {
                    step: step as u64,
                    remainder,
                    part: mean(part),
                    cumulative: mean(so_far),
                    absolute_part: mean(size),
                    diverged: self.diverged,
                }
            });
        ByStep::write(
            &by_step.collect::<Vec<_>>(),
            job.facts,
            job.host.create(BY_STEP_FILE)?,
        )?;
        let (names, all_steps) = (
            BANDS.iter().map(|(_, name)| *name).chain(["remainder"]),
            self.by_distance.iter().map(|it| it[2]).sum::<f64>(),
        );
        let by_distance = names
            .zip(self.by_distance)
            .map(|(name, [part, size, steps])| ByDistance {
                distance: name.into(),
                part: mean(part),
                absolute_part: mean(size),
                occupancy: steps / all_steps,
                diverged: self.diverged,
            });
        ByDistance::write(
            &by_distance.collect::<Vec<_>>(),
            job.facts,
            job.host.create(BY_DISTANCE_FILE)?,
        )?;
        ByRow::write(&self.by_row, job.facts, job.host.create(BY_ROW_FILE)?)
    }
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
        let (mut known, estimator, policy) = (
            same_world(inputs)?,
            inputs.get("estimator"),
            inputs.get("policy").id,
        );
        same_target(
            "estimator",
            estimator,
            &policy.to_string(),
            estimator.fact("gamma"),
        )?;
        needs_network(estimator).and_then(|()| needs_states(inputs))?;
        if estimator
            .facts
            .get("dataset")
            .is_some_and(|own| *own != inputs.get("training").id.to_string())
        {
            return Err(Refusal::new(
                "training",
                "`estimator` was trained on other data than this",
                "name its `dataset` here",
            ));
        }
        known.extend(facts([
            ("policy", &policy),
            ("gamma", &estimator.fact("gamma")),
        ]));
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
        let (policy, rows) = (inputs.get("policy"), max_rows(inputs.get("dataset")));
        let seconds =
            (rows * self.horizon.0.max(SHORTEST_ROLLOUT)) as f64 * (step_seconds(policy) + 1e-5);
        let memory = (256 << 20)
            + Dataset::memory(
                max_rows(inputs.get("training")) + 3 * rows,
                pair_width(policy),
            );
        Cost {
            seconds,
            memory,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let ((model, policy), gamma, horizon) = (
            load_policy(job)?,
            job.facts["gamma"].parse()?,
            self.horizon.0,
        );
        let network = Frozen::new(
            &TensorFile::read(&job.input("estimator", ESTIMATOR_FILE)?)?.weights("")?,
            Activation::Relu,
        );
        let training = Dataset::read(&job.input("training", TRANSITIONS_FILE)?, Some(&policy))?;
        let distances = Distances::new(&training.pairs);
        let decomposer = Decomposer {
            model: &model,
            policy: &policy,
            network: &network,
            distances: &distances,
            gamma,
            horizon,
        };
        let starts = read_starts(job, &model, self.tolerance.0, |row| row)?;
        let mut sums = Sums {
            by_step: vec![[0.0; 3]; horizon + 1],
            by_distance: Default::default(),
            by_row: Vec::new(),
            largest_reward: training.largest_reward(),
            diverged: false,
        };
        for chunk in starts.chunks(256) {
            let paths = chunk.par_iter().with_max_len(1).map(|start| {
                job.host.progress(sums.by_row.len(), starts.len())?;
                decomposer.follow(start)
            });
            paths
                .collect::<Result<Vec<_>>>()?
                .iter()
                .for_each(|path| sums.add(path, gamma));
        }
        sums.write(job)
    }
}
