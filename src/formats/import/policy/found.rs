//! What a file says of a policy that is a perceptron.

use crate::domain::{ActionLabels, Bounds, Head, Normalization, Spread, Squash};
use crate::nn::{Activation, Layer, Weights};

/// What the file leaves open is `None`.
pub struct Found {
    /// The library whose layout it is, unless that is ours.
    pub origin: Option<&'static str>,
    pub weights: Weights,
    pub activation: Option<Activation>,
    /// The library's code has the activation, and not the file. So a user may know better.
    pub activation_is_customary: bool,
    /// That of the policy as it samples, if it can.
    pub head: Head,
    pub log_std: Option<Layer>,
    pub sampling: Sampling,
    pub labels: Option<ActionLabels>,
    pub output_clip: Option<f32>,
    pub normalization: Option<Normalization>,
    pub bounds: Option<Vec<Bounds>>,
    /// What its actions span, if that is not meant to be the bounds of its task.
    pub range: Option<Vec<Bounds>>,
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

#[derive(Clone, Copy, PartialEq)]
pub enum Sampling {
    OnRequest,
    /// The file says that it is meant to be sampled.
    ByDefault,
    /// It is stochastic in a way that cannot be reproduced, for this reason.
    Impossible(&'static str),
}

impl Found {
    pub(super) fn new(origin: Option<&'static str>, weights: Weights) -> Self {
        Self {
            origin,
            weights,
            activation: None,
            activation_is_customary: false,
            head: Head::Actions(Squash::Tanh),
            log_std: None,
            sampling: Sampling::OnRequest,
            labels: None,
            range: None,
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

    /// Makes it a Gaussian policy.
    pub(super) fn add_noise(&mut self, log_std: Option<Layer>, squash: Squash, spread: Spread) {
        if log_std.is_some() {
            self.head = Head::Gaussian(squash, spread);
        } else {
            self.head = Head::Actions(squash);
            self.sampling = Sampling::Impossible("its file does not hold its deviations");
        }
        self.log_std = log_std;
    }
}
