//! A running MuJoCo simulation.

use anyhow::{Result, ensure};

use super::mujoco_task::{MujocoTask, Rules};
use super::physics::Data;
use super::simulator::{Outcome, Simulator};
use crate::random::Stream;

pub struct MujocoSimulator {
    task: MujocoTask,
    data: Data,
    /// What a step needs of the one before. It is part of the state: MuJoCo cannot recompute it from the rest.
    carried: Vec<f64>,
    observation: Vec<f64>,
}

impl MujocoSimulator {
    pub fn new(task: &MujocoTask) -> Self {
        Self {
            task: task.clone(),
            data: Data::new(task.mujoco.clone()),
            carried: Vec::new(),
            observation: Vec::new(),
        }
    }

    /// Starts from `qpos` followed by `qvel`, which is all that other tools log of a state.
    pub fn place(&mut self, positions_and_velocities: &[f64]) {
        self.data.reset();
        let (qpos, qvel) = positions_and_velocities.split_at(self.data.qpos().len());
        self.data.qpos_mut().copy_from_slice(qpos);
        self.data.qvel_mut().copy_from_slice(qvel);
        self.begin();
    }

    /// Has the solver start from the accelerations that this action gives in the present state.
    pub(super) fn warm_start_from(&mut self, action: &[f32]) {
        set_controls(&mut self.data, action);
        self.data.forward();
        let accelerations = self.data.qacc().to_vec();
        self.data
            .qacc_warmstart_mut()
            .copy_from_slice(&accelerations);
    }

    fn begin(&mut self) {
        self.data.forward();
        match &self.task.rules {
            Rules::Gymnasium(rules) => {
                self.carried = vec![rules.carried(&self.data)];
                rules.observe(&self.data, &mut self.observation);
            }
            Rules::Declared(rules) => {
                self.data.rne_post_constraint();
                self.carried = rules.first_carried(&self.data);
                rules.observe(&self.data, &self.carried, &mut self.observation);
            }
        }
    }
}

impl Simulator for MujocoSimulator {
    fn reset(&mut self, stream: &mut Stream) {
        self.data.reset();
        match &self.task.rules {
            Rules::Gymnasium(rules) => rules.perturb(&mut self.data, stream),
            Rules::Declared(rules) => rules.perturb(&mut self.data, stream),
        }
        self.begin();
        self.renew_noise(stream);
    }

    fn renew_noise(&mut self, stream: &mut Stream) {
        if let Rules::Declared(rules) = &self.task.rules {
            rules.seed_noise(&mut self.carried, stream);
        }
    }

    fn observation(&self) -> &[f64] {
        &self.observation
    }

    fn step(&mut self, action: &[f32]) -> Result<Outcome> {
        let Self {
            task,
            data,
            carried,
            observation,
        } = self;
        set_controls(data, action);
        if let Rules::Declared(rules) = &task.rules {
            rules.add_noise(data, carried);
        }
        for _ in 0..task.frame_skip {
            data.step();
        }
        // MuJoCo answers a blow-up by resetting itself, which would pass for a transition.
        let is_stable = data.warning().iter().all(|warning| warning.number == 0);
        ensure!(
            is_stable,
            "the {} simulation became unstable after the action {action:?}",
            task.name
        );
        match &task.rules {
            Rules::Gymnasium(rules) => {
                if rules.uses_contact_forces() {
                    data.rne_post_constraint();
                }
                let before = carried[0];
                carried[0] = rules.carried(data);
                let seconds = data.model().opt().timestep * task.frame_skip as f64;
                let velocity = (carried[0] - before) / seconds;
                let is_healthy = rules.is_healthy(data);
                rules.observe(data, observation);
                Ok(Outcome {
                    reward: rules.reward(data, action, before, velocity, is_healthy),
                    terminal: !is_healthy,
                })
            }
            Rules::Declared(rules) => {
                // A step leaves positions of bodies and sensors as they were before its last substep.
                data.forward();
                data.rne_post_constraint();
                // A formula's `action` is the one that was chosen, without the noise.
                set_controls(data, action);
                rules.observe(data, carried, observation);
                let outcome = rules.outcome(data, carried);
                rules.carry_over(data, carried);
                ensure!(
                    outcome.reward.is_finite(),
                    "the task's `reward` came to {}",
                    outcome.reward
                );
                ensure!(
                    observation.iter().all(|value| value.is_finite()),
                    "the task's `observation` came to {observation:?}"
                );
                Ok(outcome)
            }
        }
    }

    fn save(&self) -> Vec<f64> {
        [
            self.data.qpos(),
            self.data.qvel(),
            self.data.qacc_warmstart(),
            &self.carried,
        ]
        .concat()
    }

    fn restore(&mut self, state: &[f64]) {
        self.data.reset();
        let (qpos, rest) = state.split_at(self.data.qpos().len());
        let (qvel, rest) = rest.split_at(self.data.qvel().len());
        let (warmstart, carried) = rest.split_at(qvel.len());
        self.data.qpos_mut().copy_from_slice(qpos);
        self.data.qvel_mut().copy_from_slice(qvel);
        self.data.qacc_warmstart_mut().copy_from_slice(warmstart);
        carried.clone_into(&mut self.carried);
        if let Rules::Declared(rules) = &self.task.rules {
            rules.restore(&mut self.data, carried);
        }
        self.observation.clear();
    }
}

fn set_controls(data: &mut Data, action: &[f32]) {
    for (control, &value) in data.ctrl_mut().iter_mut().zip(action) {
        *control = f64::from(value);
    }
}
