//! The `score` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{
    ESTIMATOR_FILE, SCORES_FILE, SNAPSHOTS_FILE, TARGET_POLICY, TRANSITIONS_FILE, VALUES_FILE, facts, inference_code,
    load_policy, max_rows, pair_width, same_task,
};
use crate::algorithms::Dataset;
use crate::formats::table::{Table, table};
use crate::formats::tensors::TensorFile;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::metrics::errors::{Summary, VERSION, diverged, td_errors, value_errors};
use crate::metrics::{finite, mean};
use crate::nn::{Activation, Frozen, Matrix, Weights};

const ROWS_FILE: &str = "rows.parquet";

/// Measures an estimator's Bellman error and value error on a test set, at each of its snapshots.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Score {}

table! {
    pub struct Scores {
        /// The updates made before this snapshot.
        step: u64,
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
    Role { optional: true, varies_only_with: &["policy", "gamma"], ..Role::new(name, takes, help) }
}

impl Kind for Score {
    const SIGNATURE: Signature = Signature {
        name: "score",
        roles: &[
            Role::new("estimator", "estimator", "The estimator to score."),
            TARGET_POLICY,
            Role::new("dataset", "dataset", "The test set."),
            Role { optional: true, ..Role::new("oracle", "true values", "The true values of the test set's rows.") },
            yardstick(
                "normalizer",
                "true values",
                "True values of the on-policy test set, whose mean scales value errors.",
            ),
            yardstick("fixed_target", "estimator", "The estimator whose final target network `fixed_target_mse` uses."),
        ],
        sources: &[],
        makes: "scores",
        outputs: &[
            Output {
                headline: &["bellman_mse", "mean_q", "diverged"],
                headline_if_any: &["value_mae", "value_mae_norm", "mean_q_true"],
                headline_rows: Some("final"),
                ..Output::table(SCORES_FILE, Scores::COLUMNS)
            },
            Output::table(ROWS_FILE, Row::COLUMNS),
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        same_task(inputs)?;
        let (estimator, policy, dataset) = (inputs.get("estimator"), inputs.get("policy"), inputs.get("dataset"));
        let gamma = estimator.fact("gamma");
        let mut known = facts([
            ("env", &policy.fact("env")),
            ("policy", &policy.id),
            ("dataset", &dataset.id),
            ("gamma", &gamma),
            ("trained_on", &estimator.fact("source")),
        ]);
        for role in ["estimator", "oracle", "normalizer", "fixed_target"] {
            let Some(input) = inputs.optional(role) else { continue };
            if input.fact("policy") != known["policy"] {
                let message = format!("`{role}` was made for another policy than this stage's `policy`");
                return Err(Refusal::new(role, message, "give both stages the same `policy`"));
            }
            if input.fact("gamma") != gamma {
                let message =
                    format!("`{role}` has a discount of {}, but the estimator has {gamma}", input.fact("gamma"));
                return Err(Refusal::new(role, message, "give both stages the same `gamma`"));
            }
            known.insert(role.into(), input.id.to_string());
        }
        if inputs.optional("oracle").is_some_and(|oracle| oracle.fact("dataset") != known["dataset"]) {
            let message = "`oracle` holds the true values of other rows than this stage's `dataset`";
            return Err(Refusal::new("oracle", message, "give both stages the same `dataset`"));
        }
        if inputs.optional("normalizer").is_some() && inputs.optional("oracle").is_none() {
            return Err(Refusal::new(
                "normalizer",
                "without `oracle` there is no value error to normalise",
                "add `oracle`",
            ));
        }
        if inputs.optional("normalizer").is_some_and(|normalizer| normalizer.fact("noise") != "0") {
            let message = "these are the values of a noisy behaviour policy, not of the target";
            return Err(Refusal::new("normalizer", message, "use an `oracle` without `noise`"));
        }
        if inputs.optional("fixed_target").is_some_and(|fixed| fixed.fact("has_target") != "true") {
            return Err(Refusal::new("fixed_target", "this estimator has no target network", "use an `fqe` estimator"));
        }
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("score", VERSION.to_string()), inference_code()]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let (rows, width) = (max_rows(inputs.get("dataset")), pair_width(inputs.get("dataset")));
        Cost {
            seconds: 0.03 + rows as f64 * 5e-5,
            memory: (128 << 20) + Dataset::memory(rows, width + 16),
            shared: None,
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let estimator = TensorFile::read(&job.input("estimator", ESTIMATOR_FILE)?)?;
        let snapshots = TensorFile::read(&job.input("estimator", SNAPSHOTS_FILE)?)?;
        let test = TestSet::new(job, &estimator)?;
        let steps: Vec<u64> = serde_json::from_str(&snapshots.field::<String>("steps")?)?;
        let mut scores = Vec::new();
        for (done, &step) in steps.iter().enumerate() {
            job.host.progress(done, steps.len() + 1)?;
            scores.push(Scores { step, ..test.score(&snapshots, &format!("{step}."))?.0 });
        }
        let (last, rows) = test.score(&estimator, "")?;
        scores.push(Scores { step: estimator.field("step")?, r#final: true, ..last });
        Scores::write(&scores, job.facts, job.host.create(SCORES_FILE)?)?;
        Row::write(&rows, job.facts, job.host.create(ROWS_FILE)?)
    }
}

/// All that stays the same from one snapshot to the next.
struct TestSet {
    data: Dataset,
    gamma: f64,
    q_true: Option<Vec<f64>>,
    normalizer: Option<f64>,
    fixed_next_q: Option<Vec<f64>>,
    largest_reward: f64,
    seen: f64,
}

impl TestSet {
    fn new(job: &Job, estimator: &TensorFile) -> Result<Self> {
        let data = Dataset::read(&job.input("dataset", TRANSITIONS_FILE)?, &load_policy(job)?.1)?;
        let values =
            |role| job.inputs.optional(role).map(|it| Table::open(&job.path(it, VALUES_FILE)?)?.numbers("q_true"));
        let fixed_target = job.inputs.optional("fixed_target");
        let fixed_target = fixed_target.map(|it| TensorFile::read(&job.path(it, ESTIMATOR_FILE)?)?.weights("target."));

        let same_source = job.inputs.get("dataset").fact("source") == job.inputs.get("estimator").fact("source");
        let trained_on: Vec<[u64; 2]> = serde_json::from_str(&estimator.field::<String>("episodes")?)?;
        let seen = |episode: u64| {
            let range = trained_on.get(trained_on.partition_point(|[_, last]| *last < episode));
            same_source && range.is_some_and(|[first, _]| *first <= episode)
        };
        Ok(Self {
            gamma: estimator.field("gamma")?,
            q_true: values("oracle").transpose()?,
            normalizer: values("normalizer").transpose()?.map(|values| mean(values.into_iter()).abs()),
            fixed_next_q: fixed_target.transpose()?.map(|weights| predict_next(&weights, &data)),
            largest_reward: data.largest_reward().max(estimator.field("largest_reward")?),
            seen: mean(data.episode.iter().map(|&episode| f64::from(seen(episode)))),
            data,
        })
    }

    /// Scores the network that `file` holds under `prefix`.
    fn score(&self, file: &TensorFile, prefix: &str) -> Result<(Scores, Vec<Row>)> {
        let (weights, target) = (file.weights(prefix)?, file.optional_weights(&format!("{prefix}target."))?);
        let (q, next_q) = (predict(&weights, &self.data.pairs), predict_next(&weights, &self.data));
        let against = |next_q: &[f64]| td_errors(&q, &self.data.reward, self.gamma, next_q);
        let td_error = against(&next_q);
        let value_error = self.q_true.as_deref().map(|q_true| value_errors(&q, q_true));
        let (bellman, value) = (Summary::of(&td_error), value_error.as_deref().map(Summary::of).unwrap_or_default());
        let scores = Scores {
            bellman_mse: bellman.mse,
            bellman_mae: bellman.mae,
            fqe_loss: target.and_then(|target| Summary::of(&against(&predict_next(&target, &self.data))).mse),
            fixed_target_mse: self.fixed_next_q.as_deref().and_then(|next_q| Summary::of(&against(next_q)).mse),
            value_mae: value.mae,
            value_mae_norm: value.mae.zip(self.normalizer).and_then(|(error, normalizer)| finite(error / normalizer)),
            value_mse: value.mse,
            value_bias: value.bias,
            mean_q: finite(mean(q.iter().copied())),
            mean_q_true: self.q_true.as_ref().map(|q_true| mean(q_true.iter().copied())),
            diverged: diverged(q.iter().chain(&next_q), self.largest_reward, self.gamma),
            seen: self.seen,
            ..Scores::default()
        };
        let rows = (0..q.len()).map(|row| Row {
            row: row as u64,
            q: q[row],
            next_q: next_q[row],
            td_error: td_error[row],
            value_error: value_error.as_ref().map(|errors| errors[row]),
        });
        Ok((scores, rows.collect()))
    }
}

fn predict(weights: &Weights, pairs: &Matrix) -> Vec<f64> {
    const CHUNK: usize = 256;
    let network = Frozen::new(weights, Activation::Relu);
    let (mut chunk, mut buffers, mut values) = (Matrix::default(), Vec::new(), Vec::with_capacity(pairs.rows()));
    for start in (0..pairs.rows()).step_by(CHUNK) {
        chunk.reshape(CHUNK.min(pairs.rows() - start), pairs.cols());
        for row in 0..chunk.rows() {
            chunk.row_mut(row).copy_from_slice(pairs.row(start + row));
        }
        values.extend(network.forward(&chunk, &mut buffers).column().map(f64::from));
    }
    values
}

fn predict_next(weights: &Weights, data: &Dataset) -> Vec<f64> {
    let values = predict(weights, &data.next_pairs).into_iter().zip(&data.terminal);
    values.map(|(value, &terminal)| if terminal { 0.0 } else { value }).collect()
}
