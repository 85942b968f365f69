//! MuJoCo tasks and rollouts in them, and small tabular MDPs.

mod asset_paths;
mod declared;
pub mod expression;
mod library;
mod logged_state;
mod mujoco_task;
mod physics;
mod rollout;
mod rules;
mod simulator;
pub mod tabular;
mod task;
mod variables;

pub use declared::{Declaration, DeclarationError};
pub use logged_state::LoggedStates;
pub use mujoco_task::MujocoTask;
pub use physics::{MUJOCO_VERSION, Outcome, compile_file, from_compiled};
pub use rollout::{rollout_from_reset, rollout_from_state};
pub use simulator::Simulator;
pub use task::{FormerObservation, Task};
