//! Bellman residual minimisation, the paper's equation 4:
//!
//! ```text
//! L(Q) = mean (Q(s, a) − (r + γ Q(s′, a′)))²
//! ```
//!
//! The gradient flows through both Q(s, a) and Q(s′, a′). There is no target network.

use super::estimator::{Estimator, NextValue};
use super::fqe::FQE;

pub const BRM: Estimator = Estimator {
    code: &[("brm", 1)],
    next_value: NextValue::SameNetwork,
    ..FQE
};
