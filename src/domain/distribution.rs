//! What a policy may do at each of some observations.

use std::f64::consts::{SQRT_2, TAU};

use super::labels::place_of_largest;
use super::space::{ActionSpace, Bounds, Squash};
use crate::nn::Matrix;
use crate::random::Stream;

/// An action that `tanh` has rounded onto its bound is taken to lie this far inside.
const INSIDE: f64 = 1e-6;

/// One row for each observation.
#[derive(Clone)]
pub enum Distribution {
    /// One continuous action.
    Certain(Matrix),
    /// The chance of each discrete action, also for a policy that always takes one. What a row lacks
    /// of 1 is the chance of doing something that has no column: see [`Policy::explain_gap`](super::Policy::explain_gap).
    Categorical(Matrix),
    Gaussian(Gaussian),
}

/// An action is `squash` of a normal variable, with independent components.
#[derive(Clone)]
pub struct Gaussian {
    pub means: Matrix,
    pub deviations: Matrix,
    pub squash: Squash,
    pub bounds: Vec<Bounds>,
}

impl Gaussian {
    /// The component of an action that lies `z` deviations from the mean.
    fn action(&self, row: usize, component: usize, z: f32) -> f32 {
        let value = self.means.row(row)[component] + z * self.deviations.row(row)[component];
        match self.squash {
            Squash::Tanh => self.bounds[component].stretch(libm::tanhf(value)),
            Squash::Clip => self.bounds[component].clip(value),
        }
    }

    /// Clipping piles mass on the bounds, so a component on one counts with that mass. One beyond
    /// them was logged before it was clipped, and counts with its density.
    fn log_density(&self, row: usize, action: &[f32]) -> f64 {
        let mut sum = 0.0;
        for (component, (&value, bounds)) in action.iter().zip(&self.bounds).enumerate() {
            let mean = f64::from(self.means.row(row)[component]);
            let deviation = f64::from(self.deviations.row(row)[component]);
            let z = |value: f64| (value - mean) / deviation;
            let normal = |value| -z(value) * z(value) / 2.0 - libm::log(deviation * TAU.sqrt());
            let log_tail = |z: f64| libm::log(libm::erfc(z / SQRT_2) / 2.0);
            sum += match self.squash {
                Squash::Clip if value == bounds.high => log_tail(z(value.into())),
                Squash::Clip if value == bounds.low => log_tail(-z(value.into())),
                Squash::Clip => normal(value.into()),
                Squash::Tanh => {
                    let half_width = f64::from(bounds.half_width());
                    let squashed = f64::from(value - bounds.stretch(0.0)) / half_width;
                    let squashed = squashed.clamp(INSIDE - 1.0, 1.0 - INSIDE);
                    let slope = half_width * (1.0 - squashed * squashed);
                    normal(libm::atanh(squashed)) - libm::log(slope)
                }
            };
        }
        sum
    }
}

impl Distribution {
    /// The actions, the chances or the means.
    pub fn parameters(&self) -> &Matrix {
        match self {
            Self::Certain(matrix) | Self::Categorical(matrix) => matrix,
            Self::Gaussian(gaussian) => &gaussian.means,
        }
    }

    pub fn rows(&self) -> usize {
        self.parameters().rows()
    }

    /// Of an action.
    pub fn width(&self) -> usize {
        self.parameters().cols()
    }

    /// Whether each row has one action, which `parameters` then holds.
    pub fn is_deterministic(&self) -> bool {
        match self {
            Self::Certain(_) => true,
            Self::Categorical(chances) => (0..chances.rows())
                .all(|row| chances.row(row).iter().all(|&it| it == 0.0 || it == 1.0)),
            Self::Gaussian(_) => false,
        }
    }

    /// Adds the rows of another distribution of the same policy.
    pub fn append(&mut self, other: &Self) {
        let append = |matrix: &mut Matrix, more: &Matrix| {
            for row in 0..more.rows() {
                matrix.push_row().copy_from_slice(more.row(row));
            }
        };
        match (self, other) {
            (Self::Gaussian(own), Self::Gaussian(other)) => {
                append(&mut own.means, &other.means);
                append(&mut own.deviations, &other.deviations);
            }
            (Self::Certain(own) | Self::Categorical(own), _) => append(own, other.parameters()),
            (Self::Gaussian(_), _) => unreachable!("a policy has one sort of distribution"),
        }
    }

    /// A discrete action that has no column comes out as all zeros. Every discrete policy takes one
    /// number from `stream`, so that policies which are compared meet the same luck.
    pub fn draw(&self, row: usize, stream: &mut Stream, action: &mut [f32]) {
        match self {
            Self::Certain(actions) => action.copy_from_slice(actions.row(row)),
            Self::Categorical(chances) => {
                action.fill(0.0);
                if let Some(chosen) = stream.pick(chances.row(row)) {
                    action[chosen] = 1.0;
                }
            }
            Self::Gaussian(gaussian) => {
                for (component, value) in action.iter_mut().enumerate() {
                    *value = gaussian.action(row, component, stream.normal() as f32);
                }
            }
        }
    }

    /// The log chance of a discrete action, or the log density of a continuous one. A certain
    /// continuous action has none.
    pub fn log_density(&self, row: usize, action: &[f32]) -> Option<f64> {
        match self {
            Self::Certain(_) => None,
            Self::Categorical(chances) => {
                Some(libm::log(chances.row(row)[place_of_largest(action)].into()))
            }
            Self::Gaussian(gaussian) => Some(gaussian.log_density(row, action)),
        }
    }

    /// Hands `visit` some actions with their weights, whose weighted sum stands for an expectation. It
    /// is exact, but for a Gaussian, which gives so many `pairs` of opposite draws.
    pub fn visit_actions(
        &self,
        row: usize,
        pairs: usize,
        stream: &mut Stream,
        mut visit: impl FnMut(&[f32], f64),
    ) {
        match self {
            Self::Certain(actions) => visit(actions.row(row), 1.0),
            Self::Categorical(chances) => {
                let mut action = vec![0.0; chances.cols()];
                for (place, &chance) in chances.row(row).iter().enumerate() {
                    if chance > 0.0 {
                        action[place] = 1.0;
                        visit(&action, chance.into());
                        action[place] = 0.0;
                    }
                }
            }
            Self::Gaussian(gaussian) => {
                let mut action = vec![0.0; self.width()];
                let mut opposite = action.clone();
                for _ in 0..pairs {
                    for component in 0..action.len() {
                        let z = stream.normal() as f32;
                        action[component] = gaussian.action(row, component, z);
                        opposite[component] = gaussian.action(row, component, -z);
                    }
                    visit(&action, 0.5 / pairs as f64);
                    visit(&opposite, 0.5 / pairs as f64);
                }
            }
        }
    }

    /// How far an action is from the row's, by [`ActionSpace::distance`]. For a Gaussian it is
    /// measured from the action at the mean.
    pub fn distance(&self, row: usize, action: &[f32], space: &ActionSpace) -> f64 {
        let Self::Gaussian(gaussian) = self else {
            return space.distance(action, self.parameters().row(row));
        };
        let centre = (0..action.len()).map(|component| gaussian.action(row, component, 0.0));
        space.distance(action, &centre.collect::<Vec<_>>())
    }
}
