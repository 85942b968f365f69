//! `evaluate`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::arguments::{Actions, Evaluate};
use super::exit::{FAILED, INTERRUPTED, SUCCESS, bad_call};
use super::importer_flags::Flag;
use super::run::{GRACE, HOW_TO_GO_ON, run_with_progress};
use super::terminal::{Printout, say};
use super::{signals, text};
use crate::digest::Digest;
use crate::kind::Registration;
use crate::study::{
    Answer, Estimate, MOST_POLICIES, Options, Parameters, Question, RunOptions, Study,
};

const HEADER: &str =
    "# Written by `trustbell evaluate`, which leaves this file alone once it has been edited: ";
const FLAGS_HINT: &str =
    "note: to add `some_key: VALUE` to an importer, give `evaluate` the flag `--some-key VALUE`";
/// An axis label's limit.
const LONGEST_NAME: usize = 64;

pub fn evaluate(
    arguments: &Evaluate,
    options: &Options,
    kinds: &[Registration],
    out: &mut Printout,
) -> Result<u8> {
    if arguments.actions == Actions::Sample {
        let message = "policies are valued at their mode, and `--actions sample` is not supported";
        return Err(bad_call(message, "leave out --actions"));
    }
    let path = manifest_path(arguments)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let manifest = signed(&question(arguments, folder)?.manifest());
    // Checked before it is written, so that a mistake leaves nothing behind.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if let Err(error) = Study::from_text(&manifest, folder, &name, options, kinds) {
        out.notes.push(FLAGS_HINT.into());
        return Err(error);
    }
    fs_err::write(&path, manifest)?;

    let study = Study::open(&path, options, kinds)?;
    let prepared = study.prepare(RunOptions {
        jobs: arguments.jobs,
        interrupt: signals::watch_for_interrupt(GRACE, HOW_TO_GO_ON)?,
        ..RunOptions::default()
    })?;
    let notices = prepared.notices();
    let finished = run_with_progress(study.manifest(), prepared, &notices, out)?;
    if finished.was_interrupted {
        out.notes.push(HOW_TO_GO_ON.into());
        return Ok(INTERRUPTED);
    }
    if finished.ensure_complete().is_err() {
        let is_import = |id| {
            study
                .manifest()
                .stage_of(id)
                .products
                .kind
                .starts_with("load_")
        };
        if finished.failures().any(|(id, _)| is_import(id)) {
            out.notes.push(FLAGS_HINT.into());
        }
        return Ok(FAILED);
    }

    let answer = study.answer("verdict")?;
    out.notes.retain(|note| !note.ends_with(&answer.verdict));
    let report = finished
        .pages()
        .pop()
        .map(|(_, page)| text::path(&page))
        .unwrap_or_default();
    if arguments.json {
        let mut object = serde_json::to_value(&answer)?;
        object["report"] = report.into();
        object["manifest"] = text::path(&path).into();
        writeln!(out.results, "{object:#}")?;
    } else {
        write_answer(&answer, &mut out.results)?;
        writeln!(
            out.results,
            "report: {report}\nmanifest: {}",
            text::path(&path)
        )?;
    }
    Ok(SUCCESS)
}

fn write_answer(answer: &Answer, out: &mut String) -> Result<()> {
    let cells = |estimate: &Estimate| {
        let interval = match estimate.ci_low.zip(estimate.ci_high) {
            Some((low, high)) => format!("{} to {}", text::number(low), text::number(high)),
            None => "unknown".into(),
        };
        [
            estimate.value.map_or(text::NULL.into(), text::number),
            interval,
        ]
    };
    let mut rows = Vec::new();
    for policy in &answer.policies {
        let [mut value, interval] = cells(&policy.estimate);
        if policy.support == "none" {
            value += " (a guess)";
        }
        let chance = format!("{:.2}", policy.p_best);
        rows.push(vec![
            policy.rank.to_string(),
            policy.name.clone(),
            value,
            interval,
            policy.support.clone(),
            chance,
        ]);
    }
    if answer.logged.value.is_some() {
        let [value, interval] = cells(&answer.logged);
        rows.push(vec![
            String::new(),
            "(the logs)".into(),
            value,
            interval,
            String::new(),
            String::new(),
        ]);
    }
    let horizon = match answer.horizon.as_u64() {
        Some(steps) => format!("over {}", text::count(steps as usize, "step")),
        None => "with no time limit".into(),
    };
    writeln!(
        out,
        "Expected return at a discount of {}, {horizon}\n",
        answer.gamma
    )?;
    let header = [
        "rank",
        "policy",
        "value",
        "95% interval",
        "support",
        "p_best",
    ];
    writeln!(out, "{}\n{}\n", text::table(&header, &rows), answer.verdict)?;
    Ok(())
}

/// The text under a line that shows whether it has been edited since.
fn signed(text: &str) -> String {
    format!("{HEADER}{}\n{text}", Digest::of(text.as_bytes()).short())
}

/// Where to write the manifest: not over anything but an unedited one of this command's.
fn manifest_path(arguments: &Evaluate) -> Result<PathBuf> {
    let is_free = |path: &Path| match fs_err::read_to_string(path) {
        Ok(text) => text
            .split_once('\n')
            .is_some_and(|(_, body)| signed(body) == text),
        Err(_) => path.symlink_metadata().is_err(),
    };
    if let Some(path) = &arguments.manifest {
        if !is_free(path) {
            let message = format!(
                "{} has been edited, or was not written by `evaluate`",
                path.display()
            );
            return Err(bad_call(
                message,
                "name another file, or run that one with `trustbell run`",
            ));
        }
        return Ok(path.clone());
    }
    let stem = stem(&arguments.logs);
    let mut path = PathBuf::from(format!("evaluate-{stem}.yaml"));
    for number in 2.. {
        if is_free(&path) {
            break;
        }
        say(&format!(
            "note: {} has been edited, and is left as it is",
            path.display()
        ));
        path = format!("evaluate-{stem}-{number}.yaml").into();
    }
    Ok(path)
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// Each file's stem, or the end of its path where stems are alike.
fn policy_names(paths: &[PathBuf]) -> Result<Vec<String>> {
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
            return Err(bad_call(
                format!("two policies would be called `{name}`"),
                "give each once, or rename one",
            ));
        }
        names.push(name.to_owned());
    }
    Ok(names)
}

fn question(arguments: &Evaluate, folder: &Path) -> Result<Question> {
    if arguments.policies.len() > MOST_POLICIES {
        let message = format!(
            "{} policies are more than the limit of {MOST_POLICIES}",
            arguments.policies.len()
        );
        return Err(bad_call(
            message,
            "for more, edit the manifest of a few, and leave out its report",
        ));
    }
    let names = policy_names(&arguments.policies)?;
    let mut logs = Parameters::from_iter([("path".into(), seen_from(folder, &arguments.logs)?)]);
    for Flag { parameter, text } in &arguments.importers.for_logs {
        logs.insert(parameter.clone(), flag_value(parameter, text, folder)?);
    }
    let mut policies = Vec::new();
    for (name, path) in names.iter().zip(&arguments.policies) {
        let mut parameters = Parameters::from_iter([("path".into(), seen_from(folder, path)?)]);
        for Flag { parameter, text } in &arguments.importers.for_policies {
            let addressed = names
                .iter()
                .find_map(|it| Some((it, text.strip_prefix(it)?.strip_prefix('=')?)));
            match addressed {
                Some((whom, text)) if whom == name => {
                    parameters.insert(parameter.clone(), flag_value(parameter, text, folder)?);
                }
                None if !parameters.contains_key(parameter) => {
                    parameters.insert(parameter.clone(), flag_value(parameter, text, folder)?);
                }
                _ => {}
            }
        }
        policies.push((name.clone(), parameters));
    }
    let horizon = arguments
        .horizon
        .as_ref()
        .map(|text| flag_value("horizon", text, folder));
    Ok(Question {
        logs,
        policies,
        gamma: arguments.gamma,
        horizon: horizon.transpose()?,
        effort: arguments.effort.clone(),
    })
}

/// A flag's value is YAML, unless it names a file.
fn flag_value(parameter: &str, text: &str, folder: &Path) -> Result<Value> {
    if parameter == "vecnormalize" {
        return seen_from(folder, Path::new(text));
    }
    serde_yaml::from_str(text).map_err(|error| {
        let flag = parameter.replace('_', "-");
        bad_call(
            format!("cannot read `{text}` after --{flag}: {error}"),
            "write it as in a manifest",
        )
    })
}

/// A path from the command line, as a manifest in `folder` must write it.
fn seen_from(folder: &Path, path: &Path) -> Result<Value> {
    let path = if !folder.as_os_str().is_empty() {
        std::path::absolute(path)?
    } else if path.starts_with("~") {
        Path::new(".").join(path)
    } else {
        path.to_owned()
    };
    let text = path.to_str().ok_or_else(|| {
        bad_call(
            format!("the name {} is not UTF-8", path.display()),
            "rename it",
        )
    })?;
    Ok(text.into())
}
