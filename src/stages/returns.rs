//! The `returns` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{ENV, GAMMA, HORIZON, NOISE, POLICY, SEED, Target};
use super::inputs::{inference_code, needs_simulator, step_seconds, task_code};
use super::parameters::{Episodes, Fraction, Steps, no_noise, paper};
use super::policies::{policy_in_task, read_policy_and_task};
use crate::algorithms::returns::{Plan, episode_returns};
use crate::domain::{Behavior, Discounting, Horizon};
use crate::evaluation::statistics::{mean, standard_deviation};
use crate::facts::Known;
use crate::formats::table::{Rows, Table, table};
use crate::kind::{Artifact, Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};

const RETURNS_FILE: &str = "returns.parquet";
const SUMMARY_FILE: &str = "summary.parquet";

/// Runs a policy for whole episodes, and adds up their rewards.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Returns {
    /// How many episodes to run.
    #[serde(default = "episodes")]
    episodes: Episodes,
    /// The chance of a uniform action, and the Gaussian noise on the others as a share of the action bound.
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
        /// It ended in a fall, and not at the time limit.
        terminal: bool,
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
        /// Their mean discounted return.
        discounted_mean: f64,
        /// Its sample standard deviation.
        discounted_std: Option<f64>,
        /// Their mean length.
        length_mean: f64,
    }
}

/// Each episode's discounted return, from the result of a `returns` stage. There are none if its
/// episodes stop so much before or after the horizon that they are another quantity.
pub(super) fn logged_returns(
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

/// The same, but episodes of the wrong length are run again from their start states.
pub(super) fn true_returns(
    job: &Job,
    returns: &Artifact,
    policy: &Artifact,
    quantity: Discounting,
) -> Result<Vec<f64>> {
    if let Some(logged) = logged_returns(job, returns, quantity)? {
        return Ok(logged);
    }
    let (task, policy) = read_policy_and_task(job, policy)?;
    let episodes = Table::open(&job.path(returns, RETURNS_FILE)?)?.rows();
    let plan = Plan {
        episodes,
        gamma: quantity.gamma,
        steps: quantity.steps_for_all_but(1e-4),
        seed: returns.facts.required(SEED)?,
    };
    let earned = episode_returns(&task, &*policy, plan, &|_, _| job.host.progress(0, 1))?;
    Ok(earned.iter().map(|it| it.discounted).collect())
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
                ],
                ..Output::table(SUMMARY_FILE, Summary::COLUMNS)
            },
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
        known.set(
            HORIZON,
            self.horizon.as_ref().map(|steps| Horizon::Steps(steps.0)),
        );
        Ok(known)
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        vec![
            ("returns", 3.to_string()),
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
        let behavior = Behavior {
            target: &*policy,
            noise: self.noise.0,
        };
        let plan = Plan {
            episodes: self.episodes.0,
            gamma: self.gamma.0,
            steps: self.horizon.as_ref().map_or(model.time_limit, |it| it.0),
            seed: self.seed,
        };
        let progress = |done, total| job.host.progress(done, total);
        let mut rows = Vec::new();
        for (episode, earned) in (0..).zip(episode_returns(&model, &behavior, plan, &progress)?) {
            rows.push(Return {
                episode,
                r#return: earned.total,
                discounted_return: earned.discounted,
                length: earned.length as u64,
                terminal: earned.terminal,
            });
        }
        let column = |value: fn(&Return) -> f64| rows.iter().map(value).collect::<Vec<_>>();
        let plain = column(|row| row.r#return);
        let discounted = column(|row| row.discounted_return);
        let summary = Summary {
            episodes: rows.len() as u64,
            return_mean: mean(&plain),
            return_std: standard_deviation(&plain),
            discounted_mean: mean(&discounted),
            discounted_std: standard_deviation(&discounted),
            length_mean: mean(&column(|row| row.length as f64)),
        };
        Return::write(&rows, job.facts, job.host.create(RETURNS_FILE)?)?;
        Summary::write(&[summary], job.facts, job.host.create(SUMMARY_FILE)?)
    }
}
