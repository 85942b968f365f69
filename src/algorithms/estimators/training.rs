//! From an estimator, its settings and some logs to a trained value function.

use anyhow::{Context, Result};

use super::estimator::{Backup, Backups, Data, Estimator};
use super::model_based::{Imagined, ModelData};
use super::scales::Scales;
use super::td::Td;
use crate::algorithms::fit::{Fitted, History, Learner, Run, Schedule, fit};
use crate::algorithms::trainer::Checkpoints;
use crate::domain::{Discounting, Horizon, Policy, Transitions};
use crate::formats::tensors::TensorFile;
use crate::nn::{Engine, NetworkState, Precision, Weights};
use crate::random::Streams;

#[derive(Clone)]
pub struct Settings {
    pub estimator: &'static Estimator,
    pub discounting: Discounting,
    pub steps: usize,
    pub seed: u64,
    pub hidden: Vec<usize>,
    pub batch_size: usize,
    pub learning_rate: f64,
    pub tau: f64,
    pub precision: Precision,
    pub members: usize,
    /// In order, and all before the last step.
    pub snapshot_steps: Vec<usize>,
    /// These three serve only [`Data::Imagined`].
    pub model_steps: usize,
    pub model_hidden: Vec<usize>,
    pub rollout_steps: usize,
}

impl Settings {
    /// The first member of an ensemble is the lone network of the same seed. The others are no
    /// other seed's.
    fn seed_of(&self, member: usize) -> u64 {
        if member == 0 {
            return self.seed;
        }
        let mut stream = Streams::new("ensemble", &[self.seed]).stream(member as u64);
        stream.below(usize::MAX) as u64
    }

    /// The steps in a row of the training data. Such rows must add up to a finite horizon exactly.
    fn span(&self) -> usize {
        match (self.estimator.data, self.discounting.horizon) {
            (Data::Imagined, Horizon::Infinite) => self.rollout_steps,
            (Data::Imagined, Horizon::Steps(horizon)) => {
                let divisor = (1..=self.rollout_steps).rfind(|&span| horizon.is_multiple_of(span));
                divisor.unwrap_or(1)
            }
            _ => 1,
        }
    }
}

pub struct Request<'a> {
    pub settings: Settings,
    pub data: Transitions<'a>,
    pub policy: Option<&'a dyn Policy>,
    pub checkpoints: &'a dyn Checkpoints,
    /// For the model, which is trained first.
    pub model_checkpoints: &'a dyn Checkpoints,
}

pub struct Trained {
    /// The final network, and its target network if it has one.
    pub network: TensorFile,
    pub is_finite: bool,
    pub history: History,
}

/// The requests may differ only in their data, seed and learning rate, since they may share a stack.
pub fn train_all(requests: &[Request], engine: Engine) -> Result<Vec<Trained>> {
    let imagined = imagine_all(requests, engine)?;
    let mut problems = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        problems.push(Problem::new(request, imagined.get(index)));
    }
    let fitted = fit(problems.iter().map(Problem::run).collect(), engine)?;
    let results = problems.iter().zip(fitted);
    Ok(results
        .map(|(problem, fitted)| problem.finish(fitted))
        .collect())
}

/// Fits the models of an estimator that has them, and rolls each target out. A model stays in the
/// checkpoint, and the rollouts are made again after an interruption.
fn imagine_all(requests: &[Request], engine: Engine) -> Result<Vec<Imagined>> {
    let requests = requests
        .iter()
        .filter(|it| it.settings.estimator.data == Data::Imagined);
    let models: Vec<_> = requests
        .map(|it| (it, ModelData::new(it.data.logs)))
        .collect();
    let mut runs = Vec::new();
    for (request, data) in &models {
        let settings = &request.settings;
        let steps = settings.model_steps;
        runs.push(Run {
            members: vec![data.learner(
                &settings.model_hidden,
                settings.batch_size,
                steps,
                settings.seed,
            )],
            steps,
            batch_size: settings.batch_size,
            tau: 0.0,
            precision: settings.precision,
            snapshot_steps: Vec::new(),
            snapshot: Box::new(|_| TensorFile::default()),
            checkpoints: request.model_checkpoints,
            part: "dynamics",
            saves_its_end: true,
        });
    }
    let mut imagined = Vec::new();
    for ((request, data), fitted) in models.iter().zip(fit(runs, engine)?) {
        let settings = &request.settings;
        let policy = request.policy.context("a model needs a policy to run")?;
        // Asking whether a checkpoint is due lets an interruption through. There is nothing to save.
        let pause = || {
            request.checkpoints.is_due();
            request.checkpoints.progress(0)
        };
        let model = &fitted.members[0].weights;
        let gamma = settings.discounting.gamma;
        imagined.push(data.imagine(model, policy, gamma, settings.span(), &pause)?);
    }
    Ok(imagined)
}

/// All that the members of one request have in common.
struct Problem<'a> {
    request: &'a Request<'a>,
    data: Transitions<'a>,
    backups: Backups<'a>,
    scales: Option<Scales>,
}

impl<'a> Problem<'a> {
    fn new(request: &'a Request<'a>, imagined: Option<&'a Imagined>) -> Self {
        let settings = &request.settings;
        let discounting = settings.discounting;
        let scales = settings
            .estimator
            .is_stabilised
            .then(|| Scales::of(request.data.logs, discounting));
        let Some(Imagined { logs, next_actions }) = imagined else {
            return Self {
                request,
                data: request.data,
                backups: (settings.estimator.backups)(request.data.logs, discounting.gamma),
                scales,
            };
        };
        let steps = settings.span();
        let one_row = (settings.estimator.backups)(logs, discounting.discount(steps));
        Self {
            request,
            data: Transitions { logs, next_actions },
            backups: Box::new(move |row, _| Backup {
                steps,
                ..one_row(row, 1)
            }),
            scales,
        }
    }

    fn run(&self) -> Run<'_> {
        let settings = &self.request.settings;
        Run {
            members: (0..settings.members)
                .map(|member| self.learner(member))
                .collect(),
            steps: settings.steps,
            batch_size: settings.batch_size,
            tau: settings.tau,
            precision: settings.precision,
            snapshot_steps: settings.snapshot_steps.clone(),
            snapshot: Box::new(|members| self.snapshot(members)),
            checkpoints: self.request.checkpoints,
            part: "train",
            saves_its_end: false,
        }
    }

    fn learner(&self, member: usize) -> Learner<'_> {
        let settings = &self.request.settings;
        let seed = settings.seed_of(member);
        let has_clock = settings.discounting.horizon != Horizon::Infinite;
        let inputs = self.data.logs.pairs.cols() + usize::from(has_clock);
        let mut stream = Streams::new("estimator weights", &[seed]).stream(0);
        let weights = Weights::random(inputs, &settings.hidden, 1, &mut stream);
        let td = Td {
            data: self.data,
            backups: &self.backups,
            next_value: settings.estimator.next_value,
            discounting: settings.discounting,
            span: settings.span(),
            scales: self.scales.as_ref(),
            batch_size: settings.batch_size,
        };
        let rate = settings.learning_rate;
        let steps = settings.steps;
        Learner {
            state: NetworkState::untrained(weights, settings.estimator.has_target()),
            objective: td.objective(),
            batches: Streams::new("estimator batches", &[seed]),
            schedule: match settings.estimator.is_stabilised {
                true => Schedule::Cosine { rate, steps },
                false => Schedule::Constant(rate),
            },
        }
    }

    /// A member as a plain network on raw inputs.
    fn estimate(&self, member: &NetworkState) -> Weights {
        match &self.scales {
            Some(scales) => scales.estimate(member),
            None => member.weights.clone(),
        }
    }

    fn snapshot(&self, members: &[NetworkState]) -> TensorFile {
        let mut file = TensorFile::default();
        match members {
            [only] if self.scales.is_none() => file.put_network("", only),
            [only] => {
                let estimate = self.estimate(only);
                file.put_weights("", &estimate);
                file.put_weights("target.", &estimate);
            }
            _ => {
                for (index, member) in members.iter().enumerate() {
                    file.put_weights(&format!("members.{index}."), &self.estimate(member));
                }
            }
        }
        file
    }

    fn finish(&self, Fitted { members, history }: Fitted) -> Trained {
        let mut network = TensorFile::default();
        if members.len() == 1 {
            network = self.snapshot(&members);
        } else {
            // So that any reader of a plain network can read an ensemble.
            let estimates: Vec<_> = members.iter().map(|it| self.estimate(it)).collect();
            network.put_weights("", &Weights::mean_of(&estimates));
        }
        let layers = members.iter().flat_map(|member| &member.weights.layers);
        let is_finite = layers
            .flat_map(|layer| &layer.bias)
            .all(|bias| bias.is_finite());
        Trained {
            network,
            is_finite,
            history,
        }
    }
}
