//! Proves where the episodes of an ordered log begin and end. Flags are claims, and are checked against the rows:
//!
//! - A row is a start only if it is known to begin an episode (`starts`, `resets`).
//! - No transition crosses a reset, and what lies between two episodes is not data (`after_ends`, `resets`).
//! - A flag and a reward belong to the step that caused them (`late`).
//! - A terminal depends on the state, and not on the clock (`endings`).

mod after_ends;
mod endings;
mod late;
mod resets;
mod rows;
mod seams;
mod starts;

use anyhow::Result;

pub use endings::what_is_done;
pub use rows::{Entry, Exit, Structure};

use super::field::Field;
use super::findings::Findings;
use super::log::{Log, Place};
use super::options::{Late, Options, Terminals};
use starts::Counter;

/// What is known of a flat table besides its rows.
pub struct Table<'a> {
    /// For each row, whether it is the first of an episode's id or of an environment.
    pub opens_group: Vec<bool>,
    /// Where episodes are cut by counting.
    pub time_limit: Option<usize>,
    pub is_done_presumed_terminal: bool,
    pub is_old_d3rlpy: bool,
    pub place: Place<'a>,
}

pub fn of_table(
    log: &mut Log,
    table: Table,
    options: &Options,
    findings: &mut Findings,
) -> Result<Structure> {
    let do_last_rows_end = options.terminals == Some(Terminals::LastRows);
    let is_done_terminal =
        table.time_limit.is_some() || table.is_done_presumed_terminal || do_last_rows_end;
    let mut exits = endings::exits(log, is_done_terminal);
    if options.late == Some(Late::Flags) {
        late::move_flags(&mut exits);
    }
    let mut structure = Structure::as_logged(log, table.opens_group, exits);
    let is_old_d3rlpy = table.is_old_d3rlpy && options.late.is_none();
    let has_late_rewards = is_old_d3rlpy || options.late == Some(Late::Rewards);
    let is_ordered = !findings.is_unordered;

    if is_ordered && options.late.is_none() && options.order.is_none() && !is_old_d3rlpy {
        late::check_flags(log, &structure)?;
    }
    if is_ordered && !has_late_rewards {
        after_ends::drop_reset_steps(log, &mut structure, options.resets, findings);
        after_ends::drop_rows_after_terminals(log, &mut structure, findings);
    }
    let counter = Counter::of(log, &structure);
    if let Some(counter) = counter {
        starts::by_counter(log, &mut structure, counter);
    } else if is_ordered {
        starts::find_resumed(log, &mut structure);
        starts::by_jumps(log, &mut structure, options, table.time_limit, findings)?;
    }
    if findings.is_unordered {
        forget_starts(&mut structure);
    }
    if let Some(limit) = table.time_limit {
        endings::cut_at_limit(log, &mut structure, counter, limit, table.place, findings)?;
    }
    if !findings.is_unordered {
        resets::check(log, &mut structure, options.resets, findings)?;
        report_partial_episodes(log, &structure, findings);
    }
    endings::number_steps(log, &mut structure, counter);
    if do_last_rows_end {
        endings::end_at_last_rows(&mut structure, table.time_limit);
    }
    if table.is_done_presumed_terminal {
        endings::confirm_done_is_terminal(log, &mut structure, options, findings)?;
    }
    if is_old_d3rlpy {
        late::confirm_old_d3rlpy(log, &structure)?;
    }
    finish(log, structure, has_late_rewards, options, findings)
}

/// For the formats that store each episode by itself, which leaves no doubt about where it begins.
pub fn of_episode(log: &mut Log, options: &Options, findings: &mut Findings) -> Result<Structure> {
    let opens_group = (0..log.rows()).map(|row| row == 0).collect();
    let mut structure = Structure::as_logged(log, opens_group, endings::exits(log, false));
    if let Some(end) = structure
        .exits
        .iter()
        .position(|&exit| exit == Exit::Terminal)
    {
        structure.entries[end + 1..].fill(Entry::NotData);
        findings.count(
            log.rows() - end - 1,
            "rows come after a terminal, and were left out",
        );
    }
    // A cut within a stored episode has no reset behind it.
    for row in structure.rows_with(Entry::Start).into_iter().skip(1) {
        structure.entries[row] = Entry::AfterGap;
    }
    endings::number_steps(log, &mut structure, None);
    finish(
        log,
        structure,
        options.late == Some(Late::Rewards),
        options,
        findings,
    )
}

fn finish(
    log: &mut Log,
    mut structure: Structure,
    has_late_rewards: bool,
    options: &Options,
    findings: &mut Findings,
) -> Result<Structure> {
    if has_late_rewards {
        late::move_rewards(log, &mut structure, findings);
    }
    if options.terminals.is_none() {
        endings::check_terminals(log, &mut structure, options, findings)?;
    }
    Ok(structure)
}

fn forget_starts(structure: &mut Structure) {
    for entry in &mut structure.entries {
        if matches!(entry, Entry::Start | Entry::AfterGap) {
            *entry = Entry::Midway;
        }
    }
}

fn report_partial_episodes(log: &Log, structure: &Structure, findings: &mut Findings) {
    let is_gap = |&&row: &&usize| structure.exits[row - 1] == Exit::Open;
    let gaps = structure
        .rows_with(Entry::AfterGap)
        .iter()
        .filter(is_gap)
        .count();
    findings.count(
        gaps,
        "gaps cut episodes short; the rows after them train, but are no start states",
    );
    let late = structure.rows_with(Entry::Midway).len();
    let mut what = String::from(
        "episodes are logged from their middle, so they train, but give no start state",
    );
    if log.has(Field::Step) {
        let step = log.name(Field::Step);
        what += &format!(
            " (if `{step}` does not count from their start, say `columns: {{step: none}}`)"
        );
    }
    findings.count(late, &what);
}
