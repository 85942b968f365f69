//! One target of the `estimate` stage, with all that the job's inputs say of it.

use anyhow::{Context, Result};

use super::checks::{ADD_COLUMNS, made_for};
use crate::domain::{ActionSpace, Discounting, Logs};
use crate::evaluation::ratios::Ratios;
use crate::evaluation::target::{Clock, Predictions, TargetPairs};
use crate::facts::Known;
use crate::kind::{Artifact, Job};
use crate::stages::facts::{ACTION_LABELS, Target, obs_columns, valued_actions};
use crate::stages::loading::{
    check_against_policy, logged_ratios, next_actions, ratios, read_value_function,
};
use crate::stages::policies::read_policy;
use crate::stages::provenance::Provenance;
use crate::stages::returns::{TrueReturns, true_returns};

pub struct Subject<'a> {
    job: &'a Job<'a>,
    /// Without one, the target is the dataset's `next_action`.
    policy: Option<&'a Artifact>,
    discounting: Discounting,
    pub pairs: TargetPairs<'a>,
}

impl<'a> Subject<'a> {
    /// Also gives its ratios, as far as the dataset knows them.
    pub fn read(
        job: &'a Job<'a>,
        logs: &'a Logs,
        policy: Option<&'a Artifact>,
        discounting: Discounting,
        bandwidth: f64,
    ) -> Result<(Self, Ratios)> {
        let (mut pairs, ratios) = match policy {
            Some(artifact) => {
                let policy = read_policy(job, artifact)?;
                check_against_policy(job, job.inputs.get("dataset"), logs, &*policy)?;
                let ratios = ratios(job, logs, artifact, &*policy, bandwidth)?;
                (TargetPairs::new(logs, &*policy)?, ratios)
            }
            None => {
                let space = ActionSpace::discrete(job.facts.required(ACTION_LABELS)?);
                let ratios = logged_ratios(job, logs, &space, bandwidth)?;
                let actions = next_actions(job, logs, None)?;
                let pairs = TargetPairs::from_next_actions(logs, actions.parameters(), space);
                let lack = "`next_action` does not say what the target does at an episode's first step, since no row leads to that observation";
                let pairs = pairs.with_context(|| format!("{lack}; {ADD_COLUMNS}"))?;
                (pairs, ratios)
            }
        };
        pairs.columns = obs_columns(job.facts);
        let subject = Self {
            job,
            policy,
            discounting,
            pairs,
        };
        Ok((subject, ratios))
    }

    fn inputs(&self, role: &'a str) -> Vec<&'a Artifact> {
        let target = self
            .policy
            .map_or(Target::NextAction, |it| Target::Policy(it.id));
        made_for(self.job.inputs, role, target)
    }

    /// Of each of its estimators.
    pub fn predictions(&self, clock: Clock) -> Result<Vec<Predictions>> {
        let job = self.job;
        let mut predictions = Vec::new();
        for estimator in self.inputs("estimator") {
            job.host.progress(0, 1)?;
            let provenance = Provenance::of(job, estimator)?;
            let divergence = provenance.divergence(self.pairs.logs, self.discounting);
            let q = read_value_function(job, estimator)?;
            predictions.push(self.pairs.predict_by(clock, &q, divergence));
        }
        Ok(predictions)
    }

    /// Of its own episodes, if the stage has any.
    pub fn true_returns(&self) -> Result<TrueReturns> {
        let mut returns = TrueReturns::default();
        if let Some(policy) = self.policy {
            for episodes in self.inputs("returns") {
                returns.extend(true_returns(self.job, episodes, policy, self.discounting)?);
            }
        }
        Ok(returns)
    }

    pub fn valued_actions(&self) -> String {
        match self.policy {
            Some(policy) => valued_actions(&policy.facts),
            None if self.pairs.actions.is_deterministic() => "mode".into(),
            None => "sample".into(),
        }
    }
}
