//! Submissions to a cluster. Each has a folder that holds all that its jobs need, so nothing that the user does
//! later can change them.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Area, Store, Study, Writer};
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
        let folders = self
            .disk
            .entries(&self.area(Area::Cluster))?
            .into_iter()
            .filter(|(_, is_folder)| *is_folder);
        Ok(folders
            .map(|(name, _)| SubmissionFolder { store: self, name })
            .collect())
    }

    /// The store that a submission's folder lies in, and its name.
    pub fn around_submission(folder: &Path) -> Option<(&Path, &str)> {
        Some((folder.ancestors().nth(3)?, folder.file_name()?.to_str()?))
    }

    fn study_file(&self, study: &Study, ending: &str) -> PathBuf {
        self.area(Area::Cluster)
            .join(format!("{}.{ending}", study.name()))
    }

    /// It changes whenever the study is cancelled.
    pub fn cancellations(&self, study: &Study) -> io::Result<u64> {
        self.disk.size(&self.study_file(study, "cancelled"))
    }

    pub fn cancel(&self, study: &Study) -> io::Result<()> {
        self.disk.create_folder(&self.area(Area::Cluster))?;
        self.disk
            .append(&self.study_file(study, "cancelled"), b"\n")
    }

    /// Where a detached driver writes.
    pub fn driver_log(&self, study: &Study) -> PathBuf {
        self.study_file(study, "log")
    }

    pub fn open_driver_log(&self, study: &Study) -> io::Result<std::fs::File> {
        self.disk.create_folder(&self.area(Area::Cluster))?;
        Ok(fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.driver_log(study))?
            .into_file())
    }
}

impl SubmissionFolder<'_> {
    pub fn path(&self) -> PathBuf {
        self.store.area(Area::Cluster).join(&self.name)
    }

    pub fn files(&self) -> io::Result<Vec<String>> {
        self.store.disk.list(&self.path())
    }

    pub fn text(&self, file: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(
            &self
                .store
                .disk
                .read(&self.path().join(file))?
                .unwrap_or_default(),
        )
        .into_owned())
    }

    pub fn read<T: DeserializeOwned>(&self, file: &str) -> io::Result<Option<T>> {
        Ok(self
            .store
            .disk
            .read(&self.path().join(file))?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok()))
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
    ) -> anyhow::Result<PathBuf> {
        let (kept, path) = (
            writer.keep_source(source, digest)?,
            std::path::absolute(self.path().join(file))?,
        );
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
    ) -> anyhow::Result<()> {
        let path = self.add(writer, file, source, digest)?;
        let mode = fs_err::metadata(&path)?.permissions().mode();
        Ok(fs_err::set_permissions(
            &path,
            PermissionsExt::from_mode(mode | (mode & 0o444) >> 2),
        )?)
    }

    /// Since anything in it was added.
    pub fn age(&self) -> io::Result<Duration> {
        let modified = self
            .store
            .disk
            .metadata(&self.path())?
            .map(|folder| folder.modified())
            .transpose()?;
        Ok(modified.map_or(Duration::MAX, |time| time.elapsed().unwrap_or_default()))
    }

    pub fn remove(&self) -> io::Result<()> {
        self.store.disk.remove_tree(&self.path())
    }
}
