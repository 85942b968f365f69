//! Digests and frozen copies of the files that a manifest names.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use super::{Area, Staging, Store, Writer};
use crate::digest::Digest;

/// Smaller files are hashed in about the time that it takes to look them up.
const WORTH_REMEMBERING: u64 = 1 << 20;
/// A file changed more recently could change again within the same tick of a coarse clock.
const SETTLED_SECONDS: i64 = 3;

impl Store {
    /// Large files are hashed again only when their inode's change time moves. Unlike the modification time,
    /// no program can put that back.
    pub fn source_digest(&self, path: &Path) -> Result<Digest> {
        let stamp_of = |it: &std::fs::Metadata| {
            format!(
                "{} {} {} {} {}",
                it.len(),
                it.mtime(),
                it.mtime_nsec(),
                it.ctime(),
                it.ctime_nsec()
            )
        };
        let before = fs_err::metadata(path)?;
        let (entry, stamp) = (
            self.area(Area::Hashes)
                .join(format!("{}-{}", before.dev(), before.ino())),
            stamp_of(&before),
        );
        let large = before.len() >= WORTH_REMEMBERING;
        let remembered = || {
            self.disk
                .read_link(&entry)
                .ok()??
                .to_str()?
                .strip_prefix(&stamp)?
                .strip_prefix(' ')?
                .parse()
                .ok()
        };
        if let Some(digest) = large.then(remembered).flatten() {
            return Ok(digest);
        }
        let settled = before.ctime() + SETTLED_SECONDS
            <= SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() as i64;
        let digest = self
            .disk
            .hash(path)?
            .with_context(|| format!("{} is gone", path.display()))?;
        if large && settled && self.exists() && stamp == stamp_of(&fs_err::metadata(path)?) {
            // Only a saving, so a read-only store is no error.
            let _ = self.disk.remove(&entry).and_then(|()| {
                self.disk
                    .symlink(format!("{stamp} {digest}").as_ref(), &entry)
            });
        }
        Ok(digest)
    }
}

impl Store {
    /// Makes a copy that a job can read while the user edits the original.
    pub fn freeze(&self, source: &Path, expected: Digest, copy: &Path) -> Result<()> {
        ensure!(
            self.copy(source, copy)? == Some(expected),
            "{} changed after this run started: run again",
            source.display()
        );
        Ok(())
    }

    fn copy(&self, source: &Path, copy: &Path) -> Result<Option<Digest>> {
        self.disk.create_parent(copy)?;
        io::copy(
            &mut io::BufReader::with_capacity(1 << 20, fs_err::File::open(source)?),
            &mut self.disk.create(copy)?,
        )?;
        Ok(self.disk.hash(copy)?)
    }
}

impl Writer<'_> {
    /// Freezes a file for the rest of this run, once.
    pub fn keep_source(&self, source: &Path, expected: Digest) -> Result<PathBuf> {
        let kept = self.folder().join(expected.to_string());
        if self.kept_source(expected).is_none() {
            let copy = self.scratch();
            self.store.freeze(source, expected, &copy)?;
            self.store.disk.sync(&copy)?;
            self.store.disk.rename(&copy, &kept)?;
        }
        Ok(kept)
    }

    pub fn kept_source(&self, digest: Digest) -> Option<PathBuf> {
        Some(self.folder().join(digest.to_string())).filter(|kept| kept.exists())
    }
}

impl Staging<'_> {
    /// Takes in an object of another store.
    pub fn adopt(&self, name: &str, object: &Path, expected: Digest) -> Result<()> {
        ensure!(
            Path::new(name).file_name() == Some(name.as_ref()),
            "its record is damaged"
        );
        ensure!(
            self.store.copy(object, &self.folder.join(name))? == Some(expected),
            "it is damaged: run `verify` on its store"
        );
        self.seal([name].into_iter()).map(drop)
    }
}
