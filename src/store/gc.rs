//! Frees what no run holds. It goes by the roots alone, and never reads a manifest.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::owner::Owner;
use super::roots::Line;
use super::{Area, Key, Made, Store};
use crate::digest::Digest;

/// Runs that keep cancelling the sweep leave it this many tries.
const ATTEMPTS: usize = 50;

/// What the user gives up, beyond what nothing holds.
#[derive(Default)]
pub struct Drops {
    /// Names from [`Store::studies`].
    pub studies: Vec<String>,
    pub checkpoints: bool,
}

#[derive(Debug, Default)]
pub struct Collection {
    /// How many results go, by the manifest and the stage that made them.
    pub results: BTreeMap<(String, String), usize>,
    pub checkpoints: usize,
    pub bytes: u64,
    /// Checkpoints of unfinished jobs that stay, and their size.
    pub kept_checkpoints: (usize, u64),
}

struct Garbage {
    path: PathBuf,
    sort: Sort,
    bytes: u64,
}

enum Sort {
    Result(Box<Made>),
    Checkpoint,
    Other,
}

impl Collection {
    fn count(&mut self, garbage: &Garbage) {
        self.bytes += garbage.bytes;
        match &garbage.sort {
            Sort::Result(made) => {
                *self
                    .results
                    .entry((made.manifest_name(), made.stage.clone()))
                    .or_default() += 1
            }
            Sort::Checkpoint => self.checkpoints += 1,
            Sort::Other => {}
        }
    }
}

impl Store {
    pub fn collect_garbage(&self, drops: &Drops, dry_run: bool) -> Result<Collection> {
        let mut collection = Collection::default();
        for name in &drops.studies {
            for file in self.roots_files(name)? {
                if self.is_running(&file)? {
                    bail!("`{name}` is running, so it cannot be dropped now");
                }
            }
        }
        if dry_run {
            self.find_garbage(&drops.studies, drops.checkpoints, &mut collection)?
                .iter()
                .for_each(|it| collection.count(it));
            return Ok(collection);
        }
        for name in &drops.studies {
            self.remove_views_of(name)?;
            self.forget_study(name)?;
        }
        for _ in 0..ATTEMPTS {
            if self.sweep(drops.checkpoints, &mut collection)? {
                return Ok(collection);
            }
        }
        bail!(
            "a run kept changing the store, so only part of the garbage was freed: try again later"
        )
    }

    /// Whether the sweep got to its end. Garbage is moved into the sweep's folder, so that a run can stop all
    /// further deletion, even by a suspended `gc`, by moving that folder away.
    fn sweep(&self, drop_checkpoints: bool, collection: &mut Collection) -> io::Result<bool> {
        let sweeps = self.area(Area::Sweeps);
        let folder = sweeps.join(Owner::new().to_string());
        self.disk.create_folder(&folder)?;
        let mut garbage = self.find_garbage(&[], drop_checkpoints, collection)?;
        for other in self
            .disk
            .list(&sweeps)?
            .iter()
            .filter(|name| name.parse::<Owner>().is_ok())
            .map(|name| sweeps.join(name))
        {
            if other != folder {
                garbage.push(Garbage {
                    bytes: self.disk.size(&other)?,
                    path: other,
                    sort: Sort::Other,
                });
            }
        }
        for (index, item) in garbage.iter().enumerate() {
            if self
                .disk
                .rename_if_present(&item.path, &folder.join(index.to_string()))?
            {
                collection.count(item);
            } else if self.disk.metadata(&folder)?.is_none() {
                return Ok(false);
            }
        }
        self.disk.remove_tree(&folder)?;
        Ok(true)
    }

    /// Records come before objects, so that an interrupted sweep leaves no record without its files.
    fn find_garbage(
        &self,
        dropped_studies: &[String],
        drop_checkpoints: bool,
        collection: &mut Collection,
    ) -> io::Result<Vec<Garbage>> {
        let (mut keys, mut objects) = (HashSet::new(), HashSet::new());
        for study in self
            .studies()?
            .iter()
            .filter(|study| !dropped_studies.contains(&study.name))
        {
            for file in self.roots_files(&study.name)? {
                for line in self.lines(&file)? {
                    match line {
                        Line::Key(rooted) => keys.insert(rooted.key),
                        Line::Object(digest) => objects.insert(digest),
                        Line::Plan(_) => continue,
                    };
                }
            }
        }
        let mut garbage = Vec::new();
        for key in self.keys()? {
            match keys.contains(&key) {
                true => objects.extend(
                    self.recorded_artifact(key)?
                        .iter()
                        .flat_map(|it| it.files.values())
                        .map(|file| file.digest),
                ),
                false => {
                    let made = self
                        .record(key)?
                        .map(|record| record.made)
                        .unwrap_or_default();
                    garbage.push((self.record_path(key), Sort::Result(made.into())));
                }
            }
        }
        let unheld = self
            .list_sharded(Area::Objects, "")?
            .into_iter()
            .filter(|digest| !objects.contains(digest));
        garbage.extend(unheld.map(|digest| (self.object(digest), Sort::Other)));

        collection.kept_checkpoints = (0, 0);
        for key in self.keys_in(Area::Checkpoints, "")? {
            let folder = self.checkpoint_folder(key);
            if !self.is_claimed(key)? && (drop_checkpoints || self.look_up(key)?.is_some()) {
                garbage.push((folder, Sort::Checkpoint));
            } else {
                collection.kept_checkpoints.0 += 1;
                collection.kept_checkpoints.1 += self.disk.size(&folder)?;
            }
        }
        for key in self.keys_in(Area::Claims, "")? {
            garbage.extend((!self.is_claimed(key)?).then(|| (self.claim_path(key), Sort::Other)));
        }
        let old_logs = self
            .keys_in(Area::Logs, ".log")?
            .into_iter()
            .filter(|key| !keys.contains(key));
        garbage.extend(
            old_logs
                .map(|key| self.log_path(key))
                .chain(self.abandoned_staging()?)
                .map(|path| (path, Sort::Other)),
        );
        garbage
            .into_iter()
            .map(|(path, sort)| {
                Ok(Garbage {
                    bytes: self.disk.size(&path)?,
                    path,
                    sort,
                })
            })
            .collect()
    }

    fn keys_in(&self, area: Area, suffix: &str) -> io::Result<Vec<Key>> {
        let names = self.disk.list(&self.area(area))?;
        Ok(names
            .iter()
            .filter_map(|name| name.strip_suffix(suffix)?.parse::<Digest>().ok())
            .map(Key)
            .collect())
    }
}
