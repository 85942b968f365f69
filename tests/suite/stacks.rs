//! Training in stacks, on the CPU, against lone runs on the fused engine.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::Value;
use trustbell::evaluation::statistics::{mean, standard_deviation};
use trustbell::formats::tensors::TensorFile;

use crate::support::{Project, assert_contains, edited};

const SWEEP: &str = "\
axes: {noise: [0, 0.3], algorithm: [brm, fqe, mc], rate: [0.001, 0.003], seed: [0, 1]}
exclude: [{algorithm: mc, noise: 0.3}]
stages:
  policy: {load_policy: {path: policy.safetensors}}
  data: {collect: {policy: policy, noise: $noise, transitions: 150}}
  q: {train: {algorithm: $algorithm, policy: policy, dataset: data, seed: $seed, learning_rate: $rate, steps: 30, hidden: [8, 6], batch_size: 16, snapshots: [1]}}
";

fn note(project: &Project, file: &str, name: &str) -> Value {
    project.json(&format!("trace cache/views/study/{file}"))["records"][0]["made"]["notes"][name]
        .clone()
}

#[test]
fn each_member_follows_its_lone_run() {
    follow_lone_runs(SWEEP, "fqe");
}

/// `algorithm` is one of the study's.
fn follow_lone_runs(study: &str, algorithm: &str) {
    let alone = Project::new(study);
    let stacked = Project::new(study);
    assert_eq!(alone.run(""), stacked.run("--engine candle --jobs 1"));
    let names = |project: &Project| project.files("cache/v1/records").len();
    assert_eq!(names(&alone), names(&stacked));
    assert_eq!(
        note(
            &stacked,
            &format!("q/noise=0.3/algorithm={algorithm}/rate=0.003/seed=1/estimator.safetensors"),
            "stacked"
        ),
        "8"
    );
    assert_eq!(stacked.run(""), "", "the engine is no part of a key");
    for file in alone.view().keys().filter(|file| file.starts_with("q/")) {
        if file.ends_with("log.parquet") {
            assert!(
                (alone.column(file, "loss")[0] / stacked.column(file, "loss")[0] - 1.0).abs()
                    < 1e-4,
                "{file}"
            );
            continue;
        }
        let [a, b] =
            [&alone, &stacked].map(|project| TensorFile::read(&project.viewed(file)).unwrap());
        assert_eq!(
            (&a.metadata, a.names().collect::<Vec<_>>()),
            (&b.metadata, b.names().collect())
        );
        // The snapshot is of the first update.
        let tolerance = if file.ends_with("snapshots.safetensors") {
            1e-6
        } else {
            1e-4
        };
        for name in a.names() {
            let differences = a
                .values::<f32>(name)
                .unwrap()
                .into_iter()
                .zip(b.values::<f32>(name).unwrap())
                .map(|(a, b)| (a - b).abs());
            assert!(
                differences.clone().all(|it| it < tolerance),
                "{name} of {file}: {}",
                differences.fold(0.0, f32::max)
            );
        }
    }
}

#[test]
fn every_algorithm_trains_in_a_stack() {
    let study = edited(
        SWEEP,
        "[brm, fqe, mc]",
        "[stable_fqe, ensemble, model_based]",
    );
    let study = edited(&study, "exclude: [{algorithm: mc, noise: 0.3}]\n", "");
    let study = edited(
        &study,
        "steps: 30,",
        "steps: 30, members: 2, model_hidden: [8], rollout_steps: 3,",
    );
    follow_lone_runs(&study, "ensemble");
}

#[test]
fn final_errors_agree_in_distribution() {
    let study = edited(
        SWEEP,
        "[0.001, 0.003], seed: [0, 1]",
        "[0.01], seed: {range: 8}",
    );
    let study = edited(&study, "steps: 30", "steps: 500")
        + "  scores: {score: {estimator: q, policy: policy, dataset: data}}";
    let (alone, stacked, part) = (
        Project::new(&study),
        Project::new(&study),
        "--where noise=0.3",
    );
    assert_eq!(
        alone.run(part),
        stacked.run(&format!("{part} --engine candle"))
    );
    for (algorithm, column) in [
        ("fqe", "bellman_mse"),
        ("fqe", "mean_q"),
        ("brm", "bellman_mse"),
        ("brm", "mean_q"),
    ] {
        let file = |seed| {
            format!("scores/noise=0.3/algorithm={algorithm}/rate=0.01/seed={seed}/scores.parquet")
        };
        let [a, b] = [&alone, &stacked].map(|it| {
            (0..8)
                .map(|seed| it.column(&file(seed), column)[1])
                .collect::<Vec<_>>()
        });
        assert!(
            (mean(&a) - mean(&b)).abs() < 0.5 * standard_deviation(&a).unwrap(),
            "{algorithm}: {a:?}, {b:?}"
        );
    }
}

#[test]
fn one_members_divergence_touches_no_other() {
    let (calm, wild) = (
        Project::new(SWEEP),
        Project::new(&edited(SWEEP, "0.003]", "1e30]")),
    );
    [&calm, &wild]
        .iter()
        .for_each(|project| drop(project.run("--engine candle --jobs 1")));
    let (calm, view) = (calm.view(), wild.view());
    let shared: Vec<_> = view
        .iter()
        .filter(|(file, _)| file.contains("rate=0.001"))
        .collect();
    assert!(shared.len() == 30 && shared.iter().all(|(file, digest)| calm[*file] == **digest));
    let log = view
        .keys()
        .find(|file| !file.contains("rate=0.001") && file.ends_with("log.parquet"))
        .unwrap();
    assert!(wild.column(log, "loss")[0].is_nan());
}

#[test]
fn members_go_on_from_their_own_checkpoints_in_a_new_group() {
    let study = edited(
        &edited(SWEEP, "steps: 30", "steps: 400"),
        "[0.001, 0.003]",
        "[0.001]",
    );
    let (whole, broken, options) = (
        Project::new(&study),
        Project::new(&study),
        "--engine candle --jobs 1 --where algorithm=fqe",
    );
    whole.run(options);
    let mut run = broken.command(&format!(
        "run study.yaml {options} --where seed=0 --checkpoint-every 0.001"
    ));
    let (mut run, started) = (
        run.stderr(Stdio::null())
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
        Instant::now(),
    );
    while broken
        .files("cache/v1/checkpoints")
        .keys()
        .filter(|file| file.ends_with("train"))
        .count()
        < 2
    {
        assert!(started.elapsed() < Duration::from_secs(60) && run.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(1));
    }
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!(broken.run(options), "q:4");
    assert_eq!(broken.view(), whole.view());
    let resumed = |seed| {
        note(
            &broken,
            &format!("q/noise=0/algorithm=fqe/rate=0.001/seed={seed}/estimator.safetensors"),
            "resumed_at_step",
        )
    };
    assert!(resumed(0).is_string() && resumed(1).is_null());
}

#[cfg(not(feature = "cuda"))]
#[test]
fn without_the_feature_the_message_says_so() {
    let project = Project::new(SWEEP);
    assert_contains(
        &project.expect(2, "run study.yaml --device cuda"),
        &["without the `cuda` feature"],
    );
    assert_contains(
        &project.expect(2, "run study.yaml --device cuda --engine fused"),
        &["only on the CPU"],
    );
}
