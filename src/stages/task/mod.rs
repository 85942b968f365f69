//! Tasks that users declare, and how a stage names its task.

mod choice;
mod stage;
mod tabular;

pub use choice::{
    OWN_TASK, TaskName, add_task, chosen, chosen_model, is_declared, model_in, policy_file,
};
pub use stage::OwnTask;
