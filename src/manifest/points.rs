//! Points in the space of all axes, and joins of sets of them.

use std::collections::HashMap;

pub(super) const MOST_AXES: usize = 32;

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

    pub(super) fn set(&mut self, axis: usize, index: Option<u32>) {
        self.0[axis] = index.unwrap_or(NONE);
    }

    pub(super) fn axes(&self) -> AxisSet {
        (0..self.0.len())
            .filter(|&axis| self.0[axis] != NONE)
            .collect()
    }

    pub(super) fn only(&self, axes: AxisSet) -> Self {
        Self(
            self.0
                .iter()
                .enumerate()
                .map(|(axis, &index)| if axes.contains(axis) { index } else { NONE })
                .collect(),
        )
    }

    /// The two must agree wherever both have a value.
    pub(super) fn merged(&self, other: &Self) -> Self {
        Self(
            self.0
                .iter()
                .zip(&other.0)
                .map(|(a, b)| *a.min(b))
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
    let mut indexes: HashMap<_, HashMap<Point, Vec<usize>>> = HashMap::new();
    let mut pairs = Vec::new();
    for (left_index, point) in left.enumerate() {
        for &pattern in &patterns {
            let shared = pattern.without(pattern.without(point.axes()));
            let index = indexes.entry((pattern, shared)).or_insert_with(|| {
                let mut index: HashMap<_, Vec<_>> = HashMap::new();
                for (right_index, other) in right
                    .iter()
                    .enumerate()
                    .filter(|(_, other)| other.axes() == pattern)
                {
                    index
                        .entry(other.only(shared))
                        .or_default()
                        .push(right_index);
                }
                index
            });
            pairs.extend(
                index
                    .get(&point.only(shared))
                    .into_iter()
                    .flatten()
                    .map(|&right_index| (left_index, right_index)),
            );
            if pairs.len() > limit {
                return None;
            }
        }
    }
    Some(pairs)
}
