//! Sorts observations into rows, columns, colours and positions along x.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};

use super::cell::{Cell, Position};
use super::frame::{self, Datum, Results};
use super::levels::Levels;
use super::spec::{Arrangement, Spread, Wording};
use super::words::{worded, worded_list};

pub struct Grid {
    pub rows: Levels,
    pub columns: Levels,
    pub colors: Levels,
    pub xs: Levels,
    pub pooled: Levels,
    /// Sorted by position.
    pub cells: Vec<Cell>,
}

impl Grid {
    pub fn new(arrangement: &Arrangement, results: &Results) -> Result<Self> {
        let observations = frame::read(arrangement, &results.members)?;
        // An observation's places come dimension by dimension, and so do these calls.
        let mut start = 0;
        let mut next_dimension = |names: &[String]| {
            let end = start + names.len();
            let places: Vec<_> = observations
                .iter()
                .map(|it| &it.places[start..end])
                .collect();
            start = end;
            Levels::of(names, &places, &results.background.text_axes)
        };
        let (rows, row_of) = next_dimension(&arrangement.rows);
        let (columns, column_of) = next_dimension(&arrangement.columns);
        let (colors, color_of) = next_dimension(arrangement.color);
        let (xs, x_of) = next_dimension(arrangement.x);
        let (pooled, pooled_of) = next_dimension(arrangement.layout.over.all());

        // A measured x does not say what a point is, though a step or a name does.
        let is_fraction =
            |x: &Vec<Datum>| matches!(x[..], [Datum::Number(it)] if it.fract() != 0.0);
        let x_is_measured = arrangement.scatters && xs.values.iter().any(is_fraction);
        let mut identities = HashSet::new();
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, observation) in observations.iter().enumerate() {
            let position = Position {
                row: row_of[index],
                column: column_of[index],
                color: color_of[index],
                x: x_of[index],
                pooled: pooled_of[index],
            };
            let identity = Position {
                x: if x_is_measured { 0 } else { position.x },
                ..position
            };
            ensure!(
                identities.insert((observation.member, identity)),
                "several rows of one table fall on the same place. Add the column that tells them apart to `rows` or \
                 `columns` to show them all, or to `over` to pool them, or keep some with `only: {{COLUMN: VALUE}}`"
            );
            let group = if arrangement.scatters {
                (position, index)
            } else {
                (
                    Position {
                        pooled: 0,
                        ..position
                    },
                    0,
                )
            };
            groups.entry(group).or_default().push(observation);
        }
        let cells = groups
            .iter()
            .map(|(&(position, _), members)| Cell::pooling(arrangement.layout, position, members));
        Ok(Self {
            rows,
            columns,
            colors,
            xs,
            pooled,
            cells: cells.collect(),
        })
    }

    /// How the numbers came about, in a sentence or two.
    pub fn method(&self, arrangement: &Arrangement, wording: &Wording) -> String {
        let layout = arrangement.layout;
        let over = worded_list(&self.pooled.names, wording);
        let counts = || {
            self.cells
                .iter()
                .map(|cell| cell.count)
                .filter(|&count| count > 0)
        };
        let least = counts().min().unwrap_or(0);
        let most = counts().max().unwrap_or(0);

        let mut sentences = Vec::new();
        if arrangement.scatters && !self.pooled.names.is_empty() {
            sentences.push(format!("A point for each {over}."));
        } else if most > 1 {
            let spread = match layout.spread {
                Spread::Std => " and standard deviation",
                Spread::Ci => " and its 95% interval",
                Spread::Range => " and range",
                Spread::None => "",
            };
            let count = if least == most {
                most.to_string()
            } else {
                format!("{least} to {most}")
            };
            sentences.push(format!("Mean{spread} over {over} (n = {count})."));
        }
        if let Some([low, high]) = &layout.interval
            && least == 1
        {
            let low = worded(low, wording);
            let high = worded(high, wording);
            sentences.push(format!(
                "A single value is shown with its own interval ({low} to {high})."
            ));
        }
        for (name, clip) in &layout.clip {
            let finite = clip.limits().into_iter().filter(|limit| limit.is_finite());
            let limits: Vec<_> = finite.map(|limit| limit.to_string()).collect();
            let name = worded(name, wording);
            sentences.push(format!(
                "Each {name} is first clipped at {}.",
                limits.join(" and ")
            ));
        }
        sentences.join(" ")
    }
}
