//! Keys instances as their inputs appear, and keeps track of what became of each.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::job::Runner;
use super::order::{Assignment, Ending, Order};
use super::plan::Artifacts;
use super::pool::Standing;
use super::{Activity, Failure, Observer, Outcome, Plan, Selection, Settings};
use crate::kind::{Artifact, Inputs};
use crate::manifest::InstanceId;
use crate::store::{Key, Made};

/// A group does not wait for an input that takes longer than this.
const LONGEST_FEEDER: f64 = 600.0;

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
    pub lost_input: bool,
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
    /// The seconds that finished jobs took, and the seconds that they were expected to take.
    pace: (f64, f64),
}

impl<'a> Frontier<'a> {
    pub fn new(
        context: Context<'a>,
        outcomes: &'a mut [Outcome],
        observer: &'a mut dyn Observer,
        is_last_round: bool,
    ) -> Self {
        let Context {
            plan,
            selection,
            settings,
            ..
        } = context;
        let missing_inputs: Vec<_> = plan
            .manifest
            .instances
            .iter()
            .map(|instance| instance.inputs.len())
            .collect();
        let mut seconds_to_end = vec![0.0; outcomes.len()];
        for id in plan.ids().rev().filter(|&id| selection.wants(id)) {
            seconds_to_end[id.0] = plan.cost(id).seconds
                + plan
                    .dependants(id)
                    .map(|next| seconds_to_end[next.0])
                    .fold(0.0, f64::max);
            if matches!(outcomes[id.0], Outcome::Cached) {
                outcomes[id.0] = Outcome::NotRun;
            }
        }
        let runs_together = plan.manifest.stages.iter().map(|it| {
            it.instances()
                .take(1)
                .any(|id| plan.runs_together(id, &settings.machine.engine))
        });
        Self {
            artifacts: vec![None; outcomes.len()],
            unkeyed: plan.ids().filter(|id| missing_inputs[id.0] == 0).collect(),
            runs_together: runs_together.collect(),
            context,
            outcomes,
            observer,
            is_last_round,
            lost_input: false,
            missing_inputs,
            in_flight: HashMap::new(),
            seconds_to_end,
            pace: (1.0, 1.0),
        }
    }

    /// Keys every instance whose inputs exist, takes what is stored, and returns what has to run. Instances that
    /// are not wanted are looked up too, so that a partial run keeps the view and the roots whole.
    pub fn advance(&mut self) -> Result<Vec<Assignment>> {
        let (
            Context {
                plan,
                selection,
                settings,
                runner,
            },
            mut assignments,
        ) = (self.context, Vec::new());
        // While jobs run, rayon's pool may be busy for minutes.
        let is_quiet = self.in_flight.is_empty();
        while !self.unkeyed.is_empty() {
            let (ids, artifacts) = (std::mem::take(&mut self.unkeyed), &self.artifacts);
            let in_parallel = is_quiet && ids.len() > 64;
            let keyed = map(in_parallel, &ids, |&id| {
                let inputs = plan
                    .inputs(id, artifacts)
                    .expect("the frontier has its inputs");
                (id, plan.description(id, &inputs).key(), inputs)
            });
            runner
                .writer
                .root_keys(keyed.iter().map(|&(id, key, _)| plan.rooted(id, key)))?;
            let found = map(in_parallel, &keyed, |(_, key, _)| {
                runner.writer.store().look_up(*key)
            });
            for ((id, key, inputs), stored) in keyed.into_iter().zip(found) {
                let (stored, is_new) = (
                    stored?.map(Arc::new),
                    matches!(self.outcomes[id.0], Outcome::NotRun),
                );
                let must_run = match &stored {
                    Some(_) => settings.force && is_new && selection.is_target(id),
                    None => {
                        selection.wants(id) && !matches!(self.outcomes[id.0], Outcome::Failed(_))
                    }
                };
                if must_run {
                    assignments.extend(self.hand_out(id, key, inputs, stored.is_some())?);
                } else if is_new && stored.is_some() && selection.wants(id) {
                    self.outcomes[id.0] = Outcome::Cached;
                }
                if let Some(artifact) = stored {
                    self.provide(id, artifact);
                }
            }
        }
        Ok(assignments)
    }

    /// `None` if an instance with the same key is under way, or if this one is refused.
    fn hand_out(
        &mut self,
        id: InstanceId,
        key: Key,
        inputs: Inputs,
        is_repeat: bool,
    ) -> Result<Option<Assignment>> {
        let twins = self.in_flight.entry(key).or_default();
        twins.push(id);
        if twins.len() > 1 {
            return Ok(None);
        }
        let Context {
            plan,
            settings,
            runner,
            ..
        } = self.context;
        let (setup, stage) = (
            &plan.manifest.instances[id.0].setup,
            plan.manifest.stage_of(id),
        );
        let made = Made {
            manifest: settings.study.manifest.display().to_string(),
            stage: stage.name.clone(),
            labels: plan.manifest.labels_of(id),
            paths: setup
                .files
                .iter()
                .map(|(name, path)| (name.clone(), path.display().to_string()))
                .collect(),
            ..Made::default()
        };
        let sources = setup.files.iter().map(|(name, path)| {
            (
                name.clone(),
                runner
                    .writer
                    .kept_source(plan.file_digest(path))
                    .unwrap_or(path.clone()),
            )
        });
        let (work, facts) = (&setup.params.work, setup.params.work.describe(&inputs));
        let (cost, together) = (
            work.cost(&inputs),
            work.together(&inputs, &settings.machine.engine),
        );
        let order = Order {
            key,
            description: plan.description(id, &inputs),
            facts: facts.clone().unwrap_or_default(),
            sources: sources.collect(),
            made,
            // For a stack, a stage's `memory` is that of the whole task.
            cost: if together.is_some() {
                cost
            } else {
                stage.resources.applied_to(cost)
            },
            together,
            is_repeat,
        };
        if let Err(refusal) = facts {
            return self
                .settle(key, runner.failure(&order, &refusal.into(), ""))
                .map(|()| None);
        }
        let is_waited_for = || {
            plan.dependants(id)
                .any(|next| self.runs_together[plan.manifest.instances[next.0].stage.0])
        };
        Ok(Some(Assignment {
            feeds_a_group: order.together.is_none()
                && order.cost.seconds < LONGEST_FEEDER
                && is_waited_for(),
            order,
            params: setup.params.clone(),
            inputs,
            seconds_to_end: self.seconds_to_end[id.0],
            must_run_here: stage.kind.reads_in_place,
            resources: stage.resources.clone(),
        }))
    }

    fn provide(&mut self, id: InstanceId, artifact: Arc<Artifact>) {
        if self.artifacts[id.0].is_none() {
            self.artifacts[id.0] = Some(artifact);
            for next in self.context.plan.dependants(id) {
                self.missing_inputs[next.0] -= 1;
                self.unkeyed
                    .extend((self.missing_inputs[next.0] == 0).then_some(next));
            }
        }
    }

    pub fn settle(&mut self, key: Key, ending: Ending) -> Result<()> {
        let (
            Context {
                settings, runner, ..
            },
            twins,
        ) = (
            self.context,
            self.in_flight.remove(&key).unwrap_or_default(),
        );
        let stored = if ending.has_result() {
            runner.writer.store().look_up(key)?.map(Arc::new)
        } else {
            None
        };
        let failed = |error, log| Outcome::Failed(Arc::new(Failure { error, log }));
        let outcome = match ending {
            Ending::Found if stored.is_some() => Outcome::Cached,
            Ending::Ran {
                seconds,
                expected_seconds,
                differing,
            } if stored.is_some() => {
                // Older jobs count less, so that a spell of suspension or a busy machine is forgotten.
                let memory = if expected_seconds > 1.0 { 0.75 } else { 1.0 };
                self.pace = (
                    memory * self.pace.0 + seconds,
                    memory * self.pace.1 + expected_seconds,
                );
                Outcome::Ran {
                    seconds,
                    differing,
                    remarks: stored.iter().flat_map(|it| it.remarks.clone()).collect(),
                }
            }
            Ending::Interrupted => Outcome::NotRun,
            Ending::Failed { error, log } => failed(error, log),
            _ if self.is_last_round => failed(
                "its files or those of its inputs keep being damaged: check the disk".into(),
                None,
            ),
            _ => {
                self.lost_input = true;
                twins
                    .iter()
                    .take(1)
                    .for_each(|&id| self.observer.input_lost(id));
                Outcome::NotRun
            }
        };
        if matches!(outcome, Outcome::Failed(_)) && settings.fail_fast {
            runner.stop();
        }
        for (position, id) in twins.into_iter().enumerate() {
            self.outcomes[id.0] = if position > 0 && stored.is_some() {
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

    /// The instances that are wanted and have no result yet.
    pub fn unfinished(&self) -> impl Iterator<Item = InstanceId> {
        let Context {
            plan, selection, ..
        } = self.context;
        plan.ids().filter(move |&id| {
            selection.wants(id) && matches!(self.outcomes[id.0], Outcome::NotRun)
        })
    }

    pub fn activity(
        &self,
        Standing {
            running,
            slots,
            waiting,
        }: Standing,
    ) -> Activity {
        let Context {
            plan, selection, ..
        } = self.context;
        let mut running: Vec<_> = running
            .into_iter()
            .filter_map(|job| Some((*self.in_flight.get(&job.key)?.first()?, job)))
            .collect();
        running.sort_by_key(|(id, _)| *id);
        let (mut taken, mut expected) = self.pace;
        let (mut left, mut longest) = (
            self.unfinished()
                .map(|id| plan.cost(id).seconds)
                .sum::<f64>(),
            0.0f64,
        );
        for (id, job) in &running {
            let seconds = plan.cost(*id).seconds;
            taken += job.seconds;
            expected += seconds * (job.fraction - job.inherited);
            left -= seconds * job.fraction;
            longest = longest.max(seconds * (1.0 - job.fraction));
        }
        let total = plan.ids().filter(|&id| selection.wants(id)).count();
        Activity {
            running: running
                .iter()
                .map(|(id, job)| (*id, job.fraction))
                .collect(),
            waiting,
            finished: total - self.unfinished().count(),
            total,
            seconds_left: (left / slots.max(1) as f64).max(longest) * taken / expected,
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
