//! Experiments that would mislead are refused, and awkward results are reported honestly.

use crate::refusals::assert_refused;
use crate::support::{Project, STUDY, assert_contains, edited};

const SCORES: usize = 17;
const TRAIN: usize = 15;

#[test]
fn inputs_that_do_not_belong_together_are_refused() {
    let project = Project::new("");
    project.write_policy("rival.safetensors", "Hopper-v4", 1);
    project.write_policy("walker.safetensors", "Walker2d-v4", 0);
    project.write_policy("newer.safetensors", "Hopper-v5", 0);
    let study = format!(
        "{STUDY}  rival: {{load_policy: {{path: rival.safetensors}}}}
  walker: {{load_policy: {{path: walker.safetensors}}}}
  newer: {{load_policy: {{path: newer.safetensors}}}}
  rival_data: {{collect: {{policy: rival, transitions: 50}}}}\n"
    );
    let mc = edited(&study, "[brm, fqe]", "[mc]");
    let on_policy_mc = edited(&mc, "[0, 0.3]", "[0]");
    let cases: &[(&str, &str, &str, usize, &str)] = &[
        (
            &study,
            "policy: policy, dataset: data",
            "policy: walker, dataset: data",
            TRAIN,
            "is from Hopper-v4, but `policy` is for Walker2d-v4",
        ),
        (
            &study,
            "policy: policy, dataset: test, horizon",
            "policy: newer, dataset: test, horizon",
            13,
            "is for Hopper-v5",
        ),
        (
            &study,
            "dataset: test, oracle",
            "dataset: data, oracle",
            SCORES,
            "true values of other rows",
        ),
        (
            &study,
            "oracle: truth,",
            "oracle: {stage: truth, where: {noise: 0}},",
            SCORES,
            "true values of other rows",
        ),
        (
            &study,
            "policy: policy, dataset: data",
            "policy: rival, dataset: data",
            SCORES,
            "`estimator` was made for another policy",
        ),
        (
            &study,
            "policy: policy, dataset: test, horizon",
            "policy: rival, dataset: test, horizon",
            SCORES,
            "`oracle` was made for another policy",
        ),
        (
            &study,
            "horizon: 50",
            "gamma: 0.9",
            SCORES,
            "a discount of 0.9, but the estimator has 0.99",
        ),
        (
            &study,
            "{stage: truth, where: {noise: 0}}",
            "truth",
            SCORES,
            "`normalizer` may vary only with the policy",
        ),
        (
            &study,
            "oracle: truth,",
            "oracle: truth, fixed_target: {stage: q, where: {algorithm: fqe, noise: 0.3}},",
            SCORES,
            "`fixed_target` may vary only",
        ),
        (
            &study,
            "oracle: truth,",
            "oracle: truth, fixed_target: {stage: q, where: {algorithm: brm, noise: 0, seed: 0}},",
            SCORES,
            "no target network",
        ),
        (&study, "oracle: truth,", "", SCORES, "without `oracle`"),
        (
            &study,
            "horizon: 50",
            "noise: 0.5",
            SCORES,
            "noisy behaviour policy",
        ),
        (
            &study,
            ", normalizer: {stage: truth, where: {noise: 0}}",
            "",
            19,
            "add `normalizer`",
        ),
        (&mc, "", "", TRAIN, "off-policy"),
        (
            &on_policy_mc,
            "dataset: data",
            "dataset: rival_data",
            TRAIN,
            "off-policy",
        ),
        (
            &on_policy_mc,
            "dataset: data",
            "dataset: test",
            TRAIN,
            "needs whole episodes",
        ),
    ];
    for (study, from, to, line, part) in cases {
        assert_refused(&project, &edited(study, from, to), *line, &[part]);
    }
}

#[test]
fn a_normalizer_may_vary_with_the_policy_and_a_new_axis_makes_new_groups() {
    let study = edited(
        &edited(STUDY, "axes:", "axes:\n  task: [Hopper-v4, Walker2d-v4]"),
        "policy.safetensors",
        "\"${task}.safetensors\"",
    );
    let project = Project::new(&study);
    for task in ["Hopper-v4", "Walker2d-v4"] {
        project.write_policy(&format!("{task}.safetensors"), task, 0);
    }
    assert_contains(&project.run(""), &["scores:16 table:4"]);
    assert_contains(
        &project.expect(1, "export study.yaml test -o test.parquet"),
        &["different widths"],
    );
}

#[test]
fn divergence_is_a_result_that_every_table_counts() {
    let rates = "seed: [{name: 0, rate: 1e-3}, {name: 1, rate: 2e-3}, {name: 2, rate: 3e-3}, {name: 3, rate: 1e3}, {name: 4, rate: 1e30}]";
    let study = edited(
        &edited(STUDY, "seed: [0, 1]", rates),
        "learning_rate: 0.001",
        "learning_rate: $seed.rate",
    );
    let study = edited(
        &edited(&study, "[brm, fqe]", "[fqe]"),
        "hidden: [8], batch_size: 8",
        "hidden: [64, 64], batch_size: 64, precision: $precision",
    );
    let trimmed = "  trimmed:\n    correlate: {scores: scores, over: [algorithm, seed], x: bellman_mse, y: value_mae, trim: {highest: bellman_mse, fraction: 0.3}}\n";
    let project =
        Project::new(&(edited(&study, "axes:", "axes:\n  precision: [f32, mixed]") + trimmed));
    assert_contains(&project.expect(0, "run study.yaml"), &["null", "true"]);
    for at in ["precision=f32/noise=0", "precision=mixed/noise=0"] {
        let last = |seed, name| {
            *project
                .column(
                    &format!("scores/{at}/algorithm=fqe/seed={seed}/scores.parquet"),
                    name,
                )
                .last()
                .unwrap()
        };
        assert_eq!(
            [0, 3, 4].map(|seed| last(seed, "diverged")),
            [0.0, 1.0, 1.0]
        );
        assert!(last(3, "bellman_mse") > 1e8 && last(4, "bellman_mse").is_nan());
        let row = |stage: &str, name| {
            project.column(&format!("{stage}/{at}/correlations.parquet"), name)[0]
        };
        assert_eq!(
            ["n", "dropped", "diverged"].map(|name| row("table", name)),
            [5.0, 0.0, 2.0]
        );
        assert!(row("table", "pearson").is_nan() && row("table", "spearman").is_nan());
        assert_eq!(
            ["n", "dropped", "diverged"].map(|name| row("trimmed", name)),
            [4.0, 1.0, 2.0]
        );
        assert!(row("trimmed", "pearson") > 0.99);
    }
    project.expect(0, "export study.yaml scores -o scores.csv");
    assert!(!project.read("scores.csv").to_lowercase().contains("nan"));
}

#[test]
fn a_group_of_one_and_a_constant_column_have_no_correlation() {
    let project = Project::new(&edited(
        STUDY,
        "x: bellman_mse",
        "x: [mean_q_true, bellman_mse]",
    ));
    project.run("");
    project.expect(0, "export study.yaml table -o table.csv");
    assert_contains(
        &project.read("table.csv"),
        &["0.3,mean_q_true,value_mae_norm,4,0,0,,,,,0,1,,,\"scores"],
    );
    assert!(project.column("table/noise=0.3/correlations.parquet", "pearson")[1].is_finite());

    let alone = "study.yaml table --set seed=0 --set algorithm=fqe";
    project.expect(0, &format!("run {alone}"));
    project.expect(0, &format!("export {alone} -o table.csv"));
    assert_contains(
        &project.read("table.csv"),
        &["0.3,bellman_mse,value_mae_norm,1,0,0,,,,,0,1,,,\"scores"],
    );
}

#[test]
fn a_network_counts_once_however_many_labels_it_has() {
    let study = edited(
        &edited(STUDY, "axes:", "axes:\n  tau: [0.1, 0.2, 0.3]"),
        "steps: 20",
        "steps: 20, tau: $tau",
    );
    let project = Project::new(&edited(
        &study,
        "over: [algorithm, seed]",
        "over: [tau, seed]",
    ));
    project.run("");
    let counts = |algorithm| {
        ["n", "duplicates"].map(|it| {
            project.column(
                &format!("table/noise=0/algorithm={algorithm}/correlations.parquet"),
                it,
            )[0]
        })
    };
    assert_eq!([counts("brm"), counts("fqe")], [[2.0, 4.0], [6.0, 0.0]]);
}

#[test]
fn scores_on_different_scales_are_not_pooled() {
    let more = "  other:
    score: {estimator: q, policy: policy, dataset: test, oracle: truth, normalizer: {stage: truth, where: {noise: 0.3}}}
  both: {concat: {scale: {a: scores, b: other}}}\n";
    let study = edited(
        STUDY,
        "scores: scores, over: [",
        "scores: both, over: [scale, ",
    ) + more;
    assert_refused(
        &Project::new(""),
        &study,
        19,
        &["different `normalizer` inputs"],
    );
}

#[test]
fn a_table_in_which_everything_diverged_keeps_its_columns() {
    let printed = Project::new(&edited(
        STUDY,
        "learning_rate: 0.001",
        "learning_rate: 1e30",
    ))
    .expect(0, "run study.yaml");
    assert_contains(
        &printed,
        &["seed  bellman_mse  mean_q", "pearson  spearman"],
    );
}
