//! `evaluate` on discrete actions, against closed forms.

use std::fmt::Write;

use serde_json::{Value, json};
use trustbell::random::Stream;

use crate::evaluate::{assert_holds, policy};
use crate::support::{Project, assert_contains, stream};

/// A patient is `mild` or `severe`. In a day they recover, which earns 1, or die, or become or stay
/// severe. These are the chances of the first two, by state and by treatment: `rest`, then `drug`.
const WARD: [[[f32; 2]; 2]; 2] = [[[0.5, 0.0], [0.3, 0.2]], [[0.1, 0.4], [0.4, 0.1]]];
const STATES: [&str; 2] = ["mild", "severe"];
const TREATMENTS: [&str; 2] = ["rest", "drug"];

/// The chance of recovery of a mild patient, who gets the drug with these chances in each state.
fn recovery(drug: [f64; 2]) -> f64 {
    let chance = |state: usize, outcome: usize| {
        let [rested, drugged] = WARD[state].map(|chances| f64::from(chances[outcome]));
        rested + drug[state] * (drugged - rested)
    };
    let when_severe = chance(1, 0) / (chance(1, 0) + chance(1, 1));
    chance(0, 0) + (1.0 - chance(0, 0) - chance(0, 1)) * when_severe
}

/// With `has_pulse`, a column of noise keeps any observation from coming twice. `always` is a policy.
fn ward_logs(patients: usize, drug: [f64; 2], has_pulse: bool, stream: &mut Stream) -> String {
    let mut text = "episode,step,condition,pulse,action,reward,terminal,always\n".to_owned();
    for patient in 0..patients {
        for day in 0.. {
            let state = usize::from(day > 0);
            let treatment = usize::from(stream.unit() < drug[state]);
            let outcome = stream.pick(&WARD[state][treatment]);
            let pulse = if has_pulse {
                70.0 + stream.normal()
            } else {
                70.0
            };
            let reward = u8::from(outcome == Some(0));
            let ends = outcome.is_some();
            let names = [STATES[state], TREATMENTS[treatment]];
            writeln!(
                text,
                "{patient},{day},{},{pulse},{},{reward},{ends},drug",
                names[0], names[1]
            )
            .unwrap();
            if ends {
                break;
            }
        }
    }
    text
}

fn write_table(project: &Project, name: &str, drug: [f64; 2]) {
    let mut text = "condition,action,probability\n".to_owned();
    for (state, chance) in STATES.iter().zip(drug) {
        writeln!(text, "{state},rest,{}\n{state},drug,{chance}", 1.0 - chance).unwrap();
    }
    project.write(&format!("{name}.csv"), text);
}

fn evaluate(project: &Project, arguments: &str, obs: &str) -> Value {
    let columns = format!("--columns {{\"obs\":{obs}}}");
    project.json(&format!(
        "evaluate logs.csv {arguments} {columns} --gamma 1 --horizon 60 --effort quick"
    ))
}

#[test]
fn a_clinical_table_is_solved_exactly() {
    let project = Project::new("");
    project.write(
        "logs.csv",
        ward_logs(4000, [0.5, 0.5], false, &mut stream(0)),
    );
    let policies = [
        ("wise", [0.0, 1.0]),
        ("coin", [0.5, 0.5]),
        ("contrary", [1.0, 0.0]),
    ];
    for (name, drug) in policies {
        write_table(&project, name, drug);
    }
    project.write("novel.csv", "condition,action\nmild,rest\nsevere,surgery\n");
    project.write(
        "radical.csv",
        "condition,action\nmild,surgery\nsevere,surgery\n",
    );
    let answer = evaluate(
        &project,
        "wise.csv coin.csv contrary.csv novel.csv radical.csv",
        "\"condition\"",
    );
    for (name, drug) in policies {
        assert_holds(policy(&answer, name), recovery(drug), 0.07);
        assert_eq!(policy(&answer, name)["support"], "good");
    }
    let better = answer["better"].as_array().unwrap();
    for pair in [["wise", "coin"], ["wise", "contrary"], ["coin", "contrary"]] {
        assert!(better.contains(&json!(pair)), "{answer}");
    }
    // Half of its patients get an operation that no log shows, which may cure all of them or none.
    let novel = policy(&answer, "novel");
    if novel["support"] != "none" {
        assert_holds(novel, 0.5, 0.6);
        assert_holds(novel, 1.0, 0.6);
    }
    assert_eq!(policy(&answer, "radical")["support"], "none");
    assert!(policy(&answer, "radical")["ci_low"].is_null());

    project.write("partial.csv", "condition,action\nmild,rest\n");
    let call = "evaluate logs.csv partial.csv --columns {\"obs\":\"condition\"}";
    assert_contains(&project.expect(1, call), &["condition = severe"]);
}

#[test]
fn intervals_from_counts_hold_the_truth_in_most_small_studies() {
    const STUDIES: usize = 100;
    let project = Project::new(&format!(
        "axes: {{study: {{range: {STUDIES}}}}}
stages:
  logs: {{load_dataset: {{path: \"${{study}}.csv\", columns: {{obs: condition}}}}}}
  policy: {{load_policy: {{path: wise.csv}}}}
  models: {{dynamics: {{dataset: logs}}}}
  evidence: {{evidence: {{policy: policy, dataset: logs, dynamics: models, gamma: 1, horizon: 60}}}}
  verdict: {{verdict: {{evidence: evidence, dataset: logs}}}}"
    ));
    write_table(&project, "wise", [0.0, 1.0]);
    for study in 0..STUDIES {
        let logs = ward_logs(150, [0.5, 0.3], false, &mut stream(study as u64));
        project.write(&format!("{study}.csv"), logs);
    }
    project.run("");
    let truth = recovery([0.0, 1.0]);
    let mut misses = 0;
    let mut squared_error = 0.0;
    let mut width = 0.0;
    for study in 0..STUDIES {
        let cell =
            |name| project.column(&format!("verdict/study={study}/policies.parquet"), name)[0];
        misses += usize::from(!(cell("ci_low")..=cell("ci_high")).contains(&truth));
        squared_error += (cell("value") - truth).powi(2) / STUDIES as f64;
        width += (cell("ci_high") - cell("ci_low")) / STUDIES as f64;
    }
    // At 95%, more than 10 misses in 100 happen once in a hundred tries.
    assert!(misses <= 10, "{misses}");
    assert!(width < 1.5 * 2.0 * 1.96 * squared_error.sqrt(), "{width}");
}

#[test]
fn models_draw_categories_and_doubt_a_treatment_where_it_was_never_tried() {
    let obs = "[\"condition\",\"pulse\"]";
    let project = Project::new("");
    project.write(
        "logs.csv",
        ward_logs(3000, [0.5, 0.5], true, &mut stream(0)),
    );
    let answer = evaluate(&project, "--column always", obs);
    assert_holds(policy(&answer, "always"), recovery([1.0, 1.0]), 0.3);
    let error = policy(&answer, "always")["value"].as_f64().unwrap() - recovery([1.0, 1.0]);
    assert!(error.abs() < 0.05, "{answer}");

    // The drug helps all who got it, and no row shows that it harms the mild.
    let project = Project::new("");
    project.write(
        "logs.csv",
        ward_logs(1500, [0.0, 0.5], true, &mut stream(0)),
    );
    let answer = evaluate(&project, "--column always", obs);
    assert_eq!(policy(&answer, "always")["support"], "none", "{answer}");
}

#[test]
fn a_study_that_ends_on_a_set_day_has_that_day_in_its_state() {
    // Only the last of three days pays, and only for `sell`. A state without the day would pay a third
    // of that each day, which at this discount is worth twice as much.
    let mut stream = stream(0);
    let mut logs = "episode,step,market,action,reward,terminal\n".to_owned();
    for episode in 0..300 {
        for day in 0..3 {
            let market = ["calm", "wild"][stream.below(2)];
            let action = ["hold", "sell"][stream.below(2)];
            let reward = u8::from(day == 2 && action == "sell");
            writeln!(
                logs,
                "{episode},{day},{market},{action},{reward},{}",
                day == 2
            )
            .unwrap();
        }
    }
    let project = Project::new("");
    project.write("logs.csv", logs);
    project.write("seller.csv", "market,action\ncalm,sell\nwild,sell\n");
    let answer =
        project.json("evaluate logs.csv seller.csv --columns {\"obs\":\"market\"} --gamma 0.5");
    assert_holds(policy(&answer, "seller"), 0.25, 0.05);
}

#[test]
fn auto_is_exact_and_networks_see_categories() {
    let project = Project::new(
        "axes: {algorithm: [auto, stable_fqe]}
stages:
  logs: {load_dataset: {path: logs.csv, columns: {obs: condition}}}
  policy: {load_policy: {path: mostly.csv}}
  q: {train: {algorithm: $algorithm, policy: policy, dataset: logs, gamma: 1, horizon: 30, steps: 3000, hidden: [16], learning_rate: 0.003, tau: 0.05}}
  values: {estimate: {estimator: q, policy: policy, dataset: logs}}
  scores: {score: {estimator: q, policy: policy, dataset: logs}}",
    );
    project.write(
        "logs.csv",
        ward_logs(4000, [0.5, 0.5], false, &mut stream(0)),
    );
    write_table(&project, "mostly", [0.2, 0.9]);
    project.run("");
    for algorithm in ["auto", "stable_fqe"] {
        let direct = project.column(
            &format!("values/algorithm={algorithm}/estimates.parquet"),
            "value",
        )[0];
        assert!(
            (direct - recovery([0.2, 0.9])).abs() < 0.05,
            "{algorithm}: {direct}"
        );
    }
    // The table solves the Bellman equation of these very rows.
    let residuals = project.column("scores/algorithm=auto/rows.parquet", "td_error");
    assert!((residuals.iter().sum::<f64>() / residuals.len() as f64).abs() < 1e-5);

    project.write(
        "mostly.csv",
        "condition,action\nmild,rest\nsevere,surgery\n",
    );
    assert_contains(
        &project.expect(1, "run study.yaml"),
        &["`surgery`", "never show"],
    );
}

#[test]
fn each_row_of_a_bandit_is_an_episode() {
    let mut logs = "obs,action,reward\n".to_owned();
    for row in 0..400 {
        let (segment, offer) = (row % 2, row / 2 % 2);
        writeln!(
            logs,
            "{segment},{},{}",
            ["mail", "call"][offer],
            segment * offer
        )
        .unwrap();
    }
    let project = Project::new("");
    project.write("logs.csv", logs);
    project.write("caller.csv", "obs,action\n0,call\n1,call\n");
    let call = "evaluate logs.csv caller.csv";
    assert_contains(
        &project.expect(2, call),
        &["`time_limit: 1` and `terminals: last_rows`"],
    );
    let answer = project.json(&format!("{call} --time-limit 1 --terminals last_rows"));
    assert_holds(policy(&answer, "caller"), 0.5, 0.12);
}

#[test]
fn the_horizon_is_the_time_limit_though_each_last_row_is_lost() {
    let mut stream = stream(0);
    let mut logs = "episode,obs,action,reward,terminal\n".to_owned();
    for row in 0..500 {
        writeln!(
            logs,
            "{},{},{},1,0",
            row / 5,
            stream.below(2),
            stream.below(2)
        )
        .unwrap();
    }
    let project = Project::new("");
    project.write("logs.csv", logs);
    project.write("rule.csv", "obs,action\n0,1\n1,0\n");
    let answer = project.json("evaluate logs.csv rule.csv --time-limit 5 --gamma 1");
    assert_holds(policy(&answer, "rule"), 5.0, 0.01);
}
