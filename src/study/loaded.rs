//! Loading a study, and finding its store.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::engine::{Plan, Selection};
use crate::kind::{Environment, Registration};
use crate::manifest::{Document, Error, LoadOptions, Manifest};
use crate::store::{Store, StudyId};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Values in place of those of some axes or vars, by name, each as YAML.
    pub sets: Vec<(String, String)>,
    /// By default, the nearest `cache/` at or above the manifest, or else a new one beside it.
    pub store: Option<PathBuf>,
    /// What `command` stages inherit. Its `HOME` is what `~/` means in a path.
    pub environment: Environment,
}

/// Some of a study's instances, and with them all that they need. The default is every instance.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    pub stages: Vec<String>,
    /// Axes by name, each with one label or several with commas between them.
    pub filters: Vec<(String, String)>,
}

/// A valid manifest and its store. It stands for the manifest and its files as they were when it was loaded: load it
/// again to take up an edit.
pub struct Study<'k> {
    pub(super) plan: Plan<'k>,
    pub(super) store: Store,
    pub(super) id: StudyId,
    pub(super) options: Options,
    path: PathBuf,
    /// `None` if it was read from `path`.
    text: Option<String>,
    kinds: &'k [Registration],
}

impl<'k> Study<'k> {
    /// Refuses a manifest with a mistake, or whose stages do not belong together. It runs nothing.
    pub fn open(path: &Path, options: &Options, kinds: &'k [Registration]) -> Result<Self> {
        Self::load(path.to_owned(), None, options, kinds)
    }

    /// The same for YAML or JSON whose paths are relative to `folder`. The `name` serves as a file's name does: for
    /// the view, in messages, and for `gc`, to which another text of this name is an edit.
    pub fn from_text(
        text: &str,
        folder: &Path,
        name: &str,
        options: &Options,
        kinds: &'k [Registration],
    ) -> Result<Self> {
        if Path::new(name).file_name() != Some(OsStr::new(name)) {
            let message = format!("`{name}` cannot name a study");
            return Err(Error::unplaced(message, "give a name without `/`").into());
        }
        Self::load(folder.join(name), Some(text.to_owned()), options, kinds)
    }

    fn load(
        path: PathBuf,
        text: Option<String>,
        options: &Options,
        kinds: &'k [Registration],
    ) -> Result<Self> {
        let manifest = load_manifest(&path, text.as_deref(), options, kinds)?;
        let store = find_store(&path, options.store.as_deref())?;
        let id = match text {
            None => StudyId::new(&store, &path, &options.sets)?,
            Some(_) => {
                let mut id = StudyId::new(&store, &path.with_file_name("."), &options.sets)?;
                id.manifest.extend(path.file_name());
                id
            }
        };
        Ok(Self {
            plan: Plan::new(Arc::new(manifest), &store)?,
            store,
            id,
            options: options.clone(),
            path,
            text,
            kinds,
        })
    }

    pub fn manifest(&self) -> &Manifest<'k> {
        &self.plan.manifest
    }

    pub fn plan(&self) -> &Plan<'k> {
        &self.plan
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What the store knows this study by.
    pub fn id(&self) -> &StudyId {
        &self.id
    }

    pub(super) fn select(&self, targets: &Targets) -> Result<Selection, Error> {
        Selection::new(self.manifest(), &targets.stages, &targets.filters)
    }

    /// For a trial, the manifest without its overrides, if it is valid so.
    pub(super) fn manifest_as_written(&self) -> Option<Manifest<'k>> {
        if self.options.sets.is_empty() {
            return None;
        }
        let options = Options {
            sets: Vec::new(),
            ..self.options.clone()
        };
        load_manifest(&self.path, self.text.as_deref(), &options, self.kinds).ok()
    }
}

fn load_manifest<'k>(
    path: &Path,
    text: Option<&str>,
    options: &Options,
    kinds: &'k [Registration],
) -> Result<Manifest<'k>, Error> {
    let document = match text {
        Some(text) => Document::Text { text, path },
        None => Document::File(path),
    };
    let options = LoadOptions {
        sets: options.sets.clone(),
        home: options
            .environment
            .get(OsStr::new("HOME"))
            .map(PathBuf::from),
    };
    Manifest::load(document, &options, kinds)
}

/// The `chosen` store, or else the one that belongs to a manifest or a folder. It need not exist yet.
pub fn find_store(near: &Path, chosen: Option<&Path>) -> Result<Store> {
    let folder = if near.is_dir() {
        near
    } else {
        near.parent().unwrap_or(near)
    };
    match chosen {
        Some(root) => open_store(root),
        None => open_store(&Store::nearest(folder)),
    }
}

pub fn open_store(root: &Path) -> Result<Store> {
    if root.exists() && !root.is_dir() {
        let message = format!("the store {} is not a folder", root.display());
        return Err(Error::unplaced(message, "name a folder with `--cache DIR`").into());
    }
    Store::open(root).map_err(|error| Error::unplaced(format!("{error:#}"), "").into())
}
