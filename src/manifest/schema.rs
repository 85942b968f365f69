//! The JSON Schema of a whole manifest, for editors.

use serde_json::{Map, Value, json};

use super::outline::{OVER, RESOURCES};
use super::resources::Resources;
use super::stage::CONCAT;
use crate::kind::{Gathers, Place, Registration, schema_of};

pub fn json_schema(kinds: &[Registration]) -> Value {
    let mut stage: Map<_, _> = kinds
        .iter()
        .map(|kind| (kind.signature.name.to_owned(), kind_schema(kind)))
        .collect();
    let members =
        json!({"type": "object", "additionalProperties": {"$ref": "#/definitions/input"}});
    let about = "Puts stages with the same kind of result side by side, along a new axis.";
    stage.insert(
        CONCAT.into(),
        json!({"description": about, "type": "object", "maxProperties": 1, "additionalProperties": members}),
    );
    let mut resources = schema_of::<Resources>();
    allow_references(&mut resources);
    resources["additionalProperties"] = false.into();
    stage.insert(RESOURCES.into(), resources);
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "trustbell manifest",
        "type": "object",

        "additionalProperties": false,
        "properties": {
            "include": {"description": "Manifests whose definitions to bring in.", "type": ["string", "array"], "items": {"type": "string"}},
            "axes": {"description": "What to sweep: for each name, a list of values or `{range: N}`.", "type": "object"},
            "vars": {"description": "Constants, used as `$name`.", "type": "object"},
            "exclude": {"description": "Points to leave out of every stage that has all the axes named.", "type": ["array", "object"], "items": {"type": "object"}},
            "targets": {"description": "Included stages to run, though no stage here needs them.", "type": ["string", "array"], "items": {"type": "string"}},
            "stages": {
                "description": "The stages, by name. Each has one kind.",
                "type": "object",
                "additionalProperties": {"type": "object", "minProperties": 1, "maxProperties": 2, "additionalProperties": false, "properties": stage},
            },
        },
        "definitions": {
            "indirect": {"description": "A reference, or a number that YAML parsers may read as text.", "type": "string", "pattern": "\\$|^[0-9][0-9_.]*([eE][-+]?[0-9]+)?$"},
            "input": {"anyOf": [
                {"type": "string"},
                {"type": "object", "required": ["stage"], "additionalProperties": false, "properties": {"stage": {"type": "string"}, "where": {"type": "object"}}},
            ]},
        },
    })
}

fn kind_schema(kind: &Registration) -> Value {
    let mut parameters = kind.schema.clone();
    allow_references(&mut parameters);
    let mut properties = Map::new();
    let mut required = Vec::new();
    let roles = kind.signature.roles;
    for role in roles {
        let input = json!({"description": role.help, "allOf": [{"$ref": "#/definitions/input"}]});
        let property = match role.place {
            Place::Key => input,
            Place::Map => {
                json!({"description": role.help, "type": "object", "additionalProperties": input})
            }
            Place::Within(key) => {
                // `allow_references` has made each of the two levels the first of two options.
                let map = &mut parameters["properties"][role.name]["anyOf"][0];
                let item = &mut map["additionalProperties"]["anyOf"][0];
                item["properties"][key] = input;
                continue;
            }
        };
        properties.insert(role.name.into(), property);
        if !role.optional {
            required.push(json!(role.name));
        }
    }
    if let Some(role) = roles.iter().find(|role| role.gathers.reads_over()) {
        let about = "The axes to pool. The stage still varies over the others.";
        let over =
            json!({"description": about, "type": ["string", "array"], "items": {"type": "string"}});
        properties.insert(OVER.into(), over);
        if role.gathers == Gathers::Over {
            required.push(json!(OVER));
        }
    }
    if let Some(own) = parameters["properties"].as_object() {
        properties.extend(own.clone());
    }
    if let Some(own) = parameters["required"].as_array() {
        required.extend_from_slice(own);
    }
    json!({
        "description": parameters["description"],
        "type": "object",
        "required": required,
        "additionalProperties": false,
        "properties": properties,
    })
}

/// Lets every value inside `schema` be given as `$name`.
fn allow_references(schema: &mut Value) {
    for (keyword, inner) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(properties)) => {
                properties.values_mut().for_each(or_reference)
            }
            ("anyOf", Value::Array(options)) => options.iter_mut().for_each(allow_references),
            ("items" | "additionalProperties", items @ Value::Object(_)) => or_reference(items),
            _ => {}
        }
    }
}

fn or_reference(schema: &mut Value) {
    allow_references(schema);
    // Editors look for these two beside the options, and not inside one.
    let mut outer = Map::new();
    for key in ["description", "default"] {
        if let Some(value) = schema.as_object_mut().and_then(|it| it.shift_remove(key)) {
            outer.insert(key.into(), value);
        }
    }
    outer.insert(
        "anyOf".into(),
        json!([schema, {"$ref": "#/definitions/indirect"}]),
    );
    *schema = outer.into();
}
