//! Files that are generated from the Rust types. `REFRESH=1 cargo test` writes them again.

use std::fmt::Write;
use std::fs;

use serde_json::{Value, json};
use trustbell::engine::slurm::Profile;
use trustbell::kind::{Gathers, Place, Registration};
use trustbell::manifest::resources::schema_of;
use trustbell::manifest::{describe, json_schema};
use trustbell::report::spec::{Figure, Table};
use trustbell::stages::kinds;
use trustbell::store::spell;

use crate::support::repository;

#[track_caller]
pub fn assert_generated(name: &str, content: &str) {
    let path = repository().join(name);
    if std::env::var_os("REFRESH").is_some() {
        fs::write(&path, content).unwrap();
    }
    let committed = fs::read_to_string(&path).unwrap_or_default();
    let difference = committed
        .lines()
        .zip(content.lines())
        .find(|(committed, fresh)| committed != fresh);
    assert!(
        committed == content,
        "{name} is out of date, first at {difference:?}; `REFRESH=1 cargo test` writes it again"
    );
}

/// Replaces what stands between `<!-- name -->` and `<!-- end -->`.
fn with_block(page: &str, name: &str, block: &str) -> String {
    let opening = format!("<!-- {name} -->\n");
    let (before, rest) = page
        .split_once(&opening)
        .unwrap_or_else(|| panic!("the docs have no place for {name}"));
    format!(
        "{before}{opening}{block}{}",
        &rest[rest.find("<!-- end -->").unwrap()..]
    )
}

#[test]
fn schemas_match_the_types() {
    assert_generated(
        "schemas/manifest.json",
        &format!("{:#}\n", json_schema(&kinds())),
    );
    let kinds = kinds();
    let tables = kinds.iter().map(|kind| {
        let tables = kind
            .signature
            .outputs
            .iter()
            .filter(|output| !output.columns.is_empty())
            .map(|output| {
                let columns = output.columns.iter().map(
                    |[name, kind, about]| json!({"name": name, "type": kind, "description": about}),
                );
                (output.name, columns.collect::<Value>())
            });
        (kind.signature.name, tables.collect::<Value>())
    });
    assert_generated(
        "schemas/tables.json",
        &format!("{:#}\n", tables.collect::<Value>()),
    );
}

const HEADER: &str = "| key | default | meaning |\n|---|---|---|\n";

fn parameter_table(kind: &Registration) -> String {
    let mut table = HEADER.to_owned();
    for role in kind
        .signature
        .roles
        .iter()
        .filter(|role| !matches!(role.place, Place::Within(_)))
    {
        writeln!(
            table,
            "| `{}` | {} | Input. {} |",
            role.name,
            if role.optional { "none" } else { "required" },
            role.help
        )
        .unwrap();
    }
    if let Some(role) = kind
        .signature
        .roles
        .iter()
        .find(|role| role.gathers.reads_over())
    {
        let default = if role.gathers == Gathers::Over {
            "required"
        } else {
            "none"
        };
        writeln!(table, "| `over` | {default} | The axes to pool. |").unwrap();
    }
    table + &parameter_rows(&kind.schema, |_| true)
}

fn parameter_rows(schema: &Value, is_listed: impl Fn(&str) -> bool) -> String {
    let mut table = String::new();
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    for (name, schema) in schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| is_listed(name))
    {
        let default = match schema.get("default") {
            None if required.contains(&json!(name)) => "required".into(),
            None => "none".into(),
            Some(value) if [json!(null), json!([]), json!({})].contains(value) => "none".into(),
            Some(value) => format!("`{}`", spell(value)),
        };
        let choices = if schema["enum"].as_array().is_some_and(|it| it.len() <= 3) {
            format!(" It is {}.", describe(schema))
        } else {
            String::new()
        };
        writeln!(
            table,
            "| `{name}` | {default} | {}{choices} |",
            schema["description"].as_str().unwrap()
        )
        .unwrap();
    }
    table
}

#[test]
fn the_manual_lists_every_parameter_and_column() {
    let read = |name| fs::read_to_string(repository().join(name)).unwrap();
    let (mut stages, mut files) = (read("docs/stages.md"), read("docs/files.md"));
    for kind in kinds() {
        stages = with_block(&stages, kind.signature.name, &parameter_table(&kind));
        for output in kind
            .signature
            .outputs
            .iter()
            .filter(|output| !output.columns.is_empty())
        {
            let rows = output.columns.iter().map(|[name, kind, about]| {
                format!("| `{name}` | {kind} | {} |\n", about.replace('|', "\\|"))
            });
            let name = if output.passed_on {
                output.name.into()
            } else {
                format!("{} of {}", output.name, kind.signature.name)
            };
            files = with_block(
                &files,
                &name,
                &format!(
                    "| column | type | meaning |\n|---|---|---|\n{}",
                    rows.collect::<String>()
                ),
            );
        }
    }
    assert_generated("docs/stages.md", &stages);
    assert_generated("docs/files.md", &files);
    let (figure, table) = (schema_of::<Figure>(), schema_of::<Table>());
    let reports = with_block(
        &read("docs/reports.md"),
        "figure",
        &(HEADER.to_owned() + &parameter_rows(&figure, |_| true)),
    );
    let own_rows = parameter_rows(&table, |name| figure["properties"].get(name).is_none());
    assert_generated(
        "docs/reports.md",
        &with_block(&reports, "table", &(HEADER.to_owned() + &own_rows)),
    );
    let profile = HEADER.to_owned() + &parameter_rows(&schema_of::<Profile>(), |_| true);
    assert_generated(
        "docs/cluster.md",
        &with_block(&read("docs/cluster.md"), "profile", &profile),
    );
}
