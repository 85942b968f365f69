//! An input as it is written: `STAGE`, or `{stage: STAGE, where: {…}}`.

use std::sync::Arc;

use super::definitions::{Definitions, check_name};
use super::error::{Checked, Span};
use super::node::{Entry, find_entry, refuse_unknown_keys};
use super::references::Resolver;
use crate::kind::{Place, Role};

pub(super) struct InputOutline<'a> {
    /// A role, `role.NAME`, or a `concat`'s label.
    pub name: Arc<str>,
    pub entry: &'a Entry,
    /// `None` for a member of a `concat`.
    pub role: Option<&'static Role>,
    pub stage: String,
    pub stage_span: Span,
    /// The entries of its `where`.
    pub pins: &'a [Entry],
}

impl<'a> InputOutline<'a> {
    /// The inputs under a role's key.
    pub fn all(
        entry: &'a Entry,
        role: &'static Role,
        definitions: &Definitions,
    ) -> Checked<Vec<Self>> {
        let example = match role.place {
            Place::Key => {
                return Ok(vec![Self::parse(
                    role.name,
                    entry,
                    Some(role),
                    definitions,
                )?]);
            }
            Place::Map => format!("`{}: {{NAME: STAGE}}`", role.name),
            Place::Within(key) => format!("`{}: {{NAME: {{{key}: STAGE, …}}}}`", role.name),
        };
        let mut inputs = Vec::new();
        for item in entry.value.entries(&format!("`{}`", role.name), &example)? {
            check_name(&item.key, item.span)?;
            let input = match role.place {
                Place::Within(key) => required_field(item, key, &example)?,
                Place::Key | Place::Map => item,
            };
            let name = format!("{}.{}", role.name, item.key);
            inputs.push(Self::parse(&name, input, Some(role), definitions)?);
        }
        Ok(inputs)
    }

    pub fn parse(
        name: &str,
        entry: &'a Entry,
        role: Option<&'static Role>,
        definitions: &Definitions,
    ) -> Checked<Self> {
        let example = "`{stage: truth, where: {noise: 0}}`";
        refuse_unknown_keys(
            entry.value.entries_if_any(),
            &["stage", "where"],
            "an input",
        )?;
        let written = entry.value.get("stage").unwrap_or(&entry.value);
        let reference = written.text().and_then(|text| text.strip_prefix('$'));
        if definitions
            .axes
            .iter()
            .any(|axis| reference == Some(&axis.name))
        {
            return written.span.refuse(
                "an axis cannot choose between stages",
                "put them side by side with `concat`, and name that stage",
            );
        }
        let resolved = Resolver::without_axes(&definitions.vars).resolve(written)?;
        let Some(stage) = resolved.text() else {
            return written.span.refuse(
                format!("`{}` must name a stage, not {resolved}", entry.key),
                format!("give a stage's name, or {example}"),
            );
        };
        let pins = match entry.value.get("where") {
            Some(pins) => pins.entries("`where`", example)?,
            None => &[],
        };
        Ok(Self {
            name: name.into(),
            entry,
            role,
            stage: stage.to_owned(),
            stage_span: written.span,
            pins,
        })
    }
}

fn required_field<'a>(item: &'a Entry, key: &str, example: &str) -> Checked<&'a Entry> {
    let fields = item.value.entries(&format!("`{}`", item.key), example)?;
    find_entry(fields, key).ok_or_else(|| {
        let message = format!("`{}` needs `{key}`", item.key);
        item.span.problem(message, format!("add `{key}: STAGE`"))
    })
}
