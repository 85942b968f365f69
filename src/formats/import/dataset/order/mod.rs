//! Puts the rows of a flat table in order, and leaves out its padding.
//!
//! The file's own order stands unless the rows show it to be wrong, and so a clean file is read the same with or
//! without spare columns.

mod arrangement;
mod by_links;
mod by_smoothness;
mod padding;
mod relink;
mod spare;

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

pub use spare::Spare;

use super::field::Field;
use super::findings::Findings;
use super::log::{Log, agree};
use super::measures::{fingerprint, share};
use super::names::{Hint, is_plainly_next, next_obs_by_another_name};
use super::options::{Options, RowOrder};
use super::sheets::Column;
use arrangement::{Arrangement, Keys, turns};
use by_links::Found;

/// Sorts the log. Says for each row whether it opens a group: an episode, or all that one environment did.
pub fn put_in_order(
    log: &mut Log,
    spare: &mut Spare,
    options: &Options,
    findings: &mut Findings,
) -> Result<Vec<bool>> {
    remove_padding(log, findings);
    ensure!(log.rows() > 0, "it holds no transition");
    log.check_structure_columns(&|row| spare.sheet.place(row))?;
    let arrangement = if options.order.is_some() || options.interleaved.is_some() {
        as_stated(log, options)
    } else {
        find(log, spare, options, findings)?
    };
    if log.has(Field::Episode) {
        refuse_repeated_rows(log, &arrangement, spare)?;
    }
    log.select(&arrangement.rows);
    Ok(arrangement.opens_group)
}

fn remove_padding(log: &mut Log, findings: &mut Findings) {
    let mut is_padding = vec![false; log.rows()];
    for run in padding::find(log) {
        findings.count(
            run.len(),
            "rows of zeros or blanks are padding, and were left out",
        );
        is_padding[run].fill(true);
    }
    let kept: Vec<_> = (0..log.rows()).filter(|&row| !is_padding[row]).collect();
    log.select(&kept);
}

fn as_stated(log: &Log, options: &Options) -> Arrangement {
    let turns = options.interleaved.map(|count| turns(log, count));
    let keys = Keys {
        stream: turns.as_deref(),
        time: None,
        is_reversed: options.order == Some(RowOrder::Reversed),
    };
    Arrangement::by(log, keys)
}

fn find(
    log: &mut Log,
    spare: &mut Spare,
    options: &Options,
    findings: &mut Findings,
) -> Result<Arrangement> {
    let is_open = |log: &Log, field| !log.has(field) && !options.columns.contains_key(&field);
    if is_open(log, Field::NextObs) {
        adopt_next_obs(log, spare, findings);
    }
    let mut found = None;
    if is_open(log, Field::Step) {
        found = adopt_steps(log, spare, findings);
    }
    if !log.has(Field::NextObs) && !log.has(Field::Step) {
        return by_smoothness::find(log, spare, findings);
    }
    if let Some(found) = found.or_else(|| by_links::find(log, spare)) {
        if let Some(remark) = found.remark {
            findings.say(remark);
        }

        return Ok(found.arrangement);
    }
    ensure!(
        log.has(Field::NextObs),
        "`{}` shows that its rows are in no order, and nothing tells their episodes apart, so the next row cannot \
         serve as `next_obs`. Name the columns that do with `columns: {{episode: [COLUMN, …]}}`",
        log.name(Field::Step)
    );
    // Each row is a whole transition, and `step` would still tell which begin an episode.
    findings.is_unordered = !log.has(Field::Step);
    Ok(Arrangement::by(log, Keys::default()))
}

/// Takes a column such as `new_obs` for `next_obs`, if it shows that the next row would not do.
fn adopt_next_obs(log: &mut Log, spare: &mut Spare, findings: &mut Findings) {
    let Some(names) = next_obs_by_another_name(log.names(Field::Obs), spare.names) else {
        return;
    };
    let Some(column) = spare
        .vector(log, &names)
        .filter(|column| column.width == log.obs(0).len())
    else {
        return;
    };
    let steps = Arrangement::by(log, Keys::default()).steps(log);
    if steps
        .iter()
        .all(|&(row, next)| agree(column.row(row), log.obs(next)))
    {
        return;
    }
    // A name such as `obs2` could also be another sensor's.
    let observations: HashSet<_> = (0..log.rows())
        .map(|row| fingerprint(log.obs(row)))
        .collect();
    let is_observed = |row| {
        !agree(column.row(row), log.obs(row))
            && observations.contains(&fingerprint(column.row(row)))
    };
    if is_plainly_next(&names[0]) || share((0..log.rows()).map(is_observed)) > 0.5 {
        findings.say(format!(
            "`{}` was taken for `next_obs`, since the next row differs from it",
            names[0]
        ));

        log.insert(Field::NextObs, names, column);
    }
}

/// Takes a column such as `timestep` for `step`, if the rows have an order in which it counts them.
fn adopt_steps(log: &mut Log, spare: &mut Spare, findings: &mut Findings) -> Option<Found> {
    // A gap in a table's index shows dropped rows, which `next_obs` would show better.
    let is_wanted =
        |hint| hint == Some(Hint::Step) || hint == Some(Hint::Index) && !log.has(Field::NextObs);
    let mut witnesses = spare.witnesses(log, is_wanted);
    witnesses.sort_by_key(|witness| witness.hint != Some(Hint::Step));
    for witness in witnesses {
        let distinct: HashSet<_> = witness.values.iter().map(|value| value.to_bits()).collect();
        if distinct.len() < 3 || witness.hint == Some(Hint::Index) && distinct.len() < log.rows() {
            continue;
        }
        log.insert(
            Field::Step,
            vec![witness.name.clone()],
            Column::of_scalars(witness.values.clone()),
        );
        let counts = |found: &Found| {
            let arrangement = &found.arrangement;
            // An index is of use only where it skips rows, and only if it runs along the episodes.
            let unskipped = share(
                arrangement
                    .advances(&witness.values)
                    .map(|advance| advance == 1.0),
            );
            let is_telling = witness.hint == Some(Hint::Step) || (0.6..1.0).contains(&unskipped);
            is_telling
                && arrangement.is_counted_by(&witness.values)
                && arrangement.misfit(log) <= 0.5
        };
        if let Some(found) = by_links::find(log, spare).filter(counts) {
            findings.say(format!(
                "{} counts the steps, and was taken for `step`",
                witness.title()
            ));

            return Some(found);
        }
        log.remove(Field::Step);
    }
    None
}

fn refuse_repeated_rows(log: &Log, arrangement: &Arrangement, spare: &Spare) -> Result<()> {
    let Some(steps) = log.column(Field::Step) else {
        return Ok(());
    };
    let is_repeat = |&(row, next): &(usize, usize)| {
        steps.values[row] == steps.values[next]
            && (next == row + 1 || !log.has(Field::NextObs))
            && !log.is_flagged(row)
    };
    if let Some((row, next)) = arrangement.pairs().find(is_repeat) {
        bail!(
            "{} and {} are the same step of the same episode. Remove one, or if another column tells them apart, \
             say `columns: {{episode: [COLUMN, {}]}}`",
            spare.sheet.place(log.file_rows[row]),
            spare.sheet.place(log.file_rows[next]),
            log.name(Field::Episode)
        );
    }
    Ok(())
}
