//! Staging and publishing: how a job's files become a result.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};

use super::layout::Store;
use super::records::Record;
use super::roots::Line;
use super::writer::Writer;
use crate::kind::{Artifact, StoredFile};
use crate::parallel::beside;

/// A file of so many bytes is hashed while it goes to the disk.
const WORTH_A_THREAD: u64 = 4 << 20;

/// The folder in which one job writes.
pub struct Staging<'a> {
    store: &'a Store,
    folder: PathBuf,
    scratch_names: AtomicU64,
}

impl Staging<'_> {
    /// A new folder, under a name that no product can have.
    pub fn scratch(&self) -> io::Result<PathBuf> {
        let serial = self.scratch_names.fetch_add(1, Relaxed);
        let folder = self.folder.join(format!(".{serial}"));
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
        let mut files = BTreeMap::new();
        for name in names {
            let path = self.folder.join(name);
            let missing = || format!("the stage did not write {name}");
            let size = disk.metadata(&path)?.with_context(missing)?.len();
            disk.make_read_only(&path)?;
            let (synced, digest) = match size < WORTH_A_THREAD {
                true => (disk.sync(&path), disk.hash(&path)),
                false => beside(|| disk.sync(&path), || disk.hash(&path)),
            };
            synced?;
            let digest = digest?.with_context(missing)?;
            files.insert(name.to_owned(), StoredFile { digest, size });
        }
        Ok(files)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        self.store.disk.remove_tree(&self.folder).ok();
    }
}

impl Writer<'_> {
    pub fn stage(&self) -> io::Result<Staging<'_>> {
        let staging = Staging {
            store: self.store,
            folder: self.scratch(),
            scratch_names: AtomicU64::new(0),
        };
        self.store.disk.create_folder(&staging.folder)?;
        Ok(staging)
    }

    /// Links a job's sealed files into the store, and then its record. If an intact record is there first, that
    /// one stands, and its artifact is returned.
    pub fn publish(&self, staging: Staging, record: &Record) -> Result<Artifact> {
        let objects = record.files.values().map(|file| Line::Object(file.digest));
        self.append_roots(objects)?;
        let record_file = self.write_record(record)?;
        self.store.disk.sync(&self.roots)?;
        self.store.disk.sync(&record_file)?;
        for (name, file) in &record.files {
            self.link_object(&staging.folder.join(name), file)?;
        }
        Ok(self.conclude(record, &record_file)?)
    }

    /// To a scratch file, which is not durable yet.
    pub(super) fn write_record(&self, record: &Record) -> io::Result<PathBuf> {
        self.write_scratch(&[&serde_json::to_vec(record)?])
    }

    /// Links a record that is durable, once its objects are in the store.
    pub(super) fn conclude(&self, record: &Record, record_file: &Path) -> io::Result<Artifact> {
        let store = self.store;
        let earlier = self.link_record(record, record_file)?;
        // What stays behind here is garbage for `gc`.
        let checkpoint = store.checkpoint_folder(record.key);
        store.disk.remove(record_file).ok();
        store.disk.remove(&store.log_path(record.key)).ok();
        store.disk.remove_tree(&checkpoint).ok();
        Ok(earlier.unwrap_or_else(|| record.artifact()))
    }

    /// Replaces only a damaged object. On NFS, a replaced file fails for those who are reading it on other nodes.
    pub(super) fn link_object(&self, staged: &Path, file: &StoredFile) -> io::Result<()> {
        let disk = &self.store.disk;
        let object = self.store.path(file);
        if disk.link(staged, &object)? {
            return Ok(());
        }
        match disk.hash(&object) {
            Ok(Some(digest)) if digest == file.digest => Ok(()),
            _ => disk.rename(staged, &object),
        }
    }

    /// Returns the artifact of a record that was there first.
    fn link_record(&self, record: &Record, record_file: &Path) -> io::Result<Option<Artifact>> {
        let disk = &self.store.disk;
        let path = self.store.record_path(record.key);
        if disk.link(record_file, &path)? {
            return Ok(None);
        }
        let earlier = self.store.look_up(record.key)?;
        if earlier.is_none() {
            // That record has lost its files.
            disk.rename(record_file, &path)?;
        }
        Ok(earlier)
    }
}
