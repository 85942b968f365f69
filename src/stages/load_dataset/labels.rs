//! The parameters `actions` and `categories`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LoadDataset;
use crate::domain::ActionLabels;
use crate::formats::import::dataset::{Actions, Vocabulary, label_of_text, listed};
use crate::kind::Refusal;
use crate::stages::parameters::{AllOr, Word};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ActionChoice {
    Sort(ActionSort),
    Listed(Labels),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ActionSort {
    Continuous,
    Discrete,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Labels(#[schemars(length(min = 1))] Vec<Word>);

impl Labels {
    fn all(&self) -> Vec<String> {
        self.0.iter().map(|word| label_of_text(&word.0)).collect()
    }

    fn refuse_repeats(&self, field: &str) -> Result<(), Refusal> {
        let mut labels = self.all();
        labels.sort();
        match labels.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Refusal::new(
                field,
                format!("`{}` is listed twice", pair[0]),
                "remove one",
            )),
            None => Ok(()),
        }
    }
}

impl LoadDataset {
    pub(super) fn action_choice(&self) -> Option<Actions> {
        match &self.actions {
            Some(ActionChoice::Listed(labels)) => Some(Actions::Listed(ActionLabels(labels.all()))),
            Some(ActionChoice::Sort(ActionSort::Discrete)) => Some(Actions::Discrete),
            None if self.rescale_actions.is_none() => None,
            _ => Some(Actions::Continuous),
        }
    }

    pub(super) fn category_lists(&self) -> BTreeMap<String, Option<Vec<String>>> {
        let mut categories = BTreeMap::new();
        for (column, list) in self.categories.iter().flatten() {
            categories.insert(column.clone(), list.only().map(Labels::all));
        }
        categories
    }

    pub(super) fn check_labels(&self) -> Result<(), Refusal> {
        if let Some(ActionChoice::Listed(labels)) = &self.actions {
            labels.refuse_repeats("actions")?;
        }
        if self.rescale_actions.is_some()
            && !matches!(self.action_choice(), Some(Actions::Continuous))
        {
            return Err(Refusal::new(
                "rescale_actions",
                "discrete actions have no units",
                "remove `rescale_actions`",
            ));
        }
        let lists = self.categories.iter().flat_map(BTreeMap::values);
        lists
            .filter_map(AllOr::only)
            .try_for_each(|list| list.refuse_repeats("categories"))
    }

    /// A task has its own labels, which the stage may only repeat.
    pub(super) fn check_against_task(&self, task: &Vocabulary) -> Result<(), Refusal> {
        let fits = match (&self.action_choice(), &task.actions) {
            (Some(Actions::Listed(own)), labels) => labels.as_ref() == Some(own),
            (Some(Actions::Continuous), labels) => labels.is_none(),
            (Some(Actions::Discrete), labels) => labels.is_some(),
            (None, _) => true,
        };
        if !fits {
            let field = if self.actions.is_some() {
                "actions"
            } else {
                "rescale_actions"
            };
            let cause = match &task.actions {
                Some(labels) => format!("its task has the discrete actions {}", listed(&labels.0)),
                None => "its task has continuous actions".into(),
            };
            return Err(self.refusal(field, cause, &format!("remove `{field}`")));
        }
        for (name, list) in &self.category_lists() {
            let is_the_tasks = |categories: &Vec<String>| {
                !categories.is_empty() && list.as_ref().is_none_or(|list| list == categories)
            };
            if !task
                .columns
                .0
                .iter()
                .any(|column| is_the_tasks(&column.categories))
            {
                let cause = format!("its task does not have these categories for `{name}`");
                return Err(self.refusal("categories", cause, "remove `categories`"));
            }
        }
        Ok(())
    }
}
