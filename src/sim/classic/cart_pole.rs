//! A pole on a cart, which is pushed left or right. Each step earns 1, until the pole tilts or the cart
//! leaves the track.

use super::task::{ClassicTask, Control};
use crate::domain::place_of_largest;
use crate::sim::simulator::Outcome;

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = POLE_MASS + 1.0;
/// From the hinge to the pole's middle.
const HALF_LENGTH: f64 = 0.5;
const PUSH: f64 = 10.0;
const SECONDS: f64 = 0.02;
const TRACK_END: f64 = 2.4;
const LARGEST_TILT: f64 = 12f64.to_radians();

pub const V1: ClassicTask = ClassicTask {
    name: "CartPole-v1",
    time_limit: 500,
    has_terminals: true,
    joints: 2,
    obs_names: &["position", "velocity", "angle", "angular_velocity"],
    control: Control::Discrete(2),
    start: |stream| (0..4).map(|_| stream.between(-0.05, 0.05)).collect(),
    step,
    observe: swap_middle,
    state_of: swap_middle,
};

pub const V0: ClassicTask = ClassicTask {
    name: "CartPole-v0",
    time_limit: 200,
    ..V1
};

/// An observation has each velocity beside its position.
fn swap_middle(values: &[f64]) -> Vec<f64> {
    vec![values[0], values[2], values[1], values[3]]
}

/// One step of Euler's method.
fn step(state: &mut [f64], action: &[f32]) -> Outcome {
    let [position, angle, velocity, angular_velocity] = state else {
        unreachable!("it has two joints")
    };
    let force = [-PUSH, PUSH][place_of_largest(action)];
    let (sin, cos) = libm::sincos(*angle);
    let moment = POLE_MASS * HALF_LENGTH;
    let pull = (force + moment * *angular_velocity * *angular_velocity * sin) / TOTAL_MASS;
    let effective_length = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cos * cos / TOTAL_MASS);
    let angular_acceleration = (GRAVITY * sin - cos * pull) / effective_length;
    let acceleration = pull - moment * angular_acceleration * cos / TOTAL_MASS;

    *position += SECONDS * *velocity;
    *velocity += SECONDS * acceleration;
    *angle += SECONDS * *angular_velocity;
    *angular_velocity += SECONDS * angular_acceleration;
    Outcome {
        reward: 1.0,
        terminal: position.abs() > TRACK_END || angle.abs() > LARGEST_TILT,
    }
}
