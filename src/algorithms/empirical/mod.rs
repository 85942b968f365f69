//! Exact methods for finitely many states and actions: the MDP that counting the logs gives.

mod mdp;
mod solution;

pub use mdp::{EmpiricalMdp, Outcome};
pub use solution::{Solution, Unlogged};
