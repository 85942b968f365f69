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
            let mut draw = |count| {
                (0..count)
                    .map(|_| stream.between(-bound, bound) as f32)
                    .collect()
            };
            Layer {
                weight: draw(pair[0] * pair[1]),
                bias: draw(pair[1]),
            }
        });
        Self {
            layers: layers.collect(),
        }
    }

    pub fn inputs(&self) -> usize {
        self.layers[0].inputs()
    }

    pub fn outputs(&self) -> usize {
        self.layers[self.layers.len() - 1].outputs()
    }

    /// One wide network whose output is the mean of the members': they lie side by side, with zeros between them.
    pub fn mean_of(members: &[Self]) -> Self {
        let (count, depth) = (members.len(), members[0].layers.len());
        let layers = members[0].layers.iter().enumerate().map(|(index, shape)| {
            // All members read the same inputs, and add to the same outputs.
            let (input_step, output_step) = (
                usize::from(index > 0) * shape.inputs(),
                usize::from(index + 1 < depth) * shape.outputs(),
            );
            let (inputs, outputs) = (
                shape.inputs() + (count - 1) * input_step,
                shape.outputs() + (count - 1) * output_step,
            );
            let share = if index + 1 < depth {
                1.0
            } else {
                1.0 / count as f32
            };
            let mut wide = Layer {
                weight: vec![0.0; inputs * outputs],
                bias: vec![0.0; outputs],
            };
            for (member, layer) in members.iter().map(|it| &it.layers[index]).enumerate() {
                for (output, (row, bias)) in (member * output_step..)
                    .zip(layer.weight.chunks_exact(shape.inputs()).zip(&layer.bias))
                {
                    let places = &mut wide.weight[output * inputs + member * input_step..];
                    places
                        .iter_mut()
                        .zip(row)
                        .for_each(|(place, weight)| *place += share * weight);
                    wide.bias[output] += share * bias;
                }
            }
            wide
        });
        Self {
            layers: layers.collect(),
        }
    }

    fn zeroed(&self) -> Self {
        let zeroed = |layer: &Layer| Layer {
            weight: vec![0.0; layer.weight.len()],
            bias: vec![0.0; layer.bias.len()],
        };
        Self {
            layers: self.layers.iter().map(zeroed).collect(),
        }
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
