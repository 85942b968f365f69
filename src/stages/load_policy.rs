//! The `load_policy` stage.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::ENV;
use super::inputs::{POLICY_FILE, env_code, env_step_seconds, inference_code, widths, world};
use super::parameters::Positive;
use super::task::{OWN_TASK, TaskName, chosen, chosen_model, policy_file};
use crate::algorithms::returns::total_return;
use crate::domain::{Bounds, PerceptronPolicy, PolicyWeights};
use crate::evaluation::statistics::{margin_of_mean, mean};
use crate::facts::Known;
use crate::formats::import::policy::{self, Found};
use crate::formats::tensors::TensorFile;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::nn::Activation;
use crate::random::Streams;
use crate::sim::{Model, Task};

const TRIAL_EPISODES: u64 = 10;

/// Brings a policy file into the study.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoadPolicy {
    /// A file of trustbell, Stable-Baselines3, sfujim/TD3, CleanRL or D4RL.
    path: PathBuf,
    /// Its task. Only trustbell's own files name one. Without a task there is no simulator.
    #[serde(default)]
    env: Option<TaskName>,
    /// The activation of the hidden layers, for a file that does not store it.
    #[serde(default)]
    activation: Option<Activation>,
    /// The `vecnormalize.pkl` of a Stable-Baselines3 model that was trained with one.
    #[serde(default)]
    vecnormalize: Option<PathBuf>,
    /// Says that a model which looks as if it needed `vecnormalize` does not.
    #[serde(default)]
    raw_observations: Option<bool>,
    /// Actions lie within ± this. It is needed only where neither the file nor a task gives bounds.
    #[serde(default)]
    max_action: Option<Positive>,
    /// Fails unless ten episodes come near this mean return, or within `[low, high]`.
    #[serde(default)]
    expect_return: Option<Expected>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Expected {
    About(f64),
    Between([f64; 2]),
}

/// A file, with the manifest's answers filled in.
struct Loaded {
    policy: PolicyWeights,
    found: Found,
    bounds: Option<Vec<Bounds>>,
}

impl LoadPolicy {
    fn refusal(&self, field: &str, cause: impl std::fmt::Display, help: &str) -> Refusal {
        Refusal::new(
            field,
            format!("cannot use {} as a policy: {cause:#}", self.path.display()),
            help,
        )
    }

    fn load(&self, path: &Path, vecnormalize: Option<&Path>) -> Result<Loaded, Refusal> {
        let found = policy::read(path)
            .map_err(|error| self.refusal("path", error, "docs/import.md lists the layouts"))?;
        let activation = match (self.activation, found.activation) {
            (Some(given), Some(stored)) if given != stored && !found.activation_is_customary => {
                return Err(self.refusal("activation", "it stores another activation", "remove `activation`"));
            }
            (given, stored) => given.or(stored).ok_or_else(|| {
                let help =
                    "add `activation: relu` (as sfujim/TD3 has it) or `activation: tanh`, and `expect_return` to check";
                self.refusal("path", "it does not store its activation", help)
            })?,
        };
        let inputs = found.weights.inputs();
        let normalization = match vecnormalize {
            Some(_) if found.normalization.is_some() => {
                return Err(self.refusal("vecnormalize", "it has its own statistics", ""));
            }
            Some(path) => policy::read_vecnormalize(path).map_err(|error| {
                Refusal::new(
                    "vecnormalize",
                    format!("cannot use `vecnormalize`: {error:#}"),
                    "",
                )
            })?,
            None if found.lacks_normalization && self.raw_observations != Some(true) => {
                let help = "add `vecnormalize: PATH`, or `raw_observations: true` if only rewards were normalised";
                return Err(self.refusal(
                    "path",
                    "it was trained with `VecNormalize`, whose statistics are in a file of their own",
                    help,
                ));
            }
            None => found.normalization.clone(),
        };
        if let Some(width) = normalization
            .as_ref()
            .map(|it| it.mean.len())
            .filter(|&width| width != inputs)
        {
            return Err(self.refusal(
                "vecnormalize",
                format!("it takes {inputs} inputs, but `vecnormalize` has {width}"),
                "",
            ));
        }
        let given = self.max_action.as_ref().map(|max| {
            vec![
                Bounds {
                    low: -max.0 as f32,
                    high: max.0 as f32
                };
                found.weights.outputs()
            ]
        });
        let bounds = found.bounds.clone().or(given.clone());
        let is_range = |it: &Bounds| it.low < it.high && it.half_width().is_finite();
        if bounds
            .as_ref()
            .is_some_and(|it| it.len() != found.weights.outputs() || !it.iter().all(is_range))
        {
            return Err(self.refusal(
                "path",
                "it does not have a finite range for each action",
                "",
            ));
        }
        self.same_bounds(&bounds, given.as_deref(), "max_action", "`max_action` says")?;
        let (weights, output, output_clip) =
            (found.weights.clone(), found.output, found.output_clip);
        Ok(Loaded {
            policy: PolicyWeights {
                weights,
                activation,
                output,
                output_clip,
                normalization,
            },
            found,
            bounds,
        })
    }

    fn same_bounds(
        &self,
        own: &Option<Vec<Bounds>>,
        other: Option<&[Bounds]>,
        field: &str,
        whose: &str,
    ) -> Result<(), Refusal> {
        let mut pairs = own.iter().flatten().zip(other.into_iter().flatten());
        match pairs.find(|(a, b)| {
            (a.low - b.low).abs().max((a.high - b.high).abs()) > 1e-5 * a.half_width()
        }) {
            None => Ok(()),
            Some((a, b)) => {
                let cause = format!(
                    "its actions run from {} to {}, but {whose} {} to {}",
                    a.low, a.high, b.low, b.high
                );
                Err(self.refusal(
                    field,
                    cause,
                    "was it trained on another task, or behind a wrapper that rescales actions?",
                ))
            }
        }
    }

    fn world(
        &self,
        Loaded { found, bounds, .. }: &Loaded,
        inputs: &Inputs,
    ) -> Result<Facts, Refusal> {
        let (given, own) = (
            self.env.as_ref().map(|env| env.0.as_str()),
            (found.weights.inputs(), found.weights.outputs()),
        );
        let stored = found
            .env
            .as_deref()
            .filter(|_| inputs.optional("task").is_none());
        let robot = |env: &str| env.rsplit_once('-').map(|(robot, _)| robot.to_owned());
        if let Some((_, stored)) = given
            .zip(stored)
            .filter(|(given, stored)| Task::named(stored).is_ok() && robot(given) != robot(stored))
        {
            return Err(self.refusal("env", format!("it is for {stored}"), "remove `env`"));
        }
        let Some(known) = chosen(given.or(stored), inputs)? else {
            let help = "add `env`, or `max_action` if there is no simulator";
            return match (bounds, stored.map(Task::named)) {
                (None, Some(Err(error))) => Err(self.refusal("path", error, help)),
                (None, _) => Err(self.refusal(
                    "path",
                    "it stores neither its task nor the range of its actions",
                    help,
                )),
                (Some(_), _) if self.expect_return.is_some() => Err(Refusal::new(
                    "expect_return",
                    "there is no task to run it in",
                    "add `env`",
                )),
                (Some(_), _) => Ok(world(None, own)),
            };
        };
        let env = &known.fact(ENV).unwrap_or_default();
        let (obs, action) = widths(&known);
        if own != (obs, action) {
            let cause = format!(
                "it maps {} inputs to {} outputs, but {env} has {obs} observations and {action} actions",
                own.0, own.1
            );
            return Err(self.refusal(if given.is_some() { "env" } else { "path" }, cause, ""));
        }
        if let Some(Ok(model)) = bounds
            .as_ref()
            .map(|_| Task::named(env).and_then(Task::compile))
        {
            self.same_bounds(
                bounds,
                Some(&model.bounds),
                "env",
                &format!("those of {env} from"),
            )?;
        }
        Ok(known)
    }

    /// Returns what to tell the user.
    fn try_out(
        &self,
        job: &Job,
        model: &Model,
        policy: &PolicyWeights,
        expected: &Expected,
    ) -> Result<String> {
        let (policy, streams) = (
            PerceptronPolicy::new(policy, &model.bounds),
            Streams::new("policy trial", &[]),
        );
        let returns = (0..TRIAL_EPISODES).map(|number| {
            job.host
                .progress(number as usize, TRIAL_EPISODES as usize)?;
            total_return(model, &policy, streams.stream(number))
        });
        let returns = returns.collect::<Result<Vec<f64>>>()?;
        let (mean, margin) = (mean(&returns), margin_of_mean(&returns).unwrap_or(0.0));
        let [low, high] = match *expected {
            Expected::About(about) => {
                [-1.0, 1.0].map(|side| about + side * (0.2 * about.abs()).max(margin))
            }
            Expected::Between(limits) => limits,
        };
        let result = format!("its mean return over {TRIAL_EPISODES} episodes is {mean:.1}");
        ensure!(
            (low..=high).contains(&mean),
            "{result}, and `expect_return` asks for {low:.1} to {high:.1}: check `env`, `activation` and `vecnormalize`"
        );
        Ok(result)
    }
}

impl Kind for LoadPolicy {
    const SIGNATURE: Signature = Signature {
        name: "load_policy",
        roles: &[OWN_TASK],
        sources: &["path", "vecnormalize"],
        makes: "policy",
        outputs: &[Output::file(POLICY_FILE)],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        self.world(
            &self.load(&self.path, self.vecnormalize.as_deref())?,
            inputs,
        )
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        let trial = [
            inference_code(),
            env_code(self.env.as_ref().map_or("", |env| &env.0)),
        ];
        [("load_policy", 1.to_string())]
            .into_iter()
            .chain(trial.into_iter().filter(|_| self.expect_return.is_some()))
            .collect()
    }

    fn cost(&self, _: &Inputs) -> Cost {
        let steps = if self.expect_return.is_some() {
            TRIAL_EPISODES as f64 * 1000.0
        } else {
            0.0
        };
        let seconds = 0.01 + steps * env_step_seconds(self.env.as_ref().map_or("", |env| &env.0));
        Cost {
            seconds,
            memory: 64 << 20,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let vecnormalize = self
            .vecnormalize
            .as_ref()
            .map(|_| job.host.source("vecnormalize"))
            .transpose()?;
        let Loaded {
            policy,
            found,
            bounds,
        } = self.load(&job.host.source("path")?, vecnormalize.as_deref())?;
        let mut remarks: Vec<_> = found
            .origin
            .iter()
            .map(|origin| format!("read as {origin}"))
            .collect();
        remarks.extend(
            found
                .is_stochastic
                .then(|| "it is stochastic, and is taken at its mode".into()),
        );
        // Written afresh, so that the same policy saved another way reruns nothing downstream.
        let file = match chosen_model(job)? {
            Some(model) => {
                self.same_bounds(&bounds, Some(&model.bounds), "task", "the task's from")?;
                remarks.extend(
                    self.expect_return
                        .as_ref()
                        .map(|it| self.try_out(job, &model, &policy, it))
                        .transpose()?,
                );
                policy_file(job, &model, &policy)?
            }
            None => {
                let mut file = TensorFile::from_policy("", &policy);
                file.metadata.remove("env");
                file.put_bounds(&bounds.unwrap_or_default());
                file
            }
        };
        if !remarks.is_empty() {
            job.host.remark(remarks.join("; "));
        }
        job.write(POLICY_FILE, &file.to_bytes())
    }
}
