//! What each kind of stage writes.

use std::collections::HashSet;

use trustbell::evaluation::correlation::trimmed;
use trustbell::formats::tensors::TensorFile;

use crate::support::{Project, STUDY, assert_contains, edited};

const POLICY: &str = "stages:\n  policy: {load_policy: {path: policy.safetensors}}\n";

fn rewards(project: &Project, stage: &str) -> HashSet<u64> {
    project
        .column(&format!("{stage}/transitions.parquet"), "reward")
        .iter()
        .map(|reward| reward.to_bits())
        .collect()
}

#[test]
fn the_time_limit_is_a_truncation_and_never_a_terminal() {
    let project = Project::new(&format!(
        "{POLICY}  data: {{collect: {{policy: policy, transitions: 2100}}}}"
    ));
    project.write_policy("policy.safetensors", "HalfCheetah-v4", 0);
    project.run("");
    let column = |name| project.column("data/transitions.parquet", name);
    assert_eq!(
        column("step"),
        (0..2100)
            .map(|row| f64::from(row % 1000))
            .collect::<Vec<_>>()
    );
    assert_eq!(
        column("episode"),
        (0..2100)
            .map(|row| f64::from(row / 1000))
            .collect::<Vec<_>>()
    );
    assert_eq!(
        column("truncated"),
        (0..2100)
            .map(|row| f64::from([999, 1999, 2099].contains(&row)))
            .collect::<Vec<_>>()
    );
    assert!(!column("terminal").contains(&1.0));
}

#[test]
fn collects_that_differ_in_any_parameter_share_no_episode() {
    let variants = [
        "transitions: 300",
        "transitions: 301",
        "transitions: 300, seed: 1",
        "transitions: 300, keep: 299",
    ];
    let stages: String = (0..)
        .zip(variants)
        .map(|(index, it)| format!("  d{index}: {{collect: {{policy: policy, {it}}}}}\n"))
        .collect();
    let project = Project::new(&format!("{POLICY}{stages}"));
    project.run("");
    for other in ["d1", "d2", "d3"] {
        assert!(
            rewards(&project, "d0").is_disjoint(&rewards(&project, other)),
            "{other}"
        );
    }
    assert_eq!(rewards(&project, "d3").len(), 299);
}

#[test]
fn subsets_split_by_episode_and_scores_know_what_was_seen() {
    let project = Project::new(&format!(
        "{POLICY}  data: {{collect: {{policy: policy, noise: 0.5, transitions: 1000}}}}
  fresh: {{collect: {{policy: policy, noise: 0.5, transitions: 100}}}}
  most: {{subset: {{dataset: data, episodes: [0, 0.8], seed: 3}}}}
  rest: {{subset: {{dataset: data, episodes: [0.8, 1], seed: 3}}}}
  some: {{subset: {{dataset: most, keep: 50}}}}
  sets: {{concat: {{set: {{data: data, fresh: fresh, rest: rest, some: some}}}}}}
  q: {{train: {{algorithm: fqe, policy: policy, dataset: most, steps: 3, hidden: [4]}}}}
  scores: {{score: {{estimator: q, policy: policy, dataset: sets}}}}"
    ));
    project.run("");
    let [data, most, rest, some] =
        ["data", "most", "rest", "some"].map(|stage| rewards(&project, stage));
    assert!(most.is_disjoint(&rest) && &most | &rest == data);
    assert!(some.len() == 50 && some.is_subset(&most));
    let seen = |set| project.column(&format!("scores/set={set}/scores.parquet"), "seen")[0];
    assert_eq!(
        ["data", "fresh", "rest", "some"].map(seen),
        [most.len() as f64 / 1000.0, 0.0, 0.0, 1.0]
    );
    assert_eq!(
        project.column("scores/set=data/scores.parquet", "step"),
        [1.0, 2.0, 3.0]
    );
    assert!(project.column("scores/set=data/scores.parquet", "value_mae")[0].is_nan());
}

#[test]
fn a_snapshot_is_the_network_of_a_shorter_run() {
    let project = Project::new(&edited(STUDY, "snapshots: 2", "snapshots: [7]"));
    let scores = |name| project.column("scores/noise=0/algorithm=fqe/seed=1/scores.parquet", name);
    project.run("");
    assert_eq!(
        (scores("step"), scores("final")),
        (vec![7.0, 20.0], vec![0.0, 1.0])
    );
    let early = [scores("bellman_mse")[0], scores("fqe_loss")[0]];
    project.edit("steps: 20", "steps: 7");
    project.run("");
    assert_eq!([scores("bellman_mse"), scores("fqe_loss")].concat(), early);
}

#[test]
fn both_engines_train_nearly_the_same_network() {
    let project = Project::new(STUDY);
    let scores =
        |name| project.column("scores/noise=0.3/algorithm=brm/seed=1/scores.parquet", name)[1];
    project.run("");
    let fused = scores("bellman_mse");
    assert_eq!(project.run("--engine candle"), "");
    std::fs::remove_dir_all(project.path("cache/v1")).unwrap();
    project.run("--engine candle");
    assert!((scores("bellman_mse") / fused - 1.0).abs() < 1e-4);
    assert_contains(
        &project.expect(
            0,
            "trace cache/views/study/q/noise=0/algorithm=brm/seed=0/estimator.safetensors",
        ),
        &["f32, candle"],
    );
}

#[test]
fn td3_learns_and_keeps_its_best_policy() {
    let project = Project::new(
        "stages:
  policy: {td3: {env: Hopper-v4, steps: 6000, random_steps: 1000, hidden: [32, 32], batch_size: 64, learning_rate: 1e-3, eval_every: 1000, eval_episodes: 2, keep: best}}
  data: {collect: {policy: policy, transitions: 600}}",
    );
    project.run("");
    let (returns, kept) = (
        project.column("policy/log.parquet", "return_mean"),
        project.column("policy/log.parquet", "kept"),
    );
    let best = returns.iter().copied().fold(0.0, f64::max);
    assert_eq!(
        kept,
        returns
            .iter()
            .map(|&value| f64::from(value == best))
            .collect::<Vec<_>>()
    );
    // In Gymnasium random actions earn 14. The first evaluation is of the untrained actor.
    assert!(best > 10.0 * returns[0].max(14.0), "{returns:?}");
    let column = |name| project.column("data/transitions.parquet", name);
    let first_episode: f64 = column("reward")
        .iter()
        .zip(column("episode"))
        .filter(|(_, episode)| *episode == 0.0)
        .map(|(it, _)| it)
        .sum();
    assert!(
        (first_episode / best - 1.0).abs() < 0.2,
        "{first_episode} is not near {best}"
    );
    assert_eq!(
        TensorFile::read(&project.viewed("policy/policy.safetensors"))
            .unwrap()
            .metadata["env"],
        "Hopper-v4"
    );
}

#[test]
fn trimming_drops_the_floor_and_non_finite_values_first() {
    assert_eq!(
        trimmed(&[3.0, f64::NAN, 9.0, f64::NEG_INFINITY, 1.0, 2.0, 8.0], 0.3),
        [0, 2, 4, 5, 6]
    );
    assert_eq!(trimmed(&[3.0, 1.0, 2.0], 0.3), [0, 1, 2]);
    assert_eq!(trimmed(&[0.0; 100], 0.29).len(), 71);
}
