//! Mistakes in a manifest, and where they are.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

const LONGEST_UNDERLINE: usize = 80;

/// A stretch of bytes in one of the sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub source: usize,
    pub start: usize,
    pub end: usize,
}

/// A manifest file, or the value of a `--set`.
pub(super) struct Source {
    pub name: String,
    /// `None` for text that came from no file.
    pub file: Option<PathBuf>,
    /// What its paths are relative to.
    pub folder: PathBuf,
    pub text: String,
}

/// A mistake whose line has not been looked up yet.
#[derive(Debug)]
pub(super) struct Problem {
    pub span: Option<Span>,
    pub message: String,
    pub help: String,
}

pub(super) type Checked<T> = Result<T, Problem>;

impl Span {
    pub fn problem(self, message: impl Into<String>, help: impl Into<String>) -> Problem {
        Problem {
            span: Some(self),
            ..Problem::unplaced(message, help)
        }
    }

    pub fn refuse<T>(self, message: impl Into<String>, help: impl Into<String>) -> Checked<T> {
        Err(self.problem(message, help))
    }

    /// The start of the span's first line. An empty span, such as that of an indented map, stands for the word
    /// that follows it.
    fn underlined(self, text: &str) -> Range<usize> {
        let start = text.floor_char_boundary(self.start);
        let ends_here = |offset: usize, letter: char| {
            if self.end > self.start {
                start + offset >= self.end || letter == '\n' || letter == '\r'
            } else {
                letter.is_whitespace() || ",:]}".contains(letter)
            }
        };
        let mut end = start;
        for (offset, letter) in text[start..].char_indices().take(LONGEST_UNDERLINE) {
            if ends_here(offset, letter) {
                break;
            }
            end += letter.len_utf8();
        }
        start..end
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
    /// A mistake in a call, which has no place in a file.
    pub fn unplaced(message: impl Into<String>, help: impl Into<String>) -> Self {
        Problem::unplaced(message, help).render(&[])
    }
}

impl Problem {
    pub fn unplaced(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            span: None,
            message: message.into(),
            help: help.into(),
        }
    }

    pub fn render(&self, sources: &[Source]) -> Error {
        let snippet = self.span.map(|span| {
            let source = &sources[span.source];
            Snippet::source(&source.text)
                .path(&source.name)
                .annotation(AnnotationKind::Primary.span(span.underlined(&source.text)))
        });
        let help = (!self.help.is_empty()).then(|| Level::HELP.message(&self.help));
        let report = Level::ERROR
            .primary_title(&self.message)
            .elements(snippet)
            .elements(help);
        Error(Renderer::plain().render(&[report]))
    }
}
