//! Cuts logged rows into episodes and transitions. No transition crosses an episode's end.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};

use super::fields::Field;
use super::sheet::Column;
use crate::domain::Transition;

/// Rows as they were logged.
pub struct Steps {
    pub rows: usize,
    /// With the names that they had.
    pub columns: BTreeMap<Field, (Vec<String>, Column)>,
    pub time_limit: Option<usize>,
    /// The file says so, which leaves no doubt that it starts at a start state.
    pub is_one_episode: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub episodes: u64,
    pub transitions: usize,
    pub terminals: usize,
    /// Rows that end a cut episode and have no next observation, so they only complete the transition before.
    pub without_next: usize,
    /// Places where the next row does not go on from this one, though no flag says so.
    pub jumps: usize,
    /// Episodes that were cut by counting steps.
    pub cut_by_count: usize,
    /// Some episodes have gaps, or the rows are in no order.
    pub is_broken: bool,
}

impl Steps {
    fn row(&self, field: Field, row: usize) -> Option<&[f64]> {
        self.columns.get(&field).map(|(_, column)| column.row(row))
    }

    fn number(&self, field: Field, row: usize) -> Option<f64> {
        self.row(field, row).map(|values| values[0])
    }

    fn flag(&self, field: Field, row: usize) -> bool {
        self.number(field, row) == Some(1.0)
    }

    fn floats(&self, field: Field, row: usize) -> Vec<f32> {
        self.row(field, row)
            .unwrap_or_default()
            .iter()
            .map(|&value| value as f32)
            .collect()
    }

    fn check(&self, place: &dyn Fn(usize) -> String) -> Result<()> {
        for (&field, (names, column)) in &self.columns {
            let is_flag = matches!(field, Field::Terminal | Field::Truncated | Field::Done);
            // Nothing follows a terminal, so these may be left empty there. `cut` looks at the rest.
            let is_of_next = matches!(field, Field::NextObs | Field::NextAction);
            let is_bad = |&value: &f64| {
                if is_flag {
                    value != 0.0 && value != 1.0
                } else {
                    !is_of_next && !(value as f32).is_finite()
                }
            };
            let is_rounded =
                |value: &f64| field == Field::Episode && value.abs() >= (1u64 << 53) as f64;
            if let Some(index) = column
                .values
                .iter()
                .position(|value| is_bad(value) || is_rounded(value))
            {
                return Err(bad_value(names, column, index, place, is_flag));
            }
        }
        Ok(())
    }

    /// The rows episode by episode, each in the order of its steps.
    fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.rows).collect();
        if let Some((_, episodes)) = self.columns.get(&Field::Episode) {
            let mut first_rows = HashMap::new();
            let ranks: Vec<_> = (0..self.rows)
                .map(|row| {
                    *first_rows
                        .entry(episodes.values[row].to_bits())
                        .or_insert(row)
                })
                .collect();
            let step = |row| self.number(Field::Step, row).unwrap_or(0.0);
            order.sort_by(|&a, &b| ranks[a].cmp(&ranks[b]).then(step(a).total_cmp(&step(b))));
        }
        order
    }

    /// Why the episode ends at `row`, if a flag or its length says that it does: `true` for a terminal.
    fn ending(&self, row: usize, length: usize) -> Option<bool> {
        let is_at_limit = self.time_limit == Some(length);
        if self.flag(Field::Terminal, row) {
            Some(true)
        } else if self.flag(Field::Truncated, row) || is_at_limit {
            Some(false)
        } else {
            let tells_cuts =
                self.columns.contains_key(&Field::Truncated) || self.time_limit.is_some();
            self.flag(Field::Done, row)
                .then_some(tells_cuts && !self.columns.contains_key(&Field::Terminal))
        }
    }
}

fn bad_value(
    names: &[String],
    column: &Column,
    index: usize,
    place: &dyn Fn(usize) -> String,
    is_flag: bool,
) -> anyhow::Error {
    let name = if names.len() == column.width {
        &names[index % column.width]
    } else {
        &names[0]
    };
    let fault = match column.values[index] {
        value if value.is_nan() => "is NaN or empty".into(),
        value if is_flag => format!("is {value}, not 0, 1, true or false"),
        value => format!("is {value:e}, which is too large"),
    };
    anyhow::anyhow!("`{name}` in {} {fault}", place(index / column.width))
}

/// Observations may have been rounded differently in their two places.
fn agree(a: &[f64], b: &[f64]) -> bool {
    a.iter()
        .zip(b)
        .all(|(a, b)| (a - b).abs() <= 1e-5 * (1.0 + a.abs()))
}

pub struct Cutter<'a> {
    visit: &'a mut dyn FnMut(Transition) -> Result<()>,
    tally: Tally,
    /// Held back, since it becomes the last of its episode if the next row turns out to be no transition.
    pending: Option<Transition>,
}

impl<'a> Cutter<'a> {
    pub fn new(visit: &'a mut dyn FnMut(Transition) -> Result<()>) -> Self {
        Self {
            visit,
            tally: Tally::default(),
            pending: None,
        }
    }

    fn flush(&mut self, is_last: bool) -> Result<()> {
        let Some(mut row) = self.pending.take() else {
            return Ok(());
        };
        row.truncated = is_last && !row.terminal;
        self.tally.transitions += 1;
        self.tally.terminals += usize::from(row.terminal);
        (self.visit)(row)
    }

    pub fn cut(&mut self, steps: &Steps, place: &dyn Fn(usize) -> String) -> Result<()> {
        steps.check(place)?;
        let (order, has_ids) = (
            steps.order(),
            steps.is_one_episode || steps.columns.contains_key(&Field::Episode),
        );
        let advance = |from: usize, to: usize| {
            Some(steps.number(Field::Step, to)? - steps.number(Field::Step, from)?)
        };
        let advances = order
            .windows(2)
            .filter_map(|pair| advance(pair[0], pair[1]));
        let usual_advance = advances
            .filter(|&it| it > 0.0)
            .fold(f64::INFINITY, f64::min);
        let numbers = || {
            order
                .iter()
                .filter_map(|&row| steps.number(Field::Step, row))
        };
        let first_step = numbers().fold(f64::INFINITY, f64::min);
        let elapsed = |step: f64| ((step - first_step) / usual_advance).round() as usize + 1;
        // Where steps count from each episode's start, they tell its length even if rows are missing.
        let steps_tell_length = numbers()
            .map(elapsed)
            .max()
            .is_some_and(|most| Some(most) == steps.time_limit);
        let (mut length, mut kept) = (0, 0);
        for (position, &row) in order.iter().enumerate() {
            length += 1;
            let ending = steps.ending(
                row,
                steps
                    .number(Field::Step, row)
                    .filter(|_| steps_tell_length)
                    .map_or(length, elapsed),
            );
            let terminal = ending == Some(true);
            let is_same = |&next: &usize| {
                steps.number(Field::Episode, row) == steps.number(Field::Episode, next)
            };
            let next = order.get(position + 1).copied().filter(is_same);
            if let Some(next) = next.filter(|&next| has_ids && advance(row, next) == Some(0.0)) {
                bail!(
                    "{} and {} are the same step of the same episode",
                    place(row),
                    place(next)
                );
            }
            let is_flagged = [Field::Terminal, Field::Truncated, Field::Done]
                .iter()
                .any(|&flag| steps.flag(flag, row));
            if ending.is_some() && !is_flagged && has_ids && next.is_some() {
                bail!(
                    "the episode goes on after {}, so `time_limit` is too low",
                    place(row)
                );
            }
            let starts_again = |next| {
                advance(row, next).is_some_and(|it| it <= 0.0)
                    && steps.number(Field::Step, next) == Some(first_step)
            };
            let next = next.filter(|&next| ending.is_none() && !starts_again(next));
            let goes_on = |&next: &usize| match steps.row(Field::NextObs, row) {
                Some(next_obs) => agree(next_obs, steps.row(Field::Obs, next).unwrap_or_default()),
                None => advance(row, next).is_none_or(|it| it > 0.0 && it < 1.5 * usual_advance),
            };
            let successor = next.filter(goes_on);
            let jumps = next.is_some() && successor.is_none();
            if let Some(transition) = self.transition(steps, row, successor, terminal, place)? {
                self.flush(false)?;
                self.pending = Some(Transition {
                    episode: self.tally.episodes,
                    step: length as u64 - 1,
                    ..transition
                });
                kept += 1;
            }
            if successor.is_none() {
                self.flush(true)?;
            }
            self.tally.jumps += usize::from(jumps);
            self.tally.is_broken |= jumps && has_ids;
            self.tally.cut_by_count += usize::from(ending.is_some() && !is_flagged);
            if successor.is_none() && !(jumps && has_ids) {
                self.tally.episodes += u64::from(kept > 0);
                (length, kept) = (0, 0);
            }
        }
        Ok(())
    }

    fn transition(
        &mut self,
        steps: &Steps,
        row: usize,
        successor: Option<usize>,
        terminal: bool,
        place: &dyn Fn(usize) -> String,
    ) -> Result<Option<Transition>> {
        let of_next = |field, fallback: Vec<f32>| {
            let values = steps.floats(field, row);
            match (
                values.iter().position(|value| !value.is_finite()),
                steps.columns.get(&field),
            ) {
                (Some(index), Some((names, column))) if !terminal => Err(bad_value(
                    names,
                    column,
                    row * column.width + index,
                    place,
                    false,
                )),
                (Some(_), _) => Ok(fallback),
                (None, _) => Ok(values),
            }
        };
        let (obs, action) = (
            steps.floats(Field::Obs, row),
            steps.floats(Field::Action, row),
        );
        let next_obs = match successor {
            _ if steps.columns.contains_key(&Field::NextObs) => {
                of_next(Field::NextObs, obs.clone())?
            }
            Some(next) => steps.floats(Field::Obs, next),
            // It is never used, since nothing follows a terminal.
            None if terminal => obs.clone(),
            None => {
                self.tally.without_next += 1;
                return Ok(None);
            }
        };
        Ok(Some(Transition {
            next_action: of_next(Field::NextAction, vec![0.0; action.len()])?,
            reward: steps.number(Field::Reward, row).unwrap_or_default(),
            state: [Field::Qpos, Field::Qvel]
                .map(|field| steps.row(field, row).unwrap_or_default())
                .concat(),
            behavior_logp: steps.number(Field::BehaviorLogp, row),
            obs,
            action,
            next_obs,
            terminal,
            ..Transition::default()
        }))
    }

    pub fn finish(mut self) -> Result<Tally> {
        ensure!(self.tally.transitions > 0, "it holds no transition");
        // A shuffled replay buffer looks like this, and its rows are no start states.
        self.tally.is_broken |= 2 * self.tally.jumps > self.tally.transitions;
        Ok(self.tally)
    }
}
