//! A finished network, ready to evaluate.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fused::{self, Finish, Isa, Left};
use super::{Matrix, Weights};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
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
        Self {
            layers: weights
                .layers
                .iter()
                .map(|layer| fused::forward_layout(isa, layer))
                .collect(),
            activation,
            isa,
        }
    }

    /// The first output for each row, of any number of rows.
    pub fn values(&self, inputs: &Matrix) -> Vec<f64> {
        const CHUNK: usize = 256;
        let (mut chunk, mut buffers, mut values) = (
            Matrix::default(),
            Vec::new(),
            Vec::with_capacity(inputs.rows()),
        );
        for start in (0..inputs.rows()).step_by(CHUNK) {
            chunk.reshape(CHUNK.min(inputs.rows() - start), inputs.cols());
            for row in 0..chunk.rows() {
                chunk.row_mut(row).copy_from_slice(inputs.row(start + row));
            }
            values.extend(self.forward(&chunk, &mut buffers).column().map(f64::from));
        }
        values
    }

    /// `buffers` starts empty, and saves allocations when it is passed again.
    pub fn forward<'a>(&self, inputs: &Matrix, buffers: &'a mut Vec<Matrix>) -> &'a mut Matrix {
        buffers.resize_with(self.layers.len(), Matrix::default);
        for (index, (weight, bias)) in self.layers.iter().enumerate() {
            let (earlier, later) = buffers.split_at_mut(index);
            let hidden = index + 1 < self.layers.len();
            let finish = Finish {
                bias: Some(bias),
                relu: hidden && self.activation == Activation::Relu,
                gate: None,
            };
            fused::multiply(
                self.isa,
                Left::Rows(earlier.last().unwrap_or(inputs)),
                weight,
                finish,
                &mut later[0],
            );
            if hidden && self.activation == Activation::Tanh {
                fused::tanh(self.isa, &mut later[0]);
            }
        }
        &mut buffers[self.layers.len() - 1]
    }
}
