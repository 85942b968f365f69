//! A stage's checked parameters and files at one point.

use std::sync::Arc;

use super::axes::Axis;
use super::definitions::Definition;
use super::error::Checked;
use super::files::{Folders, name_copies, source_files};
use super::node::{Entry, find_entry, find_path};
use super::outline::Outline;
use super::parameters::check_map;
use super::points::Point;
use super::references::Resolver;
use super::stage::Setup;
use crate::kind::Registration;

/// What a stage's parameters can refer to.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub vars: &'a [Definition],
    pub axes: &'a [Axis],
    pub folders: Folders<'a>,
}

impl<'a> Scope<'a> {
    pub fn resolver(self, point: Option<&'a Point>) -> Resolver<'a> {
        Resolver::new(self.vars, self.axes, point)
    }

    pub fn setup(self, outline: &Outline, kind: &Registration, point: &Point) -> Checked<Setup> {
        let mut resolver = Resolver::new(self.vars, self.axes, Some(point));
        let mut entries = Vec::new();
        for entry in &outline.parameters {
            entries.push(entry.with_value(resolver.resolve(&entry.value)?));
        }
        let owner = format!("`{}`", kind.signature.name);
        let mut values = check_map(&entries, outline.span, &kind.schema, &owner)?;

        let mut files = Vec::new();
        for &parameter in kind.signature.sources {
            if let Some(entry) = find_entry(&entries, parameter)
                && !values[parameter].is_null()
            {
                if kind.reads_in_place {
                    values[format!("{parameter}_as_written")] = values[parameter].clone();
                }
                values[parameter] =
                    source_files(parameter, &entry.value, self.folders, &mut files)?;
            }
        }
        name_copies(&mut values, &files);

        let params = (kind.parse)(values).map_err(|refusal| {
            let span = find_path(&entries, &refusal.field).unwrap_or(outline.span);
            span.problem(refusal.message, refusal.help)
        })?;
        files.extend(params.companions.iter().cloned());
        Ok(Setup {
            params: Arc::new(params),
            files: files.into(),
            size: entries.iter().map(Entry::size).sum(),
        })
    }
}
