//! A deterministic policy: a network, and what comes before and after it.

use super::{Activation, Frozen, Isa, Matrix, Weights, fused};

/// How a network's output is brought within the action bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Tanh,
    Clip,
}

/// Observations become clip((obs − mean) / std).
#[derive(Clone, Debug, PartialEq)]
pub struct Normalization {
    /// In f64, since an input that hardly varies has a deviation near the rounding error of its mean.
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
    pub clip: Option<f32>,
}

/// What a policy file holds, apart from its task.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyWeights {
    pub weights: Weights,
    pub activation: Activation,
    pub output: Output,
    /// A limit on the size of the network's outputs, before `output` applies.
    pub output_clip: Option<f32>,
    pub normalization: Option<Normalization>,
}

/// The range of one action component.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub low: f32,
    pub high: f32,
}

impl Bounds {
    /// "The action bound", by which noise is scaled.
    pub fn half_width(self) -> f32 {
        (self.high - self.low) / 2.0
    }

    /// Maps [−1, 1] onto the range.
    pub fn stretch(self, squashed: f32) -> f32 {
        (self.high + self.low) / 2.0 + squashed * self.half_width()
    }

    pub fn clip(self, action: f32) -> f32 {
        action.clamp(self.low, self.high)
    }
}

pub struct Policy {
    network: Frozen,
    output: Output,
    output_clip: Option<f32>,
    normalization: Option<Normalization>,
    bounds: Vec<Bounds>,
    inputs: usize,
    isa: Isa,
}

/// Working memory for [`Policy::act`], one per thread.
#[derive(Default)]
pub struct PolicyBuffers {
    inputs: Matrix,
    layers: Vec<Matrix>,
}

impl Policy {
    pub fn new(policy: &PolicyWeights, bounds: &[Bounds]) -> Self {
        Self {
            network: Frozen::new(&policy.weights, policy.activation),
            output: policy.output,
            output_clip: policy.output_clip,
            normalization: policy.normalization.clone(),
            bounds: bounds.to_vec(),
            inputs: policy.weights.inputs(),
            isa: Isa::best(),
        }
    }

    pub fn bounds(&self) -> &[Bounds] {
        &self.bounds
    }

    /// One row of actions per observation.
    pub fn act<'a, 'b>(
        &self,
        observations: impl ExactSizeIterator<Item = &'b [f32]>,
        buffers: &'a mut PolicyBuffers,
    ) -> &'a mut Matrix {
        buffers.inputs.reshape(observations.len(), self.inputs);
        for (row, observation) in observations.enumerate() {
            let input = buffers.inputs.row_mut(row);
            input.copy_from_slice(observation);
            if let Some(Normalization { mean, std, clip }) = &self.normalization {
                let clip = clip.unwrap_or(f32::INFINITY);
                for ((value, mean), std) in input.iter_mut().zip(mean).zip(std) {
                    *value = (((f64::from(*value) - mean) / std) as f32).clamp(-clip, clip);
                }
            }
        }
        let actions = self.network.forward(&buffers.inputs, &mut buffers.layers);
        if let Some(clip) = self.output_clip {
            for row in 0..actions.rows() {
                actions
                    .row_mut(row)
                    .iter_mut()
                    .for_each(|value| *value = value.clamp(-clip, clip));
            }
        }
        if self.output == Output::Tanh {
            fused::tanh(self.isa, actions);
        }
        for row in 0..actions.rows() {
            for (action, bounds) in actions.row_mut(row).iter_mut().zip(&self.bounds) {
                *action = match self.output {
                    Output::Tanh => bounds.stretch(*action),
                    Output::Clip => bounds.clip(*action),
                };
            }
        }
        actions
    }
}
