//! Checks parameters against their kind's JSON Schema, so that each mistake is shown at its own node.
//!
//! This understands the part of JSON Schema that schemars derives for structs, enums, options, lists and maps.

use serde_json::Value;

use super::error::{Checked, Span, suggest};
use super::yaml::{Data, Entry, Node, refuse_unknown_keys};

/// The entries of a map as JSON.
pub(super) fn check_map(
    entries: &[Entry],
    span: Span,
    schema: &Value,
    owner: &str,
) -> Checked<Value> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let known: Vec<_> = properties.map(|(name, _)| name.as_str()).collect();
    let free = &schema["additionalProperties"];
    if !free.is_object() {
        refuse_unknown_keys(entries, &known, owner)?;
    }
    for name in list(&schema["required"]).iter().filter_map(Value::as_str) {
        if entries.iter().all(|entry| entry.key != name) {
            return span.refuse(
                format!("{owner} needs `{name}`"),
                format!("add it: {}", describe(&schema["properties"][name])),
            );
        }
    }
    entries
        .iter()
        .map(|Entry { key, value, .. }| {
            Ok((
                key.clone(),
                check(value, schema["properties"].get(key).unwrap_or(free), key)?,
            ))
        })
        .collect()
}

pub(super) fn check(node: &Node, whole_schema: &Value, name: &str) -> Checked<Value> {
    let refuse = |help: String| {
        node.span.refuse(
            format!("`{name}` must be {}, not {node}", describe(whole_schema)),
            help,
        )
    };
    let Some(schema) = alternatives(whole_schema)
        .into_iter()
        .find(|schema| has_type(node, schema))
    else {
        return refuse(
            whole_schema["description"]
                .as_str()
                .unwrap_or_default()
                .into(),
        );
    };
    match &node.data {
        Data::Map(entries) => check_map(entries, node.span, schema, &format!("`{name}`")),
        Data::List(items) => {
            let length = items.len() as f64;
            if beyond(schema, "minItems", |least| length < least)
                || beyond(schema, "maxItems", |most| length > most)
            {
                return refuse(String::new());
            }
            items
                .iter()
                .map(|item| check(item, &schema["items"], name))
                .collect()
        }
        Data::Scalar(value) => {
            let choices = list(&schema["enum"]);
            if !choices.is_empty() && !choices.contains(value) {
                return refuse(suggest(
                    node.text().unwrap_or_default(),
                    choices.iter().filter_map(Value::as_str),
                ));
            }
            let out_of_range = value.as_f64().is_some_and(|number| {
                beyond(schema, "minimum", |least| number < least)
                    || beyond(schema, "exclusiveMinimum", |least| number <= least)
                    || beyond(schema, "maximum", |most| number > most)
                    || beyond(schema, "exclusiveMaximum", |most| number >= most)
            });
            if out_of_range {
                refuse(
                    whole_schema["description"]
                        .as_str()
                        .unwrap_or_default()
                        .into(),
                )
            } else {
                Ok(value.clone())
            }
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn alternatives(schema: &Value) -> Vec<&Value> {
    match schema.get("anyOf") {
        Some(options) => list(options).iter().flat_map(alternatives).collect(),
        None => vec![schema],
    }
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    schema["type"]
        .as_str()
        .into_iter()
        .chain(list(&schema["type"]).iter().filter_map(Value::as_str))
}

fn beyond(schema: &Value, keyword: &str, is_beyond: impl Fn(f64) -> bool) -> bool {
    schema[keyword].as_f64().is_some_and(is_beyond)
}

fn has_type(node: &Node, schema: &Value) -> bool {
    types(schema).any(|name| match (&node.data, name) {
        (Data::Scalar(Value::Number(number)), "integer") => !number.is_f64(),
        (Data::Scalar(Value::Number(_)), "number")
        | (Data::Scalar(Value::String(_)), "string")
        | (Data::Scalar(Value::Bool(_)), "boolean")
        | (Data::Scalar(Value::Null), "null")
        | (Data::List(_), "array")
        | (Data::Map(_), "object") => true,
        _ => false,
    })
}

/// What a schema accepts, in words.
pub fn describe(schema: &Value) -> String {
    let options = alternatives(schema).into_iter().flat_map(|schema| {
        types(schema)
            .filter(|&name| name != "null")
            .map(move |name| match (name, list(&schema["enum"])) {
                (_, [only]) => format!("`{}`", only.as_str().unwrap_or_default()),
                (_, choices @ [_, ..]) => {
                    let choices: Vec<_> = choices
                        .iter()
                        .filter_map(Value::as_str)
                        .map(|it| format!("`{it}`"))
                        .collect();
                    format!("one of {}", choices.join(", "))
                }
                ("integer", _) => format!("a whole number{}", range(schema, "minimum", "maximum")),
                ("number", _) => format!("a number{}", range(schema, "minimum", "maximum")),
                ("array", _) => match range(schema, "minItems", "maxItems").as_str() {
                    "" => format!("a list (each {})", describe(&schema["items"])),
                    length => format!(
                        "a list (length{length}, each {})",
                        describe(&schema["items"])
                    ),
                },
                ("object", _) if schema["additionalProperties"].is_object() => {
                    format!(
                        "a map of names (each to {})",
                        describe(&schema["additionalProperties"])
                    )
                }
                ("object", _) => {
                    let keys = schema["properties"]
                        .as_object()
                        .into_iter()
                        .flatten()
                        .map(|(key, _)| format!("`{key}`"));
                    format!("a map of {}", keys.collect::<Vec<_>>().join(" and "))
                }
                ("boolean", _) => "`true` or `false`".into(),
                _ => "text".into(),
            })
    });
    options.collect::<Vec<_>>().join(" or ")
}

fn range(schema: &Value, least: &str, most: &str) -> String {
    match (schema.get(least), schema.get(most)) {
        (Some(least), Some(most)) if least == most => format!(" {least}"),
        (Some(least), Some(most)) => format!(" from {least} to {most}"),
        _ => {
            let words = [
                (least, "of at least"),
                ("exclusiveMinimum", "above"),
                (most, "up to"),
                ("exclusiveMaximum", "below"),
            ];
            let parts = words
                .iter()
                .filter_map(|(keyword, words)| Some(format!(" {words} {}", schema.get(keyword)?)));
            parts.collect::<Vec<_>>().join(" and")
        }
    }
}
