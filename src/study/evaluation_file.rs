//! The file that holds an evaluation's manifest. One that has been edited is never written over.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::evaluation::{MOST_POLICIES, Question};
use super::loaded::{Options, Study};
use crate::digest::Digest;
use crate::kind::Registration;
use crate::manifest::Error;

const HEADER: &str =
    "# Written by `trustbell evaluate`, which leaves this file alone once it has been edited: ";
/// An axis label's limit.
pub const LONGEST_NAME: usize = 64;

/// A place where a manifest may be written: it holds nothing, or an unedited one.
pub struct EvaluationFile {
    pub path: PathBuf,
    /// What the user should know of how the place was chosen.
    pub notes: Vec<String>,
}

impl EvaluationFile {
    /// The `chosen` file, or else the first free one in the working folder that is named after the logs.
    pub fn choose(chosen: Option<&Path>, logs: &Path) -> Result<Self, Error> {
        let mut notes = Vec::new();
        if let Some(path) = chosen {
            if !is_free(path) {
                let message = format!(
                    "{} has been edited, or was not written by `evaluate`",
                    path.display()
                );
                let help = "name another file, or run that one with `trustbell run`";
                return Err(Error::unplaced(message, help));
            }
            let path = path.to_owned();
            return Ok(Self { path, notes });
        }
        let stem = stem(logs);
        let mut path = PathBuf::from(format!("evaluate-{stem}.yaml"));
        for number in 2.. {
            if is_free(&path) {
                break;
            }
            notes.push(format!(
                "{} has been edited, and is left as it is",
                path.display()
            ));
            path = format!("evaluate-{stem}-{number}.yaml").into();
        }
        Ok(Self { path, notes })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// A path that starts from the working folder, as the manifest must write it.
    pub fn spell(&self, path: &Path) -> Result<Value> {
        let path = if !self.folder().as_os_str().is_empty() {
            std::path::absolute(path)?
        } else if path.starts_with("~") {
            Path::new(".").join(path)
        } else {
            path.to_owned()
        };
        let text = path.to_str().ok_or_else(|| {
            let message = format!("the name {} is not UTF-8", path.display());
            Error::unplaced(message, "rename it")
        })?;
        Ok(text.into())
    }

    /// Checks the question's manifest before it writes it, so that a mistake leaves nothing behind.
    pub fn write<'k>(
        &self,
        question: &Question,
        options: &Options,
        kinds: &'k [Registration],
    ) -> Result<Study<'k>> {
        let manifest = signed(&question.manifest());
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let study = Study::from_text(&manifest, self.folder(), &name, options, kinds)?;
        fs_err::write(&self.path, manifest)?;
        // It is not read back, since another evaluation of the same logs may be writing there.
        Ok(study)
    }
}

/// The text under a line that shows whether it has been edited since.
fn signed(text: &str) -> String {
    format!("{HEADER}{}\n{text}", Digest::of(text.as_bytes()).short())
}

fn is_free(path: &Path) -> bool {
    match fs_err::read_to_string(path) {
        Ok(text) => text
            .split_once('\n')
            .is_some_and(|(_, body)| signed(body) == text),
        Err(_) => path.symlink_metadata().is_err(),
    }
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// Refuses more policies than one report can show.
pub fn check_policy_count(count: usize) -> Result<(), Error> {
    if count > MOST_POLICIES {
        let message = format!("{count} policies are more than the limit of {MOST_POLICIES}");
        let help = "for more, edit the manifest of a few, and leave out its report";
        return Err(Error::unplaced(message, help));
    }
    Ok(())
}

/// Each file's stem, or the end of its path where stems are alike.
pub fn policy_names(paths: &[PathBuf]) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for path in paths {
        let is_unique = paths
            .iter()
            .filter(|other| stem(other) == stem(path))
            .count()
            == 1;
        let whole = if is_unique {
            stem(path)
        } else {
            path.to_string_lossy().into()
        };
        let name = &whole[whole.ceil_char_boundary(whole.len().saturating_sub(LONGEST_NAME))..];
        if names.iter().any(|known| known == name) {
            let message = format!("two policies would be called `{name}`");
            return Err(Error::unplaced(message, "give each once, or rename one"));
        }
        names.push(name.to_owned());
    }
    Ok(names)
}
