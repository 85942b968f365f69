//! What reruns after which edit, and what the views show.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use trustbell::formats::tensors::TensorFile;
use trustbell::store::Store;

use crate::support::{Project, STUDY, assert_contains, counts, edited, stream};

pub const EVERYTHING: &str = "policy:1 data:2 test:2 truth:2 q:8 scores:8 table:2";

pub fn finished() -> Project {
    let project = Project::new(STUDY);
    assert_eq!(project.run(""), EVERYTHING);
    project
}

#[test]
fn no_change_of_spelling_reruns_anything() {
    let respellings = [
        ("stages:", "# A comment.\nstages:"),
        ("truth", "true_values"),
        (
            "  noise: [0, 0.3]\n  algorithm: [brm, fqe]",
            "  algorithm: [fqe, brm]\n  noise: [3e-1, 0.0]",
        ),
        ("0.001", "1e-3"),
        ("seed: [0, 1]", "seed: {range: 2}"),
        ("transitions: 200", "transitions: 2e2, keep: 200"),
        ("transitions: 100", "seed: 0, transitions: 100.0"),
        ("snapshots: 2", "snapshots: [20, 10], gamma: .99"),
        (
            "over: [algorithm, seed]",
            "over: [seed, algorithm], trim: {highest: seen, fraction: 0}",
        ),
        ("x: bellman_mse", "x: [bellman_mse]"),
        ("dataset: data", "dataset: {stage: data}"),
        ("policy.safetensors", "./cache/../policy.safetensors"),
    ];
    let (project, mut stream) = (finished(), stream(0));
    let singles = respellings
        .iter()
        .map(std::slice::from_ref)
        .map(<[_]>::to_vec);
    let mixtures: Vec<Vec<_>> = (0..20)
        .map(|_| {
            respellings
                .into_iter()
                .filter(|_| stream.unit() < 0.5)
                .collect()
        })
        .collect();
    for edits in singles.chain(mixtures) {
        project.write(
            "study.yaml",
            edits
                .iter()
                .fold(STUDY.to_owned(), |text, (from, to)| edited(&text, from, to)),
        );
        assert_eq!(project.run(""), "", "{edits:?}");
    }
}

#[test]
fn an_edit_reruns_what_it_touches_and_no_more() {
    let edits = [
        ("seed: [0, 1]", "seed: [0, 1, 2]", "q:4 scores:4 table:2"),
        (
            "learning_rate: 0.001",
            "learning_rate: 0.002",
            "q:8 scores:8 table:2",
        ),
        (
            "learning_rate: 0.001",
            "learning_rate: 0.001, tau: 0.5",
            "q:4 scores:4 table:2",
        ),
        (
            "transitions: 200",
            "transitions: 201",
            "data:2 q:8 scores:8 table:2",
        ),
        ("horizon: 50", "horizon: 3", "truth:2 scores:8 table:2"),
        ("x: bellman_mse", "x: bellman_mae", "table:2"),
        (
            "[0, 0.3]",
            "[0, 0.2]",
            "data:1 test:1 truth:1 q:4 scores:4 table:1",
        ),
    ];
    let project = finished();
    for (from, to, expected) in edits {
        project.write("study.yaml", edited(STUDY, from, to));
        assert_eq!(project.run(""), expected, "{to}");
    }
    project.write("study.yaml", STUDY);
    project.write_policy("policy.safetensors", "Hopper-v4", 1);
    assert_eq!(project.run(""), EVERYTHING);
}

#[test]
fn a_rerun_with_the_same_bytes_stops_there() {
    let project = finished();
    let mut file = TensorFile::read(&project.path("policy.safetensors")).unwrap();
    file.set_field("author", "someone else");
    project.write("policy.safetensors", file.to_bytes());
    assert_eq!(project.run(""), "policy:1");
}

#[test]
fn equal_keys_run_once() {
    let project = Project::new(&format!(
        "{STUDY}  twin:\n    collect: {{policy: policy, noise: 0.3, transitions: 200}}"
    ));
    let report = project.json("run study.yaml");
    assert_eq!((&report["ran"], &report["cached"]), (&25.into(), &1.into()));
    assert_eq!(
        project.view()["twin/transitions.parquet"],
        project.view()["data/noise=0.3/transitions.parquet"]
    );
}

#[test]
fn one_job_or_several_give_the_same_bytes() {
    let views = [1, 2, 5].map(|jobs| {
        let project = Project::new(&edited(STUDY, "transitions: 200", "transitions: 2500"));
        project.run(&format!("--jobs {jobs}"));
        project.view()
    });
    assert_eq!(views[0].len(), 49);
    assert!(views[0] == views[1] && views[0] == views[2]);
}

#[test]
fn a_relabelled_value_shows_its_new_label_everywhere() {
    let study = edited(
        &edited(
            STUDY,
            "[brm, fqe]",
            "[{name: old, is: brm}, {name: fqe, is: fqe}]",
        ),
        "$algorithm",
        "$algorithm.is",
    );
    let project = Project::new(&study);
    project.run("");
    project.edit("name: old", "name: new");
    assert_eq!(project.run(""), "table:2");
    project.expect(0, "export study.yaml scores -o scores.csv");
    let trace = project.expect(
        0,
        "trace cache/views/study/q/noise=0/algorithm=new/seed=0/estimator.safetensors",
    );
    assert_contains(&trace, &["q [algorithm=new, noise=0, seed=0]"]);
    let paths = project.view().into_keys().collect::<Vec<_>>().join(" ");
    for text in [
        paths,
        project.read("scores.csv"),
        project.expect(0, "show study.yaml scores"),
        project.expect(0, "run study.yaml"),
    ] {
        assert!(text.contains("new") && !text.contains("old"), "{text}");
    }
}

/// The first bytes of a file, mapped as `numpy.memmap` would.
fn map_into_memory(file: &fs::File) -> &'static mut [u8] {
    const LENGTH: usize = 4096;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let descriptor = file.as_raw_fd();
    // SAFETY: the mapping is new, lies within the file, and is never unmapped.
    unsafe {
        let start = libc::mmap(
            std::ptr::null_mut(),
            LENGTH,
            access,
            libc::MAP_SHARED,
            descriptor,
            0,
        );
        assert_ne!(start, libc::MAP_FAILED);
        std::slice::from_raw_parts_mut(start.cast(), LENGTH)
    }
}

#[test]
fn an_edit_that_keeps_size_and_time_is_noticed_in_a_large_file() {
    let project = Project::new("");
    let store = Store::open(&project.path("cache")).unwrap();
    let digest = |name| store.source_digest(&project.path(name)).unwrap();
    let create = |name, length| {
        let file = fs::File::create_new(project.path(name)).unwrap();
        file.set_len(length).unwrap();
        file
    };
    let large = map_into_memory(&create("large", 2 << 20));
    large[0] = 1;
    let huge = create("huge", 1 << 30);
    // A file's digest is remembered only once the file has been left alone for a while.
    std::thread::sleep(Duration::from_millis(3100));
    let large_before = digest("large");
    let huge_before = digest("huge");
    assert_eq!(project.files("cache/v1/hashes").len(), 1);
    assert_eq!(digest("huge"), huge_before);

    large[0] = 2;
    assert_ne!(digest("large"), large_before);
    let modified = huge.metadata().unwrap().modified().unwrap();
    huge.write_all_at(b"edited", 0).unwrap();
    huge.set_modified(modified).unwrap();
    assert_ne!(digest("huge"), huge_before);
}

#[test]
fn lost_and_damaged_artifacts_are_rebuilt() {
    const DATA: &str = "data/noise=0/transitions.parquet";
    let project = finished();
    let intact = project.view();
    assert_eq!(
        fs::metadata(project.viewed(DATA))
            .unwrap()
            .permissions()
            .mode()
            & 0o222,
        0
    );

    fs::remove_file(project.viewed(DATA).canonicalize().unwrap()).unwrap();
    assert_contains(
        &project.expect(0, "status study.yaml"),
        &["missing or cut short"],
    );
    assert_eq!(project.run(""), "data:1");
    project.damage(DATA, |bytes| bytes.truncate(100));
    assert_eq!(project.run(""), "data:1");
    assert_eq!(project.view(), intact);

    project.damage(DATA, |bytes| bytes[100] ^= 1);
    assert_contains(
        &project.expect(1, "verify"),
        &["transitions.parquet of data [noise=0]"],
    );
    project.expect(0, "verify");
    assert_eq!(project.run(""), "data:1");

    project.damage(DATA, |bytes| bytes[100] ^= 1);
    project.damage("policy/policy.safetensors", |bytes| bytes[500] ^= 1);
    project.edit("seed: [0, 1]", "seed: [0, 1, 2]");
    assert_eq!(project.run(""), "policy:1 data:1 q:4 scores:4 table:2");
    let fresh = Project::new(&project.read("study.yaml"));
    fresh.run("");
    assert_eq!(project.view(), fresh.view());

    project.damage("table/noise=0/correlations.parquet", |bytes| bytes[30] ^= 1);
    assert_eq!(project.run(""), "table:1");
    project.damage("table/noise=0/correlations.parquet", |bytes| bytes[30] ^= 1);
    assert_contains(
        &project.expect(1, "show study.yaml table"),
        &["was damaged"],
    );
}

#[test]
fn a_failure_stops_only_its_dependants_and_leaves_nothing_stale() {
    let more = "  part: {subset: {dataset: test, episodes: [0, 0.9]}}\n  after: {subset: {dataset: part}}\n";
    let project = Project::new(&format!("{STUDY}{more}"));
    project.run("");
    project.edit("[0, 0.9]", "[0, 0.001]");
    project.edit("steps: 20", "steps: 22");
    for ran in ["q:8 scores:8 table:2", ""] {
        let finished = project.call("run study.yaml --json");
        let report = serde_json::from_str(&finished.stdout).unwrap();
        assert_eq!(finished.code, 1);
        assert_eq!(
            ["ran", "failed", "skipped"].map(|field| counts(&report, field)),
            [ran, "part:2", "after:2"]
        );
        assert_contains(
            &finished.stderr,
            &[
                "part [noise=0.3] failed",
                "holds none of",
                "log: cache/v1/logs/",
            ],
        );
        assert_contains(
            &project.read(report["failures"][0]["log"].as_str().unwrap()),
            &["holds none of", "\"episodes\""],
        );
    }
    assert_contains(
        &project.expect(0, "status study.yaml"),
        &["failed last time"],
    );
    assert!(!project.viewed("part").exists() && !project.viewed("after").exists());
    assert_contains(
        &project.expect(1, "run study.yaml --fail-fast --jobs 1"),
        &["1 failed, 3 not run"],
    );
}

#[test]
fn a_view_follows_its_manifest_and_trials_leave_it_alone() {
    let project = finished();
    let whole = project.view();
    assert_eq!(project.run("--set seed=5"), "q:4 scores:4 table:2");
    assert_eq!(project.run("q --where seed=1"), "");
    assert_eq!(project.view(), whole);
    let trial = project.json("run study.yaml --set seed=5")["view"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_contains(&trial, &["views/study-set-"]);
    assert!(
        project
            .path(&trial)
            .join("q/noise=0/algorithm=brm/seed=5")
            .exists()
    );

    project.write("cache/views/study/q/notes.txt", "mine");
    project.expect(
        0,
        "export study.yaml scores -o cache/views/study/scores/scores.parquet",
    );
    fs::remove_dir_all(project.viewed("data")).unwrap();
    project.edit("seed: [0, 1]", "seed: [0]");
    project.run("");
    assert!(
        project.view().keys().all(|path| !path.contains("seed=1"))
            && project.viewed("scores/scores.parquet").exists()
    );
    assert!(
        project.viewed("q/notes.txt").exists()
            && project.viewed("data/noise=0/transitions.parquet").exists()
    );
}

#[test]
fn manifests_with_one_name_get_a_view_each() {
    let project = finished();
    let whole = project.view();
    for other in ["sub/study.yaml", "Study.yaml"] {
        let policy = project.path("policy.safetensors");
        project.write(
            other,
            format!(
                "stages:\n  p: {{load_policy: {{path: {}}}}}",
                policy.display()
            ),
        );
        let report = project.json(&format!("run {other}"));
        assert_eq!(report["cached"], 1);
        assert_contains(
            &report["view"].as_str().unwrap().to_lowercase(),
            &["views/study-"],
        );
    }
    assert_eq!(project.view(), whole);
}

#[test]
fn any_label_stays_a_label() {
    let project = Project::new(
        "axes:\n  tag: [{name: ../x, n: 1}, {name: a=b/c, n: 2}, {name: =1+1, n: 3}, {name: Ab, n: 4}, {name: aB, n: 5}, {name: 'é, \"x\"', n: 6}]
stages:\n  policy: {load_policy: {path: policy.safetensors}}\n  data: {collect: {policy: policy, transitions: $tag.n}}",
    );
    project.run("");
    let mut folders: Vec<_> = project
        .files("cache/views/study/data")
        .into_keys()
        .map(|it| it.replace("/transitions.parquet", ""))
        .collect();
    folders.sort();
    assert_eq!(
        folders,
        [
            "tag=%3D1%2B1",
            "tag=%41b",
            "tag=%C3%A9%2C%20%22x%22",
            "tag=..%2Fx",
            "tag=a%3Db%2Fc",
            "tag=a%42"
        ]
    );
    project.expect(0, "export study.yaml data -o data.csv");
    assert_contains(
        &project.read("data.csv"),
        &[
            "\n'=1+1,0,0,",
            "\n../x,0,0,",
            "\n\"é, \"\"x\"\"\",0,0,",
            "obs_0,obs_1,",
        ],
    );
    assert_eq!(
        project
            .expect(0, "show study.yaml data --where tag=a=b/c")
            .lines()
            .count(),
        3
    );
}

#[test]
fn a_store_can_be_moved_or_copied() {
    let project = finished();
    let whole = project.view();
    for (flags, copy) in [("-a", "copy"), ("-rL", "deep/flat")] {
        fs::create_dir_all(project.path("deep")).unwrap();
        // Following links, cp complains of the few that are only names.
        Command::new("cp")
            .arg(flags)
            .args([project.path("cache"), project.path(copy)])
            .output()
            .unwrap();
        assert_eq!(project.files(&format!("{copy}/views/study")), whole);
    }
    fs::rename(project.path("cache"), project.path("deep/moved")).unwrap();
    for store in ["copy", "deep/flat", "deep/moved"] {
        assert_eq!(project.run(&format!("--cache {store}")), "");
        assert_eq!(project.files(&format!("{store}/views")).len(), whole.len());
        assert_eq!(project.files(&format!("{store}/views/study")), whole);
    }
}

#[test]
fn the_store_is_found_by_flag_variable_or_marker() {
    let project = Project::new("stages:\n  policy: {load_policy: {path: policy.safetensors}}");
    project.write(
        "sub/inner.yaml",
        "stages:\n  policy: {load_policy: {path: ../policy.safetensors}}",
    );
    let run = |arguments, variable: Option<&str>| {
        assert!(
            project
                .command(arguments)
                .envs(variable.map(|it| ("TRUSTBELL_CACHE", it)))
                .output()
                .unwrap()
                .status
                .success()
        );
    };
    run("run sub/inner.yaml --cache flag", Some("variable"));
    assert!(project.path("flag/views/inner").exists() && !project.path("variable").exists());
    run("run sub/inner.yaml", Some("variable"));
    assert!(project.path("variable/views/inner").exists());
    run("run sub/inner.yaml", None);
    assert!(project.path("cache/views/inner").exists());
    fs::remove_dir_all(project.path("cache")).unwrap();
    run("check sub/inner.yaml", None);
    run("status sub/inner.yaml", None);
    assert!(!project.path("sub/cache").exists());
    run("run sub/inner.yaml", None);
    assert!(project.path("sub/cache/trustbell-store").exists());
}

#[test]
fn a_store_of_a_newer_format_is_refused_untouched() {
    let project = finished();
    project.write("cache/trustbell-store", "format 2\n");
    let before = project.files("cache");
    for command in [
        "run study.yaml",
        "status study.yaml",
        "show study.yaml q",
        "gc",
        "verify",
    ] {
        assert_contains(&project.expect(2, command), &["has format 2", "upgrade"]);
    }
    assert_eq!(project.files("cache"), before);
}
