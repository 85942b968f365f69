//! Multilayer perceptrons, and two engines that train them.
//!
//! An algorithm sees a [`Network`]. It computes the derivative of its loss with respect to the network's
//! outputs, and the engine does the rest.

mod candle;
pub mod cuda;
mod frozen;
pub mod fused;
mod matrix;
mod policy;
mod stack;
mod weights;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use frozen::{Activation, Frozen};
pub use fused::Isa;
pub use matrix::Matrix;
pub use policy::{Bounds, Normalization, Output, Policy, PolicyBuffers, PolicyWeights};
pub use stack::Stack;
pub use weights::{Layer, NetworkState, Weights};

const ADAM_BETA1: f64 = 0.9;
const ADAM_BETA2: f64 = 0.999;
const ADAM_EPSILON: f64 = 1e-8;

/// A ReLU network in training, with its Adam moments and, if it has one, its target network.
pub trait Network {
    /// The outputs for a batch of inputs, one per row.
    fn forward(&mut self, inputs: &Matrix) -> Result<&Matrix>;

    /// The target network's outputs. This forgets the last `forward`.
    fn forward_target(&mut self, inputs: &Matrix) -> Result<&Matrix>;

    /// Computes the parameters' gradient, from ∂loss/∂outputs of the last `forward` and its inputs.
    fn backward(&mut self, inputs: &Matrix, output_gradient: &Matrix) -> Result<()>;

    /// ∂loss/∂inputs of the last `forward`. The parameters' gradient is not computed.
    fn backward_to_inputs(&mut self, output_gradient: &Matrix) -> Result<&Matrix>;

    /// An Adam step on the last gradient. With `tau`, the target network then moves that far towards this one.
    fn step(&mut self, learning_rate: f64, tau: Option<f64>) -> Result<()>;

    /// The steps taken so far.
    fn steps(&self) -> u64;

    /// Everything that [`Engine::network`] needs to go on from here.
    fn state(&self) -> Result<NetworkState>;
}

/// The arithmetic of the large matrix products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Mixed,
}

/// The code that trains networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Fused(Isa),
    Candle,
    /// The candle engine on a GPU.
    Cuda,
}

impl Engine {
    /// What `--device cuda` makes of `--engine`.
    pub const CUDA: &str = "candle-cuda";

    /// `fused`, `candle`, or the fused engine held to one kind of kernel: `fused-avx2`.
    pub fn named(name: &str) -> Result<Self, String> {
        if name == Self::CUDA {
            return Ok(Self::Cuda);
        }
        let fixed = Isa::available()
            .into_iter()
            .map(|isa| (format!("fused-{}", isa.name()), Self::Fused(isa)));
        let engines: Vec<_> = [
            ("fused".into(), Self::Fused(Isa::best())),
            ("candle".into(), Self::Candle),
        ]
        .into_iter()
        .chain(fixed)
        .collect();
        engines
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, engine)| *engine)
            .ok_or_else(|| {
                let names: Vec<_> = engines.iter().map(|(name, _)| name.as_str()).collect();
                format!("this machine's engines are {}", names.join(", "))
            })
    }

    /// The engine for a network that is trained by itself. A GPU would only wait for the host.
    pub fn for_one_network(self) -> Self {
        if self == Self::Cuda {
            Self::Fused(Isa::best())
        } else {
            self
        }
    }

    /// Where a [`Stack`] lives.
    pub fn device(self) -> Result<candle_core::Device> {
        if self == Self::Cuda {
            Ok(cuda::open()?.0)
        } else {
            Ok(candle_core::Device::Cpu)
        }
    }

    pub fn network(
        self,
        state: &NetworkState,
        precision: Precision,
    ) -> Result<Box<dyn Network + Send>> {
        Ok(match self {
            Self::Fused(isa) => Box::new(fused::FusedNetwork::new(state, isa, precision)),
            Self::Candle | Self::Cuda => Box::new(candle::CandleNetwork::new(state)?),
        })
    }

    /// What a network of this engine computes with when it is asked for `precision`.
    pub fn arithmetic(self, precision: Precision) -> String {
        match (self, precision) {
            (Self::Fused(isa), Precision::F32) => format!("f32, fused {} kernels", isa.name()),
            (Self::Fused(isa), Precision::Mixed) => {
                format!("f32 and 16-bit integers, fused {} kernels", isa.name())
            }
            (Self::Candle, _) => "f32, candle".into(),
            (Self::Cuda, _) => "f32, candle on CUDA".into(),
        }
    }
}

/// Adam's bias corrections at a step (counted from 1): the factors on the step size and on √v.
fn adam_corrections(step: u64) -> (f64, f64) {
    // libm gives the same bits on every machine, which the system's pow does not promise.
    let remaining = |beta| 1.0 - libm::pow(beta, step as f64);
    (
        1.0 / remaining(ADAM_BETA1),
        1.0 / remaining(ADAM_BETA2).sqrt(),
    )
}
