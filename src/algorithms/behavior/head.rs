//! How a network's outputs give the probability of an action.

use std::f64::consts::SQRT_2;

use super::probabilities::Calibration;
use crate::algorithms::scaling::Scaling;
use crate::domain::{ActionSpace, Bounds, Logs, place_of_largest};
use crate::evaluation::kernel::Kernel;

const GAUSSIANS: usize = 3;
/// In deviations of the logged actions. The lower end keeps deterministic behaviour finite.
const LOG_DEVIATIONS: [f64; 2] = [-6.0, 2.0];
/// Beyond so many deviations, a tail would underflow.
const FAR: f64 = 25.0;
/// ln 2π
const LOG_TAU: f64 = 1.837_877_066_409_345_3;

pub enum Head {
    /// The outputs are the logits of so many actions.
    Softmax(usize),
    /// They are the logits of some Gaussians, and then the mean and log deviation of each in each component.
    Mixture(Vec<Component>),
}

/// One component of a continuous action.
pub struct Component {
    mean: f64,
    deviation: f64,
    log_deviation: f64,
    /// Where actions pile up, if they do. One that lies there counts with the mass beyond it.
    clipped_at: [Option<f32>; 2],
}

/// A value, as one Gaussian sees it.
struct Standardised {
    /// How many deviations it lies above the mean.
    z: f64,
    log_deviation: f64,
    inverse_deviation: f64,
}

fn tail(z: f64) -> f64 {
    libm::erfc(z / SQRT_2) / 2.0
}

/// Turns logits into chances, and returns the log of what they were divided by.
pub(super) fn softmax(values: &mut [f64]) -> f64 {
    let largest = values.iter().copied().fold(f64::MIN, f64::max);
    for value in values.iter_mut() {
        *value = libm::exp(*value - largest);
    }
    let sum: f64 = values.iter().sum();
    for value in values {
        *value /= sum;
    }
    largest + libm::log(sum)
}

pub(super) fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

impl Component {
    /// By the Gaussian that `outputs` give.
    fn standardise(&self, value: f64, outputs: &[f32]) -> Standardised {
        let log_deviation = f64::from(outputs[1]).clamp(LOG_DEVIATIONS[0], LOG_DEVIATIONS[1]);
        let inverse_deviation = libm::exp(-log_deviation);
        let offset = (value - self.mean) / self.deviation - f64::from(outputs[0]);
        Standardised {
            z: offset * inverse_deviation,
            log_deviation,
            inverse_deviation,
        }
    }

    /// The log likelihood of a value under one Gaussian. Its derivatives go to `slopes`.
    fn log_likelihood(&self, value: f32, outputs: &[f32], slopes: &mut [f64]) -> f64 {
        let Standardised {
            z,
            log_deviation,
            inverse_deviation,
        } = self.standardise(value.into(), outputs);
        let log_normal = -z * z / 2.0 - LOG_TAU / 2.0;
        let side = self.clipped_at.iter().position(|&it| it == Some(value));
        let likelihood = match side {
            None => {
                slopes[0] = z;
                slopes[1] = z * z - 1.0;
                log_normal - log_deviation - self.log_deviation
            }
            Some(side) => {
                let sign = [-1.0, 1.0][side];
                let log_mass = match sign * z {
                    outward if outward > FAR => log_normal - libm::log(outward),
                    outward => libm::log(tail(outward)),
                };
                slopes[0] = sign * libm::exp(log_normal - log_mass);
                slopes[1] = slopes[0] * z;
                log_mass
            }
        };
        slopes[0] *= inverse_deviation;
        // An output that is past its limit may come back, but goes no further.
        if (f64::from(outputs[1]) - log_deviation) * slopes[1] > 0.0 {
            slopes[1] = 0.0;
        }
        likelihood
    }
}

impl Head {
    pub fn for_actions_of(logs: &Logs, is_discrete: bool) -> Self {
        let width = logs.action(0).len();
        if is_discrete {
            return Self::Softmax(width);
        }
        let mut ranges = Vec::new();
        for component in 0..width {
            let values = || (0..logs.rows()).map(|row| logs.action(row)[component]);
            ranges.push(Bounds {
                low: values().fold(f32::MAX, f32::min),
                high: values().fold(f32::MIN, f32::max),
            });
        }
        let kernel = Kernel::fitting(logs, &ActionSpace::new(&ranges));
        let scaling = Scaling::of(logs.rows(), width, |row, column| logs.action(row)[column]);
        let component = |index: usize| {
            let deviation = match scaling.factor[index] {
                0.0 => 1.0,
                factor => 1.0 / f64::from(factor),
            };
            Component {
                mean: scaling.mean[index].into(),
                deviation,
                log_deviation: libm::log(deviation),
                clipped_at: kernel.clipped_at(index),
            }
        };
        Self::Mixture((0..width).map(component).collect())
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Softmax(_) => "softmax",
            Self::Mixture(_) => "mixture",
        }
    }

    /// The outputs of an untrained network. Its Gaussians differ, or they would learn alike.
    pub fn initial_outputs(&self) -> Vec<f32> {
        let components = match self {
            Self::Softmax(actions) => return vec![0.0; *actions],
            Self::Mixture(components) => components,
        };
        let mut outputs = vec![0.0; GAUSSIANS];
        for mean_and_log_deviation in [[0.0, 0.0], [-0.5, -0.7], [0.5, -0.7]] {
            outputs.extend(mean_and_log_deviation.repeat(components.len()));
        }
        outputs
    }

    /// `slopes` gets its derivative by each output.
    pub fn log_likelihood(&self, outputs: &[f32], action: &[f32], slopes: &mut [f64]) -> f64 {
        let Self::Mixture(components) = self else {
            let mut chances = widened(outputs);
            let log_sum = softmax(&mut chances);
            for ((slope, chance), &taken) in slopes.iter_mut().zip(chances).zip(action) {
                *slope = f64::from(taken) - chance;
            }
            return f64::from(outputs[place_of_largest(action)]) - log_sum;
        };
        let mut priors = widened(&outputs[..GAUSSIANS]);
        let mut posteriors = priors.clone();
        let width = 2 * components.len();
        for (gaussian, joint) in posteriors.iter_mut().enumerate() {
            for (index, component) in components.iter().enumerate() {
                let at = GAUSSIANS + gaussian * width + 2 * index;
                *joint +=
                    component.log_likelihood(action[index], &outputs[at..], &mut slopes[at..]);
            }
        }
        let likelihood = softmax(&mut posteriors) - softmax(&mut priors);
        for (gaussian, posterior) in posteriors.into_iter().enumerate() {
            slopes[gaussian] = posterior - priors[gaussian];
            for slope in &mut slopes[GAUSSIANS + gaussian * width..][..width] {
                *slope *= posterior;
            }
        }
        likelihood
    }

    /// The events are that each discrete action is taken, or that a component is above its mean.
    pub fn calibrate(&self, outputs: &[f32], action: &[f32], calibration: &mut Calibration) {
        let Self::Mixture(components) = self else {
            let mut chances = widened(outputs);
            softmax(&mut chances);
            for (chance, &taken) in chances.into_iter().zip(action) {
                calibration.record(chance, taken == 1.0);
            }
            return;
        };
        let mut priors = widened(&outputs[..GAUSSIANS]);
        softmax(&mut priors);
        for (index, component) in components.iter().enumerate() {
            let mut chance = 0.0;
            for (gaussian, prior) in priors.iter().enumerate() {
                let at = GAUSSIANS + 2 * (gaussian * components.len() + index);
                chance += prior * tail(component.standardise(component.mean, &outputs[at..]).z);
            }
            calibration.record(chance, f64::from(action[index]) > component.mean);
        }
    }
}
