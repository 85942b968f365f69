//! Gymnasium's MuJoCo tasks, and rollouts in them.

mod rollout;
mod rules;
mod simulator;
mod task;

pub use rollout::{Behavior, Episode, TIME_LIMIT, Transition};
pub use simulator::{Outcome, Simulator};
pub use task::{Model, Task};
