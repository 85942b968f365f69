//! The `evidence` stage.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checkpoints::{JobCheckpoints, engine};
use super::dynamics::{DYNAMICS, read_dynamics, same_logs};
use super::effort::Effort;
use super::facts::{DATASET, GAMMA, HORIZON, POLICY, Target};
use super::inputs::{
    TARGET_POLICY, inference_code, max_rows, needs_whole_episodes, pair_width, same_world,
    training_code,
};
use super::loading::{check_against_policy, discounting_in_logs, ratios, read_whole_episodes};
use super::parameters::{Fraction, HorizonSteps, horizon_of, multiply_adds, paper, settle_horizon};
use super::policies::read_policy;
use crate::algorithms::evidence::{Departure, Findings, Inquiry, VERSION};
use crate::digest::Digest;
use crate::domain::{Horizon, Logs};
use crate::evaluation::margins::{self, MemberReturns, Opinion, Source};
use crate::evaluation::statistics::finite;
use crate::evaluation::verdict::Case;
use crate::facts::Known;
use crate::formats::table::{Rows, Table, table};
use crate::kind::{Artifact, Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};

const METHODS_FILE: &str = "methods.parquet";
const SITUATION_FILE: &str = "situation.parquet";
const STRAIN_FILE: &str = "strain.parquet";
const ROLLOUTS_FILE: &str = "rollouts.parquet";
/// Of the kernel, for importance weights.
const BANDWIDTH: f64 = 0.1;

/// Values one policy from logs, by several methods, each with the margin of its whole error.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    /// The discount. 1 gives the plain return of an episode.
    #[serde(default = "paper::gamma_up_to_one")]
    gamma: Fraction,
    /// The steps that a value sums over, or `infinite`. By default, the logs' time limit if they show one.
    #[serde(default)]
    horizon: Option<HorizonSteps>,
    /// How many episodes are run in the models, and how long FQE trains.
    #[serde(default)]
    effort: Effort,
    /// Seeds the start states, the noise and FQE.
    #[serde(default)]
    seed: u64,
}

table! {
    pub struct MethodRow {
        /// `rollouts` or `fqe`, and where their weights allow it, `importance` and `doubly_robust`.
        method: String,
        /// Its estimate. Null if it diverged.
        value: Option<f64>,
        /// Half the width of a 95% interval for its whole error. Null where nothing bounds that.
        margin: Option<f64>,
        /// The part of the margin for a bias that all its members share.
        bias: Option<f64>,
        /// The standard deviation between its members.
        spread: Option<f64>,
        /// The standard error from sampling start states or episodes.
        standard_error: Option<f64>,
        /// The models' disagreement along the policy's episodes, over that on held-out logs.
        strain: Option<f64>,
    }
}

table! {
    pub struct Situation {
        /// The steps that the values sum over. Null if there is no limit.
        horizon_steps: Option<u64>,
        /// The size of the differences that the logs' rewards can make to a value.
        stake: f64,
        /// The distinct start states in the logs.
        start_states: u64,
        /// The first step at which `strain` is above 3. Null if it never is.
        leaves_at_step: Option<u64>,
        /// The input that lies farthest from the logs along the policy's episodes, counted through the observation and then the action.
        farthest_input: u64,
        /// Its root mean square distance from the logs' mean, in their standard deviations.
        farthest_distance: f64,
    }
}

table! {
    pub struct ByStep {
        /// The step of the policy's episodes in the models. Every fourth is looked at.
        step: u64,
        /// The share of episodes that reach it.
        running: f64,
        /// The models' mean disagreement there, over that on held-out logs.
        strain: Option<f64>,
    }
}

table! {
    pub struct RolloutRow {
        /// The model, from 0.
        member: u64,
        /// The episode, from 0. It has the same start state and the same luck for every policy.
        episode: u64,
        /// Its discounted return with only the task's own noise.
        smooth: f64,
        /// The same when all the model's errors are drawn as noise.
        rough: f64,
        /// The model's mean strain over all its episodes.
        strain: f64,
    }
}

/// What a `verdict` needs of one result of this stage.
pub(super) fn read_case(job: &Job, evidence: &Artifact) -> Result<(Case, Situation)> {
    let column = |file, name| Table::open(&job.path(evidence, file)?)?.numbers(name);
    let only = |name| {
        column(SITUATION_FILE, name)?
            .pop()
            .context("an empty table")
    };
    let count = |name| anyhow::Ok(finite(only(name)?).map(|it| it as u64));
    let situation = Situation {
        horizon_steps: count("horizon_steps")?,
        stake: only("stake")?,
        start_states: only("start_states")? as u64,
        leaves_at_step: count("leaves_at_step")?,
        farthest_input: only("farthest_input")? as u64,
        farthest_distance: only("farthest_distance")?,
    };

    let names = Table::open(&job.path(evidence, METHODS_FILE)?)?.texts("method")?;
    let mut opinions = Vec::new();
    for (row, name) in names.iter().enumerate() {
        let cell = |name| anyhow::Ok(column(METHODS_FILE, name)?[row]);
        opinions.push(Opinion {
            source: Source::named(name).context("an unknown method")?,
            value: cell("value")?,
            margin: finite(cell("margin")?).unwrap_or(f64::INFINITY),
            bias: cell("bias")?,
            spread: cell("spread")?,
            standard_error: cell("standard_error")?,
            strain: cell("strain")?,
        });
    }

    let [member, smooth, rough, strain] =
        ["member", "smooth", "rough", "strain"].map(|it| column(ROLLOUTS_FILE, it));
    let [smooth, rough, strain] = [smooth?, rough?, strain?];
    let mut members = Vec::<MemberReturns>::new();
    for (row, member) in member?.into_iter().enumerate() {
        members.resize_with(member as usize + 1, MemberReturns::default);
        let own = &mut members[member as usize];
        own.smooth.push(smooth[row]);
        own.rough.push(rough[row]);
        own.strain = strain[row];
        own.start_states = situation.start_states as usize;
    }
    let stake = situation.stake;
    Ok((
        Case {
            opinions,
            members,
            stake,
        },
        situation,
    ))
}

fn write(job: &Job, findings: &Findings, horizon: Horizon) -> Result<()> {
    let mut methods = Vec::new();
    for opinion in &findings.opinions {
        methods.push(MethodRow {
            method: opinion.source.name().into(),
            value: finite(opinion.value),
            margin: finite(opinion.margin),
            bias: finite(opinion.bias),
            spread: finite(opinion.spread),
            standard_error: finite(opinion.standard_error),
            strain: finite(opinion.strain),
        });
    }
    MethodRow::write(&methods, job.facts, job.host.create(METHODS_FILE)?)?;

    let Departure { by_step, distances } = &findings.rollouts.departure;
    let members = &findings.rollouts.members;
    let farthest = (0..distances.len())
        .max_by(|&a, &b| distances[a].total_cmp(&distances[b]))
        .unwrap_or(0);
    let leaving = by_step
        .iter()
        .find(|(.., strain)| *strain > margins::UNFAMILIAR);
    let situation = Situation {
        horizon_steps: horizon.steps().map(|steps| steps as u64),
        stake: findings.stake,
        start_states: members[0].start_states as u64,
        leaves_at_step: leaving.map(|(step, ..)| *step as u64),
        farthest_input: farthest as u64,
        farthest_distance: distances[farthest],
    };
    Situation::write(&[situation], job.facts, job.host.create(SITUATION_FILE)?)?;

    let steps = by_step.iter().map(|&(step, running, strain)| ByStep {
        step: step as u64,
        running,
        strain: finite(strain),
    });
    ByStep::write(
        &steps.collect::<Vec<_>>(),
        job.facts,
        job.host.create(STRAIN_FILE)?,
    )?;

    let mut rollouts = Vec::new();
    for (member, returns) in (0..).zip(members) {
        for (episode, (&smooth, &rough)) in (0..).zip(returns.smooth.iter().zip(&returns.rough)) {
            let strain = returns.strain;
            rollouts.push(RolloutRow {
                member,
                episode,
                smooth,
                rough,
                strain,
            });
        }
    }
    RolloutRow::write(&rollouts, job.facts, job.host.create(ROLLOUTS_FILE)?)
}

impl Kind for Evidence {
    const SIGNATURE: Signature = Signature {
        name: "evidence",
        roles: &[
            TARGET_POLICY,
            Role::new("dataset", "dataset", "The logs."),
            DYNAMICS,
        ],
        sources: &[],
        makes: "evidence",
        outputs: &[
            Output::table(METHODS_FILE, MethodRow::COLUMNS),
            Output::table(SITUATION_FILE, Situation::COLUMNS),
            Output::table(STRAIN_FILE, ByStep::COLUMNS),
            Output::table(ROLLOUTS_FILE, RolloutRow::COLUMNS),
        ],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        // Here a missing horizon is not an infinite one, so only the check applies.
        match &self.horizon {
            Some(_) => settle_horizon(&mut self.horizon.clone(), self.gamma.0),
            None => Ok(()),
        }
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let mut known = same_world(inputs)?;
        needs_whole_episodes(inputs, "evidence")?;
        same_logs(inputs)?;
        known.set(POLICY, Target::Policy(inputs.get("policy").id));
        known.set(DATASET, inputs.get("dataset").id);
        known.set(GAMMA, self.gamma.0);
        known.set(
            HORIZON,
            self.horizon.as_ref().map(|_| horizon_of(&self.horizon)),
        );
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![
            ("evidence", VERSION.to_string()),
            inference_code(),
            training_code(),
        ]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let dataset = inputs.get("dataset");
        let rows = max_rows(dataset);
        let width = pair_width(dataset);
        let budget = self.effort.evidence();
        let models = self.effort.dynamics();
        let model_step = multiply_adds(3 * width, &models.hidden) + 70_000.0;
        let rollouts = (2 * models.members * budget.model_steps) as f64 * model_step;
        let fqe = (1024 * budget.fqe_steps) as f64 * multiply_adds(width, &budget.fqe_hidden);
        Cost {
            seconds: 3e-11 * (rollouts + fqe + 140_000.0 * rows as f64),
            memory: (64 << 20) + Logs::memory(rows, width) + 200 * rows as u64,
            // Not the digest under which `train` shares the same rows with more besides.
            shared: Some((Digest::of(dataset.id.as_bytes()), Logs::memory(rows, width))),
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let logs = job
            .host
            .shared(&|| Ok(Arc::new(read_whole_episodes(job)?)))?;
        let logs: Arc<Logs> = logs
            .downcast()
            .map_err(|_| anyhow!("the shared data is not a dataset"))?;
        let target = job.inputs.get("policy");
        let policy = read_policy(job, target)?;
        check_against_policy(job, job.inputs.get("dataset"), &logs, &*policy)?;
        let engine = engine(job)?.on_the_cpu();
        let budget = self.effort.evidence();
        let inquiry = Inquiry {
            logs: &logs,
            model: &read_dynamics(job)?,
            policy: &*policy,
            discounting: discounting_in_logs(job, &logs, self.gamma.0, &self.horizon),
            checkpoints: &JobCheckpoints::new(job, engine, budget.fqe_steps),
            budget,
            seed: self.seed,
            engine,
        };
        let findings = inquiry.gather(ratios(job, &logs, target, &*policy, BANDWIDTH)?)?;
        write(job, &findings, inquiry.discounting.horizon)
    }
}
