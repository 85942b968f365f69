//! Turns rows whose structure is known into transitions.

use anyhow::Result;

use super::field::Field;
use super::findings::Findings;
use super::log::{Log, Place};
use super::structure::{Entry, Exit, Structure};
use crate::domain::Transition;

pub type Visit<'a> = &'a mut dyn FnMut(Transition) -> Result<()>;

pub fn to_transitions(
    log: &Log,
    structure: &Structure,
    place: Place,
    findings: &mut Findings,
    visit: Visit,
) -> Result<()> {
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
        let Some(next_obs) = next_obs_of(log, structure, row) else {
            without_next += 1;
            continue;
        };
        findings.episodes += u64::from(std::mem::take(&mut is_new_episode));
        let terminal = structure.exits[row] == Exit::Terminal;
        let is_continued =
            structure.is_followed(row) && next_obs_of(log, structure, row + 1).is_some();
        check_values(log, row, terminal, place)?;
        findings.starts += u64::from(step == 0);
        findings.transitions += 1;
        findings.terminals += usize::from(terminal);
        visit(Transition {
            episode: findings.episodes - 1,
            step: step as u64,
            obs: floats(log.obs(row)),
            action: floats(log.values(Field::Action, row)),
            reward: log.number(Field::Reward, row).unwrap_or_default(),
            next_obs: floats(next_obs),
            terminal,
            truncated: !terminal && !is_continued,
            behavior_logp: log.number(Field::BehaviorLogp, row),
            next_action: next_action(log, row),
            state: [log.values(Field::Qpos, row), log.values(Field::Qvel, row)].concat(),
        })?;
    }
    findings.count(
        without_next,
        "rows have no next observation, and only complete the transition before them",
    );
    Ok(())
}

fn next_obs_of<'a>(log: &'a Log, structure: &Structure, row: usize) -> Option<&'a [f64]> {
    let logged = log.has(Field::NextObs).then(|| log.next_obs(row));
    if structure.exits[row] == Exit::Terminal {
        // Nothing follows a terminal, so any finite value serves.
        return logged
            .filter(|values| is_finite(values))
            .or(Some(log.obs(row)));
    }
    if structure.has_reset_as_next_obs[row] {
        return None;
    }
    let is_in_next_row = matches!(
        structure.entries.get(row + 1),
        Some(Entry::Follows | Entry::FinalObs)
    );
    logged.or_else(|| is_in_next_row.then(|| log.obs(row + 1)))
}

fn next_action(log: &Log, row: usize) -> Vec<f32> {
    let logged = log.values(Field::NextAction, row);
    if is_finite(logged) {
        floats(logged)
    } else {
        vec![0.0; logged.len()]
    }
}

fn check_values(log: &Log, row: usize, terminal: bool, place: Place) -> Result<()> {
    for field in [
        Field::Action,
        Field::Reward,
        Field::BehaviorLogp,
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

fn is_finite(values: &[f64]) -> bool {
    values.iter().all(|&value| (value as f32).is_finite())
}

fn floats(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}
