//! The `select` stage.

mod checks;
mod tables;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{DATASET, NORMALIZER, POLICY, set_discounting};
use super::inputs::{ROWS_FILE, SCORES_FILE, discounting_of, refuse_label_clash};
use super::loading::job_discounting;
use super::parameters::{Count, OneOrMany};
use crate::evaluation::pool::{Candidate, Pool};
use crate::evaluation::ranking::{Grading, ranks};
use crate::evaluation::selectors::{self, Diagnosis, VERSION};
use crate::evaluation::statistics::{finite, mean, mean_of};
use crate::facts::Known;
use crate::formats::table::{Rows, Table};
use crate::kind::{
    Artifact, Cost, Facts, Gathers, Input, Inputs, Job, Kind, Labels, Output, Refusal, Role,
    Signature,
};
use checks::{HOLD_OUT, SEEN, check_comparable, truth_of};
use tables::{Grade, Rank, Verdict};

const RANKING_FILE: &str = "ranking.parquet";
const VERDICT_FILE: &str = "verdict.parquet";
const GRADES_FILE: &str = "grades.parquet";
const MOST_CANDIDATES: usize = 1000;
const MOST_FOR_BVFT: usize = 300;

/// Ranks value functions from their predictions on held-out logged data.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Select {
    /// Axes to pool as well, such as `seed`. Scores are averaged over them, so settings are ranked and not runs.
    #[serde(default)]
    average: Option<OneOrMany<String>>,
    /// The k of `regret_at_k`.
    #[serde(default = "three")]
    k: Count,
    /// Whether to score by `bvft`, the slowest selector. By default, for up to 300 candidates.
    #[serde(default)]
    bvft: Option<bool>,
}

fn three() -> Count {
    Count(3)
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

fn remark(diagnosis: &Diagnosis, advice: Result<&str, &str>) -> String {
    let coverage = match diagnosis.coverage {
        Some(share) => format!(
            "the data covers the target's actions in {:.0}% of the rows",
            100.0 * share
        ),
        None => "how well the data covers the target's actions is not known".into(),
    };
    match advice {
        Ok(_) if diagnosis.all_look_bad => {
            format!("every candidate looks bad, so trust none of them; {coverage}")
        }
        Ok(selector) => format!("go by `{selector}`; {coverage}"),
        Err(reason) => format!(
            "no ranking is recommended, since {reason}; {coverage}. Add the stages \
             `trusted: {{train: {{algorithm: auto, policy: POLICY, dataset: TRAINING}}}}` and \
             `trusted_scores: {{score: {{estimator: trusted, policy: POLICY, dataset: HELD_OUT}}}}`, \
             and give this one `reference: trusted_scores`"
        ),
    }
}

/// What is ranked: the members that differ only in the averaged axes.
struct Setting<'a> {
    labels: Labels,
    members: Vec<(usize, &'a Input)>,
}

impl Select {
    fn uses_bvft(&self, inputs: &Inputs) -> bool {
        let are_few = inputs.group("scores").count() <= MOST_FOR_BVFT;
        self.bvft.unwrap_or(are_few)
    }

    fn settings<'a>(&self, inputs: &'a Inputs) -> Vec<Setting<'a>> {
        let mut settings: Vec<Setting> = Vec::new();
        for (index, member) in inputs.group("scores").enumerate() {
            let mut labels = Labels::clone(&member.labels);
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
        recommended: Option<&str>,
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
                recommended: Some(*selector) == recommended,
            }
        });
        Ok(grades.collect())
    }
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
                    "recommendation",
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
            return Err(Refusal::new(
                "over",
                message,
                "pick some of them with `where`",
            ));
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
        // Before the scores exist, their size is a guess.
        let rows = if bytes > 0 {
            bytes as f64 / count / 50.0
        } else {
            1e4
        };
        let per_pair = if self.uses_bvft(inputs) { 7e-9 } else { 1e-9 };
        Cost {
            seconds: 0.02 + rows * (per_pair * count * count + 1e-7 * count.min(32.0).powi(2)),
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
        let rankings = selectors::rank(
            &pool,
            reference.as_ref(),
            self.uses_bvft(job.inputs),
            &|| job.host.progress(0, 1),
        )?;
        let diagnosis = Diagnosis::of(&pool, &of_rows("action_gap")?);
        let advice = selectors::recommend(&rankings, &diagnosis);
        let recommended = advice.ok();
        let mut scores = rankings.scores;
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
                    recommended: Some(*selector) == recommended,
                });
            }
        }
        Rank::write_labelled(&labels, &rows, job.facts, job.host.create(RANKING_FILE)?)?;

        job.host.remark(remark(&diagnosis, advice));
        let verdict = Verdict {
            candidates: places.len() as u64,
            diverged: places.iter().filter(|place| place.is_none()).count() as u64,
            least_drift: diagnosis.least_drift,
            all_look_bad: diagnosis.all_look_bad,
            coverage: diagnosis.coverage,
            poorly_covered: diagnosis.poorly_covered,
            median_action_gap: diagnosis.median_action_gap,
            recommendation: recommended.unwrap_or("none").into(),
        };
        Verdict::write(&[verdict], job.facts, job.host.create(VERDICT_FILE)?)?;
        Grade::write(
            &self.grades(job, &settings, &scores, recommended)?,
            job.facts,
            job.host.create(GRADES_FILE)?,
        )
    }
}
