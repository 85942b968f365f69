//! Studies: whose runs the store remembers.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layout::{Area, Store};
use crate::digest::Digest;

const LONGEST_STEM: usize = 64;

/// A manifest with its `--set` overrides. Each study has its own view and its own roots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StudyId {
    /// Relative to the store, so that a project folder can be moved.
    pub manifest: PathBuf,
    pub sets: Vec<(String, String)>,
}

/// What `gc` lists, and what `--drop` takes.
pub struct StudySummary {
    pub name: String,
    pub study: Option<StudyId>,
}

impl StudyId {
    pub fn new(store: &Store, manifest: &Path, sets: &[(String, String)]) -> io::Result<Self> {
        let root = real_path(store.root())?;
        let manifest = fs_err::canonicalize(manifest)?;
        let sorted_sets: BTreeMap<_, _> = sets.iter().cloned().collect();
        Ok(Self {
            manifest: relative_path(&root, &manifest),
            sets: sorted_sets.into_iter().collect(),
        })
    }

    pub(super) fn stem(&self) -> String {
        let stem = self.manifest.file_stem().unwrap_or_default();
        let stem = stem.to_string_lossy();
        stem[..stem.floor_char_boundary(LONGEST_STEM)].to_owned()
    }

    /// Unique in a store.
    pub fn name(&self) -> String {
        let identity = serde_json::json!([self.manifest.to_string_lossy(), self.sets]);
        let digest = Digest::of(identity.to_string().as_bytes()).short();
        let trial = if self.sets.is_empty() { "" } else { "set-" };
        format!("{}-{trial}{}", self.stem(), &digest[..8])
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

/// Both paths are canonical.
fn relative_path(from: &Path, to: &Path) -> PathBuf {
    let pairs = from.components().zip(to.components());
    let shared = pairs.take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    let down = to.components().skip(shared);
    up.chain(down).collect()
}

impl Store {
    pub(super) fn study_folder(&self, name: &str) -> PathBuf {
        self.area(Area::Runs).join(name)
    }

    /// The file that says which study a name stands for.
    pub(super) fn study_path(&self, name: &str) -> PathBuf {
        self.study_folder(name).join("study.json")
    }

    pub fn manifest_path(&self, study: &StudyId) -> PathBuf {
        self.root.join(&study.manifest)
    }

    pub(super) fn study_named(&self, name: &str) -> io::Result<Option<StudyId>> {
        self.disk.read_json(&self.study_path(name))
    }

    /// Sorted by name.
    pub fn studies(&self) -> io::Result<Vec<StudySummary>> {
        let mut names = self.disk.folders(&self.area(Area::Runs))?;
        names.sort();
        let mut summaries = Vec::new();
        for name in names {
            let study = self.study_named(&name)?;
            summaries.push(StudySummary { name, study });
        }
        Ok(summaries)
    }
}
