//! The `estimate` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{DATASET, NOISE, POLICY, Target, set_discounting};
use super::inputs::{
    discounting_of, inference_code, max_rows, needs_network, needs_whole_episodes, pair_width,
    refuse_label_clash, same_horizon, same_target, same_world, task_code,
};
use super::loading::{
    check_against_policy, job_discounting, ratios, read_policy, read_value_function,
    read_whole_episodes,
};
use super::parameters::Positive;
use super::provenance::Provenance;
use super::returns::true_returns;
use crate::domain::Logs;
use crate::evaluation::estimates::{Evidence, Method, TargetPairs, VERSION};
use crate::evaluation::ranking::{Grading, ranks_of_values};
use crate::evaluation::statistics::{finite, margin_of_mean, mean, mean_of};
use crate::facts::Known;
use crate::formats::table::{Rows, table};
use crate::kind::{
    Artifact, Cost, Facts, Gathers, Inputs, Job, Kind, Output, Refusal, Role, Signature,
};

const ESTIMATES_FILE: &str = "estimates.parquet";
const GRADES_FILE: &str = "method_grades.parquet";

/// Estimates the discounted return of one policy or several from logged episodes, and ranks them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    /// The width of the Gaussian kernel around the target's action, as a share of the action bound.
    #[serde(default = "bandwidth")]
    bandwidth: Positive,
    /// Seeds the bootstrap.
    #[serde(default)]
    seed: u64,
}

fn bandwidth() -> Positive {
    Positive(0.1)
}

table! {
    pub struct PolicyValue {
        /// `direct`, `importance` or `doubly_robust`.
        method: String,
        /// The estimate. Null if the estimator's values are not finite.
        value: Option<f64>,
        /// The low end of a 95% interval for its whole error. Null where its bias cannot be bounded, as for `direct`.
        ci_low: Option<f64>,
        /// The high end.
        ci_high: Option<f64>,
        /// The low end of how far the estimate moves by chance. It leaves out bias, so the truth is often outside.
        sampling_low: Option<f64>,
        /// The high end. Both are null for one episode.
        sampling_high: Option<f64>,
        /// What `sampling_low` and `sampling_high` allow for.
        interval_reflects: String,
        /// The steps that `value` and `true_value` sum over, or `infinite`. It is the estimator's.
        horizon: String,
        /// The effective number of episodes, at the steps that carry the reward. For `direct` it is the number of start states.
        ess: f64,
        /// Among the policies, by this method. 1 is the highest value, and diverged ones come last. Null if some lack the method.
        rank: Option<u64>,
        /// Whether an estimator behind it diverged.
        diverged: bool,
        /// What else speaks against it.
        warning: String,
        /// The mean discounted return in `returns`, over the same horizon.
        true_value: Option<f64>,
        /// Half the width of that mean's own 95% interval.
        true_margin: Option<f64>,
        /// value − true_value.
        error: Option<f64>,
        /// 1 if `ci_low` to `ci_high` holds `true_value`, once `true_margin` is added to it in quadrature, else 0.
        covered: Option<f64>,
    }
}

table! {
    pub struct Grade {
        /// The method. Without `returns`, the table is empty.
        method: String,
        /// The policies that were ranked.
        policies: u64,
        /// Of the estimates with the true values.
        spearman: Option<f64>,
        /// How much worse the first policy is than the best, as a share of the way to the worst.
        regret_at_1: Option<f64>,
        /// The mean of |error|.
        mean_absolute_error: Option<f64>,
        /// The share of intervals that hold the true value. Null unless all policies have one.
        coverage: Option<f64>,
    }
}

const fn pooled(name: &'static str, takes: &'static str, help: &'static str) -> Role {
    Role {
        gathers: Gathers::OverIfGiven,
        ..Role::new(name, takes, help)
    }
}

/// The inputs in a role that were made for a policy, each once.
fn made_for<'a>(inputs: &'a Inputs, role: &'a str, policy: &Artifact) -> Vec<&'a Artifact> {
    let mut members: Vec<_> = inputs.group(role).map(|input| &*input.artifact).collect();
    members.retain(|member| member.fact(POLICY) == Some(Target::Policy(policy.id)));
    members.sort_by_key(|member| member.id);
    members.dedup_by_key(|member| member.id);
    members
}

impl Estimate {
    /// One for each method.
    fn rows(&self, job: &Job, logs: &Logs, target: &Artifact) -> Result<Vec<PolicyValue>> {
        let discounting = job_discounting(job)?;
        let policy = read_policy(job, target)?;
        check_against_policy(job, job.inputs.get("dataset"), logs, &*policy)?;
        let pairs = TargetPairs::new(logs, &*policy)?;
        let mut estimators = Vec::new();
        for estimator in made_for(job.inputs, "estimator", target) {
            job.host.progress(0, 1)?;
            let divergence = Provenance::of(job, estimator)?.divergence(logs, discounting);
            estimators.push(pairs.predict(&read_value_function(job, estimator)?, divergence));
        }
        let evidence = Evidence {
            pairs: &pairs,
            discounting,
            ratios: ratios(job, logs, target, &*policy, self.bandwidth.0)?,
            estimators: &estimators,
        };

        let mut returns = Vec::new();
        for episodes in made_for(job.inputs, "returns", target) {
            returns.extend(true_returns(job, episodes, target, discounting)?);
        }
        let true_value = finite(mean(&returns));
        let true_margin = margin_of_mean(&returns);

        let mut rows = Vec::new();
        for estimate in evidence.estimates(self.seed, &|| job.host.progress(0, 1))? {
            let value = estimate.value;
            let sampled = if estimate.method == Method::Direct {
                "start states"
            } else {
                "episodes"
            };
            let also = if estimate.varies_with_estimators {
                "and estimators"
            } else {
                "only"
            };
            let reach = estimate
                .interval
                .map(|it| it.in_quadrature(value, true_margin.unwrap_or(0.0)));
            rows.push(PolicyValue {
                method: estimate.method.name().into(),
                value: finite(value),
                ci_low: estimate.interval.map(|it| it.low),
                ci_high: estimate.interval.map(|it| it.high),
                sampling_low: estimate.sampling.map(|it| it.low),
                sampling_high: estimate.sampling.map(|it| it.high),
                interval_reflects: format!("{sampled} {also}"),
                horizon: discounting.horizon.to_string(),
                ess: estimate.effective_episodes,
                rank: None,
                diverged: estimate.diverged,
                warning: estimate.warning,
                true_value,
                true_margin,
                error: true_value.and_then(|truth| finite(value - truth)),
                covered: reach
                    .zip(true_value)
                    .map(|(reach, truth)| f64::from(reach.holds(truth))),
            });
        }
        Ok(rows)
    }
}

/// Ranks one method's rows, and grades them if their true values are known.
fn rank_and_grade(rows: &mut [&mut PolicyValue]) -> Option<Grade> {
    let trusted = |row: &&mut PolicyValue| row.value.filter(|_| !row.diverged).unwrap_or(f64::MIN);
    let values: Vec<_> = rows.iter().map(trusted).collect();
    for (row, rank) in rows.iter_mut().zip(ranks_of_values(&values)) {
        row.rank = Some(rank as u64);
    }
    let true_values = rows
        .iter()
        .map(|row| row.true_value)
        .collect::<Option<Vec<_>>>()?;
    let grading = Grading::of_values(&values, &true_values);
    let mean_over_rows = |value: fn(&PolicyValue) -> Option<f64>| {
        finite(mean_of(
            rows.iter().map(|row| value(row).unwrap_or(f64::NAN)),
        ))
    };
    Some(Grade {
        method: rows.first()?.method.clone(),
        policies: rows.len() as u64,
        spearman: grading.spearman(),
        regret_at_1: grading.regret(1),
        mean_absolute_error: mean_over_rows(|row| row.error.map(f64::abs)),
        coverage: mean_over_rows(|row| row.covered),
    })
}

/// Refuses a role that has an input for another policy or discount, or none for one of the policies.
fn check_one_for_each_policy(inputs: &Inputs, role: &str, gamma: f64) -> Result<(), Refusal> {
    let targets: Vec<_> = inputs
        .group("policy")
        .map(|it| Target::Policy(it.artifact.id))
        .collect();
    for input in inputs.group(role) {
        let own = input
            .artifact
            .fact(POLICY)
            .filter(|own| targets.contains(own));
        same_target(role, &input.artifact, own.unwrap_or(targets[0]), gamma)?;
    }
    if inputs
        .group("policy")
        .any(|policy| made_for(inputs, role, &policy.artifact).is_empty())
    {
        let message = format!("`{role}` has nothing for one of the policies");
        return Err(Refusal::new(role, message, "give both the same `where`"));
    }
    Ok(())
}

impl Kind for Estimate {
    const SIGNATURE: Signature = Signature {
        name: "estimate",
        roles: &[
            pooled(
                "estimator",
                "estimator",
                "A value network for each policy. Several for one policy are averaged.",
            ),
            pooled("policy", "policy", "The target policies."),
            Role::new("dataset", "dataset", "Whole logged episodes."),
            Role {
                optional: true,
                ..pooled(
                    "returns",
                    "returns",
                    "Each policy's own episodes, to grade the estimates by.",
                )
            },
        ],
        sources: &[],
        makes: "estimates",
        outputs: &[
            Output {
                headline: &[
                    "method", "value", "ci_low", "ci_high", "horizon", "ess", "rank", "diverged",
                    "warning",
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
        let discounting = discounting_of("estimator", inputs.get("estimator"))?;
        refuse_label_clash(inputs, "policy", PolicyValue::COLUMNS)?;
        needs_whole_episodes(inputs, "estimate")?;
        check_one_for_each_policy(inputs, "estimator", discounting.gamma)?;
        for estimator in inputs.group("estimator") {
            needs_network(&estimator.artifact)?;
            same_horizon("estimator", &estimator.artifact, discounting)?;
        }
        if inputs.optional("returns").is_some() {
            check_one_for_each_policy(inputs, "returns", discounting.gamma)?;
        }
        if inputs
            .group("returns")
            .any(|returns| returns.artifact.fact(NOISE) != Some(0.0))
        {
            let message = "these are the returns of a noisy policy, not of the target";
            return Err(Refusal::new("returns", message, "remove its `noise`"));
        }
        known.set(DATASET, inputs.get("dataset").id);
        set_discounting(&mut known, discounting);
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
        let mut rows = Vec::new();
        let mut labels = Vec::new();
        for policy in job.inputs.group("policy") {
            rows.extend(self.rows(job, &logs, &policy.artifact)?);
            labels.resize(rows.len(), policy.labels.clone());
        }
        let mut grades = Vec::new();
        for method in Method::ALL {
            let mut own: Vec<_> = rows
                .iter_mut()
                .filter(|it| it.method == method.name())
                .collect();
            if own.len() == job.inputs.group("policy").count() {
                grades.extend(rank_and_grade(&mut own));
            }
        }
        Grade::write(&grades, job.facts, job.host.create(GRADES_FILE)?)?;
        job.host
            .remark("a value without an interval can be far off, since its bias is unknown".into());
        PolicyValue::write_labelled(&labels, &rows, job.facts, job.host.create(ESTIMATES_FILE)?)
    }
}
