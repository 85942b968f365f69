//! How much work goes into valuing policies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithms::{dynamics, evidence};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Quick,
    #[default]
    Standard,
    Thorough,
}

impl Effort {
    pub fn dynamics(self) -> dynamics::Budget {
        let (members, width, steps) = match self {
            Self::Quick => (4, 128, 8000),
            Self::Standard => (8, 128, 24_000),
            Self::Thorough => (12, 256, 60_000),
        };
        dynamics::Budget {
            members,
            hidden: vec![width; 3],
            steps,
        }
    }

    pub fn evidence(self) -> evidence::Budget {
        let (model_steps, fqe_width, fqe_steps) = match self {
            Self::Quick => (16_000, 64, 5000),
            Self::Standard => (30_000, 64, 20_000),
            Self::Thorough => (100_000, 128, 50_000),
        };
        evidence::Budget {
            model_steps,
            fqe_hidden: vec![fqe_width; 2],
            fqe_steps,
        }
    }

    /// Of `algorithm: auto`.
    pub fn value_network_steps(self) -> usize {
        match self {
            Self::Quick => 10_000,
            Self::Standard => 30_000,
            Self::Thorough => 100_000,
        }
    }
}
