//! The forward pass, the backward pass and the optimiser step, put together from the kernels.

use anyhow::{Context, Result};

use super::bits::{Bits, find_active, transpose_bits};
use super::dispatch::Isa;
use super::elementwise::{Parameter, adam, dot_rows, polyak, sum_rows, transpose};
use super::gated::{GatedProduct, HeadGradients, head_gradients, multiply_gated};
use super::integer::{Packer, pays_off};
use super::product::{Finish, Left};
use super::product::{Zeros, multiply_skipping};
use super::smooth::{activate, add, scale};
use crate::nn::adam::corrections;
use crate::nn::{Architecture, Layer, Matrix, NetworkState, Precision, Stack, Weights};

/// A stack of one.
pub(in crate::nn) struct FusedNetwork {
    multiplier: Multiplier,
    layers: Vec<TrainedLayer>,
    /// In the forward layout.
    target: Option<Vec<(Matrix, Matrix)>>,
    adam_steps: u64,
    /// Each layer's output in the last forward pass.
    outputs: Vec<Matrix>,
    /// ∂loss/∂(each layer's input), taken before the ReLU that made that input.
    input_gradients: Vec<Matrix>,
    head: Head,
    /// Only for [`Architecture::Residual`]: the slope of each hidden layer's activation in the last
    /// forward pass. The backward pass turns it into the gradient before that activation.
    slopes: Option<Vec<Matrix>>,
}

struct TrainedLayer {
    /// [outputs, inputs], which suits the backward pass.
    weight: Parameter,
    bias: Parameter,
    /// The weight as [inputs, outputs], which suits the forward pass.
    transposed: Matrix,
}

/// Buffers for the backward pass under a single output; see `gated`.
#[derive(Default)]
struct Head {
    slopes: Vec<f32>,
    active: Bits,
    active_transposed: Bits,
}

struct Multiplier {
    isa: Isa,
    packer: Option<Packer>,
    zeros: Zeros,
    /// The weights of a single output, as one row.
    output_weight: Matrix,
}

impl Multiplier {
    fn multiply(&mut self, left: Left, right: &Matrix, finish: Finish, result: &mut Matrix) {
        match &mut self.packer {
            Some(packer) if pays_off(left, right) => {
                packer.multiply(self.isa, left, right, finish, result)
            }
            _ => multiply_skipping(self.isa, left, right, &mut self.zeros, finish, result),
        }
    }
}

/// A layer's weight as [inputs, outputs], and its bias.
pub(in crate::nn) fn forward_layout(isa: Isa, layer: &Layer) -> (Matrix, Matrix) {
    let mut transposed = Matrix::default();
    transpose(isa, &weight_matrix(layer), &mut transposed);
    (transposed, bias_matrix(layer))
}

fn weight_matrix(layer: &Layer) -> Matrix {
    Matrix::from_values(layer.outputs(), layer.inputs(), &layer.weight)
}

fn bias_matrix(layer: &Layer) -> Matrix {
    Matrix::from_values(1, layer.outputs(), &layer.bias)
}

impl FusedNetwork {
    pub fn new(
        state: &NetworkState,
        architecture: Architecture,
        isa: Isa,
        precision: Precision,
    ) -> Self {
        let layers = state
            .weights
            .layers
            .iter()
            .enumerate()
            .map(|(index, layer)| {
                let parameter = |matrix: fn(&Layer) -> Matrix| {
                    let value = matrix(layer);
                    Parameter {
                        gradient: Matrix::zeros(value.rows(), value.cols()),
                        first_moment: matrix(&state.first_moment.layers[index]),
                        second_moment: matrix(&state.second_moment.layers[index]),
                        value,
                    }
                };
                let transposed = forward_layout(isa, layer).0;
                TrainedLayer {
                    weight: parameter(weight_matrix),
                    bias: parameter(bias_matrix),
                    transposed,
                }
            });
        let buffers = vec![Matrix::default(); state.weights.layers.len()];
        Self {
            multiplier: Multiplier {
                isa,
                packer: (precision == Precision::Mixed).then(Packer::default),
                zeros: Zeros::default(),
                output_weight: Matrix::default(),
            },
            layers: layers.collect(),
            target: state.target.as_ref().map(|target| {
                target
                    .layers
                    .iter()
                    .map(|it| forward_layout(isa, it))
                    .collect()
            }),
            adam_steps: state.adam_steps,
            slopes: (architecture == Architecture::Residual).then(|| buffers.clone()),
            outputs: buffers.clone(),
            input_gradients: buffers,
            head: Head::default(),
        }
    }

    /// With `inputs`, fills the parameters' gradients. Without, goes on to the gradient of the inputs.
    fn propagate(&mut self, inputs: Option<&Matrix>, output_gradient: &Matrix) {
        if self.slopes.is_some() {
            return self.propagate_residual(inputs, output_gradient);
        }
        let mut remaining = self.layers.len();
        if output_gradient.cols() == 1 && remaining >= 2 {
            self.propagate_through_head(inputs, output_gradient);
            remaining -= 2;
        }
        for index in (0..remaining).rev() {
            let (own, later) = self.input_gradients.split_at_mut(index + 1);
            let gradient = later.first().unwrap_or(output_gradient);
            let layer = &mut self.layers[index];
            let below = self.outputs[..index].last();
            if let Some(inputs) = inputs {
                let inputs = below.unwrap_or(inputs);
                self.multiplier.multiply(
                    Left::Columns(gradient),
                    inputs,
                    Finish::default(),
                    &mut layer.weight.gradient,
                );
                sum_rows(self.multiplier.isa, gradient, &mut layer.bias.gradient);
            }
            if index > 0 || inputs.is_none() {
                let finish = Finish {
                    gate: below,
                    ..Finish::default()
                };
                self.multiplier.multiply(
                    Left::Rows(gradient),
                    &layer.weight.value,
                    finish,
                    &mut own[index],
                );
            }
        }
    }

    /// `propagate` for [`Architecture::Residual`].
    fn propagate_residual(&mut self, inputs: Option<&Matrix>, output_gradient: &Matrix) {
        let isa = self.multiplier.isa;
        let last = self.layers.len() - 1;
        let Some(slopes) = &mut self.slopes else {
            return;
        };
        for (index, layer) in self.layers.iter_mut().enumerate().rev() {
            let (own, later) = self.input_gradients.split_at_mut(index + 1);
            let mut gradient = output_gradient;
            if index < last {
                scale(isa, &mut slopes[index], &later[0]);
                gradient = &slopes[index];
            }
            if let Some(inputs) = inputs {
                let inputs = self.outputs[..index].last().unwrap_or(inputs);
                let into = &mut layer.weight.gradient;
                self.multiplier
                    .multiply(Left::Columns(gradient), inputs, Finish::default(), into);
                sum_rows(isa, gradient, &mut layer.bias.gradient);
            }
            if index > 0 || inputs.is_none() {
                let weight = &layer.weight.value;
                self.multiplier.multiply(
                    Left::Rows(gradient),
                    weight,
                    Finish::default(),
                    &mut own[index],
                );
            }
            if 0 < index && index < last {
                add(isa, &mut own[index], &later[0]);
            }
        }
    }

    /// `propagate` for the last two layers of a network with one output.
    fn propagate_through_head(&mut self, inputs: Option<&Matrix>, output_gradient: &Matrix) {
        let isa = self.multiplier.isa;
        let index = self.layers.len() - 2;
        let [.., layer, last] = &mut self.layers[..] else {
            return;
        };
        let Head {
            slopes,
            active,
            active_transposed,
        } = &mut self.head;
        let hidden = &self.outputs[index];
        let below = self.outputs[..index].last();
        slopes.clear();
        slopes.extend(output_gradient.column());
        find_active(isa, hidden, active);
        let weights = last.weight.value.row(0);
        if let Some(inputs) = inputs {
            let into = HeadGradients {
                output_weight: &mut last.weight.gradient,
                hidden_bias: &mut layer.bias.gradient,
            };
            head_gradients(isa, hidden, &last.weight.value, slopes, into);
            last.bias.gradient.row_mut(0)[0] = slopes.iter().sum();
            transpose_bits(active, active_transposed);
            let terms = below.unwrap_or(inputs);
            let product = GatedProduct {
                outer: weights,
                bits: active_transposed,
                inner: slopes,
                terms,
                gate: None,
            };
            multiply_gated(isa, product, &mut layer.weight.gradient);
        }
        if index > 0 || inputs.is_none() {
            let terms = &layer.weight.value;
            let product = GatedProduct {
                outer: slopes,
                bits: active,
                inner: weights,
                terms,
                gate: below,
            };
            multiply_gated(isa, product, &mut self.input_gradients[index]);
        }
    }

    fn weights(&self, part: fn(&Parameter) -> &Matrix) -> Weights {
        let layer = |it: &TrainedLayer| Layer {
            weight: part(&it.weight).values(),
            bias: part(&it.bias).values(),
        };
        Weights {
            layers: self.layers.iter().map(layer).collect(),
        }
    }
}

/// Runs layers that are given in the forward layout.
fn run<'a, 'b>(
    multiplier: &mut Multiplier,
    layers: impl Iterator<Item = (&'b Matrix, &'b Matrix)>,
    inputs: &Matrix,
    outputs: &'a mut [Matrix],
    mut slopes: Option<&mut [Matrix]>,
) -> &'a Matrix {
    let depth = outputs.len();
    for (index, (weight, bias)) in layers.enumerate() {
        let (earlier, later) = outputs.split_at_mut(index);
        let inputs = earlier.last().unwrap_or(inputs);
        if index + 1 == depth && weight.cols() == 1 {
            transpose(multiplier.isa, weight, &mut multiplier.output_weight);
            dot_rows(
                multiplier.isa,
                inputs,
                &multiplier.output_weight,
                bias.row(0)[0],
                &mut later[0],
            );
        } else {
            let finish = Finish {
                bias: Some(bias),
                relu: index + 1 < depth && slopes.is_none(),
                gate: None,
            };
            multiplier.multiply(Left::Rows(inputs), weight, finish, &mut later[0]);
        }
        if let Some(slopes) = slopes.as_deref_mut().filter(|_| index + 1 < depth) {
            activate(
                multiplier.isa,
                &mut later[0],
                earlier.last(),
                Some(&mut slopes[index]),
            );
        }
    }
    &outputs[depth - 1]
}

impl Stack for FusedNetwork {
    fn forward(&mut self, inputs: &Matrix) -> Result<&Matrix> {
        let layers = self
            .layers
            .iter()
            .map(|layer| (&layer.transposed, &layer.bias.value));
        Ok(run(
            &mut self.multiplier,
            layers,
            inputs,
            &mut self.outputs,
            self.slopes.as_deref_mut(),
        ))
    }

    fn forward_target(&mut self, inputs: &Matrix) -> Result<&Matrix> {
        let layers = self.target.as_ref().context("the network has no target")?;
        Ok(run(
            &mut self.multiplier,
            layers.iter().map(|(weight, bias)| (weight, bias)),
            inputs,
            &mut self.outputs,
            self.slopes.as_deref_mut(),
        ))
    }

    fn backward(&mut self, inputs: &Matrix, output_gradient: &Matrix) -> Result<()> {
        self.propagate(Some(inputs), output_gradient);
        Ok(())
    }

    fn backward_to_inputs(&mut self, output_gradient: &Matrix) -> Result<&Matrix> {
        self.propagate(None, output_gradient);
        Ok(&self.input_gradients[0])
    }

    fn step(&mut self, learning_rates: &[f64], tau: Option<f64>) -> Result<()> {
        let isa = self.multiplier.isa;
        self.adam_steps += 1;
        let (rate_correction, root_correction) = corrections(self.adam_steps);
        for (index, layer) in self.layers.iter_mut().enumerate() {
            for parameter in [&mut layer.bias, &mut layer.weight] {
                adam(
                    isa,
                    parameter,
                    (learning_rates[0] * rate_correction) as f32,
                    root_correction as f32,
                );
            }
            transpose(isa, &layer.weight.value, &mut layer.transposed);
            if let (Some(target), Some(tau)) = (&mut self.target, tau) {
                polyak(isa, &mut target[index].0, &layer.transposed, tau as f32);
                polyak(isa, &mut target[index].1, &layer.bias.value, tau as f32);
            }
        }
        Ok(())
    }

    fn state(&self, _member: usize) -> Result<NetworkState> {
        let target_layer = |(transposed, bias): &(Matrix, Matrix)| {
            let mut weight = Matrix::default();
            transpose(self.multiplier.isa, transposed, &mut weight);
            Layer {
                weight: weight.values(),
                bias: bias.values(),
            }
        };
        Ok(NetworkState {
            weights: self.weights(|parameter| &parameter.value),
            target: self.target.as_ref().map(|layers| Weights {
                layers: layers.iter().map(target_layer).collect(),
            }),
            first_moment: self.weights(|parameter| &parameter.first_moment),
            second_moment: self.weights(|parameter| &parameter.second_moment),
            adam_steps: self.adam_steps,
        })
    }
}
