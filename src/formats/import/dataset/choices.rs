//! Chooses the columns for each part of a step by their names alone.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::field::Field;
use super::names::{labels_in_names, matching, members};
use super::options::Options;
use crate::spelling::suggest;

pub type Choices = BTreeMap<Field, Vec<String>>;

/// The user's word comes first. A field without columns is left out.
pub fn choose(options: &Options, known: &[String]) -> Result<Choices> {
    let mut choices = chosen_by_user(options, known)?;
    choose_by_format(&mut choices, known);
    let chances = members(Field::NextAction.name(), known);
    if labels_in_names(&chances).is_some_and(|labels| !labels.is_empty()) {
        choices.entry(Field::NextAction).or_insert(chances);
    }
    choose_by_usual_names(&mut choices, known)?;
    choose_members(&mut choices, known);
    choices.retain(|_, names| !names.is_empty());
    if choices.contains_key(&Field::Qpos) != choices.contains_key(&Field::Qvel) {
        choices.retain(|field, _| !matches!(field, Field::Qpos | Field::Qvel));
    }
    Ok(choices)
}

/// The columns that a user's name stands for.
pub fn existing(name: &str, known: &[String]) -> Result<Vec<String>> {
    let columns = matching(name, known)?;
    ensure!(
        !columns.is_empty(),
        "it has no column `{name}`; {}",
        suggest(name, known)
    );
    Ok(columns)
}

/// A field that the user said `none` for gets an empty list.
fn chosen_by_user(options: &Options, known: &[String]) -> Result<Choices> {
    let mut choices = Choices::new();
    for (&field, names) in &options.columns {
        let chosen = choices.entry(field).or_default();
        for name in names
            .iter()
            .filter(|&name| name != "none" || known.contains(name))
        {
            chosen.extend(existing(name, known)?);
        }
    }
    Ok(choices)
}

/// SCOPE-RL calls the time limit `terminal`. Its `step_per_trajectory` shows that a file is of its making.
fn choose_by_format(choices: &mut Choices, known: &[String]) {
    let is_scope_rl = ["step_per_trajectory", "terminal", "done"]
        .iter()
        .all(|name| known.iter().any(|column| column == name));
    if is_scope_rl && !Field::FLAGS.iter().any(|flag| choices.contains_key(flag)) {
        choices.insert(Field::Truncated, vec!["terminal".into()]);
    }
}

fn choose_by_usual_names(choices: &mut Choices, known: &[String]) -> Result<()> {
    let mut free = known.to_vec();
    free.retain(|name| !choices.values().any(|taken| taken.contains(name)));
    for field in Field::ALL {
        if choices.contains_key(&field) {
            continue;
        }
        let mut found = Vec::new();
        for name in field.usual_names() {
            found.push(matching(name, &free)?);
        }
        found.retain(|columns| !columns.is_empty());
        if found.len() > 1 && field == Field::BehaviorProbability {
            // No one of them is needed, and the run names those that it ignores.
            continue;
        }
        if let [first, second, ..] = &found[..] {
            let name = field.name();
            bail!(
                "both `{}` and `{}` could be `{name}`: choose with `columns: {{{name}: {}}}`",
                first[0],
                second[0],
                first.join(", ")
            );
        }
        choices.extend(found.pop().map(|columns| (field, columns)));
    }
    Ok(())
}

/// An observation may have named members, as `obs/age` and `obs/ward`.
fn choose_members(choices: &mut Choices, known: &[String]) {
    let members_of = |field: Field| {
        let mut found = field.usual_names().iter().map(|name| members(name, known));
        found.find(|columns| !columns.is_empty())
    };
    if !choices.contains_key(&Field::Obs)
        && let Some(obs) = members_of(Field::Obs)
    {
        let next_obs = members_of(Field::NextObs).unwrap_or_default();
        let inner = |column: &str| column.split_once('/').map(|(_, inner)| inner.to_owned());
        let next_of = |own: &String| {
            next_obs
                .iter()
                .find(|next| inner(next) == inner(own))
                .cloned()
        };
        if let Some(in_order) = obs.iter().map(next_of).collect() {
            choices.entry(Field::NextObs).or_insert(in_order);
        }
        choices.insert(Field::Obs, obs);
    }
}
