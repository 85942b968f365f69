//! The `oracle` stage.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{
    DATASET, ENV, NOISE, POLICY, RANDOM_DYNAMICS, STATE, State, Target, set_discounting,
};
use super::inputs::{
    TARGET_POLICY, TRANSITIONS_FILE, VALUES_FILE, inference_code, is_on_policy, max_rows,
    needs_simulator, same_world, step_seconds, task_code,
};
use super::parameters::{
    Count, Fraction, HorizonSteps, Positive, horizon_of, no_noise, paper, settle_horizon,
};
use super::policies::policy_in_task;
use crate::algorithms::oracle;
use crate::domain::{Discounting, Transition};
use crate::facts::Known;
use crate::formats::table::{Rows, table};
use crate::formats::transitions;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::sim::{LoggedStates, MujocoTask};

/// Computes each row's true value by simulation.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Oracle {
    /// The most steps in a rollout, the row's own included. By default, enough to stand for an infinite horizon: 1,000 up to a discount of 0.99, and 10,046 at 0.999.
    #[serde(default)]
    horizon: Option<HorizonSteps>,
    /// The discount. It can be 1 with a `horizon`.
    #[serde(default = "paper::gamma_up_to_one")]
    gamma: Fraction,
    /// Above 0, rollouts follow the behaviour policy with this noise, which gives that policy's value.
    #[serde(default = "no_noise")]
    noise: Fraction,
    /// Seeds that noise.
    #[serde(default)]
    seed: u64,
    /// For imported data: how closely `qpos` and `qvel` must reproduce each logged step, as a share of one plus each value.
    #[serde(default = "tolerance")]
    tolerance: Positive,
}

pub(super) fn tolerance() -> Positive {
    Positive(1e-3)
}

impl Oracle {
    fn discounting(&self) -> Discounting {
        Discounting {
            gamma: self.gamma.0,
            horizon: horizon_of(&self.horizon),
        }
    }
}

table! {
    pub struct Value {
        /// The row of the dataset, from 0.
        row: u64,
        /// The discounted return from that row's state and action.
        q_true: f64,
    }
}

pub(super) fn needs_states(inputs: &Inputs) -> Result<(), Refusal> {
    if inputs.get("dataset").fact(STATE) == Some(State::None) {
        let message =
            "this dataset has no `qpos` and `qvel`, so the simulator cannot be put in its states";
        return Err(Refusal::new(
            "dataset",
            message,
            "`score`, `select` and `estimate` work without true values",
        ));
    }
    if inputs.get("policy").fact(RANDOM_DYNAMICS) == Some(true) {
        return Err(Refusal::new(
            "policy",
            "its task has `action_noise`, so a rollout from a row is one sample, and not the true value",
            "`returns` gives a policy's value over many episodes",
        ));
    }
    needs_simulator(inputs)
}

/// What `keep` takes of each row of the job's `dataset`, once the row has a whole state.
pub(super) fn read_starts<T>(
    job: &Job,
    model: &MujocoTask,
    tolerance: f64,
    keep: fn(Transition) -> T,
) -> Result<Vec<T>> {
    let path = job.input("dataset", TRANSITIONS_FILE)?;
    let logged = transitions::Layout::of_file(&path)?.state;
    let whole = model.state_fields();
    for ((name, logged), (_, own)) in logged.iter().zip(whole) {
        ensure!(
            *logged == own,
            "the dataset's `{name}` has {logged} values, but that of {} has {own}",
            model.name
        );
    }
    let mut partial = (logged.len() < whole.len()).then(|| LoggedStates::new(model, tolerance));
    let mut starts = Vec::new();
    transitions::read(&path, |mut row| {
        job.host.progress(0, 1)?;
        if let Some(states) = &mut partial {
            states.complete(&mut row);
        }
        starts.push(keep(row));
        Ok(())
    })?;
    if let Some(states) = partial {
        job.host.remark(states.finish()?);
    }
    Ok(starts)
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
        if self.noise.0 == 0.0 {
            self.seed = 0;
        }
        settle_horizon(&mut self.horizon, self.gamma.0)?;
        let steps = self.discounting().rollout_steps();
        self.horizon = Some(HorizonSteps::Steps(Count(steps)));
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        same_world(inputs)?;
        needs_states(inputs)?;
        let policy = inputs.get("policy");
        let mut known = Facts::new();
        known.set(ENV, policy.fact(ENV));
        known.set(POLICY, Target::Policy(policy.id));
        known.set(DATASET, inputs.get("dataset").id);
        known.set(NOISE, self.noise.0);
        set_discounting(&mut known, self.discounting());
        Ok(known)
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        vec![
            ("oracle", oracle::VERSION.to_string()),
            inference_code(),
            task_code(inputs.get("policy")),
        ]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let dataset = inputs.get("dataset");
        let sharing = if self.noise.0 == 0.0 && is_on_policy(dataset, inputs.get("policy")) {
            0.1
        } else {
            1.0
        };
        let steps = max_rows(dataset) as f64 * self.discounting().rollout_steps() as f64 * sharing;
        Cost {
            seconds: steps * step_seconds(inputs.get("policy")),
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
            discounting: self.discounting(),
            noise: self.noise.0,
            seed: self.seed,
        };
        let on_policy = is_on_policy(job.inputs.get("dataset"), job.inputs.get("policy"));
        let truth = oracle.values(&starts, on_policy, &|done, total| {
            job.host.progress(done, total)
        })?;
        job.host
            .note("simulator_steps", truth.simulator_steps.to_string());
        let rows: Vec<_> = (0..)
            .zip(truth.values)
            .map(|(row, q_true)| Value { row, q_true })
            .collect();
        Value::write(&rows, job.facts, job.host.create(VALUES_FILE)?)
    }
}
