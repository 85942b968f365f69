//! Observations that cannot take every value.
//!
//! A policy may test a flag or look up a count, so a model must not hand it 0.98. A flag or a category
//! is learned as its chance, and drawn. Any other whole number is rounded up or down by chance, which
//! keeps its mean.

use std::ops::Range;

use anyhow::Result;

use crate::domain::Logs;
use crate::formats::tensors::TensorFile;
use crate::random::Stream;

pub struct Discrete {
    /// The columns of each encoded category.
    groups: Vec<Range<usize>>,
    /// The other columns that hold only whole numbers.
    whole: Vec<usize>,
    /// For each observation, whether it is only ever 0 or 1.
    pub is_chance: Vec<bool>,
}

impl Discrete {
    pub fn of(logs: &Logs, groups: Vec<Range<usize>>) -> Self {
        let mut whole = Vec::new();
        let mut is_chance = vec![false; logs.obs_width()];
        for (column, is_chance) in is_chance.iter_mut().enumerate() {
            let values = || {
                (0..logs.rows())
                    .flat_map(|row| [logs.obs(row)[column], logs.next_obs.row(row)[column]])
            };
            if groups.iter().any(|group| group.contains(&column)) {
                *is_chance = true;
            } else if values().all(|it| it.fract() == 0.0)
                && values().any(|it| it != logs.obs(0)[column])
            {
                whole.push(column);
                *is_chance = values().all(|it| it == 0.0 || it == 1.0);
            }
        }
        Self {
            groups,
            whole,
            is_chance,
        }
    }

    /// How many numbers `settle` takes from its stream.
    pub fn draws(&self) -> usize {
        self.groups.len() + self.whole.len()
    }

    /// Turns a predicted observation into one that can occur.
    pub fn settle(&self, obs: &mut [f32], stream: &mut Stream) {
        for &column in &self.whole {
            obs[column] = (obs[column] + stream.unit() as f32).floor();
            if self.is_chance[column] {
                obs[column] = obs[column].clamp(0.0, 1.0);
            }
        }
        for group in &self.groups {
            let chances = &mut obs[group.clone()];
            let sum: f32 = chances.iter().map(|chance| chance.max(1e-9)).sum();
            for chance in chances.iter_mut() {
                *chance = chance.max(1e-9) / sum;
            }
            let chosen = stream.pick(chances).unwrap_or(0);
            chances.fill(0.0);
            chances[chosen] = 1.0;
        }
    }

    pub fn put_in(&self, file: &mut TensorFile) {
        let ends: Vec<_> = self
            .groups
            .iter()
            .flat_map(|it| [it.start as f32, it.end as f32])
            .collect();
        file.put("category_columns", &[self.groups.len(), 2], &ends);
        file.put_list(
            "whole_columns",
            &self.whole.iter().map(|&it| it as f32).collect::<Vec<_>>(),
        );
        file.put_list(
            "is_chance",
            &self
                .is_chance
                .iter()
                .map(|&it| f32::from(it))
                .collect::<Vec<_>>(),
        );
    }

    pub fn from_tensors(file: &TensorFile) -> Result<Self> {
        let numbers = |name| {
            anyhow::Ok(
                file.values::<f32>(name)?
                    .iter()
                    .map(|&it| it as usize)
                    .collect::<Vec<_>>(),
            )
        };
        Ok(Self {
            groups: numbers("category_columns")?
                .chunks(2)
                .map(|ends| ends[0]..ends[1])
                .collect(),
            whole: numbers("whole_columns")?,
            is_chance: numbers("is_chance")?.iter().map(|&it| it == 1).collect(),
        })
    }
}
