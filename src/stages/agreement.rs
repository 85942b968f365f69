//! The check that a stage's inputs are all about the same observations and actions.

use std::borrow::Cow;

use super::facts::{
    ACTION_LABELS, ACTION_WIDTH, ALTERED_TASK, ARE_CATEGORIES_GIVEN, ENV, OBS_COLUMNS, OBS_WIDTH,
};
use super::guests::fitting;
use crate::domain::ObsColumns;
use crate::facts::{Fact, Known};
use crate::kind::{Facts, Input, Inputs, Refusal};

/// The inputs' `world`. Inputs of different tasks or widths are refused.
pub fn same_world(inputs: &Inputs) -> Result<Facts, Refusal> {
    let env = agreed(inputs, ENV, |[role, first_role], [own, first]| {
        format!("`{role}` is from {own}, but `{first_role}` is for {first}")
    })?;
    for input in &inputs.0 {
        if let (Some(env), Some(altered)) = (&env, input.artifact.fact(ALTERED_TASK)) {
            return Err(Refusal::new(
                &*input.role,
                format!(
                    "`{}` is from {altered}, but the other inputs are for plain {env}",
                    input.role
                ),
                "load the policy without a task, or give `load_dataset` `same_as_plain_task: true` if that changed none of its steps",
            ));
        }
    }
    let mut known = Facts::new();
    known.set(ENV, env);
    let without_guests = without_guests(inputs)?;
    for (fact, what) in [(OBS_WIDTH, "observations"), (ACTION_WIDTH, "actions")] {
        let width = agreed(&without_guests, fact, |[role, first_role], [own, first]| {
            format!("`{role}` has {own} {what}, but `{first_role}` has {first}")
        })?;
        known.set(fact, width);
    }
    let labels = agreed(
        &without_guests,
        ACTION_LABELS,
        |[role, first_role], [own, first]| {
            format!("`{role}` has the actions {own}, but `{first_role}` has {first}")
        },
    );
    let help = "give each `load_dataset` the same `env`, or the same list of `actions`";
    known.set(
        ACTION_LABELS,
        labels.map_err(|it| Refusal {
            help: help.into(),
            ..it
        })?,
    );
    known.set(OBS_COLUMNS, same_columns(&without_guests)?);
    let mut given = without_guests
        .0
        .iter()
        .map(|it| it.artifact.fact(ARE_CATEGORIES_GIVEN));
    known.set(ARE_CATEGORIES_GIVEN, given.find_map(|it| it));
    let policies = inputs.0.iter().filter(|it| it.products.makes == "policy");
    for input in policies.filter(|it| it.artifact.fact(ENV).is_none()) {
        fitting(&input.artifact.facts, &known, "the logs'").map_err(|it| Refusal {
            field: input.role.to_string(),
            ..it
        })?;
    }
    Ok(known)
}

/// A table or a discrete policy without a task is a guest: it has its own names for actions and columns, and is
/// fitted to the other inputs' when it is read. So they need not agree with it.
fn without_guests(inputs: &Inputs) -> Result<Cow<'_, Inputs>, Refusal> {
    let is_discrete = |input: &Input| super::facts::is_discrete(&input.artifact.facts);
    let mut acting = inputs
        .0
        .iter()
        .filter(|it| it.artifact.fact(ACTION_WIDTH).is_some());
    let discrete = acting.clone().find(|it| is_discrete(it));
    if let Some((discrete, continuous)) = discrete.zip(acting.find(|it| !is_discrete(it))) {
        let message = format!(
            "`{}` has discrete actions, but `{}` has continuous ones",
            discrete.role, continuous.role
        );
        let help = match discrete.products.makes.as_str() {
            "policy" => {
                "if the logs' actions are a few choices, give `load_dataset` `actions: discrete`"
            }
            _ => {
                "if the logs' actions are amounts that happen to be whole, give `load_dataset` `actions: continuous`"
            }
        };
        return Err(Refusal::new(&*discrete.role, message, help));
    }
    let is_guest = |input: &&Input| {
        let has_names = is_discrete(input) || input.artifact.facts.contains_key(OBS_COLUMNS.name);
        input.products.makes == "policy" && has_names && input.artifact.fact(ENV).is_none()
    };
    let guests = inputs.0.iter().filter(is_guest).count();
    if guests == 0 || guests == inputs.0.len() {
        return Ok(Cow::Borrowed(inputs));
    }
    let hosts = inputs.0.iter().filter(|it| !is_guest(it));
    Ok(Cow::Owned(Inputs(hosts.cloned().collect())))
}

/// Names may differ, but categories must not. A dataset's names win.
fn same_columns(inputs: &Inputs) -> Result<Option<ObsColumns>, Refusal> {
    let mut knowing = Vec::new();
    for input in inputs
        .0
        .iter()
        .filter(|it| it.artifact.fact(OBS_WIDTH).is_some())
    {
        knowing.push((input, input.artifact.fact(OBS_COLUMNS).unwrap_or_default()));
    }
    knowing
        .sort_by_key(|(input, columns)| (columns.0.is_empty(), input.products.makes != "dataset"));
    let Some(((first, columns), others)) = knowing.split_first() else {
        return Ok(None);
    };
    for (input, own) in others {
        // A continuous policy without a task takes the columns as they are.
        let is_exempt = input.products.makes == "policy" && own.0.is_empty();
        let categories = |index: usize| own.0.get(index).map_or(&[][..], |it| &it.categories);
        let mut differing = columns
            .0
            .iter()
            .enumerate()
            .filter(|(index, it)| it.categories != categories(*index));
        if let Some((_, column)) = differing.next().filter(|_| !is_exempt) {
            let message = format!(
                "`{}` has other categories in `{}` than `{}`",
                input.role, column.name, first.role
            );
            let help = "give each `load_dataset` the same `categories`";
            return Err(Refusal::new(&*input.role, message, help));
        }
    }
    Ok(Some(columns.clone()).filter(|columns| !columns.0.is_empty()))
}

/// The value of a fact among the inputs that know it. `complain` gets two roles that differ in it,
/// and their values.
fn agreed<T: std::str::FromStr + PartialEq>(
    inputs: &Inputs,
    fact: Fact<T>,
    complain: impl Fn([&str; 2], [T; 2]) -> String,
) -> Result<Option<T>, Refusal> {
    let knowing = inputs
        .0
        .iter()
        .filter_map(|input| Some((&*input.role, input.artifact.fact(fact)?)));
    let mut knowing: Vec<_> = knowing.collect();
    knowing.sort_by_key(|(role, _)| *role != "policy");
    let mut knowing = knowing.into_iter();
    let Some((first_role, first)) = knowing.next() else {
        return Ok(None);
    };
    match knowing.find(|(_, own)| *own != first) {
        None => Ok(Some(first)),
        Some((role, own)) => Err(Refusal::new(
            role,
            complain([role, first_role], [own, first]),
            "give all inputs of a stage the same task",
        )),
    }
}
