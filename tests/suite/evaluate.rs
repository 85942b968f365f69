//! `evaluate` and its stages, against closed forms.

use std::fmt::Write;

use serde_json::{Value, json};
use trustbell::random::Stream;

use crate::linear::{self, LENGTH};
use crate::support::{Project, assert_contains, stream};

const HEADER: &str = "episode,step,obs,action,reward,next_obs,terminal,truncated\n";

/// What one step gives: its action, reward and next observation, and whether it is terminal.
type Step = (f64, f64, f64, bool);

/// Episodes that start uniformly from 0 to 1.
fn logs(episodes: usize, limit: usize, step: impl Fn(f64, &mut Stream) -> Step) -> String {
    let mut stream = stream(0);
    let mut text = HEADER.to_owned();
    for episode in 0..episodes {
        let mut obs = stream.unit();
        for time in 0..limit {
            let (action, reward, next, terminal) = step(obs, &mut stream);
            let cut = !terminal && time + 1 == limit;
            writeln!(
                text,
                "{episode},{time},{obs},{action},{reward},{next},{terminal},{cut}"
            )
            .unwrap();
            if terminal {
                break;
            }
            obs = next;
        }
    }
    text
}

/// Each policy is a constant action.
fn evaluate(logs: &str, actions: &[(&str, f32)], options: &str) -> (Project, Value) {
    let project = Project::new("");
    project.write("logs.csv", logs);
    let mut files = String::new();
    for (name, action) in actions {
        linear::write_policy(&project, &format!("{name}.safetensors"), 0.0, *action);
        files += &format!(" {name}.safetensors");
    }
    let answer = project.json(&format!(
        "evaluate logs.csv{files} --effort quick {options}"
    ));
    (project, answer)
}

pub fn policy<'a>(answer: &'a Value, name: &str) -> &'a Value {
    let mut policies = answer["policies"].as_array().unwrap().iter();
    policies.find(|policy| policy["name"] == name).unwrap()
}

#[track_caller]
pub fn assert_holds(estimate: &Value, truth: f64, widest: f64) {
    let [low, high] = ["ci_low", "ci_high"].map(|end| estimate[end].as_f64().unwrap_or(f64::NAN));
    assert!(
        low <= truth && truth <= high && high - low < widest,
        "{truth}: {estimate}"
    );
}

#[test]
fn a_linear_system_gets_a_verdict_and_another_policy_costs_only_itself() {
    let actions = [("low", -0.5), ("high", 0.5), ("$mid", 0.0)];
    let (project, answer) = evaluate(&linear::logs(100, 0), &actions, "--gamma 1");
    let truth = |action: f64| linear::value(0.5, action, [0.0, action], 1.0, LENGTH);
    for (name, action) in actions {
        assert_holds(policy(&answer, name), truth(action.into()), 1.5);
        assert_eq!(policy(&answer, name)["support"], "good");
    }
    assert_holds(&answer["logged"], truth(0.0), 1.0);
    assert_eq!(answer["horizon"], LENGTH);
    assert_eq!(
        answer["better"],
        json!([["high", "$mid"], ["high", "low"], ["$mid", "low"]])
    );
    assert_eq!(policy(&answer, "high")["rank"], 1);
    assert!(policy(&answer, "high")["p_best"].as_f64().unwrap() > 0.99);
    let verdict = "high is the best policy. It earns more than the logs' own behaviour.";
    assert_eq!(answer["verdict"], verdict);
    assert_contains(
        &project.read(answer["report"].as_str().unwrap()),
        &[
            &format!(
                "</h1>\n<section id=\"values\">\n<p class=\"verdict\">{}",
                verdict.replace('\'', "&#39;")
            ),
            "a discount of 1, over 10 steps",
            "1. high",
            "2. $mid",
            "(the logs)",
            "decide 3 of 3 pairs",
        ],
    );
    assert_eq!(policy(&answer, "high")["actions"], "mode");

    // A twin cannot be told from its sibling, and only its own stages run.
    linear::write_policy(&project, "twin.safetensors", 0.0, 0.5001);
    let call = "evaluate logs.csv high.safetensors twin.safetensors --effort quick --gamma 1";
    let text = project.expect(0, call);
    assert_contains(
        &text,
        &[
            "cannot tell it from",
            "ran evidence [name=twin]",
            "over 10 steps",
        ],
    );
    assert!(
        !text.contains("ran models") && !text.contains("ran evidence [name=high]"),
        "{text}"
    );

    let edited = project.read("evaluate-logs.yaml") + "# mine\n";
    project.write("evaluate-logs.yaml", &edited);
    assert_contains(
        &project.expect(0, call),
        &["has been edited", "manifest: evaluate-logs-2.yaml"],
    );
    assert_eq!(project.read("evaluate-logs.yaml"), edited);
    assert_eq!(project.json("run evaluate-logs.yaml")["ran"], 0);
}

#[test]
fn the_logs_cannot_tell_what_they_never_tried() {
    // The system looks linear to these logs, whatever it does at larger actions.
    let timid = logs(100, 10, |obs, stream| {
        let action = stream.between(-0.05, 0.05);
        (action, obs, 0.8 * obs + 0.2 * action, false)
    });
    let (project, answer) = evaluate(&timid, &[("still", 0.0), ("bold", 1.0)], "");
    assert_contains(
        &project.read(answer["report"].as_str().unwrap()),
        &["<small>only a guess</small>", "at step 0", "action_0"],
    );
    assert_holds(
        policy(&answer, "still"),
        linear::value(0.5, 0.0, [0.0; 2], 0.99, 10) - 9.562,
        1.0,
    );
    assert_eq!(policy(&answer, "bold")["support"], "none");
    assert!(policy(&answer, "bold")["ci_low"].is_null());
    assert_eq!(answer["better"], json!([]));
    assert_contains(
        answer["verdict"].as_str().unwrap(),
        &["cover only still", "cannot tell the value of bold"],
    );
}

#[test]
fn actions_that_follow_from_the_state_show_nothing_of_other_actions() {
    for gain in [0.0, -0.5] {
        let rigid = logs(50, 10, |obs, _| {
            (gain * obs, obs, 0.8 * obs + 0.2 * gain * obs, false)
        });
        let (_, answer) = evaluate(&rigid, &[("other", -0.2)], "--actions continuous");
        assert_eq!(policy(&answer, "other")["support"], "none", "{gain}");
        assert_contains(
            answer["verdict"].as_str().unwrap(),
            &["The logs cannot tell"],
        );
    }
}

#[test]
fn noise_rare_rewards_and_chance_endings_are_learned_by_their_means() {
    // The next state is the action with the chance 0.2, and else 0. So its median is always 0.
    // A reward of 1 comes with the chance (1 + s) / 4, and the end with the chance 0.1.
    let random = logs(4000, 40, |obs, stream| {
        let action = stream.between(-1.0, 1.0);
        let reward = f64::from(stream.unit() < (1.0 + obs) / 4.0);
        let next = if stream.unit() < 0.2 { action } else { 0.0 };
        (action, reward, next, stream.unit() < 0.1)
    });
    let (_, answer) = evaluate(
        &random,
        &[("up", 0.8), ("down", -0.8)],
        "--gamma 0.9 --horizon infinite",
    );
    for (name, action) in [("up", 0.8), ("down", -0.8)] {
        let truth = 1.5 / 4.0 + 0.81 / (1.0 - 0.81) * (1.0 + 0.2 * action) / 4.0;
        assert_holds(policy(&answer, name), truth, 1.2);
        let error = policy(&answer, name)["value"].as_f64().unwrap() - truth;
        assert!(error.abs() < 0.1, "{name} is off by {error}");
    }
}

#[test]
fn a_threshold_ends_episodes_in_the_models_too() {
    // The state climbs by 0.1 + 0.05 a in each step, and the episode ends above 2.
    let climbing = logs(150, 100, |obs, stream| {
        let action = stream.between(-1.0, 1.0);
        let next = obs + 0.1 + 0.05 * action;
        (action, 1.0, next, next > 2.0)
    });
    let (_, answer) = evaluate(
        &climbing,
        &[("slow", -0.8), ("fast", 0.8)],
        "--gamma 1 --horizon 100",
    );
    for (name, speed) in [("slow", 0.06), ("fast", 0.14)] {
        // From 0.5 on average, and the last step counts whole.
        assert_holds(policy(&answer, name), 1.5 / speed + 0.5, 5.0);
    }
    assert_eq!(answer["better"], json!([["slow", "fast"]]));
}

#[test]
fn a_flag_answers_what_an_importer_asks() {
    let project = Project::new("");
    project.write("logs.csv", linear::logs(3, 0).replace("reward", "gain"));
    linear::write_policy(&project, "a.safetensors", 0.0, 0.0);
    let call = "evaluate logs.csv a.safetensors";
    assert_contains(&project.expect(2, call), &["columns", "--some-key VALUE"]);
    assert!(!project.path("evaluate-logs.yaml").exists());
    let mut command = project.command(call);
    let output = command
        .args(["--columns", "{reward: gain}"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &["at least 50 transitions"],
    );
    assert_contains(
        &project.expect(2, &format!("{call} a.safetensors")),
        &["two policies would be called"],
    );
}

#[test]
fn auto_finds_a_linear_systems_values_and_select_goes_by_it() {
    let project = Project::new(
        "axes: {steps: [10, 3000]}
stages:
  policy: {load_policy: {path: target.safetensors}}
  training: {load_dataset: {path: training.csv}}
  test: {load_dataset: {path: test.csv}}
  models: {dynamics: {dataset: training, effort: quick}}
  trusted: {train: {algorithm: auto, effort: quick, policy: policy, dataset: training, dynamics: models, gamma: 0.9}}
  trusted_scores: {score: {estimator: trusted, policy: policy, dataset: test}}
  q: {train: {algorithm: stable_fqe, policy: policy, dataset: training, gamma: 0.9, steps: $steps, hidden: [16], batch_size: 32, learning_rate: 0.01, tau: 0.1}}
  scores: {score: {estimator: q, policy: policy, dataset: test}}
  choice: {select: {scores: scores, over: steps}}
  page: {report: {tables: {ranks: {from: choice, value: rank, rows: steps}}}}",
    );
    project.write("training.csv", linear::logs(100, 0));
    project.write("test.csv", linear::logs(10, 1));
    linear::write_policy(&project, "target.safetensors", -0.5, 0.3);
    assert_contains(
        &project.expect(0, "run study.yaml"),
        &["no ranking is recommended", "algorithm: auto"],
    );
    assert!(
        !project
            .column("choice/ranking.parquet", "recommended")
            .contains(&1.0)
    );
    assert!(
        project
            .column("models/accuracy.parquet", "obs_error")
            .iter()
            .all(|&error| error < 0.01)
    );

    let test =
        trustbell::formats::transitions::read_logs(&project.viewed("test/transitions.parquet"))
            .unwrap();
    for (row, q) in project
        .column("trusted_scores/rows.parquet", "q")
        .into_iter()
        .enumerate()
    {
        let truth = linear::value(
            test.obs(row)[0].into(),
            test.action(row)[0].into(),
            [-0.5, 0.3],
            0.9,
            300,
        );
        assert!((q - truth).abs() < 0.1, "{q} is not {truth}");
    }

    project.edit("over: steps", "over: steps, reference: trusted_scores");
    assert_contains(
        &project.expect(0, "run study.yaml"),
        &["go by `reference_distance`"],
    );
    let column = |name| project.column("choice/ranking.parquet", name);
    let first = column("recommended")
        .iter()
        .position(|&flag| flag == 1.0)
        .unwrap();
    assert_eq!(column("steps")[first], 3000.0);
}

#[test]
fn merged_episodes_keep_their_rows_and_get_numbers_of_their_own() {
    let project = Project::new(
        "axes: {part: [a, b]}
stages:
  parts: {load_dataset: {path: \"${part}.csv\"}}
  all: {merge: {datasets: parts, over: part}}",
    );
    project.write("a.csv", linear::logs(2, 0));
    project.write("b.csv", linear::logs(3, 1));
    project.run("");
    let rewards = ["a", "b"]
        .map(|it| project.column(&format!("parts/part={it}/transitions.parquet"), "reward"));
    assert_eq!(
        project.column("all/transitions.parquet", "reward"),
        rewards.concat()
    );
    let episodes: Vec<_> = (0..5 * LENGTH).map(|row| (row / LENGTH) as f64).collect();
    assert_eq!(
        project.column("all/transitions.parquet", "episode"),
        episodes
    );
}
