//! The list of tasks, and their compiled models.

use std::fmt;
use std::sync::{Arc, Once};

use anyhow::Result;
use mujoco_rs::wrappers::mj_logging::{MjLogMessage, MjtLogLevel};
use mujoco_rs::wrappers::mj_model::MjModel;

use crate::nn::Bounds;

/// Raise this when a change to `rules` or `simulator` changes any observation, reward or termination.
const RULES_VERSION: u32 = 1;
const MUJOCO_VERSION: &str = "3.17.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Robot {
    HalfCheetah,
    Hopper,
    Walker2d,
    Ant,
    Humanoid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    V4 = 4,
    V5 = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub(super) robot: Robot,
    pub(super) version: Version,
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}-v{}", self.robot, self.version as u8)
    }
}

macro_rules! model_file {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name, ".xml"))
    };
}

impl Task {
    pub fn all() -> impl Iterator<Item = Self> {
        [Robot::HalfCheetah, Robot::Hopper, Robot::Walker2d, Robot::Ant, Robot::Humanoid]
            .into_iter()
            .flat_map(|robot| [Version::V4, Version::V5].map(|version| Self { robot, version }))
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::all().find(|task| task.to_string() == name).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(|task| task.to_string()).collect();
            anyhow::anyhow!("`{name}` is not a task; the tasks are {}", names.join(", "))
        })
    }

    /// The widths of an observation and of an action.
    pub fn widths(self) -> (usize, usize) {
        match (self.robot, self.version) {
            (Robot::HalfCheetah | Robot::Walker2d, _) => (17, 6),
            (Robot::Hopper, _) => (11, 3),
            (Robot::Ant, Version::V4) => (27, 8),
            (Robot::Ant, Version::V5) => (105, 8),
            (Robot::Humanoid, Version::V4) => (376, 17),
            (Robot::Humanoid, Version::V5) => (348, 17),
        }
    }

    /// Physics steps per action.
    pub fn frame_skip(self) -> usize {
        match self.robot {
            Robot::Hopper | Robot::Walker2d => 4,
            Robot::HalfCheetah | Robot::Ant | Robot::Humanoid => 5,
        }
    }

    /// Roughly how long one action takes to simulate.
    pub fn step_seconds(self) -> f64 {
        match self.robot {
            Robot::HalfCheetah => 30e-6,
            Robot::Hopper => 65e-6,
            Robot::Walker2d => 90e-6,
            Robot::Ant => 170e-6,
            Robot::Humanoid => 190e-6,
        }
    }

    /// Everything that the task's transitions depend on.
    pub fn fingerprint(self) -> String {
        let model = blake3::hash(self.xml().as_bytes()).to_hex();
        format!("{self}, rules {RULES_VERSION}, model {}, MuJoCo {MUJOCO_VERSION}", &model[..16])
    }

    fn xml(self) -> &'static str {
        match (self.robot, self.version) {
            (Robot::HalfCheetah, _) => model_file!("half_cheetah"),
            (Robot::Hopper, _) => model_file!("hopper"),
            (Robot::Walker2d, Version::V4) => model_file!("walker2d"),
            (Robot::Walker2d, Version::V5) => model_file!("walker2d_v5"),
            (Robot::Ant, _) => model_file!("ant"),
            (Robot::Humanoid, _) => model_file!("humanoid"),
        }
    }

    pub fn compile(self) -> Result<Model> {
        static QUIET: Once = Once::new();
        // SAFETY: every use of MuJoCo starts from a model, so every thread waits here until the handler is set.
        QUIET.call_once(|| unsafe { mujoco_rs::logging::set_log_handler(report_fatal_errors) });
        let mujoco = Arc::new(MjModel::from_xml_string(self.xml())?);
        let bounds =
            mujoco.actuator_ctrlrange().iter().map(|&[low, high]| Bounds { low: low as f32, high: high as f32 });
        Ok(Model { task: self, bounds: bounds.collect(), mujoco })
    }
}

/// MuJoCo would print its warnings and write MUJOCO_LOG.TXT. The simulator reads the ones that matter from
/// their counters. After an error MuJoCo ends the process, so this is the only chance to say why.
fn report_fatal_errors(message: &MjLogMessage) {
    if message.level() == MjtLogLevel::mjLOG_ERROR {
        eprintln!("error: MuJoCo: {}", message.subject());
    }
}

/// A task that is ready to simulate. Clones share the model.
#[derive(Clone)]
pub struct Model {
    pub task: Task,
    pub bounds: Vec<Bounds>,
    pub mujoco: Arc<MjModel>,
}

impl Model {
    /// The names and widths of the parts of a saved state, in order.
    pub fn state_fields(&self) -> [(&'static str, usize); 4] {
        let (positions, velocities) = (self.mujoco.nq() as usize, self.mujoco.nv() as usize);
        [("qpos", positions), ("qvel", velocities), ("warmstart", velocities), ("root_x", 1)]
    }
}
