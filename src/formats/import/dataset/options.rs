//! What the manifest says about a file. Each answer settles something that the rows may leave open.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::field::Field;
use super::units::Rescaling;

#[derive(Clone, Default)]
pub struct Options {
    /// The user's own names. `none` says that there is no such column.
    pub columns: BTreeMap<Field, Vec<String>>,
    pub time_limit: Option<usize>,
    pub order: Option<RowOrder>,
    /// The number of environments that take turns.
    pub interleaved: Option<usize>,
    pub resets: Option<Resets>,
    pub late: Option<Late>,
    pub terminals: Option<Terminals>,
    pub rescaling: Option<Rescaling>,
    pub task: Option<TaskEndings>,
}

impl Options {
    /// Whether it has an answer that only a flat table can need.
    pub fn describes_a_table(&self) -> bool {
        !self.columns.is_empty()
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
}
