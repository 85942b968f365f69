//! A policy in two parts: a body that turns observations into numbers, and a head that says what they mean.

use anyhow::{Result, ensure};

use super::distribution::{Distribution, Gaussian};
use super::labels::place_of_largest;
use super::policy::{Actions, Buffers, Policy};
use super::space::{ActionSpace, Bounds, Squash};
use crate::nn::{Isa, Matrix, fused};
use crate::random::Stream;

/// How far from 1 a row of probabilities may sum, by rounding.
pub const SUM_TOLERANCE: f32 = 2e-3;

pub trait Body: Send + Sync {
    /// A row of outputs for each row of `obs`.
    fn outputs<'a>(&self, obs: &Matrix, buffers: &'a mut Buffers) -> Result<&'a mut Matrix>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Head {
    /// A continuous action, once it is squashed.
    Actions(Squash),
    /// A continuous action, with [−1, 1] standing for its bounds.
    Scaled,
    /// The means, and after them the log deviations.
    Gaussian(Squash, Spread),
    /// A number for each discrete action. The largest is taken.
    Values,
    Logits,
    Probabilities,
    /// The number of a discrete action.
    Index,
}

/// How a Gaussian policy's outputs become deviations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// The lowest and the highest log deviation.
    pub limits: Option<(Squash, Bounds)>,
    /// The noise is added to the squashed mean, and the sum is clipped.
    pub is_after_squash: bool,
}

impl Spread {
    pub const UNLIMITED: Self = Self {
        limits: None,
        is_after_squash: false,
    };

    pub const fn between(low: f32, high: f32, squash: Squash) -> Self {
        Self {
            limits: Some((squash, Bounds { low, high })),
            is_after_squash: false,
        }
    }

    fn deviation(self, output: f32) -> f32 {
        let log_deviation = match self.limits {
            None => output,
            Some((Squash::Clip, limits)) => limits.clip(output),
            Some((Squash::Tanh, limits)) => limits.stretch(libm::tanhf(output)),
        };
        libm::expf(log_deviation).max(f32::MIN_POSITIVE)
    }
}

impl Head {
    pub fn is_discrete(self) -> bool {
        !matches!(self, Self::Actions(_) | Self::Scaled | Self::Gaussian(..))
    }

    pub fn samples(self) -> bool {
        self != self.at_mode()
    }

    /// A Gaussian's body must then leave out its log deviations.
    pub fn at_mode(self) -> Self {
        match self {
            Self::Gaussian(squash, _) => Self::Actions(squash),
            Self::Logits | Self::Probabilities => Self::Values,
            certain => certain,
        }
    }
}

pub struct HeadedPolicy<B> {
    body: B,
    head: Head,
    space: ActionSpace,
    /// What its outputs are squashed into.
    range: Vec<Bounds>,
    isa: Isa,
}

impl<B: Body> HeadedPolicy<B> {
    pub fn of(body: B, head: Head, space: ActionSpace) -> Self {
        Self {
            body,
            head,
            range: space.bounds.clone(),
            space,
            isa: Isa::best(),
        }
    }

    /// For a policy whose actions span another range than the bounds of its task.
    pub fn within(self, range: Option<Vec<Bounds>>) -> Self {
        Self {
            range: range.unwrap_or(self.range),
            ..self
        }
    }

    fn outputs<'a>(&self, obs: &Matrix, buffers: &'a mut Buffers) -> Result<&'a mut Matrix> {
        let expected = match self.head {
            Head::Index => 1,
            Head::Gaussian(..) => 2 * self.space.width(),
            _ => self.space.width(),
        };
        let outputs = self.body.outputs(obs, buffers)?;
        if obs.rows() == 0 {
            outputs.clear(expected);
        }
        ensure!(
            outputs.cols() == expected,
            "the policy gave {} numbers for an observation, and not {expected}",
            outputs.cols()
        );
        Ok(outputs)
    }

    fn squash(&self, outputs: &mut Matrix, actions: &mut Matrix) {
        if self.head == Head::Actions(Squash::Tanh) {
            fused::tanh(self.isa, outputs);
        }
        actions.reshape(outputs.rows(), outputs.cols());
        for row in 0..outputs.rows() {
            let components = outputs.row(row).iter().zip(&self.range);
            for (action, (&output, range)) in actions.row_mut(row).iter_mut().zip(components) {
                *action = match self.head {
                    Head::Actions(Squash::Tanh) => range.stretch(output),
                    Head::Scaled => range.stretch(output.clamp(-1.0, 1.0)),
                    _ => range.clip(output),
                };
            }
        }
    }

    fn gaussian(&self, outputs: &Matrix, squash: Squash, spread: Spread) -> Gaussian {
        let width = self.space.width();
        let is_mean_squashed = spread.is_after_squash && squash == Squash::Tanh;
        let mut means = Matrix::zeros(outputs.rows(), width);
        let mut deviations = means.clone();
        for row in 0..outputs.rows() {
            for (component, range) in self.range.iter().enumerate() {
                let mut mean = outputs.row(row)[component];
                let mut deviation = spread.deviation(outputs.row(row)[width + component]);
                if is_mean_squashed {
                    mean = range.stretch(libm::tanhf(mean));
                    deviation *= range.half_width();
                }
                means.row_mut(row)[component] = mean;
                deviations.row_mut(row)[component] = deviation;
            }
        }
        Gaussian {
            means,
            deviations,
            squash: if is_mean_squashed {
                Squash::Clip
            } else {
                squash
            },
            bounds: self.range.clone(),
        }
    }

    fn chances(&self, outputs: &Matrix) -> Result<Matrix> {
        let count = self.space.width();
        let mut all = Matrix::zeros(outputs.rows(), count);
        for row in 0..outputs.rows() {
            let outputs = outputs.row(row);
            let chances = all.row_mut(row);
            match self.head {
                Head::Logits => softmax(outputs, chances),
                Head::Probabilities => normalize(outputs, chances)?,
                Head::Index => {
                    let index = outputs[0];
                    ensure!(
                        index.fract() == 0.0 && (0.0..count as f32).contains(&index),
                        "the policy chose the action {index}, but has only 0 to {}",
                        count - 1
                    );
                    chances[index as usize] = 1.0;
                }
                _ => chances[place_of_largest(outputs)] = 1.0,
            }
        }
        Ok(all)
    }
}

fn softmax(logits: &[f32], chances: &mut [f32]) {
    let largest = logits[place_of_largest(logits)];
    for (chance, logit) in chances.iter_mut().zip(logits) {
        *chance = libm::expf(logit - largest);
    }
    let sum: f32 = chances.iter().sum();
    for chance in chances {
        *chance /= sum;
    }
}

/// NaN passes, since a learned model that has run away hands the policy such observations.
fn normalize(probabilities: &[f32], chances: &mut [f32]) -> Result<()> {
    let sum: f32 = probabilities.iter().sum();
    let is_wrong = (sum - 1.0).abs() > SUM_TOLERANCE || probabilities.iter().any(|&it| it < 0.0);
    ensure!(
        !is_wrong,
        "the policy gave {probabilities:?}, which are not probabilities that sum to 1"
    );
    for (chance, probability) in chances.iter_mut().zip(probabilities) {
        *chance = probability / sum;
    }
    Ok(())
}

impl<B: Body> Policy for HeadedPolicy<B> {
    fn action_space(&self) -> &ActionSpace {
        &self.space
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        if let Head::Actions(_) | Head::Scaled = self.head {
            let outputs = self.outputs(obs, &mut actions.buffers)?;
            self.squash(outputs, &mut actions.values);
            actions.log_densities.clear();
        } else {
            actions.draw_from(&self.distribution(obs)?, stream);
        }
        Ok(())
    }

    fn distribution(&self, obs: &Matrix) -> Result<Distribution> {
        let mut buffers = Buffers::default();
        let outputs = self.outputs(obs, &mut buffers)?;
        Ok(match self.head {
            Head::Actions(_) | Head::Scaled => {
                let mut actions = Matrix::default();
                self.squash(outputs, &mut actions);
                Distribution::Certain(actions)
            }
            Head::Gaussian(squash, spread) => {
                Distribution::Gaussian(self.gaussian(outputs, squash, spread))
            }
            _ => Distribution::Categorical(self.chances(outputs)?),
        })
    }
}
