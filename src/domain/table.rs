//! A policy that lists what it does in each of some states.

use super::labels::ObsColumns;
use crate::nn::Matrix;

#[derive(Clone)]
pub struct PolicyTable {
    /// Only a column of text has categories. Any other holds its numbers.
    pub columns: ObsColumns,
    /// Each occurs once.
    pub states: Matrix,
    /// For each state, the chances of the discrete actions, or a continuous action.
    pub actions: Matrix,
    /// Only a table that guesses at other states has one: see [`Policy::guess_error`](super::Policy::guess_error).
    pub guess_error: Option<f64>,
}
