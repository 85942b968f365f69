//! Which rows an estimator was trained on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::inputs::{ESTIMATOR_FILE, TRANSITIONS_FILE, source};
use crate::formats::table::Table;
use crate::formats::tensors::TensorFile;
use crate::kind::{Artifact, Job};

pub const PROVENANCE_FILE: &str = "provenance.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Provenance {
    /// By source, the first and last of each run of consecutive episodes, in order.
    episodes: BTreeMap<String, Vec<[u64; 2]>>,
    /// Datasets whose true values or scores were at hand.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    judged: BTreeSet<String>,
    pub largest_reward: f64,
}

impl Provenance {
    pub fn of_rows(source: String, episode_of_row: &[u64], rewards: &[f64]) -> Self {
        let runs = episode_of_row
            .chunk_by(|a, b| b == a || *b == a + 1)
            .map(|run| [run[0], run[run.len() - 1]]);
        let largest_reward = rewards
            .iter()
            .fold(0.0, |largest, reward| reward.abs().max(largest));
        Self {
            episodes: [(source, runs.collect())].into(),
            judged: BTreeSet::new(),
            largest_reward,
        }
    }

    /// All that went into an artifact: a dataset, an estimator, or what a command made.
    pub fn of(job: &Job, artifact: &Artifact) -> Result<Self> {
        let has = |file: &str| artifact.files.contains_key(file);
        Ok(if has(PROVENANCE_FILE) {
            serde_json::from_slice(&fs_err::read(job.path(artifact, PROVENANCE_FILE)?)?)?
        } else if has(ESTIMATOR_FILE) {
            serde_json::from_str(
                &TensorFile::read(&job.path(artifact, ESTIMATOR_FILE)?)?
                    .field::<String>("provenance")?,
            )?
        } else if has(TRANSITIONS_FILE) {
            let column = |name| Table::open(&job.path(artifact, TRANSITIONS_FILE)?)?.numbers(name);
            let episodes: Vec<_> = column("episode")?
                .iter()
                .map(|&episode| episode as u64)
                .collect();
            Self::of_rows(source(artifact), &episodes, &column("reward")?)
        } else {
            Self {
                judged: artifact.facts.get("dataset").cloned().into_iter().collect(),
                ..Self::default()
            }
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
                earlier[1] = if overlaps {
                    earlier[1].max(later[1])
                } else {
                    earlier[1]
                };
                overlaps
            });
        }
    }

    /// The share of a dataset's rows that come from these episodes.
    pub fn seen(&self, dataset: &Artifact, episode_of_row: &[u64]) -> f64 {
        if self.judged.contains(&dataset.id.to_string()) {
            return 1.0;
        }
        let runs = self
            .episodes
            .get(&source(dataset))
            .map_or(&[][..], Vec::as_slice);
        let has = |episode: u64| {
            runs.get(runs.partition_point(|[_, last]| *last < episode))
                .is_some_and(|[first, _]| *first <= episode)
        };
        crate::metrics::mean(
            episode_of_row
                .iter()
                .map(|&episode| f64::from(has(episode))),
        )
    }
}
