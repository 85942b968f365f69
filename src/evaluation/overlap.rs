//! Which rows of a test set are copies of training rows.

use std::collections::HashMap;

use crate::domain::Logs;

/// Equal for rows with the same observation, action and reward, in any file.
pub fn fingerprints(logs: &Logs) -> Vec<u64> {
    let mut bytes = Vec::new();
    let mut fingerprints = Vec::with_capacity(logs.rows());
    for row in 0..logs.rows() {
        // As f32, since a copy may have been saved with fewer digits.
        let reward = logs.reward[row] as f32;
        bytes.clear();
        for value in logs.pairs.row(row).iter().chain([&reward]) {
            // Adding 0 turns −0 into 0.
            bytes.extend((value + 0.0).to_le_bytes());
        }
        let hash = blake3::hash(&bytes);
        fingerprints.push(u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]));
    }
    fingerprints
}

/// For each test row, whether it was copied from the training rows.
///
/// Where states are few, independent logs share rows by chance, and that is no leak. Chance is
/// judged on the rows that training holds only once: by Good and Turing's estimate, a fresh row is
/// one of those about as often as a training row is one of a pair.
pub fn copied_rows(training: &[u64], test: &[u64]) -> Vec<bool> {
    let mut counts = HashMap::<u64, usize>::new();
    for &row in training {
        *counts.entry(row).or_default() += 1;
    }
    let pairs = counts.values().filter(|&&count| count == 2).count() as f64;
    let matches = test
        .iter()
        .filter(|row| counts.get(row) == Some(&1))
        .count() as f64;
    let per_pair = 2.0 * test.len() as f64 / training.len() as f64;
    let by_chance = if counts.len() == training.len() {
        0.0
    } else {
        // Both counts are roughly Poisson, and one more pair allows for having seen none.
        let expected = per_pair * (pairs + 1.0);
        expected + 4.0 * (expected * (1.0 + per_pair)).sqrt() + 2.0
    };
    let is_leak = matches > by_chance;
    test.iter()
        .map(|row| is_leak && counts.contains_key(row))
        .collect()
}
