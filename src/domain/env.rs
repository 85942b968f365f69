//! What every environment does, whether it is a simulator or a learned model.

use anyhow::Result;

use crate::nn::Matrix;
use crate::random::Stream;

/// An environment has no time limit. Whoever runs it decides when to stop.
pub trait Env {
    /// Takes one row of `actions` in each episode that has not ended, and updates its observation,
    /// its reward and whether it has ended. A random environment draws from `stream`.
    fn step(
        &mut self,
        episodes: &mut Episodes,
        actions: &Matrix,
        stream: &mut Stream,
    ) -> Result<()>;
}

/// Episodes that run side by side, one in each row.
pub struct Episodes {
    /// An episode that has ended keeps its last one.
    pub obs: Matrix,
    /// Of the last step. It is 0 for an episode that had ended before.
    pub rewards: Vec<f64>,
    /// By a terminal.
    pub ended: Vec<bool>,
}

impl Episodes {
    pub fn starting_at(obs: Matrix) -> Self {
        Self {
            rewards: vec![0.0; obs.rows()],
            ended: vec![false; obs.rows()],
            obs,
        }
    }

    pub fn have_all_ended(&self) -> bool {
        self.ended.iter().all(|&ended| ended)
    }
}
