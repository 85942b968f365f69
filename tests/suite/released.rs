//! A store that commit 9aa05c9 wrote opens whole, and nobody trains again. `fixtures/released/record.py` made it.

use std::process::Command;

use trustbell::store::Store;

use crate::support::{Project, assert_contains, repository};

/// The others import or score, and may run again.
const COSTLY: [(&str, u64); 7] = [
    ("agent", 1),
    ("data", 1),
    ("noisy", 1),
    ("truth", 1),
    ("q", 6),
    ("q_of_logs", 1),
    ("mine", 1),
];
const RESULTS: usize = 22;

fn released() -> Project {
    let fixture = repository().join("tests/fixtures/released");
    let project = Project::new(&std::fs::read_to_string(fixture.join("study.yaml")).unwrap());
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(fixture.join("store.tar.gz"));
    assert!(
        tar.current_dir(project.path(""))
            .status()
            .unwrap()
            .success()
    );
    project
}

#[track_caller]
fn assert_nothing_costly_runs(project: &Project, manifest: &str) {
    let report = project.json(&format!("run {manifest}"));
    for (stage, instances) in COSTLY {
        assert_eq!(report["stages"][stage]["cached"], instances, "{stage}");
    }
}

#[test]
fn its_trainings_are_cached_and_gc_loses_none() {
    let project = released();
    let objects = project.files("cache/v1/objects");
    let view = project.view();
    assert_contains(
        &project.expect(0, "verify"),
        &[&format!("checked {RESULTS} results")],
    );
    assert_contains(&project.expect(0, "gc"), &["freed 0 B"]);
    assert_eq!(project.files("cache/v1/objects"), objects);

    assert_nothing_costly_runs(&project, "study.yaml");
    assert_contains(&project.expect(0, "gc"), &[": 0 results"]);
    project.expect(0, "verify");
    let view_now = project.view();
    for (file, digest) in &view {
        if COSTLY
            .iter()
            .any(|(stage, _)| file.starts_with(&format!("{stage}/")))
        {
            assert_eq!(view_now.get(file), Some(digest), "{file}");
        }
    }
    assert_eq!(project.run(""), "");
}

#[test]
fn its_results_outlive_a_new_manifest_at_their_path() {
    let project = released();
    std::fs::rename(project.path("study.yaml"), project.path("paper.yaml")).unwrap();
    project.write(
        "study.yaml",
        "stages:\n  policy: {load_policy: {path: policy.safetensors}}",
    );
    project.run("");
    assert_contains(&project.expect(0, "gc"), &[": 0 results"]);
    assert_nothing_costly_runs(&project, "paper.yaml");
}

#[test]
fn its_records_give_their_remarks() {
    let project = released();
    let store = Store::open(&project.path("cache")).unwrap();
    let records = store.records().unwrap();
    let logs = records.iter().find(|it| it.made.stage == "logs").unwrap();
    assert_eq!(logs.remarks.len(), 1);
    assert_contains(&logs.remarks[0], &["60 "]);
    assert_eq!(
        store.look_up(logs.key).unwrap().unwrap().remarks,
        logs.remarks
    );
}
