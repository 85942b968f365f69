//! Two hanging links, with a motor between them. Each step costs 1, until the tip is swung a link's length
//! above the pivot. Each link's length, mass and moment of inertia are 1, with its weight in the middle.

use std::f64::consts::{PI, TAU};

use libm::{atan2, cos, sin};

use super::task::{ClassicTask, Control};
use crate::domain::place_of_largest;
use crate::sim::simulator::Outcome;

const GRAVITY: f64 = 9.8;
const SECONDS: f64 = 0.2;
const TOP_SPEEDS: [f64; 2] = [4.0 * PI, 9.0 * PI];

pub const V1: ClassicTask = ClassicTask {
    name: "Acrobot-v1",
    time_limit: 500,
    has_terminals: true,
    joints: 2,
    obs_names: &[
        "cos_1",
        "sin_1",
        "cos_2",
        "sin_2",
        "angular_velocity_1",
        "angular_velocity_2",
    ],
    control: Control::Discrete(3),
    start: |stream| (0..4).map(|_| stream.between(-0.1, 0.1)).collect(),
    step,
    observe: |state| {
        let directions = [cos(state[0]), sin(state[0]), cos(state[1]), sin(state[1])];
        [&directions, &state[2..]].concat()
    },
    state_of: |obs| vec![atan2(obs[1], obs[0]), atan2(obs[3], obs[2]), obs[4], obs[5]],
};

/// The rate of change of a state.
fn slope([upper, lower, upper_speed, lower_speed]: [f64; 4], torque: f64) -> [f64; 4] {
    let upper_inertia = 3.5 + cos(lower);
    let shared_inertia = 1.25 + 0.5 * cos(lower);
    let lower_inertia = 1.25;
    let lower_weight = 0.5 * GRAVITY * sin(upper + lower);
    let upper_weight = 1.5 * GRAVITY * sin(upper) + lower_weight;
    let upper_load = upper_weight - sin(lower) * lower_speed * (0.5 * lower_speed + upper_speed);
    let lower_load = lower_weight + 0.5 * sin(lower) * upper_speed * upper_speed;

    let coupling = shared_inertia / upper_inertia;
    let lower_acceleration =
        (torque + coupling * upper_load - lower_load) / (lower_inertia - coupling * shared_inertia);
    let upper_acceleration = -(shared_inertia * lower_acceleration + upper_load) / upper_inertia;
    [
        upper_speed,
        lower_speed,
        upper_acceleration,
        lower_acceleration,
    ]
}

/// One step of the fourth-order Runge-Kutta method.
fn step(state: &mut [f64], action: &[f32]) -> Outcome {
    let torque = place_of_largest(action) as f64 - 1.0;
    let ahead = |rates: [f64; 4], seconds: f64| {
        std::array::from_fn(|index| state[index] + seconds * rates[index])
    };
    let k1 = slope(ahead([0.0; 4], 0.0), torque);
    let k2 = slope(ahead(k1, SECONDS / 2.0), torque);
    let k3 = slope(ahead(k2, SECONDS / 2.0), torque);
    let k4 = slope(ahead(k3, SECONDS), torque);
    for (index, value) in state.iter_mut().enumerate() {
        *value += SECONDS / 6.0 * (k1[index] + 2.0 * k2[index] + 2.0 * k3[index] + k4[index]);
    }
    for (joint, top_speed) in TOP_SPEEDS.into_iter().enumerate() {
        state[joint] = libm::remainder(state[joint], TAU);
        state[2 + joint] = state[2 + joint].clamp(-top_speed, top_speed);
    }

    let height = -cos(state[0]) - cos(state[0] + state[1]);
    let terminal = height > 1.0;
    Outcome {
        reward: if terminal { 0.0 } else { -1.0 },
        terminal,
    }
}
