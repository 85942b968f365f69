//! The `td3` stage.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{
    LOG_FILE, POLICY_FILE, checkpoint_part, engine, env_code, env_step_seconds, inference_code,
    training_code, widths,
};
use super::parameters::{BatchSize, BelowOne, Count, Fraction, Positive, Tau, Widths, paper};
use super::task::{OWN_TASK, TaskName, chosen, chosen_model, policy_file};
use crate::algorithms::replay::Replay;
use crate::algorithms::td3::{Agent, Settings, Training, VERSION, as_policy};
use crate::formats::table::{Rows, table};
use crate::formats::tensors::TensorFile;
use crate::kind::{Cost, Facts, Host, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::metrics::mean;
use crate::nn::{Engine, Policy, PolicyWeights, Precision};
use crate::random::Streams;
use crate::sim::{Episode, Model};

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
    #[serde(default = "precision")]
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

fn precision() -> Precision {
    Precision::F32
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

    /// The mean and the standard deviation of the returns, from the same start states each time.
    fn evaluate(
        &self,
        model: &Model,
        policy: &PolicyWeights,
        mut pause: impl FnMut() -> Result<()>,
    ) -> Result<[f64; 2]> {
        let (policy, streams) = (
            Policy::new(policy, &model.bounds),
            Streams::new("td3 evaluation", &[self.seed]),
        );
        let mut returns: Vec<f64> = Vec::new();
        for number in 0..self.eval_episodes.0 as u64 {
            pause()?;
            let rewards = Episode::new(model, &policy, 0.0, number, streams.stream(number))
                .map(|row| Ok(row?.reward));
            returns.push(rewards.sum::<Result<_>>()?);
        }
        let centre = mean(returns.iter().copied());
        Ok([
            centre,
            mean(
                returns
                    .iter()
                    .map(|value| (value - centre) * (value - centre)),
            )
            .sqrt(),
        ])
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
        chosen(self.env(), inputs)?.ok_or_else(|| {
            Refusal::new(
                "env",
                "`td3` needs `env`",
                "add it, or a `task` of your own",
            )
        })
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
        let weights = self.hidden.multiply_adds(obs + action);
        let evaluations = self.steps.0.div_ceil(self.eval_every.0) as f64;
        let actions = self.steps.0 as f64 + evaluations * self.eval_episodes.0 as f64 * 1000.0;
        Cost {
            seconds: actions * env_step_seconds(self.env().unwrap_or_default())
                + self.steps.0 as f64 * 9.0 * weights * self.batch_size.0 as f64 * 1e-11,
            memory: (128 << 20)
                + (4 * self.capacity() * (2 * obs + action + 2)) as u64
                + (weights * 200.0) as u64,
            shared: None,
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (model, engine) = (
            chosen_model(job)?.context("there is no task")?,
            engine(job)?,
        );
        job.host
            .note("arithmetic", engine.arithmetic(self.precision));
        let mut checkpoints = Checkpoints {
            host: job.host,
            engine,
            saved_steps: 0,
        };
        let mut replay = Replay::new(model.widths, self.capacity());
        let saved = checkpoints.load(&mut replay)?;
        let agent = Agent::new(&model, &self.settings(), engine, saved.as_ref())?;
        let mut training = Training::new(&model, agent, replay, saved.as_ref())?;
        let mut history = match &saved {
            Some(file) => History::resume(file)?,
            None => History {
                evaluations: Vec::new(),
                kept: 0,
                policy: training.agent.policy()?,
            },
        };
        let mut pause = |training: &Training, history: &History| {
            if job.host.checkpoint_due() {
                checkpoints.save(history.added_to(training.checkpoint()?), training)?;
            }
            job.host.progress(training.steps, self.steps.0)
        };

        loop {
            // An evaluation that a checkpoint interrupted starts again.
            let (step, is_last) = (training.steps, training.steps == self.steps.0);
            let last_evaluated = history
                .evaluations
                .last()
                .map_or(0, |[step, ..]| *step as usize);
            if step > last_evaluated && (is_last || step.is_multiple_of(self.eval_every.0)) {
                let policy = training.agent.policy()?;
                let [mean, std] = self.evaluate(&model, &policy, || pause(&training, &history))?;
                if self.keep == Keep::Last
                    || history
                        .evaluations
                        .get(history.kept)
                        .is_none_or(|[.., best, _]| mean > *best)
                {
                    (history.kept, history.policy) = (history.evaluations.len(), policy);
                }
                history
                    .evaluations
                    .push([step as f64, training.episodes as f64, mean, std]);
            }
            if is_last {
                break;
            }
            pause(&training, &history)?;
            training.step()?;
        }

        job.write(
            POLICY_FILE,
            &policy_file(job, &model, &history.policy)?.to_bytes(),
        )?;
        Evaluation::write(&history.log(), job.facts, job.host.create(LOG_FILE)?)
    }
}

/// The evaluations so far, and the policy that would be kept.
struct History {
    /// Each is the step, the episodes, and the mean and standard deviation of the returns.
    evaluations: Vec<[f64; 4]>,
    kept: usize,
    policy: PolicyWeights,
}

impl History {
    fn log(&self) -> Vec<Evaluation> {
        let rows = self.evaluations.iter().enumerate().map(
            |(index, &[step, episodes, return_mean, return_std])| Evaluation {
                step: step as u64,
                episodes: episodes as u64,
                return_mean,
                return_std,
                kept: index == self.kept,
            },
        );
        rows.collect()
    }

    fn added_to(&self, mut checkpoint: TensorFile) -> TensorFile {
        checkpoint.put_list("evaluations", self.evaluations.as_flattened());
        checkpoint.set_field("kept", self.kept);
        checkpoint.put_weights("kept.", &self.policy.weights);
        checkpoint
    }

    fn resume(checkpoint: &TensorFile) -> Result<Self> {
        Ok(Self {
            evaluations: checkpoint.values("evaluations")?.as_chunks().0.to_vec(),
            kept: checkpoint.field("kept")?,
            policy: as_policy(checkpoint.weights("kept.")?),
        })
    }
}

/// A replay buffer takes gigabytes, so it is saved in segments, each of them once.
struct Checkpoints<'a> {
    host: &'a dyn Host,
    engine: Engine,
    saved_steps: usize,
}

const SEGMENT: usize = 4096;

impl Checkpoints<'_> {
    fn segment(&self, index: usize) -> String {
        checkpoint_part(self.engine, &format!("replay-{index}"))
    }

    fn save(&mut self, mut state: TensorFile, training: &Training) -> Result<()> {
        let replay = &training.replay;
        let held = replay.held(training.steps);
        let put_segment = |file: &mut TensorFile, index: usize| {
            let steps = held.start.max(index * SEGMENT)..held.end.min((index + 1) * SEGMENT);
            file.set_field("replay_start", steps.start);
            file.put_list("replay", &replay.read(steps));
        };
        for index in held.start.max(self.saved_steps) / SEGMENT..held.end / SEGMENT {
            let mut file = TensorFile::default();
            put_segment(&mut file, index);
            self.host
                .save_checkpoint(&self.segment(index), &file.to_bytes())?;
        }
        // The unfinished segment goes with the state, and old ones go only once no state needs them.
        put_segment(&mut state, held.end / SEGMENT);
        self.host
            .save_checkpoint(&checkpoint_part(self.engine, "td3"), &state.to_bytes())?;
        for index in replay.held(self.saved_steps).start / SEGMENT..held.start / SEGMENT {
            self.host.drop_checkpoint(&self.segment(index))?;
        }
        self.saved_steps = training.steps;
        Ok(())
    }

    /// Fills `replay` and returns the rest, unless some part is missing.
    fn load(&mut self, replay: &mut Replay) -> Result<Option<TensorFile>> {
        let load = |part: &str| {
            self.host
                .load_checkpoint(part)?
                .map(|bytes| TensorFile::parse(&bytes))
                .transpose()
        };
        let Some(state) = load(&checkpoint_part(self.engine, "td3"))? else {
            return Ok(None);
        };
        let held = replay.held(state.field("steps")?);
        for index in held.start / SEGMENT..held.end / SEGMENT {
            let Some(file) = load(&self.segment(index))? else {
                return Ok(None);
            };
            // A run beside this one may have saved the segment later, when it held less of it.
            if file.field::<usize>("replay_start")? > held.start.max(index * SEGMENT) {
                return Ok(None);
            }
            replay.write(file.field("replay_start")?, &file.values("replay")?);
        }
        replay.write(state.field("replay_start")?, &state.values("replay")?);
        self.saved_steps = held.end;
        self.host.note("resumed_at_step", held.end.to_string());
        Ok(Some(state))
    }
}
