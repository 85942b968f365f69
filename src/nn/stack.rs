//! What an engine offers to an algorithm.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::matrix::Matrix;
use super::weights::NetworkState;

/// Networks of one shape in training, each with its Adam moments and perhaps a target network.
///
/// Every matrix holds the first member's rows, then as many for the second, and so on. No member
/// affects another.
pub trait Stack: Send {
    fn forward(&mut self, inputs: &Matrix) -> Result<&Matrix>;

    /// The target networks' outputs. This forgets the last `forward`.
    fn forward_target(&mut self, inputs: &Matrix) -> Result<&Matrix>;

    /// Computes the parameters' gradient, from ∂loss/∂outputs of the last `forward` and its inputs.
    fn backward(&mut self, inputs: &Matrix, output_gradient: &Matrix) -> Result<()>;

    /// ∂loss/∂inputs of the last `forward`. The parameters' gradient is not computed.
    fn backward_to_inputs(&mut self, output_gradient: &Matrix) -> Result<&Matrix>;

    /// An Adam step on the last gradient, with a learning rate for each member. With `tau`, each
    /// target network then moves that far towards its member.
    fn step(&mut self, learning_rates: &[f64], tau: Option<f64>) -> Result<()>;

    /// Everything that an engine needs to go on from here.
    fn state(&self, member: usize) -> Result<NetworkState>;
}

/// What comes between the linear layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    Relu,
    /// The activation is z (1 + z / √(z² + 4)) / 2, which is shaped like SiLU and needs no
    /// exponential. Each hidden layer after the first adds to its input, so all have one width.
    Residual,
}

/// The arithmetic of the large matrix products.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    F32,
    Mixed,
}
