//! The `estimate` stage.

mod checks;
mod methods;
mod subject;
mod tables;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::same_world;
use super::behavior::{behavior_code, behavior_cost};
use super::facts::{BEHAVIOR_LOGP, DATASET, Density, GAMMA, HORIZON, set_discounting};
use super::inputs::{
    discounting_of, inference_code, max_rows, needs_whole_episodes, pair_width, pass_seconds,
    reading_seconds, refuse_label_clash, task_code,
};
use super::loading::{discounting_in_logs, job_discounting, read_whole_episodes};
use super::parameters::{
    Fraction, HorizonSteps, Level, OneOrMany, Positive, horizon_of, paper, settle_horizon,
};
use crate::domain::Logs;
use crate::evaluation::estimates::{Method, VERSION};
use crate::evaluation::risk::Statistic;
use crate::facts::Known;
use crate::formats::table::Rows;
use crate::kind::{
    Cost, Facts, Gathers, Inputs, Job, Kind, Labels, Output, Refusal, Role, Signature,
};
use checks::{check_estimators, check_methods, check_returns, targets};
use methods::{Work, may_estimate_behavior};
use tables::{Grade, PolicyValue, ReturnStatistic, rank_and_grade};

const ESTIMATES_FILE: &str = "estimates.parquet";
const DISTRIBUTION_FILE: &str = "distribution.parquet";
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
    /// The methods to use. By default, all that apply.
    #[serde(default)]
    methods: Option<OneOrMany<Method>>,
    /// Shares of episodes, such as `[0.05, 0.5]`, at which to estimate the quantile and the CVaR of the return.
    #[serde(default)]
    quantiles: Option<OneOrMany<Level>>,
    /// Thresholds, for the chance of a return below each.
    #[serde(default)]
    below: Option<OneOrMany<f64>>,
    /// The width of the Gaussian kernel around a deterministic target's continuous action, as a share of the action bound.
    #[serde(default = "bandwidth")]
    bandwidth: Positive,
    /// Seeds the bootstrap, and whatever is fitted.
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

    fn methods(&self) -> &[Method] {
        self.methods.as_ref().map_or(&Method::ALL, OneOrMany::all)
    }

    fn statistics(&self) -> Vec<Statistic> {
        let levels = self.quantiles.iter().flat_map(OneOrMany::all);
        let thresholds = self.below.iter().flat_map(OneOrMany::all);
        let mut statistics = Vec::new();
        statistics.extend(levels.clone().map(|level| Statistic::Quantile(level.0)));
        statistics.extend(levels.map(|level| Statistic::Cvar(level.0)));
        statistics.extend(thresholds.map(|&threshold| Statistic::Below(threshold)));
        statistics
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
                    "method",
                    "value",
                    "ci_low",
                    "ci_high",
                    "horizon",
                    "valued_as",
                    "ess",
                    "rank",
                    "diverged",
                    "warning",
                ],
                headline_if_any: &["true_value"],
                has_labels: true,
                in_label_order: true,
                ..Output::table(ESTIMATES_FILE, PolicyValue::COLUMNS)
            },
            Output::table(GRADES_FILE, Grade::COLUMNS),
            Output {
                headline: &[
                    "method",
                    "statistic",
                    "at",
                    "value",
                    "sampling_low",
                    "sampling_high",
                    "ess",
                    "warning",
                ],
                headline_if_any: &["true_value"],
                has_labels: true,
                in_label_order: true,
                ..Output::table(DISTRIBUTION_FILE, ReturnStatistic::COLUMNS)
            },
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let mut known = same_world(inputs)?;
        targets(inputs)?;
        refuse_label_clash(inputs, "policy", PolicyValue::COLUMNS)?;
        if !self.statistics().is_empty() {
            refuse_label_clash(inputs, "policy", ReturnStatistic::COLUMNS)?;
        }
        if let Some(methods) = &self.methods {
            check_methods(inputs, methods.all())?;
        }
        needs_whole_episodes(inputs, "estimate")?;
        let gamma = self.describe_quantity(inputs, &mut known)?;
        check_returns(inputs, gamma)?;
        known.set(DATASET, inputs.get("dataset").id);
        Ok(known)
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        let mut code = vec![("estimate", VERSION.to_string()), inference_code()];
        code.extend(behavior_code());
        code.extend(inputs.optional("returns").map(task_code));
        code
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let dataset = inputs.get("dataset");
        let rows = max_rows(dataset);
        let predictions = rows * inputs.group("estimator").count();
        let weights = inputs.group("policy").count().max(1) as f64 * (0.2 + 2e-6 * rows as f64);
        let pass: f64 = inputs
            .group("estimator")
            .map(|it| pass_seconds(&it.artifact))
            .sum();
        let lacks_logp = dataset.fact(BEHAVIOR_LOGP) == Some(Density::None);
        let behavior = match lacks_logp && may_estimate_behavior(dataset) {
            true => behavior_cost(dataset),
            false => Cost::default(),
        };
        Cost {
            seconds: reading_seconds(dataset)
                + weights
                + behavior.seconds
                + 2.0 * rows as f64 * pass,
            memory: (64 << 20)
                + behavior.memory
                + 2 * Logs::memory(rows, pair_width(dataset))
                + (200 * rows + 32 * predictions) as u64,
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
            policies.push((Some(&*input.artifact), Labels::clone(&input.labels)));
        }
        if policies.is_empty() {
            policies.push((None, Labels::new()));
        }

        let mut work = Work {
            job,
            logs: &logs,
            discounting,
            methods: self.methods(),
            statistics: self.statistics(),
            bandwidth: self.bandwidth.0,
            seed: self.seed,
            estimated_logp: None,
        };
        let mut rows = Vec::new();
        let mut labels = Vec::new();
        let mut distribution = Vec::new();
        let mut distribution_labels = Vec::new();
        for (policy, own_labels) in &policies {
            let (values, statistics) = work.rows(*policy)?;
            rows.extend(values);
            labels.resize(rows.len(), own_labels.clone());
            distribution.extend(statistics);
            distribution_labels.resize(distribution.len(), own_labels.clone());
        }
        ensure!(
            !rows.is_empty(),
            "none of the methods applies: add `estimator`, or log `behavior_logp`"
        );
        ensure!(
            work.statistics.is_empty() || !distribution.is_empty(),
            "`quantiles` and `below` need importance weights, and this dataset has no `behavior_logp`"
        );
        let file = job.host.create(DISTRIBUTION_FILE)?;
        ReturnStatistic::write_labelled(&distribution_labels, &distribution, job.facts, file)?;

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
