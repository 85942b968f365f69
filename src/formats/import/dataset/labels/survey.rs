//! Finds a file's labels. Its first rows show which columns may hold any, and only those are read whole.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::tally::{Tally, is_boolean};
use super::vocabulary::{Vocabulary, listed};
use crate::domain::{ActionLabels, ObsColumn, ObsColumns};
use crate::formats::import::dataset::names::{labels_in_names, member_name};
use crate::formats::import::dataset::options::{Actions, Options};
use crate::formats::import::dataset::sheets::{Column, Reading, Request, Shape, Sheet};
use crate::spelling::suggest;

pub const MOST_ACTIONS: usize = 256;
pub const MOST_CATEGORIES: usize = 10_000;
const SAMPLED_ROWS: usize = 100;
/// Up to so many categories may each occur only once.
const FEW_CATEGORIES: usize = 50;

/// The columns that may hold labels. A part that the file lacks has none.
pub struct Subject<'a> {
    pub obs: &'a [String],
    pub next_obs: &'a [String],
    pub action: &'a [String],
    pub next_action: &'a [String],
}

/// One number of a vector.
struct Component {
    column: String,
    index: usize,
    shape: Shape,
}

fn components(sheet: &mut dyn Sheet, columns: &[String]) -> Result<Vec<Component>> {
    let mut components = Vec::new();
    for column in columns {
        let shape = sheet.shape(column)?;
        components.extend((0..shape.width).map(|index| Component {
            column: column.clone(),
            index,
            shape,
        }));
    }
    Ok(components)
}

/// Some columns, or their first rows.
struct Cells(BTreeMap<String, Column>);

impl Cells {
    fn read(sheet: &mut dyn Sheet, components: &[&Component], most_rows: usize) -> Result<Self> {
        let mut requests: Vec<Request> = Vec::new();
        for Component { column, shape, .. } in components {
            if requests.iter().all(|request| request.name != column) {
                let reading = match shape.width {
                    1 => Reading::Words,
                    _ => Reading::Numbers,
                };
                requests.push(Request {
                    name: column,
                    reading,
                });
            }
        }
        let mut columns = BTreeMap::new();
        if !requests.is_empty() {
            for (request, column) in requests.iter().zip(sheet.read_each(&requests, most_rows)?) {
                columns.insert(request.name.to_owned(), column?);
            }
        }
        Ok(Self(columns))
    }

    /// Empty if the component was not read.
    fn tally(&self, component: Option<&Component>) -> Tally {
        let tally = |component: &Component| {
            let column = self.0.get(&component.column)?;
            Some(Tally::of(column, component.index, MOST_CATEGORIES))
        };
        component.and_then(tally).unwrap_or_default()
    }
}

pub struct Survey<'a> {
    sheet: &'a mut dyn Sheet,
    options: &'a Options,
    /// What the file says of itself.
    declared: Option<&'a Vocabulary>,
    obs: Vec<Component>,
    next_obs: Vec<Component>,
    action: Vec<Component>,
    next_action: Vec<Component>,
}

impl<'a> Survey<'a> {
    pub fn new(
        sheet: &'a mut dyn Sheet,
        subject: &Subject,
        declared: Option<&'a Vocabulary>,
        options: &'a Options,
    ) -> Result<Self> {
        Ok(Self {
            obs: components(sheet, subject.obs)?,
            next_obs: components(sheet, subject.next_obs)?,
            action: components(sheet, subject.action)?,
            next_action: components(sheet, subject.next_action)?,
            sheet,
            options,
            declared,
        })
    }

    pub fn vocabulary(mut self) -> Result<Vocabulary> {
        let mut vocabulary = match &self.options.vocabulary {
            Some(known) => self.named_as_in_file(known)?,
            None => self.find()?,
        };
        vocabulary.are_categories_given &= vocabulary.columns.has_categories();
        if vocabulary.is_empty() {
            return Ok(Vocabulary::default());
        }
        Ok(vocabulary)
    }

    /// With these columns' names, and the categories that `source` gives them.
    fn columns_from(&self, source: Option<&Vocabulary>) -> ObsColumns {
        let mut columns = Vec::new();
        for (index, component) in self.obs.iter().enumerate() {
            let declared = self.declared.and_then(|it| it.columns.0.get(index));
            let name = match declared {
                Some(column) => column.name.clone(),
                None if component.shape.width == 1 => member_name(&component.column).into(),
                None => format!("obs_{index}"),
            };
            let categories = source.map_or(&[][..], |source| source.categories(index));
            columns.push(ObsColumn {
                name,
                categories: categories.to_vec(),
            });
        }
        ObsColumns(columns)
    }

    fn named_as_in_file(&self, known: &Vocabulary) -> Result<Vocabulary> {
        let width = known.columns.0.len();
        ensure!(
            width == 0 || width == self.obs.len(),
            "it has {} observations, but its task has {width}",
            self.obs.len()
        );
        Ok(Vocabulary {
            columns: self.columns_from(Some(known)),
            ..known.clone()
        })
    }

    fn find(&mut self) -> Result<Vocabulary> {
        let mut columns = self.columns_from(self.declared);
        let mut are_categories_given = self.declared.is_none_or(|it| it.are_categories_given);
        let wanted = self.apply_categories(&mut columns)?;
        let is_open = |index: &usize| columns.0[*index].categories.is_empty();
        let mut open: Vec<_> = (0..self.obs.len()).filter(is_open).collect();
        let may_be_text =
            |Component { shape, .. }: &Component| shape.may_be_text && shape.width == 1;
        open.retain(|index| wanted.contains(index) || may_be_text(&self.obs[*index]));
        let mut actions = match &self.options.actions {
            Some(Actions::Listed(labels)) => Some(labels.clone()),
            Some(Actions::Continuous) => None,
            _ => self.declared.and_then(|it| it.actions.clone()),
        };
        let is_discrete = self.is_said_to_be_discrete();
        if is_discrete && actions.is_none() && self.action.len() > 1 {
            actions = Some(ActionLabels::numbered(self.action.len()));
        }
        let is_unsaid = self.options.actions.is_none() && self.declared.is_none();
        let mut is_action_open =
            (is_discrete || is_unsaid) && actions.is_none() && self.action.len() == 1;

        let mut sampled: Vec<_> = open.iter().map(|&index| &self.obs[index]).collect();
        sampled.extend(self.action.iter().filter(|_| is_action_open));
        let sample = Cells::read(self.sheet, &sampled, SAMPLED_ROWS)?;
        let has_words = |index: usize| {
            let tally = sample.tally(self.obs.get(index));
            tally.words().any(|word| !is_boolean(word))
        };
        open.retain(|&index| wanted.contains(&index) || has_words(index));
        is_action_open &= is_discrete || !are_amounts(&sample.tally(self.action.first()));

        let mut scanned = Vec::new();
        for &index in &open {
            scanned.push(&self.obs[index]);
            scanned.extend(self.next_obs.get(index));
        }
        if is_action_open {
            scanned.extend(&self.action);
            scanned.extend(
                self.next_action
                    .iter()
                    .filter(|_| self.next_action.len() == 1),
            );
        }
        let cells = Cells::read(self.sheet, &scanned, usize::MAX)?;
        if is_action_open {
            actions = self.actions_in(&cells)?;
        }
        for index in open {
            let column = &mut columns.0[index];
            column.categories =
                self.categories_in(&cells, index, &column.name, wanted.contains(&index))?;
            are_categories_given &= column.categories.is_empty();
        }
        Ok(Vocabulary {
            actions,
            columns,
            are_categories_given,
        })
    }

    fn is_said_to_be_discrete(&self) -> bool {
        matches!(self.options.actions, Some(Actions::Discrete))
    }

    /// Fills in the user's lists, and says which columns are to have all their values as categories.
    fn apply_categories(&self, columns: &mut ObsColumns) -> Result<Vec<usize>> {
        let mut wanted = Vec::new();
        for (name, list) in &self.options.categories {
            let is_named = |index: &usize| {
                let component = &self.obs[*index];
                columns.0[*index].name.eq_ignore_ascii_case(name)
                    || component.column.eq_ignore_ascii_case(name)
            };
            let named: Vec<_> = (0..self.obs.len()).filter(is_named).collect();
            ensure!(
                !named.is_empty(),
                "`categories` names `{name}`, which is no column of its observations; {}",
                suggest(name, columns.0.iter().map(|column| &column.name))
            );
            for index in named {
                match list {
                    Some(list) => columns.0[index].categories.clone_from(list),
                    None => wanted.push(index),
                }
            }
        }
        Ok(wanted)
    }

    /// None for a column of numbers.
    fn categories_in(
        &self,
        cells: &Cells,
        index: usize,
        name: &str,
        is_wanted: bool,
    ) -> Result<Vec<String>> {
        let column = &self.obs[index].column;
        let mut tally = cells.tally(self.obs.get(index));
        let say_all = format!("`categories: {{{name}: all}}`");
        if !is_wanted {
            if !tally.is_mostly_words() {
                self.refuse_stray_word(column, &tally, &say_all)?;
                return Ok(Vec::new());
            }
            if tally.holds_flags() {
                return Ok(Vec::new());
            }
            ensure!(
                tally.distinct() <= FEW_CATEGORIES || 2 * tally.distinct() <= tally.rows(),
                "`{column}` holds text that differs in most rows, such as {}. Leave it out of `obs`, make it a \
                 number, or if these are categories say {say_all}",
                listed(&tally.sorted_labels()[..3])
            );
        }
        let say_list = |labels| format!("`categories: {{{name}: {labels}}}`");
        self.refuse_twins(column, &tally, say_list)?;
        tally.merge(cells.tally(self.next_obs.get(index)));
        if let Some(next) = self.next_obs.get(index) {
            self.refuse_twins(&format!("{column}` or `{}", next.column), &tally, say_list)?;
        }
        ensure!(
            tally.distinct() <= MOST_CATEGORIES,
            "`{column}` has more than {MOST_CATEGORIES} categories: group them, or leave it out of `obs`"
        );
        Ok(tally.sorted_labels())
    }

    /// `None` for continuous ones.
    fn actions_in(&self, cells: &Cells) -> Result<Option<ActionLabels>> {
        let column = &self.action[0].column;
        let mut tally = cells.tally(self.action.first());
        let takes_any_value = tally.is_mostly_words() || self.is_said_to_be_discrete();
        if !takes_any_value && are_amounts(&tally) || tally.distinct() == 0 {
            return Ok(None);
        }
        let say_list = |labels| format!("`actions: {labels}`");
        if takes_any_value {
            self.refuse_twins(column, &tally, say_list)?;
        } else {
            self.refuse_stray_word(column, &tally, "`actions: discrete`")?;
        }
        // A target may choose an action that was never taken.
        tally.merge(cells.tally(self.next_action.first()));
        if !takes_any_value {
            tally.keep_whole_numbers();
        }
        ensure!(
            tally.distinct() <= MOST_ACTIONS,
            "`{column}` holds more than {MOST_ACTIONS} different values, which is too many for discrete actions: group them"
        );
        let mut labels = tally.sorted_labels();
        if self.next_action.len() > 1 {
            labels = self.labels_of_chances(labels)?;
        }
        Ok(Some(ActionLabels(labels)))
    }

    /// `next_action` has a chance for each action, also for those that were never taken.
    fn labels_of_chances(&self, taken: Vec<String>) -> Result<Vec<String>> {
        let columns: Vec<_> = self
            .next_action
            .iter()
            .map(|it| it.column.clone())
            .collect();
        let all = labels_in_names(&columns).unwrap_or(ActionLabels::numbered(columns.len()).0);
        if taken.iter().all(|label| all.contains(label)) {
            return Ok(all);
        }
        let has_an_order = |label: &String| label.parse::<i64>().is_ok() || is_boolean(label);
        ensure!(
            taken.len() == columns.len() && taken.iter().all(has_an_order),
            "`next_action` has {} chances in a row. Say which action each is for, in their order: `actions: {}`",
            columns.len(),
            listed(&taken)
        );
        Ok(taken)
    }

    fn refuse_stray_word(&self, column: &str, tally: &Tally, answer: &str) -> Result<()> {
        if let Some(word) = tally.stray_word() {
            bail!(
                "`{column}` in {} is `{word:.40}`, which is not a number, as its other values are. Correct it, or if \
                 they are all labels say {answer}",
                self.sheet.place(tally.first_row(word))
            );
        }
        Ok(())
    }

    fn refuse_twins(
        &self,
        column: &str,
        tally: &Tally,
        answer: impl Fn(String) -> String,
    ) -> Result<()> {
        if let Some((first, second)) = tally.twins() {
            bail!(
                "`{column}` is `{first:.40}` in {} and `{second:.40}` in {}. Spell them alike, or if they do differ say {}",
                self.sheet.place(tally.first_row(first)),
                self.sheet.place(tally.first_row(second)),
                answer(listed(&tally.sorted_labels()))
            );
        }
        Ok(())
    }
}

/// Whether actions with these values are continuous.
fn are_amounts(tally: &Tally) -> bool {
    !tally.is_mostly_words() && (tally.has_fractions() || tally.distinct() > MOST_ACTIONS)
}
