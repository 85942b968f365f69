//! Roots: each run's list of what it uses, written before it uses it.
//!
//! A run appends to its list, cancels any sweep in progress, and only then looks at records. A sweep announces
//! itself, and only then reads the lists. So either the sweep sees the root, or the run stops the sweep.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::owner::{CLAIM_PATIENCE, FILE_PATIENCE, Owner};
use super::{Area, Key, Store, Writer};
use crate::digest::Digest;
use crate::kind::Labels;

const ABOUT: &str = "study.json";

/// A manifest with its `--set` overrides. Each study has its own view and its own roots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Study {
    /// Relative to the store, so that a project folder can be moved.
    pub manifest: PathBuf,
    pub sets: Vec<(String, String)>,
}

/// What `gc` lists, and what `--drop` takes.
pub struct StudySummary {
    pub name: String,
    pub study: Option<Study>,
}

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
    Key(RootedKey),
    /// An object that has no record yet.
    Object(Digest),
}

pub(super) struct RootsFile {
    pub path: PathBuf,
    number: u64,
    owner: Owner,
}

impl Study {
    pub fn new(store: &Store, manifest: &Path, sets: &[(String, String)]) -> io::Result<Self> {
        let (from, to) = (real_path(store.root())?, fs_err::canonicalize(manifest)?);
        let shared = from
            .components()
            .zip(to.components())
            .take_while(|(a, b)| a == b)
            .count();
        let up = from
            .components()
            .skip(shared)
            .map(|_| std::path::Component::ParentDir);
        let sets: std::collections::BTreeMap<_, _> = sets.iter().cloned().collect();
        Ok(Self {
            manifest: up.chain(to.components().skip(shared)).collect(),
            sets: sets.into_iter().collect(),
        })
    }

    pub(super) fn stem(&self) -> String {
        let stem = self
            .manifest
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        stem[..stem.floor_char_boundary(64)].to_owned()
    }

    /// Unique in a store.
    pub(super) fn name(&self) -> String {
        let identity = serde_json::json!([self.manifest.to_string_lossy(), self.sets]).to_string();
        let sort = if self.sets.is_empty() { "" } else { "set-" };
        format!(
            "{}-{sort}{}",
            self.stem(),
            &Digest::of(identity.as_bytes()).short()[..8]
        )
    }
}

/// The canonical form of a path whose last parts may not exist yet.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(_), Some(parent), Some(name)) => Ok(real_path(parent)?.join(name)),
        (result, ..) => result,
    }
}

impl Store {
    pub(super) fn study_folder(&self, name: &str) -> PathBuf {
        self.area(Area::Runs).join(name)
    }

    pub(super) fn study_named(&self, name: &str) -> io::Result<Option<Study>> {
        Ok(self
            .disk
            .read(&self.study_folder(name).join(ABOUT))?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn studies(&self) -> io::Result<Vec<StudySummary>> {
        let mut folders = self.disk.entries(&self.area(Area::Runs))?;
        folders.retain(|(_, is_folder)| *is_folder);
        folders.sort();
        folders
            .into_iter()
            .map(|(name, _)| {
                Ok(StudySummary {
                    study: self.study_named(&name)?,
                    name,
                })
            })
            .collect()
    }

    pub(super) fn forget_study(&self, name: &str) -> io::Result<()> {
        for file in self.roots_files(name)? {
            self.disk.remove(&file.path)?;
        }
        self.disk.remove(&self.study_folder(name).join(ABOUT))?;
        self.disk.remove_if_empty(&self.study_folder(name))
    }

    /// Oldest first.
    pub(super) fn roots_files(&self, study: &str) -> io::Result<Vec<RootsFile>> {
        let folder = self.study_folder(study);
        let parse = |name: &String| {
            let (number, owner) = name.split_once('.')?;
            Some(RootsFile {
                path: folder.join(name),
                number: number.parse().ok()?,
                owner: owner.parse().ok()?,
            })
        };
        let mut files: Vec<_> = self.disk.list(&folder)?.iter().filter_map(parse).collect();
        files.sort_by_key(|file| file.number);
        Ok(files)
    }

    pub(super) fn is_running(&self, file: &RootsFile) -> io::Result<bool> {
        self.is_alive(&file.owner, FILE_PATIENCE)
    }

    /// A line that a crash cut short was never relied on, and is skipped.
    pub(super) fn lines(&self, file: &RootsFile) -> io::Result<Vec<Line>> {
        let bytes = self.disk.read(&file.path)?.unwrap_or_default();
        Ok(bytes
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect())
    }

    /// Whether a run of the study is under way, on any machine.
    pub fn is_being_run(&self, study: &Study) -> io::Result<bool> {
        let runs = self
            .roots_files(&study.name())?
            .into_iter()
            .filter(|file| file.number > 0);
        runs.map(|file| self.is_alive(&file.owner, CLAIM_PATIENCE))
            .try_fold(false, |any, alive| Ok(any || alive?))
    }

    /// The history of every study.
    pub fn whole_history(&self) -> io::Result<Vec<RootedKey>> {
        let studies = self
            .studies()?
            .into_iter()
            .filter_map(|summary| summary.study);
        Ok(studies
            .map(|study| self.history(&study))
            .collect::<io::Result<Vec<_>>>()?
            .concat())
    }

    /// The keys of a study's last complete run and of all since, oldest first.
    pub fn history(&self, study: &Study) -> io::Result<Vec<RootedKey>> {
        let mut keys = Vec::new();
        for file in self.roots_files(&study.name())? {
            keys.extend(self.lines(&file)?.into_iter().filter_map(|line| {
                if let Line::Key(key) = line {
                    Some(key)
                } else {
                    None
                }
            }));
        }
        Ok(keys)
    }
}

impl Writer<'_> {
    pub(super) fn start_roots(
        &self,
        study: &Study,
        plan: Option<Digest>,
    ) -> anyhow::Result<PathBuf> {
        let (store, name) = (self.store, study.name());
        if store.study_named(&name)?.is_none() {
            self.replace(
                &store.study_folder(&name).join(ABOUT),
                &serde_json::to_vec(study)?,
            )?;
        }
        // A helper's list comes first, so that it never passes for the study's latest run.
        let Some(plan) = plan else {
            return Ok(store.study_folder(&name).join(format!("0.{}", self.owner)));
        };
        let number = store
            .roots_files(&name)?
            .last()
            .map_or(1, |file| file.number + 1);
        let path = store
            .study_folder(&name)
            .join(format!("{number}.{}", self.owner));
        store
            .disk
            .append(&path, &serde_json::to_vec(&Line::Plan(plan))?)?;
        Ok(path)
    }

    /// After this, `gc` leaves these keys and their files alone.
    pub fn root_keys(&self, keys: impl Iterator<Item = RootedKey>) -> io::Result<()> {
        self.append(keys.map(Line::Key))
    }

    pub(super) fn root_objects(&self, digests: impl Iterator<Item = Digest>) -> io::Result<()> {
        self.append(digests.map(Line::Object))?;
        self.store.disk.sync(&self.roots)
    }

    fn append(&self, lines: impl Iterator<Item = Line>) -> io::Result<()> {
        // The first line break ends whatever a failed write left behind.
        let mut bytes = Vec::new();
        for line in lines {
            bytes.push(b'\n');
            serde_json::to_writer(&mut bytes, &line)?;
        }
        let disk = &self.store.disk;
        disk.append(&self.roots, &bytes)?;
        for sweep in disk
            .list(&self.store.area(Area::Sweeps))?
            .iter()
            .filter(|name| name.parse::<Owner>().is_ok())
        {
            let cancelled = self.scratch();
            if disk.rename_if_present(&self.store.area(Area::Sweeps).join(sweep), &cancelled)? {
                disk.remove_tree(&cancelled).ok();
            }
        }
        Ok(())
    }

    /// Whether the manifest has been edited and run again since this run began. The view is then that run's.
    pub fn is_superseded(&self, study: &Study, plan: Digest) -> io::Result<bool> {
        let Some(latest) = self
            .store
            .roots_files(&study.name())?
            .pop()
            .filter(|file| file.path != self.roots)
        else {
            return Ok(false);
        };
        Ok(matches!(self.store.lines(&latest)?.first(), Some(Line::Plan(other)) if *other != plan))
    }

    /// Lets go of the study's earlier runs, since this one has every result.
    pub fn complete(&self, study: &Study) -> io::Result<()> {
        self.store.disk.sync(&self.roots)?;
        for earlier in self
            .store
            .roots_files(&study.name())?
            .iter()
            .take_while(|file| file.path != self.roots)
        {
            if !self.store.is_running(earlier)? {
                self.store.disk.remove(&earlier.path)?;
            }
        }
        Ok(())
    }
}
