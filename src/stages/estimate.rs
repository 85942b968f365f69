//! The `estimate` stage.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{
    ESTIMATOR_FILE, TRANSITIONS_FILE, facts, inference_code, is_on_policy, max_rows, needs_network,
    pair_width, read_policy, refuse_label_clash, same_target, same_world, widths,
};
use super::parameters::Positive;
use super::returns::RETURNS_FILE;
use crate::algorithms::Dataset;
use crate::algorithms::kernel::Kernel;
use crate::formats::table::{Rows, Table, table};
use crate::formats::tensors::TensorFile;
use crate::formats::transitions;
use crate::kind::{
    Cost, Facts, Gathers, Input, Inputs, Job, Kind, Output, Refusal, Role, Signature,
};
use crate::metrics::correlation::spearman;
use crate::metrics::errors::diverged;
use crate::metrics::policy_value::{
    Episode, Step, VERSION, Values, bootstrap, percentile_interval, values,
};
use crate::metrics::selectors::{ranks, regret};
use crate::metrics::statistics::{margin_of_mean, mean};
use crate::metrics::{self, finite};
use crate::nn::{Activation, Frozen, PolicyBuffers};
use crate::random::Streams;

const ESTIMATES_FILE: &str = "estimates.parquet";
const GRADES_FILE: &str = "method_grades.parquet";
/// With fewer effective episodes than this, a bootstrap cannot see its own error.
const FEW_EPISODES: f64 = 20.0;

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
        /// The low end of its 95% interval. Null for one episode.
        ci_low: Option<f64>,
        /// The high end.
        ci_high: Option<f64>,
        /// All that the interval allows for. None allows for the bias of an estimator or of the kernel.
        interval_reflects: String,
        /// The effective sample size, in episodes. For `direct` it is the number of start states.
        ess: f64,
        /// Among the policies, by this method. 1 is the highest value, and diverged ones come last. Null if some lack the method.
        rank: Option<u64>,
        /// Whether an estimator behind it diverged.
        diverged: bool,
        /// What else speaks against it.
        warning: String,
        /// The mean discounted return in `returns`.
        true_value: Option<f64>,
        /// Half the width of that mean's own 95% interval.
        true_margin: Option<f64>,
        /// value − true_value.
        error: Option<f64>,
        /// 1 if the interval holds `true_value`, once `true_margin` is added to it in quadrature, else 0.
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
        /// The share of intervals that hold the true value.
        coverage: Option<f64>,
    }
}

type Method = (&'static str, fn(&Values) -> f64);
const METHODS: [Method; 3] = [
    ("direct", |it| it.direct),
    ("importance", |it| it.importance),
    ("doubly_robust", |it| it.doubly_robust),
];

const fn pooled(name: &'static str, takes: &'static str, help: &'static str) -> Role {
    Role {
        gathers: Gathers::OverIfGiven,
        ..Role::new(name, takes, help)
    }
}

/// The inputs in a role that were made for a policy, each once.
fn made_for<'a>(inputs: &'a Inputs, role: &'a str, policy: &Input) -> Vec<&'a Input> {
    let mut members: Vec<_> = inputs
        .group(role)
        .filter(|it| it.artifact.fact("policy") == policy.artifact.id.to_string())
        .collect();
    members.sort_by_key(|member| member.artifact.id);
    members.dedup_by_key(|member| member.artifact.id);
    members
}

impl Estimate {
    /// One set of episodes for each of the policy's estimators, and whether they have importance ratios.
    fn episodes(&self, job: &Job, target: &Input) -> Result<(Vec<Vec<Episode>>, bool)> {
        let (path, policy) = (
            job.input("dataset", TRANSITIONS_FILE)?,
            read_policy(job, &target.artifact)?,
        );
        let (data, obs_width) = (Dataset::read(&path, Some(&policy))?, widths(job.facts).0);
        let logp = Table::open(&path)?.numbers("behavior_logp")?;
        let (mut targets, mut buffers) = (data.pairs.clone(), PolicyBuffers::default());
        for row in 0..data.rows() {
            let action = policy
                .act(
                    [&data.pairs.row(row)[..obs_width]].into_iter(),
                    &mut buffers,
                )
                .row(0);
            targets.row_mut(row)[obs_width..].copy_from_slice(action);
        }
        let action = |row: usize| &data.pairs.row(row)[obs_width..];
        let kernel = Kernel::fitting(
            (0..data.rows()).map(action),
            policy.bounds(),
            self.bandwidth.0,
        );
        let is_own = is_on_policy(job.inputs.get("dataset"), &target.artifact);
        let log_ratio = |row: usize| match is_own || logp[row].is_nan() {
            true => 0.0,
            false => kernel.log_density(action(row), &targets.row(row)[obs_width..]) - logp[row],
        };
        let (rows, log_ratios): (Vec<_>, Vec<_>) =
            (0..data.rows()).map(|row| (row, log_ratio(row))).unzip();
        let each = made_for(job.inputs, "estimator", target)
            .into_iter()
            .map(|estimator| {
                let network = Frozen::new(
                    &TensorFile::read(&job.path(&estimator.artifact, ESTIMATOR_FILE)?)?
                        .weights("")?,
                    Activation::Relu,
                );
                let (q, v) = (network.values(&data.pairs), network.values(&targets));
                let step = |&row: &usize| Step {
                    log_ratio: log_ratios[row],
                    reward: data.reward[row],
                    q: q[row],
                    v: v[row],
                };
                let episode = |rows: &[usize]| Episode {
                    steps: rows.iter().map(step).collect(),
                    is_terminal: data.terminal[rows[rows.len() - 1]],
                };
                Ok(rows
                    .chunk_by(|&row, _| data.goes_on(row))
                    .map(episode)
                    .collect())
            });
        Ok((each.collect::<Result<_>>()?, is_own || !logp[0].is_nan()))
    }

    fn rows(&self, job: &Job, target: &Input, gamma: f64) -> Result<Vec<PolicyValue>> {
        let (mut each, has_ratios) = self.episodes(job, target)?;
        let steps = || each.iter().flatten().flat_map(|episode| &episode.steps);
        let largest_reward = steps().fold(0.0, |most, step| step.reward.abs().max(most));
        let has_diverged = diverged(
            steps().flat_map(|step| [&step.q, &step.v]),
            largest_reward,
            gamma,
        );
        let once = vec![1.0; each[0].len()];
        let by_estimator: Vec<_> = each
            .iter()
            .map(|episodes| values(episodes, &once, gamma))
            .collect();
        let (mut episodes, share) = (each.swap_remove(0), 1.0 / by_estimator.len() as f64);
        for (index, episode) in episodes.iter_mut().enumerate() {
            for (time, step) in episode.steps.iter_mut().enumerate() {
                let others = |value: fn(&Step) -> f64| {
                    each.iter()
                        .map(|other| value(&other[index].steps[time]))
                        .sum::<f64>()
                };
                (step.q, step.v) = (
                    share * (step.q + others(|it| it.q)),
                    share * (step.v + others(|it| it.v)),
                );
            }
        }
        let (whole, mut stream) = (
            values(&episodes, &once, gamma),
            Streams::new("estimate bootstrap", &[self.seed]).stream(0),
        );
        let resamples = bootstrap(&episodes, gamma, &mut stream, &|| job.host.progress(0, 1))?;
        let returns = made_for(job.inputs, "returns", target).into_iter();
        let returns = returns.map(|it| {
            Table::open(&job.path(&it.artifact, RETURNS_FILE)?)?.numbers("discounted_return")
        });
        let returns = returns.collect::<Result<Vec<_>>>()?.concat();
        let (true_value, true_margin) = (finite(mean(&returns)), margin_of_mean(&returns));

        let longest = episodes
            .iter()
            .max_by_key(|it| (it.steps.len(), !it.is_terminal));
        let is_cut_early = longest
            .is_some_and(|it| !it.is_terminal && libm::pow(gamma, it.steps.len() as f64) > 0.01);
        let warning = |method| match method {
            "direct" if !has_ratios => "no `behavior_logp` for the other methods",
            "direct" => "",
            _ if whole.effective_episodes < FEW_EPISODES => "too few effective episodes",
            _ if is_cut_early => "leaves out what follows the episodes' cut",
            _ => "",
        };
        let rows = METHODS
            .iter()
            .take(if has_ratios { 3 } else { 1 })
            .map(|&(method, pick)| {
                let (value, between) = (
                    pick(&whole),
                    margin_of_mean(&by_estimator.iter().map(pick).collect::<Vec<_>>()),
                );
                let between = between.filter(|_| method != "importance");
                let [low, high] = percentile_interval(resamples.iter().map(pick).collect());
                let widened = [
                    value - libm::hypot(value - low, between.unwrap_or(0.0)),
                    value + libm::hypot(high - value, between.unwrap_or(0.0)),
                ];
                let [ci_low, ci_high] = between
                    .map_or([low, high], |_| widened)
                    .map(|end| finite(end).filter(|_| episodes.len() > 1));
                let sampled = if method == "direct" {
                    "start states"
                } else {
                    "episodes"
                };
                PolicyValue {
                    method: method.into(),
                    value: finite(value),
                    ci_low,
                    ci_high,
                    interval_reflects: format!(
                        "{sampled} {}",
                        if between.is_some() {
                            "and estimators"
                        } else {
                            "only"
                        }
                    ),
                    ess: if method == "direct" {
                        episodes.len() as f64
                    } else {
                        whole.effective_episodes
                    },
                    rank: None,
                    diverged: has_diverged && method != "importance",
                    warning: warning(method).into(),
                    true_value,
                    true_margin,
                    error: true_value.and_then(|truth| finite(value - truth)),
                    covered: true_value
                        .zip(ci_low.zip(ci_high))
                        .map(|(truth, (low, high))| {
                            let reach = if truth < value {
                                value - low
                            } else {
                                high - value
                            };
                            f64::from(
                                (truth - value).abs()
                                    <= libm::hypot(reach.max(0.0), true_margin.unwrap_or(0.0)),
                            )
                        }),
                }
            });
        Ok(rows.collect())
    }
}

/// Ranks one method's rows, and grades them if their true values are known.
fn rank_and_grade(rows: &mut [&mut PolicyValue]) -> Option<Grade> {
    let losses: Vec<_> = rows
        .iter()
        .map(|row| -row.value.filter(|_| !row.diverged).unwrap_or(f64::MIN))
        .collect();
    let ranks = ranks(&losses);
    rows.iter_mut()
        .zip(&ranks)
        .for_each(|(row, rank)| row.rank = Some(*rank as u64));
    let true_losses = rows
        .iter()
        .map(|row| Some(-row.true_value?))
        .collect::<Option<Vec<_>>>()?;
    let mean_of = |value: fn(&PolicyValue) -> Option<f64>| {
        finite(metrics::mean(
            rows.iter().map(|row| value(row).unwrap_or(f64::NAN)),
        ))
    };
    Some(Grade {
        method: rows.first()?.method.clone(),
        policies: rows.len() as u64,
        spearman: spearman(&losses, &true_losses),
        regret_at_1: regret(
            &ranks,
            &true_losses,
            1,
            true_losses.iter().copied().fold(f64::MIN, f64::max),
        ),
        mean_absolute_error: mean_of(|row| row.error.map(f64::abs)),
        coverage: mean_of(|row| row.covered),
    })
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
                    "method",
                    "value",
                    "ci_low",
                    "ci_high",
                    "interval_reflects",
                    "ess",
                    "rank",
                    "diverged",
                    "warning",
                ],
                headline_if_any: &["true_value"],
                has_labels: true,
                ..Output::table(ESTIMATES_FILE, PolicyValue::COLUMNS)
            },
            Output::table(GRADES_FILE, Grade::COLUMNS),
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let (mut known, gamma) = (same_world(inputs)?, inputs.get("estimator").fact("gamma"));
        refuse_label_clash(inputs, "policy", PolicyValue::COLUMNS)?;
        if inputs.get("dataset").fact("whole_episodes") != "true" {
            let message = "`estimate` needs whole episodes, and this dataset holds single rows";
            return Err(Refusal::new(
                "dataset",
                message,
                "use a dataset that was made without `keep`",
            ));
        }
        let policies: Vec<_> = inputs
            .group("policy")
            .map(|policy| policy.artifact.id.to_string())
            .collect();
        for role in ["estimator", "returns"]
            .into_iter()
            .filter(|role| inputs.optional(role).is_some())
        {
            for Input { artifact, .. } in inputs.group(role) {
                same_target(
                    role,
                    artifact,
                    policies
                        .iter()
                        .find(|it| *it == artifact.fact("policy"))
                        .unwrap_or(&policies[0]),
                    gamma,
                )?;
            }
            if inputs
                .group("policy")
                .any(|policy| made_for(inputs, role, policy).is_empty())
            {
                return Err(Refusal::new(
                    role,
                    format!("`{role}` has nothing for one of the policies"),
                    "give both the same `where`",
                ));
            }
        }
        inputs
            .group("estimator")
            .try_for_each(|estimator| needs_network(&estimator.artifact))?;
        if inputs
            .group("returns")
            .any(|returns| returns.artifact.fact("noise") != "0")
        {
            return Err(Refusal::new(
                "returns",
                "these are the returns of a noisy policy, not of the target",
                "remove its `noise`",
            ));
        }
        known.extend(facts([
            ("gamma", &gamma),
            ("dataset", &inputs.get("dataset").id),
        ]));
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("estimate", VERSION.to_string()), inference_code()]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let (rows, width, count) = (
            max_rows(inputs.get("dataset")),
            pair_width(inputs.get("dataset")),
            inputs.group("estimator").count(),
        );
        let memory = (64 << 20) + 2 * Dataset::memory(rows, width) + (32 * rows * count) as u64;
        Cost {
            seconds: 0.02 + (rows * count) as f64 * 1.5e-5,
            memory,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let is_broken = transitions::is_broken(&job.input("dataset", TRANSITIONS_FILE)?)?;
        ensure!(
            !is_broken,
            "`estimate` needs whole episodes, and this dataset's rows have gaps or are in no order"
        );
        let (mut rows, mut labels) = (Vec::new(), Vec::new());
        for policy in job.inputs.group("policy") {
            rows.extend(self.rows(job, policy, job.facts["gamma"].parse()?)?);
            labels.resize(rows.len(), policy.labels.clone());
        }
        let grades = METHODS.iter().filter_map(|(method, _)| {
            let mut own: Vec<_> = rows.iter_mut().filter(|it| it.method == *method).collect();
            (own.len() == job.inputs.group("policy").count()).then(|| rank_and_grade(&mut own))?
        });
        Grade::write(
            &grades.collect::<Vec<_>>(),
            job.facts,
            job.host.create(GRADES_FILE)?,
        )?;
        job.host.remark(
            "no interval allows for an estimator's bias, which is usually the larger error".into(),
        );
        PolicyValue::write_labelled(&labels, &rows, job.facts, job.host.create(ESTIMATES_FILE)?)
    }
}
