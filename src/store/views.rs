//! Views: trees of links, in which other tools find a sweep by glob.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Area, Store, Study, Writer, area_path, sharded};
use crate::digest::Digest;
use crate::kind::StoredFile;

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

impl Store {
    fn view_owner(&self, view: &str) -> PathBuf {
        self.area(Area::ViewOwners).join(view.to_lowercase())
    }

    pub(super) fn remove_views_of(&self, study: &str) -> io::Result<()> {
        let views = self.root.join("views");
        for view in self.disk.list(&views)? {
            if self
                .disk
                .read_link(&self.view_owner(&view))?
                .is_some_and(|owner| owner == Path::new(study))
            {
                self.sync(None, &views.join(&view), &Tree::default(), 2)?;
                self.disk.remove(&self.view_owner(&view))?;
            }
        }
        Ok(())
    }

    /// Makes `folder` hold the links of `wanted`, and no other result. `depth` counts the folders between the
    /// links and the store's root.
    fn sync(
        &self,
        writer: Option<&Writer>,
        folder: &Path,
        wanted: &Tree,
        depth: usize,
    ) -> io::Result<()> {
        let up = "../".repeat(depth);
        let link_to = |name: &str, file: &StoredFile| match name.rsplit_once('.') {
            Some((_, ending @ ("html" | "svg"))) => {
                PathBuf::from(format!(".{}.{ending}", file.digest))
            }
            _ => PathBuf::from(up.clone() + &sharded(Area::Objects, file.digest, "")),
        };
        let files = || wanted.files.into_iter().flatten();
        let mut missing: HashMap<_, _> = files()
            .map(|(name, file)| (name.as_str(), link_to(name, file)))
            .collect();
        let mut copies: HashMap<_, _> = files()
            .map(|(name, file)| (link_to(name, file), file))
            .filter(|(name, _)| is_copy(name))
            .collect();
        for (name, is_folder) in self.disk.entries(folder)? {
            let path = folder.join(&name);
            if is_folder {
                if !wanted.folders.contains_key(&name) {
                    self.sync(None, &path, &Tree::default(), depth + 1)?;
                }
                continue;
            }
            let is_stale = match self.disk.read_link(&path)? {
                None if is_copy(name.as_ref()) => copies.remove(Path::new(&name)).is_none(),
                Some(target) if missing.get(name.as_str()) == Some(&target) => {
                    missing.remove(name.as_str());
                    continue;
                }
                Some(target) => {
                    is_copy(&target) || target.starts_with(up.clone() + area_path(Area::Objects))
                }
                None => self.is_flattened_link(&path)?,
            };
            if is_stale {
                self.disk.remove(&path)?;
            } else if missing.contains_key(name.as_str()) {
                return Err(io::Error::other(format!(
                    "{} is not trustbell's, and stands where a result belongs: move it",
                    path.display()
                )));
            }
        }
        for (name, file) in copies {
            if let (Some(writer), Some(bytes)) = (writer, self.disk.read(&self.path(file))?) {
                writer.replace(&folder.join(name), &bytes)?;
            }
        }
        for (name, target) in missing {
            // A run beside this one may remove the folder while it is still empty.
            let link = || self.disk.symlink(&target, &folder.join(name));
            link().or_else(|_| link())?;
        }
        if wanted.folders.is_empty() && wanted.files.is_none() {
            return self.disk.remove_if_empty(folder);
        }
        wanted
            .folders
            .par_iter()
            .try_for_each(|(name, inner)| self.sync(writer, &folder.join(name), inner, depth + 1))
    }

    /// A copy of the store that followed the links has read-only copies of objects in their place. A link that
    /// another run has just removed counts too.
    fn is_flattened_link(&self, path: &Path) -> io::Result<bool> {
        let Some(file) = self.disk.metadata(path)? else {
            return Ok(true);
        };
        let may_be_copy = file.is_symlink() || file.is_file() && file.permissions().readonly();
        Ok(may_be_copy
            && self
                .disk
                .hash(path)?
                .is_none_or(|digest| self.object(digest).exists()))
    }
}

impl Writer<'_> {
    /// The folder of a study's view. It has the manifest's stem, unless another manifest that still exists has
    /// that name, or the study has overrides.
    pub fn view(&self, study: &Study) -> io::Result<PathBuf> {
        let (store, disk, own) = (self.store, &self.store.disk, PathBuf::from(study.name()));
        let stem = study.stem();
        let stem_is_usable = study.sets.is_empty() && !stem.starts_with('.');
        let holder = disk.read_link(&store.view_owner(&stem))?;
        if let Some(holder) = holder
            .as_ref()
            .filter(|holder| stem_is_usable && **holder != own)
        {
            let name = holder.to_string_lossy();
            if store
                .study_named(&name)?
                .is_none_or(|other| !store.root.join(other.manifest).exists())
            {
                store.remove_views_of(&name)?;
                disk.remove(&store.view_owner(&stem))?;
                store.remove_views_of(&study.name())?;
            }
        }
        let takes = |view: &str| {
            let owner = store.view_owner(view);
            Ok::<_, io::Error>(
                disk.read_link(&owner)?.as_ref() == Some(&own)
                    || disk.symlink(&own, &owner)?
                    || disk.read_link(&owner)?.as_ref() == Some(&own),
            )
        };
        let name = if stem_is_usable && takes(&stem)? {
            stem
        } else {
            takes(&study.name()).map(|_| study.name())?
        };
        Ok(store.root.join("views").join(name))
    }

    /// Makes a view show exactly these entries.
    pub fn show(&self, view: &Path, entries: &[ViewEntry]) -> io::Result<()> {
        let stages = case_twins(entries.iter().map(|entry| ("", entry.stage)));
        let labels = case_twins(
            entries
                .iter()
                .flat_map(|entry| &entry.labels)
                .filter_map(|(axis, label)| Some((*axis, label.as_deref()?))),
        );
        let mut root = Tree::default();
        for entry in entries.iter().filter(|entry| entry.files.is_some()) {
            let mut tree = root
                .folders
                .entry(escape(entry.stage, stages.contains(&("", entry.stage))))
                .or_default();
            for (axis, label) in &entry.labels {
                let label = label
                    .as_ref()
                    .map_or("__HIVE_DEFAULT_PARTITION__".into(), |it| {
                        escape(it, labels.contains(&(*axis, it)))
                    });
                tree = tree.folders.entry(format!("{axis}={label}")).or_default();
            }
            tree.files = entry.files;
        }
        self.store.sync(Some(self), view, &root, 2)
    }
}

/// A browser goes by the name at the end of a link, and objects have no endings. So the link of a page or a picture
/// leads to a copy beside it, named `.DIGEST.html`.
fn is_copy(name: &Path) -> bool {
    let digest = name
        .to_str()
        .and_then(|name| name.strip_prefix('.')?.split_once('.'));
    digest.is_some_and(|(digest, _)| digest.parse::<Digest>().is_ok())
}

/// The names that another of the same group equals but for case.
fn case_twins<'a>(names: impl Iterator<Item = (&'a str, &'a str)>) -> HashSet<(&'a str, &'a str)> {
    let mut by_lowercase: HashMap<_, Vec<_>> = HashMap::new();
    for (group, name) in names.collect::<HashSet<_>>() {
        by_lowercase
            .entry((group, name.to_lowercase()))
            .or_default()
            .push((group, name));
    }
    by_lowercase
        .into_values()
        .filter(|twins| twins.len() > 1)
        .flatten()
        .collect()
}

/// Percent-encoding, which readers of Hive partitions undo. Twins have their capitals encoded too, for file
/// systems that ignore case.
pub fn escape(label: &str, encode_capitals: bool) -> String {
    let mut escaped = String::new();
    for byte in label.bytes() {
        match byte {
            b'A'..=b'Z' if !encode_capitals => escaped.push(byte.into()),
            b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-' => escaped.push(byte.into()),
            _ => write!(escaped, "%{byte:02X}").expect("a string takes any text"),
        }
    }
    escaped
}
