//! Which sum of rewards a value is.

use std::fmt;
use std::str::FromStr;

/// How many steps count towards a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Horizon {
    Steps(usize),
    /// Only a terminal ends the sum. A time limit does not.
    #[default]
    Infinite,
}

impl Horizon {
    pub fn steps(self) -> Option<usize> {
        match self {
            Self::Steps(steps) => Some(steps),
            Self::Infinite => None,
        }
    }
}

impl fmt::Display for Horizon {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Steps(steps) => steps.fmt(formatter),
            Self::Infinite => formatter.write_str("infinite"),
        }
    }
}

impl FromStr for Horizon {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "infinite" => Ok(Self::Infinite),
            _ => text.parse().map(Self::Steps),
        }
    }
}

/// The quantity Σ γᵗ rₜ over the horizon. Two values can be compared only if they agree in this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Discounting {
    /// Below 1, if the horizon is infinite.
    pub gamma: f64,
    pub horizon: Horizon,
}

impl Discounting {
    pub fn infinite(gamma: f64) -> Self {
        Self {
            gamma,
            horizon: Horizon::Infinite,
        }
    }

    /// γᵗ
    pub fn discount(self, time: usize) -> f64 {
        libm::pow(self.gamma, time as f64)
    }

    /// The value of earning this reward at every step.
    pub fn value_of_constant(self, reward: f64) -> f64 {
        match self.horizon {
            Horizon::Steps(steps) => reward * self.weight_of_first(steps),
            Horizon::Infinite => reward / (1.0 - self.gamma),
        }
    }

    /// The share of all the discounts that falls on the first so many steps.
    pub fn share_of_first(self, steps: usize) -> f64 {
        (self.weight_of_first(steps) / self.value_of_constant(1.0)).min(1.0)
    }

    fn weight_of_first(self, steps: usize) -> f64 {
        if self.gamma == 1.0 {
            return steps as f64;
        }
        (1.0 - self.discount(steps)) / (1.0 - self.gamma)
    }

    /// The steps that a rollout needs for a true value. Without a horizon, it leaves out no more
    /// than the paper's 1,000 steps do at a discount of 0.99.
    pub fn rollout_steps(self) -> usize {
        let stretch = libm::log(0.99) / libm::log(self.gamma);
        let enough = (1000.0 * stretch.max(1.0)).ceil() as usize;
        self.horizon.steps().unwrap_or(enough)
    }

    /// The fewest steps that leave out no more than this share of the discounts.
    pub fn steps_for_all_but(self, share: f64) -> usize {
        let most = self.rollout_steps();
        (1..most)
            .find(|&steps| 1.0 - self.share_of_first(steps) <= share)
            .unwrap_or(most)
    }

    /// Whether the discounted return of an episode of this length is this quantity, to a thousandth.
    pub fn is_summed_by(self, length: usize, is_terminal: bool) -> bool {
        let excess = self.weight_of_first(length) / self.value_of_constant(1.0) - 1.0;
        excess <= 1e-3 && (is_terminal || excess >= -1e-3)
    }

    /// Σ γᵗ rₜ over all of these rewards.
    pub fn sum(self, rewards: &[f64]) -> f64 {
        let mut later = 0.0;
        for reward in rewards.iter().rev() {
            later = reward + self.gamma * later;
        }
        later
    }
}
