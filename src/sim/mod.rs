//! MuJoCo tasks and rollouts in them, and small tabular MDPs.

mod declared;
pub mod expression;
mod library;
mod model;
mod rollout;
mod rules;
mod simulator;
pub mod tabular;
mod task;

pub use declared::Declaration;
pub use model::{MUJOCO_VERSION, Model, compile_file, from_compiled};
pub use rollout::{Behavior, Episode, Transition, clipped_normal_log_density};
pub use simulator::{Outcome, Simulator};
pub use task::Task;
