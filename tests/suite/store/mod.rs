//! The engine and the store under failing file operations and races, with stage kinds from outside the crate.

mod faults;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trustbell::digest::Digest;
use trustbell::engine::{self, Machine, Observer, Outcome, Plan, Selection, Settings};
use trustbell::kind::{
    Cost, Facts, Inputs, Job, Kind, Output, Refusal, Registration, Role, Signature,
};
use trustbell::manifest::{Document, LoadOptions, Manifest};
use trustbell::store::{Drops, Store, StudyId};

use crate::support::Project;

/// Writes a file's text and its input's text, and whatever a test asks for.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Text {
    word: String,
    path: Option<PathBuf>,
    /// Adds something new each time.
    random: bool,
    panics: bool,
    seconds: f64,
    memory: u64,
    shares: Option<String>,
    remarks: Vec<String>,
    /// Adds its input's remarks to its own.
    quotes: bool,
}

static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Kind for Text {
    const SIGNATURE: Signature = Signature {
        name: "text",
        roles: &[Role {
            optional: true,
            ..Role::new("after", "text", "")
        }],
        sources: &["path"],
        makes: "text",
        outputs: &[Output::file("text")],
    };

    fn describe(&self, _: &Inputs) -> Result<Facts, Refusal> {
        Ok(Facts::new())
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn cost(&self, _: &Inputs) -> Cost {
        Cost {
            seconds: self.seconds,
            memory: self.memory,
            shared: self
                .shares
                .as_ref()
                .map(|it| (Digest::of(it.as_bytes()), 60)),
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        static COUNTER: AtomicUsize = AtomicUsize::new(0);
        assert!(!self.panics, "as asked");
        if let Some(data) = &self.shares {
            let event = |text| EVENTS.lock().unwrap().push(text);
            job.host.shared(&|| {
                event(format!("load {data}"));
                Ok(Arc::new(()))
            })?;
            event(format!("start {}", self.word));
            std::thread::sleep(Duration::from_millis(20));
            event(format!("end {}", self.word));
        }
        let mut text = self.word.clone();
        if self.path.is_some() {
            text += &std::fs::read_to_string(job.host.source("path")?)?;
        }
        if job.inputs.optional("after").is_some() {
            text += &std::fs::read_to_string(job.input("after", "text")?)?;
        }
        if self.random {
            text += &COUNTER.fetch_add(1, SeqCst).to_string();
        }
        for remark in &self.remarks {
            job.host.remark(remark.clone());
        }
        if self.quotes {
            for remark in &job.inputs.get("after").remarks {
                job.host.remark(format!("it said: {remark}"));
            }
        }
        job.host.save_checkpoint("half", text.as_bytes())?;
        job.write("text", text.as_bytes())
    }
}

const CHAIN: &str = "axes: {word: [x, y]}
stages:
  first: {text: {path: input.txt}}
  second: {text: {after: first, word: $word}}";

struct Silent;
impl Observer for Silent {}

fn chain() -> Project {
    let project = Project::new(CHAIN);
    project.write("input.txt", "!");
    project
}

fn open(project: &Project) -> Store {
    Store::open(&project.path("cache")).unwrap()
}

fn intercepted(
    project: &Project,
    interceptor: impl Fn(&str, &Path) -> io::Result<()> + Send + Sync + 'static,
) -> Store {
    open(project).intercepted(Arc::new(interceptor))
}

fn is_publishing(operation: &str, path: &Path) -> bool {
    operation == "link" && path.to_string_lossy().contains("/records/")
}

fn report_of(project: &Project, store: &Store, jobs: usize) -> Result<engine::Report> {
    let (kinds, path) = ([Registration::of::<Text>()], project.path("study.yaml"));
    let manifest = Arc::new(Manifest::load(
        Document::File(&path),
        &LoadOptions::default(),
        &kinds,
    )?);
    let settings = Settings {
        study: StudyId::new(store, &path, &[])?,
        machine: Machine {
            cores: 1,
            jobs,
            memory: 100,
            device_memory: 0,
            engine: String::new(),
            host: String::new(),
            environment: BTreeMap::new(),
            functions: BTreeMap::new(),
            checkpoint_interval: Duration::MAX,
            interrupt: Arc::default(),
        },
        force: false,
        fail_fast: false,
        cluster: None,
    };
    engine::run(
        &Plan::new(manifest.clone(), store)?,
        &Selection::new(&manifest, &[], &[])?,
        store,
        &settings,
        &mut Silent,
    )
}

/// A letter for each instance: ran, cached, failed or not run.
fn run_with(project: &Project, store: &Store, jobs: usize) -> Result<String> {
    let report = report_of(project, store, jobs)?;
    let letter = |outcome: &Outcome| match outcome {
        Outcome::Ran { .. } => 'r',
        Outcome::Cached => 'c',
        Outcome::Failed(_) => 'f',
        Outcome::NotRun => '-',
    };
    Ok(report.outcomes.iter().map(letter).collect())
}

fn run(project: &Project) -> String {
    run_with(project, &open(project), 1).unwrap()
}

#[track_caller]
fn assert_whole(project: &Project, case: &str) {
    let expected = [
        ("first/text", "!"),
        ("second/word=x/text", "x!"),
        ("second/word=y/text", "y!"),
    ];
    let expected: BTreeMap<_, _> = expected
        .map(|(path, text)| (path.to_owned(), Digest::of(text.as_bytes())))
        .into();
    assert_eq!(project.view(), expected, "{case}");
    assert!(open(project).verify().unwrap().is_clean(), "{case}");
}

/// Calls `trial` with a store that calls `at` on its operations from the Nth on, for each N that is reached.
fn for_each_operation(
    prepare: impl Fn() -> Project,
    at: impl Fn(&Project, usize, &str) -> io::Result<()> + Send + Sync + Copy + 'static,
    trial: impl Fn(&Project, &Store, &str),
) -> usize {
    for chosen in 0.. {
        let (project, count) = (Arc::new(prepare()), Arc::new(AtomicUsize::new(0)));
        let (seen_project, seen_count) = (project.clone(), count.clone());
        let store = intercepted(&project, move |operation, _| {
            seen_count
                .fetch_add(1, SeqCst)
                .checked_sub(chosen)
                .map_or(Ok(()), |since| at(&seen_project, since, operation))
        });
        trial(&project, &store, &format!("operation {chosen}"));
        if count.load(SeqCst) <= chosen {
            return chosen;
        }
    }
    unreachable!()
}

/// A store that holds the chain's results as garbage.
fn with_garbage() -> Project {
    let project = chain();
    run(&project);
    project.write("input.txt", "?");
    run(&project);
    project.write("input.txt", "!");
    project
}

#[test]
fn without_claims_the_first_record_wins_and_the_loser_adopts_it() {
    let project = Arc::new(Project::new(
        "stages:\n  first: {text: {random: true}}\n  second: {text: {after: first, word: x}}",
    ));
    let (rival, links) = (project.clone(), AtomicUsize::new(0));
    let store = intercepted(&project, move |operation, path| {
        if path.to_string_lossy().contains("/claims") {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if is_publishing(operation, path) && links.fetch_add(1, SeqCst) == 0 {
            assert_eq!(run(&rival), "rr");
        }
        Ok(())
    });
    assert_eq!(run_with(&project, &store, 1).unwrap(), "rc");
    assert_eq!(
        project.read("cache/views/study/second/text"),
        format!("x{}", project.read("cache/views/study/first/text"))
    );
}

#[test]
fn a_run_that_ends_late_leaves_the_view_of_an_edited_manifest_alone() {
    let project = Arc::new(chain());
    project.edit("[x, y]", "[old]");
    let (rival, links) = (project.clone(), AtomicUsize::new(0));
    let store = intercepted(&project, move |operation, path| {
        if is_publishing(operation, path) && links.fetch_add(1, SeqCst) == 1 {
            rival.write("study.yaml", CHAIN);
            assert_eq!(run(&rival), "crr");
        }
        Ok(())
    });
    assert_eq!(run_with(&project, &store, 1).unwrap(), "rr");
    assert_whole(&project, "");
}

#[test]
fn dependants_of_a_rebuilt_artifact_rerun_if_its_bytes_differ() {
    let project = Project::new(
        "stages:\n  first: {text: {random: true}}\n  second: {text: {after: first, word: x}}",
    );
    run(&project);
    project.damage("first/text", Vec::clear);
    assert_eq!(run(&project), "rr");
    assert_eq!(run(&project), "cc");
}

#[test]
fn a_file_edited_during_a_run_never_lands_under_its_old_key() {
    let project = Arc::new(chain());
    let editor = project.clone();
    let store = intercepted(&project, move |operation, _| {
        if operation == "append" {
            editor.write("input.txt", "?");
        }
        Ok(())
    });
    assert_eq!(run_with(&project, &store, 1).unwrap(), "f--");
    project.write("input.txt", "!");
    assert_eq!(run(&project), "rrr");
    assert_whole(&project, "");
}

#[test]
fn remarks_stay_with_a_result_and_out_of_its_id() {
    let project = Project::new(
        "stages:
  plain: {text: {word: x}}
  first: {text: {word: x, remarks: [one, two]}}
  second: {text: {after: first, quotes: true}}",
    );
    for expected in ["ran", "cached"] {
        let report = report_of(&project, &open(&project), 1).unwrap();
        let artifacts: Vec<_> = report.artifacts.into_iter().flatten().collect();
        assert_eq!(artifacts[0].id, artifacts[1].id, "{expected}");
        assert!(artifacts[0].remarks.is_empty(), "{expected}");
        assert_eq!(artifacts[1].remarks, ["one", "two"], "{expected}");
        assert_eq!(
            artifacts[2].remarks,
            ["it said: one", "it said: two"],
            "{expected}"
        );
    }
    assert_eq!(run(&project), "ccc");
}

#[test]
fn an_object_is_replaced_only_if_it_is_damaged() {
    let project = Project::new("stages:\n  first: {text: {word: x}}");
    // Each of these has a new key, and writes the same bytes.
    let publish_again = |seconds: u32| {
        project.edit("{word", &format!("{{seconds: {seconds}, word"));
        assert_eq!(run(&project), "r");
        project.edit(&format!("seconds: {seconds}, "), "");
    };
    run(&project);
    let reader = std::fs::File::open(project.viewed("first/text")).unwrap();
    publish_again(1);
    assert_eq!(
        reader.metadata().unwrap().nlink(),
        1,
        "an NFS reader would get ESTALE"
    );
    project.damage("first/text", |bytes| bytes[0] = b'?');
    publish_again(2);
    assert_eq!(project.read("cache/views/study/first/text"), "x");
}

#[test]
fn many_runs_share_a_store_in_one_process() {
    let project = chain();
    let outcomes: String = std::thread::scope(|scope| {
        let runs: Vec<_> = (0..4).map(|_| scope.spawn(|| run(&project))).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    });
    assert_eq!(outcomes.matches('r').count(), 3, "{outcomes}");
    assert_eq!(outcomes.matches('c').count(), 9, "{outcomes}");
    assert_eq!(run(&project), "ccc");
    assert_whole(&project, "");
}

#[test]
fn copy_syncs_as_often_for_many_results_as_for_few() {
    let syncs = |words: &str| {
        let project = chain();
        project.edit("x, y", words);
        run(&project);
        let operations = Arc::new(Mutex::new(Vec::new()));
        let seen = operations.clone();
        let parcel = Store::open(&project.path("parcel")).unwrap();
        let parcel = parcel.intercepted(Arc::new(move |operation, _| {
            seen.lock().unwrap().push(operation.to_owned());
            Ok(())
        }));
        let kinds = [Registration::of::<Text>()];
        let path = project.path("study.yaml");
        let manifest = Arc::new(
            Manifest::load(Document::File(&path), &LoadOptions::default(), &kinds).unwrap(),
        );
        let plan = Plan::new(manifest.clone(), &parcel).unwrap();
        let all = Selection::new(&manifest, &[], &[]).unwrap();
        let study = StudyId::new(&parcel, &path, &[]).unwrap();
        engine::copy(&plan, &all, &open(&project), &parcel, &study).unwrap();
        assert_eq!(project.files("parcel/views/study"), project.view());

        let operations = operations.lock().unwrap();
        let last_write = operations.iter().rposition(|it| it == "write").unwrap();
        let first_link = operations.iter().position(|it| it == "link").unwrap();
        assert!(operations[last_write..first_link].contains(&"sync".into()));
        operations.iter().filter(|it| *it == "sync").count()
    };
    assert_eq!(syncs("a, b, c, d, e, f"), syncs("a"));
}

const OTHER: &str = "axes: {word: [z]}
stages:
  first: {text: {path: input.txt}}
  second: {text: {after: first, word: $word}}";

/// The chain has run, has been renamed, and another manifest has run at its path.
fn with_renamed_manifest() -> Project {
    let project = chain();
    run(&project);
    project.write("paper.yaml", CHAIN);
    project.write("study.yaml", OTHER);
    run(&project);
    project
}

#[test]
fn a_renamed_manifest_keeps_its_results_whenever_gc_crashes_or_meets_another() {
    type Event = fn(&Project, usize, &str) -> io::Result<()>;
    let crash: Event = |_, _, _| Err(io::Error::other("the process is gone"));
    let rival: Event = |project, since, _| {
        if since == 0 {
            open(project)
                .collect_garbage(&Drops::default(), false)
                .unwrap();
        }
        Ok(())
    };
    for event in [crash, rival] {
        for_each_operation(with_renamed_manifest, event, |project, store, case| {
            store.collect_garbage(&Drops::default(), false).ok();
            open(project)
                .collect_garbage(&Drops::default(), false)
                .unwrap();
            project.write("study.yaml", CHAIN);
            assert_eq!(run(project), "ccc", "{case}");
        });
    }
}

#[test]
fn a_panic_is_a_failure_of_one_instance() {
    let project = Project::new(
        "stages:\n  a: {text: {panics: true}}\n  b: {text: {after: a}}\n  c: {text: {}}",
    );
    assert_eq!(run(&project), "f-r");
}

#[test]
fn jobs_start_longest_first_within_memory_and_share_their_data() {
    let project = Project::new(
        "stages:
  b1: {text: {word: b1, shares: b, memory: 15, seconds: 2}}
  a3: {text: {word: a3, shares: a, memory: 15, seconds: 1}}
  a1: {text: {word: a1, shares: a, memory: 15, seconds: 9}}
  a2: {text: {word: a2, shares: a, memory: 15, seconds: 8}}
  huge: {text: {word: huge, shares: c, memory: 999, seconds: 0.5}}",
    );
    assert_eq!(run_with(&project, &open(&project), 8).unwrap(), "rrrrr");
    let (mut running, mut loads, mut order) = (Vec::new(), Vec::new(), Vec::new());
    for event in EVENTS.lock().unwrap().iter() {
        match event.split_once(' ').unwrap() {
            ("load", data) => loads.push(data.to_owned()),
            ("start", word) => {
                order.push(word.to_owned());
                running.push(word.to_owned());
            }
            (_, word) => running.retain(|other| other != word),
        }
        // Of the 100 bytes, data takes 60 and each job 15.
        assert!(
            running.len() <= 2 && running.iter().all(|word| word[..1] == running[0][..1]),
            "{running:?}"
        );
    }
    assert!(
        order[..2].iter().all(|word| word.starts_with('a')) && order[4] == "huge",
        "{order:?}"
    );
    assert!(loads.len() <= 4 && loads[0] == "a", "{loads:?}");
}
