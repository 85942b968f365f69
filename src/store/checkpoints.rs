//! Checkpoints. They lie under their job's key, so no other job can pick one up.

use std::io;
use std::path::PathBuf;

use super::{Area, Key, Store, Writer};
use crate::digest::Digest;

const PROGRESS: &str = "progress";

impl Store {
    pub(super) fn checkpoint_folder(&self, key: Key) -> PathBuf {
        self.area(Area::Checkpoints).join(key.to_string())
    }

    fn read_checkpoint(&self, key: Key, part: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self
            .disk
            .read(&self.checkpoint_folder(key).join(part))?
            .and_then(|mut bytes| {
                let digest = bytes.split_off(bytes.len().checked_sub(32)?);
                (digest == Digest::of(&bytes).as_bytes()).then_some(bytes)
            }))
    }

    /// How much of a job its checkpoint holds, from 0 to 1.
    pub fn checkpoint_progress(&self, key: Key) -> io::Result<Option<f64>> {
        Ok(self
            .read_checkpoint(key, PROGRESS)?
            .and_then(|bytes| bytes.try_into().ok())
            .map(f64::from_le_bytes))
    }
}

/// Each part ends in the digest of the rest.
impl Writer<'_> {
    pub fn save_checkpoint(&self, key: Key, part: &str, bytes: &[u8]) -> io::Result<()> {
        self.replace_with_parts(
            &self.store.checkpoint_folder(key).join(part),
            &[bytes, Digest::of(bytes).as_bytes()],
        )
    }

    pub fn save_checkpoint_progress(&self, key: Key, fraction: f64) -> io::Result<()> {
        self.save_checkpoint(key, PROGRESS, &fraction.to_le_bytes())
    }

    pub fn load_checkpoint(&self, key: Key, part: &str) -> io::Result<Option<Vec<u8>>> {
        self.store.read_checkpoint(key, part)
    }

    pub fn drop_checkpoint(&self, key: Key, part: &str) -> io::Result<()> {
        self.store
            .disk
            .remove(&self.store.checkpoint_folder(key).join(part))
    }
}
