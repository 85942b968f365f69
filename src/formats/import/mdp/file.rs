//! What an MDP's file holds, whatever its layout.

use anyhow::{Context, Result, ensure};

/// States and actions go by their places in the file's lists.
pub struct Row {
    pub state: usize,
    pub action: usize,
    pub next_state: usize,
    pub probability: f64,
    pub reward: f64,
    pub terminal: bool,
}

pub struct MdpFile {
    pub states: Vec<String>,
    pub actions: Vec<String>,
    pub rows: Vec<Row>,
    /// The chance that an episode begins in each state.
    pub start: Option<Vec<f64>>,
    pub marks_terminals: bool,
    /// Columns or arrays.
    pub ignored: Vec<String>,
}

/// Sorts names, and drops repeats. As text, the state 10 would come before the state 2.
pub fn in_natural_order(mut names: Vec<String>) -> Vec<String> {
    names.sort_by_cached_key(|name| (name.parse::<i64>().unwrap_or(i64::MAX), name.clone()));
    names.dedup();
    names
}

/// Finds the parts of an MDP among a file's columns or arrays.
pub(super) struct Parts {
    /// The parameter in which users name them.
    parameter: &'static str,
    all: Vec<String>,
    pub unused: Vec<String>,
}

impl Parts {
    pub fn new(parameter: &'static str, names: Vec<String>) -> Self {
        Self {
            parameter,
            unused: names.clone(),
            all: names,
        }
    }

    fn listed(&self) -> String {
        format!("its {} are `{}`", self.parameter, self.all.join("`, `"))
    }

    /// The name that the user gave, or else the first of the usual ones that the file has.
    pub fn optional(&mut self, given: &Option<String>, usual: &[&str]) -> Result<Option<String>> {
        if let Some(name) = given {
            ensure!(
                self.all.contains(name),
                "it has no `{name}`; {}",
                self.listed()
            );
        }
        let own = |name: &&str| self.unused.iter().find(|it| it.eq_ignore_ascii_case(name));
        let found = given.as_ref().or(usual.iter().find_map(own)).cloned();
        self.unused.retain(|name| Some(name) != found.as_ref());
        Ok(found)
    }

    /// The part goes by the first of its usual names.
    pub fn required(&mut self, given: &Option<String>, usual: &[&str]) -> Result<String> {
        self.optional(given, usual)?.with_context(|| {
            let part = usual[0];
            format!(
                "it has no `{part}`, and {}: add `{}: {{{part}: NAME}}`",
                self.listed(),
                self.parameter
            )
        })
    }
}
