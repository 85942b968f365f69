//! The `--where` filters of a command.

use std::collections::BTreeMap;

use super::{Error, Manifest, Point, axes, label_text, suggest, yaml};

/// The values that are let through on some axes.
pub struct Filter(BTreeMap<usize, Vec<u32>>);

impl Filter {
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

impl Manifest<'_> {
    /// Each pair is an axis's name and one label, or several with commas between them.
    pub fn filter(&self, pairs: &[(String, String)]) -> Result<Filter, Error> {
        let mut filter = Filter(BTreeMap::new());
        for (name, text) in pairs {
            let Some(index) = self.axes.iter().position(|axis| axis.name == *name) else {
                let help = suggest(name, self.axes.iter().map(|axis| &axis.name));
                return Err(Error::unplaced(
                    format!("--where {name}: there is no such axis"),
                    help,
                ));
            };
            let axis = &self.axes[index];
            let find = |text: &str| {
                let respelled =
                    || axis.find(&label_text(&axes::label(&yaml::parse(text, 0).ok()?).ok()?));
                axis.find(text)
                    .or_else(respelled)
                    .ok_or_else(|| Error::unplaced(axis.lacks(text), axis.suggest(text)))
            };
            let several = || {
                text.trim_matches(['[', ']'])
                    .split(',')
                    .map(|part| find(part.trim()))
                    .collect()
            };
            filter
                .0
                .entry(index)
                .or_default()
                .extend(find(text).map(|value| vec![value]).or_else(|_| several())?);
        }
        Ok(filter)
    }
}
