//! Digests and frozen copies of the files that a manifest names.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use super::layout::{Area, Store};
use super::writer::Writer;
use crate::digest::Digest;

/// A smaller file is hashed within about a second, which is not worth any trust in its times.
const WORTH_REMEMBERING: u64 = 1 << 30;
/// A file changed more recently could change again within the same tick of a coarse clock.
const SETTLED_SECONDS: i64 = 3;

/// It includes the inode's change time. Unlike the modification time, no program can put that back.
fn stamp(file: &Metadata) -> String {
    format!(
        "{} {}.{} {}.{}",
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec()
    )
}

impl Store {
    /// A very large file is hashed again only when its stamp changes, and any other always.
    pub fn source_digest(&self, path: &Path) -> Result<Digest> {
        let before = fs_err::metadata(path)?;
        if before.len() < WORTH_REMEMBERING {
            return self.hash_source(path);
        }
        let entry = self.area(Area::Hashes);
        let entry = entry.join(format!("{}-{}", before.dev(), before.ino()));
        if let Some(digest) = self.remembered_digest(&entry, &stamp(&before)) {
            return Ok(digest);
        }

        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() as i64;
        let is_settled = before.ctime() + SETTLED_SECONDS <= now;
        // A write through a memory map moves the times only if its page is clean, as a sync leaves them all.
        let is_clean = self.disk.sync(path).is_ok();
        let digest = self.hash_source(path)?;
        let is_unchanged = stamp(&before) == stamp(&fs_err::metadata(path)?);
        if is_settled && is_clean && is_unchanged && self.exists() {
            // Only a saving, so a read-only store is no error.
            let memory = format!("{} {digest}", stamp(&before));
            self.disk.remove(&entry).ok();
            self.disk.symlink(memory.as_ref(), &entry).ok();
        }
        Ok(digest)
    }

    fn hash_source(&self, path: &Path) -> Result<Digest> {
        let digest = self.disk.hash(path)?;
        digest.with_context(|| format!("{} is gone", path.display()))
    }

    fn remembered_digest(&self, entry: &Path, stamp: &str) -> Option<Digest> {
        let memory = self.disk.read_link(entry).ok()??;
        let (stamp_then, digest) = memory.to_str()?.rsplit_once(' ')?;
        if stamp_then != stamp {
            return None;
        }
        digest.parse().ok()
    }

    /// Makes a copy that a job can read while the user edits the original.
    pub fn freeze(&self, source: &Path, expected: Digest, copy: &Path) -> Result<()> {
        self.disk.create_parent(copy)?;
        ensure!(
            self.disk.copy_and_hash(source, copy)? == expected,
            "{} changed after this run started: run again",
            source.display()
        );
        Ok(())
    }
}

impl Writer<'_> {
    /// Freezes a file for the rest of this run, once.
    pub fn keep_source(&self, source: &Path, expected: Digest) -> Result<PathBuf> {
        let kept = self.kept_path(expected);
        if !kept.exists() {
            let copy = self.scratch();
            self.store.freeze(source, expected, &copy)?;
            self.store.disk.sync(&copy)?;
            self.store.disk.rename(&copy, &kept)?;
        }
        Ok(kept)
    }

    /// Where to read a source: from this run's copy if it has one.
    pub fn source_path(&self, source: &Path, digest: Digest) -> PathBuf {
        let kept = self.kept_path(digest);
        if kept.exists() { kept } else { source.into() }
    }

    fn kept_path(&self, digest: Digest) -> PathBuf {
        self.folder().join(digest.to_string())
    }
}
