//! Whether a reset really lies behind each flag.

use anyhow::{Result, bail};

use super::rows::{Entry, Exit, Structure, advance, lowest_step};
use super::seams::{
    self, Seam, are_heads_near_their_ends, as_moves, matches_by_chance, matches_if_shuffled,
};
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::findings::Findings;
use crate::formats::import::dataset::log::{Log, agree};
use crate::formats::import::dataset::measures::{
    BEYOND_CHANCE, Ruler, contrast_between, is_one_step, roughness,
};
use crate::formats::import::dataset::options::Resets;

/// A mean rank among ordinary steps, below which moves count as steps too.
const ORDINARY_RANK: f64 = 0.65;
/// And above which they count as resets.
const LEAP_RANK: f64 = 0.75;

pub fn check(
    log: &Log,
    structure: &mut Structure,
    stated: Option<Resets>,
    findings: &mut Findings,
) -> Result<()> {
    if matches!(stated, Some(Resets::AtFlags | Resets::NextStep)) {
        return Ok(());
    }
    let mut all = seams::all(structure);
    all.retain(|seam| structure.entries[seam.head] == Entry::Start);
    let continued = seams::continued(log, structure);
    if all.is_empty() || log.has(Field::NextObs) && continued.is_empty() {
        return Ok(());
    }
    let ruler = structure.ruler(log);
    // A logger may keep the true last observation for one kind of end only.
    for is_terminal in [false, true] {
        let of_this_kind = |seams: &[Seam]| -> Vec<Seam> {
            let is_of_kind =
                |seam: &&Seam| (structure.exits[seam.end] == Exit::Terminal) == is_terminal;
            let starts = seams
                .iter()
                .filter(|seam| structure.entries[seam.head] == Entry::Start);
            starts.filter(is_of_kind).copied().collect()
        };
        let evidence = Evidence {
            log,
            structure,
            ruler: &ruler,
            all: of_this_kind(&all),
        };
        let mut seams = of_this_kind(&continued);
        let verdict = if log.has(Field::NextObs) {
            stated.map_or_else(|| evidence.judge_continued(&seams), Ok)?
        } else {
            seams = evidence.without_leaps();
            stated.unwrap_or_else(|| evidence.judge_without_next_obs(&seams))
        };
        match verdict {
            Resets::SameStep if log.has(Field::NextObs) => {
                forget_next_obs(structure, &seams, findings)
            }
            Resets::AtJumps => join(log, structure, &seams, findings),
            _ => {}
        }
    }
    Ok(())
}

fn forget_next_obs(structure: &mut Structure, seams: &[Seam], findings: &mut Findings) {
    for seam in seams {
        structure.has_reset_as_next_obs[seam.end] = true;
    }
    let cuts = seams
        .iter()
        .filter(|seam| structure.exits[seam.end] != Exit::Terminal);
    findings.count(
        cuts.count(),
        "cut episodes have the next one's first observation as their last `next_obs`",
    );
}

fn join(log: &Log, structure: &mut Structure, seams: &[Seam], findings: &mut Findings) {
    for &seam in seams {
        structure.entries[seam.head] =
            if !seam.is_adjacent() || structure.exits[seam.end] == Exit::Terminal {
                Entry::Midway
            } else if log.has(Field::NextObs) {
                structure.exits[seam.end] = Exit::Open;
                Entry::Follows
            } else {
                // A short move may still be a reset, so no transition is made across it.
                Entry::AfterGap
            };
    }
    findings.count(
        seams.len(),
        "ends have no reset behind them, so the rows after them are no start states (`resets: at_flags` overrules this)",
    );
}

struct Evidence<'a> {
    log: &'a Log,
    structure: &'a Structure,
    ruler: &'a Ruler,
    /// Every end of one kind that a start seems to follow.
    all: Vec<Seam>,
}

impl Evidence<'_> {
    /// At these seams `next_obs` is the next start. Either it was logged after the reset, or there was no reset.
    fn judge_continued(&self, seams: &[Seam]) -> Result<Resets> {
        let Self { log, structure, .. } = *self;
        let heads: Vec<_> = seams.iter().map(|seam| seam.head).collect();
        let is_everywhere = 20 * seams.len() >= 19 * self.all.len();
        if seams.is_empty()
            || !structure.entries.contains(&Entry::Follows)
            || self.is_chance(seams, is_everywhere)
        {
            return Ok(Resets::AtFlags);
        }
        let moves = as_moves(seams);
        let is_fixed_start = heads.iter().all(|&head| agree(log.obs(0), log.obs(head)));
        if is_fixed_start
            || self.ruler.are_leaps(log, &moves, LEAP_RANK) && !self.differ_from_starts(&heads)
        {
            return Ok(Resets::SameStep);
        }
        if !is_everywhere
            || self.differ_from_starts(&heads)
            || are_heads_near_their_ends(log, self.ruler, seams)
        {
            return Ok(Resets::AtJumps);
        }
        if contrast_between(log, &heads, &structure.rows_with(Entry::Follows)) > BEYOND_CHANCE {
            return Ok(Resets::SameStep);
        }
        let rows: Vec<_> = (0..log.rows()).collect();
        let steps = structure.ordinary_steps();
        let smooth = (0.5_f64).min(1.0 - BEYOND_CHANCE / (steps.len() as f64).sqrt());
        // If one observation says nothing of the next, a reset changes nothing either.
        if roughness(log, &steps, [&rows[..]].into_iter()) > smooth {
            return Ok(Resets::AtFlags);
        }
        if self.ruler.mean_rank(log, &moves) < ORDINARY_RANK {
            return Ok(Resets::AtJumps);
        }
        bail!(
            "where an episode ends, `{}` is the next row's observation. Say `resets: same_step` if it was logged \
             after a reset, or `resets: at_jumps` if the flags only split one run",
            log.name(Field::NextObs)
        )
    }

    /// Among a few states, an episode may well begin where the last one ended.
    fn is_chance(&self, seams: &[Seam], is_everywhere: bool) -> bool {
        let heads: Vec<_> = self.all.iter().map(|seam| seam.head).collect();
        let expected = matches_by_chance(self.log, self.structure, &heads);
        let count = seams.len() as f64;
        if is_everywhere {
            return expected > count / 2.0 || libm::pow(expected / count, count) > 1e-3;
        }
        let expected = expected.max(matches_if_shuffled(self.log, &self.all));
        count <= 2.0 + 2.0 * expected + BEYOND_CHANCE * expected.sqrt()
    }

    /// From the starts that are not in question.
    fn differ_from_starts(&self, heads: &[usize]) -> bool {
        let mut is_in_question = vec![false; self.log.rows()];
        for &head in heads {
            is_in_question[head] = true;
        }
        let mut starts = self.structure.rows_with(Entry::Start);
        starts.retain(|&row| !is_in_question[row]);
        contrast_between(self.log, heads, &starts) > BEYOND_CHANCE
    }

    /// The seams at which the observation moves no more than it does in a step.
    fn without_leaps(&self) -> Vec<Seam> {
        let longest = 1.5 * self.ruler.step_at(0.99);
        let is_short = |seam: &&Seam| {
            self.ruler
                .distance(self.log.obs(seam.end), self.log.obs(seam.head))
                <= longest
        };
        self.all.iter().filter(is_short).copied().collect()
    }

    fn judge_without_next_obs(&self, short: &[Seam]) -> Resets {
        let are_steps = 2 * short.len() > self.all.len()
            && self.structure.entries.contains(&Entry::Follows)
            && self.ruler.mean_rank(self.log, &as_moves(short)) < ORDINARY_RANK;
        if are_steps
            && (self.is_step_counting_on(short)
                || are_heads_near_their_ends(self.log, self.ruler, &self.all))
        {
            Resets::AtJumps
        } else {
            Resets::AtFlags
        }
    }

    /// Whether `step` starts anew with each id, but not at these seams.
    fn is_step_counting_on(&self, seams: &[Seam]) -> bool {
        let Self { log, structure, .. } = *self;
        let lowest = lowest_step(log, 0..log.rows());
        let starts_anew = |&row: &usize| {
            structure.opens_group[row] && log.number(Field::Step, row) == Some(lowest)
        };
        let counts_on = |seam: &Seam| {
            !structure.opens_group[seam.head]
                && structure.exits[seam.end] == Exit::Cut
                && advance(log, seam.head)
                    .is_some_and(|advance| is_one_step(advance, structure.usual_advance))
        };
        log.has(Field::Episode)
            && (0..log.rows()).filter(starts_anew).count() >= 3
            && seams.iter().all(counts_on)
    }
}
