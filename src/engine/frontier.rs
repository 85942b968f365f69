//! Keys instances as their inputs appear, and keeps track of what became of each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::executor::Workload;
use super::job::Runner;
use super::order::{Assignment, Ending, Order};
use super::outcome::{Activity, Failure, Observer, Outcome};
use super::pace::Pace;
use super::plan::{Artifacts, Plan};
use super::selection::Selection;
use super::settings::Settings;
use crate::kind::{Artifact, Inputs};
use crate::manifest::{InstanceId, StageId};
use crate::store::{Key, Made};

/// A group does not wait for an input that takes more seconds than this.
const LONGEST_FEEDER: f64 = 600.0;
/// Fewer instances are keyed faster on one thread.
const MANY_INSTANCES: usize = 64;
/// What is left of the earlier jobs' weight in the pace, after each job that is long enough to tell.
const FADING: f64 = 0.75;

/// What stays the same through a run.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub plan: &'a Plan<'a>,
    pub selection: &'a Selection,
    pub settings: &'a Settings,
    pub runner: &'a Runner<'a>,
}

pub(super) struct Frontier<'a> {
    context: Context<'a>,
    outcomes: &'a mut [Outcome],
    pub observer: &'a mut dyn Observer,
    is_last_round: bool,
    pub has_lost_an_input: bool,
    pub artifacts: Artifacts,
    /// For each instance, its inputs that have no artifact yet.
    missing_inputs: Vec<usize>,
    /// Instances that have all their inputs, and no key yet.
    unkeyed: Vec<InstanceId>,
    /// Keys that have been handed out, with all the instances that have them.
    in_flight: HashMap<Key, Vec<InstanceId>>,
    seconds_to_end: Vec<f64>,
    /// By stage.
    runs_together: Vec<bool>,
    pace: Pace,
}

struct Keyed {
    id: InstanceId,
    key: Key,
    inputs: Inputs,
}

impl Context<'_> {
    /// For each wanted instance, its own time plus that of the longest chain that waits for it.
    fn seconds_to_end(self) -> Vec<f64> {
        let mut seconds = vec![0.0; self.plan.manifest.instances.len()];
        for id in self.plan.ids().rev().filter(|&id| self.selection.wants(id)) {
            let chains = self.plan.dependants(id).map(|next| seconds[next.0]);
            seconds[id.0] = self.plan.cost(id).seconds + chains.fold(0.0, f64::max);
        }
        seconds
    }

    fn runs_together(self) -> Vec<bool> {
        let engine = &self.settings.machine.engine;
        let stages = (0..self.plan.manifest.stages.len()).map(StageId);
        stages
            .map(|stage| self.plan.runs_together(stage, engine))
            .collect()
    }

    /// It has no facts yet.
    fn order(self, Keyed { id, key, inputs }: &Keyed, is_repeat: bool) -> Order {
        let setup = &self.plan.instance(*id).setup;
        let stage = self.plan.manifest.stage_of(*id);
        let mut made = Made {
            manifest: self.settings.study.manifest.display().to_string(),
            stage: stage.name.clone(),
            labels: self.plan.manifest.labels_of(*id),
            ..Made::default()
        };
        let mut sources = BTreeMap::new();
        for (name, path) in setup.files.iter() {
            let digest = self.plan.file_digest(path);
            sources.insert(name.clone(), self.runner.writer.source_path(path, digest));
            made.paths.insert(name.clone(), path.display().to_string());
        }
        let work = &setup.params.work;
        let together = work.together(inputs, &self.settings.machine.engine);
        let mut cost = work.cost(inputs);
        // For a stack, a stage's `memory` is that of the whole task.
        if together.is_none() {
            cost = stage.resources.applied_to(cost);
        }
        Order {
            key: *key,
            description: self.plan.description(*id, inputs),
            facts: Default::default(),
            sources,
            made,
            cost,
            together,
            is_repeat,
        }
    }
}

impl<'a> Frontier<'a> {
    pub fn new(
        context: Context<'a>,
        outcomes: &'a mut [Outcome],
        observer: &'a mut dyn Observer,
        is_last_round: bool,
    ) -> Self {
        // What an earlier round found in the store may have been lost since.
        for outcome in outcomes.iter_mut() {
            if matches!(outcome, Outcome::Cached) {
                *outcome = Outcome::NotRun;
            }
        }
        let plan = context.plan;
        let input_count = |id| plan.instance(id).inputs.len();
        let mut pace = Pace::default();
        // Until jobs have ended, the estimates are taken at their word.
        pace.add(1.0, 1.0);
        Self {
            artifacts: vec![None; outcomes.len()],
            context,
            outcomes,
            observer,
            is_last_round,
            has_lost_an_input: false,
            missing_inputs: plan.ids().map(input_count).collect(),
            unkeyed: plan.ids().filter(|&id| input_count(id) == 0).collect(),
            in_flight: HashMap::new(),
            seconds_to_end: context.seconds_to_end(),
            runs_together: context.runs_together(),
            pace,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.artifacts.iter().all(Option::is_some)
    }

    /// Keys every instance whose inputs exist, takes what is stored, and returns what has to run. Instances that
    /// are not wanted are looked up too, so that a partial run keeps the view and the roots whole.
    pub fn advance(&mut self) -> Result<Vec<Assignment>> {
        let Context { plan, runner, .. } = self.context;
        // While jobs run, rayon's pool may be busy for minutes.
        let is_quiet = self.in_flight.is_empty();
        let mut assignments = Vec::new();
        while !self.unkeyed.is_empty() {
            let ids = std::mem::take(&mut self.unkeyed);
            let in_parallel = is_quiet && ids.len() > MANY_INSTANCES;
            let artifacts = &self.artifacts;
            let batch = map(in_parallel, &ids, |&id| {
                let inputs = plan.inputs(id, artifacts).expect("it has its inputs");
                let key = plan.description(id, &inputs).key();
                Keyed { id, key, inputs }
            });
            let roots = batch.iter().map(|keyed| plan.rooted(keyed.id, keyed.key));
            runner.writer.root_keys(roots)?;
            let store = runner.writer.store();
            let found = map(in_parallel, &batch, |keyed| store.look_up(keyed.key));
            for (keyed, stored) in batch.into_iter().zip(found) {
                assignments.extend(self.decide(keyed, stored?)?);
            }
        }
        Ok(assignments)
    }

    /// Takes an instance's stored result, or has it run, or with `--force` both.
    fn decide(&mut self, keyed: Keyed, stored: Option<Artifact>) -> Result<Option<Assignment>> {
        let id = keyed.id;
        let selection = self.context.selection;
        let Some(artifact) = stored else {
            let has_failed = matches!(self.outcomes[id.0], Outcome::Failed(_));
            if selection.wants(id) && !has_failed {
                return self.hand_out(keyed, false);
            }
            return Ok(None);
        };
        self.provide(id, Arc::new(artifact));
        if matches!(self.outcomes[id.0], Outcome::NotRun) && selection.wants(id) {
            if self.context.settings.force && selection.is_target(id) {
                return self.hand_out(keyed, true);
            }
            self.outcomes[id.0] = Outcome::Cached;
        }
        Ok(None)
    }

    /// `None` if an instance with the same key is under way, or if this one is refused.
    fn hand_out(&mut self, keyed: Keyed, is_repeat: bool) -> Result<Option<Assignment>> {
        let twins = self.in_flight.entry(keyed.key).or_default();
        twins.push(keyed.id);
        if twins.len() > 1 {
            return Ok(None);
        }
        let Context { plan, runner, .. } = self.context;
        let params = &plan.instance(keyed.id).setup.params;
        let stage = plan.manifest.stage_of(keyed.id);
        let mut order = self.context.order(&keyed, is_repeat);
        match params.work.describe(&keyed.inputs) {
            Ok(facts) => order.facts = facts,
            Err(refusal) => {
                self.settle(keyed.key, runner.failure(&order, &refusal.into(), ""))?;
                return Ok(None);
            }
        }
        let is_short = order.together.is_none() && order.cost.seconds < LONGEST_FEEDER;
        Ok(Some(Assignment {
            feeds_a_group: is_short && self.is_awaited_by_a_group(keyed.id),
            order,
            params: params.clone(),
            inputs: keyed.inputs,
            seconds_to_end: self.seconds_to_end[keyed.id.0],
            must_run_here: stage.kind.reads_in_place,
            resources: stage.resources.clone(),
        }))
    }

    fn is_awaited_by_a_group(&self, id: InstanceId) -> bool {
        let plan = self.context.plan;
        let mut stages = plan.dependants(id).map(|next| plan.instance(next).stage);
        stages.any(|stage| self.runs_together[stage.0])
    }

    fn provide(&mut self, id: InstanceId, artifact: Arc<Artifact>) {
        if self.artifacts[id.0].is_some() {
            return;
        }
        self.artifacts[id.0] = Some(artifact);
        for next in self.context.plan.dependants(id) {
            self.missing_inputs[next.0] -= 1;
            if self.missing_inputs[next.0] == 0 {
                self.unkeyed.push(next);
            }
        }
    }

    pub fn settle(&mut self, key: Key, ending: Ending) -> Result<()> {
        let runner = self.context.runner;
        let twins = self.in_flight.remove(&key).unwrap_or_default();
        let Some(&first) = twins.first() else {
            return Ok(());
        };
        let mut stored = None;
        if ending.has_result() {
            stored = runner.writer.store().look_up(key)?.map(Arc::new);
        }
        let outcome = self.outcome(first, ending, stored.as_deref());
        if matches!(outcome, Outcome::Failed(_)) && self.context.settings.fail_fast {
            runner.stop.request();
        }
        for id in twins {
            self.outcomes[id.0] = if id != first && stored.is_some() {
                Outcome::Cached
            } else {
                outcome.clone()
            };
            self.observer.finished(id, &self.outcomes[id.0]);
            if let Some(artifact) = &stored {
                self.provide(id, artifact.clone());
            }
        }
        Ok(())
    }

    fn outcome(&mut self, id: InstanceId, ending: Ending, stored: Option<&Artifact>) -> Outcome {
        let failed = |error, log| Outcome::Failed(Arc::new(Failure { error, log }));
        match (ending, stored) {
            (Ending::Found, Some(_)) => Outcome::Cached,
            (
                Ending::Ran {
                    seconds,
                    expected_seconds,
                    differing,
                },
                Some(artifact),
            ) => {
                // Older jobs count less, so that a spell of suspension or a busy machine is forgotten.
                if expected_seconds > 1.0 {
                    self.pace.fade(FADING);
                }
                self.pace.add(seconds, expected_seconds);
                Outcome::Ran {
                    seconds,
                    differing,
                    remarks: artifact.remarks.clone(),
                }
            }
            (Ending::Interrupted, _) => Outcome::NotRun,
            (Ending::Failed { error, log }, _) => failed(error, log),
            _ if self.is_last_round => {
                let error = "its files or those of its inputs keep being damaged: check the disk";
                failed(error.into(), None)
            }
            _ => {
                self.has_lost_an_input = true;
                self.observer.input_lost(id);
                Outcome::NotRun
            }
        }
    }

    fn wanted(&self) -> impl Iterator<Item = InstanceId> {
        let ids = self.context.plan.ids();
        ids.filter(|&id| self.context.selection.wants(id))
    }

    /// The instances that are wanted and have no result yet.
    pub fn unfinished(&self) -> impl Iterator<Item = InstanceId> {
        self.wanted()
            .filter(|id| matches!(self.outcomes[id.0], Outcome::NotRun))
    }

    pub fn activity(&self, workload: Workload) -> Activity {
        let seconds_of = |id| self.context.plan.cost(id).seconds;
        let mut pace = self.pace;
        let mut work_left: f64 = self.unfinished().map(seconds_of).sum();
        let mut longest: f64 = 0.0;
        let mut running = Vec::new();
        for job in workload.running {
            let Some(&id) = self.in_flight.get(&job.key).and_then(|it| it.first()) else {
                continue;
            };
            let seconds = seconds_of(id);
            pace.add(job.seconds, seconds * (job.fraction - job.inherited));
            work_left -= seconds * job.fraction;
            longest = longest.max(seconds * (1.0 - job.fraction));
            running.push((id, job.fraction));
        }
        running.sort_by_key(|(id, _)| *id);
        let expected = longest.max(work_left / workload.slots.max(1) as f64);
        let total = self.wanted().count();
        Activity {
            running,
            waiting: workload.waiting,
            finished: total - self.unfinished().count(),
            total,
            seconds_left: expected * pace.ratio().unwrap_or(1.0),
        }
    }
}

fn map<T: Sync, U: Send>(
    in_parallel: bool,
    items: &[T],
    function: impl Fn(&T) -> U + Send + Sync,
) -> Vec<U> {
    if in_parallel {
        items.par_iter().map(function).collect()
    } else {
        items.iter().map(function).collect()
    }
}
