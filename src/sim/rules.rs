//! Each task's start states, observation, reward and termination, as Gymnasium 1.4.0 defines them.

use std::sync::Arc;

use mujoco_rs::wrappers::mj_data::MjData;
use mujoco_rs::wrappers::mj_model::MjModel;

use super::task::{Robot, Task, Version};
use crate::random::Stream;

pub(super) type Data = MjData<Arc<MjModel>>;

impl Task {
    /// Moves the model's default pose to a random start state.
    pub(super) fn perturb(self, data: &mut Data, stream: &mut Stream) {
        let (scale, normal_velocities) = match self.robot {
            Robot::HalfCheetah | Robot::Ant => (0.1, true),
            Robot::Hopper | Robot::Walker2d => (5e-3, false),
            Robot::Humanoid => (1e-2, false),
        };
        for position in data.qpos_mut() {
            *position += stream.between(-scale, scale);
        }
        for velocity in data.qvel_mut() {
            *velocity = if normal_velocities { scale * stream.normal() } else { stream.between(-scale, scale) };
        }
    }

    pub(super) fn uses_contact_forces(self) -> bool {
        matches!((self.robot, self.version), (Robot::Humanoid, _) | (Robot::Ant, Version::V5))
    }

    /// The position whose change is rewarded. For Ant and Humanoid it lags behind `qpos`.
    pub(super) fn root_x(self, data: &Data) -> f64 {
        match self.robot {
            Robot::HalfCheetah | Robot::Hopper | Robot::Walker2d => data.qpos()[0],
            Robot::Ant => data.xpos()[1][0],
            Robot::Humanoid => {
                let masses = data.model().body_mass();
                let moment: f64 = masses.iter().zip(data.xipos()).map(|(mass, position)| mass * position[0]).sum();
                moment / masses.iter().sum::<f64>()
            }
        }
    }

    pub(super) fn observe(self, data: &Data, into: &mut Vec<f64>) {
        let (qpos, qvel) = (data.qpos(), data.qvel());
        into.clear();
        match self.robot {
            Robot::HalfCheetah => into.extend(qpos[1..].iter().chain(qvel)),
            Robot::Hopper | Robot::Walker2d => {
                into.extend(&qpos[1..]);
                into.extend(qvel.iter().map(|velocity| velocity.clamp(-10.0, 10.0)));
            }
            Robot::Ant => {
                into.extend(qpos[2..].iter().chain(qvel));
                if self.version == Version::V5 {
                    into.extend(data.cfrc_ext()[1..].as_flattened().iter().map(|force| force.clamp(-1.0, 1.0)));
                }
            }
            Robot::Humanoid => {
                // v5 leaves out the world body and the free joint, whose entries are always zero.
                let (body, joint) = if self.version == Version::V5 { (1, 6) } else { (0, 0) };
                into.extend(qpos[2..].iter().chain(qvel));
                into.extend(data.cinert()[body..].as_flattened());
                into.extend(data.cvel()[body..].as_flattened());
                into.extend(&data.qfrc_actuator()[joint..]);
                into.extend(data.cfrc_ext()[body..].as_flattened());
            }
        }
    }

    pub(super) fn is_healthy(self, data: &Data) -> bool {
        let (qpos, qvel) = (data.qpos(), data.qvel());
        match self.robot {
            Robot::HalfCheetah => true,
            Robot::Hopper => {
                qpos[1] > 0.7 && qpos[2].abs() < 0.2 && qpos[2..].iter().chain(qvel).all(|value| value.abs() < 100.0)
            }
            Robot::Walker2d => qpos[1] > 0.8 && qpos[1] < 2.0 && qpos[2].abs() < 1.0,
            Robot::Ant => (0.2..=1.0).contains(&qpos[2]),
            Robot::Humanoid => qpos[2] > 1.0 && qpos[2] < 2.0,
        }
    }

    pub(super) fn reward(self, data: &Data, action: &[f32], velocity: f64, healthy: bool) -> f64 {
        let alive = if healthy || self.version == Version::V4 { 1.0 } else { 0.0 };
        let forces = data.cfrc_ext().as_flattened().iter();
        match (self.robot, self.version) {
            (Robot::HalfCheetah, _) => velocity - control_cost(0.1, action),
            (Robot::Hopper | Robot::Walker2d, _) => velocity + alive - control_cost(1e-3, action),
            (Robot::Ant, Version::V4) => velocity + alive - control_cost(0.5, action),
            (Robot::Ant, Version::V5) => {
                let contact_cost = 5e-4 * sum_of_squares(forces.map(|force| force.clamp(-1.0, 1.0)));
                velocity + alive - (control_cost(0.5, action) + contact_cost)
            }
            (Robot::Humanoid, version) => {
                let contact_cost = match version {
                    Version::V4 => 0.0,
                    Version::V5 => (5e-7 * sum_of_squares(forces.copied())).min(10.0),
                };
                1.25 * velocity + 5.0 * alive - (0.1 * sum_of_squares(data.ctrl().iter().copied()) + contact_cost)
            }
        }
    }
}

fn sum_of_squares(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum()
}

/// Actions are f32, so Gymnasium computes this in f32. NumPy adds eight values as a tree, and fewer in turn.
fn control_cost(weight: f32, action: &[f32]) -> f64 {
    let pair = |first: usize| action[first] * action[first] + action[first + 1] * action[first + 1];
    let squares = match action.len() {
        8 => (pair(0) + pair(2)) + (pair(4) + pair(6)),
        _ => action.iter().map(|value| value * value).sum(),
    };
    f64::from(weight * squares)
}
