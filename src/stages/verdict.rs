//! The `verdict` stage.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::same_world;
use super::evidence::read_case;
use super::facts::{DATASET, GAMMA, HORIZON, NOISE, POLICY, valued_actions};
use super::inputs::{max_rows, pair_width, reading_seconds, refuse_label_clash};
use super::loading::read_logs;
use super::returns::logged_truth;
use crate::domain::{Discounting, Horizon, Logs};
use crate::evaluation::estimates::logged_value;
use crate::evaluation::grades::{Grades, Truth};
use crate::evaluation::statistics::{Interval, finite};
use crate::evaluation::verdict::{self, VERSION};
use crate::facts::Known;
use crate::formats::table::{Rows, table};
use crate::kind::{
    Cost, Facts, Gathers, Input, Inputs, Job, Kind, Labels, Output, Refusal, Role, Signature,
};

pub(super) const POLICIES_FILE: &str = "policies.parquet";
pub(super) const PAIRS_FILE: &str = "pairs.parquet";
pub(super) const ANSWER_FILE: &str = "answer.parquet";
pub(super) const BESIDE_LOGS_FILE: &str = "beside_logs.parquet";
const GRADES_FILE: &str = "verdict_grades.parquet";
const MOST_POLICIES: usize = 200;

/// Says what each policy is worth and how sure that is, and which are certainly better than which.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Verdict {}

table! {
    pub struct PolicyRow {
        /// From 1, for the highest value.
        rank: u64,
        /// The expected discounted return from the logs' start states. Without support it is a guess.
        value: Option<f64>,
        /// The low end of a 95% interval for the whole error, bias included. Null without support.
        ci_low: Option<f64>,
        /// The high end.
        ci_high: Option<f64>,
        /// `good`, `weak` or `none`: how well the logs cover what the policy does.
        support: String,
        /// The chance that it is the best of these.
        p_best: f64,
        /// The method that has the most weight.
        method: String,
        /// The models' disagreement along its episodes, over that on held-out logs.
        strain: Option<f64>,
        /// The first step at which that is above 3, or by which `unlogged_share` is 5% in a table. Null if there is none.
        leaves_at_step: Option<u64>,
        /// The part of the observation or action that lies farthest from the logs, such as `obs_3`, or what it does that they never show.
        farthest_input: String,
        /// Its root mean square distance from the logs' mean, in their standard deviations.
        farthest_distance: Option<f64>,
        /// At most this discounted share of its episodes take a discrete action which the logs lack.
        unlogged_share: Option<f64>,
        /// Which of the policy's actions were valued: its `mode`, or a `sample`.
        valued_as: String,
        /// The mean discounted return in `returns`.
        true_value: Option<f64>,
        /// Half the width of that mean's own 95% interval.
        true_margin: Option<f64>,
    }
}

table! {
    pub struct PairRow {
        /// The policy with the higher value.
        first: String,
        /// The other.
        second: String,
        /// The first's value minus the second's.
        difference: Option<f64>,
        /// What the difference must exceed to decide their order. It is no 95% interval. Null if one has no support.
        margin: Option<f64>,
        /// `decided` or `open`.
        outcome: String,
    }
}

table! {
    pub struct AnswerRow {
        /// What to do, in a sentence or two.
        verdict: String,
        /// The discount.
        gamma: f64,
        /// The steps that all values here sum over, or `infinite`.
        horizon: String,
        /// What the logs' own behaviour earned. Null if their episodes stop short of the horizon.
        logged_value: Option<f64>,
        /// The low end of its 95% interval.
        logged_ci_low: Option<f64>,
        /// The high end.
        logged_ci_high: Option<f64>,
    }
}

table! {
    pub struct ValueRow {
        /// A policy, or `(the logs)` for their own behaviour. This table is for drawing them side by side.
        name: String,
        /// As in `policies.parquet`, or `logged`.
        support: String,
        /// The value.
        value: Option<f64>,
        /// The low end of its 95% interval.
        ci_low: Option<f64>,
        /// The high end.
        ci_high: Option<f64>,
    }
}

table! {
    pub struct GradeRow {
        /// Of the values with the true ones. Without `returns`, the table is empty.
        spearman: Option<f64>,
        /// The same for Pearson's correlation.
        pearson: Option<f64>,
        /// The mean absolute error, as a share of the range of the true values.
        error: Option<f64>,
        /// How much worse rank 1 is than the best, as a share of that range.
        regret: Option<f64>,
        /// The policies that have an interval.
        supported: u64,
        /// Those whose interval misses the true value.
        missed: u64,
        /// All policies.
        policies: u64,
        /// The pairs that are decided.
        decided: u64,
        /// Those that are decided wrongly.
        wrong: u64,
        /// All pairs.
        pairs: u64,
    }
}

/// A policy goes by its values of the pooled axes.
fn name_of(evidence: &Input) -> String {
    let labels = evidence.labels.values().map(|label| match label.as_str() {
        Some(text) => text.to_owned(),
        None => label.to_string(),
    });
    let labels: Vec<_> = labels.collect();
    if labels.is_empty() {
        "the policy".into()
    } else {
        labels.join(" ")
    }
}

/// Only the grades and two columns see this. The verdict itself never does.
fn truths(job: &Job, quantity: Discounting) -> Result<Option<Vec<Truth>>> {
    if job.inputs.optional("returns").is_none() {
        return Ok(None);
    }
    let mut truths = Vec::new();
    for evidence in job.inputs.group("evidence") {
        let returns = returns_of(job.inputs, evidence)?;
        let truth = logged_truth(job, &returns.artifact, quantity)?.with_context(|| {
            let steps = quantity.rollout_steps();
            format!("the episodes of `returns` sum over other steps than these values: give it `horizon: {steps}`")
        })?;
        truths.push(truth);
    }
    Ok(Some(truths))
}

fn returns_of<'a>(inputs: &'a Inputs, evidence: &Input) -> Result<&'a Input, Refusal> {
    let is_own = |returns: &&Input| {
        returns.artifact.fact(POLICY) == evidence.artifact.fact(POLICY)
            && returns.artifact.fact(GAMMA) == evidence.artifact.fact(GAMMA)
            && returns.artifact.fact(NOISE) == Some(0.0)
    };
    inputs.group("returns").find(is_own).ok_or_else(|| {
        let message =
            "`returns` has nothing for one of the policies, at its discount and without noise";
        Refusal::new(
            "returns",
            message,
            "give both stages the same `policy` and `gamma`",
        )
    })
}

fn write_grades(job: &Job, grades: Option<Grades>) -> Result<()> {
    let row = grades.map(|it| GradeRow {
        spearman: it.spearman,
        pearson: it.pearson,
        error: it.error,
        regret: it.regret,
        supported: it.supported as u64,
        missed: it.missed as u64,
        policies: it.policies as u64,
        decided: it.decided as u64,
        wrong: it.wrong as u64,
        pairs: it.pairs as u64,
    });
    GradeRow::write(row.as_slice(), job.facts, job.host.create(GRADES_FILE)?)
}

fn write_pairs(job: &Job, verdict: &verdict::Verdict, names: &[String]) -> Result<()> {
    let rows = verdict.pairs.iter().map(|pair| PairRow {
        first: names[pair.first].clone(),
        second: names[pair.second].clone(),
        difference: finite(pair.difference),
        margin: pair.margin,
        outcome: if pair.is_decided() { "decided" } else { "open" }.into(),
    });
    PairRow::write(
        &rows.collect::<Vec<_>>(),
        job.facts,
        job.host.create(PAIRS_FILE)?,
    )
}

fn value_row(name: &str, support: &str, value: f64, interval: Option<Interval>) -> ValueRow {
    ValueRow {
        name: name.into(),
        support: support.into(),
        value: finite(value),
        ci_low: interval.map(|it| it.low),
        ci_high: interval.map(|it| it.high),
    }
}

const fn pooled(name: &'static str, help: &'static str) -> Role {
    Role {
        gathers: Gathers::OverIfGiven,
        ..Role::new(name, name, help)
    }
}

impl Kind for Verdict {
    const SIGNATURE: Signature = Signature {
        name: "verdict",
        roles: &[
            pooled("evidence", "That of each policy, all from one dataset."),
            Role::new("dataset", "dataset", "That dataset."),
            Role {
                optional: true,
                ..pooled(
                    "returns",
                    "Each policy's own episodes. They grade the verdict, and never reach it.",
                )
            },
        ],
        sources: &[],
        makes: "verdict",
        outputs: &[
            Output {
                headline: &[
                    "rank",
                    "value",
                    "ci_low",
                    "ci_high",
                    "support",
                    "p_best",
                    "valued_as",
                ],
                headline_if_any: &["true_value"],
                has_labels: true,
                ..Output::table(POLICIES_FILE, PolicyRow::COLUMNS)
            },
            Output::table(PAIRS_FILE, PairRow::COLUMNS),
            Output::table(ANSWER_FILE, AnswerRow::COLUMNS),
            Output::table(BESIDE_LOGS_FILE, ValueRow::COLUMNS),
            Output {
                headline: &[
                    "spearman",
                    "error",
                    "regret",
                    "supported",
                    "missed",
                    "decided",
                    "wrong",
                ],
                ..Output::table(GRADES_FILE, GradeRow::COLUMNS)
            },
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let mut known = same_world(inputs)?;
        refuse_label_clash(inputs, "evidence", PolicyRow::COLUMNS)?;
        let refuse = |message: &str, help: &str| Err(Refusal::new("evidence", message, help));
        if inputs.group("evidence").count() > MOST_POLICIES {
            return refuse(
                &format!("a verdict is on at most {MOST_POLICIES} policies"),
                "pick some of them with `where`",
            );
        }
        let first = inputs.get("evidence");
        for evidence in inputs.group("evidence") {
            let own = &evidence.artifact;
            if own.fact(DATASET) != Some(inputs.get("dataset").id) {
                return refuse(
                    "this evidence is from other logs",
                    "give both stages the same `dataset`",
                );
            }
            if own.fact(GAMMA) != first.fact(GAMMA) || own.fact(HORIZON) != first.fact(HORIZON) {
                return refuse(
                    "these values have different discounts or horizons",
                    "leave that axis out of `over`",
                );
            }
            if inputs.optional("returns").is_some() {
                returns_of(inputs, evidence)?;
            }
        }
        known.set(DATASET, inputs.get("dataset").id);
        known.set(GAMMA, first.fact(GAMMA));
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("verdict", VERSION.to_string())]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let dataset = inputs.get("dataset");
        Cost {
            seconds: 0.05 + 1.5 * reading_seconds(dataset),
            memory: (64 << 20) + 2 * Logs::memory(max_rows(dataset), pair_width(dataset)),
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let evidence: Vec<_> = job.inputs.group("evidence").collect();
        let names: Vec<_> = evidence.iter().map(|it| name_of(it)).collect();
        let read = evidence.iter().map(|it| read_case(job, &it.artifact));
        let (cases, situations): (Vec<_>, Vec<_>) =
            read.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        ensure!(
            cases.iter().all(|case| case.is_paired_with(&cases[0])),
            "these policies were valued at different efforts: give all their stages the same `effort`"
        );
        let steps = situations[0].horizon_steps;
        let quantity = Discounting {
            gamma: job.facts.required(GAMMA)?,
            horizon: steps.map_or(Horizon::Infinite, |steps| Horizon::Steps(steps as usize)),
        };
        let logged = logged_value(&read_logs(job, "dataset")?, quantity, &|| {
            job.host.progress(0, 1)
        })?;
        let verdict = verdict::Verdict::of(&cases);
        let truths = truths(job, quantity)?;

        let mut labels = Vec::new();
        let mut rows = Vec::new();
        let mut values = Vec::new();
        for (rank, &policy) in (1..).zip(&verdict.order) {
            let standing = &verdict.standings[policy];
            let truth = truths.as_ref().map(|truths| truths[policy]);
            labels.push(Labels::clone(&evidence[policy].labels));
            values.push(value_row(
                &names[policy],
                standing.support.name(),
                standing.value,
                standing.interval,
            ));
            rows.push(PolicyRow {
                rank,
                value: finite(standing.value),
                ci_low: standing.interval.map(|it| it.low),
                ci_high: standing.interval.map(|it| it.high),
                support: standing.support.name().into(),
                p_best: verdict.chances[policy],
                method: standing.source.name().into(),
                strain: finite(cases[policy].opinions[0].strain),
                leaves_at_step: situations[policy].leaves_at_step,
                farthest_input: situations[policy].farthest_input.clone(),
                farthest_distance: situations[policy].farthest_distance,
                unlogged_share: situations[policy].unlogged_share,
                valued_as: valued_actions(&evidence[policy].artifact.facts),
                true_value: truth.map(|it| it.value),
                true_margin: truth.and_then(|it| it.margin),
            });
        }
        values.extend(
            logged.map(|(value, interval)| value_row("(the logs)", "logged", value, interval)),
        );
        PolicyRow::write_labelled(&labels, &rows, job.facts, job.host.create(POLICIES_FILE)?)?;
        ValueRow::write(&values, job.facts, job.host.create(BESIDE_LOGS_FILE)?)?;
        write_pairs(job, &verdict, &names)?;
        write_grades(job, truths.map(|truths| Grades::of(&verdict, &truths)))?;

        let logged_interval = logged.and_then(|(_, interval)| interval);
        let summary = AnswerRow {
            verdict: verdict.in_words(&names, logged_interval),
            gamma: quantity.gamma,
            horizon: quantity.horizon.to_string(),
            logged_value: logged.map(|(value, _)| value),
            logged_ci_low: logged_interval.map(|it| it.low),
            logged_ci_high: logged_interval.map(|it| it.high),
        };
        job.host.remark(summary.verdict.clone());
        AnswerRow::write(&[summary], job.facts, job.host.create(ANSWER_FILE)?)
    }
}
