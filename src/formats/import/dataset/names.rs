//! What the names of columns say.

use anyhow::{Result, bail};

use super::field::Field;

/// The column `name`, or the columns `name_0`, `name_1`, … in order.
pub fn matching(name: &str, known: &[String]) -> Result<Vec<String>> {
    let exact = known.iter().find(|column| *column == name);
    let whole = exact.or_else(|| {
        known
            .iter()
            .find(|column| column.eq_ignore_ascii_case(name))
    });
    if let Some(whole) = whole {
        return Ok(vec![whole.clone()]);
    }
    let mut parts = Vec::new();
    for column in known {
        if let Some((stem, number)) = stem_and_number(column)
            && stem.eq_ignore_ascii_case(name)
        {
            parts.push((number, column.clone()));
        }
    }
    parts.sort();
    for pair in parts.windows(2) {
        if pair[0].0.checked_add(1) != Some(pair[1].0) {
            bail!(
                "`{}` is followed by `{}`, so a column is missing or repeated",
                pair[0].1,
                pair[1].1
            );
        }
    }
    Ok(parts.into_iter().map(|(_, column)| column).collect())
}

/// The columns `name/…`, which is how a struct, a nested object or a group of arrays is named.
pub fn members(name: &str, known: &[String]) -> Vec<String> {
    let is_member = |column: &&String| {
        column
            .split_once('/')
            .is_some_and(|(outer, _)| outer.eq_ignore_ascii_case(name))
    };
    known.iter().filter(is_member).cloned().collect()
}

/// `age` for `obs/age`. Any other name stays as it is.
pub fn member_name(column: &str) -> &str {
    match column.split_once('/') {
        Some((outer, inner)) if Field::Obs.usual_names().contains(&outer) => inner,
        _ => column,
    }
}

/// The actions that columns such as `next_action/wait` and `next_action/treat` are for.
pub fn labels_in_names(columns: &[String]) -> Option<Vec<String>> {
    let label = |column: &String| Some(column.strip_prefix("next_action/")?.to_owned());
    columns.iter().map(label).collect()
}

/// `obs` and 3 for `obs_3`, `obs3`, `obs.3` or `obs[3]`.
fn stem_and_number(column: &str) -> Option<(&str, usize)> {
    let column = column.trim_end_matches([']', ')']);
    let before = column.trim_end_matches(|sign: char| sign.is_ascii_digit());
    let number = column[before.len()..].parse().ok()?;
    Some((
        before.trim_end_matches(['_', '.', '[', '(', ' ', '-', '/']),
        number,
    ))
}

fn stem(column: &str) -> &str {
    stem_and_number(column).map_or(column, |(stem, _)| stem)
}

/// In lower case, and parted at anything but letters and digits.
fn words(column: &str) -> Vec<String> {
    let parts = column.split(|sign: char| !sign.is_alphanumeric());
    parts
        .filter(|part| !part.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// A column among `others` that looks like one more component of the vector that the scalars `parts` make up.
pub fn stray_component<'a>(parts: &[String], others: &'a [String]) -> Option<&'a String> {
    let own_stem = words(stem(&parts[0])).concat();
    let numbers: Vec<_> = parts
        .iter()
        .filter_map(|part| stem_and_number(part))
        .collect();
    let is_neighbour = |number: usize| match (numbers.first(), numbers.last()) {
        (Some(&(_, first)), Some(&(_, last))) => {
            number.saturating_add(1) == first || number == last.saturating_add(1)
        }
        _ => false,
    };
    others.iter().find(|other| {
        let other_words = words(other);
        // Such as `obs_x`, `obs_2_velocity` or `# obs_0`, but not `obs_time`.
        let is_indexed = (1..other_words.len()).any(|split| {
            let index = &other_words[split];
            let is_letter = index.len() == 1 && split + 1 == other_words.len();
            other_words[..split].concat() == own_stem
                && (is_letter || index.starts_with(|sign: char| sign.is_ascii_digit()))
        });
        let is_numbered = stem_and_number(other).is_some_and(|(other_stem, number)| {
            let slips = strsim::damerau_levenshtein(&words(other_stem).concat(), &own_stem);
            slips == 0 || slips == 1 && own_stem.len() > 2 && is_neighbour(number)
        });
        is_indexed || is_numbered
    })
}

/// The number of a vector's first component, if its columns are numbered.
pub fn first_number(parts: &[String]) -> Option<usize> {
    stem_and_number(&parts[0]).map(|(_, number)| number)
}

/// Columns among `others` that are named as the next value of the columns `obs`, such as `new_obs`.
pub fn next_obs_by_another_name(obs: &[String], others: &[String]) -> Option<Vec<String>> {
    const PATTERNS: [&str; 15] = [
        "next *", "next-*", "next_*", "next/*", "next.*", "next*", "new_*", "*_next", "*next",
        "*_new", "*_prime", "*'", "*_tp1", "*_after", "*2",
    ];
    let mut stems = vec![stem(&obs[0])];
    stems.extend(Field::Obs.usual_names());
    for pattern in PATTERNS {
        let find = |name: &str| matching(&pattern.replace('*', name), others).unwrap_or_default();
        let each: Vec<_> = obs.iter().map(|name| find(name)).collect();
        if each.iter().all(|columns| !columns.is_empty()) {
            return Some(each.concat());
        }
        let mut whole = stems.iter().map(|stem| find(stem));
        if let Some(columns) = whole.find(|columns| !columns.is_empty()) {
            return Some(columns);
        }
    }
    None
}

/// Whether a name that `next_obs_by_another_name` found can mean nothing else, as `obs2` could.
pub fn is_plainly_next(name: &str) -> bool {
    let name = name.to_lowercase();
    name.contains("next") || name.contains("new")
}

/// What the name of a column that no field claims says about it. Only its values can confirm that.
#[derive(Clone, Copy, PartialEq)]
pub enum Hint {
    /// It counts steps.
    Step,
    /// It numbers the rows of the table that the file was saved from.
    Index,
    Time,
    /// It tells environments, runs or episodes apart.
    Stream,
}

impl Hint {
    #[rustfmt::skip]
    pub fn of(column: &str) -> Option<Self> {
        let last_part = column.rsplit('/').next().unwrap_or(column);
        let mut words = words(last_part);
        let is_filler = |word: &str| {
            matches!(word, "id" | "ids" | "idx" | "index" | "num" | "number" | "no" | "count" | "name")
        };
        if words.len() > 1 && words.last().is_some_and(|word| is_filler(word)) {
            words.pop();
        }
        Some(match words.concat().as_str() {
            "t" | "step" | "steps" | "timestep" | "timesteps" | "episodestep" | "episodesteps" | "epstep"
            | "stepinepisode" | "envstep" | "globalstep" | "elapsedsteps" | "frame" | "tick" => Self::Step,
            "" | "index" | "idx" | "row" | "unnamed0" | "indexlevel0" => Self::Index,
            "time" | "times" | "timestamp" | "timestamps" | "ts" | "datetime" | "date" | "seq" | "sequence"
            | "day" | "visit" => Self::Time,
            "env" | "environment" | "worker" | "actor" | "agent" | "run" | "seed" | "episode" | "ep" | "eps"
            | "traj" | "trajectory" | "rollout" | "session" | "trial" | "subject" | "patient" | "user" => Self::Stream,
            _ => return None,
        })
    }
}
