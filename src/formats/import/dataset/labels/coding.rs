//! Turns a log's labels into what a dataset holds: one-hot actions, and the places of categories.

use anyhow::{Context, Result, bail, ensure};

use super::coder::Coder;
use super::vocabulary::{Vocabulary, listed};
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::log::{Log, Place};
use crate::formats::import::dataset::names::labels_in_names;
use crate::formats::import::dataset::sheets::{Column, Reading};

/// Chances that were rounded to a few digits still pass.
const CHANCE_TOLERANCE: f64 = 2e-3;

pub struct Coding {
    /// For each component of an observation, if any has categories.
    obs: Vec<Option<Coder>>,
    action: ActionForm,
    next_action: ActionForm,
}

/// How a file holds an action.
enum ActionForm {
    Continuous,
    Label(Coder),
    /// A chance for each action, which may be one-hot. A column's number is its key.
    Chances(Coder),
}

impl Coding {
    /// `stored` is the vocabulary of a file that we wrote, which holds places in it.
    pub fn new(vocabulary: &Vocabulary, stored: Option<&Vocabulary>) -> Self {
        let mut obs = Vec::new();
        for (index, column) in vocabulary.columns.0.iter().enumerate() {
            let own = stored.map_or(&[][..], |stored| stored.categories(index));
            obs.push(match (&column.categories[..], own) {
                ([], _) => None,
                (categories, []) => Some(Coder::new(categories)),
                (categories, own) => Some(Coder::of_places(categories, own)),
            });
        }
        Self {
            obs,
            action: ActionForm::Continuous,
            next_action: ActionForm::Continuous,
        }
    }

    /// Says that `field` holds discrete actions, in these columns with `width` values in all.
    pub fn add_actions(
        &mut self,
        field: Field,
        (columns, width): (&[String], usize),
        labels: &[String],
        stored: Option<&Vocabulary>,
    ) -> Result<()> {
        let stored = stored.and_then(|stored| stored.actions.clone());
        let own_labels = stored.map(|labels| labels.0);
        let own_labels = own_labels
            .filter(|own| own.len() == width)
            .or_else(|| labels_in_names(columns));
        let form = match own_labels {
            Some(own) => ActionForm::Chances(Coder::of_places(labels, &own)),
            None if width == 1 => ActionForm::Label(Coder::new(labels)),
            None if width == labels.len() => ActionForm::Chances(Coder::of_places(labels, labels)),
            None => bail!(
                "`{}` has {width} values in a row, but needs one, or one for each of the {} actions {}",
                field.name(),
                labels.len(),
                listed(labels)
            ),
        };
        match field {
            Field::Action => self.action = form,
            _ => self.next_action = form,
        }
        Ok(())
    }

    pub fn is_discrete(&self) -> bool {
        !matches!(self.action, ActionForm::Continuous)
    }

    pub fn has_words_in_obs(&self) -> bool {
        let mut coders = self.obs.iter().flatten();
        coders.any(|coder| coder.reading() == Reading::Words)
    }

    fn coder(&mut self, field: Field, component: usize) -> Option<&mut Coder> {
        match (field, &mut self.action, &mut self.next_action) {
            (Field::Obs | Field::NextObs, ..) => self.obs.get_mut(component)?.as_mut(),
            (Field::Action, ActionForm::Label(coder), _)
            | (Field::NextAction, _, ActionForm::Label(coder)) => Some(coder),
            _ => None,
        }
    }

    /// How to read a column of single values, which is this component of `field`.
    pub fn reading(&mut self, field: Field, component: usize) -> Reading {
        self.coder(field, component)
            .map_or(Reading::Numbers, |coder| coder.reading())
    }

    /// Joins the columns of a field, with keys in place of their words.
    pub fn join(&mut self, field: Field, mut parts: Vec<Column>) -> Column {
        let mut first = 0;
        for part in &mut parts {
            for index in 0..part.width {
                if let Some(coder) = self.coder(field, first + index) {
                    coder.make_keys(part, index);
                }
            }
            first += part.width;
        }
        Column::joined(parts)
    }

    /// Writes the observation that `field` has in this row.
    pub fn write_obs(
        &self,
        log: &Log,
        (field, row): (Field, usize),
        place: Place,
        obs: &mut [f32],
    ) -> Result<()> {
        let values = log.values(field, row);
        write_floats(values, obs);
        for (component, coder) in self.obs.iter().enumerate() {
            let Some(coder) = coder else { continue };
            let key = values[component];
            obs[component] = coder.place(key).with_context(|| {
                let cell = log.cell(field, row, component, place);
                format!("{cell} {}", coder.fault(key, "categories"))
            })? as f32;
        }
        Ok(())
    }

    /// Writes the action that `field` has in this row, whose values must be finite.
    pub fn write_action(
        &self,
        log: &Log,
        (field, row): (Field, usize),
        place: Place,
        action: &mut [f32],
    ) -> Result<()> {
        let values = log.values(field, row);
        let cell = || log.cell(field, row, 0, place);
        let place_of = |coder: &Coder, key: f64| {
            let fault = || format!("{} {}", cell(), coder.fault(key, "actions"));
            coder.place(key).with_context(fault)
        };
        let form = match field {
            Field::Action => &self.action,
            _ => &self.next_action,
        };
        match form {
            ActionForm::Continuous => write_floats(values, action),
            ActionForm::Label(coder) => {
                action.fill(0.0);
                action[place_of(coder, values[0])?] = 1.0;
            }
            ActionForm::Chances(coder) => {
                let sum: f64 = values.iter().sum();
                let is_one_hot = sum == 1.0 && values.iter().all(|&it| it == 0.0 || it == 1.0);
                ensure!(
                    is_one_hot || field == Field::NextAction,
                    "{} is not 1 for one action and 0 for the others",
                    cell()
                );
                ensure!(
                    values.iter().all(|&chance| chance >= 0.0),
                    "{} has a negative chance",
                    cell()
                );
                ensure!(
                    (sum - 1.0).abs() <= CHANCE_TOLERANCE,
                    "{} has chances that sum to {sum:.4}, not to 1",
                    cell()
                );
                action.fill(0.0);
                for (key, &chance) in values.iter().enumerate().filter(|(_, it)| **it > 0.0) {
                    action[place_of(coder, key as f64)?] = (chance / sum) as f32;
                }
            }
        }
        Ok(())
    }
}

fn write_floats(values: &[f64], floats: &mut [f32]) {
    for (float, &value) in floats.iter_mut().zip(values) {
        *float = value as f32;
    }
}
