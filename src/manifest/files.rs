//! The files that a parameter names.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::error::{Checked, Source, Span};
use super::node::{DEEPEST_NESTING, Data, Node};
use crate::spelling::closest;

const MOST_FILES: usize = 200_000;

/// Files by name: a lone one under its parameter's name, and others as `parameter/relative/path`.
pub(super) type NamedFiles = Vec<(String, PathBuf)>;

/// What paths are relative to.
#[derive(Clone, Copy)]
pub(super) struct Folders<'a> {
    pub sources: &'a [Source],
    pub home: Option<&'a Path>,
}

/// Adds a parameter's files to `files`. Returns the parameter as its kind gets it: the whole path, or for a list
/// the paths as written.
pub(super) fn source_files(
    parameter: &str,
    value: &Node,
    folders: Folders,
    files: &mut NamedFiles,
) -> Checked<Value> {
    let Data::List(items) = &value.data else {
        let path = existing(value, folders)?;
        add(parameter.to_owned(), path.clone(), value.span, files)?;
        return Ok(path.to_string_lossy().into());
    };
    let mut names = Vec::new();
    for item in items {
        let Some(name) = item.text().and_then(name_of_copy) else {
            let message = format!("`{parameter}` cannot take {item}");
            return item.span.refuse(message, "name a file or a folder");
        };
        let path = existing(item, folders)?;
        add(format!("{parameter}/{name}"), path, item.span, files)?;
        names.push(name);
    }
    files.sort();
    files.dedup();
    for [(name, path), (next_name, next_path)] in files.array_windows() {
        if name == next_name {
            return value.span.refuse(
                format!(
                    "{} and {} would have the same name",
                    path.display(),
                    next_path.display()
                ),
                "rename one, or move it into the manifest's folder: a file from elsewhere is copied without its folders",
            );
        }
    }
    Ok(names.into())
}

/// A listed file's place among the copies, which must lie inside their folder.
fn name_of_copy(written: &str) -> Option<String> {
    let parts = Path::new(written).components();
    let path: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
    let last_part = path.file_name()?;
    let is_inside = !path.starts_with("~")
        && path
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
    let name = if is_inside {
        path.as_os_str()
    } else {
        last_part
    };
    name.to_str().map(str::to_owned)
}

/// A job works on copies. So where a list names one of `files` by its full path, the copy's path takes its place.
pub(super) fn name_copies(parameters: &mut Value, files: &NamedFiles) {
    let values = parameters
        .as_object_mut()
        .into_iter()
        .flat_map(|map| map.values_mut());
    for item in values.filter_map(Value::as_array_mut).flatten() {
        if let Some(copy) = item.as_str().and_then(|text| copy_of(text, files)) {
            *item = format!("./{copy}").into();
        }
    }
}

fn copy_of<'a>(text: &str, files: &'a NamedFiles) -> Option<&'a str> {
    if !text.starts_with('/') {
        return None;
    }
    let wanted = Path::new(text).canonicalize().ok()?;
    let is_wanted = |path: &Path| path.canonicalize().is_ok_and(|real| real == wanted);
    let (name, _) = files.iter().find(|(_, path)| is_wanted(path))?;
    let (_parameter, copy) = name.split_once('/')?;
    Some(copy)
}

fn existing(node: &Node, folders: Folders) -> Checked<PathBuf> {
    let text = node.text().unwrap_or_default();
    let path = match (text.strip_prefix("~/"), folders.home) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folders.sources[node.span.source].folder.join(text),
    };
    if path.is_file() || path.is_dir() && !text.is_empty() {
        return Ok(path);
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let help = match closest(&name, &siblings(&path)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "write the path as seen from the folder of the manifest that names it".into(),
    };
    node.span
        .refuse(format!("there is no file {}", path.display()), help)
}

/// Some of the names in a path's folder.
fn siblings(path: &Path) -> Vec<String> {
    let Some(Ok(entries)) = path.parent().map(|folder| folder.join(".").read_dir()) else {
        return Vec::new();
    };
    let names = entries
        .flatten()
        .map(|entry| entry.file_name().into_string());
    names.flatten().take(1000).collect()
}

/// Adds a file, or all that a folder holds.
fn add(name: String, path: PathBuf, span: Span, files: &mut NamedFiles) -> Checked<()> {
    if files.len() == MOST_FILES || name.matches('/').count() > DEEPEST_NESTING {
        let message = format!(
            "this holds more than the limit of {MOST_FILES} files or {DEEPEST_NESTING} levels"
        );
        return span.refuse(message, "name a smaller folder");
    }
    if !path.is_dir() {
        if path.is_file() {
            files.push((name, path));
        }
        return Ok(());
    }
    let entries = fs_err::read_dir(&path).and_then(Iterator::collect);
    let mut entries: Vec<_> = entries.map_err(|error| span.problem(error.to_string(), ""))?;
    entries.sort_by_key(fs_err::DirEntry::file_name);
    for entry in entries {
        let own = entry.file_name().to_string_lossy().into_owned();
        // Editors and interpreters change these by themselves.
        if !own.starts_with('.') && own != "__pycache__" {
            add(format!("{name}/{own}"), entry.path(), span, files)?;
        }
    }
    Ok(())
}
