//! Reads a manifest's files into named definitions.

use std::path::{Path, PathBuf};

use super::error::{Checked, Problem, Source, Span};
use super::node::{Entry, Node, refuse_unknown_keys};
use super::yaml;
use crate::spelling::suggest;

const MOST_FILES: usize = 32;
const MOST_DEFINITIONS: usize = 1000;
const LONGEST_NAME: usize = 48;
const SECTIONS: [&str; 6] = ["include", "axes", "vars", "exclude", "stages", "targets"];
/// The manifest that was named is the first source.
const MAIN: usize = 0;

/// Where a manifest comes from.
#[derive(Clone, Copy)]
pub enum Document<'a> {
    File(&'a Path),
    /// Text that counts as the content of a file at `path`, which need not exist.
    Text {
        text: &'a str,
        path: &'a Path,
    },
}

impl<'a> Document<'a> {
    pub fn path(self) -> &'a Path {
        match self {
            Self::File(path) | Self::Text { path, .. } => path,
        }
    }

    fn read(self) -> std::io::Result<Source> {
        let folder_of = |path: &Path| path.parent().unwrap_or(Path::new("")).to_owned();
        let name = self.path().display().to_string();
        match self {
            Self::File(path) => {
                let text = yaml::read_text(path)?;
                let real = path.canonicalize()?;
                // A manifest that is a link names files beside its real self.
                let folder = folder_of(if path.is_symlink() { &real } else { path });
                Ok(Source {
                    name,
                    file: Some(real),
                    folder,
                    text,
                })
            }
            Self::Text { text, path } => Ok(Source {
                name,
                file: None,
                folder: folder_of(path),
                text: yaml::decode(text.as_bytes())?,
            }),
        }
    }
}

#[derive(Default)]
pub(super) struct Definitions {
    pub axes: Vec<Definition>,
    pub vars: Vec<Definition>,
    pub stages: Vec<Definition>,
    pub exclusions: Vec<Node>,
    /// Included stages that the main file asks for.
    pub targets: Vec<Node>,
}

pub(super) struct Definition {
    pub name: String,
    pub span: Span,
    pub value: Node,
    /// What an including file or `--set` replaced.
    pub replaced: Option<Node>,
    /// Whether `--set` gave the value.
    pub is_set: bool,
}

impl Span {
    pub(super) fn is_included(self) -> bool {
        self.source != MAIN
    }
}

impl Definitions {
    /// Adds each file that it reads to `sources`.
    pub fn load(document: Document, sources: &mut Vec<Source>) -> Checked<Self> {
        let mut definitions = Self::default();
        let root = definitions.read(document, None, &mut Vec::new(), sources)?;
        definitions.targets = root.get("targets").map_or(&[][..], Node::items).to_vec();
        definitions.check_targets(root.span)?;
        for var in &definitions.vars {
            if definitions.axes.iter().any(|axis| axis.name == var.name) {
                let message = format!("`{}` is both an axis and a var", var.name);
                return var.span.refuse(message, "rename one of them");
            }
        }
        Ok(definitions)
    }

    /// Whether all of a stage is wanted, and not only what other stages need of it.
    pub fn is_target(&self, stage: &Definition) -> bool {
        let names_it = |target: &Node| target.text() == Some(&stage.name);
        !stage.span.is_included() || self.targets.iter().any(names_it)
    }

    fn check_targets(&self, root: Span) -> Checked<()> {
        let names: Vec<_> = self.stages.iter().map(|it| it.name.as_str()).collect();
        for target in &self.targets {
            let name = target.text().unwrap_or_default();
            if !names.contains(&name) {
                let message = format!("`targets` takes names of stages, not {target}");
                return target.span.refuse(message, suggest(name, &names));
            }
        }
        if !self.stages.iter().any(|stage| self.is_target(stage)) {
            return root.refuse(
                "the manifest has no stages",
                "add some under `stages:`, or name included ones in `targets:`",
            );
        }
        Ok(())
    }

    /// Adds the definitions of the files that a document includes, and then its own. Returns its root.
    fn read(
        &mut self,
        document: Document,
        included_at: Option<Span>,
        includers: &mut Vec<Option<PathBuf>>,
        sources: &mut Vec<Source>,
    ) -> Checked<Node> {
        let refusal = |message: String| Problem {
            span: included_at,
            ..Problem::unplaced(message, "")
        };
        let path = document.path().display();
        let source = document
            .read()
            .map_err(|error| refusal(format!("cannot read {path}: {error}")))?;
        if includers.contains(&source.file) {
            return Err(refusal(format!("{path} includes itself")));
        }
        if sources.len() == MOST_FILES {
            let message = format!("this is more than the limit of {MOST_FILES} included files");
            return Err(refusal(message));
        }
        let index = sources.len();
        sources.push(source);
        let root = yaml::parse(&sources[index].text, index)?;
        let example = "`stages: {policy: {load_policy: {path: policy.safetensors}}}`";
        let sections = root.entries("a manifest", example)?;
        refuse_unknown_keys(sections, &SECTIONS, "a manifest")?;

        includers.push(sources[index].file.clone());
        for item in root.get("include").map_or(&[][..], Node::items) {
            let Some(name) = item.text() else {
                let message = format!("`include` takes paths, not {item}");
                return item
                    .span
                    .refuse(message, "for example: `include: base.yaml`");
            };
            let included = sources[index].folder.join(name);
            self.read(
                Document::File(&included),
                Some(item.span),
                includers,
                sources,
            )?;
        }
        includers.pop();

        for section in sections {
            self.add(section)?;
        }
        Ok(root)
    }

    fn add(&mut self, Entry { key, value, .. }: &Entry) -> Checked<()> {
        match key.as_str() {
            "axes" => {
                let entries = value.entries("`axes`", "`axes: {seed: [0, 1]}`")?;
                define(entries, &mut self.axes, &mut self.vars)
            }
            "vars" => {
                let entries = value.entries("`vars`", "`vars: {steps: 1e5}`")?;
                define(entries, &mut self.vars, &mut self.axes)
            }
            "stages" => {
                let example = "`stages: {data: {collect: {policy: policy}}}`";
                let entries = value.entries("`stages`", example)?;
                define(entries, &mut self.stages, &mut Vec::new())
            }
            "exclude" => {
                self.exclusions.extend_from_slice(value.items());
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// Adds a file's definitions. They replace those of the files that it includes, in `list` and among its `rivals`:
/// an axis can replace a var, and a var an axis.
fn define(
    entries: &[Entry],
    list: &mut Vec<Definition>,
    rivals: &mut Vec<Definition>,
) -> Checked<()> {
    for Entry { key, span, value } in entries {
        check_name(key, *span)?;
        rivals.retain(|rival| rival.name != *key || rival.span.source == span.source);
        match list.iter_mut().find(|old| old.name == *key) {
            Some(old) => {
                old.span = *span;
                old.replaced = Some(std::mem::replace(&mut old.value, value.clone()));
            }
            None => list.push(Definition {
                name: key.clone(),
                span: *span,
                value: value.clone(),
                replaced: None,
                is_set: false,
            }),
        }
        if list.len() > MOST_DEFINITIONS {
            let message = format!(
                "this is more than the limit of {MOST_DEFINITIONS} definitions of one sort"
            );
            return span.refuse(message, "use axes for repetition, or split the study");
        }
    }
    Ok(())
}

pub(super) fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-".contains(letter)
}

/// Names become folders, columns and `$references`.
pub(super) fn check_name(name: &str, span: Span) -> Checked<()> {
    if name.len() <= LONGEST_NAME
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(is_in_name)
    {
        return Ok(());
    }
    span.refuse(
        format!("`{name:.80}` cannot be a name"),
        format!("use up to {LONGEST_NAME} letters, digits, `_` and `-`, starting with a letter"),
    )
}
