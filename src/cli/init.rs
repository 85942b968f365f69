//! `init`.

use std::fmt::Write as _;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Result;

use super::arguments::Starter;
use super::exit::{SUCCESS, bad_call};
use crate::formats::spreadsheet;
use crate::kind::Registration;
use crate::manifest::json_schema;
use crate::study::{Options, Quiet, RunOptions, Study};

const SCHEMA_FILE: &str = "trustbell.schema.json";

const HOPPER: &[u8] = include_bytes!("../../pipelines/policies/Hopper-v4.safetensors");
const OLD_ARM: &[u8] = include_bytes!("../../pipelines/policies/Reacher-v5/1.safetensors");
const CURRENT_ARM: &[u8] = include_bytes!("../../pipelines/policies/Reacher-v5/4.safetensors");
const CANDIDATE_ARM: &[u8] = include_bytes!("../../pipelines/policies/Reacher-v5/7.safetensors");

const LOGGING: &str = "stages:
  policy: {load_policy: {path: current.safetensors}}
  logs: {collect: {policy: policy, noise: 0.05, transitions: 20_000}}";
/// What a real robot would log. The simulator knows more.
const LOGGED_COLUMNS: [&str; 7] = [
    "episode",
    "obs",
    "action",
    "reward",
    "next_obs",
    "terminal",
    "truncated",
];

struct Example {
    manifest: &'static str,
    /// What it reads, by their paths from the manifest.
    files: Vec<(&'static str, Vec<u8>)>,
    description: &'static str,
}

impl Example {
    fn of(starter: Starter, kinds: &[Registration]) -> Result<Self> {
        Ok(match starter {
            Starter::Deploy => Self {
                manifest: include_str!("deploy.yaml"),
                files: vec![
                    ("logs.csv", arm_logs(kinds)?),
                    ("old.safetensors", OLD_ARM.into()),
                    ("current.safetensors", CURRENT_ARM.into()),
                    ("candidate.safetensors", CANDIDATE_ARM.into()),
                ],
                description: "asks which policy to deploy, with a simulated robot arm's logs and three policies for it",
            },
            Starter::Paper => Self {
                manifest: include_str!("../../pipelines/quickstart.yaml"),
                files: vec![("policies/Hopper-v4.safetensors", HOPPER.into())],
                description: "shows that Bellman error picks the wrong value function, with a policy for Hopper",
            },
        })
    }
}

pub fn init(path: &Path, starter: Starter, kinds: &[Registration], out: &mut String) -> Result<u8> {
    let is_manifest = path
        .extension()
        .is_some_and(|ending| ending == "yaml" || ending == "yml");
    let manifest = if is_manifest {
        path.to_owned()
    } else {
        path.join("study.yaml")
    };
    let manifest = manifest.strip_prefix(".").unwrap_or(&manifest);
    if manifest.symlink_metadata().is_ok() {
        return Err(taken(manifest));
    }
    let example = Example::of(starter, kinds)?;
    for (name, bytes) in &example.files {
        create(&manifest.with_file_name(name), bytes)?;
    }
    let text = format!(
        "# yaml-language-server: $schema={SCHEMA_FILE}\n#\n{}",
        example.manifest
    );
    create(manifest, text.as_bytes())?;
    let schema = format!("{:#}\n", json_schema(kinds));
    fs_err::write(manifest.with_file_name(SCHEMA_FILE), schema)?;
    writeln!(
        out,
        "Wrote {}, which {}.",
        manifest.display(),
        example.description
    )?;
    writeln!(out, "Next: trustbell run {}", manifest.display())?;
    Ok(SUCCESS)
}

/// They take a moment to simulate, and would be megabytes inside the program.
fn arm_logs(kinds: &[Registration]) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    fs_err::write(scratch.path().join("current.safetensors"), CURRENT_ARM)?;
    let options = Options {
        store: Some(scratch.path().join("cache")),
        ..Options::default()
    };
    let study = Study::from_text(LOGGING, scratch.path(), "logging.yaml", &options, kinds)?;
    study
        .run(RunOptions::default(), &mut Quiet)?
        .ensure_complete()?;
    let everything = study.table("logs")?;
    let mut indices = Vec::new();
    for name in LOGGED_COLUMNS {
        indices.push(everything.schema_ref().index_of(name)?);
    }
    let logs = everything.project(&indices)?;
    let header = spreadsheet::header(&spreadsheet::column_names(&logs));
    Ok((header + &spreadsheet::rows(&logs, None)?).into_bytes())
}

/// A file that is there already stays, and must have these bytes.
fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    if let Some(folder) = path.parent() {
        fs_err::create_dir_all(folder)?;
    }
    match fs_err::File::create_new(path) {
        Ok(mut file) => Ok(file.write_all(bytes)?),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        Err(_) if fs_err::read(path).is_ok_and(|there| there == bytes) => Ok(()),
        Err(_) => Err(taken(path)),
    }
}

fn taken(path: &Path) -> anyhow::Error {
    let message = format!("{} exists already", path.display());
    bad_call(
        message,
        "write the example into a new folder, as in `trustbell init example`",
    )
}
