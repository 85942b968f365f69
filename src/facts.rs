//! What an artifact knows of itself: its task, policy, discount, source.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::marker::PhantomData;
use std::str::FromStr;

use anyhow::{Context, Result};

/// Facts as records and the metadata of files hold them. Code reads and writes them as a [`Fact`].
pub type Facts = BTreeMap<String, String>;

/// The name and the type of one fact.
pub struct Fact<T> {
    pub name: &'static str,
    value: PhantomData<fn() -> T>,
}

impl<T> Fact<T> {
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            value: PhantomData,
        }
    }
}

impl<T> Clone for Fact<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Fact<T> {}

pub trait Known {
    fn fact<T: FromStr>(&self, fact: Fact<T>) -> Option<T>;

    /// Makes a fact known, or with `None` leaves it as it is.
    fn set<T: Display>(&mut self, fact: Fact<T>, value: impl Into<Option<T>>);

    fn required<T: FromStr>(&self, fact: Fact<T>) -> Result<T> {
        self.fact(fact)
            .with_context(|| format!("an artifact does not know its `{}`", fact.name))
    }
}

impl Known for Facts {
    fn fact<T: FromStr>(&self, fact: Fact<T>) -> Option<T> {
        self.get(fact.name)?.parse().ok()
    }

    fn set<T: Display>(&mut self, fact: Fact<T>, value: impl Into<Option<T>>) {
        if let Some(value) = value.into() {
            self.insert(fact.name.into(), value.to_string());
        }
    }
}
