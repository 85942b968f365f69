//! Each task's start states, observation, reward and termination, as Gymnasium 1.4.0 defines them.

use super::physics::Data;
use super::robots::{Robot, RobotTask, Version};
use crate::random::Stream;

/// The bodies of Reacher and Pusher that rewards and observations look at.
const FINGERTIP: usize = 3;
const TARGET: usize = 4;
const TIPS_ARM: usize = 10;
const OBJECT: usize = 11;
const GOAL: usize = 12;

fn offset(data: &Data, from: usize, to: usize) -> [f64; 3] {
    std::array::from_fn(|axis| data.xpos()[to][axis] - data.xpos()[from][axis])
}

fn distance(data: &Data, from: usize, to: usize) -> f64 {
    sum_of_squares(offset(data, from, to).into_iter()).sqrt()
}

/// What the arm is to reach or push lies still, at a random place whose distance from the origin `fits`.
fn place_target(
    data: &mut Data,
    stream: &mut Stream,
    first_joint: usize,
    [least_x, most_x]: [f64; 2],
    fits: fn(f64) -> bool,
) {
    let place = loop {
        let x = stream.between(least_x, most_x);
        let y = stream.between(-0.2, 0.2);
        if fits((x * x + y * y).sqrt()) {
            break [x, y];
        }
    };
    data.qpos_mut()[first_joint..first_joint + 2].copy_from_slice(&place);
    data.qvel_mut()[first_joint..].fill(0.0);
}

impl RobotTask {
    /// Moves the model's default pose to a random start state.
    pub(super) fn perturb(self, data: &mut Data, stream: &mut Stream) {
        let (position_scale, velocity_scale) = match self.robot {
            Robot::HalfCheetah | Robot::Ant | Robot::Swimmer | Robot::InvertedDoublePendulum => {
                (0.1, 0.1)
            }
            Robot::Hopper | Robot::Walker2d => (5e-3, 5e-3),
            Robot::Humanoid | Robot::HumanoidStandup | Robot::InvertedPendulum => (1e-2, 1e-2),
            Robot::Reacher => (0.1, 5e-3),
            Robot::Pusher => (0.0, 5e-3),
        };
        let is_normal = matches!(
            self.robot,
            Robot::HalfCheetah | Robot::Ant | Robot::InvertedDoublePendulum
        );
        for position in data.qpos_mut() {
            *position += stream.between(-position_scale, position_scale);
        }
        for velocity in data.qvel_mut() {
            *velocity = if is_normal {
                velocity_scale * stream.normal()
            } else {
                stream.between(-velocity_scale, velocity_scale)
            };
        }
        match self.robot {
            Robot::Reacher => place_target(data, stream, 2, [-0.2, 0.2], |radius| radius < 0.2),
            Robot::Pusher => place_target(data, stream, 7, [-0.3, 0.0], |radius| radius > 0.17),
            _ => {}
        }
    }

    pub(super) fn uses_contact_forces(self) -> bool {
        matches!(
            (self.robot, self.version),
            (Robot::Humanoid | Robot::HumanoidStandup, _) | (Robot::Ant, Version::V5)
        )
    }

    /// The position whose change is rewarded, or for Reacher the distance to its target.
    pub(super) fn carried(self, data: &Data) -> f64 {
        match self.robot {
            Robot::Ant => data.xpos()[1][0],
            Robot::Humanoid => {
                let masses = data.model().body_mass();
                let moment: f64 = masses
                    .iter()
                    .zip(data.xipos())
                    .map(|(mass, position)| mass * position[0])
                    .sum();
                moment / masses.iter().sum::<f64>()
            }
            Robot::Reacher => distance(data, FINGERTIP, TARGET),
            _ => data.qpos()[0],
        }
    }

    /// After a step, the positions of bodies lag behind `qpos`.
    pub(super) fn carries_a_lagging_value(self) -> bool {
        matches!(
            (self.robot, self.version),
            (Robot::Ant | Robot::Humanoid, _) | (Robot::Reacher, Version::V4)
        )
    }

    /// Its solver stops before it converges, so a step depends on the warm start.
    pub(super) fn solver_stops_early(self) -> bool {
        matches!(self.robot, Robot::Humanoid | Robot::HumanoidStandup)
    }

    pub(super) fn observe(self, data: &Data, observation: &mut Vec<f64>) {
        let qpos = data.qpos();
        let qvel = data.qvel();
        observation.clear();
        match self.robot {
            Robot::HalfCheetah => observation.extend(qpos[1..].iter().chain(qvel)),
            Robot::Hopper | Robot::Walker2d => {
                observation.extend(&qpos[1..]);
                observation.extend(qvel.iter().map(|velocity| velocity.clamp(-10.0, 10.0)));
            }
            Robot::Ant => {
                observation.extend(qpos[2..].iter().chain(qvel));
                if self.version == Version::V5 {
                    observation.extend(
                        data.cfrc_ext()[1..]
                            .as_flattened()
                            .iter()
                            .map(|force| force.clamp(-1.0, 1.0)),
                    );
                }
            }
            Robot::Swimmer => observation.extend(qpos[2..].iter().chain(qvel)),
            Robot::InvertedPendulum => observation.extend(qpos.iter().chain(qvel)),
            Robot::InvertedDoublePendulum => {
                let observed_forces = if self.version == Version::V5 { 1 } else { 3 };
                let forces = &data.qfrc_constraint()[..observed_forces];
                observation.extend([
                    qpos[0],
                    libm::sin(qpos[1]),
                    libm::sin(qpos[2]),
                    libm::cos(qpos[1]),
                    libm::cos(qpos[2]),
                ]);
                observation.extend(
                    qvel.iter()
                        .chain(forces)
                        .map(|value| value.clamp(-10.0, 10.0)),
                );
            }
            Robot::Reacher => {
                observation.extend([
                    libm::cos(qpos[0]),
                    libm::cos(qpos[1]),
                    libm::sin(qpos[0]),
                    libm::sin(qpos[1]),
                ]);
                observation.extend(qpos[2..].iter().chain(&qvel[..2]));
                let axes = if self.version == Version::V5 { 2 } else { 3 };
                observation.extend(&offset(data, TARGET, FINGERTIP)[..axes]);
            }
            Robot::Pusher => {
                observation.extend(qpos[..7].iter().chain(&qvel[..7]));
                observation.extend(
                    [TIPS_ARM, OBJECT, GOAL]
                        .iter()
                        .flat_map(|&body| data.xpos()[body]),
                );
            }
            Robot::Humanoid | Robot::HumanoidStandup => {
                // v5 leaves out the world body and the free joint, whose entries are always zero.
                let first_body = if self.version == Version::V5 { 1 } else { 0 };
                let first_joint = if self.version == Version::V5 { 6 } else { 0 };
                observation.extend(qpos[2..].iter().chain(qvel));
                observation.extend(data.cinert()[first_body..].as_flattened());
                observation.extend(data.cvel()[first_body..].as_flattened());
                observation.extend(&data.qfrc_actuator()[first_joint..]);
                observation.extend(data.cfrc_ext()[first_body..].as_flattened());
            }
        }
    }

    /// Whether `is_healthy` can ever be false.
    pub fn has_terminals(self) -> bool {
        !matches!(
            self.robot,
            Robot::HalfCheetah
                | Robot::Swimmer
                | Robot::HumanoidStandup
                | Robot::Reacher
                | Robot::Pusher
        )
    }

    pub(super) fn is_healthy(self, data: &Data) -> bool {
        let qpos = data.qpos();
        let qvel = data.qvel();
        match self.robot {
            Robot::HalfCheetah
            | Robot::Swimmer
            | Robot::HumanoidStandup
            | Robot::Reacher
            | Robot::Pusher => true,
            Robot::InvertedPendulum => qpos[1].abs() <= 0.2,
            Robot::InvertedDoublePendulum => data.site_xpos()[0][2] > 1.0,
            Robot::Hopper => {
                qpos[1] > 0.7
                    && qpos[2].abs() < 0.2
                    && qpos[2..]
                        .iter()
                        .chain(qvel)
                        .all(|value| value.abs() < 100.0)
            }
            Robot::Walker2d => qpos[1] > 0.8 && qpos[1] < 2.0 && qpos[2].abs() < 1.0,
            Robot::Ant => (0.2..=1.0).contains(&qpos[2]),
            Robot::Humanoid => qpos[2] > 1.0 && qpos[2] < 2.0,
        }
    }

    /// `before` is what was carried into the step, and `velocity` how fast that changed.
    pub(super) fn reward(
        self,
        data: &Data,
        action: &[f32],
        before: f64,
        velocity: f64,
        is_healthy: bool,
    ) -> f64 {
        let alive = if is_healthy || self.version == Version::V4 {
            1.0
        } else {
            0.0
        };
        let forces = data.cfrc_ext().as_flattened().iter();
        match (self.robot, self.version) {
            (Robot::HalfCheetah, _) => velocity - control_cost(0.1, action),
            (Robot::Hopper | Robot::Walker2d, _) => velocity + alive - control_cost(1e-3, action),
            (Robot::Ant, Version::V4) => velocity + alive - control_cost(0.5, action),
            (Robot::Ant, Version::V5) => {
                let contact_cost =
                    5e-4 * sum_of_squares(forces.map(|force| force.clamp(-1.0, 1.0)));
                velocity + alive - (control_cost(0.5, action) + contact_cost)
            }
            (Robot::Swimmer, _) => velocity - control_cost(1e-4, action),
            (Robot::InvertedPendulum, _) => alive,
            (Robot::InvertedDoublePendulum, _) => {
                let [x, _, height] = data.site_xpos()[0];
                let qvel = data.qvel();
                let away = 0.01 * x * x + (height - 2.0) * (height - 2.0);
                10.0 * alive - away - (1e-3 * qvel[1] * qvel[1] + 5e-3 * qvel[2] * qvel[2])
            }
            (Robot::HumanoidStandup, _) => {
                let control = sum_of_squares(data.ctrl().iter().copied());
                let impact = sum_of_squares(forces.copied());
                data.qpos()[2] / data.model().opt().timestep
                    - 0.1 * control
                    - (5e-7 * impact).min(10.0)
                    + 1.0
            }
            (Robot::Reacher, Version::V4) => -before - control_cost(1.0, action),
            (Robot::Reacher, Version::V5) => {
                -distance(data, FINGERTIP, TARGET) - control_cost(1.0, action)
            }
            (Robot::Pusher, _) => {
                -distance(data, OBJECT, GOAL)
                    - control_cost(0.1, action)
                    - 0.5 * distance(data, OBJECT, TIPS_ARM)
            }
            (Robot::Humanoid, version) => {
                let contact_cost = match version {
                    Version::V4 => 0.0,
                    Version::V5 => (5e-7 * sum_of_squares(forces.copied())).min(10.0),
                };
                1.25 * velocity + 5.0 * alive
                    - (0.1 * sum_of_squares(data.ctrl().iter().copied()) + contact_cost)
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
