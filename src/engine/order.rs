//! A job as plain data, so that it can travel to another machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::Digest;
use crate::kind::{
    Artifact, Background, Cost, Facts, Input, Inputs, Labels, Params, Products, Registration,
    Together,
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
    order: Order,
    params: Value,
    inputs: Vec<PackedInput>,
}

#[derive(Serialize, Deserialize)]
struct PackedInput {
    role: Arc<str>,
    labels: Labels,
    artifact: Arc<Artifact>,
    background: Option<Arc<Background>>,
    kind: String,
    makes: String,
    outputs: Vec<String>,
    named: Vec<String>,
}

impl Assignment {
    pub fn pack(&self) -> Packed {
        let inputs = self.inputs.0.iter().cloned().map(
            |Input {
                 role,
                 labels,
                 artifact,
                 background,
                 products,
             }| PackedInput {
                role,
                labels,
                artifact,
                background,
                kind: products.kind.into(),
                makes: products.makes.clone(),
                outputs: products
                    .outputs
                    .iter()
                    .map(|output| output.name.into())
                    .collect(),
                named: products.named.clone(),
            },
        );
        Packed {
            order: self.order.clone(),
            params: self.params.given.clone(),
            inputs: inputs.collect(),
        }
    }
}

impl Packed {
    /// The same program packed it, so `kinds` has all that it names.
    pub fn unpack(self, kinds: &[Registration], seconds_to_end: f64) -> Result<Assignment> {
        let kind = |name: &str| {
            kinds
                .iter()
                .find(|kind| kind.signature.name == name)
                .with_context(|| format!("there is no kind `{name}`"))
        };
        let inputs = self.inputs.into_iter().map(
            |PackedInput {
                 role,
                 labels,
                 artifact,
                 background,
                 kind: name,
                 makes,
                 outputs,
                 named,
             }| {
                let mut products = Products {
                    makes,
                    named,
                    ..Products::of(&kind(&name)?.signature)
                };
                products
                    .outputs
                    .retain(|output| outputs.iter().any(|name| name == output.name));
                Ok(Input {
                    role,
                    labels,
                    artifact,
                    background,
                    products: Arc::new(products),
                })
            },
        );
        Ok(Assignment {
            inputs: Inputs(inputs.collect::<Result<_>>()?),
            params: Arc::new((kind(&self.order.description.kind)?.parse)(self.params)?),
            order: self.order,
            seconds_to_end,
            feeds_a_group: false,
            must_run_here: true,
            resources: Arc::default(),
        })
    }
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
