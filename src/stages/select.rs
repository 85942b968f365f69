//! The `select` stage.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{
    DATASET, ESTIMATOR, IS_PREDICTED, IS_TRAINING_SET, NORMALIZER, ORACLE, ORACLE_NOISE, POLICY,
    discounting, set_discounting,
};
use super::inputs::{ROWS_FILE, SCORES_FILE, discounting_of, refuse_label_clash};
use super::loading::job_discounting;
use super::parameters::{Count, OneOrMany};
use crate::evaluation::pool::{Candidate, Pool};
use crate::evaluation::ranking::{Grading, ranks};
use crate::evaluation::selectors::{self, DEFAULT, Diagnosis, VERSION};
use crate::evaluation::statistics::{finite, mean, mean_of};
use crate::facts::Known;
use crate::formats::table::{Rows, Table, table};
use crate::kind::{
    Artifact, Cost, Facts, Gathers, Input, Inputs, Job, Kind, Labels, Output, Refusal, Role,
    Signature,
};

const RANKING_FILE: &str = "ranking.parquet";
const VERDICT_FILE: &str = "verdict.parquet";
const GRADES_FILE: &str = "grades.parquet";
const MOST_CANDIDATES: usize = 1000;
const SEEN: &str = "candidates are scored on rows that they were trained on";
const HOLD_OUT: &str = "hold episodes out with `subset`, and score on those";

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
        also_over: Some("average"),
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
    if final_score(job, scores, "diverged")? != 0.0 {
        return Ok(None);
    }
    let q = column(job, scores, ROWS_FILE, "q")?;
    let next_q = column(job, scores, ROWS_FILE, "next_q")?;
    Ok(Some(Candidate::new(q, &next_q, gamma)))
}

/// The distinct candidates, since a function that is there twice must not count twice. For each
/// member of `scores` it also gives the place among them, unless the member diverged.
fn distinct_candidates(job: &Job, gamma: f64) -> Result<(Vec<Candidate>, Vec<Option<usize>>)> {
    let mut candidates = Vec::new();
    let mut places = Vec::new();
    for member in job.inputs.group("scores") {
        let Some(candidate) = candidate(job, &member.artifact, gamma)? else {
            places.push(None);
            continue;
        };
        let place = candidates.iter().position(|other| *other == candidate);
        places.push(Some(place.unwrap_or(candidates.len())));
        if place.is_none() {
            candidates.push(candidate);
        }
    }
    Ok((candidates, places))
}

fn remark(diagnosis: &Diagnosis) -> String {
    let mut text = String::new();
    if diagnosis.all_look_bad {
        text += "every candidate looks bad, so trust none of them; ";
    }
    match diagnosis.coverage {
        Some(share) => {
            text += &format!(
                "the data covers the target's actions in {:.0}% of the rows",
                100.0 * share
            )
        }
        None => text += "how well the data covers the target's actions is not known",
    }
    if diagnosis.poorly_covered {
        text += ", too few for the default selector: go by a `reference`";
    }
    text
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
        let mean_truth = |name: &str, setting: &Setting| {
            let mut values = Vec::new();
            for (_, member) in &setting.members {
                values.push(final_score(job, truth_of(job.inputs, member)?, name)?);
            }
            anyhow::Ok(finite(mean(&values)).unwrap_or(f64::INFINITY))
        };
        let is_normalised = job.inputs.get("truth").fact(NORMALIZER).is_some();
        let error_column = if is_normalised {
            "value_mae_norm"
        } else {
            "value_mae"
        };
        let mut errors = Vec::new();
        let mut worst = 0.0;
        for setting in settings {
            let error = mean_truth(error_column, setting)?;
            errors.push(error);
            if mean_truth("diverged", setting)? == 0.0 {
                worst = error.max(worst);
            }
        }
        let grades = scores.iter().map(|(selector, scores)| {
            let grading = Grading::of_losses(scores, &errors, worst);
            Grade {
                selector: (*selector).into(),
                spearman: grading.spearman(),
                regret_at_1: grading.regret(1),
                regret_at_k: grading.regret(self.k.0),
                chosen_error: finite(grading.best_of_first(1)),
                best_error: finite(grading.best_of_first(usize::MAX)),
                recommended: *selector == DEFAULT,
            }
        });
        Ok(grades.collect())
    }
}

fn truth_of<'a>(inputs: &'a Inputs, candidate: &Input) -> Result<&'a Artifact, Refusal> {
    // One estimator's predictions for two test sets are two artifacts, and only their labels pair them.
    let is_predicted = candidate.artifact.fact(IS_PREDICTED) == Some(true);
    let is_same = |truth: &&Input| {
        let is_same_network = truth.artifact.fact(ESTIMATOR) == candidate.artifact.fact(ESTIMATOR);
        truth.labels == candidate.labels && (is_predicted || is_same_network)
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

/// Refuses scores that cannot be compared with the first candidate's.
fn check_comparable(inputs: &Inputs, input: &Input) -> Result<(), Refusal> {
    let refuse = |message: &str, help: &str| Err(Refusal::new(&*input.role, message, help));
    let own = &input.artifact;
    let first = inputs.get("scores");
    if own.fact(POLICY) != first.fact(POLICY)
        || discounting(&own.facts) != discounting(&first.facts)
    {
        let message = "these scores are for different policies or discounts or horizons";
        return refuse(message, "leave that axis out of `over`");
    }
    if &*input.role == "truth" {
        let first_truth = inputs.get("truth");
        if own.fact(ORACLE).is_none() {
            return refuse(
                "these scores have no value errors",
                "add `oracle` to their stage",
            );
        }
        if own.fact(ORACLE_NOISE).is_some() {
            return refuse(
                "these errors are from a noisy policy's values",
                "use an `oracle` without `noise`",
            );
        }
        if [ORACLE, NORMALIZER]
            .into_iter()
            .any(|fact| own.fact(fact) != first_truth.fact(fact))
        {
            return refuse(
                "these value errors cannot be compared",
                "give all one `oracle` and one `normalizer`",
            );
        }
        return Ok(());
    }
    if own.fact(DATASET) != first.fact(DATASET) {
        let message = "these scores are on different rows, so they cannot be compared";
        return refuse(message, "score all on one `dataset`");
    }
    if own.fact(IS_TRAINING_SET) == Some(true) {
        return refuse(SEEN, HOLD_OUT);
    }
    Ok(())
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
        refuse_label_clash(inputs, "scores", Rank::COLUMNS)?;
        let count = inputs.group("scores").count();
        if count > MOST_CANDIDATES {
            let message =
                format!("{count} candidates are more than the limit of {MOST_CANDIDATES}");
            return Err(Refusal::new("over", message, ""));
        }
        for input in &inputs.0 {
            check_comparable(inputs, input)?;
        }
        if inputs.optional("truth").is_some() {
            for candidate in inputs.group("scores") {
                truth_of(inputs, candidate)?;
            }
        }
        let first = inputs.get("scores");
        let mut known = Facts::new();
        known.set(POLICY, first.fact(POLICY));
        known.set(DATASET, first.fact(DATASET));
        set_discounting(&mut known, discounting_of("scores", first)?);
        Ok(known)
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
        for input in job.inputs.0.iter().filter(|input| &*input.role != "truth") {
            let seen = final_score(job, &input.artifact, "seen")?;
            ensure!(
                seen == 0.0,
                "{SEEN}: {:.1}% of them, for one in `{}`; {HOLD_OUT}",
                100.0 * seen,
                input.role
            );
        }
        let gamma = job_discounting(job)?.gamma;
        let (candidates, places) = distinct_candidates(job, gamma)?;
        let reference = match job.inputs.optional("reference") {
            Some(scores) => Some(candidate(job, scores, gamma)?.context("`reference` diverged")?),
            None => None,
        };
        let of_rows = |name| column(job, job.inputs.get("scores"), ROWS_FILE, name);
        let terminal = of_rows("terminal")?;
        let discount: Vec<_> = terminal
            .iter()
            .map(|&flag| if flag == 0.0 { gamma } else { 0.0 })
            .collect();
        let pool = Pool {
            candidates: &candidates,
            reward: &of_rows("reward")?,
            discount: &discount,
        };
        let settings = self.settings(job.inputs);
        let mut scores = selectors::scores(&pool, reference.as_ref(), &|| job.host.progress(0, 1))?;
        for (_, scores) in &mut scores {
            let of_member = |&(index, _): &(usize, &Input)| {
                places[index].map_or(f64::INFINITY, |place| scores[place])
            };
            *scores = settings
                .iter()
                .map(|setting| mean_of(setting.members.iter().map(of_member)))
                .collect();
        }

        let mut labels = Vec::new();
        let mut rows = Vec::new();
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

        let diagnosis = Diagnosis::of(&pool, &of_rows("action_gap")?);
        job.host.remark(remark(&diagnosis));
        let verdict = Verdict {
            candidates: places.len() as u64,
            diverged: places.iter().filter(|place| place.is_none()).count() as u64,
            least_drift: diagnosis.least_drift,
            all_look_bad: diagnosis.all_look_bad,
            coverage: diagnosis.coverage,
            poorly_covered: diagnosis.poorly_covered,
            median_action_gap: diagnosis.median_action_gap,
        };
        Verdict::write(&[verdict], job.facts, job.host.create(VERDICT_FILE)?)?;
        Grade::write(
            &self.grades(job, &settings, &scores)?,
            job.facts,
            job.host.create(GRADES_FILE)?,
        )
    }
}
