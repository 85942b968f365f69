//! The behaviour policy's probabilities, estimated from its logs.
//!
//! A row's probability comes from a model that never saw its episode. One that had seen it would find
//! every logged action likely, and give weights that are too small.

mod counts;
mod folds;
mod habits;
mod head;
mod network;
mod probabilities;

use anyhow::{Result, ensure};

use crate::algorithms::trainer::Checkpoints;
use crate::domain::{Logs, ObsColumns, States};
use crate::nn::Engine;
pub use habits::Habits;
pub use network::MOST_STEPS;
pub use probabilities::Probabilities;

pub const VERSION: u32 = 1;
pub const FEWEST_ROWS: usize = 20;

pub struct Request<'a> {
    pub logs: &'a Logs,
    pub is_discrete: bool,
    pub columns: &'a ObsColumns,
    pub seed: u64,
    pub engine: Engine,
    pub checkpoints: &'a dyn Checkpoints,
}

pub fn estimate(request: &Request) -> Result<Probabilities> {
    let logs = request.logs;
    ensure!(
        logs.rows() >= FEWEST_ROWS,
        "estimating behaviour probabilities takes at least {FEWEST_ROWS} transitions, and this dataset has {}",
        logs.rows()
    );
    if request.is_discrete
        && let Some(states) = States::of(logs)
    {
        return Ok(counts::estimate(logs, &states));
    }
    let examples = network::Examples::new(logs, request.is_discrete, request.columns, request.seed);
    examples.estimate(request.engine, request.checkpoints)
}

/// For discrete actions, by networks.
pub fn habits(request: &Request) -> Result<Habits> {
    let examples = network::Examples::new(request.logs, true, request.columns, request.seed);
    examples.habits(request.engine, request.checkpoints)
}
