//! The `returns` stage.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{facts, inference_code, load_policy, needs_simulator, step_seconds, task_code};
use super::parameters::{BelowOne, Episodes, Fraction, no_noise, paper};
use crate::formats::table::{Rows, table};
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::metrics::statistics::{mean, standard_deviation};
use crate::random::Streams;
use crate::sim::Episode;

pub(super) const RETURNS_FILE: &str = "returns.parquet";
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
    #[serde(default = "paper::gamma")]
    gamma: BelowOne,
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
        Ok(facts([
            ("env", &policy.fact("env")),
            ("policy", &policy.id),
            ("noise", &self.noise.0),
            ("gamma", &self.gamma.0),
        ]))
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        vec![
            ("returns", 1.to_string()),
            inference_code(),
            task_code(inputs.get("policy")),
        ]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let seconds = self.episodes.0 as f64 * 1000.0 * step_seconds(inputs.get("policy"));
        Cost {
            seconds,
            memory: 96 << 20,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (model, policy) = load_policy(job)?;
        let (streams, done) = (
            Streams::new("returns episodes", &[self.seed]),
            AtomicUsize::new(0),
        );
        let rows = (0..self.episodes.0)
            .into_par_iter()
            .with_max_len(1)
            .map(|episode| {
                job.host
                    .progress(done.fetch_add(1, Relaxed), self.episodes.0)?;
                let (mut row, mut discount) = (
                    Return {
                        episode: episode as u64,
                        ..Return::default()
                    },
                    1.0,
                );
                for step in Episode::new(
                    &model,
                    &policy,
                    self.noise.0,
                    row.episode,
                    streams.stream(row.episode),
                ) {
                    let step = step?;
                    row.r#return += step.reward;
                    row.discounted_return += discount * step.reward;
                    (row.length, row.terminal, discount) =
                        (row.length + 1, step.terminal, discount * self.gamma.0);
                }
                Ok(row)
            });
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let column = |value: fn(&Return) -> f64| rows.iter().map(value).collect::<Vec<_>>();
        let (plain, discounted) = (
            column(|row| row.r#return),
            column(|row| row.discounted_return),
        );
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
