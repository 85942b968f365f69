//! A policy that is a table, or columns of the logs.

use std::collections::BTreeMap;

use anyhow::ensure;

use super::parameters::{LoadPolicy, OutputSort};
use crate::domain::{Distribution, Feed, Fitting, Gap, Head, Policy, PolicyTable, Squash};
use crate::formats::import::dataset::{Field, listed};
use crate::formats::import::policy::{FoundTable, Rows, Wanted};
use crate::formats::policies::{SavedBody, SavedPolicy};
use crate::kind::Refusal;
use crate::nn::Matrix;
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

/// A table needs a row for each state in which its own actions can leave it to act.
pub fn refuse_missing_states(policy: &dyn Policy, task: &TabularTask) -> anyhow::Result<()> {
    let mut is_reached: Vec<_> = task.start.iter().map(|&chance| chance > 0.0).collect();
    let mut open: Vec<_> = (0..is_reached.len()).filter(|&it| is_reached[it]).collect();
    let mut missing = Vec::new();
    while let Some(state) = open.pop() {
        let obs = [state as f32];
        if policy.explain_gap(&obs) == Some(Gap::UnlistedState) {
            missing.push(task.states[state].clone());
        }
        let distribution = policy.distribution(&Matrix::from_values(1, 1, &obs))?;
        let chances = distribution.parameters().row(0);
        let actions = (0..chances.len()).filter(|&action| chances[action] > 0.0);
        for branch in actions.flat_map(|action| task.branches(state, action)) {
            if !branch.terminal && !is_reached[branch.next] {
                is_reached[branch.next] = true;
                open.push(branch.next);
            }
        }
    }
    ensure!(
        missing.is_empty(),
        "the policy can reach the states {}, and its table has no row for them: add what it does there",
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
