//! Results, as the stages that take them see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::signature::Products;
use crate::digest::Digest;
use crate::facts::{Fact, Facts, Known};

/// Axis names, with a value of each.
pub type Labels = BTreeMap<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub digest: Digest,
    pub size: u64,
}

/// The result of an instance. While a manifest is only checked it has no files, and its `id` stands for its recipe.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Artifact {
    /// The digest of what is passed on.
    pub id: Digest,
    pub facts: Facts,
    pub files: BTreeMap<String, StoredFile>,
    /// What its job said through `Host::remark`. They are no part of `id`, so a kind that writes its inputs'
    /// remarks into a file must take them from a [`Background`].
    pub remarks: Vec<String>,
}

impl Artifact {
    pub fn fact<T: std::str::FromStr>(&self, fact: Fact<T>) -> Option<T> {
        self.facts.fact(fact)
    }
}

/// Something that qualifies the results of a stage, or of some of its instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    /// Where several stages make the same remark, the first of them.
    pub stage: String,
    /// Whose results, in words: `q`, `q [seed=0]`, or `q [seed=0] and 9 more`.
    pub about: String,
    pub text: String,
}

impl std::fmt::Display for Remark {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.about, self.text)
    }
}

/// What a reader must know of the inputs in one role, and their files do not say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Background {
    /// On the inputs, and on all that they were made from.
    pub remarks: Vec<Remark>,
    /// Each of their axes that is not all numbers, with its labels in the manifest's order.
    pub text_axes: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub role: Arc<str>,
    /// The values of the pooled axes, for a member of a group.
    pub labels: Arc<Labels>,
    pub products: Arc<Products>,
    pub artifact: Arc<Artifact>,
    /// For a role that `is_shown`, its first member carries this for all.
    pub background: Option<Arc<Background>>,
}

/// An instance's inputs, role by role.
#[derive(Clone, Debug, Default)]
pub struct Inputs(pub Vec<Input>);

impl Inputs {
    pub fn group(&self, role: &str) -> impl Iterator<Item = &Input> {
        self.0.iter().filter(move |input| &*input.role == role)
    }

    pub fn background(&self, role: &str) -> Option<&Background> {
        self.group(role).next()?.background.as_deref()
    }

    pub fn optional(&self, role: &str) -> Option<&Artifact> {
        self.group(role).next().map(|input| &*input.artifact)
    }

    /// # Panics
    /// If the signature does not require this role.
    pub fn get(&self, role: &str) -> &Artifact {
        self.optional(role)
            .unwrap_or_else(|| panic!("`{role}` is not a required input"))
    }
}
