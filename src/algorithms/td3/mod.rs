//! Twin delayed deep deterministic policy gradient (Fujimoto, van Hoof and Meger, 2018).

mod agent;
mod replay;
mod segments;
mod training;

pub use agent::{Agent, Settings};
pub use replay::Replay;
pub use training::{Evaluation, Plan, Trained, train_policy};

pub const VERSION: u32 = 1;
