//! Re-hashes the whole store.

use std::collections::HashSet;
use std::io;

use rayon::prelude::*;

use super::{Area, Key, Record, Store};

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
        let intact = objects
            .par_iter()
            .map(|&digest| Ok(self.confirm(digest)?.then_some(digest)));
        let intact: HashSet<_> = intact
            .collect::<io::Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect();
        let mut verification = Verification {
            results: keys.len(),
            files: objects.len(),
            ..Verification::default()
        };
        for key in keys {
            let Some(bytes) = self.disk.read(&self.record_path(key))? else {
                continue;
            };
            match serde_json::from_slice::<Record>(&bytes)
                .ok()
                .filter(|record| record.description.key() == key)
            {
                None => verification.corrupt_records.push(key),
                Some(record) => {
                    let lost = record
                        .files
                        .iter()
                        .filter(|(_, file)| !intact.contains(&file.digest));
                    let lost: Vec<_> = lost.map(|(name, _)| name.clone()).collect();
                    if lost.is_empty() {
                        continue;
                    }
                    verification.damaged.push((record, lost));
                }
            }
            self.disk.remove(&self.record_path(key))?;
        }
        Ok(verification)
    }
}
