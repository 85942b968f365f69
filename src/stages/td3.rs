//! The `td3` stage.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checkpoints::{JobCheckpoints, engine};
use super::facts::ACTION_LABELS;
use super::inputs::{
    LOG_FILE, MULTIPLY_ADD_SECONDS, POLICY_FILE, env_code, env_step_seconds, inference_code,
    training_code, widths,
};
use super::parameters::{
    BatchSize, BelowOne, Count, Fraction, Positive, Tau, Widths, multiply_adds, paper,
};
use super::task::{OWN_TASK, TaskName, chosen, chosen_model, policy_file};
use crate::algorithms::td3::{Plan, Settings, VERSION, train_policy};
use crate::facts::Known;
use crate::formats::table::{Rows, table};
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::nn::Precision;

/// Trains a deterministic policy with TD3.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Td3 {
    /// One of Gymnasium's tasks.
    #[serde(default)]
    env: Option<TaskName>,
    /// The number of actions to take. Each is followed by one update.
    #[serde(default = "count::<3_000_000>")]
    steps: Count,
    /// Seeds the weights, the start states, the noise and the batches.
    #[serde(default)]
    seed: u64,
    /// The widths of the hidden ReLU layers of the actor and both critics.
    #[serde(default = "paper::hidden")]
    hidden: Widths,
    /// Transitions per update.
    #[serde(default = "paper::batch_size")]
    batch_size: BatchSize,
    /// Adam's learning rate.
    #[serde(default = "paper::learning_rate")]
    learning_rate: Positive,
    /// The discount.
    #[serde(default = "paper::gamma")]
    gamma: BelowOne,
    /// How far the target networks move at each update of the actor.
    #[serde(default = "paper::tau")]
    tau: Tau,
    /// How many of the latest transitions batches are drawn from.
    #[serde(default = "paper::million")]
    buffer_size: Count,
    /// The uniform actions that come first, without updates.
    #[serde(default = "random_steps")]
    random_steps: usize,
    /// Gaussian noise on the actions taken, as a share of the action bound.
    #[serde(default = "tenths::<1>")]
    exploration_noise: Fraction,
    /// Gaussian noise on the target actor's actions, as a share of the action bound.
    #[serde(default = "tenths::<2>")]
    target_noise: Fraction,
    /// The limit on that noise.
    #[serde(default = "tenths::<5>")]
    target_noise_clip: Fraction,
    /// Updates of the critics per update of the actor.
    #[serde(default = "count::<2>")]
    policy_delay: Count,
    /// Steps between evaluations. The last step is evaluated too.
    #[serde(default = "count::<25_000>")]
    eval_every: Count,
    /// Episodes without noise per evaluation.
    #[serde(default = "count::<10>")]
    eval_episodes: Count,
    /// Which policy to keep: the last, or the one with the best evaluation.
    #[serde(default)]
    keep: Keep,
    /// `mixed` lets the large products use 16-bit integers.
    #[serde(default)]
    precision: Precision,
}

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Keep {
    #[default]
    Last,
    Best,
}

fn count<const N: usize>() -> Count {
    Count(N)
}

fn tenths<const N: u8>() -> Fraction {
    Fraction(f64::from(N) / 10.0)
}

fn random_steps() -> usize {
    25_000
}

table! {
    pub struct Evaluation {
        /// The actions taken so far.
        step: u64,
        /// The training episodes finished so far.
        episodes: u64,
        /// The mean return of the evaluation's episodes.
        return_mean: f64,
        /// Their standard deviation.
        return_std: f64,
        /// Whether this is the policy that was kept.
        kept: bool,
    }
}

impl Td3 {
    fn settings(&self) -> Settings {
        Settings {
            seed: self.seed,
            hidden: self.hidden.0.clone(),
            batch_size: self.batch_size.0,
            learning_rate: self.learning_rate.0,
            gamma: self.gamma.0,
            tau: self.tau.0,
            random_steps: self.random_steps,
            exploration_noise: self.exploration_noise.0,
            target_noise: self.target_noise.0,
            target_noise_clip: self.target_noise_clip.0,
            policy_delay: self.policy_delay.0,
            precision: self.precision,
        }
    }

    fn env(&self) -> Option<&str> {
        self.env.as_ref().map(|env| env.0.as_str())
    }

    fn capacity(&self) -> usize {
        self.buffer_size.0.min(self.steps.0)
    }
}

impl Kind for Td3 {
    const SIGNATURE: Signature = Signature {
        name: "td3",
        roles: &[OWN_TASK],
        sources: &[],
        makes: "policy",
        outputs: &[
            Output::file(POLICY_FILE),
            Output {
                passed_on: false,
                headline: &["step", "return_mean", "return_std"],
                headline_rows: Some(("kept", "step")),
                ..Output::table(LOG_FILE, Evaluation::COLUMNS)
            },
        ],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        if self.steps.0 <= self.random_steps {
            let message = format!(
                "all {} steps would be random, so the policy would never be trained",
                self.steps.0
            );
            return Err(Refusal::new(
                "steps",
                message,
                format!(
                    "raise it, or lower `random_steps` from {}",
                    self.random_steps
                ),
            ));
        }
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let known = chosen(self.env(), inputs)?.ok_or_else(|| {
            Refusal::new(
                "env",
                "`td3` needs `env`",
                "add it, or a `task` of your own",
            )
        })?;
        if known.fact(ACTION_LABELS).is_some() {
            return Err(Refusal::new(
                if self.env.is_some() { "env" } else { "task" },
                "TD3 needs continuous actions, and this task's are discrete",
                "train the policy elsewhere, as with Stable-Baselines3's PPO or DQN, and use `load_policy`",
            ));
        }
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![
            ("td3", VERSION.to_string()),
            inference_code(),
            training_code(),
            env_code(self.env().unwrap_or_default()),
        ]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let (obs, action) = widths(&self.describe(inputs).unwrap_or_default());
        let weights = multiply_adds(obs + action, &self.hidden.0);
        let evaluations = self.steps.0.div_ceil(self.eval_every.0) as f64;
        let actions = self.steps.0 as f64 + evaluations * self.eval_episodes.0 as f64 * 1000.0;
        Cost {
            seconds: actions * env_step_seconds(self.env().unwrap_or_default())
                + self.steps.0 as f64
                    * 9.0
                    * weights
                    * self.batch_size.0 as f64
                    * MULTIPLY_ADD_SECONDS,
            memory: (128 << 20)
                + (4 * self.capacity() * (2 * obs + action + 2)) as u64
                + (weights * 120.0) as u64,
            shared: None,
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let model = chosen_model(job)?.context("there is no task")?;
        let engine = engine(job)?.on_the_cpu();
        job.host
            .note("arithmetic", engine.arithmetic(self.precision));
        let plan = Plan {
            steps: self.steps.0,
            buffer_size: self.capacity(),
            eval_every: self.eval_every.0,
            eval_episodes: self.eval_episodes.0,
            keeps_best: self.keep == Keep::Best,
        };
        let checkpoints = JobCheckpoints::new(job, engine, plan.steps);
        let trained = train_policy(&model, &self.settings(), plan, engine, &checkpoints)?;
        job.write(
            POLICY_FILE,
            &policy_file(job, &model, &trained.policy)?.to_bytes(),
        )?;

        let mut log = Vec::new();
        for (index, evaluation) in trained.evaluations.iter().enumerate() {
            log.push(Evaluation {
                step: evaluation.step as u64,
                episodes: evaluation.episodes,
                return_mean: evaluation.return_mean,
                return_std: evaluation.return_std,
                kept: index == trained.kept,
            });
        }
        Evaluation::write(&log, job.facts, job.host.create(LOG_FILE)?)
    }
}
