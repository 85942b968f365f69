//! Pearson's and Spearman's correlation. Each is `None` where it is undefined.

use std::collections::BTreeSet;

use super::statistics::{finite, jackknife_margin, mean_of};

pub const VERSION: u32 = 1;

/// Undefined for fewer than two points, a constant variable or a non-finite value.
pub fn pearson(x: &[f64], y: &[f64]) -> Option<f64> {
    let (x, y) = (standardised(x)?, standardised(y)?);
    finite(
        x.iter()
            .zip(&y)
            .map(|(x, y)| x * y)
            .sum::<f64>()
            .clamp(-1.0, 1.0),
    )
}

pub fn spearman(x: &[f64], y: &[f64]) -> Option<f64> {
    pearson(&ranks(x)?, &ranks(y)?)
}

/// Fisher's 95% interval for Pearson's r. It assumes `count` independent points.
pub fn interval(r: f64, count: usize) -> Option<[f64; 2]> {
    const NORMAL_QUANTILE: f64 = 1.959_963_984_540_054;
    (count > 3).then(|| {
        [-1.0, 1.0].map(|side| {
            libm::tanh(libm::atanh(r) + side * NORMAL_QUANTILE / ((count - 3) as f64).sqrt())
        })
    })
}

/// A 95% interval for Pearson's r where points of one cluster may be alike: a jackknife of Fisher's z that leaves
/// out a cluster at a time.
pub fn clustered_interval(x: &[f64], y: &[f64], cluster_of: &[impl Ord]) -> Option<[f64; 2]> {
    let z = |x: &[f64], y: &[f64]| finite(libm::atanh(pearson(x, y)?));
    let clusters: BTreeSet<_> = cluster_of.iter().collect();
    let left_out = clusters.iter().map(|cluster| {
        let others = |values: &[f64]| -> Vec<f64> {
            values
                .iter()
                .zip(cluster_of)
                .filter(|(_, own)| own != cluster)
                .map(|(value, _)| *value)
                .collect()
        };
        z(&others(x), &others(y))
    });
    let margin = jackknife_margin(
        &left_out
            .collect::<Option<Vec<_>>>()
            .filter(|values| values.len() > 2)?,
    )?;
    z(x, y).map(|z| [libm::tanh(z - margin), libm::tanh(z + margin)])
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
    let mut sorted = values
        .iter()
        .map(|&value| finite(value))
        .collect::<Option<Vec<_>>>()?;
    sorted.sort_by(f64::total_cmp);
    let rank = |value| {
        sorted.partition_point(|other| other < value)
            + sorted.partition_point(|other| other <= value)
            + 1
    };
    Some(
        values
            .iter()
            .map(|value| rank(value) as f64 / 2.0)
            .collect(),
    )
}
