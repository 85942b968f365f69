//! `evaluate`.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::arguments::Evaluate;
use super::exit::{FAILED, INTERRUPTED, SUCCESS, bad_call};
use super::importer_flags::Flag;
use super::run::{GRACE, HOW_TO_GO_ON, run_with_progress};
use super::terminal::{Printout, say};
use super::{signals, text};
use crate::kind::Registration;
use crate::study::{
    Answer, Estimate, EvaluationFile, LONGEST_NAME, Options, Parameters, Question, RunOptions,
    check_policy_count, policy_names,
};

const FLAGS_HINT: &str =
    "note: to add `some_key: VALUE` to an importer, give `evaluate` the flag `--some-key VALUE`";

pub fn evaluate(
    arguments: &Evaluate,
    options: &Options,
    kinds: &[Registration],
    out: &mut Printout,
) -> Result<u8> {
    let file = EvaluationFile::choose(arguments.manifest.as_deref(), &arguments.logs)?;
    for note in &file.notes {
        say(&format!("note: {note}"));
    }
    let study = file
        .write(&question(arguments, &file)?, options, kinds)
        .inspect_err(|_| out.notes.push(FLAGS_HINT.into()))?;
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
        if finished.has_failed_import() {
            out.notes.push(FLAGS_HINT.into());
        }
        return Ok(FAILED);
    }

    let answer = study.answer("verdict")?;
    // The answer comes last, where the eye is.
    for note in out.notes.drain(..) {
        if !note.ends_with(&answer.verdict) {
            say(&note);
        }
    }
    let report = finished
        .pages()
        .pop()
        .map(|(_, page)| text::path(&page))
        .unwrap_or_default();
    if arguments.json {
        let mut object = serde_json::to_value(&answer)?;
        object["report"] = report.into();
        object["manifest"] = text::path(&file.path).into();
        writeln!(out.results, "{object:#}")?;
    } else {
        write_answer(&answer, &mut out.results)?;
        writeln!(
            out.results,
            "report: {report}\nmanifest: {}",
            text::path(&file.path)
        )?;
    }
    Ok(SUCCESS)
}

/// The table and the verdict, as text.
pub fn write_answer(answer: &Answer, out: &mut String) -> Result<()> {
    let AnswerTable {
        title,
        header,
        rows,
    } = answer_table(answer);
    let table = text::table(&header, &rows);
    writeln!(out, "{title}\n\n{table}\n{}\n", answer.verdict)?;
    Ok(())
}

/// An answer's values, as people read them.
#[derive(Serialize)]
pub struct AnswerTable {
    title: String,
    header: Vec<&'static str>,
    rows: Vec<Vec<String>>,
}

pub fn answer_table(answer: &Answer) -> AnswerTable {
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
            policy.actions.clone(),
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
            String::new(),
        ]);
    }
    let horizon = match answer.horizon.as_u64() {
        Some(steps) => format!("over {}", text::count(steps as usize, "step")),
        None => "with no time limit".into(),
    };
    let title = format!(
        "Expected return at a discount of {}, {horizon}",
        answer.gamma
    );
    let header = vec![
        "rank",
        "policy",
        "value",
        "95% interval",
        "support",
        "p_best",
        "actions",
    ];
    AnswerTable {
        title,
        header,
        rows,
    }
}

fn question(arguments: &Evaluate, file: &EvaluationFile) -> Result<Question> {
    let mut logs = Parameters::from_iter([("path".into(), file.spell(&arguments.logs)?)]);
    for Flag { parameter, text } in &arguments.importers.for_logs {
        logs.insert(parameter.clone(), flag_value(parameter, text, file)?);
    }
    let mut policies = Vec::new();
    for (name, path) in policy_names(&arguments.policies)?
        .into_iter()
        .zip(&arguments.policies)
    {
        policies.push((
            name,
            Parameters::from_iter([("path".into(), file.spell(path)?)]),
        ));
    }
    let actions = arguments.column.iter().map(|text| ("action", text));
    let probabilities = arguments
        .probabilities
        .iter()
        .map(|text| ("probabilities", text));
    for (part, text) in actions.chain(probabilities) {
        let columns: Vec<_> = text.split(',').map(str::trim).collect();
        let name = text[..text.floor_char_boundary(LONGEST_NAME)].to_owned();
        if policies.iter().any(|(known, _)| *known == name) {
            let message = format!("two policies would be called `{name}`");
            return Err(bad_call(message, "give each once, or rename one"));
        }
        policies.push((name, policy_in_columns(&mut logs, part, &columns)?));
    }
    check_policy_count(policies.len())?;
    add_policy_flags(&mut policies, &arguments.importers.for_policies, file)?;
    let horizon = arguments
        .horizon
        .as_ref()
        .map(|text| flag_value("horizon", text, file));
    Ok(Question {
        logs,
        policies,
        gamma: arguments.gamma,
        horizon: horizon.transpose()?,
        effort: arguments.effort.clone(),
    })
}

/// The parameters of a policy whose `part`, its action or its probabilities, is in these columns. It
/// must read the logs as `logs` does, which is told to pass them over.
fn policy_in_columns(logs: &mut Parameters, part: &str, names: &[&str]) -> Result<Parameters> {
    if logs.contains_key("rescale_actions") {
        let message = "--rescale-actions would not reach a policy that is in the logs' columns";
        return Err(bad_call(message, "rescale both in the file"));
    }
    let mut columns = json!({part: names});
    for (of_logs, own) in [("obs", "obs"), ("action", "logged_action")] {
        if let Some(given) = logs.get("columns").and_then(|columns| columns.get(of_logs)) {
            columns[own] = given.clone();
        }
    }
    let mut policy = Parameters::from_iter([
        ("path".into(), logs["path"].clone()),
        ("columns".into(), columns),
    ]);
    match logs.get("actions") {
        Some(sort) if sort == "continuous" => policy.insert("output".into(), "actions".into()),
        Some(labels) if labels.is_array() => policy.insert("labels".into(), labels.clone()),
        _ => None,
    };
    let mut ignored = match logs.remove("ignore") {
        Some(Value::Array(ignored)) => ignored,
        other => Vec::from_iter(other),
    };
    ignored.extend(names.iter().map(|&name| Value::from(name)));
    logs.insert("ignore".into(), ignored.into());
    Ok(policy)
}

/// A flag is for every policy, unless its value starts with one's name and `=`. Then it comes first.
fn add_policy_flags(
    policies: &mut [(String, Parameters)],
    flags: &[Flag],
    file: &EvaluationFile,
) -> Result<()> {
    let names: Vec<_> = policies.iter().map(|(name, _)| name.clone()).collect();
    for (name, parameters) in policies {
        // Columns have no simulator, and no network to describe.
        let is_in_columns = parameters.contains_key("columns");
        let mut given = Parameters::new();
        for Flag { parameter, text } in flags {
            let addressed = names
                .iter()
                .find_map(|it| Some((it, text.strip_prefix(it)?.strip_prefix('=')?)));
            let applies =
                !is_in_columns || ["actions", "labels", "max_action"].contains(&parameter.as_str());
            match addressed {
                Some((whom, text)) if whom == name => {
                    given.insert(parameter.clone(), flag_value(parameter, text, file)?);
                }
                None if applies && !given.contains_key(parameter) => {
                    given.insert(parameter.clone(), flag_value(parameter, text, file)?);
                }
                _ => {}
            }
        }
        parameters.extend(given);
    }
    Ok(())
}

/// A flag's value is YAML, unless it names a file.
fn flag_value(parameter: &str, text: &str, file: &EvaluationFile) -> Result<Value> {
    if parameter == "vecnormalize" {
        return file.spell(Path::new(text));
    }
    serde_yaml::from_str(text).map_err(|error| {
        let flag = parameter.replace('_', "-");
        bad_call(
            format!("cannot read `{text}` after --{flag}: {error}"),
            "write it as in a manifest",
        )
    })
}
