//! Roots: each run's list of what it uses, written before it uses it.
//!
//! A run appends to its list, cancels any sweep in progress, and only then looks at records. A sweep announces
//! itself, and only then reads the lists. So either the sweep sees the root, or the run stops the sweep.
//!
//! A run that has every result retires the study's earlier lists. They still hold until `gc` has made sure that
//! their manifest was edited, and not moved.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::layout::Store;
use super::owner::{CLAIM_PATIENCE, FILE_PATIENCE, Owner};
use super::study::StudyId;
use crate::digest::Digest;
use crate::kind::Labels;

const RETIRED: &str = "retired.";
/// The number of a list that is not of one of the study's own runs: a helper's, or an inherited one. It sorts
/// first, so that it never passes for the latest run.
pub(super) const NO_RUN: u64 = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RootedKey {
    pub key: Key,
    pub stage: String,
    pub labels: Labels,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Line {
    /// What the manifest meant when the run began.
    Plan(Digest),
    /// Its text at that time.
    Manifest(String),
    Key(RootedKey),
    /// An object that has no record yet.
    Object(Digest),
}

/// What a list's first lines say of its run. A helper's has neither.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Origin {
    pub plan: Option<Digest>,
    pub manifest_text: Option<String>,
}

pub(super) struct RootsFile {
    pub path: PathBuf,
    pub number: u64,
    pub owner: Owner,
}

impl RootsFile {
    fn named(folder: &Path, name: &str) -> Option<Self> {
        let (number, owner) = name.split_once('.')?;
        Some(Self {
            path: folder.join(name),
            number: number.parse().ok()?,
            owner: owner.parse().ok()?,
        })
    }
}

impl Store {
    pub(super) fn roots_path(&self, study: &str, number: u64, owner: &Owner) -> PathBuf {
        self.study_folder(study).join(format!("{number}.{owner}"))
    }

    pub(super) fn retired_path(&self, study: &str, owner: &Owner) -> PathBuf {
        self.study_folder(study).join(format!("{RETIRED}{owner}"))
    }

    /// Those that are not retired, oldest first.
    pub(super) fn roots_files(&self, study: &str) -> io::Result<Vec<RootsFile>> {
        let folder = self.study_folder(study);
        let mut files = Vec::new();
        for name in self.disk.list(&folder)? {
            files.extend(RootsFile::named(&folder, &name));
        }
        files.sort_by_key(|file| file.number);
        Ok(files)
    }

    /// The runs whose lists are retired.
    pub(super) fn retired_runs(&self, study: &str) -> io::Result<Vec<Owner>> {
        let names = self.disk.list(&self.study_folder(study))?;
        let owners = names.iter().filter_map(|name| name.strip_prefix(RETIRED));
        Ok(owners.filter_map(|owner| owner.parse().ok()).collect())
    }

    pub(super) fn is_running(&self, file: &RootsFile) -> io::Result<bool> {
        self.is_alive(&file.owner, FILE_PATIENCE)
    }

    /// A line that a crash cut short was never relied on, and is skipped.
    pub(super) fn lines(&self, list: &Path) -> io::Result<Vec<Line>> {
        let bytes = self.disk.read(list)?.unwrap_or_default();
        Ok(parse(&bytes).collect())
    }

    pub(super) fn origin(&self, list: &Path) -> io::Result<Origin> {
        let bytes = self.disk.read(list)?.unwrap_or_default();
        let mut origin = Origin::default();
        for line in parse(&bytes) {
            match line {
                Line::Plan(plan) => origin.plan = Some(plan),
                Line::Manifest(text) => origin.manifest_text = Some(text),
                Line::Key(_) | Line::Object(_) => break,
            }
        }
        Ok(origin)
    }

    pub(super) fn forget_study(&self, name: &str) -> io::Result<()> {
        for file in self.roots_files(name)? {
            self.disk.remove(&file.path)?;
        }
        for run in self.retired_runs(name)? {
            self.disk.remove(&self.retired_path(name, &run))?;
        }
        self.disk.remove(&self.study_path(name))?;
        self.disk.remove_if_empty(&self.study_folder(name))
    }

    /// Whether a run of the study is under way, on any machine.
    pub fn is_being_run(&self, study: &StudyId) -> io::Result<bool> {
        for file in self.roots_files(&study.name())? {
            if file.number != NO_RUN && self.is_alive(&file.owner, CLAIM_PATIENCE)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The history of every study.
    pub fn whole_history(&self) -> io::Result<Vec<RootedKey>> {
        let mut keys = Vec::new();
        for summary in self.studies()? {
            if let Some(study) = summary.study {
                keys.extend(self.history(&study)?);
            }
        }
        Ok(keys)
    }

    /// The keys of a study's last complete run and of all since, oldest first.
    pub fn history(&self, study: &StudyId) -> io::Result<Vec<RootedKey>> {
        let mut keys = Vec::new();
        for file in self.roots_files(&study.name())? {
            for line in self.lines(&file.path)? {
                if let Line::Key(key) = line {
                    keys.push(key);
                }
            }
        }
        Ok(keys)
    }
}

fn parse(bytes: &[u8]) -> impl Iterator<Item = Line> {
    let lines = bytes.split(|&byte| byte == b'\n');
    lines.filter_map(|line| serde_json::from_slice(line).ok())
}
