//! What defines a classic control task, and its simulator.

use anyhow::{Result, ensure};

use crate::domain::{ActionLabels, ActionSpace, Bounds, ObsColumn, ObsColumns};
use crate::random::Stream;
use crate::sim::simulator::{Outcome, Simulator};

#[derive(Debug)]
pub(super) enum Control {
    /// So many numbered actions.
    Discrete(usize),
    /// One force, up to this in either direction.
    Continuous(f32),
}

/// A state is each joint's position, and then each joint's velocity.
#[derive(Debug)]
pub struct ClassicTask {
    pub name: &'static str,
    pub time_limit: usize,
    pub has_terminals: bool,
    pub joints: usize,
    pub(super) obs_names: &'static [&'static str],
    pub(super) control: Control,
    pub(super) start: fn(&mut Stream) -> Vec<f64>,
    pub(super) step: fn(&mut [f64], &[f32]) -> Outcome,
    pub(super) observe: fn(&[f64]) -> Vec<f64>,
    /// Undoes `observe`.
    pub state_of: fn(&[f64]) -> Vec<f64>,
}

impl PartialEq for ClassicTask {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl ClassicTask {
    /// Of an observation and of an action.
    pub fn widths(&self) -> (usize, usize) {
        (self.obs_names.len(), self.action_space().width())
    }

    pub fn action_space(&self) -> ActionSpace {
        match self.control {
            Control::Discrete(count) => ActionSpace::discrete(ActionLabels::numbered(count)),
            Control::Continuous(high) => ActionSpace::new(&[Bounds { low: -high, high }]),
        }
    }

    pub fn obs_columns(&self) -> ObsColumns {
        let column = |name: &&str| ObsColumn {
            name: name.to_string(),
            categories: Vec::new(),
        };
        ObsColumns(self.obs_names.iter().map(column).collect())
    }
}

pub struct ClassicSimulator {
    task: &'static ClassicTask,
    state: Vec<f64>,
    observation: Vec<f64>,
}

impl ClassicSimulator {
    pub fn new(task: &'static ClassicTask) -> Self {
        Self {
            task,
            state: vec![0.0; 2 * task.joints],
            observation: Vec::new(),
        }
    }
}

impl Simulator for ClassicSimulator {
    fn reset(&mut self, stream: &mut Stream) {
        self.state = (self.task.start)(stream);
        self.observation = (self.task.observe)(&self.state);
    }

    fn observation(&self) -> &[f64] {
        &self.observation
    }

    fn step(&mut self, action: &[f32]) -> Result<Outcome> {
        let outcome = (self.task.step)(&mut self.state, action);
        ensure!(
            self.state.iter().all(|value| value.is_finite()),
            "the {} simulation became unstable after the action {action:?}",
            self.task.name
        );
        self.observation = (self.task.observe)(&self.state);
        Ok(outcome)
    }

    fn save(&self) -> Vec<f64> {
        self.state.clone()
    }

    fn restore(&mut self, state: &[f64]) {
        self.state.copy_from_slice(state);
        self.observation.clear();
    }
}
