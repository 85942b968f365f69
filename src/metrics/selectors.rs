//! Ways to rank value functions from logged transitions alone. The lowest score wins.
//!
//! For candidate i on each row: q = Q(s, a), v = γ Q(s′, π(s′)) or 0 after a terminal, and the residual d = q − r − v.

use std::collections::HashMap;

use super::consensus::consensus;
use super::mean;

pub const VERSION: u32 = 2;
pub const DEFAULT: &str = "consensus";

#[derive(Clone, PartialEq)]
pub struct Candidate {
    pub q: Vec<f64>,
    pub v: Vec<f64>,
}

/// Candidates on the same rows, all finite and no two alike.
pub struct Pool<'a> {
    pub candidates: &'a [Candidate],
    pub reward: &'a [f64],
    /// γ, or 0 after a terminal.
    pub discount: &'a [f64],
}

fn mean_over(rows: usize, term: impl Fn(usize) -> f64) -> f64 {
    mean((0..rows).map(term))
}

fn deviation(rows: usize, value: impl Fn(usize) -> f64) -> f64 {
    let centre = mean_over(rows, &value);
    mean_over(rows, |row| (value(row) - centre) * (value(row) - centre)).sqrt()
}

impl Pool<'_> {
    fn rows(&self) -> usize {
        self.reward.len()
    }

    fn residual(&self, candidate: &Candidate, row: usize) -> f64 {
        candidate.q[row] - self.reward[row] - candidate.v[row]
    }

    /// Each selector's score for each candidate. Two of the selectors need a reference.
    pub fn scores(
        &self,
        reference: Option<&Candidate>,
        pause: &dyn Fn() -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<(&'static str, Vec<f64>)>> {
        let rows = self.rows();
        let each = |score: &dyn Fn(&Candidate) -> f64| {
            self.candidates
                .iter()
                .map(|it| pause().map(|()| score(it)))
                .collect::<Result<Vec<_>, _>>()
        };
        let distance = |reference: &[f64]| {
            each(&|it| mean_over(rows, |row| (it.q[row] - reference[row]).abs()))
        };
        let mut scores = vec![
            (DEFAULT, distance(&consensus(self))?),
            (
                "bellman_error",
                each(&|it| mean_over(rows, |row| self.residual(it, row) * self.residual(it, row)))?,
            ),
            (
                "mean_residual",
                each(&|it| mean_over(rows, |row| self.residual(it, row)).abs())?,
            ),
            (
                "highest_mean_q",
                each(&|it| -mean_over(rows, |row| it.q[row]))?,
            ),
            ("lstd_tournament", each(&|it| self.lstd_tournament(it))?),
            ("pairwise_bellman", each(&|it| self.pairwise_bellman(it))?),
            ("bvft", self.bvft(pause)?),
        ];
        if let Some(reference) = reference {
            let error =
                |it: &Candidate, row: usize| it.q[row] - self.reward[row] - reference.v[row];
            scores.push((
                "fixed_target",
                each(&|it| mean_over(rows, |row| error(it, row) * error(it, row)))?,
            ));
            scores.push(("reference_distance", distance(&reference.q)?));
        }
        Ok(scores)
    }

    /// Liu et al., 2025: the largest |mean(f d)| / std f, for f = q and for f = q − q_j.
    fn lstd_tournament(&self, own: &Candidate) -> f64 {
        let tests = self.candidates.iter().map(|other| {
            let f = |row: usize| {
                own.q[row]
                    - if std::ptr::eq(own, other) {
                        0.0
                    } else {
                        other.q[row]
                    }
            };
            // Where f is constant, its size takes the place of its spread, which gives the mean residual.
            let (spread, size) = (
                deviation(self.rows(), f),
                mean_over(self.rows(), |row| f(row).abs()),
            );
            let moment = mean_over(self.rows(), |row| f(row) * self.residual(own, row)).abs();
            moment
                / if spread > 1e-9 * size {
                    spread
                } else {
                    size.max(f64::MIN_POSITIVE)
                }
        });
        tests.fold(0.0, f64::max)
    }

    /// van der Laan et al.: the largest mean(h d) − ¼ max(0, mean(h (h − h′))), for h = q − q_j and h′ = v − v_j.
    fn pairwise_bellman(&self, own: &Candidate) -> f64 {
        let tests = self.candidates.iter().map(|other| {
            let (h, next_h) = (
                |row: usize| own.q[row] - other.q[row],
                |row: usize| own.v[row] - other.v[row],
            );
            let penalty = mean_over(self.rows(), |row| h(row) * (h(row) - next_h(row))).max(0.0);
            mean_over(self.rows(), |row| h(row) * self.residual(own, row)) - penalty / 4.0
        });
        tests.fold(0.0, f64::max)
    }

    /// Xie and Jiang, 2021. Of ten bin widths, the one with the lowest winning score counts.
    fn bvft(&self, pause: &dyn Fn() -> anyhow::Result<()>) -> anyhow::Result<Vec<f64>> {
        let range = |it: &Candidate| {
            it.q.iter().fold(f64::MIN, |a, b| a.max(*b))
                - it.q.iter().fold(f64::MAX, |a, b| a.min(*b))
        };
        let mut ranges: Vec<_> = self.candidates.iter().map(range).collect();
        ranges.sort_by(f64::total_cmp);
        let (typical, mut best) = (
            ranges
                .get(ranges.len() / 2)
                .map_or(1.0, |range| range.max(1e-12)),
            vec![f64::INFINITY],
        );
        let winning = |scores: &[f64]| scores.iter().copied().fold(f64::INFINITY, f64::min);
        for halvings in 0..10 {
            let width = typical / f64::from(1 << halvings);
            let bins: Vec<Vec<_>> = self
                .candidates
                .iter()
                .map(|it| it.q.iter().map(|q| (q / width).floor() as i64).collect())
                .collect();
            let scores = self.candidates.iter().zip(&bins).map(|(own, own_bins)| {
                pause().map(|()| {
                    bins.iter()
                        .map(|other_bins| self.projected_error(own, own_bins, other_bins))
                        .fold(0.0, f64::max)
                })
            });
            let scores = scores.collect::<Result<Vec<_>, _>>()?;
            best = if halvings == 0 || winning(&scores) < winning(&best) {
                scores
            } else {
                best
            };
        }
        Ok(best)
    }

    /// The RMS distance of q from the mean of r + v over the rows that share both bins.
    fn projected_error(&self, own: &Candidate, own_bins: &[i64], other_bins: &[i64]) -> f64 {
        let (mut numbers, mut groups) = (HashMap::new(), Vec::new());
        let group_of = (0..self.rows()).map(|row| {
            let group = *numbers
                .entry((own_bins[row], other_bins[row]))
                .or_insert(groups.len());
            groups.resize(numbers.len(), (0.0, 0.0));
            groups[group] = (
                groups[group].0 + self.reward[row] + own.v[row],
                groups[group].1 + 1.0,
            );
            group
        });
        let group_of: Vec<_> = group_of.collect();
        let error = |row: usize| own.q[row] - groups[group_of[row]].0 / groups[group_of[row]].1;
        mean_over(self.rows(), |row| error(row) * error(row)).sqrt()
    }
}

/// From 1 for the lowest score. Equal scores are ranked in their order, and what is not a number comes last.
pub fn ranks(scores: &[f64]) -> Vec<usize> {
    let key = |index: usize| {
        if scores[index].is_nan() {
            f64::INFINITY
        } else {
            scores[index] + 0.0
        }
    };
    let mut order: Vec<_> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
    let mut ranks = vec![0; scores.len()];
    order
        .iter()
        .enumerate()
        .for_each(|(place, &index)| ranks[index] = place + 1);
    ranks
}

/// DOPE's regret@k: how much worse the best of the first `k` is than the best of all, as a share of the way to `worst`.
pub fn regret(ranks: &[usize], losses: &[f64], k: usize, worst: f64) -> Option<f64> {
    let best_within = |most: usize| {
        ranks
            .iter()
            .zip(losses)
            .filter(|(rank, _)| **rank <= most)
            .fold(f64::INFINITY, |best, (_, loss)| best.min(*loss))
    };
    let (best, picked) = (best_within(usize::MAX), best_within(k));
    best.is_finite().then(|| {
        if picked == best {
            0.0
        } else {
            ((picked - best) / (worst - best).max(0.0)).min(1.0)
        }
    })
}
