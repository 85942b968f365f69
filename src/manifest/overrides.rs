//! `--set`, and overrides that would change nothing.

use std::path::PathBuf;

use serde_json::Value;

use super::definitions::{Definitions, is_in_name};
use super::error::{Checked, Problem, Source};
use super::node::{Data, Node};
use super::yaml;
use crate::spelling::{closest, suggest};

/// Replaces the value of an axis or a var.
pub(super) fn set(
    definitions: &mut Definitions,
    name: &str,
    text: &str,
    sources: &mut Vec<Source>,
) -> Checked<()> {
    let is_axis = definitions.axes.iter().any(|axis| axis.name == name);
    let mut settable: Vec<_> = definitions.axes.iter_mut().collect();
    settable.extend(&mut definitions.vars);
    let Some(index) = settable.iter().position(|it| it.name == name) else {
        return Err(Problem::unplaced(
            format!("--set {name}: there is no such axis or var"),
            suggest(name, settable.iter().map(|it| &it.name)),
        ));
    };
    let definition = &mut settable[index];
    if definition.is_set {
        return Err(Problem::unplaced(
            format!("--set {name} is given twice"),
            format!("give several values as {name}=a,b"),
        ));
    }
    let text = if is_axis && !text.starts_with(['[', '{']) {
        format!("[{text}]")
    } else {
        text.to_owned()
    };
    sources.push(Source {
        name: format!("--set {name}"),
        file: None,
        folder: PathBuf::new(),
        text: text.clone(),
    });
    let mut value = yaml::parse(&text, sources.len() - 1)?;
    if quotes_its_numbers(&definition.value) {
        keep_as_typed(&mut value, &text);
    }
    definition.is_set = true;
    definition.replaced = Some(std::mem::replace(&mut definition.value, value));
    Ok(())
}

/// Whether these values are all text, and some only thanks to their quotes, as in `["400_300", small]`. A shell
/// takes the quotes off whatever replaces them.
fn quotes_its_numbers(values: &Node) -> bool {
    let name_of = |item: &'_ Node| item.get("name").unwrap_or(item).text().map(yaml::unquoted);
    let unquoted: Option<Vec<_>> = values.items().iter().map(name_of).collect();
    unquoted.is_some_and(|values| values.iter().flatten().any(Value::is_number))
}

/// Turns numbers back into the text that they were read from.
fn keep_as_typed(node: &mut Node, text: &str) {
    match &mut node.data {
        Data::Scalar(value) if value.is_number() => {
            *value = text[node.span.start..node.span.end].into();
        }
        Data::List(items) => {
            for item in items {
                keep_as_typed(item, text);
            }
        }
        Data::Scalar(_) | Data::Map(_) => {}
    }
}

/// A var that nothing refers to may hold anchors. But one that was meant to override something would leave the old
/// value in force.
pub(super) fn refuse_idle(definitions: &Definitions, sources: &[Source]) -> Checked<()> {
    let vars = &definitions.vars;
    let included = vars.iter().filter(|var| var.span.is_included());
    let included: Vec<_> = included.map(|var| &var.name).collect();
    for var in vars {
        let is_new_here = !var.span.is_included() && var.replaced.is_none();
        let meant = closest(&var.name, &included).filter(|_| is_new_here);
        let is_override = var.is_set || meant.is_some();
        if is_override && !sources.iter().any(|it| refers_to(&it.text, &var.name)) {
            let message = format!(
                "nothing uses the var `{}`, so its value changes nothing",
                var.name
            );
            let help = meant.map(|name| format!("did you mean `{name}`?"));
            return var.span.refuse(message, help.unwrap_or_default());
        }
    }
    Ok(())
}

fn refers_to(text: &str, name: &str) -> bool {
    text.split('$').skip(1).any(|after_dollar| {
        let reference = after_dollar.trim_start_matches('{');
        reference.split(|letter| !is_in_name(letter)).next() == Some(name)
    })
}
