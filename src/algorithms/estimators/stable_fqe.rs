//! FQE with the safeguards of the DOPE benchmark (Fu et al., 2021), and a learning rate that falls
//! to 0 along a cosine:
//!
//! ```text
//! Q(s, a) = unit × f(standardised [s, a])         unit = rms(r) / (1 − γ)
//! L(f) = mean (Q(s, a) − clip(r + γ Q̄(s′, a′)))² / unit²
//! ```
//!
//! Targets are clipped to what the rewards can add up to, and the estimate is the target network Q̄.

use super::estimator::Estimator;
use super::fqe::FQE;

pub const STABLE_FQE: Estimator = Estimator {
    code: &[("stable_fqe", 1)],
    is_stabilised: true,
    ..FQE
};
