//! Decides what has to run, and runs it. It knows nothing of reinforcement learning.

mod job;
mod plan;
mod queue;
mod run;
mod selection;
mod status;

pub use plan::{Artifacts, Plan};
pub use run::{Activity, Failure, Observer, Outcome, Report, Settings, run};
pub use selection::Selection;
pub use status::{Forecast, Prospect, forecast};
