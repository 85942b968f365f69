//! A policy as columns of the logs, which say what it would have done at each logged observation.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::cells::{
    Labelled, normalize, observations, read_numbers_or_words, read_words, same_rows,
};
use super::table::{FoundTable, Rows};
use crate::domain::{ActionLabels, Bounds, PolicyTable, StateIndex};
use crate::formats::import::dataset::sheets::{self, Column, Request, Sheet};
use crate::formats::import::dataset::{Field, MOST_ACTIONS, Options, choose, listed};
use crate::nn::Matrix;

/// A library may round one action in two ways, by its place in a batch.
const SAME_ACTION: f32 = 1e-5;

pub struct Wanted {
    /// The names of the logs' `obs` and `action`, where those are unusual.
    pub logged: BTreeMap<Field, Vec<String>>,
    /// The columns of the policy's actions or probabilities.
    pub target: Vec<String>,
    pub are_probabilities: bool,
    pub labels: Option<ActionLabels>,
    pub is_continuous: bool,
}

/// What the policy does in each row. A row that does not say holds NaN.
struct Choices {
    rows: Matrix,
    labels: Option<ActionLabels>,
}

pub fn read(path: &Path, wanted: &Wanted) -> Result<FoundTable> {
    let mut sheet = sheets::open(path)?;
    let sheet = sheet.as_mut();
    let mut given = wanted.logged.clone();
    // As a field of their own, the policy's columns are taken for no other.
    given.insert(Field::NextAction, wanted.target.clone());
    let options = Options {
        columns: given,
        ..Options::default()
    };
    let mut chosen = choose(&options, &sheet.names())?;
    let mut take = |field| chosen.remove(&field).unwrap_or_default();
    let target_names = take(Field::NextAction);
    let logged_names = take(Field::Action);
    let obs_names = take(Field::Obs);
    ensure!(
        !target_names.is_empty(),
        "`columns` names none of its columns"
    );
    ensure!(
        !obs_names.is_empty(),
        "no column looks like `obs`: add `obs: [...]` to `columns`, as `load_dataset` has it"
    );

    let (columns, obs) = observations(&obs_names, &read_numbers_or_words(sheet, &obs_names)?)?;
    let logged = read_actions(sheet, &logged_names)?;
    let choices = if wanted.are_probabilities {
        probabilities(sheet, &target_names, logged.as_ref(), wanted)?
    } else {
        actions(sheet, &target_names, logged.as_ref(), wanted)?
    };
    let are_equally_long = choices.rows.rows() == obs.rows()
        && logged.as_ref().is_none_or(|it| it.rows() == obs.rows());
    ensure!(are_equally_long, "its columns differ in length");

    let mut index = StateIndex::default();
    let mut sums: Vec<Vec<f64>> = Vec::new();
    let mut first_rows = Vec::new();
    let mut visits = Vec::new();
    let mut is_averaged = false;
    let is_whole = |values: &[f32]| values.iter().all(|value| value.is_finite());
    for row in 0..obs.rows() {
        let choice = choices.rows.row(row);
        // The row that holds an episode's last observation needs no action.
        let is_step = logged.as_ref().is_none_or(|it| !it.row(row)[0].is_nan());
        ensure!(
            is_whole(choice) || !is_step,
            "`{}` has no value in {}",
            target_names.join("` or `"),
            sheet.place(row)
        );
        if !is_whole(choice) || !is_whole(obs.row(row)) {
            continue;
        }
        let state = index.add(obs.row(row));
        if state == visits.len() {
            first_rows.push(row);
            visits.push(0);
            sums.push(vec![0.0; choice.len()]);
        }
        let mut pairs = choice.iter().zip(choices.rows.row(first_rows[state]));
        if pairs.any(|(own, first)| (own - first).abs() > SAME_ACTION * (1.0 + own.abs())) {
            ensure!(
                choices.labels.is_some(),
                "{} and {} have the same observation, but differ in `{}`. Continuous actions in a column must be \
                 a function of the observation",
                sheet.place(first_rows[state]),
                sheet.place(row),
                target_names[0]
            );
            is_averaged = true;
        }
        visits[state] += 1;
        for (sum, &value) in sums[state].iter_mut().zip(choice) {
            *sum += f64::from(value);
        }
    }
    ensure!(
        !visits.is_empty(),
        "no row has both an observation and the policy's action"
    );

    let mut means = Matrix::zeros(visits.len(), choices.rows.cols());
    for (state, sums) in sums.iter().enumerate() {
        for (mean, sum) in means.row_mut(state).iter_mut().zip(sums) {
            *mean = (sum / visits[state] as f64) as f32;
        }
    }
    let averaged =
        "it differs between rows with the same observation, and is taken to be their mean";
    Ok(FoundTable {
        range: choices
            .labels
            .is_none()
            .then(|| range(&means, logged.as_ref())),
        table: PolicyTable {
            columns,
            states: index.obs,
            actions: means,
            guess_error: None,
        },
        labels: choices.labels,
        rows: Rows {
            visits,
            ..Rows::default()
        },
        remarks: Vec::from_iter(is_averaged.then(|| averaged.into())),
    })
}

/// Words, or one or more numbers in each row.
fn read_actions(sheet: &mut dyn Sheet, names: &[String]) -> Result<Option<Column>> {
    let mut column = match names {
        [] => return Ok(None),
        [_] => read_words(sheet, names)?.remove(0),
        _ => read_numbers(sheet, names)?,
    };
    if !column.words.is_empty() {
        let labelled = Labelled::of(&column);
        let numbers = labelled.numbers();
        let value = |place: usize| {
            numbers
                .as_ref()
                .map_or(place as f64, |numbers| numbers[place])
        };
        column.values = labelled
            .places
            .iter()
            .map(|it| it.map_or(f64::NAN, value))
            .collect();
        column.words = if numbers.is_some() {
            Vec::new()
        } else {
            labelled.labels
        };
    }
    Ok(Some(column))
}

fn read_numbers(sheet: &mut dyn Sheet, names: &[String]) -> Result<Column> {
    let requests: Vec<_> = names.iter().map(|name| Request::numbers(name)).collect();
    let columns = sheet.read(&requests)?;
    same_rows(&columns)?;
    Ok(Column::joined(columns))
}

fn as_matrix(column: &Column) -> Matrix {
    let values: Vec<_> = column.values.iter().map(|&value| value as f32).collect();
    Matrix::from_values(column.rows(), column.width, &values)
}

/// As `load_dataset` decides it: text, or a few whole numbers.
fn looks_discrete(column: &Column) -> bool {
    let are_whole = column
        .values
        .iter()
        .all(|it| it.is_nan() || it.fract() == 0.0);
    column.width == 1
        && (!column.words.is_empty()
            || are_whole && Labelled::of(column).labels.len() <= MOST_ACTIONS)
}

fn actions(
    sheet: &mut dyn Sheet,
    names: &[String],
    logged: Option<&Column>,
    wanted: &Wanted,
) -> Result<Choices> {
    let column = read_actions(sheet, names)?.context("it has no such column")?;
    let is_discrete = wanted.labels.is_some()
        || !column.words.is_empty()
        || !wanted.is_continuous && looks_discrete(logged.unwrap_or(&column));
    if !is_discrete {
        let width = logged.map_or(column.width, |logged| logged.width);
        ensure!(
            column.width == width,
            "`{}` has {} values in a row, but the logged actions have {width}",
            names[0],
            column.width
        );
        return Ok(Choices {
            rows: as_matrix(&column),
            labels: None,
        });
    }
    ensure!(
        column.width == 1,
        "`{}` has several values in a row. If they are the chances of each action, name them as `probabilities`",
        names[0]
    );
    let labelled = Labelled::of(&column);
    let labels = labelled.action_labels(&names[0])?;
    let mut rows = Matrix::zeros(column.rows(), labels.0.len().max(1));
    for (row, place) in labelled.places.iter().enumerate() {
        match *place {
            Some(place) => rows.row_mut(row)[place] = 1.0,
            None => rows.row_mut(row).fill(f32::NAN),
        }
    }
    Ok(Choices {
        rows,
        labels: Some(labels),
    })
}

fn probabilities(
    sheet: &mut dyn Sheet,
    names: &[String],
    logged: Option<&Column>,
    wanted: &Wanted,
) -> Result<Choices> {
    let mut rows = as_matrix(&read_numbers(sheet, names)?);
    let count = rows.cols();
    ensure!(
        count > 1,
        "`{}` is one probability, and a policy needs that of every action",
        names[0]
    );
    for row in 0..rows.rows() {
        if !rows.row(row).iter().any(|chance| chance.is_nan()) {
            normalize(rows.row_mut(row))
                .map_err(|error| anyhow!("its probabilities in {} {error}", sheet.place(row)))?;
        }
    }
    let labels = match &wanted.labels {
        Some(labels) => labels.clone(),
        None => labels_of_columns(names, count, logged)?,
    };
    ensure!(
        labels.0.len() == count,
        "it has {count} probabilities in a row, and `labels` must name the action of each"
    );
    Ok(Choices {
        rows,
        labels: Some(labels),
    })
}

/// The action that each probability is for: the one in its column's name, or else its number.
fn labels_of_columns(
    names: &[String],
    count: usize,
    logged: Option<&Column>,
) -> Result<ActionLabels> {
    let logged = logged.filter(|column| column.width == 1);
    let taken = logged
        .map(|column| Labelled::of(column).labels)
        .unwrap_or_default();
    let spelled_as_logged = |part: &str| {
        let is_alike = |label: &&String| {
            label
                .replace(' ', "_")
                .eq_ignore_ascii_case(&part.replace(' ', "_"))
        };
        taken
            .iter()
            .find(is_alike)
            .map_or(part, String::as_str)
            .to_owned()
    };
    let in_names: Vec<_> = distinct_parts(names)
        .into_iter()
        .map(spelled_as_logged)
        .collect();
    let covers_taken = |labels: &[String]| taken.iter().all(|label| labels.contains(label));
    if in_names.len() == count && !taken.is_empty() && covers_taken(&in_names) {
        return Ok(ActionLabels(in_names));
    }
    let numbered = ActionLabels::numbered(count);
    if !taken.is_empty() && covers_taken(&numbered.0) {
        return Ok(numbered);
    }
    bail!(
        "nothing shows which action each probability is for: list them in the columns' order, such as `labels: {}`",
        listed(if taken.is_empty() {
            &numbered.0
        } else {
            &taken
        })
    )
}

/// The names without the words that all begin or end with: `a` and `b` of `p_a` and `p_b`, or of
/// `p(a)` and `p(b)`, and `0` and `1` of `p0` and `p1`.
fn distinct_parts(names: &[String]) -> Vec<&str> {
    let first = names[0].as_str();
    let is_shared_start = |&end: &usize| {
        let is_boundary = |name: &String| {
            let is_after_word =
                !first[..end].ends_with(char::is_alphanumeric) && !first[..end].ends_with('-');
            let is_before_number = !first[..end]
                .ends_with(|it: char| it.is_ascii_digit() || it == '-')
                && name[end..].starts_with(|it: char| it.is_ascii_digit());
            is_after_word || is_before_number
        };
        names
            .iter()
            .all(|name| name.len() > end && name.starts_with(&first[..end]) && is_boundary(name))
    };
    let boundaries = || first.char_indices().map(|(place, _)| place);
    let start = boundaries().rfind(is_shared_start).unwrap_or(0);
    let is_shared_end = |ending: &&str| {
        !ending.starts_with(char::is_alphanumeric)
            && names
                .iter()
                .all(|name| name.len() > start + ending.len() && name.ends_with(ending))
    };
    let ending = boundaries()
        .map(|place| &first[place..])
        .find(is_shared_end);
    let cut = ending.map_or(0, str::len);
    names
        .iter()
        .map(|name| &name[start..name.len() - cut])
        .collect()
}

/// The least range that holds both the policy's actions and the logged ones.
fn range(actions: &Matrix, logged: Option<&Column>) -> Vec<Bounds> {
    let mut range = Vec::new();
    for component in 0..actions.cols() {
        let own = (0..actions.rows()).map(|row| actions.row(row)[component]);
        let logged = logged.into_iter().filter(|it| it.words.is_empty());
        let logged =
            logged.flat_map(|it| (0..it.rows()).map(move |row| it.row(row)[component] as f32));
        let values: Vec<_> = own
            .chain(logged)
            .filter(|value| value.is_finite())
            .collect();
        let low = values.iter().copied().fold(f32::MAX, f32::min);
        let high = values.iter().copied().fold(f32::MIN, f32::max);
        let margin = if low < high { 0.0 } else { 1.0 + low.abs() };
        range.push(Bounds {
            low: low - margin,
            high: high + margin,
        });
    }
    range
}
