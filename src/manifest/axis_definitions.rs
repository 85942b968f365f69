//! Makes the manifest's axes from their definitions.

use serde_json::Value;

use super::axes::{Axis, label};
use super::definitions::{Definition, Definitions};
use super::error::Checked;
use super::node::{Data, Entry, Node, refuse_unknown_keys};
use super::outline::{Form, Outline};
use super::points::{MOST_AXES, MOST_INSTANCES};
use super::references::Resolver;

/// The declared axes, then those that `concat` stages add.
pub(super) fn all_axes(definitions: &Definitions, outlines: &[Outline]) -> Checked<Vec<Axis>> {
    let mut resolver = Resolver::without_axes(&definitions.vars);
    let mut axes = Vec::new();
    for definition in &definitions.axes {
        axes.push(declared(definition, &mut resolver)?);
    }
    for outline in outlines {
        if let Form::Concat { axis } = outline.form {
            add_members(axis, outline, definitions, &mut axes)?;
        }
    }
    if let Some(axis) = axes.get(MOST_AXES) {
        let message = format!("this is more than the limit of {MOST_AXES} axes");
        return axis.span.refuse(
            message,
            "make settings that change together one axis of maps, or split the study",
        );
    }
    for (index, axis) in axes.iter().enumerate() {
        let is_twin = |other: &&Axis| other.name.eq_ignore_ascii_case(&axis.name);
        if let Some(twin) = axes[..index].iter().find(is_twin) {
            let message = format!(
                "the axes `{}` and `{}` differ only in case, so SQL cannot tell them apart",
                twin.name, axis.name
            );
            return axis.span.refuse(message, "rename one of them");
        }
    }
    Ok(axes)
}

fn declared(definition: &Definition, resolver: &mut Resolver) -> Checked<Axis> {
    let name = &definition.name;
    let given = resolver.resolve(&definition.value)?;
    let mut axis = Axis::empty(name, definition.span);
    axis.must_be_used = definition.is_set || !definition.span.is_included();
    if definition.replaced.is_some() {
        axis.overridden_by = Some(definition.value.span.source);
    }
    match &given.data {
        Data::Map(entries) => {
            refuse_unknown_keys(entries, &["range"], &format!("the axis `{name}`"))?;
            fill_range(&mut axis, given.get("range").unwrap_or(&given))?;
        }
        Data::Scalar(Value::Null) => {}
        _ => {
            for item in given.items() {
                match paired_setting(item, definition) {
                    Some(setting) => axis.push(resolver.resolve(setting)?)?,
                    None => axis.push(item.clone())?,
                }
            }
        }
    }
    if axis.count() == 0 {
        let message = format!("the axis `{name}` is empty");
        return definition
            .span
            .refuse(message, "give it at least one value");
    }
    Ok(axis)
}

/// A name alone picks the paired setting that had this name in the replaced definition.
fn paired_setting<'a>(item: &Node, definition: &'a Definition) -> Option<&'a Node> {
    let earlier = definition.replaced.as_ref()?.items();
    if item.get("name").is_some() {
        return None;
    }
    let wanted = label(item).ok()?;
    earlier.iter().find(|setting| {
        let name = setting.get("name").and_then(|name| label(name).ok());
        name.as_ref() == Some(&wanted)
    })
}

fn fill_range(axis: &mut Axis, bounds: &Node) -> Checked<()> {
    let numbers = bounds.items().iter().map(|item| item.value()?.as_u64());
    let range = match numbers.collect::<Vec<_>>()[..] {
        [Some(end)] => 0..end,
        [Some(start), Some(end)] => start..end,
        _ => {
            return bounds.span.refuse(
                format!("`range` takes one or two whole numbers, not {bounds}"),
                "`{range: 3}` is 0, 1, 2, and `{range: [3, 5]}` is 3, 4",
            );
        }
    };
    let count = range.end.saturating_sub(range.start) as usize;
    if count > MOST_INSTANCES {
        let message =
            format!("{count} values are more than the limit of {MOST_INSTANCES} instances");
        return bounds.span.refuse(message, "use a smaller range");
    }
    axis.fill(range.start, count, bounds.span);
    Ok(())
}

/// Adds the labels of a `concat`'s members to its axis. Two such stages may share one.
fn add_members(
    Entry {
        key: name, span, ..
    }: &Entry,
    outline: &Outline,
    definitions: &Definitions,
    axes: &mut Vec<Axis>,
) -> Checked<()> {
    let mut taken = definitions.axes.iter().chain(&definitions.vars);
    if taken.any(|definition| definition.name == *name) {
        let message = format!("`{name}` is already an axis or a var");
        return span.refuse(
            message,
            "give the `concat`'s axis a name that nothing else has",
        );
    }
    let known = axes.iter().position(|axis| axis.name == *name);
    let index = known.unwrap_or(axes.len());
    if known.is_none() {
        axes.push(Axis::empty(name, *span));
    }
    for input in &outline.inputs {
        let member = input.entry;
        if axes[index].find(&member.key).is_none() {
            axes[index].push(Node::scalar(member.key.as_str(), member.span))?;
        }
    }
    Ok(())
}
