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

    /// One wide network whose output is the mean of the members'. They lie side by side, with
    /// zeros between them.
    pub fn mean_of(members: &[Self]) -> Self {
        let count = members.len();
        let depth = members[0].layers.len();
        let mut layers = Vec::new();
        for (index, shape) in members[0].layers.iter().enumerate() {
            // All members read the same inputs, and add to the same outputs.
            let is_last = index + 1 == depth;
            let input_offset = if index == 0 { 0 } else { shape.inputs() };
            let output_offset = if is_last { 0 } else { shape.outputs() };
            let share = if is_last { 1.0 / count as f32 } else { 1.0 };
            let inputs = shape.inputs() + (count - 1) * input_offset;
            let outputs = shape.outputs() + (count - 1) * output_offset;
            let mut wide = Layer {
                weight: vec![0.0; inputs * outputs],
                bias: vec![0.0; outputs],
            };
            for (member, weights) in members.iter().enumerate() {
                let layer = &weights.layers[index];
                for (own, row) in layer.weight.chunks_exact(shape.inputs()).enumerate() {
                    let output = member * output_offset + own;
                    let places = &mut wide.weight[output * inputs + member * input_offset..];
                    for (place, weight) in places.iter_mut().zip(row) {
                        *place += share * weight;
                    }
                    wide.bias[output] += share * layer.bias[own];
                }
            }
            layers.push(wide);
        }
        Self { layers }
    }

    /// Undoes `mean_of`, for up to `most` members. The wide network holds only the mean of their
    /// output biases, so each gets that. With fewer than two hidden layers there are no zeros to
    /// tell the members apart, and the network stays whole.
    pub fn into_members(self, most: usize) -> Vec<Self> {
        match (2..=most).rev().find(|&count| self.has_blocks(count)) {
            Some(count) => (0..count).map(|member| self.block(member, count)).collect(),
            None => vec![self],
        }
    }

    fn has_blocks(&self, count: usize) -> bool {
        let [_, middle @ .., _] = &self.layers[..] else {
            return false;
        };
        let is_block_diagonal = |layer: &Layer| {
            let inputs = layer.inputs();
            let outputs = layer.outputs();
            let is_in_a_block =
                |place: usize| place / inputs * count / outputs == place % inputs * count / inputs;
            let mut weights = layer.weight.iter().enumerate();
            inputs.is_multiple_of(count)
                && outputs.is_multiple_of(count)
                && weights.all(|(place, &weight)| weight == 0.0 || is_in_a_block(place))
        };
        !middle.is_empty() && middle.iter().all(is_block_diagonal)
    }

    fn block(&self, member: usize, count: usize) -> Self {
        let part = |width: usize| member * width / count..(member + 1) * width / count;
        let mut layers = Vec::new();
        for (index, wide) in self.layers.iter().enumerate() {
            let is_last = index + 1 == self.layers.len();
            let inputs = if index == 0 {
                0..wide.inputs()
            } else {
                part(wide.inputs())
            };
            let outputs = if is_last {
                0..wide.outputs()
            } else {
                part(wide.outputs())
            };
            let factor = if is_last { count as f32 } else { 1.0 };
            let mut weight = Vec::new();
            for output in outputs.clone() {
                let row = &wide.weight[output * wide.inputs()..][inputs.clone()];
                weight.extend(row.iter().map(|value| factor * value));
            }
            let bias = wide.bias[outputs].to_vec();
            layers.push(Layer { weight, bias });
        }
        Self { layers }
    }

    pub fn count(&self) -> usize {
        self.layers.iter().map(|layer| layer.weight.len()).sum()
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
