//! The `evidence` stage.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::same_world;
use super::checkpoints::{JobCheckpoints, engine};
use super::dynamics::{DYNAMICS, read_dynamics, same_logs};
use super::effort::Effort;
use super::facts::{DATASET, GAMMA, HORIZON, POLICY, SAMPLES, Target, obs_columns};
use super::inputs::{
    TARGET_POLICY, inference_code, max_rows, needs_whole_episodes, pair_width, training_code,
};
use super::loading::{check_against_policy, discounting_in_logs, ratios, read_whole_episodes};
use super::parameters::{Fraction, HorizonSteps, horizon_of, multiply_adds, paper, settle_horizon};
use super::policies::read_policy;
use crate::algorithms::empirical::EmpiricalMdp;
use crate::algorithms::evidence::{Counting, Departure, Findings, Inquiry, VERSION, WithinLogs};
use crate::digest::Digest;
use crate::domain::{Decoding, Encoding, Horizon, Logs};
use crate::evaluation::margins::{MemberReturns, Opinion, Source, stake};
use crate::evaluation::statistics::{Interval, finite};
use crate::evaluation::verdict::Case;
use crate::facts::Known;
use crate::formats::cells::Cells;
use crate::formats::table::{Rows, table};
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
        /// `rollouts` and `fqe`, or else `tabular`, and where their weights allow it, `importance` and `doubly_robust`.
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
        /// The low end of its interval, if the error can be larger on one side.
        low: Option<f64>,
        /// The high end.
        high: Option<f64>,
    }
}

table! {
    pub struct Situation {
        /// The steps that the values sum over. Null if there is no limit.
        horizon_steps: Option<u64>,
        /// The size of the differences that the logs' rewards can make to a value.
        stake: f64,
        /// The distinct start states in the logs, or 1 for `tabular`, whose resamples allow for them.
        start_states: u64,
        /// The first step at which `strain` is above 3, or by which `unlogged_share` is 5% in a table. Null if there is none.
        leaves_at_step: Option<u64>,
        /// The input that lies farthest from the logs along the policy's episodes, or what it does that they never show.
        farthest_input: String,
        /// Its root mean square distance from the logs' mean, in their standard deviations.
        farthest_distance: Option<f64>,
        /// At most this discounted share of its episodes take a discrete action which the logs lack: in that state, if states are finite.
        unlogged_share: Option<f64>,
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
        /// Its discounted return with only the task's own noise. For `tabular`, the value on one resample of the logs.
        smooth: f64,
        /// The same when all the model's errors are drawn as noise.
        rough: f64,
        /// The model's mean strain over all its episodes.
        strain: f64,
    }
}

/// What a `verdict` needs of one result of this stage.
pub(super) fn read_case(job: &Job, evidence: &Artifact) -> Result<(Case, Situation)> {
    let read = |file| Cells::of_file(&job.path(evidence, file)?);
    let cells = read(SITUATION_FILE)?;
    let count = |name| anyhow::Ok(cells.number(name, 0)?.map(|it| it as u64));
    let situation = Situation {
        horizon_steps: count("horizon_steps")?,
        stake: cells.number("stake", 0)?.unwrap_or(0.0),
        start_states: count("start_states")?.unwrap_or(0),
        leaves_at_step: count("leaves_at_step")?,
        farthest_input: cells.text("farthest_input", 0)?,
        farthest_distance: cells.number("farthest_distance", 0)?,
        unlogged_share: cells.number("unlogged_share", 0)?,
    };

    let methods = read(METHODS_FILE)?;
    let mut opinions = Vec::new();
    for row in 0..methods.rows() {
        let cell = |name| anyhow::Ok(methods.number(name, row)?.unwrap_or(f64::NAN));
        let interval = Interval {
            low: cell("low")?,
            high: cell("high")?,
        };
        opinions.push(Opinion {
            source: Source::named(&methods.text("method", row)?).context("an unknown method")?,
            value: cell("value")?,
            margin: finite(cell("margin")?).unwrap_or(f64::INFINITY),
            bias: cell("bias")?,
            spread: cell("spread")?,
            standard_error: cell("standard_error")?,
            strain: cell("strain")?,
            interval: interval.if_finite(),
        });
    }

    let rollouts = read(ROLLOUTS_FILE)?;
    let smooth = rollouts.numbers("smooth")?;
    let rough = rollouts.numbers("rough")?;
    let strain = rollouts.numbers("strain")?;
    let mut members = Vec::<MemberReturns>::new();
    for (row, member) in rollouts.numbers("member")?.into_iter().enumerate() {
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
            low: opinion.interval.map(|it| it.low),
            high: opinion.interval.map(|it| it.high),
        });
    }
    MethodRow::write(&methods, job.facts, job.host.create(METHODS_FILE)?)?;

    let Findings {
        departure, members, ..
    } = findings;
    let situation = Situation {
        horizon_steps: horizon.steps().map(|steps| steps as u64),
        stake: findings.stake,
        start_states: members[0].start_states as u64,
        leaves_at_step: departure.leaves_at_step.map(|step| step as u64),
        farthest_input: departure.place.clone().unwrap_or_default(),
        farthest_distance: departure.distance,
        unlogged_share: departure.unlogged_share,
    };
    Situation::write(&[situation], job.facts, job.host.create(SITUATION_FILE)?)?;

    let steps = departure
        .by_step
        .iter()
        .map(|&(step, running, strain)| ByStep {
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
        known.set(SAMPLES, inputs.get("policy").fact(SAMPLES));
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
        ensure!(
            logs.step.contains(&0),
            "no row of this dataset is known to begin an episode, so it has no start states"
        );
        let discounting = discounting_in_logs(job, &logs, self.gamma.0, &self.horizon);
        let stake = stake(&logs, discounting);
        let ratios = ratios(job, &logs, target, &*policy, BANDWIDTH)?;
        let model = read_dynamics(job)?;
        let columns = obs_columns(job.facts);
        // Counting takes a category as it is.
        let encoding = Encoding::of(
            &logs,
            model
                .as_ref()
                .map_or_else(Default::default, |_| columns.clone()),
        );
        let encoded = encoding.logs(&logs);
        let logs = encoded.as_ref().unwrap_or(&logs);
        let policy = Decoding {
            policy: &*policy,
            encoding: &encoding,
        };

        let findings = match &model {
            Some(model) => {
                let engine = engine(job)?.on_the_cpu();
                let budget = self.effort.evidence();
                let inquiry = Inquiry {
                    logs,
                    model,
                    policy: &WithinLogs::new(&policy, logs),
                    encoding: &encoding,
                    stake,
                    discounting,
                    checkpoints: &JobCheckpoints::new(job, engine, budget.fqe_steps),
                    budget,
                    seed: self.seed,
                    engine,
                };
                inquiry.gather(ratios)?
            }
            None => {
                let mdp = &EmpiricalMdp::counted(logs);
                let counting = Counting {
                    logs,
                    mdp,
                    policy: &policy,
                    discounting,
                    stake,
                    seed: self.seed,
                };
                counting.gather(ratios, &columns, &|| job.host.progress(0, 1))?
            }
        };
        if let Departure {
            unlogged_share: Some(share @ 0.05..),
            place: Some(place),
            ..
        } = &findings.departure
        {
            job.host.remark(format!(
                "up to {:.0}% of the policy's episodes do something that the logs never show, most often {place}",
                100.0 * share
            ));
        }
        write(job, &findings, discounting.horizon)
    }
}
