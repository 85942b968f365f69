//! Tells a manifest that was edited from one that was moved or copied, and whose path another has taken.
//!
//! Only the text can tell: editors replace a file when they save it, and a copy is a new file. So a retired run's
//! text is compared with what followed it at its path, and with the files around. In doubt, its results are kept.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::layout::{Store, is_store};
use super::owner::Owner;
use super::roots::NO_RUN;
use super::study::StudyId;
use crate::digest::Digest;

/// A file that has less of a manifest's text than this is another manifest.
const LEAST_SHARE: f64 = 0.5;
/// A file that has this much of it is a close variant.
const CLOSE_SHARE: f64 = 0.75;
/// How many levels of folders are searched below the project's and the manifest's.
const DEEPEST_SEARCH: usize = 4;
/// No manifest is larger.
const LARGEST_CANDIDATE: u64 = 1 << 20;

/// Results of an earlier manifest at the path of `from`, which the study `to` holds from now on.
#[derive(Clone, Debug, PartialEq)]
pub struct Inheritance {
    pub from: StudyId,
    pub to: StudyId,
    /// False if no file has that manifest's text. The path of `to` is then made up.
    pub is_found: bool,
}

/// Each two words that follow each other in a text, outside its comments.
struct Phrases(HashSet<Digest>);

impl Phrases {
    fn of(text: &str) -> Self {
        let mut words = Vec::new();
        for line in text.lines() {
            let code = line
                .split_whitespace()
                .take_while(|it| !it.starts_with('#'));
            let parts = code.flat_map(|it| it.split(|letter| "{}[],:\"'".contains(letter)));
            words.extend(parts.filter(|word| !word.is_empty()));
        }
        let pairs = words.windows(2).map(|pair| pair.join(" "));
        Self(pairs.map(|pair| Digest::of(pair.as_bytes())).collect())
    }

    /// How much of these another text has, from 0 to 1.
    fn share_in(&self, other: &Self) -> f64 {
        self.0.intersection(&other.0).count() as f64 / self.0.len().max(1) as f64
    }

    /// Whether `other` has any of these that `edited` has lost.
    fn outlives_edit_in(&self, other: &Self, edited: &Self) -> bool {
        let mut lost = self.0.difference(&edited.0);
        lost.any(|phrase| other.0.contains(phrase))
    }
}

/// Finds heirs, and reads each file that could be one only once.
pub(super) struct HeirSearch<'a> {
    store: &'a Store,
    files_under: HashMap<PathBuf, Vec<PathBuf>>,
    phrases: HashMap<PathBuf, Phrases>,
}

impl<'a> HeirSearch<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            files_under: HashMap::new(),
            phrases: HashMap::new(),
        }
    }

    /// `None` if the run's manifest was only edited, so that nothing needs its results.
    pub fn inheritance(&mut self, study: &StudyId, run: &Owner) -> io::Result<Option<Inheritance>> {
        let list = self.store.retired_path(&study.name(), run);
        let text = self.store.origin(&list)?.manifest_text.unwrap_or_default();
        let earlier = Phrases::of(&text);

        let successor = self.successor(study)?;
        let own_share = earlier.share_in(&successor);

        let mut heir = None;
        let mut best_share = LEAST_SHARE;
        for manifest in self.candidates(study) {
            let phrases = self.phrases_in(&manifest);
            let share = earlier.share_in(phrases);
            if manifest == study.manifest || share < best_share {
                continue;
            }
            let is_from_before_the_edit =
                share >= CLOSE_SHARE && earlier.outlives_edit_in(phrases, &successor);
            let may_need_results = share >= 1.0 || is_from_before_the_edit;
            let candidate = StudyId {
                manifest,
                sets: study.sets.clone(),
            };
            // A manifest that has been run holds what it needs by itself, so it takes better evidence.
            let has_been_run = self.store.study_named(&candidate.name())?.is_some();
            if share > own_share || may_need_results && !has_been_run {
                best_share = share;
                heir = Some(candidate);
            }
        }
        if heir.is_none() && own_share >= LEAST_SHARE {
            return Ok(None);
        }
        Ok(Some(Inheritance {
            from: study.clone(),
            is_found: heir.is_some(),
            to: heir.unwrap_or_else(|| replaced(study, &text)),
        }))
    }

    /// The manifest as it was at the study's latest run. The file itself may be broken or gone by now.
    fn successor(&self, study: &StudyId) -> io::Result<Phrases> {
        let text = match self.store.roots_files(&study.name())?.last() {
            Some(latest) => self.store.origin(&latest.path)?.manifest_text,
            None => None,
        };
        Ok(Phrases::of(&text.unwrap_or_default()))
    }

    fn phrases_in(&mut self, manifest: &Path) -> &Phrases {
        let path = self.store.root.join(manifest);
        self.phrases.entry(manifest.into()).or_insert_with(|| {
            // A file that cannot be read has none of the text.
            let bytes = std::fs::read(path).unwrap_or_default();
            Phrases::of(&String::from_utf8_lossy(&bytes))
        })
    }

    /// The YAML files around a study's manifest, relative to the store.
    fn candidates(&mut self, study: &StudyId) -> Vec<PathBuf> {
        let mut folders = Vec::from_iter(study.manifest.parent());
        let project = Path::new("..");
        if study.manifest.starts_with(project) && !study.manifest.starts_with("../..") {
            folders.push(project);
        }
        let mut candidates = Vec::new();
        for folder in folders {
            let files = self.files_under.entry(folder.into()).or_insert_with(|| {
                let mut files = Vec::new();
                find_yaml(&self.store.root, folder, DEEPEST_SEARCH, &mut files);
                files
            });
            candidates.extend_from_slice(files);
        }
        candidates.sort();
        candidates.dedup();
        candidates
    }
}

/// A study for a manifest that is nowhere to be found. Like any other, it holds its results until it is dropped.
fn replaced(study: &StudyId, text: &str) -> StudyId {
    let mut manifest = study.manifest.clone().into_os_string();
    manifest.push(format!("@{}", Digest::of(text.as_bytes()).short()));
    StudyId {
        manifest: manifest.into(),
        sets: study.sets.clone(),
    }
}

/// `folder` and what is found are relative to `root`. Links, hidden folders, stores and whatever cannot be read are
/// passed over.
fn find_yaml(root: &Path, folder: &Path, levels: usize, found: &mut Vec<PathBuf>) {
    let Ok(entries) = std::fs::read_dir(root.join(folder)) else {
        return;
    };
    for entry in entries.flatten() {
        let path = folder.join(entry.file_name());
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            if levels > 0 && !name.starts_with('.') && !is_store(&entry.path()) {
                find_yaml(root, &path, levels - 1, found);
            }
        } else if is_yaml(&name) {
            let file = entry.metadata();
            if file.is_ok_and(|it| it.is_file() && it.len() <= LARGEST_CANDIDATE) {
                found.push(path);
            }
        }
    }
}

/// `study.yaml.old` counts, and what an editor leaves behind does not.
fn is_yaml(name: &str) -> bool {
    let is_from_an_editor = name.starts_with(['.', '#']) || name.ends_with('~');
    let mut endings = name.split('.').skip(1);
    !is_from_an_editor && endings.any(|ending| ["yaml", "yml"].contains(&ending))
}

impl Store {
    /// Gives a retired run's list to the study that inherits it.
    pub(super) fn bequeath(&self, inheritance: &Inheritance, run: &Owner) -> Result<()> {
        let retired = self.retired_path(&inheritance.from.name(), run);
        let inherited = self.roots_path(&inheritance.to.name(), NO_RUN, run);
        let helper = self.helper(&inheritance.to)?;
        self.disk.link(&retired, &inherited)?;
        // Another `gc` may have read the heir's lists already, and not this one yet.
        helper.cancel_sweeps()?;
        Ok(self.disk.remove(&retired)?)
    }
}
