//! A network as the body of a policy.

use anyhow::Result;

use super::head::{Body, Head, HeadedPolicy};
use super::policy::Buffers;
use super::space::{ActionSpace, Bounds, Squash};
use crate::nn::{Activation, Frozen, Layer, Matrix, Weights};

/// Observations become clip((obs − mean) / std).
#[derive(Clone, Debug, PartialEq)]
pub struct Normalization {
    /// In f64, since an input that hardly varies has a deviation near the rounding error of its mean.
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
    pub clip: Option<f32>,
}

impl Normalization {
    pub fn apply(&self, obs: &Matrix, inputs: &mut Matrix) {
        let clip = self.clip.unwrap_or(f32::INFINITY);
        inputs.reshape(obs.rows(), obs.cols());
        for row in 0..obs.rows() {
            let obs = obs.row(row);
            for (column, input) in inputs.row_mut(row).iter_mut().enumerate() {
                let standard = (f64::from(obs[column]) - self.mean[column]) / self.std[column];
                *input = (standard as f32).clamp(-clip, clip);
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Perceptron {
    pub weights: Weights,
    pub activation: Activation,
    /// A limit on the size of the last layer's outputs.
    pub output_clip: Option<f32>,
    pub normalization: Option<Normalization>,
    /// Gives a Gaussian policy's log deviations, from the same inputs as the last layer.
    pub log_std: Option<Layer>,
}

impl Perceptron {
    pub fn freeze(&self) -> FrozenPerceptron {
        let mut weights = self.weights.clone();
        if let Some(log_std) = &self.log_std {
            let last = weights.layers.last_mut().expect("a network has a layer");
            last.weight.extend(&log_std.weight);
            last.bias.extend(&log_std.bias);
        }
        FrozenPerceptron {
            network: Frozen::new(&weights, self.activation),
            output_clip: self.output_clip,
            clipped_outputs: self.weights.outputs(),
            normalization: self.normalization.clone(),
        }
    }
}

/// The layer for log deviations that do not depend on the observation.
pub fn constant_log_std(weights: &Weights, log_std: Vec<f32>) -> Layer {
    let inputs = weights.layers[weights.layers.len() - 1].inputs();
    Layer {
        weight: vec![0.0; inputs * log_std.len()],
        bias: log_std,
    }
}

pub struct FrozenPerceptron {
    network: Frozen,
    output_clip: Option<f32>,
    clipped_outputs: usize,
    normalization: Option<Normalization>,
}

impl Body for FrozenPerceptron {
    fn outputs<'a>(&self, obs: &Matrix, buffers: &'a mut Buffers) -> Result<&'a mut Matrix> {
        let mut inputs = obs;
        if let Some(normalization) = &self.normalization {
            normalization.apply(obs, &mut buffers.inputs);
            inputs = &buffers.inputs;
        }
        let outputs = self.network.forward(inputs, &mut buffers.layers);
        if let Some(clip) = self.output_clip {
            for row in 0..outputs.rows() {
                for value in &mut outputs.row_mut(row)[..self.clipped_outputs] {
                    *value = value.clamp(-clip, clip);
                }
            }
        }
        Ok(outputs)
    }
}

/// A deterministic policy for continuous actions, such as TD3 trains.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyWeights {
    pub weights: Weights,
    pub activation: Activation,
    pub output: Squash,
    /// A limit on the size of the network's outputs, before `output` applies.
    pub output_clip: Option<f32>,
    pub normalization: Option<Normalization>,
}

impl PolicyWeights {
    pub fn perceptron(&self) -> Perceptron {
        Perceptron {
            weights: self.weights.clone(),
            activation: self.activation,
            output_clip: self.output_clip,
            normalization: self.normalization.clone(),
            log_std: None,
        }
    }
}

pub type PerceptronPolicy = HeadedPolicy<FrozenPerceptron>;

impl PerceptronPolicy {
    pub fn new(policy: &PolicyWeights, bounds: &[Bounds]) -> Self {
        let head = Head::Actions(policy.output);
        Self::of(policy.perceptron().freeze(), head, ActionSpace::new(bounds))
    }
}
