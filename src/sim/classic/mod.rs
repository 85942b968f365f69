//! Gymnasium 1.4.0's classic control tasks, with their default options. They need no MuJoCo.

mod acrobot;
mod cart_pole;
mod mountain_car;
mod pendulum;
mod task;

pub use task::{ClassicSimulator, ClassicTask};

/// Raise this when a change in this folder changes any observation, reward or termination.
pub const RULES_VERSION: u32 = 1;

pub const ALL: [&ClassicTask; 6] = [
    &cart_pole::V0,
    &cart_pole::V1,
    &acrobot::V1,
    &mountain_car::DISCRETE,
    &mountain_car::CONTINUOUS,
    &pendulum::V1,
];
