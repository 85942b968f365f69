//! Killed and interrupted runs, and runs beside each other.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::support::{Project, STUDY, assert_contains, edited};

const TRAIN: &str = "stages:
  policy: {load_policy: {path: policy.safetensors}}
  data: {collect: {policy: policy, transitions: 300}}
  q: {train: {algorithm: fqe, policy: policy, dataset: data, steps: 6000, hidden: [64, 64], precision: mixed}}";

/// The buffer wraps around, and spans several segments of the checkpoint.
const TD3: &str = "stages:
  q: {td3: {env: HalfCheetah-v4, steps: 20000, random_steps: 500, buffer_size: 5000, hidden: [8], batch_size: 8, eval_every: 3000, eval_episodes: 1, keep: best}}";

fn start(project: &Project, options: &str) -> Child {
    project
        .command(&format!("run study.yaml {options}"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// Waits until `ready`, which must come before the run ends.
fn wait_for(run: &mut Child, ready: impl Fn() -> bool) {
    while !ready() {
        assert!(run.try_wait().unwrap().is_none(), "the run ended too soon");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn has_checkpoint(project: &Project, part: &str) -> bool {
    let folders = std::fs::read_dir(project.path("cache/v1/checkpoints"))
        .into_iter()
        .flatten();
    folders
        .flatten()
        .any(|folder| folder.path().join(part).exists())
}

fn kill_at(project: &Project, part: &str) {
    let mut run = start(project, "--checkpoint-every 0.01");
    wait_for(&mut run, || has_checkpoint(project, part));
    run.kill().unwrap();
    run.wait().unwrap();
}

fn was_resumed(project: &Project) -> bool {
    project
        .expect(0, "trace cache/views/study/q/log.parquet")
        .contains("resumed_at_step")
}

#[test]
fn a_killed_training_goes_on_to_the_bytes_of_an_unbroken_one() {
    for (manifest, parts) in [
        (TRAIN, &["fused-train"][..]),
        (TD3, &["fused-td3", "fused-replay-0", "fused-replay-2"]),
    ] {
        let (unbroken, broken) = (Project::new(manifest), Project::new(manifest));
        unbroken.run("");
        parts.iter().for_each(|part| kill_at(&broken, part));
        broken.expect(0, "verify");
        assert_contains(&broken.expect(0, "gc"), &["kept 1 checkpoint"]);
        assert_contains(
            &broken.expect(0, "status study.yaml"),
            &["goes on from its checkpoint"],
        );
        assert_eq!(broken.run(""), "q:1");
        assert!(was_resumed(&broken) && !was_resumed(&unbroken));
        assert_eq!(broken.view(), unbroken.view());
        assert!(
            broken.files("cache/v1/checkpoints").is_empty()
                && broken.files("cache/v1/staging").is_empty()
        );
    }
}

#[test]
fn damaged_checkpoints_and_those_of_other_parameters_are_not_used() {
    let project = Project::new(TRAIN);
    kill_at(&project, "fused-train");
    project.write("study.yaml", edited(TRAIN, "steps: 6000", "steps: 100"));
    project.run("");
    assert!(!was_resumed(&project));
    assert_contains(
        &project.expect(0, "gc --drop-checkpoints --dry-run"),
        &["and 1 checkpoint"],
    );

    let part = format!(
        "cache/v1/checkpoints/{}",
        project
            .files("cache/v1/checkpoints")
            .into_keys()
            .find(|it| it.ends_with("train"))
            .unwrap()
    );
    let mut bytes = std::fs::read(project.path(&part)).unwrap();
    bytes[5000] ^= 1;
    project.write(&part, bytes);
    project.write("study.yaml", TRAIN);
    project.run("");
    assert!(!was_resumed(&project));
}

#[test]
fn an_interrupt_saves_a_checkpoint_and_says_how_to_go_on() {
    let project = Project::new(&edited(TRAIN, "steps: 6000", "steps: 1e9"));
    let mut run = start(&project, "--checkpoint-every 0.01");
    wait_for(&mut run, || has_checkpoint(&project, "fused-train"));
    Command::new("sh")
        .args(["-c", "kill -INT $0", &run.id().to_string()])
        .status()
        .unwrap();
    let output = run.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &["run the same command to go on"],
    );
    assert!(has_checkpoint(&project, "fused-train"));
    assert_eq!(project.json("status study.yaml")["cached"], 2);
}

#[test]
fn two_runs_share_their_work_while_gc_runs_beside_them() {
    let study = edited(STUDY, "steps: 20", "steps: 5000");
    let (alone, shared) = (Project::new(&study), Project::new(&study));
    alone.run("");
    let mut runs = [start(&shared, "--json"), start(&shared, "--json")];
    while runs.iter_mut().any(|run| run.try_wait().unwrap().is_none()) {
        shared.expect(0, "gc");
    }
    let ran = runs.map(|run| {
        let output = run.wait_with_output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["ran"]
            .as_u64()
            .unwrap()
    });
    assert!((25..40).contains(&(ran[0] + ran[1])), "{ran:?}");
    assert_eq!(shared.view(), alone.view());
    shared.expect(0, "verify");
}
