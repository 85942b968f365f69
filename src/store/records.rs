//! Records, and the objects that they name.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Area, Description, Key, Store};
use crate::digest::Digest;
use crate::kind::{Facts, Labels, StoredFile};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub key: Key,
    pub description: Description,
    pub facts: Facts,
    pub files: BTreeMap<String, StoredFile>,
    /// The digest by which later stages know this result.
    pub id: Digest,
    pub made: Made,
}

/// The part of a record that a cached instance needs.
#[derive(Clone, Debug, Deserialize)]
pub struct Outputs {
    pub facts: Facts,
    pub files: BTreeMap<String, StoredFile>,
    pub id: Digest,
}

/// The circumstances, which are no part of the key or the artifact.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Made {
    pub manifest: String,
    pub stage: String,
    pub labels: Labels,
    /// The paths of the files in the description.
    pub paths: BTreeMap<String, String>,
    pub version: String,
    pub host: String,
    /// Seconds since 1970.
    pub finished_at: u64,
    pub seconds: f64,
    /// What the kind expected the work done in `seconds` to take. Their ratio calibrates later estimates.
    pub expected_seconds: f64,
    pub notes: BTreeMap<String, String>,
}

impl Made {
    pub fn manifest_name(&self) -> String {
        Path::new(&self.manifest)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }
}

impl Store {
    /// A record that cannot be parsed is as good as none: the next run replaces it.
    pub(super) fn read_record<T: DeserializeOwned>(&self, key: Key) -> io::Result<Option<T>> {
        Ok(self
            .disk
            .read(&self.record_path(key))?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// The record of a key, even if its files are lost.
    pub fn record(&self, key: Key) -> io::Result<Option<Record>> {
        self.read_record(key)
    }

    pub fn records(&self) -> io::Result<Vec<Record>> {
        self.keys()?
            .into_iter()
            .filter_map(|key| self.record(key).transpose())
            .collect()
    }

    pub(super) fn keys(&self) -> io::Result<Vec<Key>> {
        Ok(self
            .list_sharded(Area::Records, ".json")?
            .into_iter()
            .map(Key)
            .collect())
    }

    /// The result of a key, if all its files are there at their full size.
    pub fn look_up(&self, key: Key) -> io::Result<Option<Outputs>> {
        let Some(outputs) = self.read_record::<Outputs>(key)? else {
            return Ok(None);
        };
        for file in outputs.files.values() {
            if self
                .disk
                .metadata(&self.path(file))?
                .is_none_or(|found| found.len() != file.size)
            {
                return Ok(None);
            }
        }
        Ok(Some(outputs))
    }

    pub fn path(&self, file: &StoredFile) -> PathBuf {
        self.object(file.digest)
    }

    /// Whether an object still has its digest. One that does not is removed, so that it gets rebuilt.
    pub fn confirm(&self, digest: Digest) -> io::Result<bool> {
        let found = self.disk.hash(&self.object(digest))?;
        if found.is_some_and(|found| found != digest) {
            self.disk.remove(&self.object(digest))?;
        }
        Ok(found == Some(digest))
    }
}
