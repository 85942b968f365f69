//! `trace`: from a file to all that made it.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::progress::say;
use super::{SUCCESS, text};
use crate::kind::Labels;
use crate::manifest::{instance_name, label_text};
use crate::store::{Record, Store, escape, spell};

pub fn trace(store: &Store, file: &Path, json: bool, out: &mut String) -> Result<u8> {
    let (digest, mut records) = (store.source_digest(file)?, store.records()?);
    // Many instances can give the same bytes, and labels change. The names in the file's path tell which is meant.
    let path = std::path::absolute(file)?;
    let folders: HashSet<_> = path.iter().map(|folder| folder.to_string_lossy()).collect();
    let likeness = |stage: &str, labels: &Labels| {
        let has = |(axis, label): &(&String, &Value)| {
            folders.contains(&*format!("{axis}={}", escape(&label_text(label), false)))
        };
        (folders.contains(stage), labels.iter().filter(has).count())
    };
    let mut names: HashMap<_, Vec<_>> = HashMap::new();
    for rooted in store.whole_history()? {
        names
            .entry(rooted.key)
            .or_default()
            .push((rooted.stage, rooted.labels));
    }
    for record in &mut records {
        let name = names
            .get(&record.key)
            .into_iter()
            .flatten()
            .max_by_key(|(stage, labels)| likeness(stage, labels));
        if let Some(name) = name {
            (record.made.stage, record.made.labels) = name.clone();
        }
    }
    records.sort_by_cached_key(|it| {
        (
            likeness(&it.made.stage, &it.made.labels),
            names.contains_key(&it.key),
            it.made.finished_at,
            it.key,
        )
    });
    let by_id: HashMap<_, _> = records.iter().map(|record| (record.id, record)).collect();
    let makers: Vec<_> = records
        .iter()
        .filter(|record| record.files.values().any(|file| file.digest == digest))
        .collect();
    let maker = *makers.last().with_context(|| {
        format!(
            "no result in {} has the bytes of {}",
            store.root().display(),
            file.display()
        )
    })?;
    if makers.len() > 1 {
        say(&format!(
            "note: {} gave these same bytes",
            text::count(makers.len() - 1, "other instance")
        ));
    }

    let (mut lineage, mut seen, mut next) = (vec![maker], HashSet::from([maker.key]), 0);
    while let Some(record) = lineage.get(next) {
        let inputs = record
            .description
            .inputs
            .values()
            .flatten()
            .filter_map(|member| by_id.get(&member.digest));
        lineage.extend(inputs.filter(|input| seen.insert(input.key)));
        next += 1;
    }
    if json {
        writeln!(out, "{:#}", serde_json::json!({"records": lineage}))?;
        return Ok(SUCCESS);
    }
    let name = |record: &Record| instance_name(&record.made.stage, record.made.labels.clone());
    for record @ Record {
        description, made, ..
    } in lineage
    {
        writeln!(out, "{}: {}", name(record), description.kind)?;
        for (parameter, value) in &description.params {
            writeln!(out, "  {parameter}: {}", spell(value))?;
        }
        for (parameter, digest) in &description.files {
            writeln!(
                out,
                "  {parameter}: {} ({})",
                made.paths.get(parameter).map_or("", String::as_str),
                digest.short()
            )?;
        }
        for (role, member) in description
            .inputs
            .iter()
            .flat_map(|(role, members)| members.iter().map(move |member| (role, member)))
        {
            let maker = by_id
                .get(&member.digest)
                .map_or("no longer stored".into(), |input| name(input));
            writeln!(out, "  {role} ← {maker} ({})", member.digest.short())?;
        }
        let code: Vec<_> = description
            .code
            .iter()
            .map(|(part, version)| format!("{part} {version}"))
            .collect();
        writeln!(out, "  code: {}", code.join("; "))?;
        made.notes
            .iter()
            .try_for_each(|(name, note)| writeln!(out, "  {name}: {note}"))?;
        for remark in &record.remarks {
            writeln!(out, "  remark: {remark}")?;
        }
        let when = arrow::temporal_conversions::timestamp_s_to_datetime(made.finished_at as i64)
            .unwrap_or_default();
        let (took, manifest) = (text::duration(made.seconds), made.manifest_name());
        writeln!(
            out,
            "  made in {took} by trustbell {} from {manifest}, on {} at {when} UTC",
            made.version, made.host
        )?;
        writeln!(out, "  key: {}\n", record.key)?;
    }
    Ok(SUCCESS)
}
