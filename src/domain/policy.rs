//! What every policy does.

use anyhow::Result;

use super::distribution::Distribution;
use super::space::ActionSpace;
use crate::nn::Matrix;
use crate::parallel;
use crate::random::{Stream, Streams};

pub trait Policy: Send + Sync {
    fn action_space(&self) -> &ActionSpace;

    /// Chooses an action for each row of `obs`. A policy that samples draws from `stream`.
    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()>;

    /// What it may do at each row of `obs`. A target that samples, or has discrete actions, overrides
    /// this, and acts by [`Actions::draw_from`].
    fn distribution(&self, obs: &Matrix) -> Result<Distribution> {
        let mut actions = Actions::default();
        self.act(
            obs,
            &mut Streams::new("no draws", &[]).stream(0),
            &mut actions,
        )?;
        Ok(Distribution::Certain(actions.values))
    }

    /// Why its chances at this observation add up to less than 1.
    fn explain_gap(&self, _obs: &[f32]) -> Option<Gap> {
        None
    }

    /// For a policy that is known only at logged observations, and guessed at others: the mean
    /// [distance](ActionSpace::distance) of such a guess from the true action.
    fn guess_error(&self) -> f64 {
        0.0
    }
}

/// What a policy can do that the logs or the task have no column for.
#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    /// It takes an action with this label.
    UnknownAction(String),
    /// It is a table without a row for the observation.
    UnlistedState,
}

/// A batch of actions. Passing the same one again saves allocations.
#[derive(Default)]
pub struct Actions {
    pub values: Matrix,
    /// The log density of each action. Empty for a deterministic continuous policy.
    pub log_densities: Vec<f64>,
    pub(super) buffers: Buffers,
}

/// Working memory for a policy.
#[derive(Default)]
pub struct Buffers {
    pub(super) inputs: Matrix,
    pub(super) layers: Vec<Matrix>,
}

impl Buffers {
    /// For a body that computes its outputs elsewhere.
    pub fn hold(&mut self, outputs: Matrix) -> &mut Matrix {
        self.layers = vec![outputs];
        &mut self.layers[0]
    }
}

impl Actions {
    pub fn draw_from(&mut self, distribution: &Distribution, stream: &mut Stream) {
        self.values
            .reshape(distribution.rows(), distribution.width());
        self.log_densities.clear();
        for row in 0..distribution.rows() {
            let action = self.values.row_mut(row);
            distribution.draw(row, stream, action);
            self.log_densities
                .extend(distribution.log_density(row, action));
        }
    }
}

/// What the policy may do at each of any number of rows, but at least one. The observation is the
/// first `obs_width` columns of a row.
pub fn distribution_at(
    policy: &dyn Policy,
    rows: &Matrix,
    obs_width: usize,
) -> Result<Distribution> {
    const CHUNK: usize = 240;
    const CHUNKS_AT_ONCE: usize = 128;
    let chunk = |start: usize| {
        let mut obs = Matrix::zeros(CHUNK.min(rows.rows() - start), obs_width);
        for row in 0..obs.rows() {
            obs.row_mut(row)
                .copy_from_slice(&rows.row(start + row)[..obs_width]);
        }
        policy.distribution(&obs)
    };
    let mut all = chunk(0)?;
    let starts: Vec<_> = (CHUNK..rows.rows()).step_by(CHUNK).collect();
    for starts in starts.chunks(CHUNKS_AT_ONCE) {
        for more in parallel::map(starts.to_vec(), chunk) {
            all.append(&more?);
        }
    }
    Ok(all)
}
