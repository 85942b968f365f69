//! Decides what has to run, and runs it. It knows nothing of reinforcement learning.
//!
//! `frontier` keys instances as their inputs appear and turns them into orders. An `Executor` carries those out:
//! `pool` on this machine's threads, and `slurm` through workers that each have a pool.

pub mod background;
mod copy;
mod frontier;
mod host;
mod job;
mod order;
mod plan;
mod pool;
mod queue;
mod run;
mod selection;
pub mod slurm;
mod status;
mod threads;

pub use copy::{Copied, copy};
pub use plan::{Artifacts, Plan};
pub use run::{Activity, Failure, Machine, Observer, Outcome, Report, Settings, run};
pub use selection::Selection;
pub use status::{Forecast, Prospect, forecast};
