//! A finished network, ready to evaluate.

use super::fused::{self, Finish, Isa, Left};
use super::{Matrix, Weights};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Relu,
    Tanh,
}

/// Always computes in f32. A row's output depends neither on the rest of its batch nor on the CPU.
pub struct Frozen {
    /// Weights as [inputs, outputs], and biases.
    layers: Vec<(Matrix, Matrix)>,
    activation: Activation,
    isa: Isa,
}

impl Frozen {
    pub fn new(weights: &Weights, activation: Activation) -> Self {
        let isa = Isa::best();
        Self { layers: weights.layers.iter().map(|layer| fused::forward_layout(isa, layer)).collect(), activation, isa }
    }

    /// `buffers` starts empty, and saves allocations when it is passed again.
    pub fn forward<'a>(&self, inputs: &Matrix, buffers: &'a mut Vec<Matrix>) -> &'a mut Matrix {
        buffers.resize_with(self.layers.len(), Matrix::default);
        for (index, (weight, bias)) in self.layers.iter().enumerate() {
            let (earlier, later) = buffers.split_at_mut(index);
            let hidden = index + 1 < self.layers.len();
            let finish = Finish { bias: Some(bias), relu: hidden && self.activation == Activation::Relu, gate: None };
            fused::multiply(self.isa, Left::Rows(earlier.last().unwrap_or(inputs)), weight, finish, &mut later[0]);
            if hidden && self.activation == Activation::Tanh {
                fused::tanh(self.isa, &mut later[0]);
            }
        }
        &mut buffers[self.layers.len() - 1]
    }
}
