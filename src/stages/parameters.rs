//! Parameter types that several kinds share. Each carries its range.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::domain::Horizon;
use crate::kind::Refusal;

pub const MOST_MEMBERS: usize = 16;

macro_rules! ranged {
    ($($(#[$doc:meta])* $name:ident($type:ty) $schema:tt)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub struct $name(pub $type);

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

ranged! {
    Count(usize) {"type": "integer", "minimum": 1, "maximum": 10_000_000_000u64}
    Episodes(usize) {"type": "integer", "minimum": 1, "maximum": 1_000_000}
    Steps(usize) {"type": "integer", "minimum": 1, "maximum": 100_000}
    Members(usize) {"type": "integer", "minimum": 2, "maximum": MOST_MEMBERS}
    BatchSize(usize) {"type": "integer", "minimum": 1, "maximum": 65_536}
    Widths(Vec<usize>) {"type": "array", "maxItems": 32, "items": {"type": "integer", "minimum": 1, "maximum": 16_384}}
    Fraction(f64) {"type": "number", "minimum": 0, "maximum": 1}
    /// A fraction that must stay below 1, such as a discount.
    BelowOne(f64) {"type": "number", "minimum": 0, "exclusiveMaximum": 1}
    /// The share of a distribution that lies below a quantile.
    Level(f64) {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
    /// A Polyak step.
    Tau(f64) {"type": "number", "exclusiveMinimum": 0, "maximum": 1}
    Positive(f64) {"type": "number", "exclusiveMinimum": 0}
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum All {
    #[default]
    All,
}

/// The word `all`, or a choice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum AllOr<T> {
    All(All),
    Only(T),
}

impl<T> Default for AllOr<T> {
    fn default() -> Self {
        Self::All(All::All)
    }
}

impl<T> AllOr<T> {
    pub fn only(&self) -> Option<&T> {
        match self {
            Self::All(_) => None,
            Self::Only(choice) => Some(choice),
        }
    }
}

/// The paper's values.
pub mod paper {
    use super::{BatchSize, BelowOne, Count, Fraction, Positive, Tau, Widths};

    pub fn million() -> Count {
        Count(1_000_000)
    }

    pub fn hidden() -> Widths {
        Widths(vec![256, 256])
    }

    pub fn batch_size() -> BatchSize {
        BatchSize(256)
    }

    pub fn learning_rate() -> Positive {
        Positive(3e-4)
    }

    pub fn tau() -> Tau {
        Tau(5e-3)
    }

    pub fn gamma() -> BelowOne {
        BelowOne(0.99)
    }

    pub fn gamma_up_to_one() -> Fraction {
        Fraction(gamma().0)
    }
}

pub fn no_noise() -> Fraction {
    Fraction(0.0)
}

/// The multiply-adds of one row's forward pass through a network with one output.
pub fn multiply_adds(inputs: usize, hidden: &[usize]) -> f64 {
    let widths = [&[inputs], hidden, &[1]].concat();
    widths
        .windows(2)
        .map(|pair| (pair[0] * pair[1]) as f64)
        .sum()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Infinite {
    Infinite,
}

/// A number of steps, or the word `infinite`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum HorizonSteps {
    Steps(Count),
    Infinite(Infinite),
}

/// Where a horizon is infinite by default.
pub fn horizon_of(parameter: &Option<HorizonSteps>) -> Horizon {
    match parameter {
        Some(HorizonSteps::Steps(steps)) => Horizon::Steps(steps.0),
        _ => Horizon::Infinite,
    }
}

/// Gives an infinite horizon one spelling, and refuses it without a discount.
pub fn settle_horizon(parameter: &mut Option<HorizonSteps>, gamma: f64) -> Result<(), Refusal> {
    if horizon_of(parameter) != Horizon::Infinite {
        return Ok(());
    }
    *parameter = None;
    if gamma < 1.0 {
        return Ok(());
    }
    Err(Refusal::new(
        "gamma",
        "with an infinite horizon, `gamma` must be below 1",
        "add `horizon: N`, such as the task's time limit, or lower `gamma`",
    ))
}

/// One value, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OneOrMany<T> {
    One(T),
    Many(#[schemars(length(min = 1))] Vec<T>),
}

impl<T> OneOrMany<T> {
    pub fn all(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

/// Text, which YAML may have read as a number or a boolean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Word(pub String);

impl TryFrom<Value> for Word {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("a word is text, a number or a boolean"),
        }
    }
}

impl JsonSchema for Word {
    fn schema_name() -> Cow<'static, str> {
        "Word".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// Text, a number or a boolean, as it was written.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Plain {
    Flag(bool),
    Number(serde_json::Number),
    Text(String),
}

/// A number, or arithmetic on numbers.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Formula {
    Number(f64),
    Text(String),
}

impl Default for Formula {
    fn default() -> Self {
        Self::Number(0.0)
    }
}

impl Formula {
    pub fn value(&self) -> anyhow::Result<f64> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Text(text) => crate::sim::expression::constant(text),
        }
    }
}

/// A map whose order matters.
#[derive(Deserialize)]
#[serde(try_from = "Map<String, Value>", bound = "T: DeserializeOwned")]
pub struct InOrder<T>(pub Vec<(String, T)>);

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: DeserializeOwned> TryFrom<Map<String, Value>> for InOrder<T> {
    type Error = serde_json::Error;

    fn try_from(map: Map<String, Value>) -> Result<Self, Self::Error> {
        map.into_iter()
            .map(|(name, item)| Ok((name, serde_json::from_value(item)?)))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// A key sorts its maps, so each item says where it stands.
impl<T: Serialize> Serialize for InOrder<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Placed<'a, T> {
            position: usize,
            #[serde(flatten)]
            item: &'a T,
        }
        serializer.collect_map(
            self.0
                .iter()
                .zip(1..)
                .map(|((name, item), position)| (name, Placed { position, item })),
        )
    }
}

impl<T: JsonSchema> JsonSchema for InOrder<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("InOrder{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        std::collections::BTreeMap::<String, T>::json_schema(generator)
    }
}
