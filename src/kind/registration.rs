//! Kinds with their types forgotten, so that the engine can hold a list of them.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::definition::{Cost, Kind, Refusal, Together};
use super::inputs::Inputs;
use super::job::Job;
use super::signature::{Products, Signature};
use crate::facts::Facts;

/// A [`Kind`]'s instance, with its type forgotten.
pub trait Work: Any + Send + Sync {
    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal>;
    fn notices(&self, inputs: &Inputs) -> Vec<String>;
    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)>;
    fn cost(&self, inputs: &Inputs) -> Cost;
    fn together(&self, inputs: &Inputs, engine: &str) -> Option<Together>;
    /// One job, or several of a group. They are all of this one's kind.
    fn run(&self, jobs: &[(&dyn Work, &Job)]) -> Vec<Result<()>>;
}

struct Erased<K>(K);

impl<K: Kind> Work for Erased<K> {
    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        self.0.describe(inputs)
    }
    fn notices(&self, inputs: &Inputs) -> Vec<String> {
        self.0.notices(inputs)
    }
    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        self.0.code(inputs)
    }
    fn cost(&self, inputs: &Inputs) -> Cost {
        self.0.cost(inputs)
    }
    fn together(&self, inputs: &Inputs, engine: &str) -> Option<Together> {
        self.0.together(inputs, engine)
    }
    fn run(&self, jobs: &[(&dyn Work, &Job)]) -> Vec<Result<()>> {
        let mut typed = Vec::new();
        for &(work, job) in jobs {
            let erased = (work as &dyn Any).downcast_ref::<Self>();
            typed.push((&erased.expect("a group is of one kind").0, job));
        }
        K::run_together(&typed)
    }
}

/// One instance's parameters, both typed and as plain data with every default filled in.
pub struct Params {
    pub work: Box<dyn Work>,
    pub values: Value,
    /// What was parsed, for another process to parse again.
    pub given: Value,
    pub products: Arc<Products>,
    pub companions: Vec<(String, PathBuf)>,
}

/// An entry in the list of kinds that the engine is given.
pub struct Registration {
    pub signature: Signature,
    /// The JSON Schema of the parameters, without references.
    pub schema: Value,
    pub reads_in_place: bool,
    pub parse: fn(Value) -> Result<Params, Refusal>,
}

impl Registration {
    pub fn of<K: Kind>() -> Self {
        Self {
            signature: K::SIGNATURE,
            schema: schema_of::<K>(),
            reads_in_place: K::READS_IN_PLACE,
            parse: parse::<K>,
        }
    }
}

fn parse<K: Kind>(given: Value) -> Result<Params, Refusal> {
    let refusal = |error: serde_json::Error| Refusal::new("", error.to_string(), "");
    let mut kind: K = serde_json::from_value(given.clone()).map_err(refusal)?;
    kind.settle()?;
    Ok(Params {
        values: serde_json::to_value(&kind).map_err(refusal)?,
        given,
        products: Arc::new(kind.products()),
        companions: kind.companions(),
        work: Box::new(Erased(kind)),
    })
}

/// A type's JSON Schema, without references.
pub fn schema_of<T: JsonSchema>() -> Value {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}
