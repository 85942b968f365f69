//! `check` and `graph`.

use std::fmt::Write;

use anyhow::Result;

use super::arguments::{Check, Executor, GraphFormat};
use super::exit::SUCCESS;
use super::terminal::{Printout, notes};
use super::{cluster, text};
use crate::manifest::{Manifest, Stage, StageId};
use crate::study::{Study, Venue};

pub fn check(study: &Study, arguments: &Check, out: &mut Printout) -> Result<u8> {
    let venue = match arguments.executor {
        Some(Executor::Slurm) => Venue::Cluster,
        None if cluster::usual_profile(&arguments.study.manifest)?.is_some() => Venue::Cluster,
        Some(Executor::Local) | None => Venue::ThisMachine,
    };
    let notices = study.check(venue)?;
    let manifest = study.manifest();
    if arguments.json {
        writeln!(out.results, "{:#}", study.to_json(&notices))?;
        return Ok(SUCCESS);
    }
    let rows: Vec<_> = manifest
        .stages
        .iter()
        .map(|stage| row(manifest, stage))
        .collect();
    writeln!(
        out.results,
        "{}",
        text::table(&["stage", "kind", "instances", "axes"], &rows)
    )?;
    for line in notes(&notices) {
        writeln!(out.results, "{line}")?;
    }
    let instances = text::count(manifest.instances.len(), "instance");
    writeln!(out.results, "The manifest is valid, with {instances}.")?;
    Ok(SUCCESS)
}

fn row(manifest: &Manifest, stage: &Stage) -> Vec<String> {
    let axes = manifest.axes_of(stage).map(|(axis, input)| match input {
        Some(input) => format!("{axis} (from {input})"),
        None => axis.to_owned(),
    });
    vec![
        stage.name.clone(),
        stage.kind_name().into(),
        stage.rows.len().to_string(),
        axes.collect::<Vec<_>>().join(", "),
    ]
}

/// Stage names need no escaping. The labels of a `concat` can be any text, so its edges do not show them.
pub fn graph(manifest: &Manifest, format: GraphFormat, out: &mut String) -> Result<u8> {
    *out += match format {
        GraphFormat::Text => "",
        GraphFormat::Dot => "digraph study {\n  node [shape=box]\n",
        GraphFormat::Mermaid => "flowchart TD\n",
    };
    for (index, stage) in manifest.stages.iter().enumerate() {
        let name = &stage.name;
        let summary = format!("{} × {}", stage.kind_name(), stage.rows.len());
        match format {
            GraphFormat::Text => writeln!(out, "{name} ({summary})")?,
            GraphFormat::Dot => writeln!(out, "  \"{name}\" [label=\"{name}\\n{summary}\"]")?,
            GraphFormat::Mermaid => writeln!(out, "  s{index}[\"{name}<br>{summary}\"]")?,
        }
        for (role, StageId(input)) in &stage.inputs {
            let role = if stage.is_concat { "member" } else { role };
            let from = &manifest.stages[*input].name;
            match format {
                GraphFormat::Text => writeln!(out, "  {role} ← {from}")?,
                GraphFormat::Dot => writeln!(out, "  \"{from}\" -> \"{name}\" [label=\"{role}\"]")?,
                GraphFormat::Mermaid => writeln!(out, "  s{input} -->|{role}| s{index}")?,
            }
        }
    }
    if matches!(format, GraphFormat::Dot) {
        *out += "}\n";
    }
    Ok(SUCCESS)
}
