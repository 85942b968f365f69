//! The store's file operations. They all pass one hook, so that tests can fail each of them in turn.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fs_err as fs;

use crate::digest::Digest;

/// Is given an operation's name and path. Its error becomes the operation's.
pub type Interceptor = Arc<dyn Fn(&str, &Path) -> io::Result<()> + Send + Sync>;

#[derive(Default)]
pub(super) struct Disk {
    interceptor: Option<Interceptor>,
}

/// Another process may remove anything at any time, so absence is an answer and not an error.
fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Whether the name was free.
fn unless_taken(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|()| true),
    }
}

impl Disk {
    pub fn intercepted(interceptor: Interceptor) -> Self {
        Self {
            interceptor: Some(interceptor),
        }
    }

    fn begin(&self, operation: &str, path: &Path) -> io::Result<()> {
        self.interceptor
            .as_ref()
            .map_or(Ok(()), |interceptor| interceptor(operation, path))
    }

    pub fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.begin("read", path)?;
        unless_absent(fs::read(path))
    }

    pub fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        self.begin("read_link", path)?;
        match unless_absent(fs::read_link(path)) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
            other => other,
        }
    }

    pub fn metadata(&self, path: &Path) -> io::Result<Option<std::fs::Metadata>> {
        self.begin("metadata", path)?;
        unless_absent(fs::symlink_metadata(path))
    }

    pub fn hash(&self, path: &Path) -> io::Result<Option<Digest>> {
        self.begin("hash", path)?;
        let hash = |file| Ok(blake3::Hasher::new().update_reader(file)?.finalize().into());
        unless_absent(fs::File::open(path))?.map(hash).transpose()
    }

    /// The names in a folder, and whether each is a folder itself.
    pub fn entries(&self, folder: &Path) -> io::Result<Vec<(String, bool)>> {
        self.begin("list", folder)?;
        let mut entries = Vec::new();
        for entry in unless_absent(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            if let (Ok(name), Some(kind)) = (
                entry.file_name().into_string(),
                unless_absent(entry.file_type())?,
            ) {
                entries.push((name, kind.is_dir()));
            }
        }
        Ok(entries)
    }

    pub fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        Ok(self
            .entries(folder)?
            .into_iter()
            .map(|(name, _)| name)
            .collect())
    }

    pub fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.begin("create_folder", folder)?;
        fs::create_dir_all(folder)
    }

    pub fn create_parent(&self, path: &Path) -> io::Result<()> {
        path.parent()
            .map_or(Ok(()), |parent| self.create_folder(parent))
    }

    pub fn create(&self, path: &Path) -> io::Result<File<'_>> {
        self.begin("create", path)?;
        Ok(File {
            disk: self,
            file: fs::File::create(path)?,
        })
    }

    /// Closing the file each time is what makes the bytes visible to other hosts on NFS.
    pub fn append(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.begin("append", path)?;
        File {
            disk: self,
            file: fs::OpenOptions::new()
                .create(true)
                .append(true)
                .open(path)?,
        }
        .write_all(bytes)
    }

    pub fn sync(&self, path: &Path) -> io::Result<()> {
        self.begin("sync", path)?;
        fs::File::open(path)?.sync_all()
    }

    pub fn make_read_only(&self, path: &Path) -> io::Result<()> {
        self.begin("make_read_only", path)?;
        fs::set_permissions(
            path,
            PermissionsExt::from_mode(fs::metadata(path)?.permissions().mode() & 0o444),
        )
    }

    pub fn touch(&self, path: &Path) -> io::Result<()> {
        self.begin("touch", path)?;
        fs::File::open(path)?
            .file()
            .set_modified(std::time::SystemTime::now())
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.begin("rename", from)?;
        fs::rename(from, to)
    }

    /// Whether `from`, and the folder of `to`, were there.
    pub fn rename_if_present(&self, from: &Path, to: &Path) -> io::Result<bool> {
        Ok(unless_absent(self.rename(from, to))?.is_some())
    }

    /// Whether `name` was free.
    pub fn link(&self, existing: &Path, name: &Path) -> io::Result<bool> {
        self.begin("link", name)?;
        unless_taken(fs::hard_link(existing, name))
    }

    /// Whether `name` was free.
    pub fn symlink(&self, target: &Path, name: &Path) -> io::Result<bool> {
        self.create_parent(name)?;
        self.begin("symlink", name)?;
        unless_taken(fs::os::unix::fs::symlink(target, name))
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        self.begin("remove", path)?;
        unless_absent(fs::remove_file(path)).map(drop)
    }

    pub fn remove_tree(&self, folder: &Path) -> io::Result<()> {
        self.begin("remove_tree", folder)?;
        unless_absent(fs::remove_dir_all(folder)).map(drop)
    }

    pub fn remove_if_empty(&self, folder: &Path) -> io::Result<()> {
        self.begin("remove_if_empty", folder)?;
        match unless_absent(fs::remove_dir(folder)) {
            Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => Err(error),
            _ => Ok(()),
        }
    }

    /// The bytes in a file or under a folder.
    pub fn size(&self, path: &Path) -> io::Result<u64> {
        match self.metadata(path)? {
            Some(folder) if folder.is_dir() => self
                .list(path)?
                .iter()
                .map(|name| self.size(&path.join(name)))
                .sum(),
            other => Ok(other.map_or(0, |file| file.len())),
        }
    }
}

/// Unbuffered, so that no error is lost when it is dropped.
pub(super) struct File<'a> {
    disk: &'a Disk,
    file: fs::File,
}

impl Write for File<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.disk.begin("write", self.file.path())?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
