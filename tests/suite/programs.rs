//! The `command` stage, with shell scripts as the programs.

use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Project, STUDY, assert_contains};

fn project(command: &str, script: &str) -> Project {
    let project = Project::new(&format!("{STUDY}  mine:\n    command: {{{command}}}\n"));
    project.write("run.sh", script);
    project
}

const WRITES: &str = r#"run: [sh, run.sh, "{out}/a.txt"], files: [run.sh], outputs: {a.txt: file}"#;

#[test]
fn arguments_reach_the_program_as_they_are() {
    let run = r#"[./run.sh, "{out}/a.txt", "a b; $$(touch x) `y` *", $seed, "{{out}}", '{"k": 1}', "{params}"]"#;
    let project = project(
        &format!(
            "run: {run}, files: [run.sh], params: {{rate: 1e-3, widths: [8, 8]}}, environment: {{N: 5}}, outputs: {{a.txt: file}}"
        ),
        "#!/bin/sh\nprintf '%s|' \"$2\" \"$3\" \"$4\" \"$5\" \"$N\" > \"$1\"; tr -d ' \\n' < \"$6\" >> \"$1\"; echo said",
    );
    assert_eq!(project.run("mine"), "mine:2");
    let expected = r#"a b; $(touch x) `y` *|1|{out}|{"k": 1}|5|{"rate":0.001,"widths":[8,8]}"#;
    assert_eq!(
        project.read("cache/views/study/mine/seed=1/a.txt"),
        expected
    );
    assert_eq!(
        project.read("cache/views/study/mine/seed=1/log.txt"),
        "said\n"
    );
}

#[test]
fn an_edited_script_reruns_and_an_unlisted_one_is_never_seen() {
    let project = project(
        &WRITES.replace("[run.sh]", "[run.sh, lib]"),
        "cat lib/part > \"$1\"",
    );
    project.write("lib/part", "one");
    assert_eq!(
        (project.run("mine"), project.run("mine")),
        ("mine:1".into(), String::new())
    );
    project.write("lib/__pycache__/part.pyc", "ignored");
    assert_eq!(project.run("mine"), "");
    project.write("lib/part", "two");
    assert_contains(
        &project.expect(0, "status study.yaml mine"),
        &["files/lib/part: file changed"],
    );
    project.run("mine");
    assert_eq!(project.read("cache/views/study/mine/a.txt"), "two");
    project.edit("[run.sh, lib]", "[run.sh]");
    assert_contains(
        &project.expect(1, "run study.yaml mine"),
        &["lib/part", "only what `files` lists"],
    );
    project.write("other/run.sh", "echo other > \"$1\"");
    project.edit(
        "[sh, run.sh,",
        &format!("[env, {},", project.path("other/run.sh").display()),
    );
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["would go unnoticed"],
    );
    project.edit("[run.sh]", "[run.sh, other]");
    project.run("mine");
    assert_eq!(project.read("cache/views/study/mine/a.txt"), "other\n");
}

#[test]
fn a_script_that_is_edited_during_a_sweep_runs_as_it_was() {
    let project = project(&WRITES.replace("a.txt\"]", "a.txt\", $seed]"), "");
    project.write(
        "run.sh",
        format!(
            "echo old > \"$1\"; echo 'echo new > \"$1\"' > '{}'",
            project.path("run.sh").display()
        ),
    );
    assert_eq!(project.run("mine --jobs 1"), "mine:2");
    assert_eq!(
        [0, 1].map(|seed| project.read(&format!("cache/views/study/mine/seed={seed}/a.txt"))),
        ["old\n"; 2]
    );
}

#[test]
fn a_failed_or_killed_program_caches_nothing_and_leaves_its_log() {
    for (ending, message) in [
        ("exit 3", "exit status: 3"),
        ("kill -9 $$", "SIGKILL"),
        ("rm \"$1\"", "not in the folder"),
    ] {
        let project = project(
            WRITES,
            &format!("echo half > \"$1\"; echo first words; echo last words >&2; {ending}"),
        );
        let finished = project.call("run study.yaml mine --json");
        assert_eq!(finished.code, 1);
        assert_contains(&finished.stderr, &[message]);
        let report: serde_json::Value = serde_json::from_str(&finished.stdout).unwrap();
        assert_contains(
            &std::fs::read_to_string(project.path(report["failures"][0]["log"].as_str().unwrap()))
                .unwrap(),
            &["first words\nlast words"],
        );
        assert!(project.view().is_empty() && project.files("cache/v1/objects").is_empty());
    }
}

#[track_caller]
fn wait_until(is_so: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn has_ended(process: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |it| it.contains(") Z"))
}

#[test]
fn an_interrupt_or_a_kill_ends_the_program_and_all_that_it_started() {
    // The program, a child, a grandchild, one in a group of its own, and an orphan in a session of its own.
    let script = r#"
        sleeper='echo $$ >> "$IDS"; exec sleep 120'
        sh -c "$sleeper" &
        (sh -c "$sleeper" & wait) &
        timeout 120 sh -c "$sleeper" &
        (setsid sh -c "$sleeper" &)
        echo $$ >> "$IDS"
        wait"#;
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let project = project(&format!("{WRITES}, inherit: [IDS]"), script);
        project.write("ids", "");
        let mut run = project
            .command("run study.yaml mine")
            .env("IDS", project.path("ids"))
            .stderr(Stdio::null())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        wait_until(|| project.read("ids").lines().count() == 5);
        kill_process(Pid::from_child(&run), signal).unwrap();
        assert_eq!(run.wait().unwrap().code(), code);
        wait_until(|| project.read("ids").lines().all(has_ended));
    }
}

#[test]
fn what_a_program_leaves_running_ends_with_it() {
    let project = project(WRITES, r#"sleep 120 & echo $! > "$1""#);
    project.run("mine");
    wait_until(|| has_ended(project.read("cache/views/study/mine/a.txt").trim()));
}

/// Runs the stage with these variables, and returns all that it printed.
#[track_caller]
fn run_among(project: &Project, variables: &[(&str, &str)], code: i32) -> String {
    let mut command = project.command("run study.yaml mine");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "{said}");
    said
}

#[test]
fn a_program_inherits_no_variable_that_could_leave_its_result_stale() {
    let script =
        r#"echo "$PYTHONPATH,$RATE,$LC_ALL,$LANG,$CUDA_VISIBLE_DEVICES,$SITE_TOKEN" > "$1""#;
    let project = project(WRITES, script);
    let variables = [
        ("PYTHONPATH", "/somewhere"),
        ("RATE", "3"),
        ("LC_ALL", "de_DE.UTF-8"),
        ("LANG", "de_DE.UTF-8"),
        ("CUDA_VISIBLE_DEVICES", "1"),
        ("SITE_TOKEN", "swordfish"),
    ];
    let seen = || {
        run_among(&project, &variables, 0);
        project.read("cache/views/study/mine/a.txt")
    };
    assert_eq!(seen(), ",,,C.UTF-8,1,\n");
    project.edit(
        "files: [run.sh]",
        "files: [run.sh], environment: {RATE: 4}, inherit: [SITE_*, RATE]",
    );
    assert_eq!(seen(), ",4,,C.UTF-8,1,swordfish\n");
    assert_eq!(project.run("mine"), "");
    let trace = project.expect(0, "trace cache/views/study/mine/a.txt");
    assert!(!trace.contains("swordfish"), "{trace}");

    project.write("run.sh", "echo \"No module named 'mine'\"; exit 1");
    assert_contains(
        &run_among(&project, &variables, 1),
        &["does not inherit PYTHONPATH", "`files`"],
    );
    project.write("run.sh", "set -u; echo $BATCH");
    assert_contains(
        &run_among(&project, &[("BATCH", "8")], 1),
        &["`inherit: [BATCH]`"],
    );
    project.edit("[sh, run.sh,", "[run.sh,");
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["would go unnoticed", "`./run.sh`"],
    );
}

const SIDE_BY_SIDE: &str = "
  fit: {command: {run: [cp, \"{data}\", \"{out}/model\"], inputs: {data: data, policy: policy}, outputs: {model: file}}}
  both: {concat: {method: {ours: q, mine: mine}}}
  together: {score: {estimator: both, policy: policy, dataset: test, oracle: truth}}
";

#[test]
fn predictions_are_scored_beside_our_networks() {
    let command = r#"run: [sh, run.sh, "{out}/p.csv", "{model}"], files: [run.sh], inputs: {model: fit, data: test}, outputs: {p.csv: predictions}"#;
    let project = project(
        command,
        "test -f \"$2\" && (echo row,q,next_q; for row in 9 8 7 6 5 4 3 2 1 0; do echo $row,$row,0; done) > \"$1\"",
    );
    project.write("study.yaml", project.read("study.yaml") + SIDE_BY_SIDE);
    assert_contains(&project.run("together"), &["mine:2", "together:10"]);
    let scores = "together/noise=0.3/algorithm=__HIVE_DEFAULT_PARTITION__/seed=__HIVE_DEFAULT_PARTITION__/method=mine";
    let column = |file: &str, name| project.column(&format!("{scores}/{file}.parquet"), name);
    let rewards = project.column("test/noise=0.3/transitions.parquet", "reward");
    let expected = rewards
        .iter()
        .enumerate()
        .map(|(row, reward)| (row as f64 - reward).powi(2))
        .sum::<f64>()
        / 10.0;
    assert!((column("scores", "bellman_mse")[0] - expected).abs() < 1e-9);
    assert_eq!(
        (column("scores", "mean_q"), column("scores", "seen")),
        (vec![4.5], vec![0.0])
    );

    // What `fit` saw counts against the predictions that follow from it.
    project.edit("inputs: {data: data, policy", "inputs: {data: test, policy");
    project.run("together");
    assert_eq!(column("scores", "seen"), [1.0]);
    project.edit(
        "inputs: {data: test, policy: policy}",
        "inputs: {data: truth, policy: policy}",
    );
    project.run("together");
    assert_eq!(
        column("scores", "seen"),
        [1.0],
        "true values give the rows away too"
    );
    project.edit(
        "inputs: {data: truth, policy: policy}",
        "gamma: 0.9, inputs: {data: data, policy: policy}",
    );
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["but the estimator has 0.9"],
    );
    project.edit("gamma: 0.9, ", "");
    project.write("run.sh", "printf 'row,q,next_q\\n0,1,1\\n' > \"$1\"");
    assert_contains(
        &project.expect(1, "run study.yaml mine"),
        &["lacks the row 1 of 10"],
    );
    project.edit(
        "policy: policy, dataset: test, oracle: truth}}\n",
        "policy: policy, dataset: data}}\n",
    );
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["predictions for other rows"],
    );
}

#[test]
fn a_network_from_a_program_scores_as_it_did_before() {
    let command = r#"run: [cp, "{q}", "{out}/mine.safetensors"], inputs: {q: q}, outputs: {mine.safetensors: estimator}"#;
    let project = project(command, "");
    project.write("study.yaml", project.read("study.yaml") + "  again: {score: {estimator: mine, policy: policy, dataset: data}}\n  own: {score: {estimator: q, policy: policy, dataset: data}}");
    project.run("again own --where seed=0");
    let column = |stage: &str, name| {
        project
            .column(
                &format!("{stage}/noise=0/algorithm=fqe/seed=0/scores.parquet"),
                name,
            )
            .pop()
            .unwrap()
    };
    assert_eq!(
        ["bellman_mse", "fqe_loss", "step", "seen"].map(|it| column("again", it)),
        ["bellman_mse", "fqe_loss", "step", "seen"].map(|it| column("own", it))
    );
    project.edit("\"{q}\"", "\"{p}\"");
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["`{p}` is not among `inputs`"],
    );
    project.edit("inputs: {q: q}", "inputs: {q: q, p: policy}");
    assert_contains(
        &project.expect(1, "run study.yaml mine"),
        &["maps 11 inputs to 3 outputs"],
    );
}
