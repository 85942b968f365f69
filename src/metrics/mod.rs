//! Errors and correlations. They take predictions rather than networks, so any estimator can be scored.

mod consensus;
pub mod correlation;
pub mod errors;
pub mod policy_value;
pub mod selectors;
pub mod statistics;

pub fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// Tables hold null for what cannot be computed, and never NaN.
pub fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}
