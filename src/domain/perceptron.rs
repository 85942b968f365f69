//! A deterministic policy: a network, and what comes before and after it.

use anyhow::Result;

use super::policy::{Actions, Policy};
use super::space::{ActionSpace, Bounds, Squash};
use crate::nn::{Activation, Frozen, Isa, Matrix, Weights, fused};
use crate::random::Stream;

/// Observations become clip((obs − mean) / std).
#[derive(Clone, Debug, PartialEq)]
pub struct Normalization {
    /// In f64, since an input that hardly varies has a deviation near the rounding error of its mean.
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
    pub clip: Option<f32>,
}

impl Normalization {
    fn apply(&self, obs: &Matrix, inputs: &mut Matrix) {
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

/// What a policy file holds, apart from its task.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyWeights {
    pub weights: Weights,
    pub activation: Activation,
    pub output: Squash,
    /// A limit on the size of the network's outputs, before `output` applies.
    pub output_clip: Option<f32>,
    pub normalization: Option<Normalization>,
}

pub struct PerceptronPolicy {
    network: Frozen,
    output: Squash,
    output_clip: Option<f32>,
    normalization: Option<Normalization>,
    space: ActionSpace,
    isa: Isa,
}

impl PerceptronPolicy {
    pub fn new(policy: &PolicyWeights, bounds: &[Bounds]) -> Self {
        Self {
            network: Frozen::new(&policy.weights, policy.activation),
            output: policy.output,
            output_clip: policy.output_clip,
            normalization: policy.normalization.clone(),
            space: ActionSpace::new(bounds),
            isa: Isa::best(),
        }
    }
}

impl Policy for PerceptronPolicy {
    fn action_space(&self) -> &ActionSpace {
        &self.space
    }

    fn act(&self, obs: &Matrix, _: &mut Stream, actions: &mut Actions) -> Result<()> {
        let mut inputs = obs;
        if let Some(normalization) = &self.normalization {
            normalization.apply(obs, &mut actions.inputs);
            inputs = &actions.inputs;
        }
        let outputs = self.network.forward(inputs, &mut actions.layers);
        if let Some(clip) = self.output_clip {
            for row in 0..outputs.rows() {
                for value in outputs.row_mut(row) {
                    *value = value.clamp(-clip, clip);
                }
            }
        }
        if self.output == Squash::Tanh {
            fused::tanh(self.isa, outputs);
        }
        actions.log_densities.clear();
        actions.values.reshape(outputs.rows(), outputs.cols());
        for row in 0..outputs.rows() {
            let components = outputs.row(row).iter().zip(&self.space.bounds);
            for (action, (&output, bounds)) in
                actions.values.row_mut(row).iter_mut().zip(components)
            {
                *action = match self.output {
                    Squash::Tanh => bounds.stretch(output),
                    Squash::Clip => bounds.clip(output),
                };
            }
        }
        Ok(())
    }
}
