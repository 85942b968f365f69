//! The choice between the engines.

use anyhow::{Result, bail};
use candle_core::Device;

use super::candle::CandleStack;
use super::cuda;
use super::fused::{FusedNetwork, Isa};
use super::stack::{Architecture, Precision, Stack};
use super::weights::NetworkState;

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
        let mut engines = vec![
            ("fused".to_owned(), Self::Fused(Isa::best())),
            ("candle".to_owned(), Self::Candle),
        ];
        for isa in Isa::available() {
            engines.push((format!("fused-{}", isa.name()), Self::Fused(isa)));
        }
        if let Some((_, engine)) = engines.iter().find(|(known, _)| known == name) {
            return Ok(*engine);
        }
        let names: Vec<_> = engines.iter().map(|(name, _)| name.as_str()).collect();
        Err(format!("this machine's engines are {}", names.join(", ")))
    }

    /// The engine for networks that take turns with a simulator. A GPU would only wait for it.
    pub fn on_the_cpu(self) -> Self {
        match self {
            Self::Cuda => Self::Fused(Isa::best()),
            other => other,
        }
    }

    /// Whether a stack may have several members. The fused engine is fastest when one network at a
    /// time has a core's cache to itself.
    pub fn stacks_networks(self) -> bool {
        !matches!(self, Self::Fused(_))
    }

    pub fn stack(
        self,
        members: &[NetworkState],
        architecture: Architecture,
        precision: Precision,
    ) -> Result<Box<dyn Stack>> {
        Ok(match (self, members) {
            (Self::Fused(isa), [only]) => {
                Box::new(FusedNetwork::new(only, architecture, isa, precision))
            }
            (Self::Fused(_), _) => bail!("the fused engine trains one network at a time"),
            (Self::Candle, _) => Box::new(CandleStack::new(members, architecture, Device::Cpu)?),
            (Self::Cuda, _) => Box::new(CandleStack::new(members, architecture, cuda::open()?.0)?),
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
