//! A network's parameters, as both engines exchange them.

use crate::random::Stream;

/// A linear layer. `weight` is [outputs, inputs], row by row.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Layer {
    pub fn inputs(&self) -> usize {
        self.weight.len() / self.outputs()
    }

    pub fn outputs(&self) -> usize {
        self.bias.len()
    }
}

/// The layers of a perceptron: at least one, each as wide as the next expects.
#[derive(Clone, Debug, PartialEq)]
pub struct Weights {
    pub layers: Vec<Layer>,
}

impl Weights {
    /// PyTorch's default initialisation: weights and biases uniform in ±1/√fan-in.
    pub fn random(inputs: usize, hidden: &[usize], outputs: usize, stream: &mut Stream) -> Self {
        let widths = [&[inputs], hidden, &[outputs]].concat();
        let layers = widths.windows(2).map(|pair| {
            let bound = 1.0 / (pair[0] as f64).sqrt();
            let mut draw = |count| (0..count).map(|_| stream.between(-bound, bound) as f32).collect();
            Layer { weight: draw(pair[0] * pair[1]), bias: draw(pair[1]) }
        });
        Self { layers: layers.collect() }
    }

    pub fn inputs(&self) -> usize {
        self.layers[0].inputs()
    }

    pub fn outputs(&self) -> usize {
        self.layers[self.layers.len() - 1].outputs()
    }

    fn zeroed(&self) -> Self {
        let zeroed = |layer: &Layer| Layer { weight: vec![0.0; layer.weight.len()], bias: vec![0.0; layer.bias.len()] };
        Self { layers: self.layers.iter().map(zeroed).collect() }
    }
}

/// A network in training, between two steps.
#[derive(Clone, Debug, PartialEq)]
pub struct NetworkState {
    pub weights: Weights,
    pub target: Option<Weights>,
    pub first_moment: Weights,
    pub second_moment: Weights,
    pub adam_steps: u64,
}

impl NetworkState {
    pub fn untrained(weights: Weights, with_target: bool) -> Self {
        Self {
            target: with_target.then(|| weights.clone()),
            first_moment: weights.zeroed(),
            second_moment: weights.zeroed(),
            adam_steps: 0,
            weights,
        }
    }
}
