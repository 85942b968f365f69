//! `check` and `graph`.

use std::fmt::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::arguments::GraphFormat;
use super::{SUCCESS, text};
use crate::manifest::{Manifest, Origin, Stage};

/// Each of a stage's axes, with the input that brought it. It has none if the stage names the axis itself.
fn axes<'a>(
    manifest: &'a Manifest,
    stage: &'a Stage,
) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
    stage.axes.iter().map(|&(axis, origin)| {
        let input = if let Origin::Input(index) = origin {
            Some(stage.inputs[index].0.as_str())
        } else {
            None
        };
        (manifest.axes[axis].name.as_str(), input)
    })
}

pub fn check(manifest: &Manifest, json: bool, out: &mut String) -> Result<u8> {
    if json {
        let stages = manifest.stages.iter().map(|stage| {
            let origins: Value = axes(manifest, stage).filter_map(|(axis, input)| Some((axis, input?))).collect();
            let names: Value = axes(manifest, stage).map(|(axis, _)| axis).collect();
            (
                stage.name.clone(),
                json!({"kind": stage.kind_name(), "instances": stage.rows.len(), "axes": names, "axes_from": origins}),
            )
        });
        writeln!(
            out,
            "{:#}",
            json!({"instances": manifest.instances.len(), "stages": stages.collect::<Value>()})
        )?;
        return Ok(SUCCESS);
    }
    let rows = manifest.stages.iter().map(|stage| {
        let axes = axes(manifest, stage).map(|(axis, input)| {
            input.map_or(axis.to_owned(), |input| format!("{axis} (from {input})"))
        });
        vec![
            stage.name.clone(),
            stage.kind_name().into(),
            stage.rows.len().to_string(),
            axes.collect::<Vec<_>>().join(", "),
        ]
    });
    *out += &text::table(
        &["stage", "kind", "instances", "axes"],
        &rows.collect::<Vec<_>>(),
    );
    writeln!(
        out,
        "\nThe manifest is valid, with {}.",
        text::count(manifest.instances.len(), "instance")
    )?;
    Ok(SUCCESS)
}

/// Stage names need no escaping. The labels of a `concat` can be any text, so its edges do not show them.
pub fn graph(manifest: &Manifest, format: GraphFormat, out: &mut String) -> Result<u8> {
    let (opening, closing) = match format {
        GraphFormat::Text => ("", ""),
        GraphFormat::Dot => ("digraph study {\n  node [shape=box]\n", "}\n"),
        GraphFormat::Mermaid => ("flowchart TD\n", ""),
    };
    *out += opening;
    for (index, stage) in manifest.stages.iter().enumerate() {
        let (name, summary) = (
            &stage.name,
            format!("{} × {}", stage.kind_name(), stage.rows.len()),
        );
        let mut inputs = stage.inputs.iter().map(|(role, from)| {
            (
                if stage.is_concat { "member" } else { role },
                from.0,
                &manifest.stages[from.0].name,
            )
        });
        match format {
            GraphFormat::Text => {
                writeln!(out, "{name} ({summary})")?;
                inputs.try_for_each(|(role, _, from)| writeln!(out, "  {role} ← {from}"))?;
            }
            GraphFormat::Dot => {
                writeln!(out, "  \"{name}\" [label=\"{name}\\n{summary}\"]")?;
                inputs.try_for_each(|(role, _, from)| {
                    writeln!(out, "  \"{from}\" -> \"{name}\" [label=\"{role}\"]")
                })?;
            }
            GraphFormat::Mermaid => {
                writeln!(out, "  s{index}[\"{name}<br>{summary}\"]")?;
                inputs.try_for_each(|(role, from, _)| {
                    writeln!(out, "  s{from} -->|{role}| s{index}")
                })?;
            }
        }
    }
    *out += closing;
    Ok(SUCCESS)
}
