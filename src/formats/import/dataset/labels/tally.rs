//! The distinct values of a column, and what they say about its kind.

use std::collections::{BTreeMap, HashSet};

use crate::formats::import::dataset::hash_map::HashMap;
use crate::formats::import::dataset::sheets::{Column, flag_of, is_missing};

#[derive(Default)]
pub struct Tally {
    values: BTreeMap<String, Seen>,
}

struct Seen {
    count: usize,
    first_row: usize,
}

/// `1,200` is no number that we read, but it is no category either.
fn looks_numeric(label: &str) -> bool {
    label.replace(',', "").parse::<f64>().is_ok()
}

pub fn is_boolean(label: &str) -> bool {
    label.eq_ignore_ascii_case("true") || label.eq_ignore_ascii_case("false")
}

impl Tally {
    /// Of one component of a column, without its missing values. It stops a little after `most` distinct ones.
    pub fn of(column: &Column, component: usize, most: usize) -> Self {
        let mut by_bits: HashMap<u64, Seen> = HashMap::default();
        let values = column.values.iter().skip(component).step_by(column.width);
        for (first_row, value) in values.enumerate().filter(|(_, value)| !value.is_nan()) {
            let unseen = Seen {
                count: 0,
                first_row,
            };
            by_bits.entry(value.to_bits()).or_insert(unseen).count += 1;
            // Several spellings may turn out to be one label.
            if by_bits.len() > 4 * most {
                break;
            }
        }
        let mut tally = Self::default();
        for (bits, seen) in by_bits {
            tally.add(column.label(f64::from_bits(bits)), seen);
        }
        tally
    }

    fn add(&mut self, label: String, seen: Seen) {
        if is_missing(&label) {
            return;
        }
        let own = self
            .values
            .entry(label)
            .or_insert(Seen { count: 0, ..seen });
        own.count += seen.count;
        own.first_row = own.first_row.min(seen.first_row);
    }

    pub fn merge(&mut self, other: Self) {
        for (label, seen) in other.values {
            self.add(label, seen);
        }
    }

    pub fn distinct(&self) -> usize {
        self.values.len()
    }

    pub fn rows(&self) -> usize {
        self.values.values().map(|seen| seen.count).sum()
    }

    pub fn first_row(&self, label: &str) -> usize {
        self.values.get(label).map_or(0, |seen| seen.first_row)
    }

    pub fn words(&self) -> impl Iterator<Item = &String> {
        self.values.keys().filter(|label| !looks_numeric(label))
    }

    pub fn is_mostly_words(&self) -> bool {
        let words: usize = self.words().map(|word| self.values[word].count).sum();
        2 * words > self.rows()
    }

    /// Whether it has at most one word for yes and one for no, and no other.
    pub fn holds_flags(&self) -> bool {
        let words: HashSet<_> = self.words().map(|word| word.to_lowercase()).collect();
        let meanings: Option<HashSet<_>> = words.iter().map(|word| flag_of(word)).collect();
        meanings.is_some_and(|meanings| meanings.len() == words.len())
    }

    /// The first word that does not belong in a column of numbers.
    pub fn stray_word(&self) -> Option<&String> {
        let is_stray = |word: &&String| flag_of(word).is_none() && !is_none(word);
        let strays = self.words().filter(is_stray);
        strays.min_by_key(|word| self.first_row(word))
    }

    pub fn has_fractions(&self) -> bool {
        let is_fraction = |label: &String| looks_numeric(label) && label.parse::<i64>().is_err();
        self.values.keys().any(is_fraction)
    }

    /// Leaves what a column of whole numbers can hold. There a flag is 0 or 1, and `None` is a missing value.
    pub fn keep_whole_numbers(&mut self) {
        for (label, seen) in std::mem::take(&mut self.values) {
            if let Some(flag) = flag_of(&label) {
                self.add(u8::from(flag).to_string(), seen);
            } else if label.parse::<i64>().is_ok() {
                self.add(label, seen);
            }
        }
    }

    /// Two labels that differ only in case or spaces.
    pub fn twins(&self) -> Option<(&String, &String)> {
        if self.values.keys().all(|label| is_boolean(label)) {
            return None;
        }
        let mut by_letters = HashMap::default();
        self.values.keys().find_map(|label| {
            let letters: String = label.to_lowercase().split_whitespace().collect();
            Some((by_letters.insert(letters, label)?, label))
        })
    }

    /// Numbers by their value, and then text.
    pub fn sorted_labels(&self) -> Vec<String> {
        let mut labels: Vec<_> = self.values.keys().cloned().collect();
        if labels.iter().all(|label| is_boolean(label)) {
            labels = labels.iter().map(|label| label.to_lowercase()).collect();
            labels.sort();
            labels.dedup();
        }
        let number = |label: &String| label.parse().unwrap_or(f64::INFINITY);
        labels.sort_by(|a, b| number(a).total_cmp(&number(b)));
        labels
    }
}

/// Among words it is a label, such as a treatment. Among numbers it is how Python prints a missing one.
fn is_none(word: &str) -> bool {
    word.eq_ignore_ascii_case("none")
}
