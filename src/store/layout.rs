//! What lies where in a store.
//!
//! ```text
//! trustbell-store                 the marker, with the format version
//! views/<name>/<stage>/<axis>=<value>/…/<file>   links into objects, for other tools
//! v1/objects/ab/<digest>          every artifact file, read-only
//! v1/records/ab/<key>.json        which files a key gave, and how they were made
//! v1/runs/<study>/<n>.<owner>     the keys that each run uses: all that `gc` keeps
//! v1/runs/<study>/retired.<owner> the same of an outdated run, until `gc` has looked for its manifest
//! v1/checkpoints/<key>/<part>     unfinished trainings
//! v1/logs/<key>.log               failures
//! v1/staging/<owner>/             files being written; its time is the owner's heartbeat
//! v1/claims/<key>                 who is running a key; saves duplicate work and nothing more
//! v1/sweeps/<owner>/              where a `gc` moves garbage; a run cancels it by moving the folder
//! v1/view-owners/<name>           which manifest a view's name belongs to
//! v1/hashes/<file id>             digests of very large input files
//! v1/cluster/<submission>/        a job array's orders, program, logs and verdicts
//! ```

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

use super::disk::{Disk, Interceptor};
use super::key::{FORMAT, Key};
use super::owner::{Owner, this_machine};
use crate::digest::Digest;

const MARKER: &str = "trustbell-store";

pub struct Store {
    pub(super) root: PathBuf,
    pub(super) disk: Disk,
    machine: String,
}

/// The folders under `v1/`.
#[derive(Clone, Copy)]
pub(super) enum Area {
    Objects,
    Records,
    Runs,
    Checkpoints,
    Logs,
    Staging,
    Claims,
    Sweeps,
    ViewOwners,
    Hashes,
    Cluster,
}

impl Area {
    /// From the store's root.
    pub fn path(self) -> &'static str {
        match self {
            Self::Objects => "v1/objects",
            Self::Records => "v1/records",
            Self::Runs => "v1/runs",
            Self::Checkpoints => "v1/checkpoints",
            Self::Logs => "v1/logs",
            Self::Staging => "v1/staging",
            Self::Claims => "v1/claims",
            Self::Sweeps => "v1/sweeps",
            Self::ViewOwners => "v1/view-owners",
            Self::Hashes => "v1/hashes",
            Self::Cluster => "v1/cluster",
        }
    }

    /// An entry's path from the store's root, in an area that is split by the first two digits.
    pub fn sharded(self, digest: Digest, suffix: &str) -> String {
        let name = digest.to_string();
        format!("{}/{}/{name}{suffix}", self.path(), &name[..2])
    }
}

impl Store {
    /// The nearest `cache/` at or above `folder` that has the marker, else the one that would be made in `folder`.
    pub fn nearest(folder: &Path) -> PathBuf {
        let absolute = folder.join(".").canonicalize().unwrap_or_default();
        let mut candidates = absolute.ancestors().map(|ancestor| ancestor.join("cache"));
        candidates
            .find(|cache| is_store(cache))
            .unwrap_or_else(|| folder.join("cache"))
    }

    /// Writes nothing: a store comes into being with its first writer.
    pub fn open(root: &Path) -> Result<Self> {
        let store = Self {
            root: root.to_owned(),
            disk: Disk::default(),
            machine: this_machine(),
        };
        let Some(marker) = store.disk.read(&store.marker_path())? else {
            return Ok(store);
        };
        match format_in(&String::from_utf8_lossy(&marker)) {
            Some(FORMAT) => Ok(store),
            Some(format @ FORMAT..) => bail!(
                "the store {} has format {format}, and this trustbell reads format {FORMAT}: \
                 upgrade trustbell, or choose another store with --cache",
                root.display()
            ),
            _ => bail!(
                "{} should start with `format {FORMAT}`",
                store.marker_path().display()
            ),
        }
    }

    /// Calls `interceptor` before each file operation, so that a test can fail it or act in between.
    pub fn intercepted(self, interceptor: Interceptor) -> Self {
        Self {
            disk: Disk::intercepted(interceptor),
            ..self
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn exists(&self) -> bool {
        is_store(&self.root)
    }

    pub(super) fn marker_path(&self) -> PathBuf {
        self.root.join(MARKER)
    }

    pub(super) fn area(&self, area: Area) -> PathBuf {
        self.root.join(area.path())
    }

    pub(super) fn object(&self, digest: Digest) -> PathBuf {
        self.root.join(Area::Objects.sharded(digest, ""))
    }

    pub(super) fn record_path(&self, key: Key) -> PathBuf {
        self.root.join(Area::Records.sharded(key.0, ".json"))
    }

    pub(super) fn claim_path(&self, key: Key) -> PathBuf {
        self.area(Area::Claims).join(key.to_string())
    }

    pub(super) fn log_path(&self, key: Key) -> PathBuf {
        self.area(Area::Logs).join(format!("{key}.log"))
    }

    pub(super) fn checkpoint_folder(&self, key: Key) -> PathBuf {
        self.area(Area::Checkpoints).join(key.to_string())
    }

    pub(super) fn owned_folder(&self, area: Area, owner: &Owner) -> PathBuf {
        self.area(area).join(owner.to_string())
    }

    /// The entries of a sharded area that have a name of ours. Anything else in it is left alone.
    pub(super) fn list_sharded(&self, area: Area, suffix: &str) -> io::Result<Vec<Digest>> {
        let mut digests = Vec::new();
        for shard in self.disk.list(&self.area(area))? {
            for name in self.disk.list(&self.area(area).join(&shard))? {
                if name.get(..2) == Some(&shard) {
                    digests.extend(digest_in(&name, suffix));
                }
            }
        }
        Ok(digests)
    }

    /// The keys that name entries of an area.
    pub(super) fn keys_in(&self, area: Area, suffix: &str) -> io::Result<Vec<Key>> {
        let names = self.disk.list(&self.area(area))?;
        let digests = names.iter().filter_map(|name| digest_in(name, suffix));
        Ok(digests.map(Key).collect())
    }

    /// The owners that name entries of an area.
    pub(super) fn owners_in(&self, area: Area) -> io::Result<Vec<Owner>> {
        let names = self.disk.list(&self.area(area))?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub(super) fn new_owner(&self) -> Owner {
        Owner::new(&self.machine)
    }

    /// An owner lives while its process does, and its heartbeat is not older than `patience`.
    pub(super) fn is_alive(&self, owner: &Owner, patience: Duration) -> io::Result<bool> {
        let staging = self.owned_folder(Area::Staging, owner);
        let Some(staging) = self.disk.metadata(&staging)? else {
            return Ok(false);
        };
        let silence = staging.modified()?.elapsed().unwrap_or_default();
        Ok(silence < patience && !owner.is_known_dead_on(&self.machine))
    }
}

pub(super) fn is_store(folder: &Path) -> bool {
    folder.join(MARKER).is_file()
}

fn format_in(marker: &str) -> Option<u32> {
    let number = marker.lines().next()?.strip_prefix("format ")?;
    number.trim().parse().ok()
}

fn digest_in(name: &str, suffix: &str) -> Option<Digest> {
    name.strip_suffix(suffix)?.parse().ok()
}
