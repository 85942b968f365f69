//! Rewards and flags that were logged one row after their step.

use anyhow::{Result, bail};

use super::rows::{Entry, Exit, Structure, advance};
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::findings::Findings;
use crate::formats::import::dataset::log::{Log, is_blank};
use crate::formats::import::dataset::measures::share;

/// Each flag moves to the row before it.
pub fn move_flags(exits: &mut Vec<Exit>) {
    exits.remove(0);
    exits.push(Exit::Open);
}

/// Each row gets the reward and the end of the row after it. The last row of an episode holds no step of its own.
pub fn move_rewards(log: &mut Log, structure: &mut Structure, findings: &mut Findings) {
    let last_rows: Vec<_> = structure.last_rows().collect();
    if let Some(rewards) = log.column_mut(Field::Reward) {
        rewards.values.rotate_left(1);
    }
    for row in last_rows {
        if structure.entries[row] == Entry::Follows {
            structure.exits[row - 1] = structure.exits[row];
            structure.entries[row] = Entry::FinalObs;
        } else {
            structure.entries[row] = Entry::NotData;
        }
    }
    findings.say(
        "each row holds the reward of the step before, so rewards were moved up one row".into(),
    );
}

/// A d3rlpy dump without a `version` may be of the time when its rewards came one row late. No step leads to an
/// episode's first row, so then its reward is 0.
pub fn confirm_old_d3rlpy(log: &Log, structure: &Structure) -> Result<()> {
    let starts = structure.rows_with(Entry::Start);
    if starts
        .iter()
        .all(|&row| is_blank(log.values(Field::Reward, row)))
    {
        return Ok(());
    }
    bail!(
        "it is a dump of an old d3rlpy, whose rows hold the reward of the step before, and yet some episodes begin \
         with a reward. Say `late: rewards`, or `late: nothing` if each row holds its own"
    )
}

/// A flag belongs before the break between two episodes. This refuses flags that come after it.
pub fn check_flags(log: &Log, structure: &Structure) -> Result<()> {
    let is_open = |row: usize| structure.exits[row] == Exit::Open;
    let inner_rows = 1..log.rows().saturating_sub(1);
    let flagged: Vec<_> = inner_rows
        .filter(|&row| !is_open(row) && is_open(row - 1))
        .collect();
    if flagged.len() < 3 {
        return Ok(());
    }
    let is_linked = log.has(Field::NextObs) || log.has(Field::Step);
    let is_break_before = |row: usize| {
        structure.opens_group[row]
            || log.has(Field::NextObs) && !log.leads_to(row - 1, row)
            || advance(log, row).is_some_and(|advance| advance < 0.0)
    };
    let are_misplaced = if is_linked || log.has(Field::Episode) {
        share(
            flagged
                .iter()
                .map(|&row| is_break_before(row) && !is_break_before(row + 1)),
        ) > 0.5
    } else {
        let ruler = structure.ruler(log);
        let distance = |row: usize| ruler.distance(log.obs(row - 1), log.obs(row));
        let moves_in: Vec<_> = flagged.iter().map(|&row| (row - 1, row)).collect();
        let leaps_in = ruler.are_leaps(log, &moves_in, 0.85)
            && share(
                flagged
                    .iter()
                    .map(|&row| distance(row) > 1.5 * distance(row + 1)),
            ) >= 0.8;
        // The first row would be the only episode of one step, and the last episode would have no end.
        let ends = (0..log.rows()).filter(|&row| !is_open(row)).count();
        leaps_in || !is_open(0) && is_open(log.rows() - 1) && ends == flagged.len() + 1 && ends > 20
    };
    if !are_misplaced {
        return Ok(());
    }
    let reversed = if is_linked {
        ""
    } else {
        "`order: reversed` if the rows run backwards, "
    };
    bail!(
        "its flags are set in the first row of an episode, and not in the last. Say `late: flags` if each marks \
         the end before it, {reversed}or `late: nothing` if they are right"
    )
}
