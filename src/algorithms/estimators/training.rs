//! From an estimator, its settings and some logs to a trained value function.

use anyhow::{Context, Result};

use super::auto;
use super::estimator::{Backup, Backups, Data, Estimator};
use super::imagined::{Imagination, Imagined};
use super::model_based::ModelData;
use super::scales::Scales;
use super::td::Td;
use crate::algorithms::dynamics::Dynamics;
use crate::algorithms::fit::{Fitted, History, Learner, Run, Schedule, fit};
use crate::algorithms::trainer::Checkpoints;
use crate::domain::{Discounting, Horizon, Policy, Transitions};
use crate::formats::tensors::TensorFile;
use crate::nn::{Architecture, Engine, NetworkState, Precision, Weights};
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
    /// These two serve only [`Data::OwnModel`].
    pub model_steps: usize,
    pub model_hidden: Vec<usize>,
    /// The most steps in an imagined transition.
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

    /// The steps in an imagined transition. They must add up to a finite horizon exactly.
    fn span(&self) -> usize {
        let fits = |span: &usize| {
            self.discounting
                .horizon
                .steps()
                .is_none_or(|it| it.is_multiple_of(*span))
        };
        (1..=self.rollout_steps).rfind(fits).unwrap_or(1)
    }
}

pub struct Request<'a> {
    pub settings: Settings,
    pub data: Transitions<'a>,
    pub policy: Option<&'a dyn Policy>,
    /// For [`Data::Ensemble`].
    pub dynamics: Option<&'a Dynamics>,
    pub checkpoints: &'a dyn Checkpoints,
    /// For the model, which is trained first.
    pub model_checkpoints: &'a dyn Checkpoints,
}

pub struct Trained {
    /// The final network, and its target network if it has one.
    pub network: TensorFile,
    /// Each as a plain network.
    pub members: Vec<Weights>,
    pub is_finite: bool,
    pub history: History,
}

/// The requests may differ only in their data, seed and learning rate, since they may share a stack.
pub fn train_all(requests: &[Request], engine: Engine) -> Result<Vec<Trained>> {
    let own_models = fit_own_models(requests, engine)?;
    let mut imagined = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        imagined.push(imagine(request, own_models.get(index))?);
    }
    let mut problems = Vec::new();
    for (request, imagined) in requests.iter().zip(&imagined) {
        problems.push(Problem::new(request, imagined.as_ref()));
    }
    let fitted = fit(problems.iter().map(Problem::run).collect(), engine)?;
    let results = problems.iter().zip(fitted);
    Ok(results
        .map(|(problem, fitted)| problem.finish(fitted))
        .collect())
}

/// There are none unless the estimator has its own. They stay in the checkpoint.
fn fit_own_models<'a>(
    requests: &[Request<'a>],
    engine: Engine,
) -> Result<Vec<(ModelData<'a>, Weights)>> {
    let requests = requests
        .iter()
        .filter(|it| it.settings.estimator.data == Data::OwnModel);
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
            architecture: Architecture::Relu,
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
    let fitted = fit(runs, engine)?;
    let weights = fitted
        .into_iter()
        .map(|mut it| it.members.remove(0).weights);
    Ok(models
        .into_iter()
        .map(|(_, data)| data)
        .zip(weights)
        .collect())
}

/// Rolls the target out, if the estimator has a model. After an interruption this is done again.
fn imagine(
    request: &Request,
    own_model: Option<&(ModelData, Weights)>,
) -> Result<Option<Imagined>> {
    let imagination = |policy| Imagination {
        logs: request.data.logs,
        policy,
        gamma: request.settings.discounting.gamma,
        span: request.settings.span(),
        checkpoints: request.checkpoints,
    };
    let policy = request.policy.context("a model needs a policy to run");
    match (own_model, request.dynamics) {
        (Some((data, weights)), _) => data.imagine(&imagination(policy?), weights).map(Some),
        (None, Some(ensemble)) => auto::imagine(&imagination(policy?), ensemble),
        (None, None) => Ok(None),
    }
}

/// All that the members of one request have in common.
struct Problem<'a> {
    request: &'a Request<'a>,
    data: Transitions<'a>,
    backups: Backups<'a>,
    span: usize,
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
        let Some(&Imagined {
            ref logs,
            ref next_actions,
            span,
        }) = imagined
        else {
            return Self {
                request,
                data: request.data,
                backups: (settings.estimator.backups)(request.data.logs, discounting.gamma),
                span: 1,
                scales,
            };
        };
        let one_row = (settings.estimator.backups)(logs, discounting.discount(span));
        Self {
            request,
            data: Transitions { logs, next_actions },
            backups: Box::new(move |row, _| Backup {
                steps: span,
                ..one_row(row, 1)
            }),
            span,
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
            architecture: Architecture::Relu,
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
            span: self.span,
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
        let estimates: Vec<_> = members.iter().map(|it| self.estimate(it)).collect();
        let mut network = TensorFile::default();
        if members.len() == 1 {
            network = self.snapshot(&members);
        } else {
            // So that any reader of a plain network can read an ensemble.

            network.put_weights("", &Weights::mean_of(&estimates));
        }
        let layers = members.iter().flat_map(|member| &member.weights.layers);
        let is_finite = layers
            .flat_map(|layer| &layer.bias)
            .all(|bias| bias.is_finite());
        Trained {
            network,
            members: estimates,
            is_finite,
            history,
        }
    }
}
