//! Finds the place of a column's value in a list of labels.
//!
//! Until its episodes are known, a log holds *keys*. A number is its own key, so that zeros still show padding.
//! Words are numbered from 1. An unknown value has a key too, since it is a fault only in a row that is a step.

use super::tally::is_boolean;
use super::vocabulary::listed;
use crate::formats::import::dataset::hash_map::HashMap;
use crate::formats::import::dataset::sheets::{
    Column, Reading, flag_of, is_missing, label_of_number,
};
use crate::spelling::closest;

pub struct Coder {
    labels: Vec<String>,
    /// Each known key with its place, in the order of the keys.
    places: Vec<(f64, usize)>,
    /// The key of each word so far. A coder of numbers has none.
    words: HashMap<String, f64>,
    /// What the numbers from 0 stand for, in a file that holds places in a list of its own.
    own_labels: Vec<String>,
}

/// A fraction may have been saved as f32. Adding 0 turns −0 into +0.
fn key_of(number: f64) -> f64 {
    if number.fract() == 0.0 {
        number + 0.0
    } else {
        f64::from(number as f32)
    }
}

fn number_of(label: &str) -> Option<f64> {
    if is_boolean(label) {
        return flag_of(label).map(f64::from);
    }
    let number = label.parse().ok()?;
    (label_of_number(number) == label).then_some(key_of(number))
}

impl Coder {
    /// For a column that holds the labels themselves.
    pub fn new(labels: &[String]) -> Self {
        let numbers: Option<Vec<_>> = labels.iter().map(|label| number_of(label)).collect();
        let mut words = HashMap::default();
        let keys = numbers.unwrap_or_else(|| {
            let keys: Vec<_> = (1..=labels.len()).map(|key| key as f64).collect();
            words.extend(labels.iter().cloned().zip(keys.clone()));
            keys
        });
        let mut places: Vec<_> = keys.into_iter().zip(0..).collect();
        places.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self {
            labels: labels.to_vec(),
            places,
            words,
            own_labels: Vec::new(),
        }
    }

    /// For a column that holds places in `own_labels`.
    pub fn of_places(labels: &[String], own_labels: &[String]) -> Self {
        let by_label: HashMap<_, _> = labels.iter().zip(0..).collect();
        let mut places = Vec::new();
        for (key, label) in own_labels.iter().enumerate() {
            places.extend(by_label.get(label).map(|&place| (key as f64, place)));
        }
        Self {
            labels: labels.to_vec(),
            places,
            words: HashMap::default(),
            own_labels: own_labels.to_vec(),
        }
    }

    pub fn reading(&self) -> Reading {
        if self.words.is_empty() {
            Reading::Numbers
        } else {
            Reading::Words
        }
    }

    /// Turns one component of a column, as it was read, into keys.
    pub fn make_keys(&mut self, column: &mut Column, component: usize) {
        if self.words.is_empty() {
            return;
        }
        let mut keys = HashMap::default();
        for index in (component..column.values.len()).step_by(column.width) {
            let value = column.values[index];
            if !value.is_nan() {
                let key = keys.entry(value.to_bits());
                column.values[index] =
                    *key.or_insert_with(|| self.key_of_word(column.label(value)));
            }
        }
    }

    fn key_of_word(&mut self, word: String) -> f64 {
        let unused = (self.words.len() + 1) as f64;
        *self.words.entry(word).or_insert(unused)
    }

    pub fn place(&self, key: f64) -> Option<usize> {
        let key = key_of(key);
        let found = self.places.binary_search_by(|(own, _)| own.total_cmp(&key));
        found.ok().map(|index| self.places[index].1)
    }

    /// Why a key has no place. It completes the sentence "this cell …", and `what` is "actions" or "categories".
    pub fn fault(&self, key: f64, what: &str) -> String {
        let word = self.words.iter().find(|(_, own)| **own == key);
        let label = match word.map(|(word, _)| word) {
            Some(word) => word.clone(),
            None => match self.own_labels.get(key as usize) {
                Some(label) if key >= 0.0 && key.fract() == 0.0 => label.clone(),
                _ => label_of_number(key),
            },
        };
        if is_missing(&label) {
            return format!(
                "is `{label}`, a missing value. Fill it in, or if it is a label list it under `{what}`"
            );
        }
        let hint = match closest(&label, &self.labels) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("correct it, or add it to the `{what}` of the stage or of its task"),
        };
        format!(
            "is `{label:.40}`, which is not among the {what} {}: {hint}",
            listed(&self.labels)
        )
    }
}
