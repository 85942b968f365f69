//! Whether each episode ended in a terminal, or was only cut.

use anyhow::{Result, bail, ensure};

use super::rows::{Entry, Exit, Structure};
use super::starts::Counter;
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::findings::Findings;
use crate::formats::import::dataset::log::{Log, Place};
use crate::formats::import::dataset::measures::{BEYOND_CHANCE, Case, are_separable, contrast};
use crate::formats::import::dataset::options::{Options, TaskEndings};

/// Beside a flag for one kind of end, `done` gives the other. Beside a time limit, `cut_at_limit` has the last word.
pub fn exits(log: &Log, is_lone_done_terminal: bool) -> Vec<Exit> {
    let is_done_terminal =
        !log.has(Field::Terminal) && (log.has(Field::Truncated) || is_lone_done_terminal);
    let exit = |row| {
        if log.flag(Field::Terminal, row) {
            Exit::Terminal
        } else if log.flag(Field::Truncated, row) {
            Exit::Cut
        } else if !log.flag(Field::Done, row) {
            Exit::Open
        } else if is_done_terminal {
            Exit::Terminal
        } else {
            Exit::Cut
        }
    };
    (0..log.rows()).map(exit).collect()
}

pub fn what_is_done(done: &str) -> String {
    format!(
        "`{done}` may mean that nothing follows, or only that the episode was cut. Say which: \
         `columns: {{terminal: {done}}}`, `columns: {{truncated: {done}}}`, or `time_limit: STEPS` if it \
         marks both and cuts come at that length"
    )
}

/// A time limit would end all the longest episodes at one length. If no length stands out so, `done` is no such
/// limit. If it is the task's, those episodes were cut.
pub fn confirm_done_is_terminal(
    log: &Log,
    structure: &mut Structure,
    options: &Options,
    findings: &mut Findings,
) -> Result<()> {
    let ends = Ends::of(log, structure);
    let longest = ends.longest();
    let mut at_longest = ends.terminals.clone();
    at_longest.retain(|&row| ends.length(row) == Some(longest));
    let done = log.name(Field::Done);
    if options
        .task
        .as_ref()
        .is_some_and(|task| task.time_limit == longest)
    {
        for &row in &at_longest {
            structure.exits[row] = Exit::Cut;
        }
        findings.count(
            at_longest.len(),
            "episodes end at the task's time limit, and were read as cut",
        );
        return Ok(());
    }
    let is_rare = at_longest.len() <= 2 && 10 * at_longest.len() <= ends.terminals.len();
    ensure!(
        is_rare,
        "{} episodes end after {longest} steps, so {}",
        at_longest.len(),
        what_is_done(done)
    );
    findings.say(format!(
        "`{done}` ends episodes at no fixed length, and was taken to mean that nothing follows (if they were only cut, \
         say `columns: {{truncated: {done}}}`)"
    ));
    Ok(())
}

/// Makes each episode's last row a terminal, unless it is known to be cut. A limit of one step only says that
/// each row is an episode.
pub fn end_at_last_rows(structure: &mut Structure, time_limit: Option<usize>) {
    let last_rows: Vec<_> = structure.last_rows().collect();
    for row in last_rows {
        let is_before_gap = structure.entries.get(row + 1) == Some(&Entry::AfterGap);
        if time_limit == Some(1) || structure.exits[row] == Exit::Open && !is_before_gap {
            structure.exits[row] = Exit::Terminal;
        }
    }
}

fn step_of(
    log: &Log,
    structure: &Structure,
    counter: Option<Counter>,
    row: usize,
) -> Option<usize> {
    match structure.entries[row] {
        Entry::Start => Some(0),
        Entry::Follows => structure.steps[row - 1].map(|step| step + 1),
        _ => counter.map(|counter| counter.step(log, row).max(1)),
    }
}

pub fn number_steps(log: &Log, structure: &mut Structure, counter: Option<Counter>) {
    for row in 0..log.rows() {
        structure.steps[row] = step_of(log, structure, counter, row);
    }
}

/// Cuts episodes by counting their steps.
pub fn cut_at_limit(
    log: &Log,
    structure: &mut Structure,
    counter: Option<Counter>,
    time_limit: usize,
    place: Place,
    findings: &mut Findings,
) -> Result<()> {
    for row in 0..log.rows() {
        structure.steps[row] = step_of(log, structure, counter, row);
        let is_at_limit = structure.is_data(row) && structure.steps[row] == Some(time_limit - 1);
        if !is_at_limit || log.flag(Field::Terminal, row) {
            continue;
        }
        if structure.exits[row] == Exit::Open {
            findings.count(
                1,
                "episodes were cut by counting steps up to the time limit",
            );
            if let Some(next @ (Entry::Follows | Entry::AfterGap)) =
                structure.entries.get_mut(row + 1)
            {
                ensure!(
                    !log.has(Field::Episode),
                    "the episode goes on after {}, so `time_limit` is too low",
                    place(log.file_rows[row])
                );
                *next = Entry::Start;
            }
        }
        structure.exits[row] = Exit::Cut;
    }
    if log.has(Field::Terminal) || log.has(Field::Truncated) {
        return Ok(());
    }
    // Only its length tells what a lone `done` means.
    let ends: Vec<_> = structure
        .last_rows()
        .filter(|&row| log.flag(Field::Done, row))
        .collect();
    let unknown: Vec<_> = ends
        .iter()
        .filter(|&&row| structure.steps[row].is_none())
        .collect();
    ensure!(
        unknown.len() <= 1 + ends.len() / 20,
        "{} episodes have gaps, so their length cannot tell whether `{done}` is a terminal or the time limit. Name \
         a column with `columns: {{step: COLUMN}}`, or say `columns: {{terminal: {done}}}` or `columns: {{truncated: {done}}}`",
        unknown.len(),
        done = log.name(Field::Done)
    );
    findings.count(
        unknown.len(),
        "rows end an episode of unknown length, and were left out",
    );
    for &row in unknown {
        let is_followed_into = structure.entries[row] == Entry::Follows;
        structure.entries[row] = if is_followed_into {
            Entry::FinalObs
        } else {
            Entry::NotData
        };
    }
    Ok(())
}

/// A terminal depends on the state, and a time limit on the step. This holds the flags to that.
pub fn check_terminals(
    log: &Log,
    structure: &mut Structure,
    options: &Options,
    findings: &mut Findings,
) -> Result<()> {
    let ends = Ends::of(log, structure);
    let limit = options
        .time_limit
        .or(options.task.as_ref().map(|task| task.time_limit));
    let cuts = match &options.task {
        Some(task) if !task.has_terminals => ends.impossible_terminals(task)?,
        _ => {
            let cuts = limit
                .map(|limit| ends.terminals_at_limit(limit))
                .unwrap_or_default();
            if cuts.is_empty() {
                ends.check_longest(findings)?;
                ends.check_cuts()?;
            }
            cuts
        }
    };
    for &row in &cuts {
        structure.exits[row] = Exit::Cut;
    }
    findings.count(cuts.len(), "terminals are really the time limit, and were read as cuts (`terminals: as_logged` overrules this)");
    Ok(())
}

struct Ends<'a> {
    log: &'a Log,
    structure: &'a Structure,
    terminals: Vec<usize>,
}

impl<'a> Ends<'a> {
    fn of(log: &'a Log, structure: &'a Structure) -> Self {
        let terminals = structure
            .data_rows()
            .filter(|&row| structure.exits[row] == Exit::Terminal);
        Self {
            log,
            structure,
            terminals: terminals.collect(),
        }
    }

    fn length(&self, row: usize) -> Option<usize> {
        self.structure.steps[row].map(|step| step + 1)
    }

    fn longest(&self) -> usize {
        self.structure
            .data_rows()
            .filter_map(|row| self.length(row))
            .max()
            .unwrap_or(0)
    }

    fn impossible_terminals(&self, task: &TaskEndings) -> Result<Vec<usize>> {
        let longest = self.longest();
        let early = self
            .terminals
            .iter()
            .filter(|&&row| self.length(row).is_some_and(|length| length < longest));
        let flag = self.log.name(if self.log.has(Field::Terminal) {
            Field::Terminal
        } else {
            Field::Done
        });
        ensure!(
            early.count() <= 1 + self.terminals.len() / 20,
            "`{flag}` ends episodes at differing lengths, but {} has no terminal state. Say \
             `columns: {{terminal: none, truncated: {flag}}}` if they were only cut, or `terminals: as_logged`",
            task.name
        );
        Ok(self.terminals.clone())
    }

    /// The rows of this length, if each is a terminal though its observation does not show the time.
    fn blind_terminals(&self, length: usize) -> Vec<usize> {
        let rows = || self.structure.data_rows();
        let at_length: Vec<_> = rows()
            .filter(|&row| self.length(row) == Some(length))
            .collect();
        if at_length.is_empty()
            || at_length
                .iter()
                .any(|&row| self.structure.exits[row] != Exit::Terminal)
        {
            return Vec::new();
        }
        let open: Vec<_> = rows()
            .filter(|&row| self.structure.exits[row] == Exit::Open)
            .collect();
        if open.is_empty() || are_separable(self.log, &at_length, &open) {
            return Vec::new();
        }
        at_length
    }

    fn terminals_at_limit(&self, limit: usize) -> Vec<usize> {
        let mut rows = self.blind_terminals(limit);
        // Gymnasium sets both flags when a robot happens to fall in the last step.
        if rows.len() == 1 && self.log.flag(Field::Truncated, rows[0]) || self.longest() > limit {
            rows.clear();
        }
        rows
    }

    /// Without a known limit, terminals at one length may be a time limit, or a task of fixed length.
    fn check_longest(&self, findings: &mut Findings) -> Result<()> {
        let Self { log, .. } = *self;
        let longest = self.longest();
        let rows = self.blind_terminals(longest);
        if rows.len() < 3 || !log.has(Field::Terminal) {
            return Ok(());
        }
        let terminal = log.name(Field::Terminal);
        if rows.iter().all(|&row| log.flag(Field::Truncated, row)) {
            bail!(
                "every episode of {longest} steps ends with both `{terminal}` and `{}`. Say `time_limit: {longest}` \
                 if those were only cut, or `terminals: as_logged` if nothing follows them",
                log.name(Field::Truncated)
            );
        }
        if log.has(Field::Done) && !log.has(Field::Truncated) && rows.len() == self.terminals.len()
        {
            bail!(
                "`{terminal}` is set only after {longest} steps, so beside `{}` it may be the time limit. Say \
                 `columns: {{truncated: {terminal}}}` if it is, or `terminals: as_logged` if nothing follows it",
                log.name(Field::Done)
            );
        }
        if 5 * rows.len() >= self.terminals.len() {
            findings.say(format!(
                "every episode that lasts {longest} steps ends in a terminal, though its observation does not show \
                 the time: if that is a time limit, say `time_limit: {longest}`"
            ));
        }
        Ok(())
    }

    /// Beside a `terminal` that is never set early, ends that depend on the state are not likely to be cuts.
    fn check_cuts(&self) -> Result<()> {
        let Self { log, structure, .. } = *self;
        let longest = self.longest();
        let is_used = self
            .terminals
            .iter()
            .any(|&row| self.length(row) != Some(longest));
        if is_used
            || !log.has(Field::Terminal)
            || !log.has(Field::Done)
            || log.has(Field::Truncated)
        {
            return Ok(());
        }
        let mut cases = Vec::new();
        for row in structure.data_rows() {
            let is_marked = structure.exits[row] == Exit::Cut;
            cases.extend(
                structure.steps[row]
                    .filter(|&step| step < log.rows())
                    .map(|stratum| Case {
                        row,
                        is_marked,
                        stratum,
                    }),
            );
        }
        let terminal = log.name(Field::Terminal);
        ensure!(
            contrast(log, &cases) <= BEYOND_CHANCE,
            "`{}` ends episodes in particular states, as a terminal does, but `{terminal}` is not set there. Say \
             `columns: {{truncated: {terminal}}}` if `{terminal}` is the time limit, or `terminals: as_logged` if \
             those episodes were only cut",
            log.name(Field::Done)
        );
        Ok(())
    }
}
