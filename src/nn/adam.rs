//! The constants of Adam, which both engines share.

pub const BETA1: f64 = 0.9;
pub const BETA2: f64 = 0.999;
pub const EPSILON: f64 = 1e-8;

/// The bias corrections at a step (counted from 1): the factors on the step size and on √v.
pub fn corrections(step: u64) -> (f64, f64) {
    // libm gives the same bits on every machine, which the system's pow does not promise.
    let remaining = |beta| 1.0 - libm::pow(beta, step as f64);
    (1.0 / remaining(BETA1), 1.0 / remaining(BETA2).sqrt())
}
