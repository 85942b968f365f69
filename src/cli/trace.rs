//! `trace`: from a file to all that made it.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use arrow::temporal_conversions::timestamp_s_to_datetime;
use serde_json::{Value, json};

use super::exit::SUCCESS;
use super::terminal::say;
use super::text;
use crate::digest::Digest;
use crate::kind::Labels;
use crate::manifest::{instance_name, label_text};
use crate::parallel;
use crate::store::{Record, RootedKey, Store, escape, spell};

/// The record that made each artifact.
type Makers<'a> = HashMap<Digest, &'a Record>;

pub fn trace(store: &Store, file: &Path, json: bool, out: &mut String) -> Result<u8> {
    let digest = store.source_digest(file)?;
    let records = records_likeliest_last(store, file)?;
    let has_the_file = |record: &&Record| record.files.values().any(|file| file.digest == digest);
    let candidates: Vec<_> = records.iter().filter(has_the_file).collect();
    let (maker, others) = candidates.split_last().with_context(|| {
        format!(
            "no result in {} has the bytes of {}",
            store.root().display(),
            file.display()
        )
    })?;
    if !others.is_empty() {
        let others = text::count(others.len(), "other instance");
        say(&format!("note: {others} gave these same bytes"));
    }
    let makers: Makers = records.iter().map(|record| (record.id, record)).collect();
    let lineage = lineage(maker, &makers);
    if json {
        writeln!(out, "{:#}", json!({"records": lineage}))?;
        return Ok(SUCCESS);
    }
    for record in lineage {
        write_record(record, &makers, out)?;
    }
    Ok(SUCCESS)
}

/// Many instances can give the same bytes, and their labels change. The names in the file's path tell which is meant,
/// so each record gets the likeliest of the names under which runs have used it.
fn records_likeliest_last(store: &Store, file: &Path) -> Result<Vec<Record>> {
    let path = std::path::absolute(file)?;
    let folders: HashSet<_> = path.iter().map(|folder| folder.to_string_lossy()).collect();
    let is_in_path = |(axis, label): &(&String, &Value)| {
        let folder = format!("{axis}={}", escape(&label_text(label), false));
        folders.contains(folder.as_str())
    };
    let likeness = |stage: &str, labels: &Labels| {
        (
            folders.contains(stage),
            labels.iter().filter(is_in_path).count(),
        )
    };

    let mut uses: HashMap<_, Vec<RootedKey>> = HashMap::new();
    for rooted in store.whole_history()? {
        uses.entry(rooted.key).or_default().push(rooted);
    }
    let mut records = parallel::on_all_cores(|| Ok(store.records()?))?;
    for record in &mut records {
        let own_uses = uses.get(&record.key).into_iter().flatten();
        if let Some(likeliest) = own_uses.max_by_key(|it| likeness(&it.stage, &it.labels)) {
            record.made.stage = likeliest.stage.clone();
            record.made.labels = likeliest.labels.clone();
        }
    }
    records.sort_by_cached_key(|Record { key, made, .. }| {
        (
            likeness(&made.stage, &made.labels),
            uses.contains_key(key),
            made.finished_at,
            *key,
        )
    });
    Ok(records)
}

/// A record and those of all its inputs, nearest first.
fn lineage<'a>(result: &'a Record, makers: &Makers<'a>) -> Vec<&'a Record> {
    let mut lineage = vec![result];
    let mut seen = HashSet::from([result.key]);
    let mut next = 0;
    while let Some(&record) = lineage.get(next) {
        for member in record.description.inputs.values().flatten() {
            if let Some(input) = makers.get(&member.digest)
                && seen.insert(input.key)
            {
                lineage.push(input);
            }
        }
        next += 1;
    }
    lineage
}

fn name_of(record: &Record) -> String {
    instance_name(&record.made.stage, record.made.labels.clone())
}

fn write_record(record: &Record, makers: &Makers, out: &mut String) -> Result<()> {
    let Record {
        description, made, ..
    } = record;
    writeln!(out, "{}: {}", name_of(record), description.kind)?;
    for (parameter, value) in &description.params {
        writeln!(out, "  {parameter}: {}", spell(value))?;
    }
    for (parameter, digest) in &description.files {
        let path = made.paths.get(parameter).map_or("", String::as_str);
        writeln!(out, "  {parameter}: {path} ({})", digest.short())?;
    }
    for (role, members) in &description.inputs {
        for member in members {
            let maker = makers.get(&member.digest);
            let maker = maker.map_or("no longer stored".into(), |input| name_of(input));
            writeln!(out, "  {role} ← {maker} ({})", member.digest.short())?;
        }
    }
    let code = description
        .code
        .iter()
        .map(|(part, version)| format!("{part} {version}"));
    writeln!(out, "  code: {}", code.collect::<Vec<_>>().join("; "))?;
    for (name, note) in &made.notes {
        writeln!(out, "  {name}: {note}")?;
    }
    for remark in &record.remarks {
        writeln!(out, "  remark: {remark}")?;
    }
    writeln!(
        out,
        "  made in {} by trustbell {} from {}, on {} at {} UTC",
        text::duration(made.seconds),
        made.version,
        made.manifest_name(),
        made.host,
        timestamp_s_to_datetime(made.finished_at as i64).unwrap_or_default()
    )?;
    writeln!(out, "  key: {}\n", record.key)?;
    Ok(())
}
