//! MDPs with finitely many states and actions, whose values are known exactly.

mod behavior;
mod chain;
mod draft;
mod simulator;
mod task;
mod theory;

pub(super) use behavior::TabularBehavior;
pub use chain::Chain;
pub use draft::Draft;
pub(super) use simulator::TabularSimulator;
pub use task::{Branch, TabularTask};
pub use theory::{Mdp, PairErrors, distribution, pair_chances};

/// Raise this when a change in this folder changes any transition or value of a task.
pub const VERSION: u32 = 1;
