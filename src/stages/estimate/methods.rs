//! Runs the methods that were asked for, on one target after another.

use anyhow::Result;

use super::subject::Subject;
use super::tables::{PolicyValue, ReturnStatistic};
use crate::algorithms::behavior::FEWEST_ROWS;
use crate::algorithms::marginal::{hidden_time_limit, linear_weights};
use crate::algorithms::tabular_weights::CountedTarget;
use crate::domain::{Discounting, Horizon, Logs};
use crate::evaluation::estimates::{Estimate, Evidence, Method};
use crate::evaluation::kernel::Kernel;
use crate::evaluation::ratios::Ratios;
use crate::evaluation::risk::{Statistic, risks_by_weights};
use crate::evaluation::target::{Clock, TargetPairs};
use crate::kind::{Artifact, Job};
use crate::stages::behavior::estimate_behavior;
use crate::stages::facts::BEHAVIOR_POLICY;

pub struct Work<'a> {
    pub job: &'a Job<'a>,
    pub logs: &'a Logs,
    pub discounting: Discounting,
    pub methods: &'a [Method],
    pub statistics: Vec<Statistic>,
    pub bandwidth: f64,
    pub seed: u64,
    /// All targets share it, once one has needed it.
    pub estimated_logp: Option<Vec<f64>>,
}

/// `collect` logs probabilities wherever its behaviour has any, so its datasets need no estimate.
pub fn may_estimate_behavior(dataset: &Artifact) -> bool {
    dataset.fact(BEHAVIOR_POLICY).is_none()
}

impl Work<'_> {
    pub fn rows(
        &mut self,
        policy: Option<&Artifact>,
    ) -> Result<(Vec<PolicyValue>, Vec<ReturnStatistic>)> {
        let job = self.job;
        let pause = || job.host.progress(0, 1);
        let (subject, mut ratios) =
            Subject::read(job, self.logs, policy, self.discounting, self.bandwidth)?;
        if matches!(ratios, Ratios::Unknown) {
            ratios = self.estimated_ratios(&subject.pairs)?;
        }
        let evidence = Evidence {
            pairs: &subject.pairs,
            discounting: self.discounting,
            ratios,
            estimators: &subject.predictions(Clock::Logged)?,
        };
        let mut estimates = evidence.estimates(self.seed, &pause)?;
        estimates.extend(self.marginal_estimates(&subject, &evidence)?);
        estimates.retain(|estimate| self.methods.contains(&estimate.method));

        let returns = subject.true_returns()?;
        let origin = |uses_ratios: bool| match uses_ratios {
            true => evidence.ratios.origin().to_owned(),
            false => String::new(),
        };
        let mut values = Vec::new();
        for estimate in estimates {
            values.push(PolicyValue {
                horizon: self.discounting.horizon.to_string(),
                valued_as: subject.valued_actions(),
                probabilities: origin(estimate.method.uses_ratios()),
                ..PolicyValue::of(estimate, returns.truth())
            });
        }

        let mut risks = Vec::new();
        if !self.statistics.is_empty() && !matches!(evidence.ratios, Ratios::Unknown) {
            let found = risks_by_weights(&evidence, &self.statistics, self.seed, &pause)?;
            risks.push(("importance", origin(true), found));
        }
        if !self.statistics.is_empty()
            && hidden_time_limit(self.logs).is_none()
            && let Some(target) = CountedTarget::of(&subject.pairs, self.discounting)
        {
            let warning = evidence.lack_of_support();
            let found = target.risks(&self.statistics, warning, self.seed, &pause)?;
            risks.push(("empirical", origin(false), found));
        }
        let mut distribution = Vec::new();
        for (method, probabilities, found) in risks {
            for (&statistic, risk) in self.statistics.iter().zip(found) {
                distribution.push(ReturnStatistic {
                    method: method.into(),
                    horizon: self.discounting.horizon.to_string(),
                    valued_as: subject.valued_actions(),
                    probabilities: probabilities.clone(),
                    ..ReturnStatistic::of(statistic, risk, &returns.episodes)
                });
            }
        }
        Ok((values, distribution))
    }

    fn estimated_ratios(&mut self, pairs: &TargetPairs) -> Result<Ratios> {
        let are_wanted =
            self.methods.iter().any(|method| method.uses_ratios()) || !self.statistics.is_empty();
        let dataset = self.job.inputs.get("dataset");
        if !are_wanted || !may_estimate_behavior(dataset) || self.logs.rows() < FEWEST_ROWS {
            return Ok(Ratios::Unknown);
        }
        let behavior_logp = match self.estimated_logp.take() {
            Some(logp) => logp,
            None => estimate_behavior(self.job, self.logs, self.seed)?.logp,
        };
        self.estimated_logp = Some(behavior_logp.clone());
        Ok(Ratios::Known {
            behavior_logp,
            is_estimated: true,
            kernel: Kernel::fitting(self.logs, &pairs.space),
            bandwidth: self.bandwidth,
        })
    }

    fn marginal_estimates(&self, subject: &Subject, evidence: &Evidence) -> Result<Vec<Estimate>> {
        let wants_robust = self.methods.contains(&Method::MarginalDoublyRobust);
        if !wants_robust && !self.methods.contains(&Method::Marginal) {
            return Ok(Vec::new());
        }
        if let Some(steps) = hidden_time_limit(self.logs) {
            self.job.host.remark(format!(
                "the marginal methods do not apply: episodes end after {steps} steps, which their observations do \
                 not show. If that is a time limit, log it as `truncated`"
            ));
            return Ok(Vec::new());
        }
        let pause = || self.job.host.progress(0, 1);
        let weights = match CountedTarget::of(evidence.pairs, self.discounting) {
            Some(target) => target.marginal_weights(&pause)?,
            None => linear_weights(evidence.pairs, self.discounting, self.seed, &pause)?,
        };
        Ok(match self.discounting.horizon {
            _ if !wants_robust => weights.estimates(evidence, &[]),
            Horizon::Infinite => weights.estimates(evidence, evidence.estimators),
            Horizon::Steps(_) => weights.estimates(evidence, &subject.predictions(Clock::AtStart)?),
        })
    }
}
