//! The files that a parameter names.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::error::{Checked, Source, closest};
use super::yaml::{DEEPEST_NESTING, Data, Node};

const MOST_FILES: usize = 200_000;

/// Adds the files to `into`: a lone one under the parameter's name, and others as `parameter/relative/path`.
/// Returns the parameter as its kind gets it: the whole path, or for a list the paths as written.
pub(super) fn source_files(
    parameter: &str,
    value: &Node,
    sources: &[Source],
    into: &mut Vec<(String, PathBuf)>,
) -> Checked<Value> {
    let Data::List(items) = &value.data else {
        let path = existing(value, sources)?;
        add(parameter.to_owned(), path.clone(), value, into)?;
        return Ok(path.to_string_lossy().into());
    };
    let names = items.iter().map(|item| {
        let parts = Path::new(item.text().unwrap_or_default())
            .components()
            .filter(|part| *part != Component::CurDir);
        let name: PathBuf = parts.collect();
        // Its place among the copies must lie inside their folder.
        let is_inside = !name.starts_with("~")
            && name
                .components()
                .all(|part| matches!(part, Component::Normal(_)));
        let name = name
            .file_name()
            .map(|last| if is_inside { name.as_os_str() } else { last });
        let Some(name) = name.and_then(|name| name.to_str()) else {
            return item.span.refuse(
                format!("`{parameter}` cannot take {item}"),
                "name a file or a folder",
            );
        };
        add(
            format!("{parameter}/{name}"),
            existing(item, sources)?,
            item,
            into,
        )?;
        Ok(Value::from(name))
    });
    let names = names.collect::<Checked<Value>>()?;
    into.sort();
    into.dedup();
    if let Some(pair) = into.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let message = format!(
            "{} and {} would have the same name",
            pair[0].1.display(),
            pair[1].1.display()
        );
        return value.span.refuse(
            message,
            "a file outside the manifest's folder goes by its last part alone",
        );
    }
    Ok(names)
}

/// A job works on copies. So where a list names one of `files` by its full path, the copy's path takes its place.
pub(super) fn name_copies(parameters: &mut Value, files: &[(String, PathBuf)]) {
    let lists = parameters
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter_map(|(_, value)| value.as_array_mut());
    for item in lists.flatten() {
        let full = item
            .as_str()
            .filter(|text| text.starts_with('/'))
            .and_then(|text| Path::new(text).canonicalize().ok());
        let listed = full.and_then(|full| {
            files
                .iter()
                .find(|(_, path)| path.canonicalize().is_ok_and(|it| it == full))
        });
        if let Some((_, copy)) = listed.and_then(|(name, _)| name.split_once('/')) {
            *item = format!("./{copy}").into();
        }
    }
}

fn existing(node: &Node, sources: &[Source]) -> Checked<PathBuf> {
    let text = node.text().unwrap_or_default();
    let at_home = text
        .strip_prefix("~/")
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = at_home.unwrap_or_else(|| sources[node.span.source].folder.join(text));
    if path.is_file() || path.is_dir() && !text.is_empty() {
        return Ok(path);
    }
    let siblings = path
        .parent()
        .and_then(|folder| folder.join(".").read_dir().ok())
        .into_iter()
        .flatten()
        .flatten();
    let names: Vec<_> = siblings
        .filter_map(|entry| entry.file_name().into_string().ok())
        .take(1000)
        .collect();
    let help = match closest(
        &path.file_name().unwrap_or_default().to_string_lossy(),
        &names,
    ) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "a path is relative to the file that names it".into(),
    };
    node.span
        .refuse(format!("there is no file {}", path.display()), help)
}

fn add(name: String, path: PathBuf, node: &Node, into: &mut Vec<(String, PathBuf)>) -> Checked<()> {
    if into.len() == MOST_FILES || name.matches('/').count() > DEEPEST_NESTING {
        let message = format!(
            "this holds more than the limit of {MOST_FILES} files or {DEEPEST_NESTING} levels"
        );
        return node.span.refuse(message, "name a smaller folder");
    }
    if !path.is_dir() {
        into.extend(path.is_file().then_some((name, path)));
        return Ok(());
    }
    let entries =
        fs_err::read_dir(&path).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
    let mut entries = entries.map_err(|error| node.span.problem(error.to_string(), ""))?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries {
        let own = entry.file_name().to_string_lossy().into_owned();
        // Editors and interpreters change these by themselves.
        if !own.starts_with('.') && own != "__pycache__" {
            add(format!("{name}/{own}"), entry.path(), node, into)?;
        }
    }
    Ok(())
}
