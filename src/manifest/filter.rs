//! The `--where` filters of a command.

use std::collections::BTreeMap;

use super::axes::Axis;
use super::error::Error;
use super::points::Point;
use crate::spelling::suggest;

/// The values that are let through on some axes.
pub struct Filter(BTreeMap<usize, Vec<u32>>);

impl Filter {
    pub(super) fn new(axes: &[Axis], pairs: &[(String, String)]) -> Result<Self, Error> {
        let mut allowed: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, text) in pairs {
            let Some(index) = axes.iter().position(|axis| axis.name == *name) else {
                return Err(Error::unplaced(
                    format!("--where {name}: there is no such axis"),
                    suggest(name, axes.iter().map(|axis| &axis.name)),
                ));
            };
            allowed
                .entry(index)
                .or_default()
                .extend(values(&axes[index], text)?);
        }
        Ok(Self(allowed))
    }

    pub fn axes(&self) -> impl Iterator<Item = usize> {
        self.0.keys().copied()
    }

    /// Whether a point passes, or `None` if it has none of the filtered axes.
    pub fn judge(&self, point: &Point) -> Option<bool> {
        self.0
            .iter()
            .filter_map(|(&axis, values)| Some(values.contains(&point.get(axis)?)))
            .reduce(|a, b| a && b)
    }
}

/// `text` is one label, which may hold commas, or else several with commas between them.
fn values(axis: &Axis, text: &str) -> Result<Vec<u32>, Error> {
    if let Some(value) = axis.find_respelled(text) {
        return Ok(vec![value]);
    }
    let parts = text.trim_matches(['[', ']']).split(',').map(str::trim);
    let missing = |part: &str| Error::unplaced(axis.lacks(part), axis.suggest(part));
    parts
        .map(|part| axis.find_respelled(part).ok_or_else(|| missing(part)))
        .collect()
}
