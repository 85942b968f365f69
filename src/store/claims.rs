//! Claims: who is running a key. They save duplicate work, and nothing depends on them.

use std::io;
use std::path::PathBuf;

use super::key::Key;
use super::layout::Store;
use super::owner::{CLAIM_PATIENCE, Owner};
use super::writer::Writer;

impl Store {
    pub(super) fn is_claimed(&self, key: Key) -> io::Result<bool> {
        match self.claimant(key)? {
            Some(claimant) => self.is_alive(&claimant, CLAIM_PATIENCE),
            None => Ok(false),
        }
    }

    fn claimant(&self, key: Key) -> io::Result<Option<Owner>> {
        let link = self.disk.read_link(&self.claim_path(key))?;
        Ok(link.and_then(|link| link.to_str()?.parse().ok()))
    }
}

impl Writer<'_> {
    /// False while another live run is working on the key. Where claims fail, the work is simply done.
    pub fn claim(&self, key: Key) -> bool {
        self.try_to_claim(key).unwrap_or(true)
    }

    fn try_to_claim(&self, key: Key) -> io::Result<bool> {
        let disk = &self.store.disk;
        let path = self.store.claim_path(key);
        let owner = PathBuf::from(self.owner.to_string());
        if disk.ensure_symlink(&owner, &path)? {
            return Ok(true);
        }
        if self.store.is_claimed(key)? {
            return Ok(false);
        }
        disk.remove(&path)?;
        disk.symlink(&owner, &path)
    }

    pub fn release(&self, key: Key) {
        // A claim that stays behind lapses when this run ends.
        self.store.disk.remove(&self.store.claim_path(key)).ok();
    }
}
