//! A rod with a weak motor, to be swung up and held. Its length and mass are 1, and its angle is 0 upright.

use std::f64::consts::{PI, TAU};

use super::task::{ClassicTask, Control};
use crate::sim::simulator::Outcome;

const GRAVITY: f64 = 10.0;
const SECONDS: f64 = 0.05;
const TOP_SPEED: f64 = 8.0;
const TOP_TORQUE: f32 = 2.0;

pub const V1: ClassicTask = ClassicTask {
    name: "Pendulum-v1",
    time_limit: 200,
    has_terminals: false,
    joints: 1,
    obs_names: &["cos", "sin", "angular_velocity"],
    control: Control::Continuous(TOP_TORQUE),
    start: |stream| vec![stream.between(-PI, PI), stream.between(-1.0, 1.0)],
    step,
    observe: |state| vec![libm::cos(state[0]), libm::sin(state[0]), state[1]],
    state_of: |obs| vec![libm::atan2(obs[1], obs[0]), obs[2]],
};

fn step(state: &mut [f64], action: &[f32]) -> Outcome {
    let [angle, speed] = state else {
        unreachable!("it has one joint")
    };
    let torque = f64::from(action[0].clamp(-TOP_TORQUE, TOP_TORQUE));
    let tilt = libm::remainder(*angle, TAU);
    let cost = tilt * tilt + 0.1 * *speed * *speed + 0.001 * torque * torque;
    *speed += SECONDS * (1.5 * GRAVITY * libm::sin(*angle) + 3.0 * torque);
    *speed = speed.clamp(-TOP_SPEED, TOP_SPEED);
    *angle += SECONDS * *speed;
    Outcome {
        reward: -cost,
        terminal: false,
    }
}
