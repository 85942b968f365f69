//! The `score` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{
    ESTIMATOR_FILE, PREDICTIONS_FILE, ROWS_FILE, SCORES_FILE, SNAPSHOTS_FILE,
    TARGET_POLICY_OR_COLUMN, VALUES_FILE, facts, inference_code, load_dataset, max_rows,
    pair_width, same_target, same_world, target, widths,
};
use super::provenance::Provenance;
use crate::algorithms::Dataset;
use crate::formats::table::{Rows, Table, table};
use crate::formats::tensors::TensorFile;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::metrics::errors::{Summary, VERSION, diverged, td_errors, value_errors};
use crate::metrics::{finite, mean};
use crate::nn::{Activation, Frozen, Matrix, Weights};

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
        /// A prediction is not finite, or beyond ten times the largest absolute reward over 1 − γ.
        diverged: bool,
        /// The share of test rows from episodes that the estimator trained on.
        seen: f64,
    }
}

table! {
    pub struct Row {
        /// The row of the test set, from 0.
        row: u64,
        /// The final network's Q(s, a).
        q: f64,
        /// Its Q(s′, π(s′)), or 0 after a terminal.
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
        /// How far its action is from the target's: the root mean square, in action bounds. Null where the target's is not known.
        action_gap: Option<f64>,
    }
}

/// The optional inputs that a column needs. The scores know each of theirs as a fact, under its role.
pub(super) fn inputs_behind(column: &str) -> &'static [&'static str] {
    match column {
        "fixed_target_mse" => &["fixed_target"],
        "value_mae_norm" => &["oracle", "normalizer"],
        "value_mae" | "value_mse" | "value_bias" | "mean_q_true" => &["oracle"],
        _ => &[],
    }
}

const fn yardstick(name: &'static str, takes: &'static str, help: &'static str) -> Role {
    Role {
        optional: true,
        varies_only_with: &["policy", "gamma"],
        ..Role::new(name, takes, help)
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
        let (mut known, target) = (same_world(inputs)?, target(inputs)?);
        let (estimator, dataset) = (inputs.get("estimator"), inputs.get("dataset"));
        let (gamma, trained_on) = (estimator.fact("gamma"), estimator.fact("source"));
        known.extend(facts([
            ("policy", &target),
            ("dataset", &dataset.id),
            ("gamma", &gamma),
            ("trained_on", &trained_on),
        ]));
        let is_training_set = estimator.fact("dataset") == known["dataset"];
        known.extend(facts([
            ("is_training_set", &is_training_set),
            ("is_predicted", &estimator.facts.contains_key("predicts")),
        ]));
        for role in ["estimator", "oracle", "normalizer", "fixed_target"] {
            let Some(input) = inputs.optional(role) else {
                continue;
            };
            same_target(role, input, &target, gamma)?;
            known.insert(role.into(), input.id.to_string());
        }
        if estimator
            .facts
            .get("predicts")
            .is_some_and(|predicted| *predicted != known["dataset"])
        {
            let message =
                "`estimator` holds predictions for other rows than this stage's `dataset`";
            return Err(Refusal::new(
                "estimator",
                message,
                "give both stages the same `dataset`",
            ));
        }
        if inputs
            .optional("oracle")
            .is_some_and(|oracle| oracle.fact("dataset") != known["dataset"])
        {
            let message =
                "`oracle` holds the true values of other rows than this stage's `dataset`";
            return Err(Refusal::new(
                "oracle",
                message,
                "give both stages the same `dataset`",
            ));
        }
        if let Some(noise) = inputs
            .optional("oracle")
            .map(|oracle| oracle.fact("noise"))
            .filter(|&noise| noise != "0")
        {
            known.insert("oracle_noise".into(), noise.into());
        }
        if inputs.optional("normalizer").is_some() && inputs.optional("oracle").is_none() {
            return Err(Refusal::new(
                "normalizer",
                "without `oracle` there is no value error to normalise",
                "add `oracle`",
            ));
        }
        if inputs
            .optional("normalizer")
            .is_some_and(|normalizer| normalizer.fact("noise") != "0")
        {
            let message = "these are the values of a noisy behaviour policy, not of the target";
            return Err(Refusal::new(
                "normalizer",
                message,
                "use an `oracle` without `noise`",
            ));
        }
        if inputs
            .optional("fixed_target")
            .is_some_and(|fixed| fixed.fact("has_target") != "true")
        {
            return Err(Refusal::new(
                "fixed_target",
                "this estimator has no target network",
                "use an `fqe` estimator",
            ));
        }
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("score", VERSION.to_string()), inference_code()]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let (rows, width) = (
            max_rows(inputs.get("dataset")),
            pair_width(inputs.get("dataset")),
        );
        Cost {
            seconds: 0.03 + rows as f64 * 5e-5,
            memory: (128 << 20) + Dataset::memory(rows, width + 16),
            shared: None,
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (test, estimator) = (TestSet::new(job)?, job.inputs.get("estimator"));
        let mut scores = Vec::new();
        if estimator.files.contains_key(SNAPSHOTS_FILE) {
            let snapshots = TensorFile::read(&job.path(estimator, SNAPSHOTS_FILE)?)?;
            let steps: Vec<u64> = serde_json::from_str(&snapshots.field::<String>("steps")?)?;
            for (done, &step) in steps.iter().enumerate() {
                job.host.progress(done, steps.len() + 1)?;
                scores.push(Scores {
                    step: Some(step),
                    ..test.score(&test.predict(&snapshots, &format!("{step}."))?)
                });
            }
        }
        let (last, step) = if estimator.files.contains_key(PREDICTIONS_FILE) {
            let column = |name| Table::open(&job.path(estimator, PREDICTIONS_FILE)?)?.numbers(name);
            (
                Predictions {
                    q: column("q")?,
                    next_q: test.data.zero_after_terminals(column("next_q")?),
                    target_next_q: None,
                },
                None,
            )
        } else {
            let file = TensorFile::read(&job.path(estimator, ESTIMATOR_FILE)?)?;
            (test.predict(&file, "")?, file.field("step").ok())
        };
        scores.push(Scores {
            step,
            r#final: true,
            ..test.score(&last)
        });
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

/// All that stays the same from one snapshot to the next.
struct TestSet {
    data: Dataset,
    gamma: f64,
    q_true: Option<Vec<f64>>,
    normalizer: Option<f64>,
    fixed_next_q: Option<Vec<f64>>,
    action_gaps: Vec<Option<f64>>,
    largest_reward: f64,
    seen: f64,
}

/// The mean of the members' values.
fn values(members: &[Weights], pairs: &Matrix) -> Vec<f64> {
    let each: Vec<_> = members
        .iter()
        .map(|weights| Frozen::new(weights, Activation::Relu).values(pairs))
        .collect();
    (0..pairs.rows())
        .map(|row| mean(each.iter().map(|values| values[row])))
        .collect()
}

impl TestSet {
    fn new(job: &Job) -> Result<Self> {
        let (data, policy) = load_dataset(job)?;
        let truths = |role| {
            job.inputs
                .optional(role)
                .map(|it| Table::open(&job.path(it, VALUES_FILE)?)?.numbers("q_true"))
        };
        let fixed_target = job.inputs.optional("fixed_target");
        let fixed_target = fixed_target
            .map(|it| TensorFile::read(&job.path(it, ESTIMATOR_FILE)?)?.weights("target."));
        let provenance = Provenance::of(job, job.inputs.get("estimator"))?;
        Ok(Self {
            gamma: job.facts["gamma"].parse()?,
            q_true: truths("oracle").transpose()?,
            normalizer: truths("normalizer")
                .transpose()?
                .map(|values| mean(values.into_iter()).abs()),
            fixed_next_q: fixed_target
                .transpose()?
                .map(|it| data.zero_after_terminals(values(&[it], &data.next_pairs))),
            action_gaps: data.action_gaps(widths(job.facts).0, policy.as_ref()),
            largest_reward: data.largest_reward().max(provenance.largest_reward),
            seen: provenance.seen(job.inputs.get("dataset"), &data.episode),
            data,
        })
    }

    /// With the network that `file` holds under `prefix`.
    fn predict(&self, file: &TensorFile, prefix: &str) -> Result<Predictions> {
        let next_values = |members: &[Weights]| {
            self.data
                .zero_after_terminals(values(members, &self.data.next_pairs))
        };
        let (members, target) = (
            file.members(prefix)?,
            file.optional_weights(&format!("{prefix}target."))?,
        );
        let target_next_q = target.map(|target| next_values(&[target]));
        Ok(Predictions {
            q: values(&members, &self.data.pairs),
            next_q: next_values(&members),
            target_next_q,
        })
    }

    fn score(
        &self,
        Predictions {
            q,
            next_q,
            target_next_q,
        }: &Predictions,
    ) -> Scores {
        let against =
            |next_q: &[f64]| Summary::of(&td_errors(q, &self.data.reward, self.gamma, next_q));
        let bellman = against(next_q);
        let value = self
            .q_true
            .as_deref()
            .map(|q_true| Summary::of(&value_errors(q, q_true)))
            .unwrap_or_default();
        Scores {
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
            value_mae_norm: value
                .mae
                .zip(self.normalizer)
                .and_then(|(error, normalizer)| finite(error / normalizer)),
            value_mse: value.mse,
            value_bias: value.bias,
            mean_q: finite(mean(q.iter().copied())),
            mean_q_true: self
                .q_true
                .as_ref()
                .map(|q_true| mean(q_true.iter().copied())),
            diverged: diverged(q.iter().chain(next_q), self.largest_reward, self.gamma),
            seen: self.seen,
            ..Scores::default()
        }
    }

    fn rows(&self, Predictions { q, next_q, .. }: &Predictions) -> Vec<Row> {
        let rows = td_errors(q, &self.data.reward, self.gamma, next_q)
            .into_iter()
            .enumerate()
            .map(|(row, td_error)| Row {
                row: row as u64,
                q: q[row],
                next_q: next_q[row],
                td_error,
                value_error: self.q_true.as_ref().map(|q_true| q[row] - q_true[row]),
                episode: self.data.episode[row],
                reward: self.data.reward[row],
                terminal: self.data.terminal[row],
                action_gap: self.action_gaps[row],
            });
        rows.collect()
    }
}
