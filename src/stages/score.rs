//! The `score` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::same_world;
use super::facts::{
    DATASET, ESTIMATOR, FIXED_TARGET, GAMMA, HAS_TARGET, HORIZON, IS_PREDICTED, IS_TRAINING_SET,
    NOISE, NORMALIZER, ORACLE, ORACLE_NOISE, POLICY, PREDICTS, SAMPLES, SNAPSHOTS, SOURCE,
    TRAINED_ON, obs_columns, set_discounting, valued_actions,
};
use super::inputs::{
    ESTIMATOR_FILE, PREDICTIONS_FILE, ROWS_FILE, SCORES_FILE, SNAPSHOTS_FILE,
    TARGET_POLICY_OR_COLUMN, VALUES_FILE, discounting_of, inference_code, max_rows, pair_width,
    pass_seconds, same_horizon, same_target, target,
};
use super::loading::{job_discounting, next_actions, read_logs, value_function_in};
use super::policies::optional_policy;
use super::provenance::Provenance;
use crate::digest::Digest;
use crate::domain::{
    Discounting, Distribution, Horizon, Logs, ObsColumns, Transitions, ValueFunction,
    distribution_at,
};
use crate::evaluation::errors::{
    Divergence, Summary, VERSION, action_gaps, action_gaps_from_next_actions, td_errors,
    value_errors, zero_after_terminals,
};
use crate::evaluation::statistics::{finite, mean};
use crate::facts::{Fact, Known};
use crate::formats::table::{Rows, Table, table};
use crate::formats::tensors::TensorFile;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::nn::Weights;

/// Measures an estimator's Bellman error and value error on a test set, at each of its snapshots.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Score {}

table! {
    pub struct Scores {
        /// The updates made before this snapshot. Null where a command does not say.
        step: Option<u64>,
        /// Whether this is the final network.
        r#final: bool,
        /// The mean of (q − r − γ next_q)².
        bellman_mse: Option<f64>,
        /// The mean of |q − r − γ next_q|.
        bellman_mae: Option<f64>,
        /// `bellman_mse` with next_q from the estimator's own target network. Null for BRM.
        fqe_loss: Option<f64>,
        /// `bellman_mse` with next_q from the final target network of `fixed_target`.
        fixed_target_mse: Option<f64>,
        /// The mean of |q − q_true|.
        value_mae: Option<f64>,
        /// `value_mae` divided by the size of the mean true value in `normalizer`.
        value_mae_norm: Option<f64>,
        /// The mean of (q − q_true)².
        value_mse: Option<f64>,
        /// The mean of q − q_true.
        value_bias: Option<f64>,
        /// The mean prediction.
        mean_q: Option<f64>,
        /// The mean true value.
        mean_q_true: Option<f64>,
        /// A prediction is not finite, or ten times beyond what the largest reward can add up to.
        diverged: bool,
        /// The share of test rows that are from episodes that the estimator trained on, or are copies of its training rows.
        seen: f64,
        /// Which of the policy's actions these are the values of: its `mode`, or a `sample`.
        valued_as: String,
    }
}

table! {
    pub struct Row {
        /// The row of the test set, from 0.
        row: u64,
        /// The final network's Q(s, a).
        q: f64,
        /// Its mean Q(s′, a′) over the target's actions, or 0 after a terminal.
        next_q: f64,
        /// q − r − γ next_q.
        td_error: f64,
        /// q − q_true.
        value_error: Option<f64>,
        /// The row's episode.
        episode: u64,
        /// Its reward.
        reward: f64,
        /// Whether nothing follows it.
        terminal: bool,
        /// How far its action is from the target's: the root mean square, in action bounds, or the target's chance of another discrete action. Null where the target's is not known.
        action_gap: Option<f64>,
    }
}

/// The optional inputs that a column needs. The scores know each of theirs as a fact, under its role.
pub(super) fn inputs_behind(column: &str) -> &'static [Fact<Digest>] {
    match column {
        "fixed_target_mse" => &[FIXED_TARGET],
        "value_mae_norm" => &[ORACLE, NORMALIZER],
        "value_mae" | "value_mse" | "value_bias" | "mean_q_true" => &[ORACLE],
        _ => &[],
    }
}

const fn yardstick(name: &'static str, takes: &'static str, help: &'static str) -> Role {
    Role {
        optional: true,
        varies_only_with: &[POLICY.name, GAMMA.name],
        ..Role::new(name, takes, help)
    }
}

/// Refuses optional inputs that do not fit each other or the test set.
fn check_yardsticks(inputs: &Inputs) -> Result<(), Refusal> {
    let refuse = |role: &str, message: &str, help: &str| Err(Refusal::new(role, message, help));
    let oracle = inputs.optional("oracle");
    if oracle.is_some_and(|oracle| oracle.fact(DATASET) != Some(inputs.get("dataset").id)) {
        let message = "`oracle` holds the true values of other rows than this stage's `dataset`";
        return refuse("oracle", message, "give both stages the same `dataset`");
    }
    if let Some(normalizer) = inputs.optional("normalizer") {
        if oracle.is_none() {
            let message = "without `oracle` there is no value error to normalise";
            return refuse("normalizer", message, "add `oracle`");
        }
        if normalizer.fact(NOISE) != Some(0.0) {
            let message = "these are the values of a noisy behaviour policy, not of the target";
            return refuse("normalizer", message, "use an `oracle` without `noise`");
        }
    }
    if inputs
        .optional("fixed_target")
        .is_some_and(|fixed| fixed.fact(HAS_TARGET) != Some(true))
    {
        return refuse(
            "fixed_target",
            "this estimator has no target network",
            "use an `fqe` estimator",
        );
    }
    Ok(())
}

/// An `oracle` can be told to stop early, and then its values are not quite an estimator's quantity.
fn remark_on_short_rollouts(job: &Job, discounting: Discounting) {
    let steps = job
        .inputs
        .optional("oracle")
        .and_then(|oracle| oracle.fact(HORIZON)?.steps());
    if let Some(steps) = steps.filter(|&steps| discounting.share_of_first(steps) < 0.999) {
        job.host.remark(format!(
            "`oracle` stops after {steps} steps, which leaves out {:.1}% of the estimator's infinite \
             horizon, so value errors are off by as much; remove its `horizon`",
            100.0 * discounting.discount(steps)
        ));
    }
}

impl Kind for Score {
    const SIGNATURE: Signature = Signature {
        name: "score",
        roles: &[
            Role::new("estimator", "estimator", "The estimator to score."),
            TARGET_POLICY_OR_COLUMN,
            Role::new("dataset", "dataset", "The test set."),
            Role {
                optional: true,
                ..Role::new(
                    "oracle",
                    "true values",
                    "The true values of the test set's rows.",
                )
            },
            yardstick(
                "normalizer",
                "true values",
                "True values of the on-policy test set, whose mean scales value errors.",
            ),
            yardstick(
                "fixed_target",
                "estimator",
                "The estimator whose final target network `fixed_target_mse` uses.",
            ),
        ],
        sources: &[],
        makes: "scores",
        outputs: &[
            Output {
                headline: &["bellman_mse", "mean_q", "diverged"],
                headline_if_any: &["value_mae", "value_mae_norm", "mean_q_true"],
                headline_rows: Some(("final", "step")),
                ..Output::table(SCORES_FILE, Scores::COLUMNS)
            },
            Output::table(ROWS_FILE, Row::COLUMNS),
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let mut known = same_world(inputs)?;
        let target = target(inputs)?;
        let estimator = inputs.get("estimator");
        let dataset = inputs.get("dataset").id;
        let discounting = discounting_of("estimator", estimator)?;
        for fact in [ESTIMATOR, ORACLE, NORMALIZER, FIXED_TARGET] {
            let role = fact.name;
            let Some(input) = inputs.optional(role) else {
                continue;
            };
            same_target(role, input, target, discounting.gamma)?;
            // A rollout always stops somewhere, even where it stands for an infinite horizon.
            if discounting.horizon != Horizon::Infinite || role == FIXED_TARGET.name {
                same_horizon(role, input, discounting)?;
            }
            known.set(fact, input.id);
        }
        if estimator
            .fact(PREDICTS)
            .is_some_and(|predicted| predicted != dataset)
        {
            let message =
                "`estimator` holds predictions for other rows than this stage's `dataset`";
            return Err(Refusal::new(
                "estimator",
                message,
                "give both stages the same `dataset`",
            ));
        }
        check_yardsticks(inputs)?;

        let oracle_noise = inputs
            .optional("oracle")
            .and_then(|oracle| oracle.fact(NOISE));
        known.set(ORACLE_NOISE, oracle_noise.filter(|&noise| noise > 0.0));
        known.set(POLICY, target);
        known.set(SAMPLES, estimator.fact(SAMPLES));
        known.set(DATASET, dataset);
        known.set(TRAINED_ON, estimator.fact(SOURCE));
        known.set(IS_TRAINING_SET, estimator.fact(DATASET) == Some(dataset));
        known.set(IS_PREDICTED, estimator.fact(PREDICTS).is_some());
        set_discounting(&mut known, discounting);
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("score", VERSION.to_string()), inference_code()]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let rows = max_rows(inputs.get("dataset"));
        let width = pair_width(inputs.get("dataset"));
        let estimator = inputs.get("estimator");
        // At (s, a) and at (s′, a′), and there perhaps through a target network too.
        let passes = 3 * estimator.fact(SNAPSHOTS).unwrap_or(1);
        Cost {
            seconds: 0.01 + rows as f64 * (3e-6 + passes as f64 * (1e-7 + pass_seconds(estimator))),
            memory: (128 << 20) + 2 * Logs::memory(rows, width + 16),
            shared: None,
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let test = TestSet::new(job)?;
        remark_on_short_rollouts(job, test.discounting);
        let estimator = job.inputs.get("estimator");
        let mut scores = Vec::new();
        if estimator.files.contains_key(SNAPSHOTS_FILE) {
            let file = TensorFile::read(&job.path(estimator, SNAPSHOTS_FILE)?)?;
            let steps: Vec<u64> = serde_json::from_str(&file.field::<String>("steps")?)?;
            for (done, &step) in steps.iter().enumerate() {
                job.host.progress(done, steps.len() + 1)?;
                let prefix = format!("{step}.");
                let q = test.networks(&file.members(&prefix)?);
                scores.push(test.score(&test.predict(&q, &file, &prefix)?, Some(step), false));
            }
        }
        let (last, step) = if estimator.files.contains_key(PREDICTIONS_FILE) {
            let column = |name| Table::open(&job.path(estimator, PREDICTIONS_FILE)?)?.numbers(name);
            let given = Predictions {
                q: column("q")?,
                next_q: zero_after_terminals(column("next_q")?, &test.logs),
                target_next_q: None,
            };
            (given, None)
        } else {
            let file = TensorFile::read(&job.path(estimator, ESTIMATOR_FILE)?)?;
            let q = value_function_in(&file, estimator)?;
            (test.predict(&q, &file, "")?, file.field("step").ok())
        };
        scores.push(test.score(&last, step, true));
        Scores::write(&scores, job.facts, job.host.create(SCORES_FILE)?)?;
        Row::write(&test.rows(&last), job.facts, job.host.create(ROWS_FILE)?)
    }
}

struct Predictions {
    q: Vec<f64>,
    next_q: Vec<f64>,
    /// From the estimator's own target network.
    target_next_q: Option<Vec<f64>>,
}

/// All that stays the same from one snapshot to the next. Each row has the whole horizon before it.
struct TestSet {
    logs: Logs,
    next_actions: Distribution,
    columns: ObsColumns,
    discounting: Discounting,
    q_true: Option<Vec<f64>>,
    normalizer: Option<Vec<f64>>,
    fixed_next_q: Option<Vec<f64>>,
    action_gaps: Vec<Option<f64>>,
    divergence: Divergence,
    seen: f64,
    valued_as: String,
}

impl TestSet {
    fn new(job: &Job) -> Result<Self> {
        let logs = read_logs(job, "dataset")?;
        let policy = optional_policy(job)?;
        let next_actions = next_actions(job, &logs, policy.as_deref())?;
        let data = Transitions {
            logs: &logs,
            next_actions: &next_actions,
        };
        let action_gaps = match &policy {
            Some(policy) => {
                let targets = distribution_at(&**policy, &logs.pairs, logs.obs_width())?;
                action_gaps(&logs, policy.action_space(), &targets)
            }
            None => action_gaps_from_next_actions(data),
        };
        let true_values = |role| {
            let read = |oracle| Table::open(&job.path(oracle, VALUES_FILE)?)?.numbers("q_true");
            job.inputs.optional(role).map(read).transpose()
        };
        let discounting = job_discounting(job)?;
        let estimator = job.inputs.get("estimator");
        let provenance = Provenance::of(job, estimator)?;
        let mut test = Self {
            next_actions,
            columns: obs_columns(job.facts),
            discounting,
            q_true: true_values("oracle")?,
            normalizer: true_values("normalizer")?,
            fixed_next_q: None,
            action_gaps,
            divergence: provenance.divergence(&logs, discounting),
            seen: provenance.seen(job, estimator, job.inputs.get("dataset"), &logs)?,
            logs,
            valued_as: valued_actions(job.facts),
        };
        if let Some(fixed) = job.inputs.optional("fixed_target") {
            let file = TensorFile::read(&job.path(fixed, ESTIMATOR_FILE)?)?;
            test.fixed_next_q = test.target_next_q(&file, "")?;
        }
        Ok(test)
    }

    fn next_q(&self, q: &ValueFunction) -> Vec<f64> {
        let data = Transitions {
            logs: &self.logs,
            next_actions: &self.next_actions,
        };
        q.next_values(data, |_| 1)
    }

    fn networks(&self, members: &[Weights]) -> ValueFunction {
        ValueFunction::new(members, self.discounting).encoding(self.columns.clone())
    }

    /// By the target network that `file` holds under `prefix`, if any.
    fn target_next_q(&self, file: &TensorFile, prefix: &str) -> Result<Option<Vec<f64>>> {
        // A table is its own fixed point.
        if let Some(table) = file.value_table()? {
            return Ok(Some(
                self.next_q(&ValueFunction::of_table(table, self.discounting)),
            ));
        }
        let target = file.optional_weights(&format!("{prefix}target."))?;
        Ok(target.map(|target| self.next_q(&self.networks(&[target]))))
    }

    fn predict(&self, q: &ValueFunction, file: &TensorFile, prefix: &str) -> Result<Predictions> {
        Ok(Predictions {
            q: q.values(&self.logs.pairs, |_| 0),
            next_q: self.next_q(q),
            target_next_q: self.target_next_q(file, prefix)?,
        })
    }

    fn td_errors(&self, q: &[f64], next_q: &[f64]) -> Vec<f64> {
        td_errors(q, &self.logs.reward, self.discounting.gamma, next_q)
    }

    fn score(&self, predictions: &Predictions, step: Option<u64>, is_final: bool) -> Scores {
        let Predictions {
            q,
            next_q,
            target_next_q,
        } = predictions;
        let against = |next_q: &[f64]| Summary::of(&self.td_errors(q, next_q));
        let bellman = against(next_q);
        let q_true = self.q_true.as_deref();
        let value = q_true
            .map(|q_true| Summary::of(&value_errors(q, q_true)))
            .unwrap_or_default();
        Scores {
            step,
            r#final: is_final,
            bellman_mse: bellman.mse,
            bellman_mae: bellman.mae,
            fqe_loss: target_next_q
                .as_deref()
                .and_then(|next_q| against(next_q).mse),
            fixed_target_mse: self
                .fixed_next_q
                .as_deref()
                .and_then(|next_q| against(next_q).mse),
            value_mae: value.mae,
            value_mae_norm: self
                .normalizer
                .as_deref()
                .and_then(|it| value.normalised_mae(it)),
            value_mse: value.mse,
            value_bias: value.bias,
            mean_q: finite(mean(q)),
            mean_q_true: q_true.map(mean),
            diverged: self.divergence.shows_in(q) || self.divergence.shows_in(next_q),
            seen: self.seen,
            valued_as: self.valued_as.clone(),
        }
    }

    fn rows(&self, Predictions { q, next_q, .. }: &Predictions) -> Vec<Row> {
        let td_errors = self.td_errors(q, next_q);
        let value_errors = self.q_true.as_ref().map(|q_true| value_errors(q, q_true));
        let rows = (0..self.logs.rows()).map(|row| Row {
            row: row as u64,
            q: q[row],
            next_q: next_q[row],
            td_error: td_errors[row],
            value_error: value_errors.as_ref().map(|errors| errors[row]),
            episode: self.logs.episode[row],
            reward: self.logs.reward[row],
            terminal: self.logs.terminal[row],
            action_gap: self.action_gaps[row],
        });
        rows.collect()
    }
}
