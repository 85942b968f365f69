//! MuJoCo tasks and rollouts in them, and small tabular MDPs.

mod declared;
pub mod expression;
mod library;
mod logged_state;
mod model;
mod rollout;
mod rules;
mod simulator;
pub mod tabular;
mod task;

pub use declared::Declaration;
pub use logged_state::complete_state;
pub use model::{MUJOCO_VERSION, Model, compile_file, from_compiled};
pub use rollout::{rollout_from_reset, rollout_from_state};
pub use simulator::{Outcome, Simulator};
pub use task::Task;
