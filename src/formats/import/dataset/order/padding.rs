//! Finds the rows of a buffer that were never filled.

use std::ops::Range;

use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::log::{Log, is_blank};

/// A row of zeros can be a real step, as when state 0 stays put under action 0. Then some such rows are joined to
/// their neighbours, and only a long run at the file's end is still taken for padding.
pub fn find(log: &Log) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut is_zero_an_action = false;
    for row in 0..log.rows() {
        if !log.is_blank(row) {
            is_zero_an_action |= is_blank(log.values(Field::Action, row));
        } else if let Some(run) = runs.last_mut().filter(|run| run.end == row) {
            run.end += 1;
        } else {
            runs.push(row..row + 1);
        }
    }
    let is_joined = |run: &Range<usize>| is_joined(log, run, is_zero_an_action);
    if !runs.iter().any(is_joined) || fill_episodes_to_one_length(log, &runs) {
        return runs;
    }
    let last = runs.pop().filter(|last| {
        last.end == log.rows() && (!is_joined(last) || outlasts_every_episode(log, last))
    });
    let longest_other = runs.iter().map(Range::len).max().unwrap_or(0);
    last.into_iter()
        .filter(|last| last.len() > 2 * longest_other)
        .collect()
}

fn outlasts_every_episode(log: &Log, run: &Range<usize>) -> bool {
    let ends: Vec<_> = (0..run.start).filter(|&row| log.is_flagged(row)).collect();
    ends.len() > 5
        && ends
            .windows(2)
            .all(|pair| 2 * (pair[1] - pair[0]) < run.len())
}

fn fill_episodes_to_one_length(log: &Log, runs: &[Range<usize>]) -> bool {
    let follows_an_end = |run: &Range<usize>| run.start > 0 && log.is_flagged(run.start - 1);
    if runs.len() < 5 || !runs.iter().all(follows_an_end) {
        return false;
    }
    let lengths = runs.windows(2).map(|pair| pair[1].end - pair[0].end);
    let length = lengths.min().unwrap_or(1);
    let is_filled_after = |row: usize| (row + 1).is_multiple_of(length) || log.is_blank(row + 1);
    let mut ends = (0..log.rows() - 1).filter(|&row| log.is_flagged(row));
    length > 2 && runs.iter().all(|run| run.end.is_multiple_of(length)) && ends.all(is_filled_after)
}

fn is_joined(log: &Log, run: &Range<usize>, is_zero_an_action: bool) -> bool {
    let last = run.end - 1;
    let is_at_end = run.end == log.rows();
    let counts_steps = log.number(Field::Step, last) > log.number(Field::Step, run.start);
    if run.len() == log.rows() || log.is_flagged(last) || counts_steps {
        return true;
    }
    let goes_on_from_before = run.start > 0 && !log.is_flagged(run.start - 1);
    if log.has(Field::NextObs) {
        let is_led_into = goes_on_from_before && log.leads_to(run.start - 1, run.start);
        let leads_on = !is_at_end && log.leads_to(last, run.end);
        is_led_into || leads_on && is_zero_an_action
    } else {
        run.len() == 1 || !is_at_end && (run.start == 0 || goes_on_from_before || is_zero_an_action)
    }
}
