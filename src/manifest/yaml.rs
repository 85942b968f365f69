//! YAML as a tree whose nodes remember their place. Aliases and merge keys are expanded, within limits.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::error::{At, Checked, Problem, Span, suggest};

pub(super) const LARGEST_FILE: usize = 1 << 20;
pub(super) const DEEPEST_NESTING: usize = 32;
/// What a file may expand to. A node counts as `NODE_SIZE`, plus its text.
pub(super) const LARGEST_EXPANSION: usize = 16 << 20;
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
    pub span: Span,
    pub value: Node,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Data::Scalar(Value::String(text)) = &self.data {
            Some(text)
        } else {
            None
        }
    }

    /// A map's entries. Nothing at all counts as an empty map.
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

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Data::Map(entries) = &self.data else {
            return None;
        };
        entries
            .iter()
            .find(|entry| entry.key == key)
            .map(|entry| &entry.value)
    }

    /// A list's items. Anything else counts as a list of one.
    pub fn items(&self) -> &[Self] {
        if let Data::List(items) = &self.data {
            items
        } else {
            std::slice::from_ref(self)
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

/// The place of the value at `a.b.c`, or of as much of that path as there is.
pub(super) fn find_path(entries: &[Entry], path: &str) -> Option<Span> {
    let (key, rest) = path.split_once('.').unwrap_or((path, ""));
    let value = &entries.iter().find(|entry| entry.key == key)?.value;
    find_path(value.entries("", "").unwrap_or_default(), rest).or(Some(value.span))
}

pub(super) fn refuse_unknown_keys(entries: &[Entry], known: &[&str], owner: &str) -> Checked<()> {
    match entries
        .iter()
        .find(|entry| !known.contains(&entry.key.as_str()))
    {
        Some(entry) => entry.span.refuse(
            format!("{owner} has no key `{}`", entry.key),
            suggest(&entry.key, known),
        ),
        None => Ok(()),
    }
}

pub(super) fn parse(text: &str, source: usize) -> Checked<Node> {
    refuse_runaway_brackets(text, source)?;
    let reader = Reader::new(source, None);
    reader.deserialize(serde_yaml::Deserializer::from_str(text)).map_err(|error| {
        reader.problem.take().unwrap_or_else(|| Problem {
            at: At::Byte { source, offset: error.location().map_or(0, |location| location.index()) },
            message: format!("this is not valid YAML: {error}"),
            help: "check indentation and brackets, and quote text such as \"a/${b}\" inside braces".into(),
        })
    })
}

/// The parser takes quadratic time over nested brackets, before `Reader` sees any of them. This count includes
/// those in text and comments, so it leaves a wide margin.
fn refuse_runaway_brackets(text: &str, source: usize) -> Checked<()> {
    let mut depth = 0usize;
    for (offset, byte) in text.bytes().enumerate() {
        depth = (depth + usize::from(b"[{".contains(&byte)))
            .saturating_sub(usize::from(b"]}".contains(&byte)));
        if depth > 8 * DEEPEST_NESTING {
            return Err(Problem {
                at: At::Byte { source, offset },
                message: too_deep(),
                help: String::new(),
            });
        }
    }
    Ok(())
}

fn too_deep() -> String {
    format!("this is nested deeper than the limit of {DEEPEST_NESTING} levels")
}

/// The parser keeps no positions, but it gives one with an error. So read again, and fail at that node.
pub(super) fn offset_of(text: &str, node: usize) -> usize {
    let failure = Reader::new(0, Some(node))
        .deserialize(serde_yaml::Deserializer::from_str(text))
        .err();
    failure
        .and_then(|error| error.location())
        .map_or(0, |location| location.index())
}

struct Reader {
    source: usize,
    fail_at: Option<usize>,
    nodes: Cell<usize>,
    size: Cell<usize>,
    depth: Cell<usize>,
    problem: Cell<Option<Problem>>,
}

impl Reader {
    fn new(source: usize, fail_at: Option<usize>) -> Self {
        Self {
            source,
            fail_at,
            nodes: Cell::new(0),
            size: Cell::new(0),
            depth: Cell::new(0),
            problem: Cell::new(None),
        }
    }

    fn fail<T, E: de::Error>(
        &self,
        span: Span,
        message: impl Into<String>,
        help: &str,
    ) -> Result<T, E> {
        self.problem.set(Some(span.problem(message, help)));
        Err(E::custom("refused"))
    }

    fn begin_node<E: de::Error>(&self, text_length: usize) -> Result<Span, E> {
        let span = Span {
            source: self.source,
            node: self.nodes.replace(self.nodes.get() + 1),
        };
        self.size.set(self.size.get() + NODE_SIZE + text_length);
        if self.fail_at == Some(span.node) {
            Err(E::custom("found"))
        } else if self.size.get() > LARGEST_EXPANSION {
            self.fail(
                span,
                "with its aliases expanded, the manifest is over the limit of 16 MiB",
                "use axes for repetition",
            )
        } else if self.depth.get() > DEEPEST_NESTING {
            self.fail(span, too_deep(), "")
        } else {
            Ok(span)
        }
    }

    fn scalar<E: de::Error>(&self, value: impl Into<Value>) -> Result<Node, E> {
        let value = value.into();
        Ok(Node {
            span: self.begin_node(value.as_str().map_or(0, str::len))?,
            data: Data::Scalar(value),
        })
    }
}

impl<'de> DeserializeSeed<'de> for &Reader {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.depth.set(self.depth.get() + 1);
        let node = deserializer.deserialize_any(self);
        self.depth.set(self.depth.get() - 1);
        node
    }
}

impl<'de> Visitor<'de> for &Reader {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a plain value, a list or a map")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.scalar(())
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.scalar(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        if !value.is_finite() {
            self.fail(
                self.begin_node(0)?,
                format!("{value} is not a usable number"),
                "give a finite number",
            )
        } else if value.fract() == 0.0 && value.abs() < (1u64 << 53) as f64 {
            self.scalar(value as i64)
        } else {
            self.scalar(value)
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        // YAML 1.2 reads 1_000_000 as text.
        let mut groups = text.split('_');
        let grouped = groups.next().is_some_and(|first| first.len() < text.len())
            && groups.all(|group| group.len() == 3);
        match grouped.then(|| text.replace('_', "").parse::<u64>()) {
            Some(Ok(number)) if !text.starts_with(['_', '0']) => self.scalar(number),
            _ => self.scalar(text),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let (span, mut items) = (self.begin_node(0)?, Vec::new());
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Node {
            data: Data::List(items),
            span,
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let span = self.begin_node(0)?;
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(name) = map.next_key_seed(self)? {
            let key = match &name.data {
                Data::Scalar(Value::String(text)) => text.clone(),
                Data::Scalar(value) => value.to_string(),
                _ => return self.fail(name.span, format!("a key must be a name, not {name}"), ""),
            };
            if !keys.insert(key.clone()) {
                return self.fail(
                    name.span,
                    format!("the key `{key}` is given twice"),
                    "remove one of them",
                );
            }
            let value = map.next_value_seed(self)?;
            if key != "<<" {
                entries.push(Entry {
                    key,
                    span: name.span,
                    value,
                });
                continue;
            }
            for base in value.items() {
                let Data::Map(inherited) = &base.data else {
                    return self.fail(
                        name.span,
                        format!("`<<` merges maps, not {base}"),
                        "for example: `<<: *defaults`",
                    );
                };
                merged.extend(inherited.iter().cloned());
            }
        }
        entries.extend(
            merged
                .into_iter()
                .filter(|entry| keys.insert(entry.key.clone())),
        );
        Ok(Node {
            data: Data::Map(entries),
            span,
        })
    }
}
