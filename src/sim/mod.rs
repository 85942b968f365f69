//! Tasks with true values: MuJoCo's, classic control and tabular MDPs.

mod asset_paths;
mod classic;
mod compiled;
mod declared;
mod episode;
pub mod expression;
mod gap;
mod library;
mod logged_state;
mod logged_step;
mod mujoco_simulator;
mod mujoco_task;
mod observed_state;
mod physics;
mod robots;
mod rules;
mod simulator;
pub mod tabular;
mod task;
mod variables;

pub use compiled::{CompiledTask, Dynamics};
pub use declared::{Declaration, DeclarationError};
pub use episode::Episode;
pub use logged_state::LoggedStates;
pub use mujoco_task::MujocoTask;
pub use observed_state::ObservedStates;
pub use physics::{MUJOCO_VERSION, compile_file, from_compiled};
pub use simulator::{Outcome, Simulator};
pub use task::{FormerObservation, Task};
