//! A weak car in a valley, which must gather speed to reach the hilltop on its right.

use super::task::{ClassicTask, Control};
use crate::domain::place_of_largest;
use crate::sim::simulator::Outcome;

const LEFT_WALL: f64 = -1.2;
const RIGHT_WALL: f64 = 0.6;
const TOP_SPEED: f64 = 0.07;
const GRAVITY: f64 = 0.0025;

pub const DISCRETE: ClassicTask = ClassicTask {
    name: "MountainCar-v0",
    time_limit: 200,
    has_terminals: true,
    joints: 1,
    obs_names: &["position", "velocity"],
    control: Control::Discrete(3),
    start: |stream| vec![stream.between(-0.6, -0.4), 0.0],
    step: discrete_step,
    observe: <[f64]>::to_vec,
    state_of: <[f64]>::to_vec,
};

pub const CONTINUOUS: ClassicTask = ClassicTask {
    name: "MountainCarContinuous-v0",
    time_limit: 999,
    control: Control::Continuous(1.0),
    step: continuous_step,
    ..DISCRETE
};

fn discrete_step(state: &mut [f64], action: &[f32]) -> Outcome {
    let direction = place_of_largest(action) as f64 - 1.0;
    Outcome {
        reward: -1.0,
        terminal: drive(state, 0.001 * direction, 0.5),
    }
}

fn continuous_step(state: &mut [f64], action: &[f32]) -> Outcome {
    let throttle = f64::from(action[0]);
    let terminal = drive(state, 0.0015 * throttle.clamp(-1.0, 1.0), 0.45);
    let prize = if terminal { 100.0 } else { 0.0 };
    Outcome {
        reward: prize - 0.1 * throttle * throttle,
        terminal,
    }
}

/// Returns whether the car has reached the goal.
fn drive(state: &mut [f64], force: f64, goal: f64) -> bool {
    let [position, velocity] = state else {
        unreachable!("it has one joint")
    };
    *velocity += force - GRAVITY * libm::cos(3.0 * *position);
    *velocity = velocity.clamp(-TOP_SPEED, TOP_SPEED);
    *position = (*position + *velocity).clamp(LEFT_WALL, RIGHT_WALL);
    if *position == LEFT_WALL {
        *velocity = velocity.max(0.0);
    }
    *position >= goal && *velocity >= 0.0
}
