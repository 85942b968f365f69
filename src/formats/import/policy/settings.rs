//! The member `data` of a Stable-Baselines3 zip: the model's attributes, in JSON. One that JSON cannot hold comes as a
//! pickle, with its fields beside it as text.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::formats::import::array::Budget;
use crate::formats::import::pickle::{Object, Pickle};

pub fn with_pickle<T>(setting: &Value, read: impl FnOnce(Object) -> Result<T>) -> Result<T> {
    let text = setting[":serialized:"]
        .as_str()
        .context("its `data` lacks a setting")?;
    let bytes = BASE64_STANDARD.decode(text)?;
    read(Pickle::parse(&mut &bytes[..])?.root())
}

/// `gym.spaces.box.Box` of `<class 'gym.spaces.box.Box'>`. Any other text comes back whole.
pub fn class_path(setting: &Value) -> Option<&str> {
    let text = setting.as_str()?;
    let path = text
        .split_once("<class '")
        .and_then(|(_, rest)| rest.split_once("'>"));
    Some(path.map_or(text, |(path, _)| path))
}

/// A class of `package` goes by its name. Any other keeps its module, so that it cannot pass for one of those.
pub fn class_name<'a>(setting: &'a Value, package: &str) -> Option<&'a str> {
    let path = class_path(setting)?;
    match path.rsplit_once('.') {
        Some((module, name)) if module.starts_with(package) => Some(name),
        _ => Some(path),
    }
}

/// Older versions wrote every field as text.
pub fn is_true(setting: &Value) -> bool {
    *setting == true || setting == "True"
}

/// An attribute that is an array or a number. It has at least one value.
pub fn numbers(owner: Object, name: &str, budget: &Budget) -> Result<Vec<f64>> {
    let array = match owner.get(name) {
        Some(attribute) => attribute.array(budget)?,
        None => None,
    };
    let values = array
        .map(|array| array.values)
        .filter(|values| !values.is_empty());
    values.with_context(|| format!("it has no `{name}`"))
}
