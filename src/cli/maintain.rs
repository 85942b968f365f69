//! `gc`, `verify` and `copy`.

use std::fmt::Write;

use anyhow::Result;
use indicatif::DecimalBytes;

use super::arguments::{Copying, Gc};
use super::exit::{FAILED, SUCCESS, bad_call};
use super::text;
use crate::engine::{self, Plan, Selection};
use crate::manifest::instance_name;
use crate::parallel;
use crate::spelling::suggest;
use crate::store::{Collection, Drops, Inheritance, Store, StudyId, StudySummary};
use crate::study::open_store;

pub fn gc(store: &Store, arguments: &Gc, out: &mut String) -> Result<u8> {
    let studies = store.studies()?;
    let drops = drops(&studies, arguments)?;
    let collection = store.collect_garbage(&drops, arguments.dry_run)?;
    if !arguments.dry_run {
        engine::slurm::tidy(store, true)?;
    }

    let mut rows = Vec::new();
    for StudySummary { name, study } in &studies {
        let is_dropped = drops.studies.contains(name);
        let fate = if is_dropped { "drop" } else { "keep" };
        let manifest = study.as_ref().map(|study| spelled(store, study));
        rows.push(vec![
            name.clone(),
            fate.into(),
            manifest.unwrap_or_default(),
        ]);
    }
    writeln!(out, "{}", text::table(&["study", "", "manifest"], &rows))?;
    write_collection(store, &collection, arguments.dry_run, out)?;
    Ok(SUCCESS)
}

fn drops(studies: &[StudySummary], arguments: &Gc) -> Result<Drops> {
    let names = || studies.iter().map(|summary| &summary.name);
    for name in &arguments.drop {
        if names().all(|known| known != name) {
            let message = format!("the store has no study `{name}`");
            return Err(bad_call(message, suggest(name, names())));
        }
    }
    let mut drops = Drops {
        studies: Vec::new(),
        checkpoints: arguments.drop_checkpoints,
    };
    for StudySummary { name, study } in studies {
        let is_trial = study.as_ref().is_some_and(|study| !study.sets.is_empty());
        if arguments.drop.contains(name) || arguments.drop_trials && is_trial {
            drops.studies.push(name.clone());
        }
    }
    Ok(drops)
}

/// A study as it is named on the command line.
fn spelled(store: &Store, study: &StudyId) -> String {
    let mut sets = String::new();
    for (name, value) in &study.sets {
        sets += &format!(" --set {name}={value}");
    }
    match store.manifest_path(study).canonicalize() {
        Ok(manifest) => text::path(&manifest) + &sets,
        Err(_) => format!("{}{sets} (not found from this store)", file_name(study)),
    }
}

fn file_name(study: &StudyId) -> String {
    let name = study.manifest.file_name().unwrap_or_default();
    name.display().to_string()
}

fn write_collection(
    store: &Store,
    collection: &Collection,
    is_dry_run: bool,
    out: &mut String,
) -> Result<()> {
    let verb = if is_dry_run { "would free" } else { "freed" };
    let bytes = DecimalBytes(collection.bytes);
    let results = text::count(collection.results.values().sum(), "result");
    let checkpoints = text::count(collection.checkpoints, "checkpoint");
    writeln!(out, "{verb} {bytes}: {results} and {checkpoints}")?;
    for ((manifest, stage), count) in &collection.results {
        writeln!(out, "  {count} of {stage}, made by {manifest}")?;
    }
    for Inheritance { from, to, is_found } in &collection.inheritances {
        let whereabouts = if *is_found {
            format!("{} is most like it", spelled(store, to))
        } else {
            "no file is known to be that manifest, so they stay until you --drop it".into()
        };
        let earlier = file_name(from);
        let heir = to.name();
        writeln!(
            out,
            "kept the results of an earlier {earlier} as the study {heir}: {whereabouts}"
        )?;
    }
    if collection.kept_checkpoints > 0 {
        let kept = text::count(collection.kept_checkpoints, "checkpoint");
        let bytes = DecimalBytes(collection.kept_checkpoint_bytes);
        writeln!(
            out,
            "kept {kept} ({bytes}); --drop-checkpoints frees those not in use"
        )?;
    }
    Ok(())
}

pub fn verify(store: &Store, out: &mut String) -> Result<u8> {
    let verification = store.verify()?;
    for (record, files) in &verification.damaged {
        let instance = instance_name(&record.made.stage, record.made.labels.clone());
        writeln!(
            out,
            "damaged or missing: {} of {instance}",
            files.join(", ")
        )?;
    }
    for key in &verification.corrupt_records {
        writeln!(out, "damaged: the record of {key}")?;
    }
    let results = text::count(verification.results, "result");
    let files = text::count(verification.files, "file");
    write!(out, "checked {results} and {files}: ")?;
    if verification.is_clean() {
        writeln!(out, "all are intact")?;
        return Ok(SUCCESS);
    }
    writeln!(
        out,
        "what was damaged has been removed, and the next run rebuilds it"
    )?;
    Ok(FAILED)
}

pub fn copy(plan: &Plan, own: &Store, arguments: &Copying, out: &mut String) -> Result<u8> {
    let selection = Selection::new(&plan.manifest, &arguments.stages, &arguments.filters)?;
    let from = open_store(arguments.from.as_deref().unwrap_or(own.root()))?;
    let to = open_store(arguments.to.as_deref().unwrap_or(own.root()))?;
    if !from.exists() {
        let message = format!("there is no store at {}", from.root().display());
        return Err(bad_call(
            message,
            "give --from the folder that holds the file `trustbell-store`",
        ));
    }
    let study = StudyId::new(&to, &arguments.study.manifest, &arguments.study.sets)?;
    let copied = parallel::on_all_cores(|| engine::copy(plan, &selection, &from, &to, &study))?;
    writeln!(
        out,
        "copied {} ({}) into {}, which had {} already",
        text::count(copied.results, "result"),
        DecimalBytes(copied.bytes),
        text::path(to.root()),
        copied.present
    )?;
    if copied.missing > 0 {
        let missing = text::count(copied.missing, "instance");
        writeln!(out, "neither store has {missing} yet")?;
    }
    Ok(SUCCESS)
}
