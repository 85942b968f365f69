//! Parameter types that several kinds share. Each carries its range.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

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
    BatchSize(usize) {"type": "integer", "minimum": 1, "maximum": 65_536}
    Widths(Vec<usize>) {"type": "array", "maxItems": 32, "items": {"type": "integer", "minimum": 1, "maximum": 16_384}}
    Fraction(f64) {"type": "number", "minimum": 0, "maximum": 1}
    /// A fraction that must stay below 1, such as a discount.
    BelowOne(f64) {"type": "number", "minimum": 0, "exclusiveMaximum": 1}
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
    use super::{BatchSize, BelowOne, Count, Positive, Tau, Widths};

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
}

pub fn no_noise() -> Fraction {
    Fraction(0.0)
}

impl Widths {
    /// The multiply-adds of one forward pass over one row.
    pub fn multiply_adds(&self, inputs: usize) -> f64 {
        [&[inputs], &self.0[..], &[1]].concat().windows(2).map(|pair| (pair[0] * pair[1]) as f64).sum()
    }
}
