//! Which columns of a flat table hold which part of a step. All that is asked here is asked before the run.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::choices::{Choices, choose, existing};
use super::field::Field;
use super::labels::{Coding, Subject, Survey, Vocabulary};
use super::log::Log;
use super::names::{
    Hint, first_number, is_plainly_next, next_obs_by_another_name, stray_component,
};
use super::options::{Options, Terminals};
use super::sheets::{Reading, Request, Sheet};
use super::structure::what_is_done;
use crate::formats::transitions::Layout;
use crate::spelling::suggest;

const CHANCE_FIELDS: [Field; 2] = [Field::BehaviorLogp, Field::BehaviorProbability];

pub struct Fields {
    choices: Choices,
    widths: BTreeMap<Field, usize>,
    /// The columns that no field takes.
    pub unused: Vec<String>,
    /// At most.
    pub rows: usize,
    /// Where episodes are cut by counting.
    pub time_limit: Option<usize>,
    /// A lone `done` is taken for a terminal, if the episodes' lengths bear that out.
    pub is_done_presumed_terminal: bool,
    pub vocabulary: Vocabulary,
    /// That of a file that we wrote, which holds places in it.
    stored: Option<Vocabulary>,
}

impl Fields {
    pub fn find(sheet: &mut dyn Sheet, options: &Options) -> Result<Self> {
        let mut known = sheet.names();
        for name in &options.ignored {
            let columns = existing(name, &sheet.names())?;
            known.retain(|column| !columns.contains(column));
        }
        let mut choices = choose(options, &known)?;
        let chances = CHANCE_FIELDS.map(|field| Some((field, choices.remove(&field)?)));
        let mut fields = Self {
            choices: Choices::new(),
            widths: BTreeMap::new(),
            unused: known,
            rows: 0,
            time_limit: options.time_limit,
            is_done_presumed_terminal: false,
            vocabulary: Vocabulary::default(),
            stored: None,
        };
        for (field, names) in choices {
            fields.add(field, names, sheet, options)?;
        }
        fields.check_present(sheet)?;
        fields.find_labels(sheet, options)?;
        fields.add_chances(chances.into_iter().flatten(), sheet, options)?;
        fields.check_flags(options)?;
        fields.find_cuts(sheet, options)?;
        fields.check_vectors(options)?;
        Ok(fields)
    }

    pub fn has(&self, field: Field) -> bool {
        self.choices.contains_key(&field)
    }

    fn add(
        &mut self,
        field: Field,
        names: Vec<String>,
        sheet: &mut dyn Sheet,
        options: &Options,
    ) -> Result<()> {
        let mut width: usize = 0;
        for name in &names {
            let shape = sheet.shape(name)?;
            width = width.saturating_add(shape.width);
            self.rows = self.rows.max(shape.rows);
        }
        let is_users = options.columns.contains_key(&field);
        let is_compound_id = field == Field::Episode && is_users && width == names.len();
        ensure!(
            width == 1 || field.is_vector() && width > 0 || is_compound_id,
            "`{}` has {width} values in a row: give the table one row for each step",
            names[0]
        );
        if names.len() > 1 && width > names.len() && !is_users {
            bail!(
                "`{}` and `{}` are whole vectors: say with `columns` which of them make up `{}`",
                names[0],
                names[1],
                field.name()
            );
        }
        self.unused.retain(|name| !names.contains(name));
        self.choices.insert(field, names);
        self.widths.insert(field, width);
        Ok(())
    }

    fn names(&self, field: Field) -> &[String] {
        self.choices.get(&field).map_or(&[], Vec::as_slice)
    }

    /// Unused columns such as `next_ward`, unless `next_obs` is settled.
    fn plain_next_obs(&self, options: &Options) -> Option<Vec<String>> {
        if self.has(Field::NextObs) || options.columns.contains_key(&Field::NextObs) {
            return None;
        }
        next_obs_by_another_name(self.names(Field::Obs), &self.unused)
            .filter(|names| is_plainly_next(&names[0]))
    }

    fn find_labels(&mut self, sheet: &mut dyn Sheet, options: &Options) -> Result<()> {
        if self.names(Field::Obs) == ["obs"] && self.names(Field::Action) == ["action"] {
            let widths = (self.widths[&Field::Obs], self.widths[&Field::Action]);
            self.stored = Vocabulary::stored_in(sheet, widths);
        }
        // They may hold categories that no step begins in, so they cannot wait until the rows show a need for them.
        let plain_next_obs = self.plain_next_obs(options);
        let subject = Subject {
            obs: self.names(Field::Obs),
            next_obs: plain_next_obs
                .as_deref()
                .unwrap_or(self.names(Field::NextObs)),
            action: self.names(Field::Action),
            next_action: self.names(Field::NextAction),
        };
        self.vocabulary =
            Survey::new(sheet, &subject, self.stored.as_ref(), options)?.vocabulary()?;
        match plain_next_obs {
            Some(names) if !self.vocabulary.is_empty() => {
                self.add(Field::NextObs, names, sheet, options)
            }
            _ => Ok(()),
        }
    }

    /// Takes one of the columns for the behaviour's probability: the user's, or else the first that is filled.
    fn add_chances(
        &mut self,
        candidates: impl Iterator<Item = (Field, Vec<String>)>,
        sheet: &mut dyn Sheet,
        options: &Options,
    ) -> Result<()> {
        let is_users = |field: Field| {
            options
                .columns
                .get(&field)
                .is_some_and(|names| names != &["none"])
        };
        ensure!(
            !CHANCE_FIELDS.into_iter().all(is_users),
            "`columns` has both `behavior_logp` and `behavior_probability`: remove one"
        );
        let mut candidates: Vec<_> = candidates.collect();
        // For continuous actions, such a name does not tell a density from a kernel's weight or a score.
        let is_discrete = self.vocabulary.actions.is_some();
        candidates
            .retain(|&(field, _)| field == Field::BehaviorLogp || is_discrete || is_users(field));
        if CHANCE_FIELDS.into_iter().any(is_users) {
            candidates.retain(|&(field, _)| is_users(field));
        }
        let known = options.has_logp.filter(|_| candidates.len() == 1);
        for (field, names) in candidates {
            if !is_users(field) && (names.len() > 1 || sheet.shape(&names[0])?.width > 1) {
                continue;
            }
            let is_filled = match known {
                Some(is_filled) => is_filled,
                None => !has_many_nulls(sheet, &names[0])?,
            };
            if is_filled {
                return self.add(field, names, sheet, options);
            }
        }
        Ok(())
    }

    pub fn has_logp(&self) -> bool {
        CHANCE_FIELDS.into_iter().any(|field| self.has(field))
    }

    fn check_present(&self, sheet: &dyn Sheet) -> Result<()> {
        for field in [Field::Obs, Field::Action, Field::Reward] {
            let name = field.name();
            ensure!(
                self.has(field),
                "no column looks like `{name}`: name one with `columns: {{{name}: COLUMN}}`, and {}",
                suggest("", sheet.names())
            );
        }
        Ok(())
    }

    /// Whether the flags can tell a terminal from a cut.
    fn check_flags(&mut self, options: &Options) -> Result<()> {
        if options.terminals == Some(Terminals::LastRows) {
            ensure!(
                [Field::Episode, Field::Step, Field::Done]
                    .iter()
                    .any(|&sign| self.has(sign))
                    || self.time_limit.is_some(),
                "`terminals: last_rows` needs to know the episodes: name their ids with `columns: {{episode: COLUMN}}`"
            );
            return Ok(());
        }
        if self.has(Field::Terminal) || options.columns.contains_key(&Field::Terminal) {
            return Ok(());
        }
        if let Some(names) = self.choices.get(&Field::Done) {
            if !self.has(Field::Truncated) && self.time_limit.is_none() {
                ensure!(
                    self.vocabulary.actions.is_some() && self.has(Field::Episode),
                    what_is_done(&names[0])
                );
                self.is_done_presumed_terminal = true;
            }
            return Ok(());
        }
        let is_done = |name: &String| {
            Field::Done
                .usual_names()
                .contains(&name.to_lowercase().as_str())
        };
        let last_rows = if self.has(Field::Episode) || self.has(Field::Step) {
            "say `terminals: last_rows` if each episode's last row ends it, "
        } else {
            "say `time_limit: 1` and `terminals: last_rows` if each row is a whole episode, as in a bandit, "
        };
        ensure!(
            self.choices
                .get(&Field::Truncated)
                .is_some_and(|names| is_done(&names[0])),
            "no column looks like `terminal`: name one with `columns: {{terminal: COLUMN}}`, {last_rows}or say that episodes \
             are only ever cut with `columns: {{terminal: none}}`"
        );
        Ok(())
    }

    /// Something must show where an episode was cut short, or the next episode would seem to go on from it.
    fn find_cuts(&mut self, sheet: &mut dyn Sheet, options: &Options) -> Result<()> {
        let signs = [
            Field::NextObs,
            Field::Truncated,
            Field::Done,
            Field::Episode,
            Field::Step,
        ];
        if signs.iter().any(|&sign| self.has(sign))
            || options.columns.contains_key(&Field::Truncated)
        {
            return Ok(());
        }
        self.time_limit = self
            .time_limit
            .or(options.task.as_ref().map(|task| task.time_limit));
        if self.time_limit.is_some() {
            return Ok(());
        }
        if let Some(names) = self.plain_next_obs(options) {
            return self.add(Field::NextObs, names, sheet, options);
        }
        let hinted = self.unused.iter().find_map(|name| match Hint::of(name)? {
            Hint::Step => Some(format!("`columns: {{step: {name}}}`, or ")),
            Hint::Stream => Some(format!("`columns: {{episode: {name}}}`, or ")),
            Hint::Index | Hint::Time => None,
        });
        bail!(
            "nothing shows where an episode was cut short: give {}`time_limit: STEPS`, or say that none was with \
             `columns: {{truncated: none}}`",
            hinted.unwrap_or_default()
        )
    }

    fn check_vectors(&self, options: &Options) -> Result<()> {
        for field in [Field::Obs, Field::Action] {
            let parts = &self.choices[&field];
            let name = field.name();
            let is_spelled_out = options
                .columns
                .get(&field)
                .is_some_and(|given| given == parts);
            if is_spelled_out || self.widths[&field] != parts.len() {
                continue;
            }
            let listed = parts.join(", ");
            if let Some(stray) = stray_component(parts, &self.unused) {
                bail!(
                    "`{stray}` looks like a part of `{name}`. List the parts in their order, with it or without it: \
                     `columns: {{{name}: [{listed}, {stray}]}}`"
                );
            }
            if first_number(parts).is_some_and(|number| number > 1) {
                bail!(
                    "`{name}` starts at `{}`, so its first columns are missing. If it is whole, say \
                     `columns: {{{name}: [{listed}]}}`",
                    parts[0]
                );
            }
        }
        for (next, own) in [
            (Field::NextObs, Field::Obs),
            (Field::NextAction, Field::Action),
        ] {
            let own_width = self.widths[&own];
            let next_width = self.widths.get(&next).copied().unwrap_or(own_width);
            ensure!(
                next_width == own_width
                    || own == Field::Action && self.vocabulary.actions.is_some(),
                "`{}` has {next_width} values in a row, but `{}` has {own_width}",
                next.name(),
                own.name()
            );
        }
        Ok(())
    }

    pub fn layout(&self) -> Layout {
        let state = [Field::Qpos, Field::Qvel]
            .into_iter()
            .filter_map(|field| Some((field.name(), *self.widths.get(&field)?)));
        Layout {
            widths: (
                self.widths[&Field::Obs],
                self.vocabulary.action_width(self.widths[&Field::Action]),
            ),
            state: state.collect(),
            has_next_action: self.has(Field::NextAction),
        }
    }

    pub fn coding(&self) -> Result<Coding> {
        let stored = self.stored.as_ref();
        let mut coding = Coding::new(&self.vocabulary, stored);
        for field in [Field::Action, Field::NextAction] {
            if let (Some(labels), Some(&width)) =
                (&self.vocabulary.actions, self.widths.get(&field))
            {
                coding.add_actions(field, (self.names(field), width), &labels.0, stored)?;
            }
        }
        Ok(coding)
    }

    pub fn read(&self, sheet: &mut dyn Sheet, coding: &mut Coding) -> Result<Log> {
        let mut requests = Vec::new();
        for (&field, names) in &self.choices {
            let mut component = 0;
            for name in names {
                let width = sheet.shape(name)?.width;
                let reading = match field {
                    Field::Episode => Reading::Labels,
                    Field::Step => Reading::Times,
                    _ if width == 1 => coding.reading(field, component),
                    _ => Reading::Numbers,
                };
                requests.push(Request { name, reading });
                component += width;
            }
        }
        let columns = sheet.read(&requests)?;
        let rows = columns.first().context("it has no columns")?.rows();
        for (request, column) in requests.iter().zip(&columns) {
            ensure!(
                column.rows() == rows,
                "`{}` has {} rows, but `{}` has {rows}",
                request.name,
                column.rows(),
                requests[0].name
            );
        }
        let mut log = Log::new(rows);
        let mut columns = columns.into_iter();
        for (&field, names) in &self.choices {
            let parts = columns.by_ref().take(names.len()).collect();
            log.insert(field, names.clone(), coding.join(field, parts));
        }
        Ok(log)
    }
}

/// An export has a null `behavior_logp` wherever the behaviour had no density. A stray null is a mistake.
fn has_many_nulls(sheet: &mut dyn Sheet, name: &str) -> Result<bool> {
    let column = sheet.read(&[Request::numbers(name)])?.remove(0);
    let nulls = column.values.iter().filter(|value| value.is_nan()).count();
    Ok(nulls == column.values.len() || nulls > 1 && 100 * nulls > column.values.len())
}
