//! Takes in the results of another store, with one sync for many of them.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::key::Key;
use super::layout::Store;
use super::publish::Staging;
use super::records::Record;
use super::writer::Writer;
use crate::kind::{Artifact, StoredFile};

/// An interrupted transfer loses at most about this much of its work.
const MOST_PENDING_BYTES: u64 = 1 << 30;

pub struct Transfer<'a> {
    from: &'a Store,
    to: &'a Writer<'a>,
    pending: HashMap<Key, Pending<'a>>,
    pending_bytes: u64,
}

/// A result that is copied, and neither durable nor published.
struct Pending<'a> {
    staging: Staging<'a>,
    record: Record,
    record_file: PathBuf,
}

impl<'a> Transfer<'a> {
    pub fn new(from: &'a Store, to: &'a Writer<'a>) -> Self {
        Self {
            from,
            to,
            pending: HashMap::new(),
            pending_bytes: 0,
        }
    }

    /// The result that the receiving store has for a key, or is about to get.
    pub fn look_up(&self, key: Key) -> io::Result<Option<Artifact>> {
        match self.pending.get(&key) {
            Some(pending) => Ok(Some(pending.record.artifact())),
            None => self.to.store.look_up(key),
        }
    }

    /// Copies a result's files and checks their digests. It is published by a later [`Self::flush`].
    pub fn add(&mut self, record: Record, instance_name: &str) -> Result<()> {
        let staging = self.to.stage()?;
        for (name, file) in &record.files {
            self.copy_object(&staging, name, file)
                .with_context(|| format!("cannot copy {name} of {instance_name}"))?;
            self.pending_bytes += file.size;
        }
        let record_file = self.to.prepare_record(&record)?;
        self.pending.insert(
            record.key,
            Pending {
                staging,
                record,
                record_file,
            },
        );
        if self.pending_bytes > MOST_PENDING_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn copy_object(&self, staging: &Staging, name: &str, file: &StoredFile) -> Result<()> {
        let is_plain_name = Path::new(name).file_name() == Some(name.as_ref());
        ensure!(is_plain_name, "its record is damaged");
        let disk = &self.to.store.disk;
        let copy = staging.folder.join(name);
        let digest = disk.copy_and_hash(&self.from.path(file), &copy)?;
        ensure!(
            digest == Some(file.digest),
            "it is damaged: run `verify` on its store"
        );
        Ok(disk.make_read_only(&copy)?)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        self.to.store.disk.sync_file_system(&self.to.folder())?;
        for (_, pending) in self.pending.drain() {
            self.to
                .link_result(&pending.staging, &pending.record, &pending.record_file)?;
        }
        self.pending_bytes = 0;
        Ok(())
    }
}
