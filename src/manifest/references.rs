//! Replaces `$name`, `$name.field` and `${name}` by the values of vars and axes.

use serde_json::Value;

use super::axes::{Axis, label, label_text};
use super::definitions::{Definition, is_in_name};
use super::error::{Checked, Span, suggest};
use super::points::{AxisSet, Point};
use super::yaml::{DEEPEST_NESTING, Data, Entry, LARGEST_EXPANSION, NODE_SIZE, Node};

pub(super) struct Resolver<'a> {
    vars: &'a [Definition],
    axes: &'a [Axis],
    /// An axis that has no value here takes its first, which is enough to learn that it is used.
    point: Option<&'a Point>,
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

    /// A value keeps the span of the place that defines it, so that errors and relative paths lead there.
    pub fn resolve(&mut self, node: &Node) -> Checked<Node> {
        self.charge(node.span, node.text().map_or(0, str::len))?;
        self.depth += 1;
        if self.depth > 2 * DEEPEST_NESTING {
            return node
                .span
                .refuse("a var refers to itself, or vars are nested too deeply", "");
        }
        let entry = |it: &Entry, value| Entry {
            key: it.key.clone(),
            span: it.span,
            value,
        };
        let data = match &node.data {
            Data::Scalar(Value::String(text)) if text.contains('$') => {
                let resolved = self.resolve_text(text, node.span);
                self.depth -= 1;
                return resolved;
            }
            Data::Scalar(value) => Data::Scalar(value.clone()),
            Data::List(items) => Data::List(
                items
                    .iter()
                    .map(|item| self.resolve(item))
                    .collect::<Checked<_>>()?,
            ),
            Data::Map(entries) => Data::Map(
                entries
                    .iter()
                    .map(|it| Ok(entry(it, self.resolve(&it.value)?)))
                    .collect::<Checked<_>>()?,
            ),
        };
        self.depth -= 1;
        Ok(Node {
            data,
            span: node.span,
        })
    }

    fn charge(&mut self, span: Span, text_length: usize) -> Checked<()> {
        self.size += NODE_SIZE + text_length;
        if self.size > LARGEST_EXPANSION {
            return span.refuse(
                "with its vars expanded, this is over the limit of 16 MiB",
                "use axes for repetition",
            );
        }
        Ok(())
    }

    fn resolve_text(&mut self, text: &str, span: Span) -> Checked<Node> {
        let in_reference = |letter: char| is_in_name(letter) || letter == '.';
        let whole = text
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'))
            .or(text.strip_prefix('$'));
        if let Some(reference) = whole.filter(|it| !it.is_empty() && it.chars().all(in_reference)) {
            return self.look_up(reference, span);
        }
        let (mut resolved, mut rest, mut origin) = (String::new(), text, span);
        while let Some((before, after)) = rest.split_once('$') {
            resolved += before;
            if let Some(after) = after.strip_prefix('$') {
                resolved.push('$');
                rest = after;
                continue;
            }
            let Some((reference, after)) = after
                .strip_prefix('{')
                .and_then(|inner| inner.split_once('}'))
            else {
                return span.refuse(
                    format!("`{text:.80}` has a stray `$`"),
                    "inside text write `${name}`, or `$$` for a dollar sign",
                );
            };
            let value = self.look_up(reference, span)?;
            if rest.len() == text.len()
                && before.is_empty()
                && self.vars.iter().any(|var| var.name == reference)
            {
                origin = value.span;
            }
            let part = if let Some(text) = value.text() {
                text.to_owned()
            } else {
                label_text(&label(&value)?)
            };
            self.charge(span, part.len())?;
            resolved += &part;
            rest = after;
        }
        Ok(Node {
            data: Data::Scalar((resolved + rest).into()),
            span: origin,
        })
    }

    fn look_up(&mut self, reference: &str, span: Span) -> Checked<Node> {
        let (name, fields) = reference
            .split_once('.')
            .map_or((reference, None), |(name, fields)| (name, Some(fields)));
        let (mut value, fields) = if let Some(var) = self.vars.iter().find(|var| var.name == name) {
            (self.resolve(&var.value)?, fields)
        } else if let Some(axis) = self.axes.iter().position(|axis| axis.name == name) {
            self.used.insert(axis);
            let value =
                self.axes[axis].node(self.point.and_then(|point| point.get(axis)).unwrap_or(0));
            let name = value.get("name").map(|_| "name");
            (value, fields.or(name))
        } else {
            let known = self
                .vars
                .iter()
                .map(|var| &var.name)
                .chain(self.axes.iter().map(|axis| &axis.name));
            let sort = if self.axes.is_empty() {
                "var (or axis that can be used here)"
            } else {
                "axis or var"
            };
            return span.refuse(format!("there is no {sort} `{name}`"), suggest(name, known));
        };
        for field in fields.into_iter().flat_map(|fields| fields.split('.')) {
            value = match (value.get(field), &value.data) {
                (Some(inner), _) => inner.clone(),
                (None, Data::Map(entries)) => {
                    let help = suggest(field, entries.iter().map(|entry| &entry.key));
                    return span
                        .refuse(format!("a value of `{name}` has no field `{field}`"), help);
                }
                (None, _) => {
                    let help = format!("to follow it with text, write `${{{name}}}.{field}`");
                    return span.refuse(
                        format!("`{name}` is {value}, which has no field `{field}`"),
                        help,
                    );
                }
            };
        }
        Ok(value)
    }
}
