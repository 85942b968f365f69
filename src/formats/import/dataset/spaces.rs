//! Gymnasium's spaces, as Minari describes them.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::labels::{MOST_ACTIONS, MOST_CATEGORIES, Vocabulary};
use super::sheets::{Column, label_of_number};
use crate::domain::{ActionLabels, ObsColumn, ObsColumns};

/// Parts the numbers in the label of an action that has several.
const JOINT: &str = "|";

#[derive(Default)]
pub struct Space {
    /// The keys of a `Dict`, or the numbers of a `Tuple`. Each has a column of its own.
    members: Vec<String>,
    /// One for each number. Only a `Dict` names them.
    components: Vec<ObsColumn>,
}

impl Space {
    pub fn parse(json: &Value) -> Result<Self> {
        let mut space = Self::default();
        match (json["type"].as_str(), &json["subspaces"]) {
            (Some("Tuple"), Value::Array(members)) => {
                for (number, member) in members.iter().enumerate() {
                    space.members.push(number.to_string());
                    space.add("", member)?;
                }
            }
            (Some("Dict"), Value::Object(members)) => {
                for (key, member) in members {
                    space.members.push(key.clone());
                    space.add(key, member)?;
                }
            }
            _ => space.add("", json)?,
        }
        Ok(space)
    }

    fn add(&mut self, key: &str, json: &Value) -> Result<()> {
        let count = |lengths: &Value| numbers(lengths).into_iter().fold(1, i64::saturating_mul);
        let sizes = match json["type"].as_str().unwrap_or_default() {
            "Discrete" => numbers(&json["n"]),
            "MultiDiscrete" => numbers(&json["nvec"]),
            // Its bounds are spelled out, so their number is no mere claim.
            "Box" => vec![0; leaves(&json["low"]).len()],
            "MultiBinary" => vec![2; count(&json["n"]).clamp(0, 1 << 20) as usize],
            other => bail!(
                "it holds a `{other:.60}`. Only `Box`, `Discrete`, `MultiDiscrete` and `MultiBinary` can be read, or a \
                 `Tuple` or `Dict` of those"
            ),
        };
        let starts = numbers(&json["start"]);
        for (index, &size) in sizes.iter().enumerate() {
            ensure!(
                size <= MOST_CATEGORIES as i64,
                "it has more than {MOST_CATEGORIES} categories"
            );
            let start = starts.get(index).copied().unwrap_or(0);
            let values = start..start.saturating_add(size);
            self.components.push(ObsColumn {
                name: match sizes.len() {
                    _ if key.is_empty() => String::new(),
                    1 => key.into(),
                    _ => format!("{key}_{index}"),
                },
                categories: values.map(|value| value.to_string()).collect(),
            });
        }
        Ok(())
    }

    /// The columns that hold it, among those of an episode. HDF5 and Arrow name a `Tuple`'s members differently.
    pub fn columns(&self, stem: &str, known: &[String]) -> Result<Vec<String>> {
        if self.members.is_empty() {
            return Ok(vec![stem.into()]);
        }
        let column = |member: &String| {
            let names = [
                format!("{stem}/{member}"),
                format!("{stem}/_index_{member}"),
            ];
            let found = names.into_iter().find(|name| known.contains(name));
            found.with_context(|| format!("it has no `{stem}/{member}`"))
        };
        self.members.iter().map(column).collect()
    }

    /// An action with several discrete parts is one of all their combinations.
    fn action_labels(&self) -> Result<Option<ActionLabels>> {
        let is_continuous = |component: &ObsColumn| component.categories.is_empty();
        if self.components.iter().all(is_continuous) {
            return Ok(None);
        }
        ensure!(
            !self.components.iter().any(is_continuous),
            "its actions are partly discrete and partly continuous"
        );
        let mut combinations = vec![Vec::new()];
        for ObsColumn { categories, .. } in &self.components {
            ensure!(
                combinations.len() * categories.len() <= MOST_ACTIONS,
                "it has more than {MOST_ACTIONS} actions"
            );
            let mut longer = Vec::new();
            for start in &combinations {
                longer.extend(
                    categories
                        .iter()
                        .map(|last| [start, &[last.as_str()][..]].concat()),
                );
            }
            combinations = longer;
        }
        let labels = combinations.iter().map(|parts| parts.join(JOINT));
        Ok(Some(ActionLabels(labels.collect())))
    }
}

pub fn vocabulary_of(obs: &Space, action: &Space) -> Result<Vocabulary> {
    let mut columns = obs.components.clone();
    for (index, column) in columns.iter_mut().enumerate() {
        if column.name.is_empty() {
            column.name = match obs.components.len() {
                1 => "state".into(),
                _ => format!("obs_{index}"),
            };
        }
    }
    Ok(Vocabulary {
        actions: action.action_labels()?,
        columns: ObsColumns(columns),
        are_categories_given: true,
    })
}

/// Each action of several parts as one word.
pub fn joint_actions(actions: &Column) -> Column {
    let mut joint = Column::of_scalars((0..actions.rows()).map(|row| row as f64).collect());
    for action in actions.values.chunks_exact(actions.width) {
        let parts: Vec<_> = action.iter().map(|&part| label_of_number(part)).collect();
        joint.words.push(parts.join(JOINT));
    }
    joint
}

fn leaves(json: &Value) -> Vec<&Value> {
    match json {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

fn numbers(json: &Value) -> Vec<i64> {
    leaves(json).into_iter().filter_map(Value::as_i64).collect()
}
