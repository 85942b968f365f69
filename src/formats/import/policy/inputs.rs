//! Policies that take more inputs than their task has observations.
//!
//! An input can be left out only if it was zero throughout training. Then the policy never learnt anything of it, and
//! acts without it exactly as it did.

use std::ops::Range;

use crate::domain::{Normalization, Perceptron};

/// How many standard errors apart two sizes of weights must be, to show that one set was trained.
const STANDARD_ERRORS: f64 = 5.0;
/// Weight decay takes unused weights towards zero. Below this share of the layer's size, theirs means nothing.
const DECAYED: f64 = 1e-3;

/// What a file shows of some inputs in training.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// Its statistics prove that they were zero.
    Zero,
    /// Nothing shows that they were anything else.
    Nothing,
    /// The text says what shows it.
    NotZero(&'static str),
}

/// `always_zero` are inputs that are known to have been zero, and `last_inputs` any inputs from training.
pub fn evidence(
    policy: &Perceptron,
    last_inputs: &[f64],
    doubtful: &Range<usize>,
    always_zero: &Range<usize>,
) -> Evidence {
    let has_values = |input: &[f64]| input[doubtful.clone()].iter().any(|&value| value != 0.0);
    let mut samples = last_inputs.chunks_exact(policy.weights.inputs());
    match &policy.normalization {
        _ if samples.any(has_values) => Evidence::NotZero("its last observations"),
        Some(statistics) if has_values(&statistics.mean) => Evidence::NotZero("its statistics"),
        Some(_) => Evidence::Zero,
        None if weights_differ(policy, doubtful, always_zero) => Evidence::NotZero("its weights"),
        None => Evidence::Nothing,
    }
}

/// The weights of an input that is always zero get no gradient, and so keep the size that they started with.
fn weights_differ(
    policy: &Perceptron,
    doubtful: &Range<usize>,
    always_zero: &Range<usize>,
) -> bool {
    let first = &policy.weights.layers[0];
    let root_mean_square = |inputs: &Range<usize>| {
        let rows = first.weight.chunks_exact(first.inputs());
        let weights = rows.flat_map(|row| &row[inputs.clone()]);
        let squares: f64 = weights.map(|&weight| f64::from(weight).powi(2)).sum();
        (squares / (inputs.len() * first.outputs()) as f64).sqrt()
    };
    // That of the root mean square of Gaussian weights, as a share of it. Uniform ones vary less.
    let standard_error = (0.5 / (always_zero.len() * first.outputs()) as f64).sqrt();
    let size = root_mean_square(doubtful);
    let has_decayed = size < DECAYED * root_mean_square(&(0..first.inputs()));
    !has_decayed && size > root_mean_square(always_zero) * (1.0 + STANDARD_ERRORS * standard_error)
}

/// The policy then acts as it did with zeros at these inputs, if their mean is zero.
pub fn remove(policy: &mut Perceptron, inputs: Range<usize>) {
    let is_shallow = policy.weights.layers.len() == 1;
    let beside_first = policy.log_std.iter_mut().filter(|_| is_shallow);
    for layer in beside_first.chain(policy.weights.layers.first_mut()) {
        let mut kept = Vec::new();
        for row in layer.weight.chunks_exact(layer.inputs()) {
            kept.extend(&row[..inputs.start]);
            kept.extend(&row[inputs.end..]);
        }
        layer.weight = kept;
    }
    if let Some(Normalization { mean, std, .. }) = &mut policy.normalization {
        mean.drain(inputs.clone());
        std.drain(inputs);
    }
}
