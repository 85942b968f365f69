//! Pearson's and Spearman's correlation. Each is `None` where it is undefined.

use std::collections::BTreeSet;

use super::statistics::{finite, jackknife_margin, mean_of};

pub const VERSION: u32 = 1;

const NORMAL_QUANTILE_95: f64 = 1.959_963_984_540_054;

/// All that is reported of two variables.
pub struct Association {
    pub pearson: Option<f64>,
    pub spearman: Option<f64>,
    /// For Pearson's r, if the points are independent.
    pub interval: Option<[f64; 2]>,
    /// For Pearson's r, if the clusters are.
    pub clustered_interval: Option<[f64; 2]>,
    pub clusters: usize,
}

impl Association {
    pub fn of<Cluster: Ord>(x: &[f64], y: &[f64], cluster_of: &[Cluster]) -> Self {
        let pearson = pearson(x, y);
        let clusters: BTreeSet<_> = cluster_of.iter().collect();
        Self {
            pearson,
            spearman: spearman(x, y),
            interval: pearson.and_then(|r| interval(r, x.len())),
            clustered_interval: clustered_interval(x, y, cluster_of, &clusters),
            clusters: clusters.len(),
        }
    }
}

/// Undefined for fewer than two points, a constant variable or a non-finite value.
pub fn pearson(x: &[f64], y: &[f64]) -> Option<f64> {
    let x = standardised(x)?;
    let y = standardised(y)?;
    let r: f64 = x.iter().zip(&y).map(|(x, y)| x * y).sum();
    finite(r.clamp(-1.0, 1.0))
}

pub fn spearman(x: &[f64], y: &[f64]) -> Option<f64> {
    pearson(&ranks(x)?, &ranks(y)?)
}

/// Fisher's 95% interval for Pearson's r. It assumes `count` independent points.
fn interval(r: f64, count: usize) -> Option<[f64; 2]> {
    if count <= 3 {
        return None;
    }
    let margin = NORMAL_QUANTILE_95 / ((count - 3) as f64).sqrt();
    Some(around(libm::atanh(r), margin))
}

/// A 95% interval for Pearson's r where points of one cluster may be alike: a jackknife of Fisher's z that leaves
/// out a cluster at a time.
fn clustered_interval<Cluster: Ord>(
    x: &[f64],
    y: &[f64],
    cluster_of: &[Cluster],
    clusters: &BTreeSet<&Cluster>,
) -> Option<[f64; 2]> {
    if clusters.len() < 3 {
        return None;
    }
    let mut left_out = Vec::new();
    for &cluster in clusters {
        let others = || (0..x.len()).filter(|&point| cluster_of[point] != *cluster);
        let other_x: Vec<_> = others().map(|point| x[point]).collect();
        let other_y: Vec<_> = others().map(|point| y[point]).collect();
        left_out.push(fisher_z(&other_x, &other_y)?);
    }
    Some(around(fisher_z(x, y)?, jackknife_margin(&left_out)?))
}

fn fisher_z(x: &[f64], y: &[f64]) -> Option<f64> {
    finite(libm::atanh(pearson(x, y)?))
}

/// The correlations at z ± margin.
fn around(z: f64, margin: f64) -> [f64; 2] {
    [libm::tanh(z - margin), libm::tanh(z + margin)]
}

/// The indices that remain after dropping ⌊fraction × n⌋ of the highest values, non-finite ones first.
pub fn trimmed(values: &[f64], fraction: f64) -> Vec<usize> {
    // 0.29 × 100 is 28.999… in binary.
    let dropped = (fraction * values.len() as f64 + 1e-9) as usize;
    let size = |index: usize| finite(values[index]).unwrap_or(f64::INFINITY);
    let mut kept: Vec<_> = (0..values.len()).collect();
    kept.sort_by(|&a, &b| size(a).total_cmp(&size(b)));
    kept.truncate(values.len() - dropped);
    kept.sort_unstable();
    kept
}

/// Centred, and scaled to length 1.
fn standardised(values: &[f64]) -> Option<Vec<f64>> {
    // Rounding leaves a constant variable a tiny variance, so it is recognised before any arithmetic.
    if values.iter().all(|value| *value == values[0]) {
        return None;
    }
    let centre = finite(mean_of(values.iter().copied()))?;
    let length = values
        .iter()
        .fold(0.0, |length, value| libm::hypot(length, value - centre));
    Some(
        values
            .iter()
            .map(|value| (value - centre) / length)
            .collect(),
    )
}

/// Tied values share the mean of their ranks.
fn ranks(values: &[f64]) -> Option<Vec<f64>> {
    if !values.iter().all(|value| value.is_finite()) {
        return None;
    }
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = |value: &f64| {
        let first = sorted.partition_point(|other| other < value) + 1;
        let last = sorted.partition_point(|other| other <= value);
        (first + last) as f64 / 2.0
    };
    Some(values.iter().map(rank).collect())
}
