//! The `returns` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{ENV, GAMMA, HORIZON, NOISE, POLICY, SAMPLES, SEED, Target, valued_actions};
use super::inputs::{inference_code, needs_simulator, step_seconds, task_code};
use super::parameters::{Episodes, Fraction, Steps, no_noise, paper};
use super::policies::{policy_in_task, read_policy_and_task};
use crate::algorithms::returns::{ExactReturns, Plan, episode_returns, exact_returns, exact_value};
use crate::domain::{Discounting, Horizon};
use crate::evaluation::grades::Truth;
use crate::evaluation::statistics::{mean, standard_deviation, standard_error};
use crate::facts::Known;
use crate::formats::table::{Rows, Table, table};
use crate::kind::{Artifact, Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};

const RETURNS_FILE: &str = "returns.parquet";
const SUMMARY_FILE: &str = "summary.parquet";
const EXACT_FILE: &str = "exact.parquet";

/// Runs a policy for whole episodes, and adds up their rewards. In a tabular task, the means are exact.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Returns {
    /// How many episodes to run.
    #[serde(default = "episodes")]
    episodes: Episodes,
    /// Noise on the policy's actions, as in `collect`.
    #[serde(default = "no_noise")]
    noise: Fraction,
    /// The discount of `discounted_return`.
    #[serde(default = "paper::gamma_up_to_one")]
    gamma: Fraction,
    /// The steps after which an episode is cut. By default, the task's time limit.
    #[serde(default)]
    horizon: Option<Steps>,
    /// Seeds the start states and the noise. With one seed, all policies of a task start from the same states.
    #[serde(default)]
    seed: u64,
}

fn episodes() -> Episodes {
    Episodes(100)
}

table! {
    pub struct Return {
        /// The episode's number, from 0.
        episode: u64,
        /// The sum of its rewards.
        r#return: f64,
        /// Σ γᵗ rₜ, up to its end.
        discounted_return: f64,
        /// Its steps.
        length: u64,
        /// It ended in a terminal, such as a fall, and not at the time limit.
        terminal: bool,
        /// Which of the policy's actions were taken: `mode` or `sample`.
        valued_as: String,
    }
}

table! {
    pub struct Summary {
        /// The number of episodes.
        episodes: u64,
        /// Their mean return.
        return_mean: f64,
        /// Its sample standard deviation. Null for one episode.
        return_std: Option<f64>,
        /// The standard error of `return_mean`. Null for one episode, and 0 if it is exact.
        return_stderr: Option<f64>,
        /// Their mean discounted return.
        discounted_mean: f64,
        /// Its sample standard deviation.
        discounted_std: Option<f64>,
        /// The standard error of `discounted_mean`.
        discounted_stderr: Option<f64>,
        /// Their mean length.
        length_mean: f64,
        /// The three means are not those of the episodes, but the exact ones of a tabular task.
        exact: bool,
        /// Which of the policy's actions were taken: `mode` or `sample`.
        valued_as: String,
    }
}

table! {
    pub struct ExactValue {
        /// A number of steps, from 1. Null stands for any longer horizon, and an infinite one. Only a tabular task has rows.
        horizon: Option<u64>,
        /// The expected discounted return over so many steps.
        value: f64,
    }
}

impl Summary {
    fn of(rows: &[Return], valued_as: String) -> Self {
        let column = |value: fn(&Return) -> f64| rows.iter().map(value).collect::<Vec<_>>();
        let plain = column(|row| row.r#return);
        let discounted = column(|row| row.discounted_return);
        Self {
            episodes: rows.len() as u64,
            return_mean: mean(&plain),
            return_std: standard_deviation(&plain),
            return_stderr: standard_error(&plain),
            discounted_mean: mean(&discounted),
            discounted_std: standard_deviation(&discounted),
            discounted_stderr: standard_error(&discounted),
            length_mean: mean(&column(|row| row.length as f64)),
            exact: false,
            valued_as,
        }
    }

    fn made_exact(self, exact: &ExactReturns, steps: usize) -> Self {
        Self {
            return_mean: exact.total,
            return_stderr: Some(0.0),
            discounted_mean: exact.by_horizon[steps - 1],
            discounted_stderr: Some(0.0),
            length_mean: exact.length,
            exact: true,
            ..self
        }
    }
}

fn exact_rows(exact: &ExactReturns) -> Vec<ExactValue> {
    let row = |horizon, &value| ExactValue { horizon, value };
    let mut rows = Vec::new();
    for (steps, value) in (1..).zip(&exact.by_horizon) {
        rows.push(row(Some(steps), value));
    }
    let limit = exact.by_horizon.last().filter(|_| exact.is_settled);
    rows.extend(limit.map(|value| row(None, value)));
    rows
}

/// What is known of a policy's discounted return.
#[derive(Default)]
pub(super) struct TrueReturns {
    /// Those of some episodes.
    pub episodes: Vec<f64>,
    /// Their expectation, in a tabular task.
    pub exact: Option<f64>,
}

impl TrueReturns {
    /// Adds more episodes of the same policy.
    pub fn extend(&mut self, other: Self) {
        self.episodes.extend(other.episodes);
        self.exact = self.exact.or(other.exact);
    }

    pub fn truth(&self) -> Truth {
        match self.exact {
            Some(value) => Truth {
                value,
                margin: Some(0.0),
            },
            None => Truth::of(&self.episodes),
        }
    }
}

fn logged_exact_value(job: &Job, returns: &Artifact, horizon: Horizon) -> Result<Option<f64>> {
    let column = |name| Table::open(&job.path(returns, EXACT_FILE)?)?.numbers(name);
    let is_asked = |own: f64| own.is_nan() || horizon == Horizon::Steps(own as usize);
    let mut rows = column("horizon")?.into_iter().zip(column("value")?);
    Ok(rows.find(|&(own, _)| is_asked(own)).map(|(_, value)| value))
}

/// Each episode's discounted return, from the result of a `returns` stage. There are none if its
/// episodes stop so much before or after the horizon that they are another quantity.
fn logged_episodes(
    job: &Job,
    returns: &Artifact,
    quantity: Discounting,
) -> Result<Option<Vec<f64>>> {
    let column = |name| Table::open(&job.path(returns, RETURNS_FILE)?)?.numbers(name);
    for (length, terminal) in column("length")?.into_iter().zip(column("terminal")?) {
        if !quantity.is_summed_by(length as usize, terminal == 1.0) {
            return Ok(None);
        }
    }
    column("discounted_return").map(Some)
}

/// From the result of a `returns` stage, if that holds this quantity.
pub(super) fn logged_truth(
    job: &Job,
    returns: &Artifact,
    quantity: Discounting,
) -> Result<Option<Truth>> {
    let exact = logged_exact_value(job, returns, quantity.horizon)?;
    let episodes = logged_episodes(job, returns, quantity)?.unwrap_or_default();
    let is_known = exact.is_some() || !episodes.is_empty();
    Ok(is_known.then(|| TrueReturns { episodes, exact }.truth()))
}

/// Episodes of the wrong length are run again from their start states.
pub(super) fn true_returns(
    job: &Job,
    returns: &Artifact,
    policy: &Artifact,
    quantity: Discounting,
) -> Result<TrueReturns> {
    let mut exact = logged_exact_value(job, returns, quantity.horizon)?;
    if let Some(episodes) = logged_episodes(job, returns, quantity)? {
        return Ok(TrueReturns { episodes, exact });
    }
    let (task, policy) = read_policy_and_task(job, policy)?;
    let pause = || job.host.progress(0, 1);
    if let (Some(task), None) = (task.tabular(), exact) {
        exact = Some(exact_value(task, &*policy, quantity, &pause)?);
    }
    let plan = Plan {
        episodes: Table::open(&job.path(returns, RETURNS_FILE)?)?.rows(),
        gamma: quantity.gamma,
        steps: quantity.steps_for_all_but(1e-4),
        seed: returns.facts.required(SEED)?,
    };
    let earned = episode_returns(&task, &*policy, plan, &|_, _| pause())?;
    let episodes = earned.iter().map(|it| it.discounted).collect();
    Ok(TrueReturns { episodes, exact })
}

impl Kind for Returns {
    const SIGNATURE: Signature = Signature {
        name: "returns",
        roles: &[Role::new(
            "policy",
            "policy",
            "The policy to run. It names the task.",
        )],
        sources: &[],
        makes: "returns",
        outputs: &[
            Output::table(RETURNS_FILE, Return::COLUMNS),
            Output {
                headline: &[
                    "episodes",
                    "return_mean",
                    "return_std",
                    "discounted_mean",
                    "length_mean",
                    "valued_as",
                ],
                ..Output::table(SUMMARY_FILE, Summary::COLUMNS)
            },
            Output::table(EXACT_FILE, ExactValue::COLUMNS),
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        needs_simulator(inputs)?;
        let policy = inputs.get("policy");
        let mut known = Facts::new();
        known.set(ENV, policy.fact(ENV));
        known.set(POLICY, Target::Policy(policy.id));
        known.set(NOISE, self.noise.0);
        known.set(GAMMA, self.gamma.0);
        known.set(SEED, self.seed);
        known.set(SAMPLES, policy.fact(SAMPLES));
        known.set(
            HORIZON,
            self.horizon.as_ref().map(|steps| Horizon::Steps(steps.0)),
        );
        Ok(known)
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        vec![
            ("returns", 4.to_string()),
            inference_code(),
            task_code(inputs.get("policy")),
        ]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let seconds = self.episodes.0 as f64
            * self.horizon.as_ref().map_or(1000, |it| it.0) as f64
            * step_seconds(inputs.get("policy"));
        Cost {
            seconds,
            memory: 96 << 20,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (model, policy) = policy_in_task(job)?;
        let behavior = model.behavior(&*policy, self.noise.0)?;
        let plan = Plan {
            episodes: self.episodes.0,
            gamma: self.gamma.0,
            steps: self.horizon.as_ref().map_or(model.time_limit, |it| it.0),
            seed: self.seed,
        };
        let progress = |done, total| job.host.progress(done, total);
        let valued_as = valued_actions(job.facts);
        let mut rows = Vec::new();
        for (episode, earned) in (0..).zip(episode_returns(&model, &*behavior, plan, &progress)?) {
            rows.push(Return {
                episode,
                r#return: earned.total,
                discounted_return: earned.discounted,
                length: earned.length as u64,
                terminal: earned.terminal,
                valued_as: valued_as.clone(),
            });
        }
        let mut summary = Summary::of(&rows, valued_as);
        let mut exact_values = Vec::new();
        if let Some(task) = model.tabular() {
            let exact = exact_returns(task, &*behavior, plan, &|| progress(0, 1))?;
            summary = summary.made_exact(&exact, plan.steps);
            exact_values = exact_rows(&exact);
        }
        Return::write(&rows, job.facts, job.host.create(RETURNS_FILE)?)?;
        Summary::write(&[summary], job.facts, job.host.create(SUMMARY_FILE)?)?;
        ExactValue::write(&exact_values, job.facts, job.host.create(EXACT_FILE)?)
    }
}
