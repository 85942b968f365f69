//! Trains one instance, update by update.

use anyhow::Result;

use super::history::History;
use super::{Algorithm, Train};
use crate::algorithms::dynamics::Dynamics;
use crate::algorithms::stable_fqe::{Scales, StableFqe};
use crate::algorithms::{Dataset, Estimator, Loss, Settings, brm, draw_batch, fqe, mc};
use crate::formats::tensors::TensorFile;
use crate::kind::Job;
use crate::nn::{Network, NetworkState, Weights};
use crate::random::Streams;
use crate::stages::inputs::{checkpoint_part, read_policy, widths};

pub fn run(train: &Train, job: &Job) -> Result<()> {
    let (logged, engine) = (train.dataset(job)?, train.engine(job)?);
    let settings = Settings {
        gamma: train.gamma.0,
        learning_rate: train.learning_rate.0,
        tau: train.tau.0,
    };
    let scales = train
        .algorithm
        .objective()
        .is_none()
        .then(|| Scales::of(&logged, settings.gamma));
    let imagined = (train.algorithm == Algorithm::ModelBased)
        .then(|| imagine(train, job, &logged))
        .transpose()?;
    let data = imagined.as_ref().unwrap_or(&logged);
    let mut estimator: Box<dyn Estimator> = match (&scales, train.algorithm) {
        (Some(scales), _) => Box::new(StableFqe::new(data, scales, settings, train.steps.0)),
        (None, Algorithm::Brm) => Box::new(brm::Brm::new(data, settings)),
        (None, Algorithm::Mc) => Box::new(mc::Mc::new(data, settings)),
        (None, _) => Box::new(fqe::Fqe::new(data, settings)),
    };
    let (mut history, start) = History::begin(train, job, &logged, scales.as_ref())?;
    let mut networks = start
        .iter()
        .map(|state| engine.network(state, train.precision))
        .collect::<Result<Vec<_>>>()?;
    let states = |networks: &[Box<dyn Network + Send>]| {
        networks
            .iter()
            .map(|q| q.state())
            .collect::<Result<Vec<_>>>()
    };
    let (mut rows, share) = (vec![0; train.batch_size.0], 1.0 / networks.len() as f64);

    while history.steps < train.steps.0 {
        history.pause(|| states(&networks))?;
        let mut mean = Loss::default();
        for (member, q) in networks.iter_mut().enumerate() {
            draw_batch(
                train.seed_of(member),
                history.steps as u64,
                data.rows(),
                &mut rows,
            );
            let Loss { loss, mean_q } = estimator.update(q.as_mut(), &rows)?;
            mean = Loss {
                loss: mean.loss + share * loss,
                mean_q: mean.mean_q + share * mean_q,
            };
        }
        history.record(mean, || states(&networks))?;
    }
    history.finish(&states(&networks)?)
}

/// Fits a model of the task, and rolls the target out in it. The model stays in the checkpoint, and the rollouts
/// are made again after an interruption.
fn imagine(train: &Train, job: &Job, logged: &Dataset) -> Result<Dataset> {
    let (engine, steps, mut dynamics) = (
        train.engine(job)?,
        train.model_steps(),
        Dynamics::new(logged, widths(job.facts).0),
    );
    let (part, streams) = (
        checkpoint_part(engine, "model"),
        Streams::new("dynamics", &[train.seed]),
    );
    let state = match job.host.load_checkpoint(&part)? {
        Some(bytes) => TensorFile::parse(&bytes)?.state("")?,
        None => {
            let hidden = train
                .model_hidden
                .as_ref()
                .map_or(&[][..], |widths| &widths.0);

            let weights = Weights::random(
                logged.pairs.cols(),
                hidden,
                dynamics.output_width(),
                &mut streams.stream(0),
            );
            NetworkState::untrained(weights, false)
        }
    };
    let (mut model, mut rows) = (
        engine.network(&state, train.precision)?,
        vec![0; train.batch_size.0],
    );
    let save = |model: &dyn Network| {
        let mut file = TensorFile::default();
        file.put_state("", &model.state()?);
        job.host.save_checkpoint(&part, &file.to_bytes())
    };
    for step in state.adam_steps as usize..steps {
        if job.host.checkpoint_due() {
            save(model.as_ref())?;
        }
        job.host.progress(step, steps + train.steps.0)?;
        let mut stream = streams.stream(1 + step as u64);
        rows.fill_with(|| stream.below(logged.rows()));
        dynamics.update(model.as_mut(), &rows, steps)?;
        if step + 1 == steps {
            save(model.as_ref())?;
        }
    }
    let pause = || {
        job.host.checkpoint_due();
        job.host.progress(steps, steps + train.steps.0)
    };
    let policy = read_policy(job, job.inputs.get("policy"))?;
    dynamics.imagine(
        &model.state()?.weights,
        &policy,
        train.gamma.0,
        train.rollout_steps.as_ref().map_or(1, |it| it.0),
        &pause,
    )
}
