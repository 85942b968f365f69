//! Tabular tasks against closed forms.

use crate::support::{Project, assert_contains, edited};

/// At home the policy waits or goes with equal chances. So with a = 0.5 + 0.5 × 0.25 the chance of staying,
/// V(home) = (0.5 + γ × 0.375 × 8) / (1 − γ a), and V(away) = 8.
const STUDY: &str = "\
stages:
  task:
    task:
      start: home
      time_limit: 3
      mdp:
        home:
          wait: {reward: 1, next: home}
          go: {next: {home: 1/4, away: 3/4}}
        away:
          rest: {reward: 8}
  policy: {load_policy: {path: policy.csv, task: task, actions: sample}}
  data: {collect: {policy: policy, transitions: 2000}}
  truth: {oracle: {policy: policy, dataset: data, gamma: 0.9}}
  value: {returns: {policy: policy, gamma: 0.9, episodes: 500}}
";
const POLICY: &str = "state,action,probability\nhome,wait,0.5\nhome,go,0.5\naway,rest,1\n";
const TABLE: &str = "\
state,action,next_state,probability,reward,terminal,start
home,go,away,0.75,0,false,1
away,rest,,1,8,true,0
home,wait,home,1,1,false,1
home,go,home,0.25,0,false,1
";
const HOME: f32 = 1.0;
const GO: usize = 0;
const REST: usize = 1;
const WAIT: usize = 2;

fn project(study: &str) -> Project {
    let project = Project::new(study);
    project.write("policy.csv", POLICY);
    project
}

fn with_table(table: &str) -> Project {
    let start = STUDY.find("      start").unwrap();
    let end = STUDY.find("  policy:").unwrap();
    let task = "      path: mdp.csv\n      time_limit: 3\n";
    let project = project(&edited(STUDY, &STUDY[start..end], task));
    project.write("mdp.csv", table);
    project
}

fn value_at_home(gamma: f64) -> f64 {
    (0.5 + gamma * 3.0) / (1.0 - gamma * 0.625)
}

#[track_caller]
fn assert_true_values(project: &Project, gamma: f64, home: f64, away: f64) {
    let values = project.column("truth/values.parquet", "q_true");
    for (row, value) in project.transitions("data").iter().zip(values) {
        let expected = match row.action.iter().position(|&it| it == 1.0).unwrap() {
            GO => gamma * (0.25 * home + 0.75 * away),
            REST => 8.0,
            _ => 1.0 + gamma * home,
        };
        assert!((value - expected).abs() < 1e-12, "{value}, not {expected}");
    }
}

#[test]
fn true_values_are_exact_for_any_horizon_and_discount() {
    let project = project(STUDY);
    project.run("");
    assert_true_values(&project, 0.9, value_at_home(0.9), 8.0);
    project.edit("data, gamma: 0.9", "data, gamma: 1");
    assert_eq!(project.run(""), "truth:1");
    assert_true_values(&project, 1.0, value_at_home(1.0), 8.0);
    project.edit("gamma: 1}", "gamma: 1, horizon: 2}");
    project.run("");
    assert_true_values(&project, 1.0, 0.5, 8.0);
    project.edit("horizon: 2", "horizon: 1");
    project.run("");
    assert_true_values(&project, 1.0, 0.0, 0.0);
}

#[test]
fn returns_are_exact_and_the_episodes_agree() {
    let project = project(STUDY);
    project.run("");
    let over = |steps: usize, gamma: f64| {
        (1..steps).fold(0.5, |later, _| 0.5 + gamma * (3.0 + 0.625 * later))
    };
    let summary = |name| project.column("value/summary.parquet", name)[0];
    assert!((summary("return_mean") - over(3, 1.0)).abs() < 1e-12);
    assert!((summary("discounted_mean") - over(3, 0.9)).abs() < 1e-12);
    assert!((summary("length_mean") - 2.625).abs() < 1e-12);
    assert_eq!(summary("discounted_stderr"), 0.0);
    let unlimited = project.column("value/exact.parquet", "value").pop();
    assert!((unlimited.unwrap() - value_at_home(0.9)).abs() < 1e-12);

    let returns = project.column("value/returns.parquet", "return");
    let mean = returns.iter().sum::<f64>() / 500.0;
    assert!((mean - over(3, 1.0)).abs() < 4.0 * summary("return_std") / 500f64.sqrt());
}

#[test]
fn estimates_are_graded_against_the_exact_value() {
    let estimate = "  guess: {estimate: {policy: policy, dataset: data, returns: value, gamma: 0.9, horizon: 2}}\n";
    let project = project(&format!("{STUDY}{estimate}"));
    project.run("");
    let truths = project.column("guess/estimates.parquet", "true_value");
    assert!(!truths.is_empty());
    for truth in truths {
        assert!((truth - (0.5 + 0.9 * (3.0 + 0.625 * 0.5))).abs() < 1e-12);
    }
}

#[test]
fn a_decomposition_sets_apart_the_pairs_that_were_not_trained_on() {
    let stages = "  logs: {load_dataset: {path: logs.csv, task: task}}
  q: {train: {algorithm: brm, policy: policy, dataset: logs, gamma: 0.9, steps: 2, hidden: [4], batch_size: 4}}
  parts: {decompose: {estimator: q, policy: policy, dataset: first, training: logs, rollouts: 1000}}
  idler: {load_policy: {path: idler.csv, task: task}}
  first: {collect: {policy: idler, transitions: 1}}
";
    let project = project(&edited(&format!("{STUDY}{stages}"), "rest:", "wait:"));
    project.write("policy.csv", edited(POLICY, "rest", "wait"));
    project.write("idler.csv", "state,action\nhome,wait\n");
    let logs = "episode,state,action,reward,next_state,terminal\n\
        0,home,wait,1,home,0\n0,home,go,0,home,0\n0,home,wait,1,home,0\n";
    project.write("logs.csv", logs);
    project.run("");
    // The discounted steps in each state, after the first wait.
    let at_home = 0.9 / (1.0 - 0.9 * 0.625);
    let away = at_home * 0.9 * 0.375;
    let shares = project.column("parts/by_distance.parquet", "occupancy");
    assert!(
        (shares[4] - away / (1.0 + at_home + away)).abs() < 0.02,
        "{shares:?}"
    );
    assert!((shares[0] + shares[4] - 1.0).abs() < 1e-9, "{shares:?}");
}

#[test]
fn noise_is_uniform_among_the_actions_that_a_state_has() {
    let project = project(&edited(STUDY, "transitions:", "noise: 0.5, transitions:"));
    project.write("policy.csv", "state,action\nhome,go\naway,rest\n");
    project.run("");
    let mut at_home = Vec::new();
    for row in project.transitions("data") {
        let chances = [0.75, 1.0, 0.25];
        let action = row.action.iter().position(|&it| it == 1.0).unwrap();
        assert!((row.behavior_logp.unwrap().exp() - chances[action]).abs() < 1e-7);
        assert_eq!(row.obs == [HOME], action != REST);
        at_home.extend((action != REST).then_some(f64::from(action == WAIT)));
    }
    let waits = at_home.iter().sum::<f64>() / at_home.len() as f64;
    assert!((waits - 0.25).abs() < 0.04, "{waits}");
}

#[test]
fn a_table_is_the_same_task_as_the_manifest() {
    let written = project(STUDY);
    let read = with_table(TABLE);
    written.run("");
    read.run("");
    assert_eq!(written.view(), read.view());
}

#[test]
fn a_policy_without_an_action_where_it_can_arrive_is_an_error() {
    for (policy, message) in [
        ("home,go\n", "[away], and its table has no row"),
        (
            "home,go\naway,go\n",
            "the action `go` is taken in the state `away`",
        ),
    ] {
        for stage in ["data", "value"] {
            let project = project(&format!("targets: [{stage}]\n{STUDY}"));
            project.write("policy.csv", format!("state,action\n{policy}"));
            assert_contains(&project.expect(1, "run study.yaml"), &[message]);
        }
    }
}

#[test]
fn endless_rewards_have_no_value_without_a_discount() {
    let project = project(&edited(STUDY, "data, gamma: 0.9", "data, gamma: 1"));
    project.write("policy.csv", "state,action\nhome,wait\n");
    assert_contains(&project.expect(1, "run study.yaml"), &["for ever"]);
    project.edit("wait: {reward: 1,", "wait: {reward: 0,");
    project.run("");
    assert_eq!(project.column("truth/values.parquet", "q_true")[0], 0.0);
}

#[test]
fn imported_steps_must_be_possible() {
    let collect = "collect: {policy: policy, transitions: 2000}";
    let import = "load_dataset: {path: logs.csv, task: task}";
    let project = project(&edited(STUDY, collect, import));
    let logs = "episode,state,action,reward,next_state,terminal\n\
        0,home,wait,1,home,0\n0,home,go,0,away,0\n0,away,rest,8,away,1\n\
        1,home,go,0,home,0\n1,home,go,0,away,0\n1,away,rest,8,away,1\n";
    project.write("logs.csv", logs);
    project.run("");
    assert_true_values(&project, 0.9, value_at_home(0.9), 8.0);
    project.write(
        "logs.csv",
        edited(logs, "0,home,go,0,away", "0,home,wait,1,away"),
    );
    assert_contains(
        &project.expect(1, "run study.yaml"),
        &["never leads to `away`"],
    );
    project.write("logs.csv", edited(logs, "wait,1", "wait,2"));
    assert_contains(&project.expect(1, "run study.yaml"), &["its `reward` is 2"]);
}

#[test]
fn mistakes_in_an_mdp_are_named() {
    for (from, to, message) in [
        (
            "0.25",
            "0.2",
            "the action `go` in the state `home` add up to 0.95",
        ),
        ("0.25", "-0.25", "the chance -0.25"),
        (
            "go,away",
            "go,awy",
            "leads to the state `awy`, which has no actions",
        ),
        ("1,8,true", "1,,true", "the reward NaN"),
        (",reward,", ",gain,", "add `columns: {reward: NAME}`"),
        (",start", ",other", "where this task's episodes begin"),
        (
            "1,1,false,1",
            "1,1,false,0.5",
            "is 1 in one row and 0.5 in another",
        ),
    ] {
        let project = with_table(&edited(TABLE, from, to));
        assert_contains(&project.expect(2, "check study.yaml"), &[message]);
    }
    for (from, to, message) in [
        ("start: home", "start: hom", "there is no state `hom`"),
        (
            "rest: {reward: 8}",
            "rest: {next: abroad}",
            "there is no state `abroad`",
        ),
        (
            "time_limit: 3",
            "action_noise: 0.1",
            "means nothing for a tabular task",
        ),
        (
            "load_policy: {path: policy.csv, task: task, actions: sample}",
            "td3: {task: task}",
            "TD3 needs continuous actions",
        ),
    ] {
        let project = project(&edited(STUDY, from, to));
        assert_contains(&project.expect(2, "check study.yaml"), &[message]);
    }
}
