//! Gymnasium's MuJoCo tasks, and rollouts in them.

pub mod expression;
mod rollout;
mod rules;
mod simulator;
pub mod tabular;
mod task;

pub use rollout::{Behavior, Episode, TIME_LIMIT, Transition};
pub use simulator::{Outcome, Simulator};
pub use task::{Model, Task};
