//! What sets one estimator apart from another. All of them minimise
//!
//! ```text
//! L(Q) = mean (Q(s, a) − (G + d Q′(s′, a′)))²
//! ```

use crate::domain::Logs;

pub struct Estimator {
    /// Its name and version, and then those of any estimator that it builds on. Raise a version
    /// when any bit of the result changes.
    pub code: &'static [(&'static str, u32)],
    /// G, d and s′, for some logs and a discount.
    pub backups: fn(&Logs, f64) -> Backups<'_>,
    pub next_value: NextValue,
    pub data: Data,
    /// Whether it has the safeguards of `stable_fqe`.
    pub is_stabilised: bool,
    /// Whether it takes `members`.
    pub is_ensemble: bool,
}

impl Estimator {
    pub fn name(&self) -> &'static str {
        self.code[0].0
    }

    pub fn has_target(&self) -> bool {
        self.next_value == NextValue::TargetNetwork
    }
}

/// What Q′ is.
#[derive(Clone, Copy, PartialEq)]
pub enum NextValue {
    /// A copy that gets no gradient, and follows Q by a Polyak update after every step.
    TargetNetwork,
    /// Q itself, with the gradient flowing through it.
    SameNetwork,
}

/// The transitions that an estimator learns from.
#[derive(Clone, Copy, PartialEq)]
pub enum Data {
    Logged,
    /// Whole logged episodes of the target itself.
    OnPolicyEpisodes,
    /// Those of the target in one model, which is trained first.
    OwnModel,
    /// Those of the target in a `dynamics` ensemble.
    Ensemble,
}

/// The backup of a row, over no more than the given number of steps.
pub type Backups<'a> = Box<dyn Fn(usize, usize) -> Backup + Sync + 'a>;

/// What one row's value is regressed on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backup {
    /// G, the discounted rewards up to s′.
    pub reward: f64,
    /// d, which is 0 after a terminal.
    pub discount: f64,
    /// The row whose next observation is s′.
    pub last_row: usize,
    /// From s to s′.
    pub steps: usize,
}
