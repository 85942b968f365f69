//! A task that is ready to simulate.

use std::sync::Arc;

use anyhow::Result;
use mujoco_rs::wrappers::mj_model::MjModel;

use super::declared::{Declaration, DeclarationError, Declared};
use super::physics::from_text;
use super::task::Task;
use crate::domain::Bounds;

#[derive(Clone)]
pub(super) enum Rules {
    Gymnasium(Task),
    Declared(Arc<Declared>),
}

/// One of Gymnasium's tasks or a declared one, with its compiled model, which clones share.
#[derive(Clone)]
pub struct MujocoTask {
    pub name: String,
    pub(super) rules: Rules,
    /// Of an observation and of an action.
    pub widths: (usize, usize),
    /// Physics steps per action.
    pub frame_skip: usize,
    /// Steps after which an episode is cut. The cut is no terminal: values bootstrap through it.
    pub time_limit: usize,
    pub bounds: Vec<Bounds>,
    pub mujoco: Arc<MjModel>,
}

impl MujocoTask {
    /// Whether an episode can end before the time limit.
    pub fn has_terminals(&self) -> bool {
        match &self.rules {
            Rules::Gymnasium(task) => task.has_terminals(),
            Rules::Declared(rules) => rules.has_terminals(),
        }
    }

    /// The names and widths of the parts of a saved state, in order.
    pub fn state_fields(&self) -> [(&'static str, usize); 4] {
        let positions = self.mujoco.nq() as usize;
        let velocities = self.mujoco.nv() as usize;
        let carried = match &self.rules {
            Rules::Gymnasium(_) => 1,
            Rules::Declared(rules) => rules.carried_width(),
        };
        [
            ("qpos", positions),
            ("qvel", velocities),
            ("warmstart", velocities),
            ("carried", carried),
        ]
    }
}

impl Task {
    pub fn compile(self) -> Result<MujocoTask> {
        let mujoco = Arc::new(from_text(self.xml())?);
        Ok(MujocoTask {
            name: self.to_string(),
            rules: Rules::Gymnasium(self),
            widths: self.widths(),
            frame_skip: self.frame_skip(),
            time_limit: self.time_limit(),
            bounds: action_bounds(&mujoco),
            mujoco,
        })
    }
}

impl Declaration {
    pub fn compile(&self, name: &str, mujoco: MjModel) -> Result<MujocoTask, DeclarationError> {
        let mujoco = Arc::new(mujoco);
        let rules = Declared::new(self, &mujoco)?;
        let bounds = action_bounds(&mujoco);
        Ok(MujocoTask {
            name: name.into(),
            widths: (rules.observation_width(), bounds.len()),
            rules: Rules::Declared(Arc::new(rules)),
            frame_skip: self.frame_skip,
            time_limit: self.time_limit,
            bounds,
            mujoco,
        })
    }
}

fn action_bounds(mujoco: &MjModel) -> Vec<Bounds> {
    let ranges = mujoco.actuator_ctrlrange().iter();
    ranges
        .map(|&[low, high]| Bounds {
            low: low as f32,
            high: high as f32,
        })
        .collect()
}
