//! Checks parameters against their kind's JSON Schema, so that each mistake is shown at its own node.
//!
//! This understands the part of JSON Schema that schemars derives for structs, enums, options, lists and maps.

use serde_json::Value;

use super::error::{Checked, Span};
use super::node::{Data, Entry, Node, find_entry, refuse_unknown_keys};
use crate::spelling::suggest;

/// The entries of a map as JSON.
pub(super) fn check_map(
    entries: &[Entry],
    span: Span,
    schema: &Value,
    owner: &str,
) -> Checked<Value> {
    let properties = &schema["properties"];
    let other_properties = &schema["additionalProperties"];
    if !other_properties.is_object() {
        refuse_unknown_keys(entries, &property_names(schema), owner)?;
    }
    for name in list(&schema["required"]).iter().filter_map(Value::as_str) {
        if find_entry(entries, name).is_none() {
            let help = format!("add it: {}", describe(&properties[name]));
            return span.refuse(format!("{owner} needs `{name}`"), help);
        }
    }
    let mut values = serde_json::Map::new();
    for Entry { key, value, .. } in entries {
        let property = properties.get(key).unwrap_or(other_properties);
        values.insert(key.clone(), check(value, property, key)?);
    }
    Ok(values.into())
}

pub(super) fn check(node: &Node, whole_schema: &Value, name: &str) -> Checked<Value> {
    let refuse = |help: &str| {
        let message = format!("`{name}` must be {}, not {node}", describe(whole_schema));
        node.span.refuse(message, help)
    };
    let meaning = whole_schema["description"].as_str().unwrap_or_default();
    let options = alternatives(whole_schema);
    let Some(schema) = options.into_iter().find(|schema| has_type(node, schema)) else {
        return refuse(meaning);
    };
    match &node.data {
        Data::Map(entries) => check_map(entries, node.span, schema, &format!("`{name}`")),
        Data::List(items) if !allows_length(schema, items.len()) => refuse(""),
        Data::List(items) => items
            .iter()
            .map(|item| check(item, &schema["items"], name))
            .collect(),
        Data::Scalar(value) => {
            let choices = list(&schema["enum"]);
            if !choices.is_empty() && !choices.contains(value) {
                let choices = choices.iter().filter_map(Value::as_str);
                return refuse(&suggest(node.text().unwrap_or_default(), choices));
            }
            if value
                .as_f64()
                .is_some_and(|number| !allows_number(schema, number))
            {
                return refuse(meaning);
            }
            Ok(value.clone())
        }
    }
}

pub(super) fn property_names(schema: &Value) -> Vec<&str> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties.map(|(name, _)| name.as_str()).collect()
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

fn allows_length(schema: &Value, length: usize) -> bool {
    let bound = |keyword: &str| schema[keyword].as_u64();
    bound("minItems").is_none_or(|least| length as u64 >= least)
        && bound("maxItems").is_none_or(|most| length as u64 <= most)
}

fn allows_number(schema: &Value, number: f64) -> bool {
    let bound = |keyword: &str| schema[keyword].as_f64();
    bound("minimum").is_none_or(|least| number >= least)
        && bound("exclusiveMinimum").is_none_or(|least| number > least)
        && bound("maximum").is_none_or(|most| number <= most)
        && bound("exclusiveMaximum").is_none_or(|most| number < most)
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
    let mut options = Vec::new();
    for schema in alternatives(schema) {
        for type_name in types(schema).filter(|&name| name != "null") {
            options.push(describe_type(type_name, schema));
        }
    }
    options.join(" or ")
}

fn describe_type(type_name: &str, schema: &Value) -> String {
    let quoted = |name: &str| format!("`{name}`");
    let choices = list(&schema["enum"]).iter().filter_map(Value::as_str);
    let choices: Vec<_> = choices.map(quoted).collect();
    match type_name {
        _ if choices.len() == 1 => choices.concat(),
        _ if choices.len() > 1 => format!("one of {}", choices.join(", ")),
        "integer" => format!("a whole number{}", range(schema, "minimum", "maximum")),
        "number" => format!("a number{}", range(schema, "minimum", "maximum")),
        "array" => {
            let item = describe(&schema["items"]);
            match range(schema, "minItems", "maxItems").as_str() {
                "" => format!("a list (each {item})"),
                length => format!("a list (length{length}, each {item})"),
            }
        }
        "object" if schema["additionalProperties"].is_object() => {
            let value = describe(&schema["additionalProperties"]);
            format!("a map of names (each to {value})")
        }
        "object" => {
            let keys: Vec<_> = property_names(schema).into_iter().map(quoted).collect();
            format!("a map of {}", keys.join(" and "))
        }
        "boolean" => "`true` or `false`".into(),
        _ => "text".into(),
    }
}

/// Such as " from 0 to 1", for the keywords of a lower and an upper bound.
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
