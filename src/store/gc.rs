//! Frees what no run holds. It goes by the roots, and needs no manifest to be valid, or to be there.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::heirs::{HeirSearch, Inheritance};
use super::key::Key;
use super::layout::{Area, Store};
use super::records::Made;
use super::roots::Line;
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
    /// Checkpoints of unfinished jobs that stay.
    pub kept_checkpoints: usize,
    pub kept_checkpoint_bytes: u64,
    pub inheritances: Vec<Inheritance>,
}

struct Garbage {
    path: PathBuf,
    content: Content,
    bytes: u64,
}

enum Content {
    Result(Box<Made>),
    Checkpoint,
    Other,
}

/// What the roots name.
#[derive(Default)]
struct Held {
    keys: HashSet<Key>,
    objects: HashSet<Digest>,
}

impl Collection {
    fn count(&mut self, garbage: &Garbage) {
        self.bytes += garbage.bytes;
        match &garbage.content {
            Content::Result(made) => {
                let maker = (made.manifest_name(), made.stage.clone());
                *self.results.entry(maker).or_default() += 1;
            }
            Content::Checkpoint => self.checkpoints += 1,
            Content::Other => {}
        }
    }
}

struct Collector<'a> {
    store: &'a Store,
    drops: &'a Drops,
    is_dry_run: bool,
    /// The lists that a dry run treats as gone.
    released: HashSet<PathBuf>,
    collection: Collection,
}

impl Store {
    pub fn collect_garbage(&self, drops: &Drops, is_dry_run: bool) -> Result<Collection> {
        let mut collector = Collector {
            store: self,
            drops,
            is_dry_run,
            released: HashSet::new(),
            collection: Collection::default(),
        };
        collector.refuse_to_drop_running_studies()?;
        collector.settle_retired_runs()?;
        collector.drop_studies()?;
        if is_dry_run {
            for garbage in collector.find_garbage()? {
                collector.collection.count(&garbage);
            }
            return Ok(collector.collection);
        }
        for _ in 0..ATTEMPTS {
            if collector.sweep()? {
                return Ok(collector.collection);
            }
        }
        bail!(
            "a run kept changing the store, so only part of the garbage was freed: try again later"
        )
    }
}

impl Collector<'_> {
    fn refuse_to_drop_running_studies(&self) -> Result<()> {
        for name in &self.drops.studies {
            for file in self.store.roots_files(name)? {
                if self.store.is_running(&file)? {
                    bail!("`{name}` is running, so it cannot be dropped now");
                }
            }
        }
        Ok(())
    }

    /// Lets go of each retired run, unless its manifest lives on somewhere else.
    fn settle_retired_runs(&mut self) -> Result<()> {
        let store = self.store;
        let mut search = HeirSearch::new(store);
        for summary in store.studies()? {
            let Some(study) = &summary.study else {
                continue;
            };
            let is_dropped = self.drops.studies.contains(&summary.name);
            for run in store.retired_runs(&summary.name)? {
                // To drop a study is not to give up another manifest that once had its path.
                let inheritance = search
                    .inheritance(study, &run)?
                    .filter(|it| !is_dropped || it.is_found && study.sets.is_empty())
                    .filter(|it| !self.drops.studies.contains(&it.to.name()));
                let Some(inheritance) = inheritance else {
                    self.release(store.retired_path(&summary.name, &run))?;
                    continue;
                };
                if !self.is_dry_run {
                    store.bequeath(&inheritance, &run)?;
                }
                if !self.collection.inheritances.contains(&inheritance) {
                    self.collection.inheritances.push(inheritance);
                }
            }
        }
        Ok(())
    }

    fn drop_studies(&mut self) -> io::Result<()> {
        for name in &self.drops.studies {
            if self.is_dry_run {
                for file in self.store.roots_files(name)? {
                    self.release(file.path)?;
                }
            } else {
                self.store.remove_views_of(name)?;
                self.store.forget_study(name)?;
            }
        }
        Ok(())
    }

    fn release(&mut self, list: PathBuf) -> io::Result<()> {
        if self.is_dry_run {
            self.released.insert(list);
            return Ok(());
        }
        self.store.disk.remove(&list)
    }

    /// Whether the sweep got to its end. Garbage is moved into the sweep's folder, so that a run can stop all
    /// further deletion, even by a suspended `gc`, by moving that folder away.
    fn sweep(&mut self) -> io::Result<bool> {
        let store = self.store;
        let sweeper = store.new_owner();
        let folder = store.owned_folder(Area::Sweeps, &sweeper);
        store.disk.create_folder(&folder)?;

        let mut garbage = self.find_garbage()?;
        for other in store.owners_in(Area::Sweeps)? {
            if other != sweeper {
                let sweep = store.owned_folder(Area::Sweeps, &other);
                garbage.push(self.garbage(sweep, Content::Other)?);
            }
        }
        for (index, item) in garbage.iter().enumerate() {
            let destination = folder.join(index.to_string());
            if store.disk.rename_if_present(&item.path, &destination)? {
                self.collection.count(item);
            } else if store.disk.metadata(&folder)?.is_none() {
                return Ok(false);
            }
        }
        store.disk.remove_tree(&folder)?;
        Ok(true)
    }

    fn held(&self) -> io::Result<Held> {
        let store = self.store;
        let mut held = Held::default();
        for study in store.studies()? {
            for file in store.roots_files(&study.name)? {
                self.hold(&file.path, &mut held)?;
            }
            // Listed only now, so that a list that is retired in between is not missed.
            for run in store.retired_runs(&study.name)? {
                self.hold(&store.retired_path(&study.name, &run), &mut held)?;
            }
        }
        Ok(held)
    }

    fn hold(&self, list: &Path, held: &mut Held) -> io::Result<()> {
        if self.released.contains(list) {
            return Ok(());
        }
        for line in self.store.lines(list)? {
            match line {
                Line::Key(rooted) => {
                    held.keys.insert(rooted.key);
                }
                Line::Object(digest) => {
                    held.objects.insert(digest);
                }
                Line::Plan(_) | Line::Manifest(_) => {}
            }
        }
        Ok(())
    }

    /// Records come before objects, so that an interrupted sweep leaves no record without its files.
    fn find_garbage(&mut self) -> io::Result<Vec<Garbage>> {
        let store = self.store;
        let mut held = self.held()?;
        let mut garbage = Vec::new();
        for key in store.keys()? {
            if !held.keys.contains(&key) {
                let made = store.record(key)?.map(|record| record.made);
                let content = Content::Result(made.unwrap_or_default().into());
                garbage.push(self.garbage(store.record_path(key), content)?);
            } else if let Some(artifact) = store.recorded_artifact(key)? {
                let files = artifact.files.values();
                held.objects.extend(files.map(|file| file.digest));
            }
        }
        for digest in store.list_sharded(Area::Objects, "")? {
            if !held.objects.contains(&digest) {
                garbage.push(self.garbage(store.object(digest), Content::Other)?);
            }
        }
        garbage.extend(self.spent_checkpoints()?);
        for path in self.leftovers(&held)? {
            garbage.push(self.garbage(path, Content::Other)?);
        }
        Ok(garbage)
    }

    /// Also counts those that stay.
    fn spent_checkpoints(&mut self) -> io::Result<Vec<Garbage>> {
        let store = self.store;
        let mut spent = Vec::new();
        self.collection.kept_checkpoints = 0;
        self.collection.kept_checkpoint_bytes = 0;
        for key in store.keys_in(Area::Checkpoints, "")? {
            let folder = store.checkpoint_folder(key);
            let is_wanted = !self.drops.checkpoints && store.look_up(key)?.is_none();
            if is_wanted || store.is_claimed(key)? {
                self.collection.kept_checkpoints += 1;
                self.collection.kept_checkpoint_bytes += store.disk.size(&folder)?;
            } else {
                spent.push(self.garbage(folder, Content::Checkpoint)?);
            }
        }
        Ok(spent)
    }

    /// Lapsed claims, the logs of keys that nothing holds, and the folders of dead runs.
    fn leftovers(&self, held: &Held) -> io::Result<Vec<PathBuf>> {
        let store = self.store;
        let mut paths = Vec::new();
        for key in store.keys_in(Area::Claims, "")? {
            if !store.is_claimed(key)? {
                paths.push(store.claim_path(key));
            }
        }
        for key in store.keys_in(Area::Logs, ".log")? {
            if !held.keys.contains(&key) {
                paths.push(store.log_path(key));
            }
        }
        paths.extend(store.abandoned_staging()?);
        Ok(paths)
    }

    fn garbage(&self, path: PathBuf, content: Content) -> io::Result<Garbage> {
        Ok(Garbage {
            bytes: self.store.disk.size(&path)?,
            path,
            content,
        })
    }
}
