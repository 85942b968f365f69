//! What the manifest says about a file. Each answer settles something that the rows may leave open.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::field::Field;
use super::labels::Vocabulary;
use super::units::Rescaling;
use crate::domain::ActionLabels;

#[derive(Clone, Default)]
pub struct Options {
    /// The user's own names. `none` says that there is no such column.
    pub columns: BTreeMap<Field, Vec<String>>,
    /// Columns that are no part of a step, whatever their names.
    pub ignored: Vec<String>,
    pub time_limit: Option<usize>,
    pub order: Option<RowOrder>,
    /// The number of environments that take turns.
    pub interleaved: Option<usize>,
    pub resets: Option<Resets>,
    pub late: Option<Late>,
    pub terminals: Option<Terminals>,
    pub rescaling: Option<Rescaling>,
    pub actions: Option<Actions>,
    /// For columns of the observation: their categories, or `None` for all their values.
    pub categories: BTreeMap<String, Option<Vec<String>>>,
    pub task: Option<TaskEndings>,
    /// That of the task, or of an earlier look at the file. With it, no rows are searched for labels.
    pub vocabulary: Option<Vocabulary>,
    /// An earlier look's answer to whether the file's probabilities can be used.
    pub has_logp: Option<bool>,
}

#[derive(Clone)]
pub enum Actions {
    Continuous,
    /// Each logged value is an action, also a fraction.
    Discrete,
    Listed(ActionLabels),
}

impl Options {
    /// Whether it has an answer that only a flat table can need.
    pub fn describes_a_table(&self) -> bool {
        !self.columns.is_empty()
            || !self.ignored.is_empty()
            || self.time_limit.is_some()
            || self.order.is_some()
            || self.interleaved.is_some()
            || self.resets.is_some()
    }
}

/// How the episodes of the dataset's task end.
#[derive(Clone)]
pub struct TaskEndings {
    pub name: String,
    pub time_limit: usize,
    pub has_terminals: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RowOrder {
    AsLogged,
    Reversed,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resets {
    AtFlags,
    AtJumps,
    NextStep,
    SameStep,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Late {
    Nothing,
    Rewards,
    Flags,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Terminals {
    AsLogged,
    LastRows,
}
