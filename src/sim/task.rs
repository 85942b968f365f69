//! Gymnasium's tasks, which are known by name.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::Result;

use super::classic::{self, ClassicTask};
use super::compiled::CompiledTask;
use super::robots::{Robot, RobotTask, Version};
use crate::domain::{ActionLabels, Bounds, ObsColumns};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Mujoco(RobotTask),
    Classic(&'static ClassicTask),
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mujoco(task) => task.fmt(formatter),
            Self::Classic(task) => formatter.write_str(task.name),
        }
    }
}

/// The observation of a task's older versions, where that ended in contact forces.
pub struct FormerObservation {
    pub width: usize,
    /// The forces on the world, which MuJoCo leaves at zero.
    pub world_forces: Range<usize>,
    /// The forces on the robot. With MuJoCo 2, gym's v2 and v3 gave zeros for these too.
    pub contact_forces: Range<usize>,
    /// The task that observes them today, without those on the world.
    pub observed_by: Task,
    /// The task that observes no forces.
    pub omitted_by: Task,
}

impl Task {
    pub fn all() -> impl Iterator<Item = Self> {
        let classic = classic::ALL.into_iter().map(Self::Classic);
        RobotTask::all().map(Self::Mujoco).chain(classic)
    }

    pub fn named(name: &str) -> Result<Self> {
        static NAMED: LazyLock<Vec<(String, Task)>> =
            LazyLock::new(|| Task::all().map(|task| (task.to_string(), task)).collect());
        let found = NAMED.iter().find(|(known, _)| known == name);
        found.map(|(_, task)| *task).ok_or_else(|| {
            let names: Vec<_> = NAMED.iter().map(|(name, _)| name.as_str()).collect();
            anyhow::anyhow!("`{name}` is not a task; the tasks are {}", names.join(", "))
        })
    }

    /// Whether the two differ at most in their version.
    pub fn has_robot_of(self, other: Self) -> bool {
        self.to_string().split("-v").next() == other.to_string().split("-v").next()
    }

    /// The widths of an observation and of an action.
    pub fn widths(self) -> (usize, usize) {
        match self {
            Self::Mujoco(task) => task.widths(),
            Self::Classic(task) => task.widths(),
        }
    }

    /// Only discrete actions have them.
    pub fn action_labels(self) -> Option<ActionLabels> {
        match self {
            Self::Mujoco(_) => None,
            Self::Classic(task) => task.action_space().labels,
        }
    }

    pub fn obs_columns(self) -> ObsColumns {
        match self {
            Self::Mujoco(_) => ObsColumns::default(),
            Self::Classic(task) => task.obs_columns(),
        }
    }

    /// In Gymnasium. Those of MuJoCo's tasks are float64.
    pub fn has_float32_observations(self) -> bool {
        matches!(self, Self::Classic(_))
    }

    pub fn former_observation(self) -> Option<FormerObservation> {
        let robot = Robot::Ant;
        let ant = |version| Self::Mujoco(RobotTask { robot, version });
        let is_ant = matches!(self, Self::Mujoco(task) if task.robot == robot);
        is_ant.then_some(FormerObservation {
            width: 111,
            world_forces: 27..33,
            contact_forces: 33..111,
            observed_by: ant(Version::V5),
            omitted_by: ant(Version::V4),
        })
    }

    pub fn time_limit(self) -> usize {
        match self {
            Self::Mujoco(task) => task.time_limit(),
            Self::Classic(task) => task.time_limit,
        }
    }

    /// Whether an episode can end before the time limit.
    pub fn has_terminals(self) -> bool {
        match self {
            Self::Mujoco(task) => task.has_terminals(),
            Self::Classic(task) => task.has_terminals,
        }
    }

    /// Roughly how long one action takes to simulate.
    pub fn step_seconds(self) -> f64 {
        match self {
            Self::Mujoco(task) => task.step_seconds(),
            Self::Classic(_) => 2e-6,
        }
    }

    /// Everything that the task's transitions depend on.
    pub fn fingerprint(self) -> String {
        match self {
            Self::Mujoco(task) => task.fingerprint(),
            Self::Classic(_) => format!("{self}, rules {}", classic::RULES_VERSION),
        }
    }

    /// They are remembered, since compiling a model for them takes longer than a small job.
    pub fn action_bounds(self) -> Result<Vec<Bounds>> {
        static KNOWN: Mutex<BTreeMap<String, Vec<Bounds>>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let name = self.to_string();
        if !known.contains_key(&name) {
            known.insert(name.clone(), self.compile()?.space.bounds);
        }
        Ok(known[&name].clone())
    }

    pub fn compile(self) -> Result<CompiledTask> {
        match self {
            Self::Mujoco(task) => CompiledTask::of_robot(task),
            Self::Classic(task) => Ok(CompiledTask::of_classic(task)),
        }
    }
}
