//! trustbell as a library.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trustbell::formats::table::{Rows, as_numbers, table};
use trustbell::kind::{
    Cost, Facts, Inputs, Interrupted, Job, Kind, Output, Refusal, Registration, Role, Signature,
};
use trustbell::manifest::{self, InstanceId};
use trustbell::study::{
    Activity, Observer, Options, Outcome, Query, Quiet, RunOptions, Study, Targets, Venue,
};

use crate::support::{Project, STUDY, assert_contains};

const FILE: &str = "sum.parquet";

/// Adds up the numbers below `below`, on rayon.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Sum {
    below: u64,
    #[serde(default)]
    remark: Option<String>,
    #[serde(default)]
    notice: Option<String>,
    #[serde(default)]
    gigabytes: u64,
    /// It goes on until it is interrupted.
    #[serde(default)]
    endless: bool,
}

table! {
    pub struct Total {
        /// The sum.
        total: u64,
        /// Whether the job's own thread belonged to a rayon pool, which is then the one that it uses.
        in_own_pool: bool,
    }
}

impl Kind for Sum {
    const SIGNATURE: Signature = Signature {
        name: "sum",
        roles: &[Role {
            optional: true,
            ..Role::new("after", "sum", "What to wait for.")
        }],
        sources: &[],
        makes: "sum",
        outputs: &[Output {
            headline: &["total"],
            ..Output::table(FILE, Total::COLUMNS)
        }],
    };

    fn describe(&self, _: &Inputs) -> Result<Facts, Refusal> {
        Ok(Facts::new())
    }

    fn notices(&self, _: &Inputs) -> Vec<String> {
        self.notice.iter().cloned().collect()
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn cost(&self, _: &Inputs) -> Cost {
        Cost {
            memory: self.gigabytes << 30,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        if self.endless {
            loop {
                job.host.progress(0, 1)?;
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        if let Some(remark) = &self.remark {
            job.host.remark(remark.clone());
        }
        let total = Total {
            total: (0..self.below).into_par_iter().sum(),
            in_own_pool: rayon::current_thread_index().is_some(),
        };
        Total::write(&[total], job.facts, job.host.create(FILE)?)
    }
}

fn kinds() -> Vec<Registration> {
    let mut kinds = trustbell::stages::kinds();
    kinds.push(Registration::of::<Sum>());
    kinds
}

fn study<'k>(project: &Project, text: &str, kinds: &'k [Registration]) -> Study<'k> {
    Study::from_text(text, &project.path(""), "sums", &Options::default(), kinds).unwrap()
}

/// Runs all of it, and says how many instances ran.
fn run(study: &Study) -> usize {
    let finished = study.run(RunOptions::default(), &mut Quiet).unwrap();
    finished.ensure_complete().unwrap();
    finished.total().ran
}

fn numbers(table: &RecordBatch, name: &str) -> Vec<f64> {
    as_numbers(table.column_by_name(name).unwrap()).unwrap()
}

#[test]
fn a_study_runs_again_and_again_in_one_process_and_shares_the_programs_cache() {
    let project = Project::new(STUDY);
    let kinds = kinds();
    let study = Study::open(&project.path("study.yaml"), &Options::default(), &kinds).unwrap();
    assert_eq!(
        study.status(&Targets::default()).unwrap().total.will_run,
        25
    );
    assert_eq!(run(&study), 25);
    assert_eq!(run(&study), 0);
    assert_eq!(study.status(&Targets::default()).unwrap().total.cached, 25);
    assert_eq!(project.run(""), "");

    let scores = study.table("scores").unwrap();
    assert_eq!(numbers(&scores, "noise"), [[0.0; 8], [0.3; 8]].concat());
    assert_eq!(scores["algorithm"].as_string::<i32>().value(15), "fqe");
    let viewed = project.column(
        "scores/noise=0.3/algorithm=fqe/seed=1/scores.parquet",
        "bellman_mse",
    );
    assert_eq!(numbers(&scores, "bellman_mse")[14..], viewed);
    let query = Query {
        file: Some("rows".into()),
        filters: vec![("seed".into(), "1".into())],
    };
    assert_eq!(
        study
            .sweep("scores", &query)
            .unwrap()
            .table()
            .unwrap()
            .num_rows(),
        4 * 10
    );
}

#[test]
fn studies_from_text_run_side_by_side_each_on_its_own_threads() {
    let kinds = kinds();
    std::thread::scope(|scope| {
        for jobs in [1, 2, 5] {
            let kinds = &kinds;
            scope.spawn(move || {
                let project = Project::new("");
                let text = r#"{"axes": {"n": [10, 100, 1000]}, "stages": {"s": {"sum": {"below": "$n"}}}}"#;
                let study = study(&project, text, kinds);
                let options = RunOptions { jobs: std::num::NonZero::new(jobs), ..RunOptions::default() };
                let finished = study.run(options, &mut Quiet).unwrap();
                assert!(finished.view.ends_with("cache/views/sums"));
                let table = study.table("s").unwrap();
                assert_eq!(numbers(&table, "total"), [45.0, 4950.0, 499_500.0]);
                assert_eq!(numbers(&table, "in_own_pool"), [1.0; 3]);
            });
        }
    });
}

#[test]
fn paths_in_a_text_start_from_its_folder_and_mistakes_name_their_line() {
    let project = Project::new("");
    let kinds = kinds();
    let text = "stages:\n  policy: {load_policy: {path: policy.safetensors}}";
    assert_eq!(run(&study(&project, text, &kinds)), 1);

    let at_home = text.replace("policy.s", "~/policy.s");
    let elsewhere = Project::new("");
    let load = |options: &Options| {
        Study::from_text(&at_home, &elsewhere.path("cache"), "mine", options, &kinds)
    };
    let error = load(&Options::default()).err().unwrap();
    assert!(error.is::<manifest::Error>());
    assert_contains(&error.to_string(), &["mine:2:", "there is no file"]);
    let environment = [("HOME".into(), project.path("").into())].into();
    load(&Options {
        environment,
        ..Options::default()
    })
    .unwrap();
}

#[test]
fn an_observer_sees_each_job_and_a_flag_stops_the_run() {
    struct Impatient {
        interrupt: Arc<AtomicBool>,
        ran: usize,
    }
    impl Observer for Impatient {
        fn finished(&mut self, _: InstanceId, outcome: &Outcome) {
            self.ran += usize::from(matches!(outcome, Outcome::Ran { .. }));
        }
        fn tick(&mut self, activity: &Activity) {
            self.interrupt.store(activity.finished == 1, Relaxed);
        }
    }
    let project = Project::new("");
    let kinds = kinds();
    let text = "stages: {a: {sum: {below: 4}}, b: {sum: {below: 4, after: a, endless: true}}}";
    let study = study(&project, text, &kinds);
    let options = RunOptions::default();
    let mut observer = Impatient {
        interrupt: options.interrupt.clone(),
        ran: 0,
    };
    let finished = study.run(options, &mut observer).unwrap();
    assert!(finished.was_interrupted);
    assert!(finished.ensure_complete().unwrap_err().is::<Interrupted>());
    assert_eq!(observer.ran, 1);
    assert_eq!(numbers(&study.table("a").unwrap(), "total"), [6.0]);
    assert_contains(
        &study.table("b").unwrap_err().to_string(),
        &["no such results yet"],
    );
}

#[test]
fn a_partial_sweep_is_no_table() {
    let project = Project::new("");
    let kinds = kinds();
    let study = study(
        &project,
        "axes: {n: [1, 2]}\nstages: {s: {sum: {below: $n}}}",
        &kinds,
    );
    let targets = Targets {
        stages: Vec::new(),
        filters: vec![("n".into(), "2".into())],
    };
    study
        .run(
            RunOptions {
                targets,
                ..RunOptions::default()
            },
            &mut Quiet,
        )
        .unwrap();
    assert_contains(
        &study.table("s").unwrap_err().to_string(),
        &["lacks 1 instance"],
    );
    let sweep = study.sweep("s", &Query::default()).unwrap();
    assert_eq!(sweep.batches().count(), 1);
}

#[test]
fn remarks_stay_with_a_result_and_with_all_that_is_made_from_it() {
    let project = Project::new("");
    let kinds = kinds();
    let text = "axes: {n: [1, 2, 3]}
stages:
  logs: {sum: {below: 9, remark: rows were dropped, notice: a column is ignored}}
  other: {sum: {below: 8, remark: this feeds nothing}}
  s: {sum: {below: $n, after: logs, remark: few rows}}";
    let study = study(&project, text, &kinds);
    let texts = |remarks: Vec<_>| -> Vec<_> { remarks.iter().map(ToString::to_string).collect() };
    assert_eq!(
        texts(study.check(Venue::ThisMachine).unwrap()),
        ["logs: a column is ignored"]
    );
    run(&study);
    let cached = study.run(RunOptions::default(), &mut Quiet).unwrap();
    assert_eq!(
        texts(cached.remarks()),
        [
            "logs: rows were dropped",
            "other: this feeds nothing",
            "s: few rows"
        ]
    );
    assert_eq!(
        study.table("s").unwrap().schema().metadata()["remarks"],
        r#"["logs: rows were dropped","s: few rows"]"#
    );
    let query = Query {
        file: None,
        filters: vec![("n".into(), "2,3".into())],
    };
    assert_eq!(
        texts(study.sweep("s", &query).unwrap().remarks())[1],
        "s [n=2], s [n=3]: few rows"
    );
}

#[test]
fn a_job_that_cannot_fit_is_refused_unless_it_is_stored_or_for_a_cluster() {
    let project = Project::new("");
    let kinds = kinds();
    let with = |resources: &str| {
        let text = format!(
            "stages:\n  small: {{sum: {{below: 2}}}}\n  huge:\n    sum: {{below: 3, gigabytes: 1e6}}\n    {resources}"
        );
        study(&project, &text, &kinds)
    };
    let plain = with("");
    let refusal = plain.check(Venue::ThisMachine).unwrap_err();
    assert!(refusal.is::<manifest::Error>());
    assert_contains(
        &refusal.to_string(),
        &["huge: this needs about 1.07 PB", "sums:4:"],
    );
    assert!(plain.prepare(RunOptions::default()).is_err());
    assert_contains(
        &plain.check(Venue::Cluster).unwrap()[0].text,
        &["only on a cluster"],
    );
    let targets = Targets {
        stages: vec!["small".into()],
        filters: Vec::new(),
    };
    assert!(
        plain
            .prepare(RunOptions {
                targets,
                ..RunOptions::default()
            })
            .is_ok()
    );

    let for_a_cluster = with("resources: {partition: large}");
    assert_eq!(for_a_cluster.check(Venue::ThisMachine).unwrap().len(), 1);
    assert!(for_a_cluster.prepare(RunOptions::default()).is_err());

    assert_eq!(run(&with("resources: {memory: 1M}")), 2);
    assert_eq!(plain.check(Venue::ThisMachine).unwrap(), []);
    assert_eq!(run(&plain), 0);
}
