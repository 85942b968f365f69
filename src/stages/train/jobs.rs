//! Runs one job of `train`, or several that share a stack: their inputs in, and their files out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};

use super::parameters::Train;
use crate::algorithms::dynamics::{Dynamics, learn};
use crate::algorithms::estimators::{Data, Request, Trained, mc, train_all};
use crate::domain::{Logs, Policy, Transitions};
use crate::evaluation::statistics::finite;
use crate::facts::Known;
use crate::formats::table::{Rows, table};
use crate::formats::tensors::TensorFile;
use crate::kind::{Interrupted, Job};
use crate::nn::Matrix;
use crate::stages::checkpoints::{JobCheckpoints, engine};
use crate::stages::dynamics::read_dynamics;
use crate::stages::effort::Effort;
use crate::stages::facts::{POLICY, SOURCE, Target};
use crate::stages::inputs::{ESTIMATOR_FILE, LOG_FILE, SNAPSHOTS_FILE};
use crate::stages::loading::{next_actions, read_logs};
use crate::stages::policies::optional_policy;
use crate::stages::provenance::Provenance;

table! {
    pub struct LogRow {
        /// The updates made so far: every 1,000th, and the last.
        step: u64,
        /// The mean training loss since the row before. Null once it is not finite.
        loss: Option<f64>,
        /// The mean prediction on those batches.
        mean_q: Option<f64>,
    }
}

/// What all jobs on one dataset have in common, whatever their policies.
struct SharedLogs {
    logs: Logs,
    next_actions: Mutex<HashMap<Target, Arc<Matrix>>>,
}

impl SharedLogs {
    fn of(job: &Job) -> Result<Arc<Self>> {
        let shared = job.host.shared(&|| {
            Ok(Arc::new(Self {
                logs: read_logs(job, "dataset")?,
                next_actions: Mutex::default(),
            }))
        })?;
        shared
            .downcast()
            .map_err(|_| anyhow!("the shared data is not a dataset"))
    }

    /// Computed once for all the jobs of one target that follow each other.
    fn next_actions(&self, job: &Job, policy: Option<&dyn Policy>) -> Result<Arc<Matrix>> {
        let target = job.facts.required(POLICY)?;
        let mut known = self
            .next_actions
            .lock()
            .map_err(|_| anyhow!("another job panicked"))?;
        if let Some(actions) = known.get(&target) {
            return Ok(actions.clone());
        }
        known.retain(|_, actions| Arc::strong_count(actions) > 1);
        let actions = Arc::new(next_actions(job, &self.logs, policy)?);
        known.insert(target, actions.clone());
        Ok(actions)
    }
}

/// A job whose inputs are in memory.
struct Loaded<'a> {
    train: &'a Train,
    job: &'a Job<'a>,
    shared: Arc<SharedLogs>,
    next_actions: Arc<Matrix>,
    policy: Option<Box<dyn Policy>>,
    dynamics: Option<Dynamics>,
    model_checkpoints: JobCheckpoints<'a>,
    checkpoints: JobCheckpoints<'a>,
}

impl<'a> Loaded<'a> {
    fn new(train: &'a Train, job: &'a Job) -> Result<Self> {
        let settings = train.settings();
        let engine = engine(job)?;
        job.host
            .note("arithmetic", engine.arithmetic(settings.precision));
        let shared = SharedLogs::of(job)?;
        let policy = optional_policy(job)?;
        let own_ensemble = train
            .effort
            .filter(|_| job.inputs.optional("dynamics").is_none());
        let budget = own_ensemble.map(Effort::dynamics);
        let model_steps = budget.as_ref().map_or(settings.model_steps, |it| it.steps);
        let checkpoints = JobCheckpoints::new(job, engine, model_steps + settings.steps);
        let dynamics = match budget {
            Some(budget) => {
                Some(learn(&shared.logs, &budget, settings.seed, engine, &checkpoints)?.model)
            }
            None => train.effort.map(|_| read_dynamics(job)).transpose()?,
        };
        let loaded = Self {
            train,
            job,
            next_actions: shared.next_actions(job, policy.as_deref())?,
            shared,
            policy,
            dynamics,
            model_checkpoints: checkpoints,
            checkpoints: checkpoints.after(model_steps),
        };
        if settings.estimator.data == Data::OnPolicyEpisodes {
            mc::check_on_policy(loaded.request().data)?;
        }
        Ok(loaded)
    }

    fn request(&self) -> Request<'_> {
        Request {
            settings: self.train.settings(),
            data: Transitions {
                logs: &self.shared.logs,
                next_actions: &self.next_actions,
            },
            policy: self.policy.as_deref(),
            dynamics: self.dynamics.as_ref(),
            checkpoints: &self.checkpoints,
            model_checkpoints: &self.model_checkpoints,
        }
    }

    fn write(&self, trained: Trained) -> Result<()> {
        let job = self.job;
        let logs = &self.shared.logs;
        let history = trained.history;

        let mut file = trained.network;
        file.metadata = job.facts.clone();
        file.set_field("step", history.steps);
        // Networks that blew up are all NaN alike. Without this they would pass for repeats, and
        // count as one.
        if !trained.is_finite {
            let mut parameters = serde_json::to_value(self.train)?;
            // Later parameters stay out while they are unused, as they do of the key.
            if let Some(parameters) = parameters.as_object_mut() {
                parameters.retain(|name, value| {
                    !(value.is_null() && ["horizon", "effort"].contains(&name.as_str()))
                });
            }
            file.set_field("parameters", parameters);
        }
        let provenance =
            Provenance::of_rows(job.facts.required(SOURCE)?, &logs.episode, &logs.reward);
        file.set_field("provenance", serde_json::to_string(&provenance)?);
        job.write(ESTIMATOR_FILE, &file.to_bytes())?;

        let mut log = Vec::new();
        for (step, means) in history.log() {
            log.push(LogRow {
                step: step as u64,
                loss: finite(means.loss),
                mean_q: finite(means.mean_q),
            });
        }
        LogRow::write(&log, job.facts, job.host.create(LOG_FILE)?)?;

        let mut snapshots = TensorFile::default();
        let steps: Vec<_> = history.snapshots.keys().collect();
        snapshots.set_field("steps", serde_json::to_string(&steps)?);
        for (step, snapshot) in history.snapshots {
            snapshots.put_file(&format!("{step}."), &snapshot);
        }
        job.write(SNAPSHOTS_FILE, &snapshots.to_bytes())
    }
}

/// A job whose inputs are bad fails alone. A failure in training concerns all the others.
pub fn run(jobs: &[(&Train, &Job)]) -> Vec<Result<()>> {
    let loaded: Vec<_> = jobs
        .iter()
        .map(|(train, job)| Loaded::new(train, job))
        .collect();
    let requests: Vec<_> = loaded.iter().flatten().map(Loaded::request).collect();
    let trained = engine(jobs[0].1).and_then(|engine| {
        if engine.stacks_networks() {
            for (_, job) in jobs {
                job.host.note("stacked", jobs.len().to_string());
            }
        }
        train_all(&requests, engine)
    });
    drop(requests);
    let mut trained = trained.map(Vec::into_iter);
    let outcomes = loaded.into_iter().map(|job| {
        let job = job?;
        match &mut trained {
            Ok(results) => job.write(results.next().expect("each request has a result")),
            Err(error) if error.is::<Interrupted>() => Err(Interrupted.into()),
            Err(error) => Err(anyhow!("{error:#}")),
        }
    });
    outcomes.collect()
}
