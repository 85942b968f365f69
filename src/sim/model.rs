//! A task that is ready to simulate.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use mujoco_rs::wrappers::mj_data::MjData;

use mujoco_rs::wrappers::mj_model::MjModel;

use super::declared::Declared;
use super::library;
use super::task::{Robot, Task};
use crate::domain::Bounds;

pub const MUJOCO_VERSION: &str = "3.17.0";

pub(super) type Data = MjData<Arc<MjModel>>;

#[derive(Clone)]
pub(super) enum Rules {
    Gymnasium(Task),
    Declared(Arc<Declared>),
}

/// Clones share the compiled model.
#[derive(Clone)]
pub struct Model {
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

impl Model {
    pub(super) fn new(
        name: String,
        rules: Rules,
        mujoco: Arc<MjModel>,
        obs: usize,
        frame_skip: usize,
        time_limit: usize,
    ) -> Self {
        let bounds = mujoco
            .actuator_ctrlrange()
            .iter()
            .map(|&[low, high]| Bounds {
                low: low as f32,
                high: high as f32,
            });
        let bounds: Vec<_> = bounds.collect();
        Self {
            name,
            rules,
            widths: (obs, bounds.len()),
            frame_skip,
            time_limit,
            bounds,
            mujoco,
        }
    }

    /// The names and widths of the parts of a saved state, in order.
    pub fn state_fields(&self) -> [(&'static str, usize); 4] {
        let (positions, velocities) = (self.mujoco.nq() as usize, self.mujoco.nv() as usize);
        let carried = if let Rules::Declared(rules) = &self.rules {
            rules.carried_width(&self.mujoco)
        } else {
            1
        };
        [
            ("qpos", positions),
            ("qvel", velocities),
            ("warmstart", velocities),
            ("carried", carried),
        ]
    }

    /// How many of the observations a step from `qpos` and `qvel` alone repeats. The humanoids' solver stops before
    /// it converges, so without its warm start only their positions do.
    pub fn repeatable_observations(&self) -> usize {
        let is_humanoid = matches!(self.rules, Rules::Gymnasium(task) if matches!(task.robot, Robot::Humanoid | Robot::HumanoidStandup));
        if is_humanoid {
            self.mujoco.nq() as usize - 2
        } else {
            self.widths.0
        }
    }

    /// How far a reward can be off when the step starts from `qpos` and `qvel` alone.
    pub fn reward_slack(&self) -> f64 {
        if matches!(self.rules, Rules::Gymnasium(task) if task.carries_a_lagging_value()) {
            0.1
        } else {
            0.0
        }
    }
}

pub(super) fn from_text(xml: &str) -> Result<MjModel> {
    library::load()?;
    Ok(MjModel::from_xml_string(xml)?)
}

/// An MJCF file with all that it includes, in MuJoCo's binary form.
pub fn compile_file(path: &Path) -> Result<Vec<u8>> {
    library::load()?;
    let model = MjModel::from_xml(path)?;
    let mut bytes = vec![0; model.size()];
    model.save_to_buffer(&mut bytes)?;
    Ok(bytes)
}

/// Only for what `compile_file` gave: MuJoCo trusts the binary form.
pub fn from_compiled(bytes: &[u8]) -> Result<MjModel> {
    library::load()?;
    Ok(MjModel::from_buffer(bytes)?)
}
