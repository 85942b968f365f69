//! Statistics by which observations bear witness to a log's structure.

use std::collections::BTreeSet;

use super::log::Log;

/// Enough rows to tell what is ordinary.
const SAMPLE_SIZE: usize = 4096;
/// In standard errors. Many columns of many files are tested, and a clean one must never pass by chance.
pub const BEYOND_CHANCE: f64 = 5.0;

/// Equal for observations that are equal as f32, which is how they are stored.
pub fn fingerprint(values: &[f64]) -> u64 {
    // Adding 0 turns −0 into +0.
    let bits = values.iter().map(|&value| (value as f32 + 0.0).to_bits());
    bits.fold(0, |hash, bits| mix(hash, bits.into()))
}

pub fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

/// 0 for no items.
pub fn share(tests: impl Iterator<Item = bool>) -> f64 {
    mean(tests.map(f64::from))
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let mut sum = 0.0;
    let mut count: usize = 0;
    for value in values {
        sum += value;
        count += 1;
    }
    sum / count.max(1) as f64
}

/// Spread over all items, at no fixed interval that could fall in with the episodes' length.
pub fn sample<T: Copy>(items: &[T]) -> Vec<T> {
    if items.len() <= SAMPLE_SIZE {
        return items.to_vec();
    }
    let pick = |number| (mix(mix(0, number), 0) % items.len() as u64) as usize;
    let picks: BTreeSet<_> = (0..SAMPLE_SIZE as u64).map(pick).collect();
    picks.into_iter().map(|index| items[index]).collect()
}

/// Running sums of each component of some vectors.
#[derive(Clone, Default)]
struct Moments {
    count: f64,
    means: Vec<f64>,
    /// Of the deviations from the mean.
    squares: Vec<f64>,
}

impl Moments {
    fn of<'a>(vectors: impl Iterator<Item = &'a [f64]>) -> Self {
        let mut moments = Self::default();
        for vector in vectors {
            moments.add(vector);
        }
        moments
    }

    fn add(&mut self, vector: &[f64]) {
        self.means.resize(vector.len(), 0.0);
        self.squares.resize(vector.len(), 0.0);
        self.count += 1.0;
        for ((mean, square), value) in self.means.iter_mut().zip(&mut self.squares).zip(vector) {
            let deviation = value - *mean;
            *mean += deviation / self.count;
            *square += deviation * (value - *mean);
        }
    }
}

/// Measures distances between observations, and knows how far one ordinary step moves.
pub struct Ruler {
    /// Each component's inverse variance.
    weights: Vec<f64>,
    /// Sorted.
    ordinary_steps: Vec<f64>,
}

impl Ruler {
    /// `steps` are pairs of rows that follow each other.
    pub fn new(log: &Log, steps: &[(usize, usize)]) -> Self {
        let moments = Moments::of((0..log.rows()).map(|row| log.obs(row)));
        let weight = |&squares: &f64| {
            if squares > 0.0 {
                moments.count / squares
            } else {
                0.0
            }
        };
        let mut ruler = Self {
            weights: moments.squares.iter().map(weight).collect(),
            ordinary_steps: Vec::new(),
        };
        for (row, next) in sample(steps) {
            let distance = ruler.distance(log.obs(row), log.obs(next));
            ruler.ordinary_steps.push(distance);
        }
        ruler.ordinary_steps.sort_by(f64::total_cmp);
        ruler
    }

    pub fn distance(&self, from: &[f64], to: &[f64]) -> f64 {
        let components = from.iter().zip(to).zip(&self.weights);
        let squares = components.map(|((from, to), weight)| weight * (to - from) * (to - from));
        squares.sum::<f64>().sqrt()
    }

    /// The distance that this share of ordinary steps stays under.
    pub fn step_at(&self, quantile: f64) -> f64 {
        let index = (quantile * self.ordinary_steps.len() as f64) as usize;
        self.ordinary_steps.get(index).copied().unwrap_or(0.0)
    }

    /// The share of ordinary steps that are shorter than this move. Ties count half.
    pub fn rank(&self, from: &[f64], to: &[f64]) -> f64 {
        if self.ordinary_steps.is_empty() {
            return 0.5;
        }
        let distance = self.distance(from, to);
        let shorter = self
            .ordinary_steps
            .partition_point(|&step| step < 0.999 * distance);
        let no_longer = self
            .ordinary_steps
            .partition_point(|&step| step <= 1.001 * distance);
        (shorter + no_longer) as f64 / (2 * self.ordinary_steps.len()) as f64
    }

    /// About ½ for the moves between pairs of rows that follow each other, and near 1 across resets.
    pub fn mean_rank(&self, log: &Log, moves: &[(usize, usize)]) -> f64 {
        mean(
            moves
                .iter()
                .map(|&(from, to)| self.rank(log.obs(from), log.obs(to))),
        )
    }

    /// Whether these moves are too long to be steps: their mean rank is over `least_rank`, and not by chance.
    pub fn are_leaps(&self, log: &Log, moves: &[(usize, usize)], least_rank: f64) -> bool {
        // The ranks of ordinary steps are uniform.
        let standard_error = (1.0 / (12 * moves.len().max(1)) as f64).sqrt();
        let beyond_chance = (0.5 + 3.0 * standard_error).min(0.995);
        self.mean_rank(log, moves) > least_rank.max(beyond_chance)
    }
}

/// How much observations change between these pairs of rows, against two rows of one group taken at random.
/// It is near 0 for a smooth run and about 1 for shuffled rows. The component that is furthest from 1 speaks for all.
pub fn roughness<'a>(
    log: &Log,
    pairs: &[(usize, usize)],
    groups: impl Iterator<Item = &'a [usize]>,
) -> f64 {
    let width = log.obs(0).len();
    let mut squares = vec![0.0; width];
    let mut degrees_of_freedom = 0.0;
    for group in groups {
        let moments = Moments::of(group.iter().map(|&row| log.obs(row)));
        degrees_of_freedom += moments.count - 1.0;
        for (sum, own) in squares.iter_mut().zip(&moments.squares) {
            *sum += own;
        }
    }
    let mut changes = vec![0.0; width];
    for &(row, next) in pairs {
        for ((sum, from), to) in changes.iter_mut().zip(log.obs(row)).zip(log.obs(next)) {
            *sum += (to - from) * (to - from) / pairs.len() as f64;
        }
    }
    let mut most_telling: f64 = 1.0;
    for (change, squares) in changes.iter().zip(&squares) {
        let ratio = change / (2.0 * squares / degrees_of_freedom);
        if !pairs.is_empty()
            && ratio.is_finite()
            && (ratio - 1.0).abs() > (most_telling - 1.0).abs()
        {
            most_telling = ratio;
        }
    }
    most_telling
}

/// One row of a comparison.
#[derive(Clone, Copy)]
pub struct Case {
    pub row: usize,
    pub is_marked: bool,
    /// Rows are compared only with those of their own stratum.
    pub stratum: usize,
}

/// By how many standard errors the observations of the marked rows differ from the others, in their place or their
/// spread, in the component where they differ most.
pub fn contrast(log: &Log, cases: &[Case]) -> f64 {
    let center = Moments::of(cases.iter().map(|case| log.obs(case.row))).means;
    let strata = cases.iter().map(|case| case.stratum + 1).max().unwrap_or(0);
    let mut all = vec![Moments::default(); strata];
    let mut marked = all.clone();
    let mut features = Vec::new();
    for case in cases {
        features.clear();
        for (value, center) in log.obs(case.row).iter().zip(&center) {
            features.extend([*value, (value - center).abs()]);
        }
        all[case.stratum].add(&features);
        if case.is_marked {
            marked[case.stratum].add(&features);
        }
    }
    let mut largest: f64 = 0.0;
    for feature in 0..features.len() {
        let mut excess = 0.0;
        let mut variance = 0.0;
        for (all, marked) in all.iter().zip(&marked) {
            if marked.count > 0.0 && marked.count < all.count {
                excess += marked.count * (marked.means[feature] - all.means[feature]);
                // That of a sum of so many rows, drawn without replacement.
                variance += marked.count * (1.0 - marked.count / all.count) * all.squares[feature]
                    / (all.count - 1.0);
            }
        }
        // A constant feature may still differ by rounding.
        if variance > 1e-18 {
            largest = largest.max(excess.abs() / variance.sqrt());
        }
    }
    largest
}

pub fn contrast_between(log: &Log, first: &[usize], second: &[usize]) -> f64 {
    let mut cases = Vec::new();
    for (rows, is_marked) in [(first, true), (second, false)] {
        cases.extend(sample(rows).into_iter().map(|row| Case {
            row,
            is_marked,
            stratum: 0,
        }));
    }
    contrast(log, &cases)
}

/// Whether some component's range in the first rows lies apart from its range in the second.
pub fn are_separable(log: &Log, first: &[usize], second: &[usize]) -> bool {
    (0..log.obs(0).len()).any(|component| {
        let range = |rows: &[usize]| {
            let values = || rows.iter().map(|&row| log.obs(row)[component]);
            values().fold(f64::MAX, f64::min)..values().fold(f64::MIN, f64::max)
        };
        let first = range(first);
        let second = range(second);
        first.start > second.end || second.start > first.end
    })
}

/// How far a counter or a clock moves in one step. It is the lower decile, since gaps only ever add to it.
pub fn usual_advance(advances: impl Iterator<Item = f64>) -> f64 {
    let mut advances: Vec<_> = advances.filter(|&advance| advance > 0.0).collect();
    if advances.is_empty() {
        return f64::INFINITY;
    }
    let decile = advances.len() / 10;
    *advances.select_nth_unstable_by(decile, f64::total_cmp).1
}

pub fn is_one_step(advance: f64, usual_advance: f64) -> bool {
    advance > 0.0 && advance < 1.5 * usual_advance
}
