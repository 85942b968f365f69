//! Networks of one shape, trained as one computation: each tensor has a leading axis for the members.
//!
//! Nothing here is summed across that axis, so no member can affect another. The backward pass is written out,
//! which takes half the kernel launches of autograd.

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};

use super::{ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON, Layer, NetworkState, Weights, adam_corrections};

/// Each list holds, per layer, a weight as [members, outputs, inputs] and a bias as [members, 1, outputs].
pub struct Stack {
    parameters: Vec<Tensor>,
    target: Option<Vec<Tensor>>,
    first_moment: Vec<Tensor>,
    second_moment: Vec<Tensor>,
    adam_steps: Vec<u64>,
}

fn stacked(members: &[&Weights], device: &Device) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    for (index, layer) in members[0].layers.iter().enumerate() {
        let all = |part: fn(&Layer) -> &[f32]| {
            members
                .iter()
                .flat_map(|it| part(&it.layers[index]))
                .copied()
                .collect::<Vec<_>>()
        };
        tensors.push(Tensor::from_vec(
            all(|it| &it.weight),
            (members.len(), layer.outputs(), layer.inputs()),
            device,
        )?);
        tensors.push(Tensor::from_vec(
            all(|it| &it.bias),
            (members.len(), 1, layer.outputs()),
            device,
        )?);
    }
    Ok(tensors)
}

/// The inputs of each layer, and then the outputs.
fn activations(parameters: &[Tensor], inputs: &Tensor) -> Result<Vec<Tensor>> {
    let mut all = vec![inputs.clone()];
    for (index, layer) in parameters.chunks_exact(2).enumerate() {
        let outputs = all[index]
            .matmul(&layer[0].t()?)?
            .broadcast_add(&layer[1])?;
        all.push(if 2 * index + 2 < parameters.len() {
            outputs.relu()?
        } else {
            outputs
        });
    }
    Ok(all)
}

impl Stack {
    pub fn new(states: &[NetworkState], device: &Device) -> Result<Self> {
        let of = |part: fn(&NetworkState) -> &Weights| {
            stacked(&states.iter().map(part).collect::<Vec<_>>(), device)
        };
        let targets: Option<Vec<_>> = states.iter().map(|state| state.target.as_ref()).collect();
        Ok(Self {
            parameters: of(|state| &state.weights)?,
            target: targets
                .map(|targets| stacked(&targets, device))
                .transpose()?,
            first_moment: of(|state| &state.first_moment)?,
            second_moment: of(|state| &state.second_moment)?,
            adam_steps: states.iter().map(|state| state.adam_steps).collect(),
        })
    }

    pub fn steps(&self) -> &[u64] {
        &self.adam_steps
    }

    /// For inputs as [members, rows, width]. The last tensor is the outputs, and `step` takes them all.
    pub fn forward(&self, inputs: &Tensor) -> Result<Vec<Tensor>> {
        activations(&self.parameters, inputs)
    }

    pub fn forward_target(&self, inputs: &Tensor) -> Result<Tensor> {
        activations(
            self.target
                .as_ref()
                .context("the networks have no targets")?,
            inputs,
        )?
        .pop()
        .context("no layers")
    }

    /// Adam's two factors for each member's next `count` steps, so that none has to be sent in between.
    pub fn schedule(&self, learning_rates: &[f64], count: usize) -> Result<Tensor> {
        let mut factors = Vec::new();
        for ahead in 1..=count as u64 {
            let corrections = self
                .adam_steps
                .iter()
                .map(|steps| adam_corrections(steps + ahead));
            factors.extend(
                corrections
                    .clone()
                    .zip(learning_rates)
                    .map(|((correction, _), rate)| (rate * correction) as f32),
            );
            factors.extend(corrections.map(|(_, correction)| correction as f32));
        }
        Ok(Tensor::from_vec(
            factors,
            (count, 2, learning_rates.len(), 1, 1),
            self.parameters[0].device(),
        )?)
    }

    /// A backward pass from ∂loss/∂outputs, an Adam step with one entry of `schedule`, and the targets' step.
    pub fn step(
        &mut self,
        activations: &[Tensor],
        output_gradient: Tensor,
        factors: &Tensor,
        tau: f64,
    ) -> Result<()> {
        let (rate, root_correction, mut gradient) =
            (factors.get(0)?, factors.get(1)?, output_gradient);
        for (layer, inputs) in activations[..activations.len() - 1]
            .iter()
            .enumerate()
            .rev()
        {
            let own = [gradient.t()?.matmul(inputs)?, gradient.sum_keepdim(1)?];
            if layer > 0 {
                gradient = (gradient.matmul(&self.parameters[2 * layer])? * inputs.sign()?)?;
            }
            for (index, gradient) in (2 * layer..).zip(own) {
                let (first, second) = (
                    &mut self.first_moment[index],
                    &mut self.second_moment[index],
                );
                *first = ((&*first * ADAM_BETA1)? + (&gradient * (1.0 - ADAM_BETA1))?)?;
                *second = ((&*second * ADAM_BETA2)? + (gradient.sqr()? * (1.0 - ADAM_BETA2))?)?;
                let direction =
                    (&*first / (second.sqrt()?.broadcast_mul(&root_correction)? + ADAM_EPSILON)?)?;
                self.parameters[index] =
                    (&self.parameters[index] - direction.broadcast_mul(&rate)?)?;
                if let Some(target) = &mut self.target {
                    target[index] =
                        (&target[index] + ((&self.parameters[index] - &target[index])? * tau)?)?;
                }
            }
        }
        self.adam_steps.iter_mut().for_each(|steps| *steps += 1);
        Ok(())
    }

    pub fn state(&self, member: usize) -> Result<NetworkState> {
        let values = |tensor: &Tensor| {
            tensor
                .get(member)?
                .flatten_all()?
                .force_contiguous()?
                .to_vec1()
        };
        let weights = |tensors: &[Tensor]| {
            let layers = tensors.chunks_exact(2).map(|layer| {
                Ok(Layer {
                    weight: values(&layer[0])?,
                    bias: values(&layer[1])?,
                })
            });
            anyhow::Ok(Weights {
                layers: layers.collect::<Result<_>>()?,
            })
        };
        Ok(NetworkState {
            weights: weights(&self.parameters)?,
            target: self.target.as_deref().map(weights).transpose()?,
            first_moment: weights(&self.first_moment)?,
            second_moment: weights(&self.second_moment)?,
            adam_steps: self.adam_steps[member],
        })
    }
}
