//! Reads a manifest's files and the `--set` overrides into named definitions.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::error::{At, Checked, Problem, Source, Span, closest, suggest};
use super::yaml::{self, Data, Entry, LARGEST_FILE, Node, refuse_unknown_keys};

const MOST_FILES: usize = 32;
const MOST_DEFINITIONS: usize = 1000;
/// The manifest that was named is the first source.
const MAIN: usize = 0;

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
    pub fn load(
        path: &Path,
        sets: &[(String, String)],
        sources: &mut Vec<Source>,
    ) -> Checked<Self> {
        let mut definitions = Self::default();
        definitions.read(path, None, &mut Vec::new(), sources)?;
        for (name, value) in sets {
            definitions.set(name, value, sources)?;
        }
        if let Some(var) = definitions
            .vars
            .iter()
            .find(|var| definitions.axes.iter().any(|axis| axis.name == var.name))
        {
            return var.span.refuse(
                format!("`{}` is both an axis and a var", var.name),
                "rename one of them",
            );
        }
        definitions.refuse_idle_overrides(sources)?;
        let stages = || definitions.stages.iter().map(|stage| stage.name.as_str());
        if let Some(target) = definitions
            .targets
            .iter()
            .find(|target| stages().all(|name| Some(name) != target.text()))
        {
            let help = suggest(target.text().unwrap_or_default(), stages());
            return target.span.refuse(
                format!("`targets` takes names of stages, not {target}"),
                help,
            );
        }
        Ok(definitions)
    }

    /// Whether all of a stage is wanted, and not only what other stages need of it.
    pub fn is_target(&self, stage: &Definition) -> bool {
        !stage.span.is_included()
            || self
                .targets
                .iter()
                .any(|target| target.text() == Some(&stage.name))
    }

    /// A var that nothing refers to may hold anchors. But one that was meant to override something would leave
    /// the old value in force.
    fn refuse_idle_overrides(&self, sources: &[Source]) -> Checked<()> {
        let included: Vec<_> = self
            .vars
            .iter()
            .filter(|var| var.span.is_included())
            .map(|var| &var.name)
            .collect();
        for var in self
            .vars
            .iter()
            .filter(|var| var.is_set || !var.span.is_included())
        {
            let guess = closest(&var.name, &included).filter(|_| var.replaced.is_none());
            let is_this = |after: &str| {
                after
                    .trim_start_matches('{')
                    .split(|it| !is_in_name(it))
                    .next()
                    == Some(&var.name)
            };
            if (var.is_set || guess.is_some())
                && !sources
                    .iter()
                    .any(|source| source.text.split('$').skip(1).any(is_this))
            {
                let help = guess
                    .map(|name| format!("did you mean `{name}`?"))
                    .unwrap_or_default();
                return var.span.refuse(
                    format!(
                        "nothing uses the var `{}`, so its value changes nothing",
                        var.name
                    ),
                    help,
                );
            }
        }
        Ok(())
    }

    fn read(
        &mut self,
        path: &Path,
        named_at: Option<Span>,
        includers: &mut Vec<PathBuf>,
        sources: &mut Vec<Source>,
    ) -> Checked<()> {
        let refusal = |message: String| Problem {
            at: named_at.map_or(At::Nowhere, At::Node),
            message,
            help: String::new(),
        };
        let (identity, text) = read_text(path)
            .map_err(|error| refusal(format!("cannot read {}: {error}", path.display())))?;
        if includers.contains(&identity) {
            return Err(refusal(format!("{} includes itself", path.display())));
        }
        if sources.len() == MOST_FILES {
            return Err(refusal(format!(
                "this is more than the limit of {MOST_FILES} included files"
            )));
        }
        // A manifest that is a link names files beside its real self.
        let place = if path.is_symlink() { &identity } else { path };
        let folder = place.parent().unwrap_or(Path::new("")).to_owned();
        sources.push(Source {
            name: path.display().to_string(),
            folder: folder.clone(),
            text,
        });
        let root = yaml::parse(&sources[sources.len() - 1].text, sources.len() - 1)?;
        let entries = root.entries(
            "a manifest",
            "`stages: {policy: {load_policy: {path: policy.safetensors}}}`",
        )?;
        refuse_unknown_keys(
            entries,
            &["include", "axes", "vars", "exclude", "stages", "targets"],
            "a manifest",
        )?;

        includers.push(identity);
        for item in root.get("include").map_or(&[][..], Node::items) {
            let Some(name) = item.text() else {
                return item.span.refuse(
                    format!("`include` takes paths, not {item}"),
                    "for example: `include: base.yaml`",
                );
            };
            self.read(&folder.join(name), Some(item.span), includers, sources)?;
        }
        includers.pop();

        for Entry { key, value, .. } in entries {
            match key.as_str() {
                "axes" => define(
                    value.entries("`axes`", "`axes: {seed: [0, 1]}`")?,
                    &mut self.axes,
                    Some(&mut self.vars),
                )?,
                "vars" => define(
                    value.entries("`vars`", "`vars: {steps: 1e5}`")?,
                    &mut self.vars,
                    Some(&mut self.axes),
                )?,
                "stages" => define(
                    value.entries("`stages`", "`stages: {data: {collect: {policy: policy}}}`")?,
                    &mut self.stages,
                    None,
                )?,
                "exclude" => self.exclusions.extend(value.items().iter().cloned()),
                "targets" if named_at.is_none() => {
                    self.targets.extend(value.items().iter().cloned())
                }
                _ => {}
            }
        }
        if named_at.is_none()
            && self.targets.is_empty()
            && self.stages.iter().all(|stage| stage.span.is_included())
        {
            return root.span.refuse(
                "the manifest has no stages",
                "add some under `stages:`, or name included ones in `targets:`",
            );
        }
        Ok(())
    }

    fn set(&mut self, name: &str, text: &str, sources: &mut Vec<Source>) -> Checked<()> {
        let axis = self.axes.iter().position(|axis| axis.name == name);
        let known = self
            .axes
            .iter()
            .chain(&self.vars)
            .map(|definition| &definition.name);
        let help = suggest(name, known);
        let Some(definition) = self
            .axes
            .iter_mut()
            .chain(&mut self.vars)
            .find(|definition| definition.name == name)
        else {
            return Err(Problem {
                at: At::Nowhere,
                message: format!("--set {name}: there is no such axis or var"),
                help,
            });
        };
        if std::mem::replace(&mut definition.is_set, true) {
            let (message, help) = (
                format!("--set {name} is given twice"),
                format!("give several values as {name}=a,b"),
            );
            return Err(Problem {
                at: At::Nowhere,
                message,
                help,
            });
        }
        let bare_list = axis.is_some() && !text.starts_with(['[', '{']);
        let text = if bare_list {
            format!("[{text}]")
        } else {
            text.to_owned()
        };
        sources.push(Source {
            name: format!("--set {name}"),
            folder: PathBuf::new(),
            text,
        });
        let value = yaml::parse(&sources[sources.len() - 1].text, sources.len() - 1)?;
        definition.replaced = Some(std::mem::replace(&mut definition.value, value));
        Ok(())
    }
}

/// Adds a file's definitions. They replace those of the files that it includes, an axis a var too.
fn define(
    entries: &[Entry],
    list: &mut Vec<Definition>,
    mut rivals: Option<&mut Vec<Definition>>,
) -> Checked<()> {
    for Entry { key, span, value } in entries {
        check_name(key, *span)?;
        let mut new = Definition {
            name: key.clone(),
            span: *span,
            value: value.clone(),
            replaced: None,
            is_set: false,
        };
        if let Some(rivals) = &mut rivals {
            rivals.retain(|rival| rival.name != *key || rival.span.source == span.source);
        }
        match list.iter_mut().find(|old| old.name == *key) {
            Some(old) => {
                new.replaced = Some(std::mem::replace(
                    &mut old.value,
                    Node {
                        data: Data::List(Vec::new()),
                        span: *span,
                    },
                ));
                *old = new;
            }
            None => list.push(new),
        }
        if list.len() > MOST_DEFINITIONS {
            return span.refuse(
                format!(
                    "this is more than the limit of {MOST_DEFINITIONS} definitions of one sort"
                ),
                "",
            );
        }
    }
    Ok(())
}

pub(super) fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-".contains(letter)
}

/// Names become folders, columns and `$references`.
pub(super) fn check_name(name: &str, span: Span) -> Checked<()> {
    if name.len() <= 48
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(is_in_name)
    {
        return Ok(());
    }
    span.refuse(
        format!("`{name:.80}` cannot be a name"),
        "use up to 48 letters, digits, `_` and `-`, starting with a letter",
    )
}

pub(super) fn read_text(path: &Path) -> std::io::Result<(PathBuf, String)> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(LARGEST_FILE as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > LARGEST_FILE {
        return Err(std::io::Error::other(
            "it is larger than the limit of 1 MiB",
        ));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| std::io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    Ok((
        path.canonicalize()?,
        text.trim_start_matches('\u{feff}').to_owned(),
    ))
}
