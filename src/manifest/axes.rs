//! Axes and their values.

use std::collections::HashMap;

use serde_json::Value;

use super::MOST_INSTANCES;
use super::definitions::Definition;
use super::error::{Checked, Span, suggest};
use super::references::Resolver;
use super::yaml::{Data, Node, refuse_unknown_keys};

/// In bytes. Escaped in a folder's name, a label can take three times as many.
const LONGEST_LABEL: usize = 64;

pub struct Axis {
    pub name: String,
    pub(super) span: Span,
    values: Values,
    /// The including file or `--set` that gave the values. Other files may still mention the old ones.
    overridden_by: Option<usize>,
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

    pub(super) fn parse(definition: &Definition, resolver: &mut Resolver) -> Checked<Self> {
        let (name, given) = (&definition.name, resolver.resolve(&definition.value)?);
        let mut axis = Self {
            overridden_by: definition
                .replaced
                .as_ref()
                .map(|_| definition.value.span.source),
            must_be_used: definition.is_set || !definition.span.is_included(),
            ..Self::empty(name, definition.span)
        };
        match &given.data {
            Data::Map(entries) => {
                refuse_unknown_keys(entries, &["range"], &format!("the axis `{name}`"))?;
                axis.values = range(given.get("range").unwrap_or(&given))?;
            }
            Data::Scalar(Value::Null) => {}
            _ => {
                for item in given.items() {
                    // A name alone picks the paired setting that it had in the replaced definition.
                    let earlier = definition.replaced.iter().flat_map(Node::items);
                    let paired = earlier.filter(|_| item.get("name").is_none()).find(|earlier| {
                        matches!((earlier.get("name").map(label), label(item)), (Some(Ok(a)), Ok(b)) if a == b)
                    });
                    axis.push(paired.map_or(Ok(item.clone()), |paired| resolver.resolve(paired))?)?;
                }
            }
        }
        if axis.count() == 0 {
            return definition.span.refuse(
                format!("the axis `{name}` is empty"),
                "give it at least one value",
            );
        }
        Ok(axis)
    }

    pub(super) fn push(&mut self, node: Node) -> Checked<u32> {
        let Values::Listed {
            nodes,
            labels,
            by_text,
        } = &mut self.values
        else {
            unreachable!("a range is never extended")
        };
        let (label, index) = (label(&node)?, nodes.len() as u32);
        if by_text.insert(label_text(&label), index).is_some() {
            let message = format!(
                "the axis `{}` has the value `{}` twice",
                self.name,
                label_text(&label)
            );
            return node.span.refuse(message, "remove one of them");
        }
        nodes.push(node);
        labels.push(label);
        Ok(index)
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

    pub(super) fn node(&self, index: u32) -> Node {
        match &self.values {
            Values::Range { span, .. } => Node {
                data: Data::Scalar(self.label(index)),
                span: *span,
            },
            Values::Listed { nodes, .. } => nodes[index as usize].clone(),
        }
    }

    pub(super) fn find(&self, text: &str) -> Option<u32> {
        match &self.values {
            Values::Range { start, count, .. } => text
                .parse::<u64>()
                .ok()?
                .checked_sub(*start)
                .filter(|&index| index < *count as u64)
                .map(|index| index as u32),
            Values::Listed { by_text, .. } => by_text.get(text).copied(),
        }
    }

    /// Which values a `where` or an `exclude` names, in ascending order.
    pub(super) fn matching(&self, wanted: &Node) -> Checked<Vec<u32>> {
        let mut found = Vec::new();
        for item in wanted.items() {
            let text = label_text(&label(item)?);
            match self.find(&text) {
                Some(index) => found.push(index),
                None if self
                    .overridden_by
                    .is_some_and(|source| source != item.span.source) => {}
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
    let missing = || {
        span.problem(
            format!("there is no axis `{name}`"),
            suggest(name, axes.iter().map(|axis| &axis.name)),
        )
    };
    axes.iter()
        .position(|axis| axis.name == name)
        .ok_or_else(missing)
}

fn range(bounds: &Node) -> Checked<Values> {
    let whole = |node: &Node| {
        if let Data::Scalar(value) = &node.data {
            value.as_u64()
        } else {
            None
        }
    };
    let (start, end) = match bounds.items().iter().map(whole).collect::<Vec<_>>()[..] {
        [Some(end)] => (0, end),
        [Some(start), Some(end)] => (start, end),
        _ => {
            let help = "`{range: 3}` is 0, 1, 2, and `{range: [3, 5]}` is 3, 4";
            return bounds.span.refuse(
                format!("`range` takes one or two whole numbers, not {bounds}"),
                help,
            );
        }
    };
    match end.saturating_sub(start) as usize {
        count @ ..=MOST_INSTANCES => Ok(Values::Range {
            start,
            count,
            span: bounds.span,
        }),
        count => bounds.span.refuse(
            format!("{count} values are more than the limit of {MOST_INSTANCES} instances"),
            "",
        ),
    }
}

/// A scalar is its own label, a map has a `name`, and a list such as [64, 64] is `64x64`.
pub(super) fn label(node: &Node) -> Checked<Value> {
    let label = match &node.data {
        Data::Scalar(value) => value.clone(),
        Data::List(items) if items.is_empty() => "none".into(),
        Data::List(items) => items
            .iter()
            .map(|item| Ok(label_text(&label(item)?)))
            .collect::<Checked<Vec<_>>>()?
            .join("x")
            .into(),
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
