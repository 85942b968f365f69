//! A task whose values have a closed form: s′ = 0.8 s + 0.2 a, and the reward is 1 + s.

use std::fmt::Write;

use trustbell::domain::{Bounds, PolicyWeights, Squash};
use trustbell::formats::tensors::TensorFile;
use trustbell::nn::{Activation, Layer, Weights};

use crate::support::{Project, stream};

pub const LENGTH: usize = 10;

/// The policy a = gain × s + offset, for actions from −1 to 1.
pub fn write_policy(project: &Project, name: &str, gain: f32, offset: f32) {
    let layer = Layer {
        weight: vec![gain],
        bias: vec![offset],
    };
    let policy = PolicyWeights {
        weights: Weights {
            layers: vec![layer],
        },
        activation: Activation::Relu,
        output: Squash::Clip,
        output_clip: None,
        normalization: None,
    };
    let mut file = TensorFile::from_policy("", &policy);
    file.metadata.remove("env");
    file.put_bounds(&[Bounds {
        low: -1.0,
        high: 1.0,
    }]);
    project.write(name, file.to_bytes());
}

/// Episodes of `LENGTH` steps under uniform actions. They start uniformly from 0 to 1.
pub fn logs(episodes: usize, seed: u64) -> String {
    let mut stream = stream(seed);
    let mut text =
        "episode,step,obs,action,reward,next_obs,terminal,truncated,behavior_logp\n".to_owned();
    let logp = 0.5f64.ln();
    for episode in 0..episodes {
        let mut obs = stream.unit();
        for step in 0..LENGTH {
            let action = stream.between(-1.0, 1.0);
            let next = 0.8 * obs + 0.2 * action;
            let cut = u8::from(step + 1 == LENGTH);
            writeln!(
                text,
                "{episode},{step},{obs},{action},{},{next},0,{cut},{logp}",
                1.0 + obs
            )
            .unwrap();
            obs = next;
        }
    }
    text
}

/// Q(s, a) over so many steps, under a = gain × s + offset.
pub fn value(
    mut obs: f64,
    mut action: f64,
    [gain, offset]: [f64; 2],
    gamma: f64,
    steps: usize,
) -> f64 {
    let mut sum = 0.0;
    for step in 0..steps {
        sum += gamma.powi(step as i32) * (1.0 + obs);
        obs = 0.8 * obs + 0.2 * action;
        action = gain * obs + offset;
    }
    sum
}
