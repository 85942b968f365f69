//! One gradient step, for every member of a stack.

use anyhow::Result;

use super::objective::{Loss, Objective, Outputs};
use crate::nn::{Architecture, Engine, Matrix, NetworkState, Precision, Stack};
use crate::random::Streams;

/// The learning rate.
#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    Constant(f64),
    /// Falls from `rate` to 0 over `steps` updates.
    Cosine {
        rate: f64,
        steps: usize,
    },
    /// Rises to `rate` soon after the update `first`, and falls in a straight line to 0 at `last`.
    Cycle {
        rate: f64,
        first: usize,
        last: usize,
    },
}

impl Schedule {
    fn at(self, step: u64) -> f64 {
        match self {
            Self::Constant(rate) => rate,
            Self::Cycle { rate, first, last } => {
                let done = (step as f64 + 0.5 - first as f64) / (last - first) as f64;
                rate * (20.0 * done).min(1.0 - done)
            }
            Self::Cosine { rate, steps } => {
                let angle = std::f64::consts::PI * step as f64 / steps as f64;
                rate * (1.0 + libm::cos(angle)) / 2.0
            }
        }
    }
}

/// A network, and what it learns.
pub struct Learner<'a> {
    pub state: NetworkState,
    pub objective: Box<dyn Objective + 'a>,
    /// Update t draws its batch from stream t, so a batch depends on nothing that came before.
    pub batches: Streams,
    pub schedule: Schedule,
}

/// Learners of one shape on an engine.
pub struct Updater<'a> {
    stack: Box<dyn Stack>,
    /// Their `state` is stale, but for its count of steps, until `into_learners`.
    learners: Vec<Learner<'a>>,
    tau: f64,
    inputs: Matrix,
    gradient: Matrix,
    learning_rates: Vec<f64>,
}

impl<'a> Updater<'a> {
    pub fn new(
        learners: Vec<Learner<'a>>,
        engine: Engine,
        architecture: Architecture,
        precision: Precision,
        tau: f64,
    ) -> Result<Self> {
        let states: Vec<_> = learners.iter().map(|it| it.state.clone()).collect();
        Ok(Self {
            stack: engine.stack(&states, architecture, precision)?,
            learners,
            tau,
            inputs: Matrix::default(),
            gradient: Matrix::default(),
            learning_rates: Vec::new(),
        })
    }

    /// Makes one update, and appends each member's loss to `losses`.
    pub fn update(&mut self, losses: &mut Vec<Loss>) -> Result<()> {
        let members = self.learners.len();
        let first = &self.learners[0].state;
        let input_width = first.weights.inputs();
        let tau = first.target.as_ref().map(|_| self.tau);

        self.learning_rates.clear();
        for learner in &mut self.learners {
            let step = learner.state.adam_steps;
            learner.objective.draw(&mut learner.batches.stream(step));
            self.learning_rates.push(learner.schedule.at(step));
            learner.state.adam_steps += 1;
        }

        if tau.is_some() {
            self.inputs.clear(input_width);
            for learner in &self.learners {
                learner.objective.push_target_inputs(&mut self.inputs);
            }
            let outputs = self.stack.forward_target(&self.inputs)?;
            for (member, learner) in self.learners.iter_mut().enumerate() {
                let own = rows_of(outputs, member, members);
                learner.objective.take_target_outputs(own);
            }
        }

        self.inputs.clear(input_width);
        for learner in &self.learners {
            learner.objective.push_inputs(&mut self.inputs);
        }
        let outputs = self.stack.forward(&self.inputs)?;
        self.gradient.clear(outputs.cols());
        for (member, learner) in self.learners.iter_mut().enumerate() {
            let own = rows_of(outputs, member, members);
            losses.push(learner.objective.push_gradient(own, &mut self.gradient));
        }
        self.stack.backward(&self.inputs, &self.gradient)?;
        self.stack.step(&self.learning_rates, tau)
    }

    pub fn state(&self, member: usize) -> Result<NetworkState> {
        self.stack.state(member)
    }

    pub fn into_learners(mut self) -> Result<Vec<Learner<'a>>> {
        for (member, learner) in self.learners.iter_mut().enumerate() {
            learner.state = self.stack.state(member)?;
        }
        Ok(self.learners)
    }
}

fn rows_of(stack: &Matrix, member: usize, members: usize) -> Outputs<'_> {
    Outputs {
        stack,
        first_row: member * stack.rows() / members,
    }
}
