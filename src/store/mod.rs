//! The content-addressed store, and the only code that writes in it.
//!
//! ```text
//! trustbell-store                 the marker, with the format version
//! views/<name>/<stage>/<axis>=<value>/…/<file>   links into objects, for other tools
//! v1/objects/ab/<digest>          every artifact file, read-only
//! v1/records/ab/<key>.json        which files a key gave, and how they were made
//! v1/runs/<study>/<n>.<owner>     the keys that each run uses: all that `gc` goes by
//! v1/checkpoints/<key>/<part>     unfinished trainings
//! v1/logs/<key>.log               failures
//! v1/staging/<owner>/             files being written; its time is the owner's heartbeat
//! v1/claims/<key>                 who is running a key; saves duplicate work and nothing more
//! v1/sweeps/<owner>/              where a `gc` moves garbage; a run cancels it by moving the folder
//! v1/view-owners/<name>           which manifest a view's name belongs to
//! v1/hashes/<file id>             digests of large input files
//! v1/cluster/<submission>/        a job array's orders, program, logs and verdicts
//! ```
//!
//! There are no locks and no database. Every change is one `rename`, `link` or `symlink`, so a crash at any
//! point leaves a valid store.

mod checkpoints;
mod cluster;
mod disk;
mod gc;
mod key;
mod owner;
mod records;
mod roots;
mod sources;
mod verify;
mod views;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

pub use cluster::SubmissionFolder;
pub use disk::Interceptor;
pub use gc::{Collection, Drops};
pub use key::{Description, Key, Member, spell};
pub use records::{Made, Record};
pub use roots::{RootedKey, Study, StudySummary};
pub use verify::Verification;
pub use views::{ViewEntry, escape};
pub use writer::{Staging, Writer};

use crate::digest::Digest;
use disk::Disk;

const FORMAT: u32 = 1;
const MARKER: &str = "trustbell-store";

pub struct Store {
    root: PathBuf,
    disk: Disk,
}

/// The folders under `v1/`.
#[derive(Clone, Copy)]
enum Area {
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

impl Store {
    /// The nearest `cache/` at or above `folder` that has the marker, else the one that would be made in `folder`.
    pub fn nearest(folder: &Path) -> PathBuf {
        let absolute = folder.join(".").canonicalize().unwrap_or_default();
        let mut candidates = absolute.ancestors().map(|ancestor| ancestor.join("cache"));
        candidates
            .find(|cache| cache.join(MARKER).is_file())
            .unwrap_or_else(|| folder.join("cache"))
    }

    /// Writes nothing: a store comes into being with its first [`Writer`].
    pub fn open(root: &Path) -> Result<Self> {
        let store = Self {
            root: root.to_owned(),
            disk: Disk::default(),
        };
        if let Some(marker) = store.disk.read(&root.join(MARKER))? {
            let marker = String::from_utf8_lossy(&marker);
            match marker
                .lines()
                .next()
                .and_then(|line| line.strip_prefix("format ")?.trim().parse::<u32>().ok())
            {
                Some(FORMAT) => {}
                Some(format @ FORMAT..) => bail!(
                    "the store {} has format {format}, and this trustbell reads format {FORMAT}: upgrade trustbell, or choose another store with --cache",
                    root.display()
                ),
                _ => bail!(
                    "{} should start with `format {FORMAT}`",
                    root.join(MARKER).display()
                ),
            }
        }
        Ok(store)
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
        self.root.join(MARKER).is_file()
    }

    fn area(&self, area: Area) -> PathBuf {
        self.root.join(area_path(area))
    }

    fn object(&self, digest: Digest) -> PathBuf {
        self.root.join(sharded(Area::Objects, digest, ""))
    }

    fn record_path(&self, key: Key) -> PathBuf {
        self.root.join(sharded(Area::Records, key.0, ".json"))
    }

    /// The entries of a sharded area that have a name of ours. Anything else in it is left alone.
    fn list_sharded(&self, area: Area, suffix: &str) -> io::Result<Vec<Digest>> {
        let mut digests = Vec::new();
        for shard in self.disk.list(&self.area(area))? {
            let names = self.disk.list(&self.area(area).join(&shard))?;
            let own = names.iter().filter(|name| name.get(..2) == Some(&shard));
            digests
                .extend(own.filter_map(|name| name.strip_suffix(suffix)?.parse::<Digest>().ok()));
        }
        Ok(digests)
    }
}

fn area_path(area: Area) -> &'static str {
    match area {
        Area::Objects => "v1/objects",
        Area::Records => "v1/records",
        Area::Runs => "v1/runs",
        Area::Checkpoints => "v1/checkpoints",
        Area::Logs => "v1/logs",
        Area::Staging => "v1/staging",
        Area::Claims => "v1/claims",
        Area::Sweeps => "v1/sweeps",
        Area::ViewOwners => "v1/view-owners",
        Area::Hashes => "v1/hashes",
        Area::Cluster => "v1/cluster",
    }
}

fn sharded(area: Area, digest: Digest, suffix: &str) -> String {
    let name = digest.to_string();
    format!("{}/{}/{name}{suffix}", area_path(area), &name[..2])
}
