//! A MuJoCo model with the rules that make a task of it.

use std::sync::Arc;

use mujoco_rs::wrappers::mj_model::MjModel;

use super::declared::Declared;
use super::robots::RobotTask;
use crate::domain::Bounds;

#[derive(Clone)]
pub(super) enum Rules {
    Gymnasium(RobotTask),
    Declared(Arc<Declared>),
}

/// One of Gymnasium's tasks or a declared one, with its compiled model, which clones share.
#[derive(Clone)]
pub struct MujocoTask {
    pub(super) name: String,
    pub(super) rules: Rules,
    /// Physics steps per action.
    pub frame_skip: usize,
    pub mujoco: Arc<MjModel>,
}

impl MujocoTask {
    pub(super) fn has_terminals(&self) -> bool {
        match &self.rules {
            Rules::Gymnasium(task) => task.has_terminals(),
            Rules::Declared(rules) => rules.has_terminals(),
        }
    }

    pub(super) fn has_action_noise(&self) -> bool {
        matches!(&self.rules, Rules::Declared(rules) if rules.has_action_noise())
    }

    pub(super) fn state_fields(&self) -> Vec<(&'static str, usize)> {
        let positions = self.mujoco.nq() as usize;
        let velocities = self.mujoco.nv() as usize;
        let carried = match &self.rules {
            Rules::Gymnasium(_) => 1,
            Rules::Declared(rules) => rules.carried_width(),
        };
        vec![
            ("qpos", positions),
            ("qvel", velocities),
            ("warmstart", velocities),
            ("carried", carried),
        ]
    }

    pub(super) fn action_bounds(&self) -> Vec<Bounds> {
        let ranges = self.mujoco.actuator_ctrlrange().iter();
        ranges
            .map(|&[low, high]| Bounds {
                low: low as f32,
                high: high as f32,
            })
            .collect()
    }
}
