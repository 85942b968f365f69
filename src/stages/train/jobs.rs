//! Runs one job of `train`, or several that share a stack: their inputs in, and their files out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, anyhow, ensure};

use super::parameters::Train;
use crate::algorithms::dynamics::{Dynamics, learn};
use crate::algorithms::empirical::{EmpiricalMdp, Solution, Unlogged};
use crate::algorithms::estimators::{Data, Request, Trained, mc, train_all};
use crate::algorithms::fit::History;
use crate::domain::{
    Decoding, Distribution, Encoding, Logs, Policy, Transitions, ValueTable, distribution_at,
};
use crate::evaluation::statistics::{finite, mean_of};
use crate::facts::Known;
use crate::formats::table::{Rows, table};
use crate::formats::tensors::TensorFile;
use crate::kind::{Interrupted, Job};
use crate::stages::checkpoints::{JobCheckpoints, engine};
use crate::stages::dynamics::read_dynamics;
use crate::stages::effort::Effort;
use crate::stages::facts::{
    ACTION_LABELS, BEHAVIOR_POLICY, POLICY, SOURCE, Target, is_discrete, obs_columns,
};
use crate::stages::inputs::{ESTIMATOR_FILE, LOG_FILE, SNAPSHOTS_FILE, metadata};
use crate::stages::loading::{job_discounting, next_actions, read_logs};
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
    encoding: Encoding,
    encoded: OnceLock<Option<Logs>>,
    next_actions: Mutex<HashMap<Target, Arc<Distribution>>>,
}

impl SharedLogs {
    fn of(job: &Job) -> Result<Arc<Self>> {
        let shared = job.host.shared(&|| {
            Ok(Arc::new(Self {
                logs: read_logs(job, "dataset")?,
                encoding: Encoding::without_clock(obs_columns(job.facts)),
                encoded: OnceLock::new(),
                next_actions: Mutex::default(),
            }))
        })?;
        shared
            .downcast()
            .map_err(|_| anyhow!("the shared data is not a dataset"))
    }

    fn for_networks(&self) -> &Logs {
        let encoded = self.encoded.get_or_init(|| self.encoding.logs(&self.logs));
        encoded.as_ref().unwrap_or(&self.logs)
    }

    /// Computed once for all the jobs of one target that follow each other.
    fn next_actions(&self, job: &Job, policy: Option<&dyn Policy>) -> Result<Arc<Distribution>> {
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
        refuse_unlogged_actions(job, &self.logs, &actions)?;
        known.insert(target, actions.clone());
        Ok(actions)
    }
}

/// A network's value of an action that it never trained on is whatever its first weights made it.
fn refuse_unlogged_actions(job: &Job, logs: &Logs, next_actions: &Distribution) -> Result<()> {
    let Some(labels) = job.facts.fact(ACTION_LABELS) else {
        return Ok(());
    };
    for (action, label) in labels.0.iter().enumerate() {
        let chance = |row: usize| {
            f64::from(next_actions.parameters().row(row)[action]) * logs.discount(row, 1.0)
        };
        let is_logged = (0..logs.rows()).any(|row| logs.action(row)[action] == 1.0);
        ensure!(
            is_logged || mean_of((0..logs.rows()).map(chance)) < 1e-4,
            "the policy takes the action `{label}`, which the logs never show, so they cannot tell what it is worth"
        );
    }
    Ok(())
}

/// How a job gets its value function.
enum Way {
    Table(ValueTable),
    Networks(Option<Box<Dynamics>>),
}

/// A job whose inputs are in memory.
struct Loaded<'a> {
    train: &'a Train,
    job: &'a Job<'a>,
    shared: Arc<SharedLogs>,
    next_actions: Arc<Distribution>,
    policy: Option<Box<dyn Policy>>,
    way: Way,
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
        let next_actions = shared.next_actions(job, policy.as_deref())?;
        let is_imported = job.inputs.get("dataset").fact(BEHAVIOR_POLICY).is_none();
        if settings.estimator.data == Data::OnPolicyEpisodes && is_imported {
            mc::check_on_policy(Transitions {
                logs: &shared.logs,
                next_actions: &next_actions,
            })?;
        }
        let own_ensemble = train
            .effort
            .filter(|_| job.inputs.optional("dynamics").is_none());
        let budget = own_ensemble.map(Effort::dynamics);
        let model_steps = budget.as_ref().map_or(settings.model_steps, |it| it.steps);
        let checkpoints = JobCheckpoints::new(job, engine, model_steps + settings.steps);
        let is_auto = train.effort.is_some();
        let mdp = (is_auto && is_discrete(job.facts)).then(|| EmpiricalMdp::of(&shared.logs));
        let way = match (mdp.flatten().zip(policy.as_deref()), budget) {
            (Some((mdp, policy)), _) => Way::Table(solve(job, &mdp, policy)?),
            // A value function sees no clock, so it cannot learn from models that need one.
            _ if !is_auto || shared.logs.has_deadline() => Way::Networks(None),
            (None, Some(budget)) => {
                let groups = shared.encoding.groups();
                let learned = learn(
                    shared.for_networks(),
                    groups,
                    &budget,
                    settings.seed,
                    engine,
                    &checkpoints,
                )?;
                Way::Networks(Some(Box::new(learned.model)))
            }
            (None, None) => Way::Networks(read_dynamics(job)?.map(Box::new)),
        };
        Ok(Self {
            train,
            job,
            next_actions,
            shared,
            policy,
            way,
            model_checkpoints: checkpoints,
            checkpoints: checkpoints.after(model_steps),
        })
    }

    fn decoding(&self) -> Option<Decoding<'_>> {
        Some(Decoding {
            policy: self.policy.as_deref()?,
            encoding: &self.shared.encoding,
        })
    }

    /// There is none if nothing is left to train.
    fn request<'r>(&'r self, policy: Option<&'r Decoding>) -> Option<Request<'r>> {
        let Way::Networks(dynamics) = &self.way else {
            return None;
        };
        Some(Request {
            settings: self.train.settings(),
            data: Transitions {
                logs: self.shared.for_networks(),
                next_actions: &self.next_actions,
            },
            policy: policy.map(|policy| policy as &dyn Policy),
            dynamics: dynamics.as_deref(),
            checkpoints: &self.checkpoints,
            model_checkpoints: &self.model_checkpoints,
        })
    }

    fn write(&self, trained: Trained) -> Result<()> {
        let job = self.job;
        let logs = &self.shared.logs;
        let history = trained.history;

        let mut file = trained.network;
        file.metadata = metadata(job.facts);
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
        LogRow::write(&log, &metadata(job.facts), job.host.create(LOG_FILE)?)?;

        let mut snapshots = TensorFile::default();
        let steps: Vec<_> = history.snapshots.keys().collect();
        snapshots.set_field("steps", serde_json::to_string(&steps)?);
        for (step, snapshot) in history.snapshots {
            snapshots.put_file(&format!("{step}."), &snapshot);
        }
        job.write(SNAPSHOTS_FILE, &snapshots.to_bytes())
    }
}

fn solve(job: &Job, mdp: &EmpiricalMdp, policy: &dyn Policy) -> Result<ValueTable> {
    let obs = &mdp.states.index.obs;
    let actions = distribution_at(policy, obs, obs.cols())?;
    let pause = || job.host.progress(0, 1);
    let solution = Solution::new(
        mdp,
        actions.parameters(),
        job_discounting(job)?,
        Unlogged::LikeItsState,
        &pause,
    )?;
    Ok(solution.table())
}

/// A job whose inputs are bad fails alone. A failure in training concerns all the others.
pub fn run(jobs: &[(&Train, &Job)]) -> Vec<Result<()>> {
    let loaded: Vec<_> = jobs
        .iter()
        .map(|(train, job)| Loaded::new(train, job))
        .collect();
    let policies: Vec<_> = loaded.iter().flatten().map(Loaded::decoding).collect();
    let requests = loaded.iter().flatten().zip(&policies);
    let requests: Vec<_> = requests
        .filter_map(|(job, policy)| job.request(policy.as_ref()))
        .collect();
    let trained = engine(jobs[0].1).and_then(|engine| {
        if engine.stacks_networks() {
            for (_, job) in jobs {
                job.host.note("stacked", jobs.len().to_string());
            }
        }
        train_all(&requests, engine)
    });
    drop(requests);
    drop(policies);
    let mut trained = trained.map(Vec::into_iter);
    let outcomes = loaded.into_iter().map(|job| {
        let job = job?;
        if let Way::Table(table) = &job.way {
            return job.write(Trained {
                network: TensorFile::from_value_table(table),
                members: Vec::new(),
                is_finite: true,
                history: History::default(),
            });
        }
        match &mut trained {
            Ok(results) => job.write(results.next().expect("each request has a result")),
            Err(error) if error.is::<Interrupted>() => Err(Interrupted.into()),
            Err(error) => Err(anyhow!("{error:#}")),
        }
    });
    outcomes.collect()
}
