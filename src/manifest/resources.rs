//! What a stage asks of a cluster. None of it enters a key.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::{Checked, Error, Source};
use super::node::{Node, find_path};
use super::parameters::check;
use super::yaml;
pub use crate::kind::schema_of;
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

/// Reads a number with a unit. Each of `units` has its spellings and its factor, and `bare` is the factor of a
/// number without one.
fn measure(value: &Value, bare: f64, units: &[(&str, f64)]) -> Option<f64> {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_lowercase);
    let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let factor = if unit.is_empty() {
        bare
    } else {
        let is_spelled_so = |spellings: &str| spellings.split(' ').any(|name| name == unit);
        let (_, factor) = units
            .iter()
            .find(|(spellings, _)| is_spelled_so(spellings))?;
        *factor
    };
    let amount = number.trim().parse::<f64>().ok()? * factor;
    (amount > 0.0 && amount < 1e17).then_some(amount)
}

pub fn bytes(value: &Value) -> Option<u64> {
    const MEGA: f64 = 1024.0 * 1024.0;
    const GIGA: f64 = 1024.0 * MEGA;
    const TERA: f64 = 1024.0 * GIGA;
    let units = [("m mb mib", MEGA), ("g gb gib", GIGA), ("t tb tib", TERA)];
    measure(value, GIGA, &units).map(|bytes| bytes as u64)
}

pub fn seconds(value: &Value) -> Option<f64> {
    const MINUTE: f64 = 60.0;
    const HOUR: f64 = 60.0 * MINUTE;
    const DAY: f64 = 24.0 * HOUR;
    let Some(clock) = value.as_str().filter(|text| text.contains([':', '-'])) else {
        let units = [("s", 1.0), ("m min", MINUTE), ("h", HOUR), ("d", DAY)];
        return measure(value, MINUTE, &units);
    };
    // Slurm's forms: M:S, H:M:S, D-H, D-H:M and D-H:M:S.
    let parts: Vec<_> = clock.split([':', '-']).collect();
    let units: &[f64] = match (clock.contains('-'), parts.len()) {
        (false, 2) => &[MINUTE, 1.0],
        (false, 3) => &[HOUR, MINUTE, 1.0],
        (true, ..=4) => &[DAY, HOUR, MINUTE, 1.0],
        _ => return None,
    };
    let mut seconds = 0.0;
    for (part, unit) in parts.iter().zip(units) {
        seconds += f64::from(part.parse::<u32>().ok()?) * unit;
    }
    (seconds > 0.0).then_some(seconds)
}

/// Settings that come as a map, and have more rules than their schema.
pub trait Section: DeserializeOwned + JsonSchema {
    fn settle(&self) -> Result<(), Refusal>;
}

/// Each amount comes with the name of its key.
pub fn check_amounts(
    (memory_key, memory): (&str, &Option<Value>),
    (time_key, time): (&str, &Option<Value>),
) -> Result<(), Refusal> {
    if let Some(given) = memory.as_ref().filter(|given| bytes(given).is_none()) {
        return Err(Refusal::new(
            memory_key,
            format!("{given} is not an amount of memory"),
            "for example: 8, `8G` or `500M`",
        ));
    }
    if let Some(given) = time.as_ref().filter(|given| seconds(given).is_none()) {
        return Err(Refusal::new(
            time_key,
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

pub(super) fn section<T: Section>(node: &Node, name: &str) -> Checked<T> {
    let entries = node.entries(&format!("`{name}`"), "`{partition: long}`")?;
    let value = if entries.is_empty() {
        serde_json::json!({})
    } else {
        check(node, &schema_of::<T>(), name)?
    };
    let section: T =
        serde_json::from_value(value).map_err(|error| node.span.problem(error.to_string(), ""))?;
    if let Err(refusal) = section.settle() {
        let span = find_path(entries, &refusal.field).unwrap_or(node.span);
        return span.refuse(refusal.message, refusal.help);
    }
    Ok(section)
}

/// A YAML file of settings, with mistakes shown as they are in a manifest.
pub fn read_section<T: Section>(path: &Path, name: &str) -> Result<T, Error> {
    let text = yaml::read_text(path)
        .map_err(|error| Error::unplaced(format!("cannot read {}: {error}", path.display()), ""))?;
    let sources = [Source {
        name: path.display().to_string(),
        file: None,
        folder: Default::default(),
        text,
    }];
    yaml::parse(&sources[0].text, 0)
        .and_then(|root| section(&root, name))
        .map_err(|problem| problem.render(&sources))
}
