//! Staging and publishing.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};

use super::owner::{CLAIM_PATIENCE, FILE_PATIENCE, Owner};
use super::{Area, FORMAT, Key, MARKER, Record, Store, Study};
use crate::digest::Digest;
use crate::kind::{Artifact, StoredFile};

/// One run's right to write. Dropping it removes whatever it did not publish.
pub struct Writer<'a> {
    pub(super) store: &'a Store,
    pub(super) owner: Owner,
    /// The file of the keys that this run uses.
    pub(super) roots: PathBuf,
    /// It works for another run, whose roots hold what it publishes.
    is_helper: bool,
    scratch_names: AtomicU64,
}

impl Store {
    /// `plan` identifies what the study's manifest says now.
    pub fn writer(&self, study: &Study, plan: Digest) -> Result<Writer<'_>> {
        self.start_writing(study, Some(plan))
    }

    /// For a worker that carries out some jobs of a study's run.
    pub fn helper(&self, study: &Study) -> Result<Writer<'_>> {
        self.start_writing(study, None)
    }

    fn start_writing(&self, study: &Study, plan: Option<Digest>) -> Result<Writer<'_>> {
        let mut writer = Writer {
            store: self,
            owner: Owner::new(),
            roots: PathBuf::new(),
            is_helper: plan.is_none(),
            scratch_names: AtomicU64::new(0),
        };
        self.disk.create_folder(&writer.folder())?;
        if !self.exists() {
            writer.replace(
                &self.root.join(MARKER),
                format!("format {FORMAT}\n").as_bytes(),
            )?;
        }
        for folder in self.abandoned_staging()? {
            // It may be another user's, and `gc` will report it.
            self.disk.remove_tree(&folder).ok();
        }
        writer.roots = writer.start_roots(study, plan)?;
        Ok(writer)
    }

    pub(super) fn abandoned_staging(&self) -> io::Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for owner in self
            .disk
            .list(&self.area(Area::Staging))?
            .iter()
            .filter_map(|name| name.parse::<Owner>().ok())
        {
            if !self.is_alive(&owner, FILE_PATIENCE)? {
                folders.push(self.area(Area::Staging).join(owner.to_string()));
            }
        }
        Ok(folders)
    }

    pub(super) fn is_claimed(&self, key: Key) -> io::Result<bool> {
        let holder = self
            .disk
            .read_link(&self.claim_path(key))?
            .and_then(|link| link.to_str()?.parse::<Owner>().ok());
        holder.map_or(Ok(false), |holder| self.is_alive(&holder, CLAIM_PATIENCE))
    }

    pub(super) fn claim_path(&self, key: Key) -> PathBuf {
        self.area(Area::Claims).join(key.to_string())
    }

    /// Whether a key's last attempt failed.
    pub fn has_failed(&self, key: Key) -> bool {
        self.log_path(key).exists()
    }

    pub(super) fn log_path(&self, key: Key) -> PathBuf {
        self.area(Area::Logs).join(format!("{key}.log"))
    }
}

impl<'a> Writer<'a> {
    pub fn store(&self) -> &'a Store {
        self.store
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.store.area(Area::Staging).join(self.owner.to_string())
    }

    /// No other writer of any store gives the same.
    pub fn unique_name(&self) -> String {
        Digest::of(
            format!(
                "{}-{}",
                self.owner,
                self.scratch_names.fetch_add(1, Relaxed)
            )
            .as_bytes(),
        )
        .short()
    }

    /// An unused name on the store's file system.
    pub(super) fn scratch(&self) -> PathBuf {
        self.folder()
            .join(self.scratch_names.fetch_add(1, Relaxed).to_string())
    }

    fn write_scratch(&self, parts: &[&[u8]]) -> io::Result<PathBuf> {
        let scratch = self.scratch();
        let mut file = self.store.disk.create(&scratch)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        self.store.disk.sync(&scratch)?;
        Ok(scratch)
    }

    pub(super) fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.replace_with_parts(path, &[bytes])
    }

    pub(super) fn replace_with_parts(&self, path: &Path, parts: &[&[u8]]) -> io::Result<()> {
        let scratch = self.write_scratch(parts)?;
        self.store.disk.create_parent(path)?;
        self.store.disk.rename(&scratch, path)
    }

    /// Shows other hosts that this run is alive. Call it every few seconds.
    pub fn heartbeat(&self) {
        // At worst another run repeats some work.
        self.store.disk.touch(&self.folder()).ok();
    }

    /// False while another live run is working on the key. Where claims fail, the work is simply done.
    pub fn claim(&self, key: Key) -> bool {
        let (disk, path, owner) = (
            &self.store.disk,
            self.store.claim_path(key),
            PathBuf::from(self.owner.to_string()),
        );
        let claim = || {
            if disk.symlink(&owner, &path)? || disk.read_link(&path)?.as_ref() == Some(&owner) {
                return Ok(true);
            }
            if self.store.is_claimed(key)? {
                return Ok(false);
            }
            disk.remove(&path)?;
            disk.symlink(&owner, &path)
        };
        claim().unwrap_or(true)
    }

    pub fn release(&self, key: Key) {
        // A claim that stays behind lapses when this run ends.
        self.store.disk.remove(&self.store.claim_path(key)).ok();
    }

    pub fn write_log(&self, key: Key, text: &str) -> io::Result<PathBuf> {
        self.replace(&self.store.log_path(key), text.as_bytes())?;
        Ok(self.store.log_path(key))
    }

    pub fn stage(&self) -> io::Result<Staging<'_>> {
        let staging = Staging {
            store: self.store,
            folder: self.scratch(),
            scratch_names: AtomicU64::new(0),
        };
        self.store.disk.create_folder(&staging.folder)?;
        Ok(staging)
    }

    /// Moves a job's files into the store and links its record. If an intact record is there first, that one
    /// stands, and is returned.
    pub fn publish(&self, staging: Staging, record: &Record) -> Result<Artifact> {
        let (store, disk) = (self.store, &self.store.disk);
        self.root_objects(record.files.values().map(|file| file.digest))?;
        for (name, file) in &record.files {
            disk.create_parent(&store.path(file))?;
            // An object of this name has the same bytes, or is damaged and is hereby mended.
            disk.rename(&staging.folder.join(name), &store.path(file))?;
        }
        let (scratch, path) = (
            self.write_scratch(&[&serde_json::to_vec(record)?])?,
            store.record_path(record.key),
        );
        disk.create_parent(&path)?;
        let earlier = if disk.link(&scratch, &path)? {
            None
        } else {
            store.look_up(record.key)?
        };
        if earlier.is_none() {
            // This retires a record whose files are lost. After a successful link it does nothing.
            disk.rename(&scratch, &path)?;
        }
        // What stays behind here is garbage for `gc`.
        let _ = (
            disk.remove(&scratch),
            disk.remove(&store.log_path(record.key)),
        );
        disk.remove_tree(&store.checkpoint_folder(record.key)).ok();
        Ok(earlier.unwrap_or_else(|| record.artifact()))
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if self.is_helper {
            // A sweep that has not seen the new records yet would take their objects for garbage.
            self.root_keys(std::iter::empty())
                .and_then(|()| self.store.disk.remove(&self.roots))
                .ok();
        }
        self.store.disk.remove_tree(&self.folder()).ok();
    }
}

/// The folder in which one job writes.
pub struct Staging<'a> {
    pub(super) store: &'a Store,
    pub(super) folder: PathBuf,
    scratch_names: AtomicU64,
}

impl Staging<'_> {
    /// A new folder, under a name that no product can have.
    pub fn scratch(&self) -> io::Result<PathBuf> {
        let folder = self
            .folder
            .join(format!(".{}", self.scratch_names.fetch_add(1, Relaxed)));
        self.store.disk.create_folder(&folder)?;
        Ok(folder)
    }

    pub fn create(&self, name: &str) -> io::Result<impl Write + Send + use<'_>> {
        self.store.disk.create(&self.folder.join(name))
    }

    /// Hashes the named files, and makes them durable and read-only.
    pub fn seal<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
    ) -> Result<BTreeMap<String, StoredFile>> {
        let disk = &self.store.disk;
        let seal = |name: &str| {
            let path = self.folder.join(name);
            let digest = disk
                .hash(&path)?
                .with_context(|| format!("the stage did not write {name}"))?;
            disk.make_read_only(&path)?;
            disk.sync(&path)?;
            Ok((
                name.to_owned(),
                StoredFile {
                    digest,
                    size: disk.size(&path)?,
                },
            ))
        };
        names.map(seal).collect()
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        self.store.disk.remove_tree(&self.folder).ok();
    }
}
