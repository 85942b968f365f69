//! One run's right to write: its folder, its heartbeat and its list of roots.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;

use super::key::{FORMAT, Key};
use super::layout::{Area, Store};
use super::owner::{FILE_PATIENCE, Owner};
use super::roots::{Line, NO_RUN, Origin, RootedKey};
use super::study::StudyId;
use crate::digest::Digest;

/// Dropping it removes whatever it did not publish.
pub struct Writer<'a> {
    pub(super) store: &'a Store,
    pub(super) owner: Owner,
    pub(super) study: StudyId,
    /// The file of the keys that this run uses.
    pub(super) roots: PathBuf,
    origin: Origin,
    scratch_names: AtomicU64,
}

impl Store {
    /// `plan` identifies what the manifest's text means now.
    pub fn writer(&self, study: &StudyId, plan: Digest, manifest_text: &str) -> Result<Writer<'_>> {
        let origin = Origin {
            plan: Some(plan),
            manifest_text: Some(manifest_text.into()),
        };
        let earlier = self.roots_files(&study.name())?;
        let number = earlier.last().map_or(NO_RUN, |file| file.number) + 1;
        let writer = self.start_writing(study, number, origin)?;
        writer.append_roots([Line::Plan(plan), Line::Manifest(manifest_text.into())])?;
        Ok(writer)
    }

    /// For a worker that carries out some jobs of a study's run, whose roots hold what it publishes.
    pub fn helper(&self, study: &StudyId) -> Result<Writer<'_>> {
        self.start_writing(study, NO_RUN, Origin::default())
    }

    fn start_writing(&self, study: &StudyId, number: u64, origin: Origin) -> Result<Writer<'_>> {
        let name = study.name();
        let owner = self.new_owner();
        let writer = Writer {
            store: self,
            study: study.clone(),
            roots: self.roots_path(&name, number, &owner),
            owner,
            origin,
            scratch_names: AtomicU64::new(0),
        };
        self.disk.create_folder(&writer.folder())?;
        if !self.exists() {
            writer.replace(&self.marker_path(), format!("format {FORMAT}\n").as_bytes())?;
        }
        for folder in self.abandoned_staging()? {
            // It may be another user's, and `gc` will report it.
            self.disk.remove_tree(&folder).ok();
        }
        if self.study_named(&name)?.is_none() {
            writer.replace(&self.study_path(&name), &serde_json::to_vec(study)?)?;
        }
        Ok(writer)
    }

    pub(super) fn abandoned_staging(&self) -> io::Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for owner in self.owners_in(Area::Staging)? {
            if !self.is_alive(&owner, FILE_PATIENCE)? {
                folders.push(self.owned_folder(Area::Staging, &owner));
            }
        }
        Ok(folders)
    }

    /// Whether a key's last attempt failed.
    pub fn has_failed(&self, key: Key) -> bool {
        self.log_path(key).exists()
    }
}

impl<'a> Writer<'a> {
    pub fn store(&self) -> &'a Store {
        self.store
    }

    pub fn study(&self) -> &StudyId {
        &self.study
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.store.owned_folder(Area::Staging, &self.owner)
    }

    /// No other writer of any store gives the same.
    pub fn unique_name(&self) -> String {
        let serial = self.scratch_names.fetch_add(1, Relaxed);
        Digest::of(format!("{}-{serial}", self.owner).as_bytes()).short()
    }

    /// An unused name on the store's file system.
    pub(super) fn scratch(&self) -> PathBuf {
        let serial = self.scratch_names.fetch_add(1, Relaxed);
        self.folder().join(serial.to_string())
    }

    /// A new file, which is not durable yet.
    pub(super) fn write_scratch(&self, parts: &[&[u8]]) -> io::Result<PathBuf> {
        let scratch = self.scratch();
        let mut file = self.store.disk.create(&scratch)?;
        for part in parts {
            file.write_all(part)?;
        }
        Ok(scratch)
    }

    pub(super) fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.replace_with_parts(path, &[bytes])
    }

    pub(super) fn replace_with_parts(&self, path: &Path, parts: &[&[u8]]) -> io::Result<()> {
        let disk = &self.store.disk;
        let scratch = self.write_scratch(parts)?;
        disk.sync(&scratch)?;
        disk.create_parent(path)?;
        disk.rename(&scratch, path)
    }

    /// Shows other hosts that this run is alive. Call it every few seconds.
    pub fn heartbeat(&self) {
        // At worst another run repeats some work.
        self.store.disk.touch(&self.folder()).ok();
    }

    pub fn write_log(&self, key: Key, text: &str) -> io::Result<PathBuf> {
        let path = self.store.log_path(key);
        self.replace(&path, text.as_bytes())?;
        Ok(path)
    }

    /// After this, `gc` leaves these keys and their files alone.
    pub fn root_keys(&self, keys: impl IntoIterator<Item = RootedKey>) -> io::Result<()> {
        self.append_roots(keys.into_iter().map(Line::Key))
    }

    pub(super) fn append_roots(&self, lines: impl IntoIterator<Item = Line>) -> io::Result<()> {
        let mut bytes = Vec::new();
        for line in lines {
            // The break comes first, to end whatever a failed write left behind.
            bytes.push(b'\n');
            serde_json::to_writer(&mut bytes, &line)?;
        }
        self.store.disk.append(&self.roots, &bytes)?;
        self.cancel_sweeps()
    }

    pub(super) fn cancel_sweeps(&self) -> io::Result<()> {
        let disk = &self.store.disk;
        for sweeper in self.store.owners_in(Area::Sweeps)? {
            let sweep = self.store.owned_folder(Area::Sweeps, &sweeper);
            let cancelled = self.scratch();
            if disk.rename_if_present(&sweep, &cancelled)? {
                disk.remove_tree(&cancelled).ok();
            }
        }
        Ok(())
    }

    /// Whether the manifest has been edited and run again since this run began. The view is then that run's.
    pub fn is_superseded(&self) -> io::Result<bool> {
        match self.store.roots_files(&self.study.name())?.pop() {
            Some(latest) if latest.path != self.roots => {
                let plan = self.store.origin(&latest.path)?.plan;
                Ok(plan.is_some() && plan != self.origin.plan)
            }
            _ => Ok(false),
        }
    }

    /// Retires the study's earlier runs, since this one has every result.
    pub fn complete(&self) -> io::Result<()> {
        let store = self.store;
        let name = self.study.name();
        store.disk.sync(&self.roots)?;
        for earlier in store.roots_files(&name)? {
            if earlier.path == self.roots {
                break;
            }
            if store.is_running(&earlier)? {
                continue;
            }
            if self.stands_for(&store.origin(&earlier.path)?) {
                store.disk.remove(&earlier.path)?;
            } else {
                let retired = store.retired_path(&name, &earlier.owner);
                store.disk.rename_if_present(&earlier.path, &retired)?;
            }
        }
        Ok(())
    }

    /// Whether an earlier list adds nothing to this run's: it is a helper's, or of the very same manifest.
    fn stands_for(&self, earlier: &Origin) -> bool {
        let text = &earlier.manifest_text;
        let is_same_text = text.is_none() || *text == self.origin.manifest_text;
        earlier.plan.is_none() || earlier.plan == self.origin.plan && is_same_text
    }

    fn is_helper(&self) -> bool {
        self.origin.plan.is_none()
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        // A sweep that has not seen a helper's new records yet would take their objects for garbage.
        if self.is_helper() && self.cancel_sweeps().is_ok() {
            self.store.disk.remove(&self.roots).ok();
        }
        self.store.disk.remove_tree(&self.folder()).ok();
    }
}
