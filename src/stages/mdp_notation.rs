//! How a manifest writes an MDP, for the `tabular` and `task` stages.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parameters::{Formula, Word};
use crate::kind::Refusal;
use crate::sim::tabular::distribution;
use crate::spelling::suggest;

pub type ByState<T> = BTreeMap<String, T>;
pub type ByPair<T> = ByState<BTreeMap<String, T>>;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// The expected reward.
    #[serde(default)]
    pub reward: Formula,
    /// The next state, or each next state's chance. Without it, the episode ends.
    #[serde(default)]
    pub next: Option<Chances>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Chances {
    Certain(Word),
    Each(BTreeMap<String, Formula>),
}

pub fn number(formula: &Formula, field: &str) -> Result<f64, Refusal> {
    formula
        .value()
        .map_err(|error| Refusal::new(field, format!("{error:#}"), ""))
}

/// The index of a name among the keys of `map`.
pub fn position<T>(
    map: &BTreeMap<String, T>,
    name: &str,
    noun: &str,
    field: &str,
) -> Result<usize, Refusal> {
    map.keys().position(|key| key == name).ok_or_else(|| {
        Refusal::new(
            field,
            format!("there is no {noun} `{name}`"),
            suggest(name, map.keys()),
        )
    })
}

impl Chances {
    /// The chance of each key of `options`.
    pub fn over<T>(
        &self,
        options: &BTreeMap<String, T>,
        noun: &str,
        field: &str,
    ) -> Result<Vec<f64>, Refusal> {
        let mut chances = vec![0.0; options.len()];
        match self {
            Self::Certain(name) => chances[position(options, &name.0, noun, field)?] = 1.0,
            Self::Each(each) => {
                for (name, chance) in each {
                    chances[position(options, name, noun, field)?] = number(chance, field)?;
                }
            }
        }
        distribution(&chances).ok_or_else(|| {
            let given: Vec<_> = chances.iter().filter(|&&chance| chance != 0.0).collect();
            let message =
                format!("chances must be at least 0 and add up to 1, but these are {given:?}");
            Refusal::new(field, message, "a third is written `1/3`")
        })
    }
}
