//! The labels of a dataset's actions and categories.

use crate::domain::{ActionLabels, ObsColumns};
use crate::formats::Metadata;
use crate::formats::import::dataset::sheets::Sheet;

/// It is empty where actions are continuous and all observations are numbers.
#[derive(Clone, Default, PartialEq)]
pub struct Vocabulary {
    pub actions: Option<ActionLabels>,
    pub columns: ObsColumns,
    /// There are categories, and none was found by looking at the rows.
    pub are_categories_given: bool,
}

impl Vocabulary {
    /// The facts that hold it. A dataset's file repeats them as metadata.
    pub const FACTS: [&str; 5] = [
        "obs_width",
        "action_width",
        "action_labels",
        "obs_columns",
        "are_categories_given",
    ];

    pub fn of_facts(known: &Metadata) -> Self {
        let [_, _, actions, columns, are_given] = Self::FACTS.map(|name| known.get(name));
        Self {
            actions: actions.and_then(|text| text.parse().ok()),
            columns: columns
                .and_then(|text| text.parse().ok())
                .unwrap_or_default(),
            are_categories_given: are_given.is_some_and(|text| text == "true"),
        }
    }

    /// That of a dataset that we wrote. Another tool may have kept its metadata while it changed the columns, so
    /// they must still have their widths.
    pub(in crate::formats::import::dataset) fn stored_in(
        sheet: &dyn Sheet,
        (obs, action): (usize, usize),
    ) -> Option<Self> {
        let mut known = Metadata::new();
        for name in Self::FACTS {
            known.extend(sheet.metadata(name).map(|value| (name.into(), value)));
        }
        let [obs_width, action_width, ..] = Self::FACTS;
        let has_width = |name, width: usize| known.get(name) == Some(&width.to_string());
        (has_width(obs_width, obs) && has_width(action_width, action))
            .then(|| Self::of_facts(&known))
    }

    /// That of a dataset whose file has `logged` values for an action.
    pub fn action_width(&self, logged: usize) -> usize {
        self.actions
            .as_ref()
            .map_or(logged, |labels| labels.0.len())
    }

    pub fn is_empty(&self) -> bool {
        self.actions.is_none() && !self.columns.has_categories()
    }

    /// None for a column of numbers.
    pub fn categories(&self, component: usize) -> &[String] {
        let column = self.columns.0.get(component);
        column.map_or(&[], |column| &column.categories)
    }
}

/// For a message.
pub fn listed(labels: &[String]) -> String {
    const MOST_LISTED: usize = 12;
    let first = labels.iter().take(MOST_LISTED);
    let mut shown: Vec<_> = first.map(|label| format!("{label:.40}")).collect();
    if labels.len() > MOST_LISTED {
        shown.push("…".into());
    }
    format!("[{}]", shown.join(", "))
}
