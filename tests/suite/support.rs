//! A scratch project in which to run the real program.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use trustbell::digest::Digest;
use trustbell::domain::{PolicyWeights, Squash, Transition};
use trustbell::formats::table::Table;
use trustbell::formats::tensors::TensorFile;
use trustbell::formats::transitions;
use trustbell::nn::{Activation, Weights};
use trustbell::random::{Stream, Streams};
use trustbell::sim::Task;

/// A whole study that runs in a fraction of a second.
pub const STUDY: &str = "\
axes:
  noise: [0, 0.3]
  algorithm: [brm, fqe]
  seed: [0, 1]
stages:
  policy:
    load_policy: {path: policy.safetensors}
  data:
    collect: {policy: policy, noise: $noise, transitions: 200}
  test:
    collect: {policy: policy, noise: $noise, transitions: 100, keep: 10}
  truth:
    oracle: {policy: policy, dataset: test, horizon: 50}
  q:
    train: {algorithm: $algorithm, policy: policy, dataset: data, seed: $seed, steps: 20, hidden: [8], batch_size: 8, snapshots: 2, learning_rate: 0.001}
  scores:
    score: {estimator: q, policy: policy, dataset: test, oracle: truth, normalizer: {stage: truth, where: {noise: 0}}}
  table:
    correlate: {scores: scores, over: [algorithm, seed], x: bellman_mse, y: value_mae_norm}
";

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn stream(seed: u64) -> Stream {
    Streams::new("tests", &[seed]).stream(0)
}

pub fn random_policy(task: Task, seed: u64) -> PolicyWeights {
    let (obs, action) = task.widths();
    let weights = Weights::random(obs, &[16], action, &mut stream(seed));
    PolicyWeights {
        weights,
        activation: Activation::Relu,
        output: Squash::Tanh,
        output_clip: None,
        normalization: None,
    }
}

/// `text` with one part replaced. The part must be there.
#[track_caller]
pub fn edited(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "`{from}` is not in:\n{text}");
    text.replace(from, to)
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Holds `study.yaml`, and `policy.safetensors` for Hopper.
pub struct Project(tempfile::TempDir);

impl Project {
    pub fn new(manifest: &str) -> Self {
        let project = Self(
            tempfile::Builder::new()
                .prefix("a project ")
                .tempdir()
                .unwrap(),
        );
        project.write("cache/trustbell-store", "format 1\n");
        project.write("study.yaml", manifest);
        project.write_policy("policy.safetensors", "Hopper-v4", 0);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write_policy(&self, name: &str, env: &str, seed: u64) {
        let task = Task::named(env).unwrap();
        let mut file = TensorFile::from_policy(env, &random_policy(task, seed));
        if task.action_labels().is_some() {
            file.set_field("output", "logits");
        }
        self.write(name, file.to_bytes());
    }

    #[track_caller]
    pub fn edit(&self, from: &str, to: &str) {
        self.write("study.yaml", edited(&self.read("study.yaml"), from, to));
    }

    /// The arguments are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_trustbell"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env_remove("TRUSTBELL_CACHE");
        command
    }

    pub fn call(&self, arguments: &str) -> Finished {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Finished {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Calls the program, expects this exit code, and returns all that it printed.
    #[track_caller]
    pub fn expect(&self, code: i32, arguments: &str) -> String {
        let finished = self.call(arguments);
        assert_eq!(
            finished.code, code,
            "trustbell {arguments}\n{}{}",
            finished.stdout, finished.stderr
        );
        finished.stdout + &finished.stderr
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        let finished = self.call(&format!("{arguments} --json"));
        assert_eq!(
            finished.code, 0,
            "trustbell {arguments}\n{}",
            finished.stderr
        );
        serde_json::from_str(&finished.stdout).unwrap()
    }

    /// Runs the study, and says how many instances of which stages ran: `q:2 scores:2`.
    #[track_caller]
    pub fn run(&self, options: &str) -> String {
        counts(&self.json(&format!("run study.yaml {options}")), "ran")
    }

    /// The digest of each file under a folder, by its relative path.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Digest> {
        let (root, mut files) = (self.path(folder), BTreeMap::new());
        let mut folders = vec![root.clone()];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder)
                .into_iter()
                .flatten()
                .map(|entry| entry.unwrap().path())
            {
                if path.is_dir() {
                    folders.push(path);
                } else {
                    let content = fs::read(&path).unwrap_or_else(|_| b"a link to nothing".into());
                    files.insert(
                        path.strip_prefix(&root).unwrap().display().to_string(),
                        Digest::of(&content),
                    );
                }
            }
        }
        files
    }

    pub fn view(&self) -> BTreeMap<String, Digest> {
        self.files("cache/views/study")
    }

    pub fn viewed(&self, file: &str) -> PathBuf {
        self.path("cache/views/study").join(file)
    }

    /// A column of a file in the view, with NaN for null.
    #[track_caller]
    pub fn column(&self, file: &str, name: &str) -> Vec<f64> {
        Table::open(&self.viewed(file))
            .unwrap()
            .numbers(name)
            .unwrap()
    }

    /// The rows of a stage that makes a dataset.
    pub fn transitions(&self, stage: &str) -> Vec<Transition> {
        let mut rows = Vec::new();
        let path = self.viewed(&format!("{stage}/transitions.parquet"));
        transitions::read(&path, |row| {
            rows.push(row.clone());
            Ok(())
        })
        .unwrap();
        rows
    }

    /// Changes a stored file behind the store's back.
    pub fn damage(&self, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let object = self.viewed(file).canonicalize().unwrap();
        let mut bytes = fs::read(&object).unwrap();
        change(&mut bytes);
        fs::remove_file(&object).unwrap();
        fs::write(object, bytes).unwrap();
    }
}

/// The stages of a JSON report whose `field` is not 0: `q:2 scores:2`.
pub fn counts(report: &Value, field: &str) -> String {
    let stages = report["stages"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, stage)| stage[field] != 0);
    stages
        .map(|(name, stage)| format!("{name}:{}", stage[field]))
        .collect::<Vec<_>>()
        .join(" ")
}
