//! The plain engine: candle's tensors and autograd.

use anyhow::{Context, Result};
use candle_core::backprop::GradStore;
use candle_core::{Device, Module, Tensor, Var};
use candle_nn::Linear;

use super::{
    ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON, Layer, Matrix, Network, NetworkState, Weights,
    adam_corrections,
};

/// Each list holds a weight and a bias per layer, in turn.
pub struct CandleNetwork {
    parameters: Vec<Tensor>,
    target: Option<Vec<Tensor>>,
    first_moment: Vec<Tensor>,
    second_moment: Vec<Tensor>,
    adam_steps: u64,
    /// The inputs and outputs of the last `forward`, joined by its graph.
    last: Option<(Tensor, Tensor)>,
    gradients: Option<GradStore>,
    result: Matrix,
}

impl CandleNetwork {
    pub fn new(state: &NetworkState) -> Result<Self> {
        Ok(Self {
            parameters: tensors(&state.weights)?
                .iter()
                .map(variable)
                .collect::<Result<_>>()?,
            target: state.target.as_ref().map(tensors).transpose()?,
            first_moment: tensors(&state.first_moment)?,
            second_moment: tensors(&state.second_moment)?,
            adam_steps: state.adam_steps,
            last: None,
            gradients: None,
            result: Matrix::default(),
        })
    }

    fn differentiate(&self, output_gradient: &Matrix) -> Result<(GradStore, Tensor)> {
        let (inputs, outputs) = self
            .last
            .as_ref()
            .context("backward needs a forward first")?;
        // By the chain rule this sum has the same gradient as the caller's loss.
        Ok((
            (outputs * tensor(output_gradient)?)?
                .sum_all()?
                .backward()?,
            inputs.clone(),
        ))
    }

    fn hand_back(&mut self, result: &Tensor) -> Result<&Matrix> {
        let (rows, cols) = result.dims2()?;
        self.result = Matrix::from_values(rows, cols, &values(result)?);
        Ok(&self.result)
    }
}

impl Network for CandleNetwork {
    fn forward(&mut self, inputs: &Matrix) -> Result<&Matrix> {
        let inputs = variable(&tensor(inputs)?)?;
        let outputs = perceptron(&self.parameters, &inputs)?;
        self.last = Some((inputs, outputs.clone()));
        self.hand_back(&outputs)
    }

    fn forward_target(&mut self, inputs: &Matrix) -> Result<&Matrix> {
        self.last = None;
        let outputs = perceptron(
            self.target.as_ref().context("the network has no target")?,
            &tensor(inputs)?,
        )?;
        self.hand_back(&outputs)
    }

    fn backward(&mut self, _inputs: &Matrix, output_gradient: &Matrix) -> Result<()> {
        self.gradients = Some(self.differentiate(output_gradient)?.0);
        Ok(())
    }

    fn backward_to_inputs(&mut self, output_gradient: &Matrix) -> Result<&Matrix> {
        let (gradients, inputs) = self.differentiate(output_gradient)?;
        self.hand_back(
            gradients
                .get(&inputs)
                .context("the inputs have no gradient")?,
        )
    }

    // candle-nn's optimiser hides its moments, and a checkpoint needs them.
    fn step(&mut self, learning_rate: f64, tau: Option<f64>) -> Result<()> {
        let gradients = self
            .gradients
            .take()
            .context("step needs a backward first")?;
        self.adam_steps += 1;
        let (rate_correction, root_correction) = adam_corrections(self.adam_steps);
        for (index, parameter) in self.parameters.iter_mut().enumerate() {
            let gradient = gradients
                .get(parameter)
                .context("a parameter has no gradient")?
                .detach();
            let (first, second) = (
                &mut self.first_moment[index],
                &mut self.second_moment[index],
            );
            *first = ((&*first * ADAM_BETA1)? + (&gradient * (1.0 - ADAM_BETA1))?)?;
            *second = ((&*second * ADAM_BETA2)? + (gradient.sqr()? * (1.0 - ADAM_BETA2))?)?;
            let direction = (&*first / second.sqrt()?.affine(root_correction, ADAM_EPSILON)?)?;
            let updated = (parameter.detach() - (direction * (learning_rate * rate_correction))?)?;
            if let (Some(target), Some(tau)) = (&mut self.target, tau) {
                target[index] = (&target[index] + ((&updated - &target[index])? * tau)?)?;
            }
            *parameter = variable(&updated)?;
        }
        Ok(())
    }

    fn steps(&self) -> u64 {
        self.adam_steps
    }

    fn state(&self) -> Result<NetworkState> {
        Ok(NetworkState {
            weights: weights(&self.parameters)?,
            target: self.target.as_deref().map(weights).transpose()?,
            first_moment: weights(&self.first_moment)?,
            second_moment: weights(&self.second_moment)?,
            adam_steps: self.adam_steps,
        })
    }
}

fn perceptron(parameters: &[Tensor], inputs: &Tensor) -> Result<Tensor> {
    let mut x = inputs.clone();
    for (index, layer) in parameters.chunks_exact(2).enumerate() {
        if index > 0 {
            x = x.relu()?;
        }
        x = Linear::new(layer[0].clone(), Some(layer[1].clone())).forward(&x)?;
    }
    Ok(x)
}

fn variable(tensor: &Tensor) -> Result<Tensor> {
    Ok(Var::from_tensor(tensor)?.into_inner())
}

fn tensor(matrix: &Matrix) -> Result<Tensor> {
    Ok(Tensor::from_vec(
        matrix.values(),
        (matrix.rows(), matrix.cols()),
        &Device::Cpu,
    )?)
}

fn values(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_vec1()?)
}

fn tensors(weights: &Weights) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    for layer in &weights.layers {
        tensors.push(Tensor::from_slice(
            &layer.weight,
            (layer.outputs(), layer.inputs()),
            &Device::Cpu,
        )?);
        tensors.push(Tensor::from_slice(
            &layer.bias,
            layer.outputs(),
            &Device::Cpu,
        )?);
    }
    Ok(tensors)
}

fn weights(tensors: &[Tensor]) -> Result<Weights> {
    let layers = tensors.chunks_exact(2).map(|layer| {
        Ok(Layer {
            weight: values(&layer[0])?,
            bias: values(&layer[1])?,
        })
    });
    Ok(Weights {
        layers: layers.collect::<Result<_>>()?,
    })
}
