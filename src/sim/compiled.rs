//! A task of any sort that is ready to simulate.

use std::sync::Arc;

use anyhow::Result;
use mujoco_rs::wrappers::mj_model::MjModel;

use super::classic::{ClassicSimulator, ClassicTask};
use super::declared::{Declaration, DeclarationError, Declared};
use super::mujoco_simulator::MujocoSimulator;
use super::mujoco_task::{MujocoTask, Rules};
use super::physics::from_text;
use super::robots::RobotTask;
use super::simulator::Simulator;
use super::tabular::{TabularBehavior, TabularSimulator, TabularTask};
use crate::domain::{ActionSpace, Behavior, ObsColumns, Policy};

#[derive(Clone)]
pub enum Dynamics {
    Mujoco(MujocoTask),
    Classic(&'static ClassicTask),
    Tabular(Arc<TabularTask>),
}

#[derive(Clone)]
pub struct CompiledTask {
    pub name: String,
    /// Of an observation and of an action.
    pub widths: (usize, usize),
    /// Steps after which an episode is cut. The cut is no terminal: values bootstrap through it.
    pub time_limit: usize,
    pub space: ActionSpace,
    pub columns: ObsColumns,
    pub dynamics: Dynamics,
}

impl CompiledTask {
    fn of_mujoco(task: MujocoTask, obs_width: usize, time_limit: usize) -> Self {
        let space = ActionSpace::new(&task.action_bounds());
        Self {
            name: task.name.clone(),
            widths: (obs_width, space.width()),
            time_limit,
            space,
            columns: ObsColumns::default(),
            dynamics: Dynamics::Mujoco(task),
        }
    }

    pub(super) fn of_robot(robot: RobotTask) -> Result<Self> {
        let task = MujocoTask {
            name: robot.to_string(),
            rules: Rules::Gymnasium(robot),
            frame_skip: robot.frame_skip(),
            mujoco: Arc::new(from_text(robot.xml())?),
        };
        Ok(Self::of_mujoco(task, robot.widths().0, robot.time_limit()))
    }

    pub(super) fn of_classic(task: &'static ClassicTask) -> Self {
        Self {
            name: task.name.into(),
            widths: task.widths(),
            time_limit: task.time_limit,
            space: task.action_space(),
            columns: task.obs_columns(),
            dynamics: Dynamics::Classic(task),
        }
    }

    pub fn of_tabular(name: &str, task: Arc<TabularTask>) -> Self {
        let space = task.action_space();
        Self {
            name: name.into(),
            widths: (1, space.width()),
            time_limit: task.time_limit,
            space,
            columns: task.obs_columns(),
            dynamics: Dynamics::Tabular(task),
        }
    }

    pub fn mujoco(&self) -> Option<&MujocoTask> {
        match &self.dynamics {
            Dynamics::Mujoco(task) => Some(task),
            _ => None,
        }
    }

    pub fn tabular(&self) -> Option<&TabularTask> {
        match &self.dynamics {
            Dynamics::Tabular(task) => Some(task),
            _ => None,
        }
    }

    /// Whether an episode can end before the time limit.
    pub fn has_terminals(&self) -> bool {
        match &self.dynamics {
            Dynamics::Mujoco(task) => task.has_terminals(),
            Dynamics::Classic(task) => task.has_terminals,
            Dynamics::Tabular(task) => task.has_terminals(),
        }
    }

    /// Whether one action in one state can have several outcomes.
    pub fn is_random(&self) -> bool {
        match &self.dynamics {
            Dynamics::Mujoco(task) => task.has_action_noise(),
            Dynamics::Classic(_) => false,
            Dynamics::Tabular(task) => task.is_random(),
        }
    }

    /// The names and widths of the parts of a saved state, in order.
    pub fn state_fields(&self) -> Vec<(&'static str, usize)> {
        match &self.dynamics {
            Dynamics::Mujoco(task) => task.state_fields(),
            Dynamics::Classic(task) => vec![("qpos", task.joints), ("qvel", task.joints)],
            Dynamics::Tabular(_) => vec![("carried", 1)],
        }
    }

    /// The state that an observation shows. Those of MuJoCo's tasks leave out parts of it.
    pub fn state_of(&self, obs: &[f32]) -> Option<Vec<f64>> {
        let obs: Vec<f64> = obs.iter().map(|&value| value.into()).collect();
        match &self.dynamics {
            Dynamics::Mujoco(_) => None,
            Dynamics::Classic(task) => Some((task.state_of)(&obs)),
            Dynamics::Tabular(_) => Some(obs),
        }
    }

    pub fn simulator(&self) -> Box<dyn Simulator> {
        match &self.dynamics {
            Dynamics::Mujoco(task) => Box::new(MujocoSimulator::new(task)),
            Dynamics::Classic(task) => Box::new(ClassicSimulator::new(task)),
            Dynamics::Tabular(task) => Box::new(TabularSimulator::new(task.clone())),
        }
    }

    /// The target with this much noise.
    pub fn behavior<'a>(&self, target: &'a dyn Policy, noise: f64) -> Result<Box<dyn Policy + 'a>> {
        Ok(match self.tabular() {
            Some(task) => Box::new(TabularBehavior::new(task, target, noise)?),
            None => Box::new(Behavior { target, noise }),
        })
    }
}

impl Declaration {
    pub fn compile(&self, name: &str, mujoco: MjModel) -> Result<CompiledTask, DeclarationError> {
        let mujoco = Arc::new(mujoco);
        let rules = Declared::new(self, &mujoco)?;
        let obs_width = rules.observation_width();
        let task = MujocoTask {
            name: name.into(),
            rules: Rules::Declared(Arc::new(rules)),
            frame_skip: self.frame_skip,
            mujoco,
        };
        Ok(CompiledTask::of_mujoco(task, obs_width, self.time_limit))
    }
}
