//! Turns rows whose structure is known into transitions.

use anyhow::Result;

use super::chances::logp_of;
use super::field::Field;
use super::findings::Findings;
use super::labels::Coding;
use super::log::{Log, Place};
use super::structure::{Entry, Exit, Structure};
use crate::domain::Transition;
use crate::formats::transitions::Layout;

pub type Visit<'a> = &'a mut dyn FnMut(&Transition) -> Result<()>;

pub struct Converter<'a> {
    pub log: &'a Log,
    pub structure: &'a Structure,
    pub coding: &'a Coding,
    pub place: Place<'a>,
}

impl Converter<'_> {
    pub fn run(&self, layout: &Layout, findings: &mut Findings, visit: Visit) -> Result<()> {
        let Self { structure, .. } = *self;
        let (obs_width, action_width) = layout.widths;
        let mut transition = Transition {
            obs: vec![0.0; obs_width],
            action: vec![0.0; action_width],
            next_obs: vec![0.0; obs_width],
            next_action: vec![0.0; action_width * usize::from(layout.has_next_action)],
            ..Transition::default()
        };
        let mut is_new_episode = true;
        let mut step = 0;
        let mut without_next = 0;
        for row in structure.data_rows() {
            let entry = structure.entries[row];
            is_new_episode |= matches!(entry, Entry::Start | Entry::Midway);
            let least_step = match entry {
                Entry::Start => 0,
                Entry::Follows => step + 1,
                Entry::AfterGap => step + 2,
                _ => 1,
            };
            step = structure.steps[row].unwrap_or(least_step);
            let Some(next_obs) = self.next_obs_of(row) else {
                without_next += 1;
                continue;
            };
            findings.episodes += u64::from(std::mem::take(&mut is_new_episode));
            let terminal = structure.exits[row] == Exit::Terminal;
            let is_continued = structure.is_followed(row) && self.next_obs_of(row + 1).is_some();
            transition.episode = findings.episodes - 1;
            transition.step = step as u64;
            transition.terminal = terminal;
            transition.truncated = !terminal && !is_continued;
            self.check_values(row, terminal)?;
            self.write_values(row, next_obs, &mut transition)?;
            findings.starts += u64::from(step == 0);
            findings.transitions += 1;
            findings.terminals += usize::from(terminal);
            visit(&transition)?;
        }
        findings.count(
            without_next,
            "rows have no next observation, and only complete the transition before them",
        );
        Ok(())
    }

    /// The field and the row that hold it.
    fn next_obs_of(&self, row: usize) -> Option<(Field, usize)> {
        let Self { log, structure, .. } = *self;
        let logged = log.has(Field::NextObs).then_some((Field::NextObs, row));
        if structure.exits[row] == Exit::Terminal {
            // Nothing follows a terminal, so any finite value serves.
            let logged = logged.filter(|_| is_finite(log.next_obs(row)));
            return logged.or(Some((Field::Obs, row)));
        }
        if structure.has_reset_as_next_obs[row] {
            return None;
        }
        let is_in_next_row = matches!(
            structure.entries.get(row + 1),
            Some(Entry::Follows | Entry::FinalObs)
        );
        logged.or(is_in_next_row.then_some((Field::Obs, row + 1)))
    }

    fn check_values(&self, row: usize, terminal: bool) -> Result<()> {
        let Self { log, place, .. } = *self;
        for field in [
            Field::Action,
            Field::Reward,
            Field::BehaviorLogp,
            Field::BehaviorProbability,
            Field::Qpos,
            Field::Qvel,
        ] {
            log.check_finite(field, row, place)?;
        }
        if !terminal {
            log.check_finite(Field::NextObs, row, place)?;
            log.check_finite(Field::NextAction, row, place)?;
        }
        Ok(())
    }

    fn write_values(
        &self,
        row: usize,
        next_obs: (Field, usize),
        transition: &mut Transition,
    ) -> Result<()> {
        let Self {
            log, coding, place, ..
        } = *self;
        coding.write_obs(log, (Field::Obs, row), place, &mut transition.obs)?;
        coding.write_action(log, (Field::Action, row), place, &mut transition.action)?;
        // After a terminal, loggers put all sorts of things in place of a state and an action.
        match coding.write_obs(log, next_obs, place, &mut transition.next_obs) {
            Err(_) if transition.terminal => transition.next_obs.copy_from_slice(&transition.obs),
            written => written?,
        }
        if log.has(Field::NextAction) {
            let next_action = &mut transition.next_action;
            let written = coding.write_action(log, (Field::NextAction, row), place, next_action);
            let is_usable = written.is_ok() && is_finite(log.values(Field::NextAction, row));
            if transition.terminal && !is_usable {
                next_action.fill(0.0);
            } else {
                written?;
            }
        }
        transition.reward = log.number(Field::Reward, row).unwrap_or_default();
        transition.behavior_logp = logp_of(log, row, coding.is_discrete(), place)?;
        transition.state.clear();
        for field in [Field::Qpos, Field::Qvel] {
            transition.state.extend_from_slice(log.values(field, row));
        }
        Ok(())
    }
}

fn is_finite(values: &[f64]) -> bool {
    values.iter().all(|&value| (value as f32).is_finite())
}
