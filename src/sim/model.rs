//! A task that is ready to simulate.

use std::path::Path;
use std::sync::{Arc, Once};

use anyhow::Result;
use mujoco_rs::wrappers::mj_data::MjData;
use mujoco_rs::wrappers::mj_logging::{MjLogMessage, MjtLogLevel};
use mujoco_rs::wrappers::mj_model::MjModel;

use super::Task;
use super::declared::Declared;
use crate::nn::Bounds;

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
        let bounds =
            mujoco.actuator_ctrlrange().iter().map(|&[low, high]| Bounds { low: low as f32, high: high as f32 });
        let bounds: Vec<_> = bounds.collect();
        Self { name, rules, widths: (obs, bounds.len()), frame_skip, time_limit, bounds, mujoco }
    }

    /// The names and widths of the parts of a saved state, in order.
    pub fn state_fields(&self) -> [(&'static str, usize); 4] {
        let (positions, velocities) = (self.mujoco.nq() as usize, self.mujoco.nv() as usize);
        let carried = if let Rules::Declared(rules) = &self.rules { rules.carried_width(&self.mujoco) } else { 1 };
        [("qpos", positions), ("qvel", velocities), ("warmstart", velocities), ("carried", carried)]
    }

    /// How far a reward can be off when the step starts from `qpos` and `qvel` alone.
    pub fn reward_slack(&self) -> f64 {
        if matches!(self.rules, Rules::Gymnasium(task) if task.carries_a_lagging_value()) { 0.1 } else { 0.0 }
    }
}

/// Every use of MuJoCo starts from a model, so every thread passes here before its first.
fn quietly<T>(load: impl FnOnce() -> T) -> T {
    static QUIET: Once = Once::new();
    // SAFETY: all other threads wait in `call_once` until the handler is set.
    QUIET.call_once(|| unsafe { mujoco_rs::logging::set_log_handler(report_fatal_errors) });
    load()
}

/// MuJoCo would print its warnings and write MUJOCO_LOG.TXT. The simulator reads the ones that matter from
/// their counters. After an error MuJoCo ends the process, so this is the only chance to say why.
fn report_fatal_errors(message: &MjLogMessage) {
    if message.level() == MjtLogLevel::mjLOG_ERROR {
        eprintln!("error: MuJoCo: {}", message.subject());
    }
}

pub(super) fn from_text(xml: &str) -> Result<MjModel> {
    Ok(quietly(|| MjModel::from_xml_string(xml))?)
}

/// An MJCF file with all that it includes, in MuJoCo's binary form.
pub fn compile_file(path: &Path) -> Result<Vec<u8>> {
    let model = quietly(|| MjModel::from_xml(path))?;
    let mut bytes = vec![0; model.size()];
    model.save_to_buffer(&mut bytes)?;
    Ok(bytes)
}

/// Only for what `compile_file` gave: MuJoCo trusts the binary form.
pub fn from_compiled(bytes: &[u8]) -> Result<MjModel> {
    Ok(quietly(|| MjModel::from_buffer(bytes))?)
}
