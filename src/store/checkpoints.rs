//! Checkpoints. They lie under their job's key, so no other job can pick one up. Each part ends in the digest of
//! the rest.

use std::io;

use super::key::Key;
use super::layout::Store;
use super::writer::Writer;
use crate::digest::Digest;

const PROGRESS: &str = "progress";

impl Store {
    /// `None` for a part that is missing or damaged.
    pub fn load_checkpoint(&self, key: Key, part: &str) -> io::Result<Option<Vec<u8>>> {
        let path = self.checkpoint_folder(key).join(part);
        let mut bytes = self.disk.read(&path)?.unwrap_or_default();
        let Some(length) = bytes.len().checked_sub(blake3::OUT_LEN) else {
            return Ok(None);
        };
        let digest = bytes.split_off(length);
        let is_intact = digest == Digest::of(&bytes).as_bytes();
        Ok(is_intact.then_some(bytes))
    }

    /// How much of a job its checkpoint holds, from 0 to 1.
    pub fn checkpoint_progress(&self, key: Key) -> io::Result<Option<f64>> {
        let bytes = self.load_checkpoint(key, PROGRESS)?.unwrap_or_default();
        Ok(bytes.try_into().ok().map(f64::from_le_bytes))
    }
}

impl Writer<'_> {
    pub fn save_checkpoint(&self, key: Key, part: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.store.checkpoint_folder(key).join(part);
        self.replace_with_parts(&path, &[bytes, Digest::of(bytes).as_bytes()])
    }

    pub fn save_checkpoint_progress(&self, key: Key, fraction: f64) -> io::Result<()> {
        self.save_checkpoint(key, PROGRESS, &fraction.to_le_bytes())
    }

    pub fn drop_checkpoint(&self, key: Key, part: &str) -> io::Result<()> {
        let path = self.store.checkpoint_folder(key).join(part);
        self.store.disk.remove(&path)
    }
}
