//! The store's file operations. They all pass one hook, so that tests can fail each of them in turn.

use std::io::{self, BufRead, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fs_err as fs;
use serde::de::DeserializeOwned;

use crate::digest::Digest;

/// Is given an operation's name and path. Its error becomes the operation's.
pub type Interceptor = Arc<dyn Fn(&str, &Path) -> io::Result<()> + Send + Sync>;

/// The bits of a mode that let the owner, the group and others read.
const READABLE: u32 = 0o444;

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
        match &self.interceptor {
            Some(interceptor) => interceptor(operation, path),
            None => Ok(()),
        }
    }

    pub fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.begin("read", path)?;
        unless_absent(fs::read(path))
    }

    /// A file that cannot be parsed is as good as none.
    pub fn read_json<T: DeserializeOwned>(&self, path: &Path) -> io::Result<Option<T>> {
        let bytes = self.read(path)?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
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
        let Some(file) = unless_absent(fs::File::open(path))? else {
            return Ok(None);
        };
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(file)?;
        Ok(Some(hasher.finalize().into()))
    }

    /// The digest is that of the bytes that were written.
    pub fn copy_and_hash(&self, source: &Path, copy: &Path) -> io::Result<Digest> {
        let mut source = io::BufReader::with_capacity(1 << 16, fs::File::open(source)?);
        let mut copy = self.create(copy)?;
        let mut hasher = blake3::Hasher::new();
        loop {
            let bytes = source.fill_buf()?;
            if bytes.is_empty() {
                return Ok(hasher.finalize().into());
            }
            hasher.update(bytes);
            copy.write_all(bytes)?;
            let length = bytes.len();
            source.consume(length);
        }
    }

    /// The names in a folder, and whether each is a folder itself.
    pub fn entries(&self, folder: &Path) -> io::Result<Vec<(String, bool)>> {
        self.begin("list", folder)?;
        let mut entries = Vec::new();
        for entry in unless_absent(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            if let Ok(name) = entry.file_name().into_string()
                && let Some(file_type) = unless_absent(entry.file_type())?
            {
                entries.push((name, file_type.is_dir()));
            }
        }
        Ok(entries)
    }

    pub fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let entries = self.entries(folder)?;
        Ok(entries.into_iter().map(|(name, _)| name).collect())
    }

    pub fn folders(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut entries = self.entries(folder)?;
        entries.retain(|(_, is_folder)| *is_folder);
        Ok(entries.into_iter().map(|(name, _)| name).collect())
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

    pub fn open_to_append(&self, path: &Path) -> io::Result<fs::File> {
        self.begin("append", path)?;
        fs::OpenOptions::new().create(true).append(true).open(path)
    }

    /// Closing the file each time is what makes the bytes visible to other hosts on NFS.
    pub fn append(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let file = self.open_to_append(path)?;
        File { disk: self, file }.write_all(bytes)
    }

    pub fn sync(&self, path: &Path) -> io::Result<()> {
        self.begin("sync", path)?;
        fs::File::open(path)?.sync_all()
    }

    /// Syncs every file on the file system of `path`.
    pub fn sync_file_system(&self, path: &Path) -> io::Result<()> {
        self.begin("sync", path)?;
        Ok(rustix::fs::syncfs(fs::File::open(path)?.file())?)
    }

    pub fn make_read_only(&self, path: &Path) -> io::Result<()> {
        self.begin("make_read_only", path)?;
        let mode = fs::metadata(path)?.permissions().mode();
        fs::set_permissions(path, PermissionsExt::from_mode(mode & READABLE))
    }

    /// For those who may read it.
    pub fn make_executable(&self, path: &Path) -> io::Result<()> {
        self.begin("make_executable", path)?;
        let mode = fs::metadata(path)?.permissions().mode();
        let executable = (mode & READABLE) >> 2;
        fs::set_permissions(path, PermissionsExt::from_mode(mode | executable))
    }

    pub fn touch(&self, path: &Path) -> io::Result<()> {
        self.begin("touch", path)?;
        let file = fs::File::open(path)?;
        file.file().set_modified(std::time::SystemTime::now())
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
        unless_taken(self.in_its_folder(name, || fs::hard_link(existing, name)))
    }

    /// Whether `name` was free.
    pub fn symlink(&self, target: &Path, name: &Path) -> io::Result<bool> {
        self.begin("symlink", name)?;
        unless_taken(self.in_its_folder(name, || fs::os::unix::fs::symlink(target, name)))
    }

    /// The folder is usually there, so it is made only when `make` misses it.
    fn in_its_folder(&self, name: &Path, make: impl Fn() -> io::Result<()>) -> io::Result<()> {
        match make() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.create_parent(name)?;
                make()
            }
            other => other,
        }
    }

    /// Whether `name` leads to `target`, by this call or an earlier one.
    pub fn ensure_symlink(&self, target: &Path, name: &Path) -> io::Result<bool> {
        let leads_there = || io::Result::Ok(self.read_link(name)?.as_deref() == Some(target));
        // On NFS, a link may be made and yet reported as taken.
        Ok(leads_there()? || self.symlink(target, name)? || leads_there()?)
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
        let Some(entry) = self.metadata(path)? else {
            return Ok(0);
        };
        if !entry.is_dir() {
            return Ok(entry.len());
        }
        let mut bytes = 0;
        for name in self.list(path)? {
            bytes += self.size(&path.join(name))?;
        }
        Ok(bytes)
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
