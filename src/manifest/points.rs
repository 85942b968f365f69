//! Points in the space of all axes, and joins of sets of them.

use std::collections::HashMap;

pub(super) const MOST_AXES: usize = 32;
pub(super) const MOST_INSTANCES: usize = 1_000_000;

/// Indices into the manifest's axes, as a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AxisSet(u32);

impl AxisSet {
    pub fn contains(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    pub fn insert(&mut self, axis: usize) {
        self.0 |= 1 << axis;
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MOST_AXES).filter(move |&axis| self.contains(axis))
    }
}

impl FromIterator<usize> for AxisSet {
    fn from_iter<I: IntoIterator<Item = usize>>(axes: I) -> Self {
        Self(axes.into_iter().fold(0, |bits, axis| bits | 1 << axis))
    }
}

/// The index of a value on each axis, or none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Point(Box<[u32]>);

const NONE: u32 = u32::MAX;

impl Point {
    pub(super) fn nowhere(axes: usize) -> Self {
        Self(vec![NONE; axes].into())
    }

    pub fn get(&self, axis: usize) -> Option<u32> {
        Some(self.0[axis]).filter(|&index| index != NONE)
    }

    /// A copy with this value on one axis.
    pub(super) fn with(&self, axis: usize, index: u32) -> Self {
        let mut point = self.clone();
        point.0[axis] = index;
        point
    }

    pub(super) fn axes(&self) -> AxisSet {
        (0..self.0.len())
            .filter(|&axis| self.0[axis] != NONE)
            .collect()
    }

    pub(super) fn only(&self, axes: AxisSet) -> Self {
        let mut point = self.clone();
        for axis in self.axes().without(axes).iter() {
            point.0[axis] = NONE;
        }
        point
    }

    /// The two must agree wherever both have a value.
    pub(super) fn merged(&self, other: &Self) -> Self {
        let pairs = self.0.iter().zip(&other.0);
        Self(
            pairs
                .map(|(&own, &other)| if own == NONE { other } else { own })
                .collect(),
        )
    }
}

/// The pairs of indices whose points agree wherever both have a value, or `None` if there are over `limit`.
pub(super) fn join<'a>(
    left: impl Iterator<Item = &'a Point>,
    right: &[&Point],
    limit: usize,
) -> Option<Vec<(usize, usize)>> {
    // Members of a `concat` may lack different axes, so there is an index for each pairing of patterns.
    let mut patterns: Vec<_> = right.iter().map(|point| point.axes()).collect();
    patterns.sort_unstable();
    patterns.dedup();
    let mut indexes = HashMap::new();
    let mut pairs = Vec::new();
    for (left_index, point) in left.enumerate() {
        for &pattern in &patterns {
            let shared = pattern.intersection(point.axes());
            let index = indexes
                .entry((pattern, shared))
                .or_insert_with(|| index_by(shared, pattern, right));
            for &right_index in index.get(&point.only(shared)).into_iter().flatten() {
                pairs.push((left_index, right_index));
            }
            if pairs.len() > limit {
                return None;
            }
        }
    }
    Some(pairs)
}

/// The positions of the points that have just the axes of `pattern`, by their values on `shared`.
fn index_by(shared: AxisSet, pattern: AxisSet, points: &[&Point]) -> HashMap<Point, Vec<usize>> {
    let mut index: HashMap<_, Vec<_>> = HashMap::new();
    for (position, point) in points.iter().enumerate() {
        if point.axes() == pattern {
            index.entry(point.only(shared)).or_default().push(position);
        }
    }
    index
}
