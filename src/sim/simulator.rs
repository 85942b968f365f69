//! One running simulation, whose state can be saved and put back exactly.

use anyhow::{Result, ensure};

use super::rules::Data;
use super::task::{Model, Task};
use crate::random::Stream;

/// A task without its time limit.
pub struct Simulator {
    task: Task,
    data: Data,
    /// Part of the state: MuJoCo cannot recompute it from the rest.
    root_x: f64,
    observation: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    pub reward: f64,
    pub terminal: bool,
}

impl Simulator {
    pub fn new(model: &Model) -> Self {
        Self { task: model.task, data: Data::new(model.mujoco.clone()), root_x: 0.0, observation: Vec::new() }
    }

    pub fn reset(&mut self, stream: &mut Stream) {
        self.data.reset();
        self.task.perturb(&mut self.data, stream);
        self.data.forward();
        self.root_x = self.task.root_x(&self.data);
        self.task.observe(&self.data, &mut self.observation);
    }

    /// What the last `reset` or `step` led to.
    pub fn observation(&self) -> &[f64] {
        &self.observation
    }

    pub fn step(&mut self, action: &[f32]) -> Result<Outcome> {
        for (control, &value) in self.data.ctrl_mut().iter_mut().zip(action) {
            *control = f64::from(value);
        }
        for _ in 0..self.task.frame_skip() {
            self.data.step();
        }
        // MuJoCo answers a blow-up by resetting itself, which would pass for a transition.
        let stable = self.data.warning().iter().all(|warning| warning.number == 0);
        ensure!(stable, "the {} simulation became unstable after the action {action:?}", self.task);
        if self.task.uses_contact_forces() {
            self.data.rne_post_constraint();
        }
        let before = std::mem::replace(&mut self.root_x, self.task.root_x(&self.data));
        let seconds = self.data.model().opt().timestep * self.task.frame_skip() as f64;
        let healthy = self.task.is_healthy(&self.data);
        self.task.observe(&self.data, &mut self.observation);
        let reward = self.task.reward(&self.data, action, (self.root_x - before) / seconds, healthy);
        Ok(Outcome { reward, terminal: !healthy })
    }

    /// The state, laid out as [`Model::state_fields`] says.
    pub fn save(&self) -> Vec<f64> {
        [self.data.qpos(), self.data.qvel(), self.data.qacc_warmstart(), &[self.root_x]].concat()
    }

    /// Makes the next step repeat the one that followed `save`. There is no observation until then.
    pub fn restore(&mut self, state: &[f64]) {
        self.data.reset();
        let (qpos, rest) = state.split_at(self.data.qpos().len());
        let (qvel, rest) = rest.split_at(self.data.qvel().len());
        let (warmstart, root_x) = rest.split_at(qvel.len());
        self.data.qpos_mut().copy_from_slice(qpos);
        self.data.qvel_mut().copy_from_slice(qvel);
        self.data.qacc_warmstart_mut().copy_from_slice(warmstart);
        self.root_x = root_x[0];
        self.observation.clear();
    }

    /// The observation as networks and datasets hold it.
    pub fn observation_f32(&self) -> Vec<f32> {
        self.observation.iter().map(|&value| value as f32).collect()
    }
}
