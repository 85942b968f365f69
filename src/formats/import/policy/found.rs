//! What a file says of a policy.

use crate::domain::{Bounds, Normalization, Squash};
use crate::nn::{Activation, Weights};

/// What the file leaves open is `None`.
pub struct Found {
    /// The library whose layout it is, unless that is ours.
    pub origin: Option<&'static str>,
    pub weights: Weights,
    pub activation: Option<Activation>,
    /// The library's code has the activation, and not the file. So a user may know better.
    pub activation_is_customary: bool,
    pub output: Squash,
    pub output_clip: Option<f32>,
    pub normalization: Option<Normalization>,
    pub bounds: Option<Vec<Bounds>>,
    pub env: Option<String>,
    pub trained_on: TrainedOn,
    /// Its task declared float32 observations to Gymnasium.
    pub has_float32_space: bool,
    /// Some inputs from the end of its training, one after the other.
    pub last_inputs: Vec<f64>,
    /// What the user should know of how it is read.
    pub remarks: Vec<String>,
}

/// The observations that a policy saw in training, as far as its file shows them.
#[derive(Clone, Copy, PartialEq)]
pub enum TrainedOn {
    /// Its library has no `VecNormalize`.
    NotStated,
    /// It may have had a `VecNormalize`, which left no trace.
    Unclear,
    Raw,
    /// It had a `VecNormalize`, which may have scaled the rewards alone.
    MaybeNormalized,
    Normalized,
}

pub const TAKEN_AT_MODE: &str = "it is stochastic, and is taken at its mode";

impl Found {
    pub(super) fn new(origin: Option<&'static str>, weights: Weights) -> Self {
        Self {
            origin,
            weights,
            activation: None,
            activation_is_customary: false,
            output: Squash::Tanh,
            output_clip: None,
            normalization: None,
            bounds: None,
            env: None,
            trained_on: TrainedOn::NotStated,
            has_float32_space: false,
            last_inputs: Vec::new(),
            remarks: Vec::new(),
        }
    }
}
