//! `gc`, `verify` and `copy`.

use std::fmt::Write;

use anyhow::Result;
use indicatif::DecimalBytes;

use super::arguments::{Copying, Gc};
use super::exit::{FAILED, SUCCESS, bad_call};
use super::text;
use crate::engine::{self, Copied, Plan, Selection};
use crate::manifest::instance_name;
use crate::spelling::suggest;
use crate::store::{Drops, Store, Study, StudySummary};
use crate::study::open_store;

pub fn gc(store: &Store, arguments: &Gc, out: &mut String) -> Result<u8> {
    let studies = store.studies()?;
    if let Some(unknown) = arguments
        .drop
        .iter()
        .find(|name| studies.iter().all(|study| study.name != **name))
    {
        return Err(bad_call(
            format!("the store has no study `{unknown}`"),
            suggest(unknown, studies.iter().map(|study| &study.name)),
        ));
    }
    let is_trial = |summary: &StudySummary| {
        summary
            .study
            .as_ref()
            .is_some_and(|study| !study.sets.is_empty())
    };
    let is_dropped = |summary: &StudySummary| {
        arguments.drop.contains(&summary.name) || arguments.drop_trials && is_trial(summary)
    };
    let dropped = studies
        .iter()
        .filter(|summary| is_dropped(summary))
        .map(|summary| summary.name.clone());
    let drops = Drops {
        studies: dropped.collect(),
        checkpoints: arguments.drop_checkpoints,
    };
    let collection = store.collect_garbage(&drops, arguments.dry_run)?;
    if !arguments.dry_run {
        engine::slurm::tidy(store, true)?;
    }

    let rows = studies.iter().map(|summary| {
        let about = summary.study.as_ref().map_or(String::new(), |study| {
            let sets: String = study
                .sets
                .iter()
                .map(|(name, value)| format!(" --set {name}={value}"))
                .collect();
            match store.root().join(&study.manifest).canonicalize() {
                Ok(manifest) => text::path(&manifest) + &sets,
                Err(_) => {
                    format!(
                        "{}{sets} (not found from this store)",
                        study.manifest.file_name().unwrap_or_default().display()
                    )
                }
            }
        });
        vec![
            summary.name.clone(),
            if is_dropped(summary) { "drop" } else { "keep" }.into(),
            about,
        ]
    });
    writeln!(
        out,
        "{}",
        text::table(&["study", "", "manifest"], &rows.collect::<Vec<_>>())
    )?;
    let (results, checkpoints) = (
        text::count(collection.results.values().sum(), "result"),
        text::count(collection.checkpoints, "checkpoint"),
    );
    let verb = if arguments.dry_run {
        "would free"
    } else {
        "freed"
    };
    writeln!(
        out,
        "{verb} {}: {results} and {checkpoints}",
        DecimalBytes(collection.bytes)
    )?;
    for ((manifest, stage), count) in &collection.results {
        writeln!(out, "  {count} of {stage}, made by {manifest}")?;
    }
    if let (count @ 1.., bytes) = collection.kept_checkpoints {
        writeln!(
            out,
            "kept {} ({}); --drop-checkpoints frees those not in use",
            text::count(count, "checkpoint"),
            DecimalBytes(bytes)
        )?;
    }
    Ok(SUCCESS)
}

pub fn verify(store: &Store, out: &mut String) -> Result<u8> {
    let verification = store.verify()?;
    for (record, files) in &verification.damaged {
        writeln!(
            out,
            "damaged or missing: {} of {}",
            files.join(", "),
            instance_name(&record.made.stage, record.made.labels.clone())
        )?;
    }
    for key in &verification.corrupt_records {
        writeln!(out, "damaged: the record of {key}")?;
    }
    let checked = format!(
        "checked {} and {}",
        text::count(verification.results, "result"),
        text::count(verification.files, "file")
    );
    if verification.is_clean() {
        writeln!(out, "{checked}: all are intact")?;
        return Ok(SUCCESS);
    }
    writeln!(
        out,
        "{checked}: what was damaged has been removed, and the next run rebuilds it"
    )?;
    Ok(FAILED)
}

pub fn copy(plan: &Plan, own: &Store, arguments: &Copying, out: &mut String) -> Result<u8> {
    let selection = Selection::new(&plan.manifest, &arguments.stages, &arguments.filters)?;
    let [from, to] = [&arguments.from, &arguments.to]
        .map(|root| open_store(root.as_deref().unwrap_or(own.root())));
    let (from, to) = (from?, to?);
    if !from.exists() {
        return Err(bad_call(
            format!("there is no store at {}", from.root().display()),
            "",
        ));
    }
    let study = Study::new(&to, &arguments.study.manifest, &arguments.study.sets)?;
    let Copied {
        results,
        bytes,
        present,
        missing,
    } = engine::copy(plan, &selection, &from, &to, &study)?;
    let (results, bytes) = (text::count(results, "result"), DecimalBytes(bytes));
    writeln!(
        out,
        "copied {results} ({bytes}) into {}, which had {present} already",
        text::path(to.root())
    )?;
    if missing > 0 {
        writeln!(
            out,
            "neither store has {} yet",
            text::count(missing, "instance")
        )?;
    }
    Ok(SUCCESS)
}
