//! The values that tell rows, columns or colours apart, in the order in which they are shown.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use super::frame::Datum;
use super::spec::{METRIC, Wording};
use super::words::worded;

/// The combinations of some names' values that occur, in order.
pub struct Levels {
    pub names: Vec<String>,
    pub values: Vec<Vec<Datum>>,
}

/// Where a value sorts: numbers first, then text, then null.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Number(Ascending),
    Text(usize),
    Null,
}

#[derive(Clone, Copy, PartialEq)]
struct Ascending(f64);

impl Eq for Ascending {}

impl Ord for Ascending {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.partial_cmp(&other.0).expect("a datum is never NaN")
    }
}

impl PartialOrd for Ascending {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Ranks the values of one name. Text that is no label of an axis keeps the order in which it comes.
struct Ranking(HashMap<String, usize>);

impl Ranking {
    fn new(labels: Option<&Vec<String>>) -> Self {
        Self(labels.into_iter().flatten().cloned().zip(0..).collect())
    }

    fn rank(&mut self, datum: &Datum) -> Rank {
        match datum {
            Datum::Number(number) => Rank::Number(Ascending(*number)),
            Datum::Null => Rank::Null,
            Datum::Text(_) | Datum::Flag(_) => {
                let next = self.0.len();
                Rank::Text(*self.0.entry(datum.text()).or_insert(next))
            }
        }
    }
}

impl Levels {
    /// Each of `observed` has a value for each name. Also gives the level of each.
    pub fn of(
        names: &[String],
        observed: &[&[Datum]],
        text_axes: &BTreeMap<String, Vec<String>>,
    ) -> (Self, Vec<usize>) {
        let mut rankings: Vec<_> = names
            .iter()
            .map(|name| Ranking::new(text_axes.get(name)))
            .collect();
        let mut keys = Vec::new();
        for values in observed {
            let mut key = Vec::new();
            for (ranking, value) in rankings.iter_mut().zip(*values) {
                key.push(ranking.rank(value));
            }
            keys.push(key);
        }
        let sorted: BTreeMap<_, _> = keys.iter().zip(observed).collect();
        let level_of: BTreeMap<_, _> = sorted.keys().copied().zip(0..).collect();
        let levels = Self {
            names: names.to_vec(),
            values: sorted.values().map(|values| values.to_vec()).collect(),
        };
        (levels, keys.iter().map(|key| level_of[key]).collect())
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether they tell apart the columns that are shown.
    pub fn has_metric(&self) -> bool {
        self.names.iter().any(|name| name == METRIC)
    }

    /// Each name with its value at a level.
    pub fn pairs(&self, level: usize) -> impl Iterator<Item = (&String, &Datum)> {
        self.names.iter().zip(&self.values[level])
    }

    /// A level's values in words, one for each name.
    pub fn words(&self, level: usize, wording: &Wording) -> Vec<String> {
        self.pairs(level)
            .map(|(name, value)| word(name, value, wording))
            .collect()
    }

    /// A level in words, with the name before each value that would mean nothing alone. `metric` is left out
    /// unless it is asked for.
    pub fn heading(&self, level: usize, wording: &Wording, with_metric: bool) -> String {
        let mut parts = Vec::new();
        for (name, value) in self.pairs(level) {
            if name == METRIC && !with_metric {
                continue;
            }
            let word = word(name, value, wording);
            let has_own_wording = wording.contains_key(&format!("{name}={}", value.text()));
            if has_own_wording || matches!(value, Datum::Text(_)) {
                parts.push(word);
            } else {
                parts.push(format!("{} {word}", worded(name, wording)));
            }
        }
        parts.join(", ")
    }
}

fn word(name: &str, value: &Datum, wording: &Wording) -> String {
    let text = match value {
        Datum::Null => "none".into(),
        _ => value.text(),
    };
    match (wording.get(&format!("{name}={text}")), value) {
        (Some(own), _) => own.clone(),
        (None, Datum::Text(_)) if name == METRIC => worded(&text, wording),
        (None, Datum::Text(_)) => wording.get(&text).cloned().unwrap_or(text),
        (None, _) => text,
    }
}
