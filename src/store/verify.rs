//! Re-hashes the whole store.

use std::collections::HashSet;
use std::io;

use rayon::prelude::*;

use super::key::Key;
use super::layout::{Area, Store};
use super::records::Record;
use crate::digest::Digest;

#[derive(Debug, Default)]
pub struct Verification {
    pub results: usize,
    pub files: usize,
    /// Results that have lost files, with the names of those files.
    pub damaged: Vec<(Record, Vec<String>)>,
    /// Records that cannot be read, or do not match their key.
    pub corrupt_records: Vec<Key>,
}

impl Verification {
    pub fn is_clean(&self) -> bool {
        self.damaged.is_empty() && self.corrupt_records.is_empty()
    }
}

impl Store {
    /// Removes what is damaged, so that the next run rebuilds it.
    pub fn verify(&self) -> io::Result<Verification> {
        // A record is linked after its objects, so listing in this order misses none of them.
        let keys = self.keys()?;
        let objects = self.list_sharded(Area::Objects, "")?;
        let intact = self.intact_among(&objects)?;
        let mut verification = Verification {
            results: keys.len(),
            files: objects.len(),
            ..Verification::default()
        };
        for key in keys {
            let path = self.record_path(key);
            let Some(bytes) = self.disk.read(&path)? else {
                continue;
            };
            match serde_json::from_slice::<Record>(&bytes) {
                Ok(record) if record.description.key() == key => {
                    let lost = lost_files(&record, &intact);
                    if lost.is_empty() {
                        continue;
                    }
                    verification.damaged.push((record, lost));
                }
                _ => verification.corrupt_records.push(key),
            }
            self.disk.remove(&path)?;
        }
        Ok(verification)
    }

    fn intact_among(&self, objects: &[Digest]) -> io::Result<HashSet<Digest>> {
        let confirm = |&digest| Ok(self.confirm(digest)?.then_some(digest));
        let confirmed: io::Result<Vec<_>> = objects.par_iter().map(confirm).collect();
        Ok(confirmed?.into_iter().flatten().collect())
    }
}

fn lost_files(record: &Record, intact: &HashSet<Digest>) -> Vec<String> {
    let files = record.files.iter();
    let lost = files.filter(|(_, file)| !intact.contains(&file.digest));
    lost.map(|(name, _)| name.clone()).collect()
}
