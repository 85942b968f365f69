//! Submissions to a cluster. Each has a folder that holds all that its jobs need, so nothing that the user does
//! later can change them.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::layout::{Area, Store};
use super::study::StudyId;
use super::writer::Writer;
use crate::digest::Digest;

pub struct SubmissionFolder<'a> {
    store: &'a Store,
    pub name: String,
}

impl Store {
    pub fn submission(&self, name: &str) -> SubmissionFolder<'_> {
        SubmissionFolder {
            store: self,
            name: name.into(),
        }
    }

    pub fn submissions(&self) -> io::Result<Vec<SubmissionFolder<'_>>> {
        let names = self.disk.folders(&self.area(Area::Cluster))?;
        Ok(names.iter().map(|name| self.submission(name)).collect())
    }

    /// The store that a submission's folder lies in, and its name.
    pub fn around_submission(folder: &Path) -> Option<(&Path, &str)> {
        let root = folder.ancestors().nth(3)?;
        let name = folder.file_name()?.to_str()?;
        Some((root, name))
    }

    fn cluster_file(&self, study: &StudyId, ending: &str) -> PathBuf {
        let name = format!("{}.{ending}", study.name());
        self.area(Area::Cluster).join(name)
    }

    /// It changes whenever the study is cancelled.
    pub fn cancellations(&self, study: &StudyId) -> io::Result<u64> {
        self.disk.size(&self.cluster_file(study, "cancelled"))
    }

    pub fn cancel(&self, study: &StudyId) -> io::Result<()> {
        let path = self.cluster_file(study, "cancelled");
        self.disk.create_parent(&path)?;
        self.disk.append(&path, b"\n")
    }

    /// Where a detached driver writes.
    pub fn driver_log(&self, study: &StudyId) -> PathBuf {
        self.cluster_file(study, "log")
    }

    pub fn open_driver_log(&self, study: &StudyId) -> io::Result<std::fs::File> {
        let path = self.driver_log(study);
        self.disk.create_parent(&path)?;
        Ok(self.disk.open_to_append(&path)?.into_file())
    }
}

impl SubmissionFolder<'_> {
    pub fn path(&self) -> PathBuf {
        self.store.area(Area::Cluster).join(&self.name)
    }

    pub fn files(&self) -> io::Result<Vec<String>> {
        self.store.disk.list(&self.path())
    }

    /// Empty if the file is not there.
    pub fn text(&self, file: &str) -> io::Result<String> {
        let bytes = self.store.disk.read(&self.path().join(file))?;
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
    }

    pub fn read<T: DeserializeOwned>(&self, file: &str) -> io::Result<Option<T>> {
        self.store.disk.read_json(&self.path().join(file))
    }

    pub fn write(&self, writer: &Writer, file: &str, value: &impl Serialize) -> io::Result<()> {
        self.write_text(writer, file, &serde_json::to_string(value)?)
    }

    pub fn write_text(&self, writer: &Writer, file: &str, text: &str) -> io::Result<()> {
        writer.replace(&self.path().join(file), text.as_bytes())
    }

    /// Adds a file as it was when it had this digest. All submissions of a run share one copy.
    pub fn add(
        &self,
        writer: &Writer,
        file: &str,
        source: &Path,
        digest: Digest,
    ) -> Result<PathBuf> {
        let kept = writer.keep_source(source, digest)?;
        let path = std::path::absolute(self.path().join(file))?;
        self.store.disk.create_parent(&path)?;
        self.store.disk.link(&kept, &path)?;
        Ok(path)
    }

    pub fn add_program(
        &self,
        writer: &Writer,
        file: &str,
        source: &Path,
        digest: Digest,
    ) -> Result<()> {
        let path = self.add(writer, file, source, digest)?;
        Ok(self.store.disk.make_executable(&path)?)
    }

    /// Since anything in it was added.
    pub fn age(&self) -> io::Result<Duration> {
        match self.store.disk.metadata(&self.path())? {
            Some(folder) => Ok(folder.modified()?.elapsed().unwrap_or_default()),
            None => Ok(Duration::MAX),
        }
    }

    pub fn remove(&self) -> io::Result<()> {
        self.store.disk.remove_tree(&self.path())
    }
}
