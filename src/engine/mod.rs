//! Decides what has to run, and runs it. It knows nothing of reinforcement learning.
//!
//! `frontier` keys instances as their inputs appear and turns them into orders. An `Executor` carries those out:
//! `pool` on this machine's threads, and `slurm` through workers that each have a pool.

pub mod background;
mod copy;
mod executor;
mod frontier;
mod host;
mod job;
mod machine;
mod order;
mod outcome;
mod pace;
mod plan;
mod pool;
mod queue;
mod recipes;
mod run;
mod selection;
mod settings;
pub mod slurm;
mod status;
mod threads;

pub use copy::{Copied, copy};
pub use machine::Machine;
pub use outcome::{Activity, Failure, Observer, Outcome};
pub use plan::{Artifacts, Plan};
pub use run::{Report, run};
pub use selection::Selection;
pub use settings::Settings;
pub use status::{Forecast, Prospect, forecast};
