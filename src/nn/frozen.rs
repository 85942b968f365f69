//! A finished network, ready to evaluate.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fused::{self, Finish, Isa, Left, Zeros};
use super::matrix::Matrix;
use super::weights::{Layer, Weights};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    Relu,
    Tanh,
}

#[derive(Clone, Copy, PartialEq)]
enum Hidden {
    Plain(Activation),
    Residual,
}

/// Always computes in f32. A row's output depends neither on the rest of its batch nor on the CPU.
pub struct Frozen {
    /// Weights as [inputs, outputs], and biases.
    layers: Vec<(Matrix, Matrix)>,
    hidden: Hidden,
    /// Whether the zeros that ReLU leaves can be skipped. Times a weight that is not finite, they give NaN.
    skips_zeros: bool,
    isa: Isa,
}

impl Frozen {
    pub fn new(weights: &Weights, activation: Activation) -> Self {
        Self::with(weights, Hidden::Plain(activation))
    }

    /// For [`Architecture::Residual`](super::Architecture::Residual).
    pub fn residual(weights: &Weights) -> Self {
        Self::with(weights, Hidden::Residual)
    }

    fn with(weights: &Weights, hidden: Hidden) -> Self {
        let isa = Isa::best();
        let layers = weights
            .layers
            .iter()
            .map(|layer| fused::forward_layout(isa, layer));
        let is_finite = |layer: &Layer| layer.weight.iter().all(|weight| weight.is_finite());
        Self {
            skips_zeros: hidden == Hidden::Plain(Activation::Relu)
                && weights.layers.iter().all(is_finite),
            layers: layers.collect(),
            hidden,
            isa,
        }
    }

    /// The first output for each row, of any number of rows.
    pub fn values(&self, inputs: &Matrix) -> Vec<f64> {
        const CHUNK: usize = 256;
        let mut chunk = Matrix::default();
        let mut buffers = Vec::new();
        let mut values = Vec::with_capacity(inputs.rows());
        for start in (0..inputs.rows()).step_by(CHUNK) {
            chunk.clear(inputs.cols());
            for row in start..inputs.rows().min(start + CHUNK) {
                chunk.push_row().copy_from_slice(inputs.row(row));
            }
            values.extend(self.forward(&chunk, &mut buffers).column().map(f64::from));
        }
        values
    }

    /// `buffers` starts empty, and saves allocations when it is passed again.
    pub fn forward<'a>(&self, inputs: &Matrix, buffers: &'a mut Vec<Matrix>) -> &'a mut Matrix {
        buffers.resize_with(self.layers.len(), Matrix::default);
        let mut zeros = Zeros::default();
        for (index, (weight, bias)) in self.layers.iter().enumerate() {
            let (earlier, later) = buffers.split_at_mut(index);
            let hidden = (index + 1 < self.layers.len()).then_some(self.hidden);
            let finish = Finish {
                bias: Some(bias),
                relu: hidden == Some(Hidden::Plain(Activation::Relu)),
                gate: None,
            };
            let below = earlier.last();
            let outputs = &mut later[0];
            let left = Left::Rows(below.unwrap_or(inputs));
            if self.skips_zeros && index > 0 {
                fused::multiply_skipping(self.isa, left, weight, &mut zeros, finish, outputs);
            } else {
                fused::multiply(self.isa, left, weight, finish, outputs);
            }
            match hidden {
                Some(Hidden::Plain(Activation::Tanh)) => fused::tanh(self.isa, outputs),
                Some(Hidden::Residual) => fused::activate(self.isa, outputs, below, None),
                _ => {}
            }
        }
        &mut buffers[self.layers.len() - 1]
    }
}

/// The transpose of `left` times `right`.
pub fn cross_product(left: &Matrix, right: &Matrix) -> Matrix {
    let mut product = Matrix::default();
    fused::multiply(
        Isa::best(),
        Left::Columns(left),
        right,
        Finish::default(),
        &mut product,
    );
    product
}
