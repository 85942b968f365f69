//! Errors, correlations, selectors, policy values and their intervals. They take predictions rather
//! than networks, so any estimator can be judged.

mod bvft;
mod consensus;
pub mod correlation;
pub mod errors;
pub mod estimates;
pub mod grades;
pub mod importance;
pub mod kernel;
pub mod linear;
pub mod marginal;
pub mod margins;
pub mod overlap;
pub mod pool;
pub mod ranking;
pub mod ratios;
pub mod risk;
pub mod selectors;
pub mod statistics;
pub mod support;
pub mod target;
mod tournaments;
pub mod verdict;
