//! A policy that is a table, or columns of the logs.

use std::collections::BTreeMap;

use anyhow::ensure;

use super::parameters::{LoadPolicy, OutputSort};
use crate::domain::{Distribution, Feed, Fitting, Gap, Head, Policy, PolicyTable, Squash};
use crate::formats::import::dataset::{Field, listed};
use crate::formats::import::policy::{FoundTable, Rows, Wanted};
use crate::formats::policies::{SavedBody, SavedPolicy};
use crate::kind::Refusal;
use crate::sim::tabular::TabularTask;
use crate::stages::parameters::{OneOrMany, Word};

fn names(words: &OneOrMany<Word>) -> Vec<String> {
    words.all().iter().map(|word| word.0.clone()).collect()
}

pub fn table_policy(found: FoundTable) -> SavedPolicy {
    let chances = Distribution::Categorical(found.table.actions.clone());
    let head = match found.labels {
        None => Head::Actions(Squash::Clip),
        Some(_) if chances.is_deterministic() => Head::Values,
        Some(_) => Head::Probabilities,
    };
    SavedPolicy {
        labels: found.labels,
        ..SavedPolicy::new(SavedBody::Table(found.table), head)
    }
}

/// A table needs a row for each state in which an episode of its task may have to act.
pub fn refuse_missing_states(policy: &dyn Policy, task: &TabularTask) -> anyhow::Result<()> {
    let mut missing = Vec::new();
    for state in task.acting_states() {
        if policy.explain_gap(&[state as f32]) == Some(Gap::UnlistedState) {
            missing.push(task.states[state].clone());
        }
    }
    ensure!(
        missing.is_empty(),
        "the policy's table has no row for {} of its task's states, {}: add what it does there",
        missing.len(),
        listed(&missing)
    );
    Ok(())
}

impl LoadPolicy {
    pub(super) fn wanted_columns(&self) -> Option<Wanted> {
        let columns = self.columns.as_ref()?;
        let mut logged = BTreeMap::new();
        logged.extend(columns.obs.as_ref().map(|it| (Field::Obs, names(it))));
        logged.extend(
            columns
                .logged_action
                .as_ref()
                .map(|it| (Field::Action, names(it))),
        );
        Some(Wanted {
            logged,
            target: names(columns.action.as_ref().or(columns.probabilities.as_ref())?),
            are_probabilities: columns.probabilities.is_some(),
            labels: self.given_labels(),
            is_continuous: self.max_action.is_some() || self.output == Some(OutputSort::Actions),
        })
    }

    /// A task lists all its categories, so a row for any other is a mistake.
    pub(super) fn refuse_unknown_states(
        &self,
        table: &PolicyTable,
        rows: &Rows,
        fitting: &Fitting,
    ) -> Result<(), Refusal> {
        for (column, (_, feed)) in fitting.inputs.iter().enumerate() {
            let Feed::Numbers(known) = feed else {
                continue;
            };
            let is_unknown = |&state: &usize| !known.contains(&table.states.row(state)[column]);
            if let Some(state) = (0..table.states.rows()).find(is_unknown) {
                let described = table.columns.describe(table.states.row(state));
                let cause = format!(
                    "{} has {described}, which is no state of its task",
                    rows.of_states[state]
                );
                return Err(self.refusal("path", cause, "correct that row, or remove it"));
            }
        }
        Ok(())
    }
}
