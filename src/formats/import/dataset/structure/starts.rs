//! Which rows are known to begin an episode, where rows may be missing.

use anyhow::{Result, bail};

use super::rows::{Entry, Exit, Structure, advance, lowest_step};
use super::seams::{self, counts};
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::findings::Findings;
use crate::formats::import::dataset::hash_map::HashMap;
use crate::formats::import::dataset::log::Log;
use crate::formats::import::dataset::measures::{
    BEYOND_CHANCE, contrast_between, fingerprint, is_one_step, sample, share,
};
use crate::formats::import::dataset::options::{Options, Resets};

/// A `step` column that counts from each episode's start. It may instead be a clock that runs through them all.
#[derive(Clone, Copy)]
pub struct Counter {
    /// Its value in an episode's first row.
    origin: f64,
    advance: f64,
}

impl Counter {
    pub fn of(log: &Log, structure: &Structure) -> Option<Self> {
        let steps = &log.column(Field::Step)?.values;
        let advance = if structure.usual_advance.is_finite() {
            structure.usual_advance
        } else {
            1.0
        };
        let lowest = lowest_step(log, structure.data_rows());
        let position = |step: &f64| ((step - lowest) / advance).round() as i64;
        let positions: Vec<_> = steps.iter().map(position).collect();
        let heads = structure.rows_with(Entry::Start);
        let at_lowest = heads.iter().filter(|&&head| positions[head] == 0).count();
        let begins_at_0_or_1 = lowest <= advance;

        let repeats = positions
            .iter()
            .all(|&position| position < log.rows() as i64 - 1);
        let runs_through = !repeats && (heads.len() > 1 && at_lowest < 2 || !begins_at_0_or_1);
        // Episodes that begin on days of their own have few first steps in common.
        let is_named_step = log.name(Field::Step).to_lowercase().contains("step");
        let is_origin_shared = 4 * at_lowest >= heads.len()
            || begins_at_0_or_1 && (is_named_step || 50 * at_lowest >= heads.len());
        if runs_through || !is_origin_shared || is_handed_over(structure, &positions) {
            return None;
        }
        // Then all episodes were logged from their middle. A year or a time is no such step.
        let is_late = !begins_at_0_or_1 && advance == 1.0 && lowest < 1000.0;
        Some(Self {
            origin: if is_late { 0.0 } else { lowest },
            advance,
        })
    }

    pub fn step(self, log: &Log, row: usize) -> usize {
        let step = log.number(Field::Step, row).unwrap_or(self.origin);
        ((step - self.origin) / self.advance).round() as u32 as usize
    }
}

/// On a clock that several environments share, each episode begins where another one stopped, and no time has more
/// rows than the first.
fn is_handed_over(structure: &Structure, positions: &[i64]) -> bool {
    let mut rows_at: HashMap<i64, usize> = HashMap::default();
    let mut stops_at: HashMap<i64, usize> = HashMap::default();
    for (row, &position) in positions.iter().enumerate() {
        let is_last = !matches!(
            structure.entries.get(row + 1),
            Some(Entry::Follows | Entry::AfterGap)
        );
        *rows_at.entry(position).or_default() += 1;
        *stops_at.entry(position).or_default() += usize::from(is_last);
    }
    let mut later_heads = structure.rows_with(Entry::Start);
    later_heads.retain(|&head| positions[head] > 0);
    let mut handed_over = 0;
    for &head in &later_heads {
        if let Some(stops @ 1..) = stops_at.get_mut(&(positions[head] - 1)) {
            *stops -= 1;
            handed_over += 1;
        }
    }
    let environments = rows_at.get(&0).copied().unwrap_or(0);
    10 * handed_over >= 9 * later_heads.len()
        && 2 * later_heads.len() >= environments
        && rows_at.values().all(|&rows| rows <= environments)
}

/// A row that goes on from where an unfinished run stopped begins nothing, wherever in the log that run is.
pub fn find_resumed(log: &Log, structure: &mut Structure) {
    for seam in seams::continued(log, structure) {
        if !seam.is_adjacent()
            && structure.exits[seam.end] == Exit::Open
            && !log.has(Field::Episode)
        {
            structure.entries[seam.head] = Entry::Midway;
        }
    }
}

fn are_states_few(log: &Log, structure: &Structure) -> bool {
    let rows = sample(&structure.rows_with(Entry::Follows));
    2 * counts(rows.iter().map(|&row| log.obs(row))).len() < rows.len()
}

pub fn by_counter(log: &Log, structure: &mut Structure, counter: Counter) {
    // Among a few states, the row after a gap often has the observation that was expected.
    let are_states_few = are_states_few(log, structure);
    for row in 0..log.rows() {
        let step = counter.step(log, row);
        let advance = advance(log, row).unwrap_or_default();
        // A logger may have counted the step that was spent on the reset.
        let is_after_reset_step =
            row > 0 && step == 1 && !structure.is_data(row - 1) && advance > 0.0;
        structure.entries[row] = match structure.entries[row] {
            Entry::Start if step > 0 && !is_after_reset_step => Entry::Midway,
            Entry::AfterGap | Entry::Midway if step == 0 => Entry::Start,
            Entry::AfterGap if advance <= 0.0 => Entry::Midway,
            Entry::Follows if are_states_few && !is_one_step(advance, counter.advance) => {
                if advance > 0.0 {
                    Entry::AfterGap
                } else {
                    Entry::Midway
                }
            }
            entry => entry,
        };
    }
}

/// A jump is a row whose observation is not the `next_obs` before it, with no flag between. It may be a gap, or a
/// reset at a time limit that no column records.
pub fn by_jumps(
    log: &Log,
    structure: &mut Structure,
    options: &Options,
    time_limit: Option<usize>,
    findings: &mut Findings,
) -> Result<()> {
    let mut jumps = structure.rows_with(Entry::AfterGap);
    let is_explained_by_clock = |row| {
        advance(log, row).is_some_and(|advance| !is_one_step(advance, structure.usual_advance))
    };
    jumps.retain(|&row| !is_explained_by_clock(row));
    if jumps.is_empty() || options.resets == Some(Resets::AtFlags) {
        return Ok(());
    }
    let marks_cuts =
        structure.exits.contains(&Exit::Cut) || log.has(Field::Episode) && !log.has(Field::Step);
    let mut resets = Vec::new();
    if options.resets == Some(Resets::AtJumps) || log.has(Field::Step) && !log.has(Field::Episode) {
        resets = std::mem::take(&mut jumps);
    } else if !marks_cuts {
        let limit = time_limit.or(options.task.as_ref().map(|task| task.time_limit));
        resets = at_the_longest_length(log, structure, &jumps, limit);
        jumps.retain(|row| resets.binary_search(row).is_err());
    }
    let mut starts = structure.rows_with(Entry::Start);
    starts.extend(&resets);
    let start_state = fixed_start(log, structure, &starts);
    if let Some(start_state) = start_state {
        resets.extend(jumps.extract_if(.., |row| fingerprint(log.obs(*row)) == start_state));
    } else if !marks_cuts && are_like_starts(log, structure, &jumps, &starts) {
        // Where episodes begin in a few states, a row in another one begins none.
        let states = counts(starts.iter().map(|&row| log.obs(row)));
        let is_start_state = |&row: &usize| states.contains_key(&fingerprint(log.obs(row)));
        let are_few =
            4 * states.len() <= starts.len() || share(jumps.iter().map(is_start_state)) > 0.5;
        resets.extend(jumps.extract_if(.., |row| !are_few || is_start_state(row)));
    } else if 5 * jumps.len() > log.rows() && !log.has(Field::Episode) {
        // So many episodes lack their first row that a flag no longer tells of a start.
        findings.is_unordered = true;
    }
    if starts.len() == 1
        && resets.is_empty()
        && jumps.len() > 2
        && !marks_cuts
        && !findings.is_unordered
    {
        bail!(
            "in {} places the observation is not the `{}` before it, and no flag says why. Say `resets: at_jumps` \
             if an episode begins at each, or `resets: at_flags` if rows are missing there",
            jumps.len(),
            log.name(Field::NextObs)
        );
    }
    for &row in &resets {
        structure.entries[row] = Entry::Start;
    }
    if let Some(start_state) = start_state {
        doubt_other_starts(log, structure, start_state, jumps.len());
    }
    findings.count(
        resets.len(),
        "rows are not continued by the next one, so their episodes are cut there",
    );
    Ok(())
}

/// A time limit cuts every episode that reaches it at one length, and no run is longer.
fn at_the_longest_length(
    log: &Log,
    structure: &Structure,
    jumps: &[usize],
    limit: Option<usize>,
) -> Vec<usize> {
    let mut lengths = vec![0; log.rows()];
    for row in structure.data_rows() {
        lengths[row] = if structure.entries[row] == Entry::Follows {
            lengths[row - 1] + 1
        } else {
            1
        };
    }
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let mut resets = jumps.to_vec();
    resets.retain(|&row| lengths[row - 1] == longest);
    let reaching = lengths.iter().filter(|&&length| length == longest).count();
    let is_the_rule = resets.len() >= 3 || resets.len() == jumps.len() && reaching >= 2;
    let is_evident = limit == Some(longest)
        || is_the_rule
            && contrast_between(log, &resets, &structure.rows_with(Entry::Start)) < BEYOND_CHANCE;
    if is_evident { resets } else { Vec::new() }
}

/// The fingerprint of an observation in which most episodes begin, and which no step leads to.
fn fixed_start(log: &Log, structure: &Structure, starts: &[usize]) -> Option<u64> {
    let counts = counts(starts.iter().map(|&row| log.obs(row)));
    let (&commonest, _) = counts
        .iter()
        .find(|&(_, &count)| 2 * count > starts.len())?;
    let has_it = |entry| {
        structure
            .rows_with(entry)
            .iter()
            .any(|&row| fingerprint(log.obs(row)) == commonest)
    };
    let is_repeated = starts.len() > 1 || has_it(Entry::AfterGap);
    (is_repeated && !has_it(Entry::Follows)).then_some(commonest)
}

/// An episode's first row goes missing as often as any other. Then the row after the flag only seems to be a start.
fn doubt_other_starts(log: &Log, structure: &mut Structure, start_state: u64, gaps: usize) {
    let mut others = structure.rows_with(Entry::Start);
    let starts = others.len();
    others.retain(|&row| fingerprint(log.obs(row)) != start_state);
    let expected = (starts * gaps) as f64 / log.rows() as f64;
    if others.len() as f64 <= 2.0 * expected + BEYOND_CHANCE * expected.sqrt() {
        for row in others {
            structure.entries[row] = Entry::Midway;
        }
    }
}

/// The rows after gaps are like any others. Those after resets are like the known starts, and unlike the others.
fn are_like_starts(log: &Log, structure: &Structure, jumps: &[usize], starts: &[usize]) -> bool {
    let ordinary = structure.rows_with(Entry::Follows);
    let states = counts(starts.iter().map(|&row| log.obs(row)));
    let is_start_state = |&row: &usize| states.contains_key(&fingerprint(log.obs(row)));
    if jumps.iter().all(is_start_state) {
        return libm::pow(
            share(ordinary.iter().map(is_start_state)),
            jumps.len() as f64,
        ) < 0.05;
    }
    contrast_between(log, jumps, starts) < 3.5
        && contrast_between(log, jumps, &ordinary) > BEYOND_CHANCE
}
