//! The `oracle` stage.

use std::iter::zip;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::same_world;
use super::facts::{DATASET, ENV, NOISE, POLICY, SAMPLES, Target, set_discounting, valued_actions};
use super::inputs::{
    TARGET_POLICY, VALUES_FILE, inference_code, is_on_policy, is_tabular, max_rows, step_seconds,
    task_code,
};
use super::parameters::{
    Count, Episodes, Fraction, HorizonSteps, Positive, horizon_of, no_noise, paper, settle_horizon,
};
use super::policies::policy_in_task;
use super::starts::{has_random_futures, needs_states, read_starts, rollouts, tolerance};
use crate::algorithms::oracle;
use crate::domain::{Discounting, Horizon};
use crate::facts::Known;
use crate::formats::table::{self, Rows};
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};

/// Computes each row's true value: by simulation, or exactly in a tabular task.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Oracle {
    /// The most steps in a rollout, the row's own included. By default, enough to stand for an infinite horizon: 1,000 up to a discount of 0.99, and 10,046 at 0.999. In a tabular task it is infinite.
    #[serde(default)]
    horizon: Option<HorizonSteps>,
    /// The discount. It can be 1 with a `horizon`, or in a tabular task.
    #[serde(default = "paper::gamma_up_to_one")]
    gamma: Fraction,
    /// Above 0, rollouts follow the behaviour policy with this noise, which gives that policy's value.
    #[serde(default = "no_noise")]
    noise: Fraction,
    /// How many random rollouts to average for each row. By default 32 if the policy samples or the dynamics are random, and otherwise 1.
    #[serde(default)]
    rollouts: Option<Episodes>,
    /// Seeds the random rollouts.
    #[serde(default)]
    seed: u64,
    /// For imported data: how closely the simulator must reproduce each logged step, as a share of one plus each value.
    #[serde(default = "tolerance")]
    tolerance: Positive,
    /// This and the next are what `settle` forgets, since most tasks and policies make nothing of them.
    /// Where they count, `code` puts them into the key.
    #[serde(skip)]
    is_infinite: bool,
    #[serde(skip)]
    given_seed: u64,
}

impl Oracle {
    fn discounting(&self, inputs: &Inputs) -> Discounting {
        let is_infinite = self.is_infinite && is_tabular(inputs.get("policy"));
        Discounting {
            gamma: self.gamma.0,
            horizon: match is_infinite {
                true => Horizon::Infinite,
                false => horizon_of(&self.horizon),
            },
        }
    }

    fn seed(&self, inputs: &Inputs) -> u64 {
        match has_random_futures(inputs) {
            true => self.given_seed,
            false => self.seed,
        }
    }
}

crate::table! {
    pub struct Value {
        /// The row of the dataset, from 0.
        row: u64,
        /// The discounted return from that row's state and action, or its mean over the rollouts.
        q_true: f64,
        /// Its standard error: 0 if it is exact, and null from one random rollout. A deterministic policy in a deterministic MuJoCo task has this column and the next only with `rollouts`.
        q_true_stderr: Option<f64>,
        /// Which of the policy's actions were valued: `mode` or `sample`.
        valued_as: String,
    }
}

fn write(job: &Job, truth: oracle::TrueValues, is_described: bool) -> Result<()> {
    let mut rows = Vec::new();
    for (row, (q_true, q_true_stderr)) in (0..).zip(zip(truth.values, truth.standard_errors)) {
        rows.push(Value {
            row,
            q_true,
            q_true_stderr,
            valued_as: valued_actions(job.facts),
        });
    }
    // Results that the first release could compute keep their bytes, so nothing after them reruns.
    let mut columns = Value::columns(&rows);
    columns.retain(|(name, _)| is_described || ["row", "q_true"].contains(name));
    table::write(columns, job.facts, job.host.create(VALUES_FILE)?)
}

impl Kind for Oracle {
    const SIGNATURE: Signature = Signature {
        name: "oracle",
        roles: &[
            TARGET_POLICY,
            Role::new("dataset", "dataset", "The rows to start from."),
        ],
        sources: &[],
        makes: "true values",
        outputs: &[Output::table(VALUES_FILE, Value::COLUMNS)],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        self.given_seed = self.seed;
        if self.noise.0 == 0.0 {
            self.seed = 0;
        }
        self.is_infinite = horizon_of(&self.horizon) == Horizon::Infinite;
        if self.is_infinite {
            let steps = Discounting::infinite(self.gamma.0).rollout_steps();
            self.horizon = Some(HorizonSteps::Steps(Count(steps)));
        }
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        same_world(inputs)?;
        needs_states(inputs)?;
        let policy = inputs.get("policy");
        if self.is_infinite && !is_tabular(policy) {
            settle_horizon(&mut None, self.gamma.0)?;
        }
        let mut known = Facts::new();
        known.set(ENV, policy.fact(ENV));
        known.set(POLICY, Target::Policy(policy.id));
        known.set(DATASET, inputs.get("dataset").id);
        known.set(NOISE, self.noise.0);
        known.set(SAMPLES, policy.fact(SAMPLES));
        set_discounting(&mut known, self.discounting(inputs));
        Ok(known)
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        let mut code = vec![
            ("oracle", oracle::VERSION.to_string()),
            inference_code(),
            task_code(inputs.get("policy")),
        ];
        if is_tabular(inputs.get("policy")) {
            code.push(("horizon", self.discounting(inputs).horizon.to_string()));
        } else if has_random_futures(inputs) {
            code.push(("seed", self.given_seed.to_string()));
        }
        code
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let dataset = inputs.get("dataset");
        let policy = inputs.get("policy");
        let length = self.discounting(inputs).rollout_steps() as f64;
        let steps_per_row = if is_tabular(policy) {
            1.0
        } else if self.noise.0 > 0.0 || has_random_futures(inputs) {
            length * rollouts(&self.rollouts, inputs) as f64
        } else if is_on_policy(dataset, policy) {
            length * 0.1
        } else {
            length
        };
        Cost {
            seconds: max_rows(dataset) as f64 * steps_per_row * step_seconds(policy),
            memory: (64 << 20) + 800 * max_rows(dataset) as u64,
            shared: None,
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (model, policy) = policy_in_task(job)?;
        let starts = read_starts(job, &model, self.tolerance.0, oracle::Start::from)?;
        let oracle = oracle::Oracle {
            model: &model,
            policy: &*policy,
            discounting: self.discounting(job.inputs),
            noise: self.noise.0,
            samples: job.facts.fact(SAMPLES) == Some(true),
            rollouts: rollouts(&self.rollouts, job.inputs),
            seed: self.seed(job.inputs),
        };
        let on_policy = is_on_policy(job.inputs.get("dataset"), job.inputs.get("policy"));
        let truth = oracle.values(&starts, on_policy, &|done, total| {
            job.host.progress(done, total)
        })?;
        job.host
            .note("simulator_steps", truth.simulator_steps.to_string());
        let is_plain = model.mujoco().is_some() && !has_random_futures(job.inputs);
        write(job, truth, !is_plain || self.rollouts.is_some())
    }
}
