//! What every policy does.

use anyhow::Result;

use super::space::ActionSpace;
use crate::nn::Matrix;
use crate::random::{Stream, Streams};

pub trait Policy: Send + Sync {
    fn action_space(&self) -> &ActionSpace;

    /// Chooses an action for each row of `obs`. A policy that samples draws from `stream`.
    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()>;
}

/// A batch of actions. Passing the same one again saves allocations.
#[derive(Default)]
pub struct Actions {
    pub values: Matrix,
    /// The log density of each action. Empty for a deterministic policy.
    pub log_densities: Vec<f64>,
    /// Working memory for the policy.
    pub(super) inputs: Matrix,
    pub(super) layers: Vec<Matrix>,
}

/// The policy's action at each of any number of rows. The observation is the first `obs_width`
/// columns of a row.
pub fn actions_at(policy: &dyn Policy, rows: &Matrix, obs_width: usize) -> Result<Matrix> {
    const CHUNK: usize = 240;
    let mut all = Matrix::zeros(rows.rows(), policy.action_space().width());
    let mut stream = Streams::new("actions at logged rows", &[]).stream(0);
    let mut obs = Matrix::default();
    let mut actions = Actions::default();
    for start in (0..rows.rows()).step_by(CHUNK) {
        obs.clear(obs_width);
        for row in start..rows.rows().min(start + CHUNK) {
            obs.push_row().copy_from_slice(&rows.row(row)[..obs_width]);
        }
        policy.act(&obs, &mut stream, &mut actions)?;
        for row in 0..obs.rows() {
            all.row_mut(start + row)
                .copy_from_slice(actions.values.row(row));
        }
    }
    Ok(all)
}
