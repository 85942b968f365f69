//! The tree that a YAML file becomes. Each node remembers its place.

use std::fmt;

use serde_json::Value;

use super::error::{Checked, Span};
use crate::spelling::suggest;

pub(super) const DEEPEST_NESTING: usize = 32;
/// What a file or a value may expand to, as [`Node::size`] counts it.
pub(super) const LARGEST_EXPANSION: usize = 16 << 20;
/// About the bytes that a node takes in memory, besides its text.
pub(super) const NODE_SIZE: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub data: Data,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(super) enum Data {
    /// Null, a boolean, a number or text. A whole number is an integer however it was spelled.
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub key: String,
    /// Of the key.
    pub span: Span,
    pub value: Node,
}

impl Node {
    pub fn scalar(value: impl Into<Value>, span: Span) -> Self {
        Self {
            data: Data::Scalar(value.into()),
            span,
        }
    }

    pub fn value(&self) -> Option<&Value> {
        match &self.data {
            Data::Scalar(value) => Some(value),
            Data::List(_) | Data::Map(_) => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        self.value()?.as_str()
    }

    /// A map's entries. Nothing at all counts as an empty map, and anything else is refused.
    pub fn entries(&self, what: &str, example: &str) -> Checked<&[Entry]> {
        match &self.data {
            Data::Map(entries) => Ok(entries),
            Data::Scalar(Value::Null) => Ok(&[]),
            _ => self.span.refuse(
                format!("{what} must be a map, not {self}"),
                format!("for example: {example}"),
            ),
        }
    }

    /// A map's entries. Anything else has none.
    pub fn entries_if_any(&self) -> &[Entry] {
        match &self.data {
            Data::Map(entries) => entries,
            Data::Scalar(_) | Data::List(_) => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        find_entry(self.entries_if_any(), key).map(|entry| &entry.value)
    }

    /// A list's items. Anything else counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.data {
            Data::List(items) => items,
            Data::Scalar(_) | Data::Map(_) => std::slice::from_ref(self),
        }
    }

    /// About the bytes that it takes in memory.
    pub fn size(&self) -> usize {
        let content = match &self.data {
            Data::Scalar(value) => value.as_str().map_or(0, str::len),
            Data::List(items) => items.iter().map(Self::size).sum(),
            Data::Map(entries) => entries.iter().map(Entry::size).sum(),
        };
        NODE_SIZE + content
    }

    /// 1 for a scalar.
    pub fn depth(&self) -> usize {
        let below = match &self.data {
            Data::Scalar(_) => None,
            Data::List(items) => items.iter().map(Self::depth).max(),
            Data::Map(entries) => entries.iter().map(|entry| entry.value.depth()).max(),
        };
        1 + below.unwrap_or(0)
    }
}

impl Entry {
    pub fn size(&self) -> usize {
        self.key.len() + self.value.size()
    }

    pub fn with_value(&self, value: Node) -> Self {
        Self {
            key: self.key.clone(),
            span: self.span,
            value,
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.data {
            Data::Scalar(Value::Null) => formatter.write_str("empty"),
            Data::Scalar(Value::String(text)) => write!(formatter, "the text `{text:.80}`"),
            Data::Scalar(value) => write!(formatter, "{value}"),
            Data::List(items) => write!(formatter, "a list of {}", items.len()),
            Data::Map(_) => formatter.write_str("a map"),
        }
    }
}

pub(super) fn find_entry<'a>(entries: &'a [Entry], key: &str) -> Option<&'a Entry> {
    entries.iter().find(|entry| entry.key == key)
}

/// The place of the value at `a.b.c`, or of as much of that path as there is.
pub(super) fn find_path(entries: &[Entry], path: &str) -> Option<Span> {
    let (key, rest) = path.split_once('.').unwrap_or((path, ""));
    let value = &find_entry(entries, key)?.value;
    find_path(value.entries_if_any(), rest).or(Some(value.span))
}

pub(super) fn refuse_unknown_keys(entries: &[Entry], known: &[&str], owner: &str) -> Checked<()> {
    for Entry { key, span, .. } in entries {
        if !known.contains(&key.as_str()) {
            return span.refuse(format!("{owner} has no key `{key}`"), suggest(key, known));
        }
    }
    Ok(())
}
