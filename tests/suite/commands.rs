//! `run`'s selections, `status`, `graph`, `show`, `export`, `trace` and `gc`.

use std::fs;

use arrow::datatypes::DataType;
use serde_json::json;
use trustbell::formats::table::Table;

use crate::cache::{EVERYTHING, finished};
use crate::support::{Project, STUDY, assert_contains, counts, edited};

#[test]
fn a_selection_pulls_in_what_it_needs_and_skips_incomplete_groups() {
    let project = Project::new(STUDY);
    assert_eq!(project.run("truth"), "policy:1 test:2 truth:2");
    assert_eq!(
        project.run("--where noise=3e-1 --where seed=1"),
        "data:1 q:2 scores:2"
    );
    assert_contains(
        &project.expect(0, "show study.yaml scores"),
        &["lacks 6 instances"],
    );
    assert_contains(
        &project.expect(1, "export study.yaml scores -o part.csv"),
        &["lacks 6 instances"],
    );
    project.expect(
        0,
        "export study.yaml scores -o part.csv --where noise=0.3 --where seed=1",
    );
    assert_eq!(project.run("--where noise=0.3"), "q:2 scores:2 table:1");
    assert_eq!(project.run(""), "data:1 q:4 scores:4 table:1");
}

#[test]
fn force_compares_and_keeps_the_original() {
    let project = finished();
    let original = project.view();
    let report = project.json("run study.yaml --force");
    assert_eq!(
        (counts(&report, "ran"), &report["differences"]),
        (EVERYTHING.into(), &json!([]))
    );

    // The other engine rounds differently.
    let report = project.json("run study.yaml q --where seed=0 --force --engine candle");
    assert_eq!(counts(&report, "ran"), "q:4");
    assert_eq!(report["differences"].as_array().unwrap().len(), 4);
    assert_eq!(
        report["differences"][0]["files"][0],
        "estimator.safetensors"
    );
    assert_eq!((project.run(""), project.view()), (String::new(), original));
}

#[test]
fn status_says_what_will_run_what_may_run_and_why() {
    let project = Project::new(STUDY);
    assert_eq!(
        counts(&project.json("status study.yaml"), "will_run"),
        EVERYTHING
    );
    project.run("");
    assert_contains(
        &project.expect(0, "status study.yaml"),
        &["Everything is cached"],
    );
    let before = project.files("cache");

    project.edit("learning_rate: 0.001", "learning_rate: 3e-4");
    let status = project.json("status study.yaml");
    assert_eq!(
        [counts(&status, "will_run"), counts(&status, "may_run")],
        ["q:8", "scores:8 table:2"]
    );
    assert_eq!(
        status["stages"]["q"]["reasons"],
        json!({"learning_rate: 1e-3 → 3e-4": 8})
    );
    assert_eq!(
        status["stages"]["scores"]["reasons"],
        json!({"waits for q": 8})
    );
    assert!(status["seconds"].as_f64().unwrap() > 0.0);
    assert!(!project.expect(0, "status study.yaml").contains('?'));
    project.write("renamed.yaml", project.read("study.yaml"));
    assert_eq!(
        project.json("status renamed.yaml")["stages"],
        status["stages"]
    );
    project.edit("steps: 20", "steps: 1e6");
    assert!(project.expect(0, "status study.yaml").contains('?'));

    project.write(
        "study.yaml",
        edited(STUDY, "seed: [0, 1]", "seed: [0, 1, 2]"),
    );
    let status = project.json("status study.yaml");
    assert_eq!(counts(&status, "will_run"), "q:4 scores:4 table:2");
    assert_eq!(status["stages"]["q"]["reasons"], json!({"new": 4}));
    assert_eq!(
        status["stages"]["table"]["reasons"],
        json!({"scores: 4 → 6 members": 2})
    );

    project.write("study.yaml", STUDY);
    assert_eq!(
        project.json("status study.yaml data --set noise=0,0.2")["stages"]["data"]["reasons"],
        json!({"noise: 0.3 → 0.2": 1})
    );
    project.write_policy("policy.safetensors", "Hopper-v4", 1);
    let status = project.json("status study.yaml");
    assert_eq!(
        (
            counts(&status, "will_run"),
            &status["stages"]["policy"]["reasons"]
        ),
        ("policy:1".into(), &json!({"path: file changed": 1}))
    );
    assert_eq!(project.files("cache"), before);
}

#[test]
fn check_and_graph_describe_the_stages() {
    let project = Project::new(STUDY);
    assert_contains(
        &project.expect(0, "check study.yaml"),
        &["noise (from dataset), algorithm, seed", "25 instances"],
    );
    assert_contains(
        &project.expect(0, "graph study.yaml"),
        &["q (train × 8)\n  policy ← policy\n  dataset ← data\n"],
    );
    assert_contains(
        &project.expect(0, "graph study.yaml --format dot"),
        &["digraph", "\"data\" -> \"q\" [label=\"dataset\"]"],
    );
    assert_contains(
        &project.expect(0, "graph study.yaml --format mermaid"),
        &["flowchart", "s1 -->|dataset| s4"],
    );
}

#[test]
fn run_prints_results_on_stdout_and_progress_on_stderr() {
    let finished = Project::new(STUDY).call("run study.yaml");
    assert_contains(
        &finished.stdout,
        &[
            "scores\nnoise  algorithm  seed  bellman_mse",
            "pearson",
            "25 ran, 0 cached",
            "results: cache/views/study",
        ],
    );
    assert_contains(
        &finished.stderr,
        &["ran q [noise=0.3, algorithm=fqe, seed=1] in "],
    );
    assert!(!finished.stderr.contains(['\r', '\x1b']));
}

#[test]
fn export_gives_one_table_with_typed_axes() {
    let project = finished();
    project.expect(0, "export study.yaml scores --file rows -o rows.parquet");
    let table = Table::open(&project.path("rows.parquet")).unwrap();
    let types: Vec<_> = table
        .schema()
        .fields()
        .iter()
        .take(4)
        .map(|field| (field.name().clone(), field.data_type().clone()))
        .collect();
    let expected = [
        ("noise", DataType::Float64),
        ("algorithm", DataType::Utf8),
        ("seed", DataType::Int64),
        ("row", DataType::Int64),
    ];
    assert_eq!(types, expected.map(|(name, kind)| (name.to_owned(), kind)));
    assert_eq!(
        table.numbers("q").unwrap()[70..],
        project.column("scores/noise=0.3/algorithm=fqe/seed=1/rows.parquet", "q")
    );
    assert_eq!(
        project
            .call("show study.yaml scores")
            .stdout
            .lines()
            .count(),
        17
    );
    assert_eq!(
        project
            .call("show study.yaml scores --brief")
            .stdout
            .lines()
            .count(),
        9
    );
    assert_contains(
        &project.expect(0, "show study.yaml data --limit 3"),
        &["[11 values]", "only the first 3 rows"],
    );
}

#[test]
fn trace_leads_from_a_copied_artifact_to_all_that_made_it() {
    let project = finished();
    fs::copy(
        project.viewed("scores/noise=0.3/algorithm=fqe/seed=1/scores.parquet"),
        project.path("copy.parquet"),
    )
    .unwrap();
    let parts = [
        "estimator ← q [algorithm=fqe, noise=0.3, seed=1]",
        "learning_rate: 1e-3",
        "MuJoCo 3.17.0",
        "path: policy.safetensors",
        "made in",
    ];
    assert_contains(&project.expect(0, "trace copy.parquet"), &parts);
    assert_eq!(
        project.json("trace copy.parquet")["records"][0]["description"]["kind"],
        "score"
    );
    assert_contains(&project.expect(1, "trace study.yaml"), &["no result"]);

    project.edit("snapshots: 2", "snapshots: 1");
    project.run("");
    let trace = project.expect(
        0,
        "trace cache/views/study/q/noise=0/algorithm=brm/seed=1/snapshots.safetensors",
    );
    assert!(
        trace.starts_with("q [algorithm=brm, noise=0, seed=1]")
            && trace.contains("7 other instances"),
        "{trace}"
    );
}

#[test]
fn gc_keeps_the_last_complete_run_and_all_since() {
    let project = finished();
    project.edit("steps: 20", "steps: 30");
    project.run("q");
    assert_contains(&project.expect(0, "gc"), &["freed 0 B: 0 results"]);
    project.run("");
    let before = project.files("cache");
    assert_contains(
        &project.expect(0, "gc --dry-run"),
        &["would free", "18 results", "8 of q, made by study.yaml"],
    );
    assert_eq!(project.files("cache"), before);

    let strangers = [
        "cache/notes.txt",
        "cache/v1/objects/ab/notes",
        "cache/v1/staging/mine/file",
        "cache/views/study/plot.png",
    ];
    strangers
        .iter()
        .for_each(|name| project.write(name, "mine"));
    let view = project.view();
    project.write("study.yaml", "broken: [");
    assert_contains(&project.expect(0, "gc"), &["freed", "18 results"]);
    assert!(strangers.iter().all(|name| project.path(name).exists()));
    assert_eq!(project.view(), view);
    project.expect(0, "verify");

    fs::remove_file(project.path("study.yaml")).unwrap();
    assert_contains(&project.expect(0, "gc"), &["not found", "0 results"]);
    project.write("moved.yaml", edited(STUDY, "steps: 20", "steps: 30"));
    assert_eq!(project.json("run moved.yaml")["ran"], 0);
    project.write("study.yaml", STUDY);
    assert_eq!(project.run(""), "q:8 scores:8 table:2");
}

/// It shares half of the results of [`STUDY`].
fn variant() -> String {
    edited(STUDY, "noise: [0, 0.3]", "noise: [0, 0.5]")
}

#[test]
fn gc_keeps_the_results_of_a_manifest_whose_path_another_has_taken() {
    let annotated = format!(
        "# As it was submitted.\n{STUDY}  more: {{returns: {{policy: policy, episodes: 1}}}}\n"
    );
    let moved = edited(STUDY, "path: policy", "path: ../../policy");
    let rewritten = edited(&moved, "steps: 20,", "steps: 20, gamma: 0.99,");
    for (name, text) in [
        ("paper1.yaml", STUDY),
        ("paper1.yml", &annotated),
        ("old/2/paper1.yaml", &rewritten),
    ] {
        let project = finished();
        fs::remove_file(project.path("study.yaml")).unwrap();
        project.write(name, text);
        project.write("study.yaml", variant());
        project.run("");
        let before = project.files("cache");
        assert_contains(&project.expect(0, "gc --dry-run"), &["0 results", name]);
        assert_eq!(project.files("cache"), before);
        assert_contains(&project.expect(0, "gc"), &["0 results", name]);
        assert_contains(&project.expect(0, "gc"), &["0 results", name]);
        assert_eq!(
            project.json(&format!("run {name} table"))["ran"],
            0,
            "{name}"
        );
    }
}

#[test]
fn inherited_results_go_with_their_new_manifests_edits() {
    let project = finished();
    project.write("paper1.yaml", STUDY);
    project.write("study.yaml", variant());
    project.run("");
    assert_contains(&project.expect(0, "gc"), &["0 results"]);
    project.write(
        "paper1.yaml",
        edited(STUDY, "noise: [0, 0.3]", "noise: [0]"),
    );
    project.expect(0, "run paper1.yaml");
    assert_contains(&project.expect(0, "gc"), &["12 results"]);

    // A variant that has never been run does not hold up the results of later edits.
    project.write("draft.yaml", STUDY);
    project.edit("0.5]", "0.6]");
    project.run("");
    assert_contains(&project.expect(0, "gc"), &["12 results"]);
}

#[test]
fn gc_keeps_the_results_of_a_replaced_manifest_until_they_are_dropped() {
    let project = finished();
    project.write(
        "study.yaml",
        "stages:\n  policy: {load_policy: {path: policy.safetensors}}",
    );
    project.run("");
    let said = project.expect(0, "gc");
    assert_contains(&said, &["0 results", "until you --drop it"]);
    let (_, rest) = said.split_once("as the study ").unwrap();
    let (name, _) = rest.split_once(':').unwrap();
    assert_contains(
        &project.expect(0, &format!("gc --drop {name}")),
        &["24 results"],
    );
    assert_eq!(project.run(""), "");
}

#[test]
fn gc_keeps_trials_and_studies_until_they_are_dropped() {
    let project = finished();
    project.run("--set seed=5");
    project.run("");
    assert_contains(&project.expect(0, "gc"), &["--set seed=5", "0 results"]);
    assert_contains(
        &project.expect(0, "gc --drop-trials --dry-run"),
        &["10 results"],
    );
    assert_contains(&project.expect(0, "gc --drop-trials"), &["10 results"]);
    assert_eq!(project.files("cache/views").len(), project.view().len());
    assert_eq!(project.run(""), "");

    let listing = project.expect(0, "gc");
    let name = listing
        .split_whitespace()
        .find(|word| word.starts_with("study-"))
        .unwrap();
    assert_contains(
        &project.expect(0, &format!("gc --drop {name}")),
        &["25 results"],
    );
    assert_eq!(
        project.files("cache").into_keys().collect::<Vec<_>>(),
        ["trustbell-store"]
    );
}

#[test]
fn init_writes_a_valid_study_and_overwrites_nothing() {
    let project = Project::new("mine");
    assert_contains(&project.expect(2, "init"), &["study.yaml exists already"]);
    assert_eq!(project.read("study.yaml"), "mine");
    assert_contains(
        &project.expect(0, "init new/place"),
        &["trustbell run new/place/study.yaml"],
    );
    project.expect(0, "check new/place/study.yaml");
    project.expect(0, "init new/place/second.yaml --study paper");
    assert_contains(
        &project.expect(0, "check new/place/second.yaml"),
        &["valid"],
    );
    assert!(
        project
            .read("new/place/study.yaml")
            .starts_with("# yaml-language-server: $schema=trustbell.schema.json")
    );
    assert_eq!(
        project.read("new/place/trustbell.schema.json"),
        project.call("schema").stdout
    );
    assert_contains(
        &project.call("completions bash").stdout,
        &["--executor", "complete -F"],
    );
}

#[test]
fn copy_brings_one_manifests_results_and_no_others_into_another_store() {
    let (cluster, laptop) = (Project::new(STUDY), Project::new(STUDY));
    cluster.run("");
    cluster.run("--set seed=7");
    assert_contains(
        &cluster.expect(0, "copy study.yaml --to parcel"),
        &["copied 25 results"],
    );
    assert_eq!(cluster.files("parcel/v1/records").len(), 25);
    let fetch = || {
        laptop
            .command("copy study.yaml --from")
            .arg(cluster.path("parcel"))
            .output()
            .unwrap()
    };
    let object = cluster
        .path("parcel/views/study/table/noise=0/correlations.parquet")
        .canonicalize()
        .unwrap();
    let intact = std::fs::read(&object).unwrap();
    let replace = |bytes: &[u8]| {
        std::fs::remove_file(&object)
            .and_then(|()| std::fs::write(&object, bytes))
            .unwrap()
    };
    replace(&vec![0; intact.len()]);
    assert_contains(
        &String::from_utf8_lossy(&fetch().stderr),
        &["correlations.parquet of table [noise=0]", "damaged"],
    );
    replace(&intact);
    assert!(fetch().status.success());
    laptop.expect(0, "gc");
    assert_eq!(
        (laptop.view(), laptop.run("")),
        (cluster.view(), String::new())
    );
}

#[test]
fn resources_are_checked_and_enter_no_key() {
    let project = Project::new(STUDY);
    project.run("");
    project
        .edit("  q:\n", "  q:\n    resources: {memory: 500M, time: 1-12:00, partition: long, sbatch: {qos: high}}\n");
    assert_eq!(project.run(""), "");
    for (from, to, message) in [
        ("500M", "lots", "not an amount of memory"),
        ("1-12:00", "1:2:3:4", "not a length of time"),
        ("qos", "wrap", "not for you to set"),
        ("partition", "partiton", "did you mean"),
    ] {
        project.edit(from, to);
        assert_contains(&project.expect(2, "check study.yaml"), &[message]);
        project.edit(to, from);
    }
    project.write("trustbell-slurm.yaml", "max_queud: 3");
    assert_contains(
        &project.expect(2, "run study.yaml --executor slurm"),
        &["trustbell-slurm.yaml:1", "`max_queued`"],
    );
}
