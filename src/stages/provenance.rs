//! Which rows an estimator was trained on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::facts::{BEHAVIOR_POLICY, DATASET};
use super::inputs::{ESTIMATOR_FILE, TRANSITIONS_FILE, source};
use crate::digest::Digest;
use crate::domain::{Discounting, Logs};
use crate::evaluation::errors::Divergence;
use crate::evaluation::overlap::{copied_rows, fingerprints};
use crate::evaluation::statistics::mean_of;
use crate::formats::table::Table;
use crate::formats::tensors::TensorFile;
use crate::formats::transitions;
use crate::kind::{Artifact, Job, StoredFile};

pub const PROVENANCE_FILE: &str = "provenance.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Provenance {
    /// By source, the first and last of each run of consecutive episodes, in order.
    episodes: BTreeMap<Digest, Vec<[u64; 2]>>,
    /// Datasets whose true values or scores were at hand.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    judged: BTreeSet<Digest>,
    largest_reward: f64,
}

impl Provenance {
    pub fn of_rows(source: Digest, episode_of_row: &[u64], rewards: &[f64]) -> Self {
        let runs = episode_of_row.chunk_by(|a, b| b == a || *b == a + 1);
        let runs = runs.map(|run| [run[0], run[run.len() - 1]]);
        Self {
            episodes: [(source, runs.collect())].into(),
            judged: BTreeSet::new(),
            largest_reward: rewards
                .iter()
                .map(|reward| reward.abs())
                .fold(0.0, f64::max),
        }
    }

    /// All that went into an artifact: a dataset, an estimator, or what a command made.
    pub fn of(job: &Job, artifact: &Artifact) -> Result<Self> {
        let has = |file: &str| artifact.files.contains_key(file);
        if has(PROVENANCE_FILE) {
            let bytes = fs_err::read(job.path(artifact, PROVENANCE_FILE)?)?;
            return Ok(serde_json::from_slice(&bytes)?);
        }
        if has(ESTIMATOR_FILE) {
            let file = TensorFile::read(&job.path(artifact, ESTIMATOR_FILE)?)?;
            return Ok(serde_json::from_str(&file.field::<String>("provenance")?)?);
        }
        if has(TRANSITIONS_FILE) {
            let column = |name| Table::open(&job.path(artifact, TRANSITIONS_FILE)?)?.numbers(name);
            let episodes: Vec<_> = column("episode")?.iter().map(|&it| it as u64).collect();
            return Ok(Self::of_rows(
                source(artifact),
                &episodes,
                &column("reward")?,
            ));
        }
        Ok(Self {
            judged: artifact.fact(DATASET).into_iter().collect(),
            ..Self::default()
        })
    }

    pub fn add(&mut self, other: Self) {
        self.largest_reward = self.largest_reward.max(other.largest_reward);
        self.judged.extend(other.judged);
        for (source, runs) in other.episodes {
            let own = self.episodes.entry(source).or_default();
            own.extend(runs);
            own.sort_unstable();
            own.dedup_by(|later, earlier| {
                let overlaps = later[0] <= earlier[1];
                if overlaps {
                    earlier[1] = earlier[1].max(later[1]);
                }
                overlaps
            });
        }
    }

    /// The rule for the estimator when it is used on these logs.
    pub fn divergence(&self, logs: &Logs, discounting: Discounting) -> Divergence {
        Divergence::new(self.largest_reward.max(logs.largest_reward()), discounting)
    }

    fn has_episode(&self, source: Digest, episode: u64) -> bool {
        let runs = self.episodes.get(&source).map_or(&[][..], Vec::as_slice);
        let run = runs.get(runs.partition_point(|[_, last]| *last < episode));
        run.is_some_and(|[first, _]| *first <= episode)
    }

    /// The share of a test set's rows that are from episodes that the estimator trained on, or are
    /// copies of its training rows. `logs` has the rows of `test`.
    pub fn seen(
        &self,
        job: &Job,
        estimator: &Artifact,
        test: &Artifact,
        logs: &Logs,
    ) -> Result<f64> {
        if self.judged.contains(&test.id) {
            return Ok(1.0);
        }
        let training = self.rows_from_other_sources(job, estimator, test)?;
        let mut is_copy = vec![false; logs.rows()];
        if !training.is_empty() {
            is_copy = copied_rows(&training, &fingerprints(logs));
        }
        let test_source = source(test);
        let is_seen = |row: usize| is_copy[row] || self.has_episode(test_source, logs.episode[row]);
        Ok(mean_of((0..logs.rows()).map(|row| f64::from(is_seen(row)))))
    }

    /// The fingerprints of the training rows whose episode numbers say nothing about the test set.
    fn rows_from_other_sources(
        &self,
        job: &Job,
        estimator: &Artifact,
        test: &Artifact,
    ) -> Result<Vec<u64>> {
        // A dataset's id is the digest of its one file, which a run keeps as long as the estimator.
        let path_of = |digest| job.host.path(&StoredFile { digest, size: 0 });
        let is_test_imported = test.fact(BEHAVIOR_POLICY).is_none();
        let mut rows = Vec::new();
        for &own in self.episodes.keys().filter(|&&own| own != source(test)) {
            // An imported source is such a file. One from `collect` is not, and can share rows
            // only with an import.
            let imported = Some(path_of(own)).filter(|path| path.exists());
            let collected = estimator
                .fact(DATASET)
                .filter(|_| is_test_imported)
                .map(path_of);
            let Some(path) = imported.or(collected) else {
                continue;
            };
            let logs = transitions::read_logs(&path)?;
            for (fingerprint, &episode) in fingerprints(&logs).into_iter().zip(&logs.episode) {
                if self.has_episode(own, episode) {
                    rows.push(fingerprint);
                }
            }
        }
        Ok(rows)
    }
}
