//! What a stage asks of a cluster. None of it enters a key.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::definitions::read_text;
use super::error::{Checked, Error, Source};
use super::parameters::check;
use super::yaml::{self, Node, find_path};
use crate::kind::{Cost, Refusal};

/// Options that the driver sets, or that would hide its jobs from it.
const RESERVED: [&str; 17] = [
    "array",
    "chdir",
    "clusters",
    "cpus-per-task",
    "error",
    "help",
    "input",
    "job-name",
    "mem",
    "open-mode",
    "output",
    "parsable",
    "test-only",
    "time",
    "usage",
    "wait",
    "wrap",
];

/// Requests for each job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// In place of the estimate: gigabytes, or a size such as `500M`.
    #[schemars(schema_with = "number_or_text")]
    pub memory: Option<Value>,
    /// In place of the estimate: minutes, or a time such as `90s`, `2h` or `1-12:00:00`.
    #[schemars(schema_with = "number_or_text")]
    pub time: Option<Value>,
    /// Cores. `collect`, `oracle`, `returns` and `decompose` can use more than one.
    #[schemars(range(min = 1, max = 4096))]
    pub cpus: Option<usize>,
    /// Slurm's partition.
    pub partition: Option<String>,
    /// Slurm's account.
    pub account: Option<String>,
    /// Other long options of `sbatch`, without their dashes. `true` is an option without a value.
    #[schemars(schema_with = "options")]
    pub sbatch: BTreeMap<String, Value>,
}

pub fn number_or_text(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["number", "string"]})
}

fn options(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}})
}

/// A number and its unit, in the unit that has the factor 1.
fn measure(value: &Value, bare: f64, units: &[(&str, f64)]) -> Option<f64> {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_lowercase);
    let (number, unit) = text.split_at(
        text.find(|it: char| it.is_alphabetic())
            .unwrap_or(text.len()),
    );
    let factor = if unit.is_empty() {
        bare
    } else {
        units
            .iter()
            .find(|(names, _)| names.split(' ').any(|name| name == unit))?
            .1
    };
    Some(number.trim().parse::<f64>().ok()? * factor)
        .filter(|&amount| amount > 0.0 && amount < 1e17)
}

pub fn bytes(value: &Value) -> Option<u64> {
    let [mega, giga, tera] = [20, 30, 40].map(|bits| (1u64 << bits) as f64);
    measure(
        value,
        giga,
        &[("m mb mib", mega), ("g gb gib", giga), ("t tb tib", tera)],
    )
    .map(|bytes| bytes as u64)
}

pub fn seconds(value: &Value) -> Option<f64> {
    let Some(clock) = value.as_str().filter(|text| text.contains([':', '-'])) else {
        return measure(
            value,
            60.0,
            &[("s", 1.0), ("m min", 60.0), ("h", 3600.0), ("d", 86400.0)],
        );
    };
    // Slurm's forms: M:S, H:M:S, D-H, D-H:M and D-H:M:S.
    let parts = clock
        .split([':', '-'])
        .map(|part| part.parse::<u32>().ok())
        .collect::<Option<Vec<_>>>()?;
    let units = [86400.0, 3600.0, 60.0, 1.0];
    let units = if clock.contains('-') {
        units.get(..parts.len())?
    } else {
        units.get(units.len().checked_sub(parts.len())?.max(1)..)?
    };
    Some(
        parts
            .iter()
            .zip(units)
            .map(|(&part, unit)| f64::from(part) * unit)
            .sum(),
    )
    .filter(|&sum| sum > 0.0 && units.len() == parts.len())
}

/// Settings that come as a map, and have more rules than their schema.
pub trait Section: DeserializeOwned + JsonSchema {
    fn settle(&self) -> Result<(), Refusal>;
}

pub fn check_amounts(
    memory: (&str, &Option<Value>),
    time: (&str, &Option<Value>),
) -> Result<(), Refusal> {
    if let Some(given) = memory.1.as_ref().filter(|given| bytes(given).is_none()) {
        return Err(Refusal::new(
            memory.0,
            format!("{given} is not an amount of memory"),
            "for example: 8, `8G` or `500M`",
        ));
    }
    if let Some(given) = time.1.as_ref().filter(|given| seconds(given).is_none()) {
        return Err(Refusal::new(
            time.0,
            format!("{given} is not a length of time"),
            "for example: 30 (minutes), `2h` or `1-12:00:00`",
        ));
    }
    Ok(())
}

impl Section for Resources {
    fn settle(&self) -> Result<(), Refusal> {
        check_amounts(("memory", &self.memory), ("time", &self.time))?;
        for name in self.sbatch.keys() {
            let field = format!("sbatch.{name}");
            if !name.starts_with(|first: char| first.is_ascii_lowercase())
                || !name.chars().all(|it| it.is_ascii_lowercase() || it == '-')
            {
                return Err(Refusal::new(
                    field,
                    format!("`{name}` is not a long option of `sbatch`"),
                    "write it without its dashes, as in `qos: long`",
                ));
            }
            // `sbatch` takes any abbreviation of an option.
            if RESERVED.iter().any(|reserved| reserved.starts_with(name)) {
                return Err(Refusal::new(
                    field,
                    format!("`--{name}` is not for you to set"),
                    "`memory`, `time` and `cpus` are keys beside `sbatch`",
                ));
            }
        }
        Ok(())
    }
}

impl Resources {
    pub fn applied_to(&self, cost: Cost) -> Cost {
        let Some(memory) = self.memory.as_ref().and_then(bytes) else {
            return cost;
        };
        Cost {
            memory,
            shared: cost.shared.map(|(digest, _)| (digest, 0)),
            ..cost
        }
    }
}

pub fn schema_of<T: JsonSchema>() -> Value {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

pub(super) fn section<T: Section>(node: &Node, name: &str) -> Checked<T> {
    let entries = node.entries(&format!("`{name}`"), "`{partition: long}`")?;
    let value = if entries.is_empty() {
        serde_json::json!({})
    } else {
        check(node, &schema_of::<T>(), name)?
    };
    let section: T =
        serde_json::from_value(value).map_err(|error| node.span.problem(error.to_string(), ""))?;
    section.settle().map_err(|it| {
        find_path(entries, &it.field)
            .unwrap_or(node.span)
            .problem(it.message, it.help)
    })?;
    Ok(section)
}

/// A YAML file of settings, with mistakes shown as they are in a manifest.
pub fn read_section<T: Section>(path: &Path, name: &str) -> Result<T, Error> {
    let (_, text) = read_text(path)
        .map_err(|error| Error::unplaced(format!("cannot read {}: {error}", path.display()), ""))?;
    let sources = [Source {
        name: path.display().to_string(),
        folder: Default::default(),
        text,
    }];
    yaml::parse(&sources[0].text, 0)
        .and_then(|root| section(&root, name))
        .map_err(|problem| problem.render(&sources))
}
