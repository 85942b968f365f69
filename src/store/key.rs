//! What identifies an instance, and its hash.
//!
//! | in the key | left out |
//! |---|---|
//! | the store's format and the stage's kind | stage names, comments, the order of axes |
//! | the versions of the code used, and the task | threads, engine, CPU |
//! | the parameters, with defaults and without nulls | how a number is spelled |
//! | the digest of each named file | its path |
//! | each input's role and digest, and a gathered one's labels | how the input was made |

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::Digest;
use crate::kind::Labels;

/// The version of the store: of its layout, and of how keys are made.
pub(super) const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub(super) Digest);

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl From<Key> for Digest {
    fn from(key: Key) -> Self {
        key.0
    }
}

/// A job as plain data. It feeds both the key and the explanation of a rerun, so the two cannot disagree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub kind: String,
    pub code: BTreeMap<String, String>,
    pub params: BTreeMap<String, Value>,
    pub files: BTreeMap<String, Digest>,
    pub inputs: BTreeMap<String, Vec<Member>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    pub digest: Digest,
}

impl Description {
    /// BLAKE3 of the encoding that docs/cache.md specifies.
    pub fn key(&self) -> Key {
        let Self {
            kind,
            code,
            params,
            files,
            inputs,
        } = self;
        let mut encoding = Encoding(Vec::with_capacity(512));
        encoding.count(FORMAT as usize);
        encoding.text(kind);
        encoding.map(code.iter(), |encoding, version| encoding.text(version));
        encoding.values_without_nulls(params.iter());
        encoding.map(files.iter(), Encoding::digest);
        encoding.map(inputs.iter(), |encoding, members| {
            encoding.count(members.len());
            for member in members {
                encoding.map(member.labels.iter(), Encoding::value);
                encoding.digest(&member.digest);
            }
        });
        Key(Digest::of(&encoding.0))
    }

    /// What differs from an earlier description, in words.
    pub fn changes_since(&self, old: &Self) -> Vec<String> {
        let Self {
            kind,
            code,
            params,
            files,
            inputs,
        } = self;
        if *kind != old.kind {
            return vec![format!("kind: {} → {kind}", old.kind)];
        }

        let mut changes = Vec::new();
        for name in differing(params, &old.params) {
            explain(name, old.params.get(name), params.get(name), &mut changes);
        }
        for name in differing(files, &old.files) {
            changes.push(format!("{name}: file changed"));
        }
        // Code that only one side uses follows from a changed parameter.
        let is_explained = !changes.is_empty();
        for name in differing(code, &old.code) {
            if !is_explained || code.contains_key(name) && old.code.contains_key(name) {
                changes.push(format!("code of {name} changed"));
            }
        }
        for role in differing(inputs, &old.inputs) {
            changes.push(match (old.inputs.get(role), inputs.get(role)) {
                (None, _) => format!("{role}: input added"),
                (_, None) => format!("{role}: input removed"),
                (Some(old), Some(new)) if old.len() != new.len() => {
                    format!("{role}: {} → {} members", old.len(), new.len())
                }
                _ => format!("{role}: input changed"),
            });
        }
        changes
    }
}

/// Names the innermost fields that differ.
fn explain(path: &str, old: Option<&Value>, new: Option<&Value>, changes: &mut Vec<String>) {
    let show = |value: Option<&Value>| match value {
        None | Some(Value::Null) => "none".into(),
        Some(value) => spell(value),
    };
    match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            for name in names {
                let path = format!("{path}.{name}");
                explain(&path, old.get(name), new.get(name), changes);
            }
        }
        _ if old == new => {}
        _ => changes.push(format!("{path}: {} → {}", show(old), show(new))),
    }
}

fn differing<'a, T: PartialEq>(
    new: &'a BTreeMap<String, T>,
    old: &'a BTreeMap<String, T>,
) -> BTreeSet<&'a String> {
    let names = new.keys().chain(old.keys());
    names
        .filter(|&name| new.get(name) != old.get(name))
        .collect()
}

/// A parameter as a manifest would have it.
pub fn spell(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => match number.as_f64() {
            Some(small) if small != 0.0 && small.abs() < 0.01 => format!("{small:e}"),
            Some(float) if number.is_f64() => float.to_string(),
            _ => number.to_string(),
        },
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(spell).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(entries) => {
            let spell_entry = |(name, value)| format!("{name}: {}", spell(value));
            let entries: Vec<_> = entries.iter().map(spell_entry).collect();
            format!("{{{}}}", entries.join(", "))
        }
        other => other.to_string(),
    }
}

struct Encoding(Vec<u8>);

impl Encoding {
    fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_le_bytes());
    }

    fn text(&mut self, text: &str) {
        self.count(text.len());
        self.0.extend(text.as_bytes());
    }

    fn map<'a, T: 'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a String, &'a T)>,
        encode: impl Fn(&mut Self, &T),
    ) {
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|(name, _)| *name);
        self.count(entries.len());
        for (name, value) in entries {
            self.text(name);
            encode(self, value);
        }
    }

    fn digest(&mut self, digest: &Digest) {
        self.0.extend(digest.as_bytes());
    }

    fn values_without_nulls<'a>(&mut self, entries: impl Iterator<Item = (&'a String, &'a Value)>) {
        self.map(entries.filter(|(_, value)| !value.is_null()), Self::value);
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.0.push(b'n'),
            Value::Bool(flag) => self.0.extend([b'b', u8::from(*flag)]),
            Value::Number(number) => {
                if let Some(integer) = number.as_i128() {
                    self.0.push(b'i');
                    self.0.extend(integer.to_le_bytes());
                } else {
                    self.0.push(b'f');
                    self.0
                        .extend(number.as_f64().unwrap_or_default().to_le_bytes());
                }
            }
            Value::String(text) => {
                self.0.push(b's');
                self.text(text);
            }
            Value::Array(items) => {
                self.0.push(b'l');
                self.count(items.len());
                for item in items {
                    self.value(item);
                }
            }
            Value::Object(entries) => {
                self.0.push(b'm');
                self.values_without_nulls(entries.iter());
            }
        }
    }
}
