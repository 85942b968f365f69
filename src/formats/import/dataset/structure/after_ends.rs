//! Rows that come after an episode's end, and are no steps of any episode.

use super::rows::{Entry, Exit, Structure, advance};
use super::seams::{self, Seam, are_heads_near_their_ends, as_moves, counts};
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::findings::Findings;
use crate::formats::import::dataset::log::{Log, agree, is_blank};
use crate::formats::import::dataset::measures::{Ruler, fingerprint, share};
use crate::formats::import::dataset::options::Resets;

/// Gymnasium's vector environments spend the step after each end on the reset. It goes from the final observation
/// to the first one of the next episode, with a reward of 0.
pub fn drop_reset_steps(
    log: &Log,
    structure: &mut Structure,
    stated: Option<Resets>,
    findings: &mut Findings,
) {
    let mut after_flags = seams::all(structure);
    let flagged = (0..log.rows()).filter(|&row| structure.exits[row] != Exit::Open);
    let first_end = flagged.map(|row| log.file_rows[row]).min().unwrap_or(0);
    // No reset step comes before an environment's first episode.
    let is_first_episode = |head: usize| {
        structure.opens_group[head] && (!log.has(Field::Episode) || log.file_rows[head] < first_end)
    };
    after_flags
        .retain(|seam| structure.exits[seam.end] != Exit::Open && !is_first_episode(seam.head));
    let resets = match stated {
        Some(Resets::NextStep) => after_flags
            .into_iter()
            .filter(|seam| pays_nothing(log, seam.head))
            .collect(),
        Some(_) => return,
        None => reset_steps(log, structure, after_flags),
    };
    for seam in &resets {
        // With ids, the row before may be of another environment.
        let is_own = seam.is_adjacent()
            && (!structure.opens_group[seam.head]
                || log.file_rows[seam.head] == log.file_rows[seam.end] + 1);
        structure.entries[seam.head] = if is_own {
            Entry::FinalObs
        } else {
            Entry::NotData
        };
        if structure.is_followed(seam.head) {
            structure.entries[seam.head + 1] = Entry::Start;
        }
    }
    findings.count(
        resets.len(),
        "rows are a vector environment's step across a reset, and were left out",
    );
}

fn pays_nothing(log: &Log, row: usize) -> bool {
    is_blank(log.values(Field::Reward, row))
}

fn reset_steps(log: &Log, structure: &Structure, after_flags: Vec<Seam>) -> Vec<Seam> {
    let ends = after_flags.len();
    let mut resets = after_flags;
    if log.has(Field::NextObs) {
        let mut continued = seams::continued(log, structure);
        continued.retain(|seam| {
            structure.exits[seam.end] != Exit::Open
                && (log.has(Field::Episode) || !structure.opens_group[seam.head])
        });
        // Where ids took turns and states repeat, nothing tells which end a head goes on from.
        let took_turns = log.has(Field::Episode) && !log.file_rows.is_sorted();
        if !took_turns || 5 * continued.len() >= 4 * ends {
            resets = continued;
        }
    }
    let candidates = resets.len();
    resets.retain(|seam| pays_nothing(log, seam.head) && structure.exits[seam.head] == Exit::Open);
    let is_the_rule =
        !resets.is_empty() && 2 * candidates >= ends && 5 * resets.len() >= 4 * candidates;
    if is_the_rule && are_resets(log, structure, &resets) {
        resets
    } else {
        Vec::new()
    }
}

/// A real first step may pay nothing too, so more is needed.
fn are_resets(log: &Log, structure: &Structure, seams: &[Seam]) -> bool {
    let is_like_first = |row: usize| agree(log.obs(0), log.obs(row));
    let heads = || seams.iter().map(|seam| seam.head);
    let from_heads: Vec<_> = heads()
        .filter(|&head| structure.is_followed(head))
        .map(|head| (head, head + 1))
        .collect();
    let ruler = structure.ruler(log);
    let into_heads_rank = ruler.mean_rank(log, &as_moves(seams));
    let from_heads_rank = if log.has(Field::NextObs) {
        heads()
            .map(|head| ruler.rank(log.obs(head), log.next_obs(head)))
            .sum::<f64>()
            / seams.len() as f64
    } else {
        ruler.mean_rank(log, &from_heads)
    };

    let ordinary = structure.rows_with(Entry::Follows);
    let unpaid = ordinary
        .iter()
        .filter(|&&row| pays_nothing(log, row))
        .count();
    let unpaid_share = (unpaid + 1) as f64 / (ordinary.len() + 1) as f64;
    let is_no_chance = libm::pow(unpaid_share, seams.len() as f64) < 1e-3;
    if !pays_nothing(log, 0) && is_no_chance && from_heads_rank > into_heads_rank - 0.2 {
        return true;
    }
    if seams.len() < 3 || share(heads().map(is_like_first)) > 0.9 {
        return false;
    }
    let leaps_after_head = from_heads_rank > 0.75 && from_heads_rank > into_heads_rank + 0.2;
    let leads_to_the_start = from_heads.len() >= 5
        && share(from_heads.iter().map(|&(_, next)| is_like_first(next))) > 0.9
        && share(ordinary.iter().map(|&row| is_like_first(row))) < 0.5;
    // Without `next_obs`, a real first step may be a long one too. Then the log's first row shows it.
    let first_step_leaps = structure.is_followed(0) && ruler.rank(log.obs(0), log.obs(1)) > 0.75;
    leaps_after_head
        && (log.has(Field::NextObs) || !first_step_leaps || !is_near(log, &ruler, seams))
        || leads_to_the_start
}

/// Whether the log's first row is nearer to the heads than to the rows after them.
fn is_near(log: &Log, ruler: &Ruler, seams: &[Seam]) -> bool {
    let distance = |row: usize| ruler.distance(log.obs(0), log.obs(row.min(log.rows() - 1)));
    share(
        seams
            .iter()
            .map(|seam| distance(seam.head) < distance(seam.head + 1)),
    ) > 0.5
}

/// A logger may go on after a terminal, or fill each episode up to one length.
pub fn drop_rows_after_terminals(log: &Log, structure: &mut Structure, findings: &mut Findings) {
    let mut seams = seams::all(structure);
    seams.retain(|seam| {
        structure.exits[seam.end] == Exit::Terminal
            && !structure.opens_group[seam.head]
            && advance(log, seam.head).is_none_or(|advance| advance >= 0.0)
    });
    if seams.is_empty() || !structure.exits.contains(&Exit::Open) {
        return;
    }
    let ruler = structure.ruler(log);
    let mut rows = rest_of_ids(log, structure, &ruler, &seams);
    if rows.is_empty() {
        rows = repeated_ends(log, structure, &ruler, &seams);
    }
    for &row in &rows {
        structure.entries[row] = Entry::NotData;
    }
    findings.count(rows.len(), "rows come after a terminal, and were left out");
}

fn stands_still(log: &Log, row: usize) -> bool {
    log.is_blank(row) || agree(log.obs(row - 1), log.obs(row))
}

/// Where an id is one episode, its first terminal is its end. An environment's id has many, with resets after them.
fn rest_of_ids(log: &Log, structure: &Structure, ruler: &Ruler, seams: &[Seam]) -> Vec<usize> {
    let group_starts: Vec<_> = (0..log.rows())
        .filter(|&row| structure.opens_group[row])
        .collect();
    if !log.has(Field::Episode) || group_starts.len() < 3 {
        return Vec::new();
    }
    let group_end = |row: usize| {
        let later = group_starts.partition_point(|&start| start <= row);
        group_starts.get(later).copied().unwrap_or(log.rows())
    };
    let mut firsts = seams.to_vec();
    firsts.dedup_by_key(|seam| group_end(seam.head));
    let ends_again = |seam: &&Seam| {
        let rest = &structure.exits[seam.head..group_end(seam.head)];
        rest.windows(2)
            .any(|pair| pair == [Exit::Open, Exit::Terminal])
    };
    if 5 * firsts.iter().filter(ends_again).count() > group_starts.len() {
        return Vec::new();
    }
    let is_filler = |seam: &Seam| {
        let rest = seam.head + 1..group_end(seam.head);
        stands_still(log, seam.head)
            || !rest.is_empty() && rest.into_iter().all(|row| stands_still(log, row))
    };
    let (mut ends, moving): (Vec<_>, Vec<_>) = firsts.into_iter().partition(is_filler);
    if !ruler.are_leaps(log, &as_moves(&moving), 0.9) {
        let goes_on = |seam: &Seam| !log.has(Field::NextObs) || log.leads_to(seam.end, seam.head);
        ends.extend(moving.into_iter().filter(goes_on));
    }
    let rest = |seam: Seam| {
        let rows = seam.head..group_end(seam.head);
        // A `step` that falls shows that the id is used again.
        rows.take_while(move |&row| advance(log, row).is_none_or(|advance| advance >= 0.0))
    };
    ends.into_iter().flat_map(rest).collect()
}

/// Without ids, they show as further ends right after a terminal, in states where no episode begins.
fn repeated_ends(log: &Log, structure: &Structure, ruler: &Ruler, seams: &[Seam]) -> Vec<usize> {
    let mut real_starts = structure.rows_with(Entry::Start);
    real_starts.retain(|&row| structure.exits[row] == Exit::Open);
    let start_states = counts(real_starts.iter().map(|&row| log.obs(row)));
    let mut repeats = seams.to_vec();
    repeats.retain(|&Seam { end, head }| {
        let goes_on = !log.has(Field::NextObs) || log.leads_to(end, head);
        let is_start_state = start_states.contains_key(&fingerprint(log.obs(head)));
        structure.exits[head] != Exit::Open
            && (log.is_blank(head) || !is_start_state && (goes_on || stands_still(log, head)))
    });
    // Episodes of one step come about as often as any other step ends an episode.
    let ordinary = structure.rows_with(Entry::Follows);
    let hazard = share(
        ordinary
            .iter()
            .map(|&row| structure.exits[row] == Exit::Terminal),
    );
    let is_the_rule = repeats.len() >= 3
        && repeats.len() as f64 > (0.25 + 2.0 * hazard).min(0.9) * seams.len() as f64;
    let is_seen_to_go_on = log.has(Field::NextObs)
        || share(repeats.iter().map(|seam| stands_still(log, seam.head))) >= 0.5
        || are_heads_near_their_ends(log, ruler, &repeats);
    if is_the_rule && is_seen_to_go_on {
        repeats.iter().map(|seam| seam.head).collect()
    } else {
        Vec::new()
    }
}
