//! Replaces `$name`, `$name.field` and `${name}` by the values of vars and axes.

use serde_json::Value;

use super::axes::{Axis, label, label_text};
use super::definitions::{Definition, is_in_name};
use super::error::{Checked, Span};
use super::node::{DEEPEST_NESTING, Data, LARGEST_EXPANSION, NODE_SIZE, Node};
use super::points::{AxisSet, Point};
use crate::spelling::suggest;

pub(super) struct Resolver<'a> {
    vars: &'a [Definition],
    axes: &'a [Axis],
    /// An axis that has no value here takes its first, which is enough to learn that it is used.
    point: Option<&'a Point>,
    /// The axes that were referred to so far.
    pub used: AxisSet,
    size: usize,
    depth: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(vars: &'a [Definition], axes: &'a [Axis], point: Option<&'a Point>) -> Self {
        Self {
            vars,
            axes,
            point,
            used: AxisSet::default(),
            size: 0,
            depth: 0,
        }
    }

    /// For values that are the same at every point.
    pub fn without_axes(vars: &'a [Definition]) -> Self {
        Self::new(vars, &[], None)
    }

    /// A value keeps the span of the place that defines it, so that errors and relative paths lead there.
    pub fn resolve(&mut self, node: &Node) -> Checked<Node> {
        self.charge(node.span, NODE_SIZE + node.text().map_or(0, str::len))?;
        if self.depth == 2 * DEEPEST_NESTING {
            let message = "a var refers to itself, or vars are nested too deeply";
            return node.span.refuse(
                message,
                "write out the value of one of them in place of its `$name`",
            );
        }
        self.depth += 1;
        let resolved = self.resolve_content(node);
        self.depth -= 1;
        resolved
    }

    fn resolve_content(&mut self, &Node { ref data, span }: &Node) -> Checked<Node> {
        let data = match data {
            Data::Scalar(Value::String(text)) if text.contains('$') => {
                return self.resolve_text(text, span);
            }
            Data::Scalar(value) => Data::Scalar(value.clone()),
            Data::List(items) => {
                let mut resolved = Vec::new();
                for item in items {
                    resolved.push(self.resolve(item)?);
                }
                Data::List(resolved)
            }
            Data::Map(entries) => {
                let mut resolved = Vec::new();
                for entry in entries {
                    self.charge(entry.span, entry.key.len())?;
                    resolved.push(entry.with_value(self.resolve(&entry.value)?));
                }
                Data::Map(resolved)
            }
        };
        Ok(Node { data, span })
    }

    fn charge(&mut self, span: Span, size: usize) -> Checked<()> {
        self.size += size;
        if self.size > LARGEST_EXPANSION {
            return span.refuse(
                "with its vars expanded, this is over the limit of 16 MiB",
                "use axes for repetition",
            );
        }
        Ok(())
    }

    fn resolve_text(&mut self, text: &str, span: Span) -> Checked<Node> {
        if let Some(reference) = lone_reference(text) {
            return self.look_up(reference, span);
        }
        let mut resolved = String::new();
        let mut rest = text;
        // A path that starts with a var is relative to the file that defines the var.
        let mut origin = span;
        while let Some((before, after)) = rest.split_once('$') {
            resolved += before;
            if let Some(after) = after.strip_prefix('$') {
                resolved.push('$');
                rest = after;
                continue;
            }
            let braced = after
                .strip_prefix('{')
                .and_then(|inner| inner.split_once('}'));
            let Some((reference, after)) = braced else {
                return span.refuse(
                    format!("`{text:.80}` has a stray `$`"),
                    "inside text write `${name}`, or `$$` for a dollar sign",
                );
            };
            let value = self.look_up(reference, span)?;
            let opens_the_text = rest.len() == text.len() && before.is_empty();
            if opens_the_text && self.vars.iter().any(|var| var.name == reference) {
                origin = value.span;
            }
            let part = match value.text() {
                Some(text) => text.to_owned(),
                None => label_text(&label(&value)?),
            };
            self.charge(span, NODE_SIZE + part.len())?;
            resolved += &part;
            rest = after;
        }
        Ok(Node::scalar(resolved + rest, origin))
    }

    /// The value of `name` or `name.field.field`.
    fn look_up(&mut self, reference: &str, span: Span) -> Checked<Node> {
        let mut parts = reference.split('.');
        let name = parts.next().unwrap_or_default();
        let mut fields: Vec<_> = parts.collect();
        if let Some(var) = self.vars.iter().find(|var| var.name == name) {
            let value = self.resolve(&var.value)?;
            return field_of(&value, name, &fields, span).cloned();
        }
        let Some(axis) = self.axes.iter().position(|axis| axis.name == name) else {
            return self.refuse_unknown(name, span);
        };
        self.used.insert(axis);
        let index = self.point.and_then(|point| point.get(axis)).unwrap_or(0);
        let value = self.axes[axis].node(index);
        // A paired setting alone stands for its name.
        if fields.is_empty() && value.get("name").is_some() {
            fields.push("name");
        }
        let field = field_of(&value, name, &fields, span)?;
        self.charge(span, field.size())?;
        Ok(field.clone())
    }

    fn refuse_unknown(&self, name: &str, span: Span) -> Checked<Node> {
        let vars = self.vars.iter().map(|var| &var.name);
        let axes = self.axes.iter().map(|axis| &axis.name);
        let sort = if self.axes.is_empty() {
            "var (or axis that can be used here)"
        } else {
            "axis or var"
        };
        span.refuse(
            format!("there is no {sort} `{name}`"),
            suggest(name, vars.chain(axes)),
        )
    }
}

/// The reference in a text that is nothing but `$reference` or `${reference}`.
fn lone_reference(text: &str) -> Option<&str> {
    let braced = text
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'));
    let reference = braced.or(text.strip_prefix('$'))?;
    let is_in_reference = |letter: char| is_in_name(letter) || letter == '.';
    (!reference.is_empty() && reference.chars().all(is_in_reference)).then_some(reference)
}

fn field_of<'n>(mut value: &'n Node, name: &str, fields: &[&str], span: Span) -> Checked<&'n Node> {
    for field in fields {
        value = match (value.get(field), &value.data) {
            (Some(inner), _) => inner,
            (None, Data::Map(entries)) => {
                return span.refuse(
                    format!("a value of `{name}` has no field `{field}`"),
                    suggest(field, entries.iter().map(|entry| &entry.key)),
                );
            }
            (None, _) => {
                return span.refuse(
                    format!("`{name}` is {value}, which has no field `{field}`"),
                    format!("to follow it with text, write `${{{name}}}.{field}`"),
                );
            }
        };
    }
    Ok(value)
}
