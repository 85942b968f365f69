//! Records, and the objects that they name.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::key::{Description, Key};
use super::layout::{Area, Store};
use crate::digest::Digest;
use crate::kind::{Artifact, Facts, Labels, StoredFile};
use crate::parallel;

/// The note in which version 0.1 kept a job's only remark.
const REMARK_NOTE: &str = "remark";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub key: Key,
    pub description: Description,
    pub facts: Facts,
    pub files: BTreeMap<String, StoredFile>,
    /// The digest by which later stages know this result.
    pub id: Digest,
    /// What qualifies the result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,
    pub made: Made,
}

impl Record {
    pub fn artifact(&self) -> Artifact {
        Artifact {
            id: self.id,
            facts: self.facts.clone(),
            files: self.files.clone(),
            remarks: self.remarks.clone(),
        }
    }
}

/// The part of a record that a cached instance needs. It is quicker to parse than the whole.
#[derive(Deserialize)]
struct ShortRecord {
    facts: Facts,
    files: BTreeMap<String, StoredFile>,
    id: Digest,
    #[serde(default)]
    remarks: Vec<String>,
    made: Notes,
}

#[derive(Deserialize)]
struct Notes {
    notes: BTreeMap<String, String>,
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
        let name = Path::new(&self.manifest).file_name().unwrap_or_default();
        name.to_string_lossy().into()
    }
}

impl Store {
    /// The record of a key, even if its files are lost. One that cannot be parsed is replaced by the next run.
    pub fn record(&self, key: Key) -> io::Result<Option<Record>> {
        let Some(mut record) = self.disk.read_json::<Record>(&self.record_path(key))? else {
            return Ok(None);
        };
        record.remarks.extend(record.made.notes.remove(REMARK_NOTE));
        Ok(Some(record))
    }

    /// The artifact that a key's record names, even if its files are lost.
    pub(super) fn recorded_artifact(&self, key: Key) -> io::Result<Option<Artifact>> {
        let Some(mut record) = self.disk.read_json::<ShortRecord>(&self.record_path(key))? else {
            return Ok(None);
        };
        record.remarks.extend(record.made.notes.remove(REMARK_NOTE));
        Ok(Some(Artifact {
            id: record.id,
            facts: record.facts,
            files: record.files,
            remarks: record.remarks,
        }))
    }

    pub fn records(&self) -> io::Result<Vec<Record>> {
        let records = parallel::try_map(self.keys()?, |key| self.record(key))?;
        Ok(records.into_iter().flatten().collect())
    }

    pub(super) fn keys(&self) -> io::Result<Vec<Key>> {
        let digests = self.list_sharded(Area::Records, ".json")?;
        Ok(digests.into_iter().map(Key).collect())
    }

    /// The result of a key, if all its files are there at their full size.
    pub fn look_up(&self, key: Key) -> io::Result<Option<Artifact>> {
        let Some(artifact) = self.recorded_artifact(key)? else {
            return Ok(None);
        };
        for file in artifact.files.values() {
            let object = self.disk.metadata(&self.path(file))?;
            if object.is_none_or(|object| object.len() != file.size) {
                return Ok(None);
            }
        }
        Ok(Some(artifact))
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
