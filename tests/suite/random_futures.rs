//! Policies that sample or have discrete actions, in tasks that are simulated.

use std::f64::consts::TAU;

use trustbell::formats::table::Table;
use trustbell::formats::tensors::TensorFile;

use crate::support::{Project, assert_contains};

const STUDY: &str = "\
stages:
  policy: {load_policy: {path: policy.safetensors, actions: sample}}
  data: {collect: {policy: policy, noise: 0, transitions: 2000}}
  test: {collect: {policy: policy, transitions: 6}}
  truth: {oracle: {policy: policy, dataset: test, gamma: 1, horizon: 2, rollouts: 500}}
  value: {returns: {policy: policy, episodes: 10, horizon: 20}}
";

/// A policy whose outputs are the same everywhere.
fn constant_policy(env: &str, inputs: usize, outputs: &[f32], output: &str) -> TensorFile {
    let mut file = TensorFile::default();
    let zeros = vec![0f32; inputs * outputs.len()];
    file.put("layers.0.weight", &[outputs.len(), inputs], &zeros);
    file.put_list("layers.0.bias", outputs);
    file.set_field("env", env);
    file.set_field("activation", "relu");
    file.set_field("output", output);
    file
}

/// It pushes right three times in four.
fn cart_pole(study: &str) -> Project {
    let project = Project::new(study);
    let policy = constant_policy("CartPole-v1", 4, &[0.0, 3f32.ln()], "logits");
    project.write("policy.safetensors", policy.to_bytes());
    project
}

/// Its throttle has the mean 0.1 and the deviation 0.2.
fn mountain_car(study: &str) -> Project {
    let project = Project::new(study);
    let mut policy = constant_policy("MountainCarContinuous-v0", 2, &[0.1], "clip");
    policy.put_list("log_std", &[0.2f32.ln()]);
    project.write("policy.safetensors", policy.to_bytes());
    project
}

fn valued_actions(project: &Project, file: &str) -> String {
    let table = Table::open(&project.viewed(file)).unwrap();
    table.texts("valued_as").unwrap().remove(0)
}

#[track_caller]
fn assert_pushes_right(project: &Project, chance: f64) {
    project.run("");
    let mut pushes = 0.0;
    for row in project.transitions("data") {
        let own = if row.action == [0.0, 1.0] {
            chance
        } else {
            1.0 - chance
        };
        assert!((row.behavior_logp.unwrap().exp() - own).abs() < 1e-6);
        pushes += f64::from(row.action[1]);
    }
    assert!((pushes / 2000.0 - chance).abs() < 0.04, "{pushes}");
}

#[test]
fn noise_on_discrete_actions_is_epsilon_greedy_with_exact_chances() {
    let project = cart_pole(STUDY);
    assert_pushes_right(&project, 0.75);
    assert_eq!(valued_actions(&project, "value/summary.parquet"), "sample");
    project.edit("noise: 0", "noise: 0.4");
    assert_pushes_right(&project, 0.6 * 0.75 + 0.2);
    project.edit("actions: sample", "actions: mode");
    assert_pushes_right(&project, 0.6 + 0.2);
    assert_eq!(valued_actions(&project, "value/summary.parquet"), "mode");
    assert_eq!(valued_actions(&project, "truth/values.parquet"), "mode");
}

#[test]
fn noise_on_a_gaussian_policy_is_a_mixture_with_its_exact_density() {
    let project = mountain_car(STUDY);
    project.edit("noise: 0", "noise: 0.3");
    project.run("");
    let mut squares = 0.0;
    for row in project.transitions("data") {
        let action = f64::from(row.action[0]);
        let normal = (-((action - 0.1) / 0.2).powi(2) / 2.0).exp() / (0.2 * TAU.sqrt());
        let density = row.behavior_logp.unwrap().exp();
        assert!((density - 0.7 * normal - 0.3 / 2.0).abs() < 1e-5);
        squares += action * action / 2000.0;
    }
    assert!((squares - 0.7 * 0.05 - 0.3 / 3.0).abs() < 0.02, "{squares}");
}

/// A step costs 0.1 a². For a normal a, a² has the mean μ² + σ² and the variance 2σ⁴ + 4μ²σ².
#[test]
fn true_values_average_a_sampling_policy_and_say_how_sure_they_are() {
    let project = mountain_car(STUDY);
    project.run("");
    let values = project.column("truth/values.parquet", "q_true");
    let errors = project.column("truth/values.parquet", "q_true_stderr");
    let expected_error = 0.1 * (2.0 * 0.04 * 0.04 + 4.0 * 0.01 * 0.04f64).sqrt() / 500f64.sqrt();
    for ((row, value), error) in project.transitions("test").iter().zip(&values).zip(errors) {
        assert!((value - row.reward + 0.1 * 0.05).abs() < 4.0 * expected_error);
        assert!((error / expected_error - 1.0).abs() < 0.3, "{error}");
    }
    assert_eq!(valued_actions(&project, "truth/values.parquet"), "sample");

    project.edit("rollouts: 500", "rollouts: 500, seed: 1");
    assert_eq!(project.run(""), "truth:1");
    assert_ne!(project.column("truth/values.parquet", "q_true"), values);
}

#[test]
fn the_first_part_of_a_decomposition_is_the_bellman_error_of_a_sampling_policy() {
    let stages = "  q: {train: {algorithm: fqe, policy: policy, dataset: data, steps: 5, hidden: [8], batch_size: 8, gamma: 0.5}}
  parts: {decompose: {estimator: q, policy: policy, dataset: test, training: data, horizon: 5, rollouts: 1}}
  scores: {score: {estimator: q, policy: policy, dataset: test}}
";
    let project = cart_pole(&format!("{STUDY}{stages}"));
    project.run("");
    let column = |name| project.column("parts/by_row.parquet", name);
    let first_parts = column("first_part");
    let mean_square = first_parts.iter().map(|it| it * it).sum::<f64>() / 6.0;
    let scored = project.column("scores/scores.parquet", "bellman_mse").pop();
    assert!((mean_square - scored.unwrap()).abs() < 1e-5);
    for (row, value_error) in column("value_error").into_iter().enumerate() {
        let sum = column("summed_parts")[row] + column("remainder")[row];
        assert!((sum - value_error).abs() < 1e-9);
    }
}

#[test]
fn td3_takes_only_continuous_classic_tasks() {
    let project = Project::new(
        "stages:\n  policy: {td3: {env: Pendulum-v1, steps: 30, random_steps: 20, hidden: [4], batch_size: 4, eval_episodes: 1}}",
    );
    assert_eq!(project.run(""), "policy:1");
    project.edit("Pendulum-v1", "CartPole-v1");
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["TD3 needs continuous actions"],
    );
}
