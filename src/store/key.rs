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

use super::FORMAT;
use crate::digest::Digest;
use crate::kind::Labels;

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
        let mut bytes = Encoding(Vec::with_capacity(512));
        bytes.count(FORMAT as usize);
        bytes.text(kind);
        bytes.map(code.iter(), |bytes, version| bytes.text(version));
        bytes.map(
            params.iter().filter(|(_, value)| !value.is_null()),
            Encoding::value,
        );
        bytes.map(files.iter(), |bytes, digest| {
            bytes.0.extend(digest.as_bytes())
        });
        bytes.map(inputs.iter(), |bytes, members| {
            bytes.count(members.len());
            for Member { labels, digest } in members {
                bytes.map(labels.iter(), Encoding::value);
                bytes.0.extend(digest.as_bytes());
            }
        });
        Key(Digest::of(&bytes.0))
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
        changes.extend(differing(files, &old.files).map(|name| format!("{name}: file changed")));
        // Code that only one side uses follows from a changed parameter.
        let revised = differing(code, &old.code).filter(|name| {
            changes.is_empty() || code.get(*name).and(old.code.get(*name)).is_some()
        });
        changes.extend(
            revised
                .map(|name| format!("code of {name} changed"))
                .collect::<Vec<_>>(),
        );
        changes.extend(differing(inputs, &old.inputs).map(|role| {
            match (old.inputs.get(role), inputs.get(role)) {
                (None, _) => format!("{role}: input added"),
                (_, None) => format!("{role}: input removed"),
                (Some(old), Some(new)) if old.len() != new.len() => {
                    format!("{role}: {} → {} members", old.len(), new.len())
                }
                _ => format!("{role}: input changed"),
            }
        }));
        changes
    }
}

/// Names the innermost fields that differ.
fn explain(path: &str, old: Option<&Value>, new: Option<&Value>, changes: &mut Vec<String>) {
    let show = |value: Option<&Value>| {
        value
            .filter(|value| !value.is_null())
            .map_or("none".into(), spell)
    };
    match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                explain(
                    &format!("{path}.{name}"),
                    old.get(name),
                    new.get(name),
                    changes,
                );
            }
        }
        _ if old == new => {}
        _ => changes.push(format!("{path}: {} → {}", show(old), show(new))),
    }
}

fn differing<'a, T: PartialEq>(
    new: &'a BTreeMap<String, T>,
    old: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = &'a String> {
    new.keys()
        .chain(old.keys())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter(|name| new.get(*name) != old.get(*name))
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
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(spell).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(entries) => {
            format!(
                "{{{}}}",
                entries
                    .iter()
                    .map(|(key, value)| format!("{key}: {}", spell(value)))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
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

    fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.0.push(b'n'),
            Value::Bool(flag) => self.0.extend([b'b', u8::from(*flag)]),
            Value::Number(number) => match number.as_i128() {
                Some(integer) => self.0.extend([&b"i"[..], &integer.to_le_bytes()].concat()),
                None => self.0.extend(
                    [
                        &b"f"[..],
                        &number.as_f64().unwrap_or_default().to_le_bytes(),
                    ]
                    .concat(),
                ),
            },
            Value::String(text) => {
                self.0.push(b's');
                self.text(text);
            }
            Value::Array(items) => {
                self.0.push(b'l');
                self.count(items.len());
                items.iter().for_each(|item| self.value(item));
            }
            Value::Object(entries) => {
                self.0.push(b'm');
                self.map(
                    entries.iter().filter(|(_, value)| !value.is_null()),
                    Self::value,
                );
            }
        }
    }
}
