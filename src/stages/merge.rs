//! The `merge` stage.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::same_world;
use super::facts::{
    BEHAVIOR_LOGP, Density, HAS_NEXT_ACTION, MAX_ROWS, STATE, State, WHOLE_EPISODES,
};
use super::inputs::{TRANSITIONS_FILE, max_rows, metadata, pair_width};
use crate::facts::Known;
use crate::formats::transitions::{self, Layout, Writer};
use crate::kind::{Cost, Facts, Gathers, Inputs, Job, Kind, Output, Refusal, Role, Signature};

/// Puts the episodes of several datasets into one, as if they had been logged together.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Merge {}

impl Kind for Merge {
    const SIGNATURE: Signature = Signature {
        name: "merge",
        roles: &[Role {
            gathers: Gathers::Over,
            ..Role::new("datasets", "dataset", "The datasets, all of one task.")
        }],
        sources: &[],
        makes: "dataset",
        outputs: &[Output::table(TRANSITIONS_FILE, transitions::COLUMNS)],
    };

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let mut known = same_world(inputs)?;
        let datasets = || inputs.0.iter().map(|input| &input.artifact);
        let density = inputs.get("datasets").fact(BEHAVIOR_LOGP);
        let is_one_density = datasets().all(|it| it.fact(BEHAVIOR_LOGP) == density);
        known.set(MAX_ROWS, datasets().map(|it| max_rows(it)).sum::<usize>());
        known.set(
            WHOLE_EPISODES,
            datasets().all(|it| it.fact(WHOLE_EPISODES) == Some(true)),
        );
        known.set(
            BEHAVIOR_LOGP,
            density.filter(|_| is_one_density).unwrap_or(Density::None),
        );
        known.set(STATE, State::None);
        known.set(HAS_NEXT_ACTION, false);
        Ok(known)
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("merge", 1.to_string())]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let rows: usize = inputs.0.iter().map(|input| max_rows(&input.artifact)).sum();
        let width = pair_width(inputs.get("datasets"));
        Cost {
            seconds: (rows * width) as f64 * 4e-8,
            memory: (16 << 20) + 500_000 * width as u64,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let layout = Layout {
            state: Vec::new(),
            has_next_action: false,
            ..Layout::of_file(&job.input("datasets", TRANSITIONS_FILE)?)?
        };
        let mut writer = Writer::new(
            &layout,
            &metadata(job.facts),
            job.host.create(TRANSITIONS_FILE)?,
        )?;
        let mut first_episode = 0;
        let mut is_broken = false;
        for (index, input) in job.inputs.0.iter().enumerate() {
            let is_repeat = job.inputs.0[..index]
                .iter()
                .any(|it| it.artifact.id == input.artifact.id);
            ensure!(
                !is_repeat,
                "two of the datasets are the same, and their episodes would count twice: give each its own file or `seed`"
            );
            let path = job.path(&input.artifact, TRANSITIONS_FILE)?;
            let mut next_episode = first_episode;
            transitions::read_as(&path, &layout, |row| {
                job.host.progress(index, job.inputs.0.len())?;
                row.episode += first_episode;
                next_episode = next_episode.max(row.episode + 1);
                writer.push(row)
            })?;
            first_episode = next_episode;
            is_broken |= transitions::is_broken(&path)?;
        }
        writer.finish(is_broken)
    }
}
