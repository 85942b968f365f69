//! Checks the order of rows that do not say which row comes next. A step moves an observation only a little, so a
//! spare column that makes the observations run smoothly explains the rows.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::arrangement::{Arrangement, Keys, episode_key, possible_strides, strided_steps, turns};
use super::spare::{Spare, Witness};
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::findings::Findings;
use crate::formats::import::dataset::log::Log;
use crate::formats::import::dataset::measures::{
    BEYOND_CHANCE, Ruler, contrast_between, roughness, sample, share,
};
use crate::formats::import::dataset::names::Hint;
use crate::formats::import::dataset::sheets::Column;

/// Fewer steps than this prove nothing.
const FEWEST_STEPS: usize = 50;

pub fn find(log: &mut Log, spare: &mut Spare, findings: &mut Findings) -> Result<Arrangement> {
    let mut arrangement = Arrangement::by(log, Keys::default());
    let is_rough = arrangement.roughness(log) > 0.5;
    let mut witnesses = spare.witnesses(log, |hint| hint.is_some() || is_rough);
    witnesses.extend(counters_in_obs(log, &arrangement));
    let stream = witnesses
        .iter()
        .find(|witness| parts_streams(log, &arrangement, witness));
    if let Some(stream) = stream {
        arrangement = grouped_by(log, stream, findings);
    }
    let stream = stream.map(|stream| &stream.values[..]);
    for witness in &witnesses {
        if let Some(sorted) = sorted_by(log, &arrangement, stream, witness) {
            findings.say(format!("the rows were put in order by {}", witness.title()));

            if sorted.is_counted_by(&witness.values) {
                let steps = Column::of_scalars(witness.values.clone());
                log.insert(Field::Step, vec![witness.name.clone()], steps);
            }
            return Ok(sorted);
        }
    }
    if stream.is_none()
        && !log.has(Field::Episode)
        && let Some(stride) = stride_by_flags(log).or_else(|| stride_by_smoothness(log))
    {
        let witnesses = spare.witnesses(log, |_| true);
        let Some(stream) = witnesses.iter().find(|witness| cycles(witness, stride)) else {
            bail!(
                "its rows look like those of {stride} environments that take turns, so the next row would be of \
                 another episode. Say `interleaved: {stride}`, or `order: as_logged` if each row follows the one before"
            );
        };
        return Ok(grouped_by(log, stream, findings));
    }
    if looks_shuffled(log, &arrangement) {
        bail!(
            "its rows look shuffled, so the next row cannot serve as `next_obs`. Name the column that orders them \
             with `columns: {{step: COLUMN}}` or `columns: {{next_obs: COLUMN}}`, or say `order: as_logged`"
        );
    }
    if log.has(Field::Episode) {
        part_reused_ids(log, &mut arrangement, findings);
    }
    Ok(arrangement)
}

/// Parts of the observation, such as `day`, that would count each id's rows if those were not shuffled. One that
/// only falls may be a countdown.
fn counters_in_obs(log: &Log, logged: &Arrangement) -> Vec<Witness> {
    let names = log.names(Field::Obs);
    let mut counters = Vec::new();
    if !log.has(Field::Episode) || names.len() != log.obs(0).len() {
        return counters;
    }
    for (component, name) in names.iter().enumerate() {
        let hint = Hint::of(name);
        if !matches!(hint, Some(Hint::Time | Hint::Step)) {
            continue;
        }
        let values: Vec<_> = (0..log.rows()).map(|row| log.obs(row)[component]).collect();
        let falls = share(logged.advances(&values).map(|advance| advance < 0.0));
        let sorted = Arrangement::by(
            log,
            Keys {
                time: Some(&values),
                ..Keys::default()
            },
        );
        if falls < 0.75 && sorted.is_counted_by(&values) {
            counters.push(Witness {
                name: name.clone(),
                hint,
                values,
            });
        }
    }
    counters
}

fn grouped_by(log: &Log, stream: &Witness, findings: &mut Findings) -> Arrangement {
    findings.say(format!("the rows were grouped by {}", stream.title()));

    Arrangement::by(
        log,
        Keys {
            stream: Some(&stream.values),
            ..Keys::default()
        },
    )
}

/// Whether the observation leaps wherever this column changes, though no flag ends the episode there.
fn parts_streams(log: &Log, logged: &Arrangement, witness: &Witness) -> bool {
    if witness.hint != Some(Hint::Stream) {
        return false;
    }
    let mut changes = logged.steps(log);
    changes.retain(|&(row, next)| witness.values[row] != witness.values[next]);
    if changes.is_empty() {
        return false;
    }
    let grouped = Arrangement::by(
        log,
        Keys {
            stream: Some(&witness.values),
            ..Keys::default()
        },
    );
    Ruler::new(log, &grouped.steps(log)).are_leaps(log, &sample(&changes), 0.6)
}

/// The rows in the order of this column, if that is not their order yet, and is a better one.
fn sorted_by(
    log: &Log,
    logged: &Arrangement,
    stream: Option<&[f64]>,
    witness: &Witness,
) -> Option<Arrangement> {
    let values = &witness.values[..];
    let is_named_as_time = matches!(witness.hint, Some(Hint::Time | Hint::Index | Hint::Step));
    let falls = share(logged.advances(values).map(|advance| advance < 0.0));
    if falls <= 0.25 || witness.hint == Some(Hint::Stream) {
        return None;
    }
    let sorted = Arrangement::by(
        log,
        Keys {
            stream,
            time: Some(values),
            is_reversed: false,
        },
    );
    if sorted.has_ties(values) {
        // A time that starts again with each episode.
        let reversed = Keys {
            stream,
            time: None,
            is_reversed: true,
        };
        return (is_named_as_time && falls > 0.75).then(|| Arrangement::by(log, reversed));
    }
    // Any column that copies an observation would make that run smoothly, so another name needs to be a counter.
    let is_better = if is_named_as_time {
        sorted.roughness(log) <= 1.1 * logged.roughness(log)
    } else {
        sorted.is_counted_by(values) && sorted.roughness(log) < 0.5 * logged.roughness(log)
    };
    is_better.then_some(sorted)
}

/// Environments in lockstep reach their time limit together, so that flags come in runs of one length.
fn stride_by_flags(log: &Log) -> Option<usize> {
    let flags: Vec<_> = (0..log.rows()).map(|row| log.is_flagged(row)).collect();
    let runs: Vec<_> = flags.chunk_by(|a, b| a == b).collect();
    let stride = runs.iter().find(|run| run[0])?.len();
    let fits = |run: &&[bool]| {
        if run[0] {
            run.len() == stride
        } else {
            run.len().is_multiple_of(stride)
        }
    };
    let is_evident = stride > 2 || stride == 2 && runs.len() >= 6;
    (is_evident && !runs[0][0] && runs.iter().all(fits)).then_some(stride)
}

/// With environments that take turns, a row is much nearer to the one a full turn later than to any between.
fn stride_by_smoothness(log: &Log) -> Option<usize> {
    let rows: Vec<_> = (0..log.rows().min(4000)).collect();
    let at = |stride| roughness(log, &strided_steps(log, stride), [&rows[..]].into_iter());
    // An observation that swings to and fro is further from its neighbour than from a row at random.
    let is_unrelated = |roughness: f64| (0.2..1.7).contains(&roughness);
    let mut least_before = at(1);
    if !is_unrelated(least_before) || log.rows() < 2 * FEWEST_STEPS {
        return None;
    }
    for stride in possible_strides(log) {
        let own = at(stride);
        // An observation that merely repeats itself, as a weekday does, drifts no further in two turns than in one.
        if own < 0.4 * least_before.min(1.0) && at(2 * stride) > 1.3 * own && own > 1e-9 {
            let is_episode_length = (0..log.rows() - stride).any(|row| log.is_flagged(row))
                && (0..log.rows() - stride)
                    .all(|row| log.is_flagged(row) == log.is_flagged(row + stride));
            let turns = turns(log, stride);
            let grouped = Arrangement::by(
                log,
                Keys {
                    stream: Some(&turns),
                    ..Keys::default()
                },
            );
            return (!is_episode_length && grouped.roughness(log) < 0.5).then_some(stride);
        }
        if !is_unrelated(own) {
            return None;
        }
        least_before = least_before.min(own);
    }
    None
}

fn cycles(witness: &Witness, stride: usize) -> bool {
    let values = &witness.values;
    let first_turn: HashSet<_> = values
        .iter()
        .take(stride)
        .map(|value| value.to_bits())
        .collect();
    first_turn.len() == stride
        && (stride..values.len()).all(|row| values[row] == values[row - stride])
}

/// Observations may be independent by nature, so rough ones alone prove nothing. The ends or the ids must be odd too.
fn looks_shuffled(log: &Log, arrangement: &Arrangement) -> bool {
    let steps = arrangement.steps(log).len();
    let chance = BEYOND_CHANCE / (steps as f64).sqrt();
    if steps < FEWEST_STEPS || (arrangement.roughness(log) - 1.0).abs() > chance + 0.05 {
        return false;
    }
    if log.has(Field::Episode) {
        let ends_early = |group: &[usize]| {
            let flagged = group.iter().filter(|&&row| log.is_flagged(row)).count();
            flagged == 1 && !log.is_flagged(group[group.len() - 1])
        };
        // Whether an episode is logged alone or in turn with others, the same id comes after each of its rows.
        let id_after = |row: usize| episode_key(log, (row + 1) % log.rows());
        let neighbours = arrangement
            .pairs()
            .map(|(row, next)| next == row + 1 || id_after(row) == id_after(next));
        let is_scattered = share(neighbours) < 0.2;
        return is_scattered || share(arrangement.groups().map(ends_early)) > 0.3;
    }
    // Episodes end in particular states, and yet the rows before do not approach them.
    let (ends, others): (Vec<_>, Vec<_>) = (0..log.rows()).partition(|&row| log.is_flagged(row));
    let is_regular = share(ends.windows(3).map(|rows| rows[0] + rows[2] == 2 * rows[1])) > 0.7;
    !is_regular && contrast_between(log, &ends, &others) > 4.0 || are_cuts_scattered(log, &ends)
}

/// A time limit cuts most episodes at one length.
fn are_cuts_scattered(log: &Log, ends: &[usize]) -> bool {
    let cut = ends
        .windows(2)
        .filter(|pair| log.flag(Field::Truncated, pair[1]));
    let mut lengths: Vec<_> = cut.map(|pair| pair[1] - pair[0]).collect();
    lengths.sort_unstable();
    let commonest = lengths
        .chunk_by(|a, b| a == b)
        .map(<[usize]>::len)
        .max()
        .unwrap_or(0);
    lengths.len() >= 20 && 3 * commonest < lengths.len() && lengths[0] <= 2
}

/// Ids start again where runs were put one after another. A run that only paused goes on smoothly.
fn part_reused_ids(log: &Log, arrangement: &mut Arrangement, findings: &mut Findings) {
    let (adjacent, resumed): (Vec<_>, Vec<_>) = arrangement
        .steps(log)
        .into_iter()
        .partition(|&(row, next)| next == row + 1);
    let take_turns = resumed.windows(2).any(|pairs| pairs[0].1 == pairs[1].0);
    if resumed.is_empty() || take_turns {
        return;
    }
    let leaps = Ruler::new(log, &adjacent).are_leaps(log, &resumed, 0.6);
    // Rough observations show no leaps. Then only flags for cuts can tell that an episode went on.
    let marks_cuts =
        (0..log.rows()).any(|row| log.flag(Field::Truncated, row) || log.flag(Field::Done, row));
    if leaps || !marks_cuts && roughness(log, &adjacent, arrangement.groups()) > 0.5 {
        for index in 1..arrangement.rows.len() {
            arrangement.opens_group[index] |=
                arrangement.rows[index] != arrangement.rows[index - 1] + 1;
        }
        findings.count(
            resumed.len(),
            "episodes reuse the id of an earlier one, and were kept apart",
        );
    }
}
