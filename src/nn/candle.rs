//! The engine that runs anywhere: a stack as candle's tensors, with a leading axis for the members.
//!
//! Nothing here is summed across that axis. The backward pass is written out, which takes half the
//! kernel launches of autograd.

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};

use super::matrix::Matrix;
use super::stack::{Architecture, Stack};
use super::weights::{Layer, NetworkState, Weights};
use super::{adam, cuda};

/// Per layer, a weight as [members, outputs, inputs] and then a bias as [members, 1, outputs].
type Parameters = Vec<Tensor>;

/// What a backward pass needs of the forward one.
#[derive(Default)]
struct Pass {
    /// Of each layer.
    inputs: Vec<Tensor>,
    /// Of each hidden layer, before its activation.
    sums: Vec<Tensor>,
}

pub struct CandleStack {
    device: Device,
    architecture: Architecture,
    parameters: Parameters,
    target: Option<Parameters>,
    first_moment: Parameters,
    second_moment: Parameters,
    gradients: Parameters,
    adam_steps: Vec<u64>,
    last_pass: Pass,
    result: Matrix,
}

impl CandleStack {
    pub fn new(
        members: &[NetworkState],
        architecture: Architecture,
        device: Device,
    ) -> Result<Self> {
        let part = |pick: fn(&NetworkState) -> &Weights| {
            let weights: Vec<_> = members.iter().map(pick).collect();
            to_parameters(&weights, &device)
        };
        let targets: Option<Vec<_>> = members.iter().map(|it| it.target.as_ref()).collect();
        let target = targets.map(|targets| to_parameters(&targets, &device));
        Ok(Self {
            parameters: part(|state| &state.weights)?,
            target: target.transpose()?,
            first_moment: part(|state| &state.first_moment)?,
            second_moment: part(|state| &state.second_moment)?,
            gradients: Vec::new(),
            adam_steps: members.iter().map(|state| state.adam_steps).collect(),
            last_pass: Pass::default(),
            architecture,
            result: Matrix::default(),
            device,
        })
    }

    fn send(&self, matrix: &Matrix) -> Result<Tensor> {
        let members = self.adam_steps.len();
        let shape = (members, matrix.rows() / members, matrix.cols());
        Ok(Tensor::from_vec(matrix.values(), shape, &self.device)?)
    }

    fn fetch(&mut self, tensor: &Tensor) -> Result<&Matrix> {
        let (members, rows, cols) = tensor.dims3()?;
        let values = tensor.flatten_all()?.to_vec1()?;
        self.result = Matrix::from_values(members * rows, cols, &values);
        Ok(&self.result)
    }

    fn run(&self, parameters: &Parameters, inputs: &Matrix) -> Result<(Pass, Tensor)> {
        let _guard = cuda::keep_shapes(&self.device);
        let mut pass = Pass::default();
        let mut values = self.send(inputs)?;
        for (index, layer) in parameters.chunks_exact(2).enumerate() {
            if index > 0 {
                pass.sums.push(values.clone());
                values = match self.architecture {
                    Architecture::Relu => values.relu()?,
                    Architecture::Residual if index == 1 => (smooth_gate(&values)? * values)?,
                    Architecture::Residual => {
                        ((smooth_gate(&values)? * values)? + &pass.inputs[index - 1])?
                    }
                };
            }
            pass.inputs.push(values.clone());
            values = values.matmul(&layer[0].t()?)?.broadcast_add(&layer[1])?;
        }
        Ok((pass, values))
    }

    /// ∂loss/∂(the output of each layer, before its activation).
    fn layer_gradients(&self, output_gradient: &Matrix) -> Result<Vec<Tensor>> {
        let mut gradient = self.send(output_gradient)?;
        let mut gradients = vec![gradient.clone()];
        let mut through_skip: Option<Tensor> = None;
        for (index, inputs) in self.last_pass.inputs.iter().enumerate().skip(1).rev() {
            let mut of_inputs = gradient.matmul(&self.parameters[2 * index])?;
            if let Some(skipped) = &through_skip {
                of_inputs = (of_inputs + skipped)?;
            }
            gradient = match self.architecture {
                Architecture::Relu => (of_inputs * inputs.sign()?)?,
                Architecture::Residual => {
                    through_skip = Some(of_inputs.clone());
                    (of_inputs * smooth_slope(&self.last_pass.sums[index - 1])?)?
                }
            };
            gradients.push(gradient.clone());
        }
        gradients.reverse();
        Ok(gradients)
    }

    /// A number for each member, shaped to multiply a parameter.
    fn per_member(&self, values: Vec<f32>) -> Result<Tensor> {
        let shape = (values.len(), 1, 1);
        Ok(Tensor::from_vec(values, shape, &self.device)?)
    }
}

impl Stack for CandleStack {
    fn forward(&mut self, inputs: &Matrix) -> Result<&Matrix> {
        let (pass, outputs) = self.run(&self.parameters, inputs)?;
        self.last_pass = pass;
        self.fetch(&outputs)
    }

    fn forward_target(&mut self, inputs: &Matrix) -> Result<&Matrix> {
        let target = self
            .target
            .as_ref()
            .context("the networks have no targets")?;
        let (_, outputs) = self.run(target, inputs)?;
        self.fetch(&outputs)
    }

    fn backward(&mut self, _inputs: &Matrix, output_gradient: &Matrix) -> Result<()> {
        let _guard = cuda::keep_shapes(&self.device);
        let layer_gradients = self.layer_gradients(output_gradient)?;
        self.gradients.clear();
        for (gradient, inputs) in layer_gradients.iter().zip(&self.last_pass.inputs) {
            self.gradients.push(gradient.t()?.matmul(inputs)?);
            self.gradients.push(gradient.sum_keepdim(1)?);
        }
        Ok(())
    }

    fn backward_to_inputs(&mut self, output_gradient: &Matrix) -> Result<&Matrix> {
        let gradient = self.layer_gradients(output_gradient)?[0].matmul(&self.parameters[0])?;
        self.fetch(&gradient)
    }

    // candle-nn's optimiser has one learning rate, and hides the moments that a checkpoint needs.
    fn step(&mut self, learning_rates: &[f64], tau: Option<f64>) -> Result<()> {
        let _guard = cuda::keep_shapes(&self.device);
        let mut rates = Vec::new();
        let mut root_corrections = Vec::new();
        for (steps, learning_rate) in self.adam_steps.iter_mut().zip(learning_rates) {
            *steps += 1;
            let (rate_correction, root_correction) = adam::corrections(*steps);
            rates.push((learning_rate * rate_correction) as f32);
            root_corrections.push(root_correction as f32);
        }
        let rates = self.per_member(rates)?;
        let root_corrections = self.per_member(root_corrections)?;

        for (index, gradient) in self.gradients.iter().enumerate() {
            let first = moving_average(&self.first_moment[index], gradient, adam::BETA1)?;
            let second = moving_average(&self.second_moment[index], &gradient.sqr()?, adam::BETA2)?;
            let scale = (second.sqrt()?.broadcast_mul(&root_corrections)? + adam::EPSILON)?;
            let change = (&first / scale)?.broadcast_mul(&rates)?;
            let parameter = (&self.parameters[index] - change)?;
            if let (Some(target), Some(tau)) = (&mut self.target, tau) {
                target[index] = (&target[index] + ((&parameter - &target[index])? * tau)?)?;
            }
            self.first_moment[index] = first;
            self.second_moment[index] = second;
            self.parameters[index] = parameter;
        }
        Ok(())
    }

    fn state(&self, member: usize) -> Result<NetworkState> {
        let target = self.target.as_ref().map(|it| to_weights(it, member));
        Ok(NetworkState {
            weights: to_weights(&self.parameters, member)?,
            target: target.transpose()?,
            first_moment: to_weights(&self.first_moment, member)?,
            second_moment: to_weights(&self.second_moment, member)?,
            adam_steps: self.adam_steps[member],
        })
    }
}

/// The factor on z in the activation of [`Architecture::Residual`].
fn smooth_gate(z: &Tensor) -> Result<Tensor> {
    Ok((z / (z.sqr()? + 4.0)?.sqrt()?)?.affine(0.5, 0.5)?)
}

fn smooth_slope(z: &Tensor) -> Result<Tensor> {
    let square = (z.sqr()? + 4.0)?;
    Ok((smooth_gate(z)? + ((z * 2.0)? / (square.sqrt()? * square)?)?)?)
}

fn moving_average(average: &Tensor, sample: &Tensor, beta: f64) -> Result<Tensor> {
    Ok(((average * beta)? + (sample * (1.0 - beta))?)?)
}

fn to_parameters(members: &[&Weights], device: &Device) -> Result<Parameters> {
    let count = members.len();
    let mut parameters = Vec::new();
    for (index, layer) in members[0].layers.iter().enumerate() {
        let mut weights = Vec::new();
        let mut biases = Vec::new();
        for member in members {
            weights.extend_from_slice(&member.layers[index].weight);
            biases.extend_from_slice(&member.layers[index].bias);
        }
        let outputs = layer.outputs();
        parameters.push(Tensor::from_vec(
            weights,
            (count, outputs, layer.inputs()),
            device,
        )?);
        parameters.push(Tensor::from_vec(biases, (count, 1, outputs), device)?);
    }
    Ok(parameters)
}

fn to_weights(parameters: &Parameters, member: usize) -> Result<Weights> {
    let values = |tensor: &Tensor| {
        tensor
            .get(member)?
            .flatten_all()?
            .force_contiguous()?
            .to_vec1()
    };
    let mut layers = Vec::new();
    for layer in parameters.chunks_exact(2) {
        layers.push(Layer {
            weight: values(&layer[0])?,
            bias: values(&layer[1])?,
        });
    }
    Ok(Weights { layers })
}
