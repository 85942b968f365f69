//! The `subset` stage.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::{MAX_ROWS, SOURCE, WHOLE_EPISODES};
use super::inputs::{TRANSITIONS_FILE, max_rows, metadata, pair_width, source};
use super::parameters::{AllOr, Count, Fraction};
use crate::facts::Known;
use crate::formats::table::Table;
use crate::formats::transitions;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::random::Streams;

/// Takes some episodes of a dataset, some of its rows, or both.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Subset {
    /// A slice of the shuffled episodes. With one seed, `[0, 0.8]` and `[0.8, 1]` split a dataset.
    #[serde(default)]
    episodes: AllOr<[Fraction; 2]>,
    /// How many rows of those episodes to keep, drawn uniformly.
    #[serde(default)]
    keep: AllOr<Count>,
    /// Seeds the shuffle and the draw.
    #[serde(default)]
    seed: u64,
}

impl Subset {
    fn slice(&self) -> [f64; 2] {
        self.episodes
            .only()
            .map_or([0.0, 1.0], |[from, to]| [from.0, to.0])
    }

    fn chosen_episodes(&self, episode_of_row: &[u64]) -> Result<BTreeSet<u64>> {
        let mut episodes = episode_of_row.to_vec();
        episodes.dedup();
        Streams::new("subset episodes", &[self.seed])
            .stream(0)
            .shuffle(&mut episodes);
        let [from, to] = self
            .slice()
            .map(|fraction| (fraction * episodes.len() as f64).round() as usize);
        ensure!(
            from < to,
            "`episodes: {:?}` holds none of the dataset's {} episodes",
            self.slice(),
            episodes.len()
        );
        Ok(episodes[from..to].iter().copied().collect())
    }
}

impl Kind for Subset {
    const SIGNATURE: Signature = Signature {
        name: "subset",
        roles: &[Role::new("dataset", "dataset", "The dataset to take from.")],
        sources: &[],
        makes: "dataset",
        outputs: &[Output::table(TRANSITIONS_FILE, transitions::COLUMNS)],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        match self.slice() {
            [from, to] if from >= to => {
                return Err(Refusal::new(
                    "episodes",
                    "this slice is empty",
                    "give the smaller fraction first, as in [0, 0.8]",
                ));
            }
            [0.0, 1.0] => self.episodes = AllOr::default(),
            _ => {}
        }
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let dataset = inputs.get("dataset");
        let mut known = dataset.facts.clone();
        known.set(SOURCE, source(dataset));
        if let Some(&Count(keep)) = self.keep.only() {
            if keep > max_rows(dataset) {
                let message = format!(
                    "cannot keep {keep} rows of a dataset that has at most {}",
                    max_rows(dataset)
                );
                return Err(Refusal::new(
                    "keep",
                    message,
                    "lower `keep`, or collect more",
                ));
            }
            known.set(MAX_ROWS, keep);
            known.set(WHOLE_EPISODES, false);
        }
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("subset", 1.to_string())]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let rows = max_rows(inputs.get("dataset"));
        let width = pair_width(inputs.get("dataset"));
        Cost {
            seconds: (rows * width) as f64 * 5e-8,
            memory: (16 * rows + 500_000 * width) as u64,
            shared: None,
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let path = job.input("dataset", TRANSITIONS_FILE)?;
        let episode_of_row: Vec<_> = Table::open(&path)?
            .numbers("episode")?
            .iter()
            .map(|&it| it as u64)
            .collect();
        let episodes = self.chosen_episodes(&episode_of_row)?;
        let available = episode_of_row
            .iter()
            .filter(|episode| episodes.contains(episode))
            .count();
        let keep = self.keep.only().map_or(available, |keep| keep.0);
        ensure!(
            keep <= available,
            "cannot keep {keep} rows: the chosen episodes have {available}"
        );

        let mut kept = Streams::new("subset keep", &[self.seed])
            .stream(0)
            .choose(keep, available);
        let mut writer = transitions::Writer::new(
            &transitions::Layout::of_file(&path)?,
            &metadata(job.facts),
            job.host.create(TRANSITIONS_FILE)?,
        )?;
        let mut done = 0;
        transitions::read(&path, |row| {
            done += 1;
            job.host.progress(done, episode_of_row.len())?;
            if episodes.contains(&row.episode) && kept.next() == Some(true) {
                writer.push(row)
            } else {
                Ok(())
            }
        })?;
        writer.finish(transitions::is_broken(&path)?)
    }
}
