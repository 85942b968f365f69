//! A job as plain data, so that it can travel to another machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::Digest;
use crate::kind::{
    Artifact, Background, Cost, Facts, Input, Inputs, Labels, Output, Params, Products,
    Registration, Together,
};
use crate::manifest::{Resources, instance_name};
use crate::store::{Description, Key, Made};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Order {
    pub key: Key,
    pub description: Description,
    /// What `describe` answered.
    pub facts: Facts,
    /// Where to read each of the description's files.
    pub sources: BTreeMap<String, PathBuf>,
    /// As far as it is known beforehand.
    pub made: Made,
    pub cost: Cost,
    pub together: Option<Together>,
    /// It is stored already, and runs only to be compared.
    pub is_repeat: bool,
}

impl Order {
    pub fn name(&self) -> String {
        instance_name(&self.made.stage, self.made.labels.clone())
    }

    pub fn source_digest(&self, name: &str) -> Digest {
        self.description.files[name]
    }
}

/// An order with what it takes to run it here.
#[derive(Clone)]
pub(super) struct Assignment {
    pub order: Order,
    pub params: Arc<Params>,
    pub inputs: Inputs,
    /// Its own time, plus that of the longest chain that waits for it.
    pub seconds_to_end: f64,
    /// A job that can run together with others waits for it.
    pub feeds_a_group: bool,
    pub must_run_here: bool,
    pub resources: Arc<Resources>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Packed {
    pub order: Order,
    params: Value,
    inputs: Vec<PackedInput>,
}

#[derive(Serialize, Deserialize)]
struct PackedInput {
    role: Arc<str>,
    labels: Arc<Labels>,
    artifact: Arc<Artifact>,
    background: Option<Arc<Background>>,
    kind: String,
    makes: String,
    outputs: Vec<String>,
    named: Vec<String>,
}

impl Assignment {
    pub fn pack(&self) -> Packed {
        Packed {
            order: self.order.clone(),
            params: self.params.given.clone(),
            inputs: self.inputs.0.iter().map(PackedInput::of).collect(),
        }
    }
}

impl Packed {
    /// The same program packed it, so `kinds` has all that it names.
    pub fn unpack(self, kinds: &[Registration], seconds_to_end: f64) -> Result<Assignment> {
        let kind = kind_named(kinds, &self.order.description.kind)?;
        let mut inputs = Vec::new();
        for input in self.inputs {
            inputs.push(input.unpack(kinds)?);
        }
        Ok(Assignment {
            order: self.order,
            params: Arc::new((kind.parse)(self.params)?),
            inputs: Inputs(inputs),
            seconds_to_end,
            feeds_a_group: false,
            must_run_here: true,
            resources: Arc::default(),
        })
    }
}

impl PackedInput {
    fn of(input: &Input) -> Self {
        let products = &input.products;
        Self {
            role: input.role.clone(),
            labels: input.labels.clone(),
            artifact: input.artifact.clone(),
            background: input.background.clone(),
            kind: products.kind.into(),
            makes: products.makes.clone(),
            outputs: products.outputs.iter().map(|it| it.name.into()).collect(),
            named: products.named.clone(),
        }
    }

    fn unpack(self, kinds: &[Registration]) -> Result<Input> {
        let mut products = Products {
            makes: self.makes,
            named: self.named,
            ..Products::of(&kind_named(kinds, &self.kind)?.signature)
        };
        let is_written = |output: &Output| self.outputs.iter().any(|name| name == output.name);
        products.outputs.retain(is_written);
        Ok(Input {
            role: self.role,
            labels: self.labels,
            artifact: self.artifact,
            background: self.background,
            products: Arc::new(products),
        })
    }
}

fn kind_named<'k>(kinds: &'k [Registration], name: &str) -> Result<&'k Registration> {
    let kind = kinds.iter().find(|kind| kind.signature.name == name);
    kind.with_context(|| format!("there is no kind `{name}`"))
}

/// How a job ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Ending {
    /// `differing` names the files that came out differently from a stored result, which stands.
    Ran {
        seconds: f64,
        expected_seconds: f64,
        differing: Vec<String>,
    },
    /// Another run stored it meanwhile.
    Found,
    /// An input was damaged and has been removed.
    InputLost,
    Interrupted,
    Failed {
        error: String,
        log: Option<PathBuf>,
    },
}

impl Ending {
    pub fn has_result(&self) -> bool {
        matches!(self, Self::Ran { .. } | Self::Found)
    }
}
