//! Which columns of a flat table hold which part of a transition.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::episodes::Steps;
use super::sheet::{Column, Sheet};
use super::{Options, Outline};
use crate::formats::transitions::Layout;
use crate::spelling::suggest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    Obs,
    Action,
    Reward,
    NextObs,
    Terminal,
    Truncated,
    /// The episode ends here, for either reason.
    Done,
    Episode,
    Step,
    NextAction,
    BehaviorLogp,
    Qpos,
    Qvel,
}

/// The user's own names. `none` says that there is no such column.
pub type ColumnChoices = BTreeMap<Field, Vec<String>>;

impl Field {
    /// Each field with its usual names, our own first.
    pub const ALL: [(Self, &[&str]); 13] = [
        (
            Self::Obs,
            &["obs", "observation", "observations", "state", "states"],
        ),
        (Self::Action, &["action", "actions", "act"]),
        (Self::Reward, &["reward", "rewards", "rew"]),
        (
            Self::NextObs,
            &[
                "next_obs",
                "next_observation",
                "next_observations",
                "next_state",
                "next_states",
                "obs_next",
            ],
        ),
        (
            Self::Terminal,
            &[
                "terminal",
                "terminals",
                "terminated",
                "termination",
                "terminations",
            ],
        ),
        (
            Self::Truncated,
            &[
                "truncated",
                "truncation",
                "truncations",
                "timeout",
                "timeouts",
            ],
        ),
        (Self::Done, &["done", "dones", "episode_terminals"]),
        (Self::Episode, &["episode", "episodes", "episode_id"]),
        (Self::Step, &["step"]),
        (Self::NextAction, &["next_action"]),
        (Self::BehaviorLogp, &["behavior_logp"]),
        (Self::Qpos, &["qpos", "infos/qpos"]),
        (Self::Qvel, &["qvel", "infos/qvel"]),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1[0]
    }

    fn is_vector(self) -> bool {
        matches!(
            self,
            Self::Obs | Self::Action | Self::NextObs | Self::NextAction | Self::Qpos | Self::Qvel
        )
    }
}

/// The column `name`, or the columns `name_0`, `name_1`, … in order.
fn matching(name: &str, known: &[String]) -> Result<Vec<String>> {
    if let Some(whole) = known
        .iter()
        .find(|it| *it == name)
        .or_else(|| known.iter().find(|it| it.eq_ignore_ascii_case(name)))
    {
        return Ok(vec![whole.clone()]);
    }
    let number = |column: &String| {
        let rest = column
            .get(name.len()..)
            .filter(|_| column[..name.len()].eq_ignore_ascii_case(name))?;
        rest.trim_start_matches(['_', '.', '[', ' '])
            .trim_end_matches(']')
            .parse::<usize>()
            .ok()
    };
    let mut parts: Vec<_> = known
        .iter()
        .filter_map(|column| Some((number(column)?, column.clone())))
        .collect();
    parts.sort();
    if let Some(pair) = parts
        .windows(2)
        .find(|pair| pair[0].0.checked_add(1) != Some(pair[1].0))
    {
        bail!(
            "`{}` is followed by `{}`, so a column is missing or repeated",
            pair[0].1,
            pair[1].1
        );
    }
    Ok(parts.into_iter().map(|(_, column)| column).collect())
}

pub struct Fields {
    columns: BTreeMap<Field, (Vec<String>, usize)>,
    rows: usize,
    time_limit: Option<usize>,
}

impl Fields {
    pub fn find(sheet: &mut dyn Sheet, options: &Options) -> Result<Self> {
        let known = sheet.names();
        let mut chosen = BTreeMap::new();
        for (field, names) in &options.columns {
            let columns = names
                .iter()
                .filter(|name| *name != "none" || known.contains(name))
                .map(|name| {
                    let columns = matching(name, &known)?;
                    ensure!(
                        !columns.is_empty(),
                        "it has no column `{name}`; {}",
                        suggest(name, &known)
                    );
                    Ok(columns)
                });
            chosen.insert(*field, columns.collect::<Result<Vec<_>>>()?.concat());
        }
        let free: Vec<_> = known
            .iter()
            .filter(|name| !chosen.values().flatten().any(|taken| taken == *name))
            .cloned()
            .collect();
        for (field, usual) in Field::ALL
            .into_iter()
            .filter(|(field, _)| !options.columns.contains_key(field))
        {
            let mut found = usual
                .iter()
                .map(|name| matching(name, &free))
                .collect::<Result<Vec<_>>>()?;
            found.retain(|columns| !columns.is_empty());
            if let [first, second, ..] = &found[..] {
                let (name, first, second) = (field.name(), &first[0], &second[0]);
                bail!(
                    "both `{first}` and `{second}` could be `{name}`: choose with `columns: {{{name}: {first}}}`"
                );
            }
            chosen.extend(found.pop().map(|columns| (field, columns)));
        }
        let mut fields = Self {
            columns: BTreeMap::new(),
            rows: 0,
            time_limit: options.time_limit,
        };
        for (field, names) in chosen.into_iter().filter(|(_, names)| !names.is_empty()) {
            let shapes = names
                .iter()
                .map(|name| sheet.shape(name))
                .collect::<Result<Vec<_>>>()?;
            let width = shapes
                .iter()
                .fold(0, |width: usize, shape| width.saturating_add(shape.1));
            ensure!(
                width == 1 || field.is_vector() && width > 0,
                "`{}` has {width} values in a row",
                names[0]
            );
            if names.len() > 1 && width > names.len() && !options.columns.contains_key(&field) {
                let (name, first, second) = (field.name(), &names[0], &names[1]);
                bail!(
                    "`{first}` and `{second}` are whole vectors: say with `columns` which of them make up `{name}`"
                );
            }
            fields.rows = fields.rows.max(shapes[0].0);
            fields.columns.insert(field, (names, width));
        }
        fields.check(&known, options)?;
        Ok(fields)
    }

    fn width(&self, field: Field) -> Option<usize> {
        self.columns.get(&field).map(|(_, width)| *width)
    }

    /// Asks for whatever would otherwise have to be guessed.
    fn check(&mut self, known: &[String], options: &Options) -> Result<()> {
        let has = |field| self.columns.contains_key(&field);
        if let Some(name) = [Field::Obs, Field::Action, Field::Reward]
            .into_iter()
            .find(|&it| !has(it))
            .map(Field::name)
        {
            bail!(
                "no column looks like `{name}`: name one with `columns: {{{name}: COLUMN}}`, and {}",
                suggest("", known)
            );
        }
        for (next, own) in [
            (Field::NextObs, Field::Obs),
            (Field::NextAction, Field::Action),
        ] {
            if let Some((a, b)) = self
                .width(next)
                .zip(self.width(own))
                .filter(|(a, b)| a != b)
            {
                bail!(
                    "`{}` has {a} values in a row, but `{}` has {b}",
                    next.name(),
                    own.name()
                );
            }
        }
        let says_terminal = has(Field::Terminal) || options.columns.contains_key(&Field::Terminal);
        let done_means_cut = self
            .columns
            .get(&Field::Truncated)
            .is_some_and(|(names, _)| {
                Field::ALL[Field::Done as usize]
                    .1
                    .iter()
                    .any(|done| names[0].eq_ignore_ascii_case(done))
            });
        match self.columns.get(&Field::Done).map(|(names, _)| &names[0]) {
            Some(done) if !says_terminal && !has(Field::Truncated) && self.time_limit.is_none() => {
                bail!(
                    "`{done}` may mean that nothing follows, or only that the episode was cut. Say which: \
                 `columns: {{terminal: {done}}}`, `columns: {{truncated: {done}}}`, or `time_limit: STEPS` if it \
                 marks both and cuts come at that length"
                )
            }
            None if !says_terminal && !done_means_cut => bail!(
                "no column looks like `terminal`: name one with `columns: {{terminal: COLUMN}}`, or say that episodes \
                 are only ever cut with `columns: {{terminal: none}}`"
            ),
            _ => {}
        }
        let shows_cuts = [
            Field::NextObs,
            Field::Truncated,
            Field::Done,
            Field::Episode,
            Field::Step,
        ]
        .into_iter()
        .any(has);
        if !shows_cuts && !options.columns.contains_key(&Field::Truncated) {
            self.time_limit = Some(self.time_limit.or(options.task_time_limit).context(
                "nothing shows where an episode was cut short: give `time_limit: STEPS`, or say that none was with \
                 `columns: {truncated: none}`",
            )?);
        }
        if has(Field::Qpos) != has(Field::Qvel) {
            self.columns
                .retain(|field, _| !matches!(field, Field::Qpos | Field::Qvel));
        }
        Ok(())
    }

    pub fn outline(&self, origin: &'static str) -> Outline {
        let state = [Field::Qpos, Field::Qvel]
            .into_iter()
            .filter_map(|field| Some((field.name(), self.width(field)?)));
        let layout = Layout {
            widths: (
                self.width(Field::Obs).unwrap_or(0),
                self.width(Field::Action).unwrap_or(0),
            ),
            state: state.collect(),
            has_next_action: self.columns.contains_key(&Field::NextAction),
        };
        Outline {
            origin,
            env: None,
            layout,
            has_logp: self.columns.contains_key(&Field::BehaviorLogp),
            rows: self.rows,
        }
    }

    pub fn read(&self, sheet: &mut dyn Sheet) -> Result<Steps> {
        let names: Vec<_> = self
            .columns
            .values()
            .flat_map(|(names, _)| names)
            .cloned()
            .collect();
        let labels = self
            .columns
            .get(&Field::Episode)
            .map(|(names, _)| names[0].as_str());
        let read = sheet.read(&names, labels)?;
        let rows = read[0].rows();
        if let Some((name, column)) = names
            .iter()
            .zip(&read)
            .find(|(_, column)| column.rows() != rows)
        {
            bail!(
                "`{name}` has {} rows, but `{}` has {rows}",
                column.rows(),
                names[0]
            );
        }
        let mut read = read.into_iter();
        let columns = self.columns.iter().map(|(field, (names, width))| {
            let mut parts: Vec<_> = read.by_ref().take(names.len()).collect();
            if parts.len() > 1 {
                let values = (0..rows)
                    .flat_map(|row| parts.iter().flat_map(move |part| part.row(row)))
                    .copied()
                    .collect();
                parts = vec![Column {
                    width: *width,
                    values,
                }];
            }
            (*field, (names.clone(), parts.remove(0)))
        });
        Ok(Steps {
            rows,
            columns: columns.collect(),
            time_limit: self.time_limit,
            is_one_episode: false,
        })
    }
}
