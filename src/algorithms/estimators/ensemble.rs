//! The mean of several stabilised FQE networks, each with its own weights and batches.

use super::estimator::Estimator;
use super::stable_fqe::STABLE_FQE;

pub const ENSEMBLE: Estimator = Estimator {
    code: &[("ensemble", 1), STABLE_FQE.code[0]],
    is_ensemble: true,
    ..STABLE_FQE
};
