//! Views: trees of links, in which other tools find a sweep by glob.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::layout::{Area, Store};
use super::writer::Writer;
use crate::digest::Digest;
use crate::kind::StoredFile;

/// What readers of Hive partitions take for null.
const NULL_LABEL: &str = "__HIVE_DEFAULT_PARTITION__";
/// The way from `views/<name>` back to the store's root.
const UP_FROM_A_VIEW: &str = "../../";

/// One instance's folder in a view.
pub struct ViewEntry<'a> {
    pub stage: &'a str,
    /// Axis names, with a label or null.
    pub labels: Vec<(&'a str, Option<String>)>,
    /// `None` while the instance has no result.
    pub files: Option<&'a BTreeMap<String, StoredFile>>,
}

/// What a folder should hold.
#[derive(Default)]
struct Tree<'a> {
    folders: HashMap<String, Tree<'a>>,
    files: Option<&'a BTreeMap<String, StoredFile>>,
}

/// What a folder still lacks.
#[derive(Default)]
struct Missing<'a> {
    /// By name, with their targets.
    links: HashMap<&'a str, PathBuf>,
    copies: HashMap<PathBuf, &'a StoredFile>,
}

impl<'a> Tree<'a> {
    fn of(entries: &[ViewEntry<'a>]) -> Self {
        let stage_twins = case_twins(entries.iter().map(|entry| ("", entry.stage)));
        let labels = entries.iter().flat_map(|entry| &entry.labels);
        let labels = labels.filter_map(|(axis, label)| Some((*axis, label.as_deref()?)));
        let label_twins = case_twins(labels);

        let mut root = Self::default();
        for entry in entries.iter().filter(|entry| entry.files.is_some()) {
            let stage = escape(entry.stage, stage_twins.contains(&("", entry.stage)));
            let mut tree = root.folders.entry(stage).or_default();
            for (axis, label) in &entry.labels {
                let label = match label {
                    Some(label) => escape(label, label_twins.contains(&(*axis, label))),
                    None => NULL_LABEL.into(),
                };
                tree = tree.folders.entry(format!("{axis}={label}")).or_default();
            }
            tree.files = entry.files;
        }
        root
    }

    /// `up` leads from the folder to the store's root.
    fn links_and_copies(&self, up: &str) -> Missing<'a> {
        let mut all = Missing::default();
        for (name, file) in self.files.into_iter().flatten() {
            let target = match copy_name(name, file) {
                Some(copy) => {
                    all.copies.insert(copy.clone(), file);
                    copy
                }
                None => Path::new(up).join(Area::Objects.sharded(file.digest, "")),
            };
            all.links.insert(name, target);
        }
        all
    }
}

impl Store {
    fn view_folder(&self, view: &str) -> PathBuf {
        self.root.join("views").join(view)
    }

    /// A link to the name of the study that has the view.
    fn view_owner(&self, view: &str) -> PathBuf {
        self.area(Area::ViewOwners).join(view.to_lowercase())
    }

    pub(super) fn remove_views_of(&self, study: &str) -> io::Result<()> {
        for view in self.disk.list(&self.view_folder(""))? {
            let owner = self.disk.read_link(&self.view_owner(&view))?;
            if owner.as_deref() == Some(Path::new(study)) {
                self.clear_view_folder(&self.view_folder(&view), UP_FROM_A_VIEW)?;
                self.disk.remove(&self.view_owner(&view))?;
            }
        }
        Ok(())
    }

    fn clear_view_folder(&self, folder: &Path, up: &str) -> io::Result<()> {
        self.prune(folder, &Tree::default(), up)?;
        self.disk.remove_if_empty(folder)
    }

    /// Removes the results that do not belong in a folder, and leaves the user's own files.
    fn prune<'a>(&self, folder: &Path, wanted: &Tree<'a>, up: &str) -> io::Result<Missing<'a>> {
        let objects = Path::new(up).join(Area::Objects.path());
        let mut missing = wanted.links_and_copies(up);
        for (name, is_folder) in self.disk.entries(folder)? {
            let path = folder.join(&name);
            if is_folder {
                if !wanted.folders.contains_key(&name) {
                    self.clear_view_folder(&path, &format!("{up}../"))?;
                }
                continue;
            }
            let is_stale = match self.disk.read_link(&path)? {
                Some(target) if missing.links.get(name.as_str()) == Some(&target) => {
                    missing.links.remove(name.as_str());
                    false
                }
                Some(target) => is_copy(&target) || target.starts_with(&objects),
                None if is_copy(name.as_ref()) => missing.copies.remove(Path::new(&name)).is_none(),
                None => self.is_flattened_link(&path)?,
            };
            if is_stale {
                self.disk.remove(&path)?;
            } else if missing.links.contains_key(name.as_str()) {
                return Err(io::Error::other(format!(
                    "{} is not trustbell's, and stands where a result belongs: move it",
                    path.display()
                )));
            }
        }
        Ok(missing)
    }

    /// A copy of the store that followed the links has read-only copies of objects in their place. A link that
    /// another run has just removed counts too.
    fn is_flattened_link(&self, path: &Path) -> io::Result<bool> {
        let Some(file) = self.disk.metadata(path)? else {
            return Ok(true);
        };
        let may_be_copy = file.is_symlink() || file.is_file() && file.permissions().readonly();
        if !may_be_copy {
            return Ok(false);
        }
        let digest = self.disk.hash(path)?;
        Ok(digest.is_none_or(|digest| self.object(digest).exists()))
    }
}

impl Writer<'_> {
    /// The folder of the study's view. It has the manifest's stem, unless another manifest that still exists has
    /// that name, or the study has overrides.
    pub fn view(&self) -> io::Result<PathBuf> {
        let stem = self.study.stem();
        if self.study.sets.is_empty() && !stem.starts_with('.') {
            self.free_if_abandoned(&stem)?;
            if self.take_view(&stem)? {
                return Ok(self.store.view_folder(&stem));
            }
        }
        let name = self.study.name();
        self.take_view(&name)?;
        Ok(self.store.view_folder(&name))
    }

    /// Frees a view's name for this study, if the manifest that has it is gone.
    fn free_if_abandoned(&self, view: &str) -> io::Result<()> {
        let store = self.store;
        let Some(holder) = store.disk.read_link(&store.view_owner(view))? else {
            return Ok(());
        };
        let holder = holder.to_string_lossy();
        if holder == self.study.name() {
            return Ok(());
        }
        let study = store.study_named(&holder)?;
        if study.is_some_and(|study| store.manifest_path(&study).exists()) {
            return Ok(());
        }
        store.remove_views_of(&holder)?;
        store.disk.remove(&store.view_owner(view))?;
        store.remove_views_of(&self.study.name())
    }

    /// Whether the view is now this study's.
    fn take_view(&self, view: &str) -> io::Result<bool> {
        let owner = self.store.view_owner(view);
        let name = self.study.name();
        self.store.disk.ensure_symlink(name.as_ref(), &owner)
    }

    /// Makes a view show exactly these entries.
    pub fn show(&self, view: &Path, entries: &[ViewEntry]) -> io::Result<()> {
        self.fill(view, &Tree::of(entries), UP_FROM_A_VIEW)
    }

    fn fill(&self, folder: &Path, wanted: &Tree, up: &str) -> io::Result<()> {
        let disk = &self.store.disk;
        let missing = self.store.prune(folder, wanted, up)?;
        for (name, file) in missing.copies {
            if let Some(bytes) = disk.read(&self.store.path(file))? {
                self.replace(&folder.join(name), &bytes)?;
            }
        }
        for (name, target) in missing.links {
            let link = folder.join(name);
            // A run beside this one may remove the folder while it is still empty, so there is a second try.
            if disk.symlink(&target, &link).is_err() {
                disk.symlink(&target, &link)?;
            }
        }
        if wanted.folders.is_empty() && wanted.files.is_none() {
            return disk.remove_if_empty(folder);
        }
        let up = format!("{up}../");
        let folders = wanted.folders.par_iter();
        folders.try_for_each(|(name, inner)| self.fill(&folder.join(name), inner, &up))
    }
}

/// A browser goes by the name at the end of a link, and objects have no endings. So the link of a page or a picture
/// leads to a copy beside it, named `.DIGEST.html`.
fn copy_name(name: &str, file: &StoredFile) -> Option<PathBuf> {
    match name.rsplit_once('.') {
        Some((_, ending @ ("html" | "svg"))) => Some(format!(".{}.{ending}", file.digest).into()),
        _ => None,
    }
}

fn is_copy(name: &Path) -> bool {
    let hidden = name.to_str().and_then(|name| name.strip_prefix('.'));
    let parts = hidden.and_then(|name| name.split_once('.'));
    parts.is_some_and(|(digest, _)| digest.parse::<Digest>().is_ok())
}

/// Of names in groups, those that another of the same group equals but for case.
fn case_twins<'a>(names: impl Iterator<Item = (&'a str, &'a str)>) -> HashSet<(&'a str, &'a str)> {
    let distinct: HashSet<_> = names.collect();
    let mut by_lowercase: HashMap<_, Vec<_>> = HashMap::new();
    for (group, name) in distinct {
        let alike = by_lowercase
            .entry((group, name.to_lowercase()))
            .or_default();
        alike.push((group, name));
    }
    let twins = by_lowercase.into_values().filter(|alike| alike.len() > 1);
    twins.flatten().collect()
}

/// Percent-encoding, which readers of Hive partitions undo. Twins have their capitals encoded too, for file
/// systems that ignore case.
pub fn escape(label: &str, encode_capitals: bool) -> String {
    let mut escaped = String::new();
    for byte in label.bytes() {
        match byte {
            b'A'..=b'Z' if !encode_capitals => escaped.push(byte.into()),
            b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-' => escaped.push(byte.into()),
            _ => escaped += &format!("%{byte:02X}"),
        }
    }
    escaped
}
