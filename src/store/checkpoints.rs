//! Checkpoints. They lie under their job's key, so no other job can pick one up.

use std::io;
use std::path::PathBuf;

use super::{Area, Key, Store, Writer};
use crate::digest::Digest;

impl Store {
    pub(super) fn checkpoint_folder(&self, key: Key) -> PathBuf {
        self.area(Area::Checkpoints).join(key.to_string())
    }

    pub fn has_checkpoint(&self, key: Key) -> bool {
        self.checkpoint_folder(key).is_dir()
    }
}

/// Each part ends in the digest of the rest.
impl Writer<'_> {
    pub fn save_checkpoint(&self, key: Key, part: &str, bytes: &[u8]) -> io::Result<()> {
        self.replace_with_parts(&self.store.checkpoint_folder(key).join(part), &[bytes, Digest::of(bytes).as_bytes()])
    }

    pub fn load_checkpoint(&self, key: Key, part: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.store.disk.read(&self.store.checkpoint_folder(key).join(part))?.and_then(|mut bytes| {
            let digest = bytes.split_off(bytes.len().checked_sub(32)?);
            (digest == Digest::of(&bytes).as_bytes()).then_some(bytes)
        }))
    }

    pub fn drop_checkpoint(&self, key: Key, part: &str) -> io::Result<()> {
        self.store.disk.remove(&self.store.checkpoint_folder(key).join(part))
    }
}
