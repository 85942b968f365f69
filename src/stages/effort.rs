//! How much work goes into valuing policies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithms::{dynamics, evidence};
use crate::domain::Logs;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Quick,
    #[default]
    Standard,
    Thorough,
}

/// The size of some logs.
#[derive(Clone, Copy)]
pub struct Size {
    pub rows: usize,
    /// Of [s, a].
    pub width: usize,
}

impl Size {
    pub fn of(logs: &Logs) -> Self {
        Self {
            rows: logs.rows(),
            width: logs.pairs.cols(),
        }
    }

    /// Whether wider networks have anything more to learn.
    fn is_large(self) -> bool {
        self.rows >= 30_000 && self.width > 10
    }
}

impl Effort {
    pub fn dynamics(self, size: Size) -> dynamics::Budget {
        let (members, width, steps) = match self {
            Self::Quick => (4, 128, 8000),
            Self::Standard if size.is_large() => (4, 256, 30_000),
            Self::Standard => (6, 128, 20_000),
            Self::Thorough => (12, 256, 60_000),
        };
        dynamics::Budget {
            members,
            hidden: vec![width; 3],
            steps,
        }
    }

    pub fn evidence(self, size: Size) -> evidence::Budget {
        let (model_steps, fqe_width, fqe_steps) = match self {
            Self::Quick => (16_000, 64, 5000),
            Self::Standard if size.is_large() => (30_000, 128, 12_000),
            Self::Standard => (30_000, 64, 15_000),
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
