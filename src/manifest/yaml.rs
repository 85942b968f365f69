//! Reads YAML into nodes. Aliases and merge keys are expanded, within limits.
//!
//! `granit_parser` gives the structure, with the place and the quoting of each value, which `serde_yaml` does not
//! pass on. `serde_yaml` says what an unquoted word means.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::Path;

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};
use serde_json::Value;

use super::error::{Checked, Problem, Span};
use super::node::{DEEPEST_NESTING, Data, Entry, LARGEST_EXPANSION, NODE_SIZE, Node};

const LARGEST_FILE: usize = 1 << 20;
const MERGE_KEY: &str = "<<";
/// The parser's anchor for a node that has none.
const NO_ANCHOR: usize = 0;
/// Up to here, an f64 holds every whole number.
const LARGEST_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

pub(super) fn read_text(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(LARGEST_FILE as u64 + 1)
        .read_to_end(&mut bytes)?;
    decode(&bytes)
}

pub(super) fn decode(bytes: &[u8]) -> std::io::Result<String> {
    if bytes.len() > LARGEST_FILE {
        return Err(std::io::Error::other(
            "it is larger than the limit of 1 MiB",
        ));
    }
    let text = str::from_utf8(bytes)
        .map_err(|_| std::io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(super) fn parse(text: &str, source: usize) -> Checked<Node> {
    // With this, a block of text that ends the file has the bytes that PyYAML and libyaml give it.
    let options = granit_parser::options! { block_scalar_eof_without_line_feed: true };
    let mut reader = Reader {
        events: Parser::new_from_str_with_options(text, options),
        source,
        anchors: HashMap::new(),
        size: 0,
    };
    reader.document()
}

struct Reader<'t> {
    events: Parser<'t, StrInput<'t>>,
    source: usize,
    anchors: HashMap<usize, Node>,
    /// Of all nodes so far.
    size: usize,
}

impl<'t> Reader<'t> {
    fn document(&mut self) -> Checked<Node> {
        let mut root = None;
        loop {
            let (event, span) = self.next_event()?;
            match event {
                Event::StreamEnd { .. } => {
                    let nothing = Node::scalar(
                        (),
                        Span {
                            start: 0,
                            end: 0,
                            ..span
                        },
                    );
                    return Ok(root.unwrap_or(nothing));
                }
                Event::DocumentStart { .. } if root.is_some() => {
                    return span.refuse(
                        "a second YAML document starts here",
                        "put it in a file of its own, and `include` that",
                    );
                }
                _ if event.is_node() => root = Some(self.node(event, span, 1)?),
                _ => {}
            }
        }
    }

    fn next_event(&mut self) -> Checked<(Event<'t>, Span)> {
        match self
            .events
            .next()
            .expect("reading stops at the stream's end")
        {
            Ok((event, span)) => Ok((event, self.span(&span.start, &span.end))),
            Err(error) => Err(self.syntax_error(&error)),
        }
    }

    fn span(&self, start: &Marker, end: &Marker) -> Span {
        let offset = |marker: &Marker| marker.byte_offset().unwrap_or(0);
        Span {
            source: self.source,
            start: offset(start),
            end: offset(end),
        }
    }

    fn syntax_error(&self, error: &ScanError) -> Problem {
        let span = self.span(error.marker(), error.marker());
        if *error.kind() == ErrorKind::RecursionLimitExceeded {
            return too_deep(span);
        }
        span.problem(
            format!("this is not valid YAML: {}", error.info()),
            "check indentation and brackets, and quote text such as \"a/${b}\" or \"-\" inside brackets",
        )
    }

    /// Reads on to the end of the node that `event` opens.
    fn node(&mut self, event: Event<'t>, span: Span, depth: usize) -> Checked<Node> {
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            return span.refuse(
                format!("the tag `{}` means nothing here", tag.original()),
                "quote text that starts with `!`",
            );
        }
        if depth > DEEPEST_NESTING {
            return Err(too_deep(span));
        }
        let text_length = event.scalar().map_or(0, |(text, _)| text.len());
        self.charge(NODE_SIZE + text_length, span)?;
        let data = match &event {
            Event::Alias { anchor_id, .. } => return self.alias(*anchor_id, span, depth),
            Event::Scalar { value, style, .. } => {
                Data::Scalar(scalar(value, *style, event.tag(), span)?)
            }
            Event::SequenceStart { .. } => Data::List(self.list(depth)?),
            Event::MappingStart { .. } => Data::Map(self.map(depth)?),
            _ => {
                return span.refuse(
                    "this is not valid YAML: a value is missing",
                    "write a value here",
                );
            }
        };
        let node = Node { data, span };
        if let Some(anchor) = event.anchor_id().filter(|&anchor| anchor != NO_ANCHOR) {
            self.charge(node.size(), span)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn charge(&mut self, size: usize, span: Span) -> Checked<()> {
        self.size += size;
        if self.size > LARGEST_EXPANSION {
            return span.refuse(
                "with its aliases expanded, the manifest is over the limit of 16 MiB",
                "use axes for repetition",
            );
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Checked<Node> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return span.refuse(
                "this alias stands inside the value that it names",
                "write the value out in place of the alias",
            );
        };
        if depth - 1 + node.depth() > DEEPEST_NESTING {
            return Err(too_deep(span));
        }
        self.charge(node.size(), span)?;
        Ok(node)
    }

    /// The next node of the list or map at this depth, or `None` at its end.
    fn child(&mut self, depth: usize) -> Checked<Option<Node>> {
        match self.next_event()? {
            (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => Ok(None),
            (event, span) => self.node(event, span, depth + 1).map(Some),
        }
    }

    fn list(&mut self, depth: usize) -> Checked<Vec<Node>> {
        let mut items = Vec::new();
        while let Some(item) = self.child(depth)? {
            items.push(item);
        }
        Ok(items)
    }

    fn map(&mut self, depth: usize) -> Checked<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut inherited = Vec::new();
        let mut keys = HashSet::new();
        while let Some(name) = self.child(depth)? {
            let span = name.span;
            let key = match name.value() {
                Some(Value::String(text)) => text.clone(),
                Some(value) => value.to_string(),
                None => {
                    return span.refuse(
                        format!("a key must be a name, not {name}"),
                        "write a name before the colon",
                    );
                }
            };
            if !keys.insert(key.clone()) {
                let message = format!("the key `{key}` is given twice");
                return span.refuse(message, "remove one of them");
            }
            let value = self
                .child(depth)?
                .expect("the parser gives every key a value");
            if key != MERGE_KEY {
                entries.push(Entry { key, span, value });
                continue;
            }
            for base in value.items() {
                let Data::Map(base_entries) = &base.data else {
                    let message = format!("`<<` merges maps, not {base}");
                    return span.refuse(message, "for example: `<<: *defaults`");
                };
                inherited.extend_from_slice(base_entries);
            }
        }
        for entry in inherited {
            if keys.insert(entry.key.clone()) {
                entries.push(entry);
            }
        }
        Ok(entries)
    }
}

fn too_deep(span: Span) -> Problem {
    let message = format!("this is nested deeper than the limit of {DEEPEST_NESTING} levels");
    span.problem(message, "remove some levels of brackets or indentation")
}

/// Quoted text is text, whatever it looks like.
fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>, span: Span) -> Checked<Value> {
    let tag = tag.and_then(Tag::core_suffix);
    let is_text = match tag {
        Some(tag) => !["null", "bool", "int", "float"].contains(&tag),
        None => !matches!(style, ScalarStyle::Plain { .. }),
    };
    if is_text {
        return Ok(text.into());
    }
    match unquoted(text) {
        Ok(Value::String(_)) if tag.is_some() => span.refuse(
            format!("`{text:.80}` does not fit its tag"),
            "remove the tag",
        ),
        Ok(value) => Ok(value),
        Err(number) => span.refuse(
            format!("{number} is not a usable number"),
            "give a finite number",
        ),
    }
}

/// What a word without quotes means. The error is a number that is not finite.
pub(super) fn unquoted(word: &str) -> Result<Value, f64> {
    if let Some(count) = grouped_digits(word) {
        return Ok(count.into());
    }
    // Anything else is text, and parsed alone it might pass for a list, a map or the end of a document.
    let is_simple = |letter: char| letter.is_ascii_alphanumeric() || "+-.~".contains(letter);
    if !word.chars().all(is_simple) || word.starts_with("---") || word.starts_with("...") {
        return Ok(word.into());
    }
    match serde_yaml::from_str(word) {
        Ok(serde_yaml::Value::Null) => Ok(Value::Null),
        Ok(serde_yaml::Value::Bool(flag)) => Ok(flag.into()),
        Ok(serde_yaml::Value::Number(number)) => plain_number(&number),
        _ => Ok(word.into()),
    }
}

fn plain_number(number: &serde_yaml::Number) -> Result<Value, f64> {
    if let Some(whole) = number.as_u64() {
        return Ok(whole.into());
    }
    if let Some(whole) = number.as_i64() {
        return Ok(whole.into());
    }
    let float = number.as_f64().unwrap_or(f64::NAN);
    if !float.is_finite() {
        Err(float)
    } else if float.fract() == 0.0 && float.abs() < LARGEST_EXACT_FLOAT {
        Ok((float as i64).into())
    } else {
        Ok(float.into())
    }
}

/// A count such as 1_000_000, which YAML 1.2 would read as text.
fn grouped_digits(word: &str) -> Option<u64> {
    let (first, rest) = word.split_once('_')?;
    let is_grouped = !first.is_empty()
        && !first.starts_with('0')
        && rest.split('_').all(|group| group.len() == 3);
    is_grouped.then(|| word.replace('_', "").parse().ok())?
}
