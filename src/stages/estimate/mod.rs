//! The `estimate` stage.

mod checks;
mod tables;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{
    ACTION_LABELS, DATASET, GAMMA, HORIZON, OBS_COLUMNS, Target, set_discounting, valued_actions,
};
use super::inputs::{
    discounting_of, inference_code, max_rows, needs_whole_episodes, pair_width, refuse_label_clash,
    same_world, task_code,
};
use super::loading::{
    check_against_policy, discounting_in_logs, job_discounting, logged_ratios, next_actions,
    ratios, read_value_function, read_whole_episodes,
};
use super::parameters::{Fraction, HorizonSteps, Positive, horizon_of, paper, settle_horizon};
use super::policies::read_policy;
use super::provenance::Provenance;
use super::returns::{TrueReturns, true_returns};
use crate::domain::{ActionSpace, Discounting, Logs};
use crate::evaluation::estimates::{Evidence, Method, VERSION};
use crate::evaluation::ratios::Ratios;
use crate::evaluation::target::TargetPairs;
use crate::facts::Known;
use crate::formats::table::Rows;
use crate::kind::{
    Artifact, Cost, Facts, Gathers, Inputs, Job, Kind, Labels, Output, Refusal, Role, Signature,
};
use checks::{ADD_COLUMNS, check_estimators, check_returns, made_for, targets};
use tables::{Grade, PolicyValue, rank_and_grade};

const ESTIMATES_FILE: &str = "estimates.parquet";
const GRADES_FILE: &str = "method_grades.parquet";

/// Estimates the discounted return of one policy or several from logged episodes, and ranks them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    /// The discount. By default the estimator's, or 0.99 without one.
    #[serde(default)]
    gamma: Option<Fraction>,
    /// The steps that a value sums over, or `infinite`. By default the estimator's, or without one the logs' time limit if they show one.
    #[serde(default)]
    horizon: Option<HorizonSteps>,
    /// The width of the Gaussian kernel around a deterministic target's continuous action, as a share of the action bound.
    #[serde(default = "bandwidth")]
    bandwidth: Positive,
    /// Seeds the bootstrap.
    #[serde(default)]
    seed: u64,
}

fn bandwidth() -> Positive {
    Positive(0.1)
}

const fn pooled(name: &'static str, help: &'static str) -> Role {
    Role {
        optional: true,
        gathers: Gathers::OverIfGiven,
        ..Role::new(name, name, help)
    }
}

impl Estimate {
    fn own_gamma(&self) -> f64 {
        self.gamma.clone().unwrap_or(paper::gamma_up_to_one()).0
    }

    /// Sets the facts that say which quantity is estimated, as far as that is known without the logs.
    fn describe_quantity(&self, inputs: &Inputs, known: &mut Facts) -> Result<f64, Refusal> {
        let horizon = self.horizon.as_ref().map(|_| horizon_of(&self.horizon));
        let Some(estimator) = inputs.optional("estimator") else {
            if horizon.is_some() {
                settle_horizon(&mut self.horizon.clone(), self.own_gamma())?;
            }
            known.set(GAMMA, self.own_gamma());
            known.set(HORIZON, horizon);
            return Ok(self.own_gamma());
        };
        let learned = discounting_of("estimator", estimator)?;
        let refuse = |name: &str, value: String| {
            let message = format!("the estimator's `{name}` is {value}");
            let help = "remove this line, or give `train` the same";
            Err(Refusal::new(name, message, help))
        };
        if self.gamma.is_some() && self.own_gamma() != learned.gamma {
            return refuse("gamma", learned.gamma.to_string());
        }
        if horizon.is_some_and(|own| own != learned.horizon) {
            return refuse("horizon", learned.horizon.to_string());
        }
        check_estimators(inputs, learned)?;
        set_discounting(known, learned);
        Ok(learned.gamma)
    }

    /// Without a `policy`, the target is the dataset's `next_action`.
    fn compare<'a>(
        &self,
        job: &Job,
        logs: &'a Logs,
        policy: Option<&Artifact>,
    ) -> Result<(TargetPairs<'a>, Ratios)> {
        let bandwidth = self.bandwidth.0;
        let Some(artifact) = policy else {
            let space = ActionSpace::discrete(job.facts.required(ACTION_LABELS)?);
            let ratios = logged_ratios(job, logs, &space, bandwidth)?;
            let pairs = TargetPairs::from_next_actions(
                logs,
                next_actions(job, logs, None)?.parameters(),
                space,
            );
            let pairs = pairs.with_context(|| {
                format!(
                    "`next_action` does not say what the target does at an episode's first step, since no \
                     row leads to that observation; {ADD_COLUMNS}"
                )
            })?;
            return Ok((pairs, ratios));
        };
        let policy = read_policy(job, artifact)?;
        check_against_policy(job, job.inputs.get("dataset"), logs, &*policy)?;
        let pairs = TargetPairs::new(logs, &*policy)?;
        Ok((pairs, ratios(job, logs, artifact, &*policy, bandwidth)?))
    }

    /// One for each method.
    fn rows(
        &self,
        job: &Job,
        logs: &Logs,
        discounting: Discounting,
        policy: Option<&Artifact>,
    ) -> Result<Vec<PolicyValue>> {
        let target = policy.map_or(Target::NextAction, |it| Target::Policy(it.id));
        let (mut pairs, ratios) = self.compare(job, logs, policy)?;
        pairs.columns = job.facts.fact(OBS_COLUMNS).unwrap_or_default();
        let mut estimators = Vec::new();
        for estimator in made_for(job.inputs, "estimator", target) {
            job.host.progress(0, 1)?;
            let divergence = Provenance::of(job, estimator)?.divergence(logs, discounting);
            estimators.push(pairs.predict(&read_value_function(job, estimator)?, divergence));
        }
        let evidence = Evidence {
            pairs: &pairs,
            discounting,
            ratios,
            estimators: &estimators,
        };

        let mut returns = TrueReturns::default();
        if let Some(policy) = policy {
            for episodes in made_for(job.inputs, "returns", target) {
                returns.extend(true_returns(job, episodes, policy, discounting)?);
            }
        }
        let actions = match policy {
            Some(policy) => valued_actions(&policy.facts),
            None if pairs.actions.is_deterministic() => "mode".into(),
            None => "sample".into(),
        };

        let mut rows = Vec::new();
        for estimate in evidence.estimates(self.seed, &|| job.host.progress(0, 1))? {
            let probabilities = match estimate.method.uses_ratios() {
                true => evidence.ratios.origin(),
                false => "",
            };
            rows.push(PolicyValue {
                horizon: discounting.horizon.to_string(),
                actions: actions.clone(),
                probabilities: probabilities.into(),
                ..PolicyValue::of(estimate, returns.truth())
            });
        }
        Ok(rows)
    }
}

impl Kind for Estimate {
    const SIGNATURE: Signature = Signature {
        name: "estimate",
        roles: &[
            pooled(
                "estimator",
                "A value network for each policy. Several for one policy are averaged. Without it, only weights are used.",
            ),
            pooled(
                "policy",
                "The target policies. Without it, the dataset's `next_action` is the target's.",
            ),
            Role::new("dataset", "dataset", "Whole logged episodes."),
            pooled(
                "returns",
                "Each policy's own episodes, to grade the estimates by.",
            ),
        ],
        sources: &[],
        makes: "estimates",
        outputs: &[
            Output {
                headline: &[
                    "method", "value", "ci_low", "ci_high", "horizon", "actions", "ess", "rank",
                    "diverged", "warning",
                ],
                headline_if_any: &["true_value"],
                has_labels: true,
                in_label_order: true,
                ..Output::table(ESTIMATES_FILE, PolicyValue::COLUMNS)
            },
            Output::table(GRADES_FILE, Grade::COLUMNS),
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let mut known = same_world(inputs)?;
        targets(inputs)?;
        refuse_label_clash(inputs, "policy", PolicyValue::COLUMNS)?;
        needs_whole_episodes(inputs, "estimate")?;
        let gamma = self.describe_quantity(inputs, &mut known)?;
        check_returns(inputs, gamma)?;
        known.set(DATASET, inputs.get("dataset").id);
        Ok(known)
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        let mut code = vec![("estimate", VERSION.to_string()), inference_code()];
        code.extend(inputs.optional("returns").map(task_code));
        code
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let dataset = inputs.get("dataset");
        let rows = max_rows(dataset);
        let predictions = rows * inputs.group("estimator").count();
        Cost {
            seconds: 0.02 + predictions as f64 * 1.5e-5,
            memory: (64 << 20)
                + 2 * Logs::memory(rows, pair_width(dataset))
                + 32 * predictions as u64,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let logs = read_whole_episodes(job)?;
        let discounting = match job.inputs.optional("estimator") {
            Some(_) => job_discounting(job)?,
            None => discounting_in_logs(job, &logs, self.own_gamma(), &self.horizon),
        };
        let mut policies = Vec::new();
        for input in job.inputs.group("policy") {
            policies.push((Some(&*input.artifact), input.labels.clone()));
        }
        if policies.is_empty() {
            policies.push((None, Labels::new()));
        }

        let mut rows = Vec::new();
        let mut labels = Vec::new();
        for (policy, own_labels) in &policies {
            rows.extend(self.rows(job, &logs, discounting, *policy)?);
            labels.resize(rows.len(), own_labels.clone());
        }
        let mut grades = Vec::new();
        for method in Method::ALL {
            let mut own: Vec<_> = rows
                .iter_mut()
                .filter(|it| it.method == method.name())
                .collect();
            if own.len() == policies.len() {
                grades.extend(rank_and_grade(&mut own));
            }
        }
        Grade::write(&grades, job.facts, job.host.create(GRADES_FILE)?)?;
        job.host
            .remark("a value without an interval can be far off, since its bias is unknown".into());
        PolicyValue::write_labelled(&labels, &rows, job.facts, job.host.create(ESTIMATES_FILE)?)
    }
}
