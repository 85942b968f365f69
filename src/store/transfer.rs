//! Takes in the results of another store, with one sync for many of them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::key::Key;
use super::layout::Store;
use super::records::Record;
use super::roots::Line;
use super::writer::Writer;
use crate::kind::StoredFile;
use crate::parallel::try_map;

/// An interrupted transfer loses at most about this much of its work.
const MOST_PENDING_BYTES: u64 = 1 << 30;
const MOST_PENDING_RESULTS: usize = 20_000;

pub struct Transfer<'a> {
    from: &'a Store,
    to: &'a Writer<'a>,
    added: HashSet<Key>,
    /// Results that wait for a flush, each with its instance's name.
    pending: Vec<(Record, String)>,
    pending_bytes: u64,
}

impl<'a> Transfer<'a> {
    pub fn new(from: &'a Store, to: &'a Writer<'a>) -> Self {
        Self {
            from,
            to,
            added: HashSet::new(),
            pending: Vec::new(),
            pending_bytes: 0,
        }
    }

    pub fn has(&self, key: Key) -> bool {
        self.added.contains(&key)
    }

    /// The result is copied by the next [`Self::flush`] at the latest.
    pub fn add(&mut self, record: Record, instance_name: String) -> Result<()> {
        for (name, file) in &record.files {
            ensure!(
                Path::new(name).file_name() == Some(name.as_ref()),
                "cannot copy {name} of {instance_name}: its record is damaged"
            );
            self.pending_bytes += file.size;
        }
        self.added.insert(record.key);
        self.pending.push((record, instance_name));
        if self.pending_bytes > MOST_PENDING_BYTES || self.pending.len() >= MOST_PENDING_RESULTS {
            self.flush()?;
        }
        Ok(())
    }

    /// Copies the pending results' files, checks their digests, and publishes them.
    pub fn flush(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        if pending.is_empty() {
            return Ok(());
        }
        let writer = self.to;
        let mut digests = HashSet::new();
        let mut objects = Vec::new();
        for (record, instance) in &pending {
            for (name, file) in &record.files {
                if digests.insert(file.digest) {
                    objects.push((file, name, instance));
                }
            }
        }
        writer.append_roots(digests.into_iter().map(Line::Object))?;

        let objects = try_map(objects, |(file, name, instance)| {
            let copy = self.copy_object(file);
            let copy = copy.with_context(|| format!("cannot copy {name} of {instance}"))?;
            anyhow::Ok((copy, file))
        })?;
        let records = try_map(pending.iter().collect(), |(record, _)| {
            writer.write_record(record).map(|file| (record, file))
        })?;
        writer.store.disk.sync_file_system(&writer.folder())?;

        try_map(objects, |(copy, file)| {
            writer.link_object(&copy, file)?;
            writer.store.disk.remove(&copy)
        })?;
        try_map(records, |(record, file)| writer.conclude(record, &file))?;
        Ok(())
    }

    /// To a scratch file.
    fn copy_object(&self, file: &StoredFile) -> Result<PathBuf> {
        let disk = &self.to.store.disk;
        let copy = self.to.scratch();
        ensure!(
            disk.copy_and_hash(&self.from.path(file), &copy)? == file.digest,
            "it is damaged: run `verify` on its store"
        );
        disk.make_read_only(&copy)?;
        Ok(copy)
    }
}
