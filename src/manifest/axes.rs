//! Axes and their values.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::Value;

use super::error::{Checked, Span};
use super::node::{Data, Node};
use super::points::Point;
use super::yaml;
use crate::spelling::suggest;

/// In bytes. Escaped in a folder's name, a label can take three times as many.
const LONGEST_LABEL: usize = 64;

pub struct Axis {
    pub name: String,
    pub(super) span: Span,
    values: Values,
    /// The including file or `--set` that gave the values. Other files may still mention the old ones.
    pub(super) overridden_by: Option<usize>,
    /// The main file or `--set` gave the values, so the user expects a sweep.
    pub(super) must_be_used: bool,
}

enum Values {
    /// Not spelled out, so that a huge one costs nothing to refuse.
    Range {
        start: u64,
        count: usize,
        span: Span,
    },
    Listed {
        nodes: Vec<Node>,
        labels: Vec<Value>,
        by_text: HashMap<String, u32>,
    },
}

impl Axis {
    pub(super) fn empty(name: &str, span: Span) -> Self {
        let values = Values::Listed {
            nodes: Vec::new(),
            labels: Vec::new(),
            by_text: HashMap::new(),
        };
        Self {
            name: name.to_owned(),
            span,
            values,
            overridden_by: None,
            must_be_used: false,
        }
    }

    /// Gives it the `count` whole numbers from `start`.
    pub(super) fn fill(&mut self, start: u64, count: usize, span: Span) {
        self.values = Values::Range { start, count, span };
    }

    pub(super) fn push(&mut self, node: Node) -> Checked<()> {
        let Values::Listed {
            nodes,
            labels,
            by_text,
        } = &mut self.values
        else {
            unreachable!("a range is never extended")
        };
        let label = label(&node)?;
        let text = label_text(&label);
        if by_text.contains_key(&text) {
            let message = format!("the axis `{}` has the value `{text}` twice", self.name);
            return node.span.refuse(message, "remove one of them");
        }
        by_text.insert(text, nodes.len() as u32);
        nodes.push(node);
        labels.push(label);
        Ok(())
    }

    pub fn count(&self) -> usize {
        match &self.values {
            Values::Range { count, .. } => *count,
            Values::Listed { nodes, .. } => nodes.len(),
        }
    }

    /// A number, a boolean or text.
    pub fn label(&self, index: u32) -> Value {
        match &self.values {
            Values::Range { start, .. } => (start + u64::from(index)).into(),
            Values::Listed { labels, .. } => labels[index as usize].clone(),
        }
    }

    pub fn labels(&self) -> impl Iterator<Item = Value> {
        (0..self.count() as u32).map(|index| self.label(index))
    }

    pub(super) fn node(&self, index: u32) -> Cow<'_, Node> {
        match &self.values {
            Values::Range { span, .. } => Cow::Owned(Node::scalar(self.label(index), *span)),
            Values::Listed { nodes, .. } => Cow::Borrowed(&nodes[index as usize]),
        }
    }

    /// The index of the value whose label has this text.
    pub(super) fn find(&self, text: &str) -> Option<u32> {
        match &self.values {
            Values::Range { start, count, .. } => {
                let index = text.parse::<u64>().ok()?.checked_sub(*start)?;
                (index < *count as u64).then_some(index as u32)
            }
            Values::Listed { by_text, .. } => by_text.get(text).copied(),
        }
    }

    /// The same, or by another spelling of the label, such as `3e-1` for 0.3.
    pub fn find_respelled(&self, text: &str) -> Option<u32> {
        self.find(text).or_else(|| {
            let node = yaml::parse(text, 0).ok()?;
            self.find(&label_text(&label(&node).ok()?))
        })
    }

    /// Which values a `where` or an `exclude` names, in ascending order.
    pub(super) fn matching(&self, wanted: &Node) -> Checked<Vec<u32>> {
        let mut found = Vec::new();
        for item in wanted.items() {
            let text = label_text(&label(item)?);
            let may_be_outdated = self
                .overridden_by
                .is_some_and(|source| source != item.span.source);
            match self.find(&text) {
                Some(index) => found.push(index),
                None if may_be_outdated => {}
                None => return item.span.refuse(self.lacks(&text), self.suggest(&text)),
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    pub(super) fn lacks(&self, text: &str) -> String {
        format!("the axis `{}` has no value `{text}`", self.name)
    }

    pub(super) fn suggest(&self, text: &str) -> String {
        suggest(
            text,
            self.labels().take(100).map(|label| label_text(&label)),
        )
    }
}

/// The index of the axis with this name.
pub(super) fn find_axis(axes: &[Axis], name: &str, span: Span) -> Checked<usize> {
    match axes.iter().position(|axis| axis.name == name) {
        Some(index) => Ok(index),
        None => span.refuse(
            format!("there is no axis `{name}`"),
            suggest(name, axes.iter().map(|axis| &axis.name)),
        ),
    }
}

/// A point's label on one of the axes. It is null where a member of a `concat` lacks the axis.
pub(super) fn label_at(axes: &[Axis], axis: usize, point: &Point) -> Value {
    point
        .get(axis)
        .map_or(Value::Null, |index| axes[axis].label(index))
}

/// A scalar is its own label, a map has a `name`, and a list such as [64, 64] is `64x64`.
pub(super) fn label(node: &Node) -> Checked<Value> {
    let label = match &node.data {
        Data::Scalar(value) => value.clone(),
        Data::List(items) if items.is_empty() => "none".into(),
        Data::List(items) => {
            let labels = items.iter().map(label).collect::<Checked<Vec<_>>>()?;
            let texts: Vec<_> = labels.iter().map(label_text).collect();
            texts.join("x").into()
        }
        Data::Map(_) => match node.get("name") {
            Some(name) => label(name)?,
            None => {
                return node.span.refuse(
                    "an axis value that is a map needs a `name`",
                    "for example: `{name: fqe, trim: 0.3}`",
                );
            }
        },
    };
    let text = label_text(&label);
    if label.is_null()
        || text.is_empty()
        || text.len() > LONGEST_LABEL
        || text.chars().any(char::is_control)
    {
        let help = format!(
            "a label is one line of 1 to {LONGEST_LABEL} bytes; to name a value, write `{{name: short, value: …}}`"
        );
        return node.span.refuse(
            format!("this cannot label an axis value: it is {node}"),
            help,
        );
    }
    Ok(label)
}

/// A label as folders and messages show it.
pub fn label_text(label: &Value) -> String {
    label
        .as_str()
        .map_or_else(|| label.to_string(), str::to_owned)
}
