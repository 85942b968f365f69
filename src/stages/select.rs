//! The `select` stage.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::{ROWS_FILE, SCORES_FILE, refuse_label_clash};
use super::parameters::{Count, OneOrMany};
use crate::formats::table::{Rows, Table, table};
use crate::kind::{
    Artifact, Cost, Facts, Gathers, Input, Inputs, Job, Kind, Labels, Output, Refusal, Role,
    Signature,
};
use crate::metrics::correlation::spearman;
use crate::metrics::selectors::{Candidate, DEFAULT, Pool, VERSION, ranks, regret};
use crate::metrics::statistics::{mean, quantile};
use crate::metrics::{self, finite};

const RANKING_FILE: &str = "ranking.parquet";
const VERDICT_FILE: &str = "verdict.parquet";
const GRADES_FILE: &str = "grades.parquet";
const MOST_CANDIDATES: usize = 1000;
/// An action within this of the target's, in action bounds, covers it.
const NEAR: f64 = 0.25;
/// The default selector was erratic below this coverage, and sound above it.
const ENOUGH_COVERAGE: f64 = 0.6;
/// A function whose residuals would add up to this share of the values' size looks bad.
const BAD: f64 = 0.25;

/// Ranks value functions from their predictions on held-out logged data.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Select {
    /// Axes to pool as well, such as `seed`. Scores are averaged over them, so settings are ranked and not runs.
    #[serde(default)]
    average: Option<OneOrMany<String>>,
    /// The k of `regret_at_k`.
    #[serde(default = "three")]
    k: Count,
}

fn three() -> Count {
    Count(3)
}

table! {
    pub struct Rank {
        /// The selector.
        selector: String,
        /// The lowest wins. Null for a candidate that diverged.
        score: Option<f64>,
        /// From 1, the best. Equal scores get consecutive ranks.
        rank: u64,
        /// Whether the candidate diverged, or with `average` any of its runs.
        diverged: bool,
        /// Whether this is the default selector.
        recommended: bool,
    }
}

table! {
    pub struct Verdict {
        /// The functions in the pool.
        candidates: u64,
        /// Those that diverged. They rank last, and play no part in the others' scores.
        diverged: u64,
        /// The lowest |mean residual| / (1 − γ) of any candidate, over the RMS reward / (1 − γ).
        least_drift: Option<f64>,
        /// All candidates diverged, or `least_drift` is above 0.25. Then none should be trusted, whatever its rank.
        all_look_bad: bool,
        /// The share of rows whose action is within 0.25 action bounds of the target's.
        coverage: Option<f64>,
        /// `coverage` is below 0.6. Then go by `reference_distance`, and not by the default selector.
        poorly_covered: bool,
        /// The median of the rows' `action_gap`.
        median_action_gap: Option<f64>,
    }
}

table! {
    pub struct Grade {
        /// The selector. Without `truth`, the table is empty.
        selector: String,
        /// Of its scores with the value errors in `truth`.
        spearman: Option<f64>,
        /// How much worse its first choice is than the best, as a share of the way to the worst that did not diverge.
        regret_at_1: Option<f64>,
        /// The same for the best of its first k.
        regret_at_k: Option<f64>,
        /// Its first choice's `value_mae_norm`, or `value_mae` where that is null.
        chosen_error: Option<f64>,
        /// The lowest of any candidate.
        best_error: Option<f64>,
        /// Whether this is the default selector.
        recommended: bool,
    }
}

const fn scores(name: &'static str, help: &'static str) -> Role {
    Role {
        gathers: Gathers::Over,
        ..Role::new(name, "scores", help)
    }
}

fn column(job: &Job, scores: &Artifact, file: &str, name: &str) -> Result<Vec<f64>> {
    Table::open(&job.path(scores, file)?)?.numbers(name)
}

fn final_score(job: &Job, scores: &Artifact, name: &str) -> Result<f64> {
    column(job, scores, SCORES_FILE, name)?
        .pop()
        .context("there are no scores")
}

/// `None` if it diverged.
fn candidate(job: &Job, scores: &Artifact, gamma: f64) -> Result<Option<Candidate>> {
    let (q, next_q) = (
        column(job, scores, ROWS_FILE, "q")?,
        column(job, scores, ROWS_FILE, "next_q")?,
    );
    Ok(
        (final_score(job, scores, "diverged")? == 0.0).then(|| Candidate {
            q,
            v: next_q.iter().map(|next_q| gamma * next_q).collect(),
        }),
    )
}

fn verdict(job: &Job, pool: &Pool, candidates: usize, diverged: usize) -> Result<Verdict> {
    let mut gaps = column(job, job.inputs.get("scores"), ROWS_FILE, "action_gap")?;
    gaps.retain(|gap| !gap.is_nan());
    gaps.sort_by(f64::total_cmp);
    let typical_reward = metrics::mean(pool.reward.iter().map(|reward| reward * reward))
        .sqrt()
        .max(f64::MIN_POSITIVE);
    let drifts = pool
        .candidates
        .iter()
        .map(|it| (mean(&it.q) - mean(pool.reward) - mean(&it.v)).abs() / typical_reward);
    let least_drift = drifts.reduce(f64::min);
    let coverage = finite(metrics::mean(
        gaps.iter().map(|&gap| f64::from(gap <= NEAR)),
    ));
    let verdict = Verdict {
        candidates: candidates as u64,
        diverged: diverged as u64,
        least_drift: least_drift.and_then(finite),
        all_look_bad: least_drift.is_none_or(|drift| drift > BAD),
        coverage,
        poorly_covered: coverage.is_some_and(|share| share < ENOUGH_COVERAGE),
        median_action_gap: (!gaps.is_empty()).then(|| quantile(&gaps, 0.5)),
    };
    let coverage = verdict.coverage.map_or(
        "how well the data covers the target's actions is not known".into(),
        |share| {
            let advice = if verdict.poorly_covered {
                ", too few for the default selector: go by a `reference`"
            } else {
                ""
            };
            format!(
                "the data covers the target's actions in {:.0}% of the rows{advice}",
                100.0 * share
            )
        },
    );
    job.host.remark(if verdict.all_look_bad {
        format!("every candidate looks bad, so trust none of them; {coverage}")
    } else {
        coverage
    });
    Ok(verdict)
}

/// What is ranked: the members that differ only in the averaged axes.
struct Setting<'a> {
    labels: Labels,
    members: Vec<(usize, &'a Input)>,
}

impl Select {
    fn settings<'a>(&self, inputs: &'a Inputs) -> Vec<Setting<'a>> {
        let mut settings: Vec<Setting> = Vec::new();
        for (index, member) in inputs.group("scores").enumerate() {
            let mut labels = member.labels.clone();
            labels.retain(|axis, _| {
                self.average
                    .as_ref()
                    .is_none_or(|averaged| !averaged.all().contains(axis))
            });
            match settings.iter_mut().find(|setting| setting.labels == labels) {
                Some(setting) => setting.members.push((index, member)),
                None => settings.push(Setting {
                    labels,
                    members: vec![(index, member)],
                }),
            }
        }
        settings
    }

    /// This alone reads `truth`, and only once the ranking is written.
    fn grades(
        &self,
        job: &Job,
        settings: &[Setting],
        scores: &[(&str, Vec<f64>)],
    ) -> Result<Vec<Grade>> {
        if job.inputs.optional("truth").is_none() {
            return Ok(Vec::new());
        }
        let is_normalised = job
            .inputs
            .group("truth")
            .all(|truth| !truth.artifact.fact("normalizer").is_empty());
        let mean_of = |name: &str, setting: &Setting| {
            let values = setting
                .members
                .iter()
                .map(|(_, member)| final_score(job, truth_of(job.inputs, member)?, name));
            anyhow::Ok(finite(mean(&values.collect::<Result<Vec<_>>>()?)).unwrap_or(f64::INFINITY))
        };
        let all = |name| {
            settings
                .iter()
                .map(|setting| mean_of(name, setting))
                .collect::<Result<Vec<_>>>()
        };
        let (errors, diverged) = (
            all(if is_normalised {
                "value_mae_norm"
            } else {
                "value_mae"
            })?,
            all("diverged")?,
        );
        let worst = errors
            .iter()
            .zip(diverged)
            .filter(|(_, diverged)| *diverged == 0.0)
            .fold(0.0, |worst, (error, _)| error.max(worst));
        let capped = |values: &[f64]| {
            values
                .iter()
                .map(|value| value.min(f64::MAX))
                .collect::<Vec<_>>()
        };
        let grades = scores.iter().map(|(selector, scores)| {
            let ranks = ranks(scores);
            Grade {
                selector: (*selector).into(),
                spearman: spearman(&capped(scores), &capped(&errors)),
                regret_at_1: regret(&ranks, &errors, 1, worst),
                regret_at_k: regret(&ranks, &errors, self.k.0, worst),
                chosen_error: ranks
                    .iter()
                    .position(|&rank| rank == 1)
                    .and_then(|first| finite(errors[first])),
                best_error: finite(errors.iter().copied().fold(f64::INFINITY, f64::min)),
                recommended: *selector == DEFAULT,
            }
        });
        Ok(grades.collect())
    }
}

fn truth_of<'a>(inputs: &'a Inputs, candidate: &Input) -> Result<&'a Artifact, Refusal> {
    // One estimator's predictions for two test sets are two artifacts, and only their labels pair them.
    let is_same = |truth: &&Input| {
        let is_network = candidate.artifact.fact("is_predicted") != "true";
        truth.labels == candidate.labels
            && (!is_network
                || truth.artifact.fact("estimator") == candidate.artifact.fact("estimator"))
    };
    let truth = inputs
        .group("truth")
        .find(is_same)
        .map(|truth| &*truth.artifact);
    truth.ok_or_else(|| {
        Refusal::new(
            "truth",
            "`truth` lacks the scores of one of the candidates",
            "score the same estimators in both",
        )
    })
}

impl Kind for Select {
    const SIGNATURE: Signature = Signature {
        name: "select",
        roles: &[
            scores(
                "scores",
                "The candidates' scores, all on one held-out dataset.",
            ),
            Role {
                optional: true,
                ..Role::new(
                    "reference",
                    "scores",
                    "A trusted estimator's scores on the same rows, for two more selectors.",
                )
            },
            Role {
                optional: true,
                ..scores(
                    "truth",
                    "The candidates' scores with true values. It grades the selectors, and never reaches the ranking.",
                )
            },
        ],
        sources: &[],
        makes: "ranking",
        outputs: &[
            Output {
                headline: &["selector", "score", "rank", "diverged"],
                headline_rows: Some(("recommended", "selector")),
                has_labels: true,
                ..Output::table(RANKING_FILE, Rank::COLUMNS)
            },
            Output {
                headline: &[
                    "candidates",
                    "diverged",
                    "all_look_bad",
                    "coverage",
                    "poorly_covered",
                ],
                ..Output::table(VERDICT_FILE, Verdict::COLUMNS)
            },
            Output {
                headline: &[
                    "selector",
                    "spearman",
                    "regret_at_1",
                    "regret_at_k",
                    "chosen_error",
                    "best_error",
                ],
                ..Output::table(GRADES_FILE, Grade::COLUMNS)
            },
        ],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let (first, count) = (inputs.get("scores"), inputs.group("scores").count());
        refuse_label_clash(inputs, "scores", Rank::COLUMNS)?;
        if count > MOST_CANDIDATES {
            return Err(Refusal::new(
                "over",
                format!("{count} candidates are more than the limit of {MOST_CANDIDATES}"),
                "",
            ));
        }
        for Input { role, artifact, .. } in &inputs.0 {
            let refuse = |message: &str, help: &str| Err(Refusal::new(&**role, message, help));
            if ["policy", "gamma"]
                .iter()
                .any(|fact| artifact.fact(fact) != first.fact(fact))
            {
                return refuse(
                    "these scores are for different policies or discounts",
                    "leave that axis out of `over`",
                );
            }
            match &**role {
                "truth" if artifact.fact("oracle").is_empty() => {
                    return refuse(
                        "these scores have no value errors",
                        "add `oracle` to their stage",
                    );
                }
                "truth" if artifact.facts.contains_key("oracle_noise") => {
                    return refuse(
                        "these errors are from a noisy policy's values",
                        "use an `oracle` without `noise`",
                    );
                }
                "truth"
                    if ["oracle", "normalizer"]
                        .iter()
                        .any(|it| artifact.fact(it) != inputs.get("truth").fact(it)) =>
                {
                    return refuse(
                        "these value errors cannot be compared",
                        "give all one `oracle` and one `normalizer`",
                    );
                }
                "truth" => {}
                _ if artifact.fact("dataset") != first.fact("dataset") => {
                    return refuse(
                        "these scores are on different rows, so they cannot be compared",
                        "score all on one `dataset`",
                    );
                }
                _ if artifact.fact("is_training_set") == "true" => return refuse(SEEN, HOLD_OUT),
                _ => {}
            }
        }
        if inputs.optional("truth").is_some() {
            inputs
                .group("scores")
                .try_for_each(|candidate| truth_of(inputs, candidate).map(drop))?;
        }
        Ok(["policy", "gamma", "dataset"]
            .map(|fact| (fact.to_owned(), first.fact(fact).to_owned()))
            .into())
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("select", VERSION.to_string())]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let count = inputs.group("scores").count() as f64;
        let bytes: u64 = inputs
            .group("scores")
            .filter_map(|it| it.artifact.files.get(ROWS_FILE))
            .map(|file| file.size)
            .sum();
        Cost {
            seconds: 0.02 + count * count * 1e-3,
            memory: (64 << 20) + 4 * bytes,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (first, gamma) = (job.inputs.get("scores"), job.facts["gamma"].parse()?);
        for input in job.inputs.0.iter().filter(|input| &*input.role != "truth") {
            let seen = final_score(job, &input.artifact, "seen")?;
            ensure!(
                seen == 0.0,
                "{SEEN}: {:.1}% of them, for one in `{}`; {HOLD_OUT}",
                100.0 * seen,
                input.role
            );
        }
        // A function that is there twice must not count twice.
        let (mut candidates, mut places) = (Vec::new(), Vec::new());
        for member in job.inputs.group("scores") {
            places.push(candidate(job, &member.artifact, gamma)?.map(|candidate| {
                let place = candidates
                    .iter()
                    .position(|other| *other == candidate)
                    .unwrap_or(candidates.len());
                candidates.extend((place == candidates.len()).then_some(candidate));
                place
            }));
        }
        let reference = job
            .inputs
            .optional("reference")
            .map(|it| candidate(job, it, gamma)?.context("`reference` diverged"))
            .transpose()?;
        let reward = column(job, first, ROWS_FILE, "reward")?;
        let discount: Vec<_> = column(job, first, ROWS_FILE, "terminal")?
            .iter()
            .map(|terminal| gamma * (1.0 - terminal))
            .collect();
        let (pool, settings) = (
            Pool {
                candidates: &candidates,
                reward: &reward,
                discount: &discount,
            },
            self.settings(job.inputs),
        );
        let mut scores = pool.scores(reference.as_ref(), &|| job.host.progress(0, 1))?;
        for (_, scores) in &mut scores {
            let of_member = |&(index, _): &(usize, &Input)| {
                places[index].map_or(f64::INFINITY, |place| scores[place])
            };
            *scores = settings
                .iter()
                .map(|setting| metrics::mean(setting.members.iter().map(of_member)))
                .collect();
        }

        let (mut labels, mut rows) = (Vec::new(), Vec::new());
        for (selector, scores) in &scores {
            let mut ranked: Vec<_> = ranks(scores)
                .into_iter()
                .zip(scores)
                .zip(&settings)
                .collect();
            ranked.sort_by_key(|((rank, _), _)| *rank);
            for ((rank, &score), setting) in ranked {
                labels.push(setting.labels.clone());
                rows.push(Rank {
                    selector: (*selector).into(),
                    score: finite(score),
                    rank: rank as u64,
                    diverged: setting
                        .members
                        .iter()
                        .any(|(index, _)| places[*index].is_none()),
                    recommended: *selector == DEFAULT,
                });
            }
        }
        Rank::write_labelled(&labels, &rows, job.facts, job.host.create(RANKING_FILE)?)?;
        let verdict = verdict(
            job,
            &pool,
            places.len(),
            places.iter().filter(|place| place.is_none()).count(),
        )?;
        Verdict::write(&[verdict], job.facts, job.host.create(VERDICT_FILE)?)?;
        Grade::write(
            &self.grades(job, &settings, &scores)?,
            job.facts,
            job.host.create(GRADES_FILE)?,
        )
    }
}

const SEEN: &str = "candidates are scored on rows that they were trained on";
const HOLD_OUT: &str = "hold episodes out with `subset`, and score on those";
