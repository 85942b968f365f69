//! Mistakes in a manifest, and where they are.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::yaml;
pub(super) use crate::spelling::{closest, suggest};

/// The place of a YAML node: its source, and its number there in reading order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub source: usize,
    pub node: usize,
}

/// A manifest file, or the value of a `--set`.
pub(super) struct Source {
    pub name: String,
    /// What its paths are relative to.
    pub folder: PathBuf,
    pub text: String,
}

/// A mistake whose line has not been looked up yet.
#[derive(Debug)]
pub(super) struct Problem {
    pub at: At,
    pub message: String,
    pub help: String,
}

#[derive(Debug)]
pub(super) enum At {
    Node(Span),
    Byte { source: usize, offset: usize },
    Nowhere,
}

pub(super) type Checked<T> = Result<T, Problem>;

impl Span {
    pub fn problem(self, message: impl Into<String>, help: impl Into<String>) -> Problem {
        Problem {
            at: At::Node(self),
            message: message.into(),
            help: help.into(),
        }
    }

    pub fn refuse<T>(self, message: impl Into<String>, help: impl Into<String>) -> Checked<T> {
        Err(self.problem(message, help))
    }
}

/// A refused manifest or call. It prints with the offending line.
#[derive(Debug)]
pub struct Error(String);

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Error {
    /// A mistake on the command line.
    pub fn unplaced(message: impl Into<String>, help: impl Into<String>) -> Self {
        Problem {
            at: At::Nowhere,
            message: message.into(),
            help: help.into(),
        }
        .render(&[])
    }
}

impl Problem {
    pub fn render(&self, sources: &[Source]) -> Error {
        let place = match self.at {
            At::Node(span) => Some((
                &sources[span.source],
                yaml::offset_of(&sources[span.source].text, span.node),
            )),
            At::Byte { source, offset } => Some((&sources[source], offset)),
            At::Nowhere => None,
        };
        let snippet = place.map(|(source, offset)| {
            Snippet::source(&source.text)
                .path(&source.name)
                .annotation(AnnotationKind::Primary.span(token(&source.text, offset)))
        });
        let help = (!self.help.is_empty()).then(|| Level::HELP.message(&self.help));
        Error(
            Renderer::plain().render(&[Level::ERROR
                .primary_title(&self.message)
                .elements(snippet)
                .elements(help)]),
        )
    }
}

/// The word that starts at `offset`, to underline.
fn token(text: &str, offset: usize) -> Range<usize> {
    let start = text.floor_char_boundary(offset);
    let rest = text[start..].char_indices().skip(1);
    let length = rest
        .take(80)
        .find(|(_, it)| it.is_whitespace() || ",:]}".contains(*it))
        .map(|(index, _)| index);
    start..text.ceil_char_boundary(start + length.unwrap_or(80))
}
