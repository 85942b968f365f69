//! Fits networks to an [`Objective`] by Adam on random batches, on either engine.

mod history;
mod objective;
mod runs;
mod update;

pub use history::{History, LOG_INTERVAL};
pub use objective::{Loss, Objective, Outputs, PREFETCH};
pub use runs::{Fitted, Run, fit};
pub use update::{Learner, Schedule, Updater};
