//! States that are read off imported observations. They serve only if they lead where the log says.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::compiled::CompiledTask;
use super::logged_step::{Misses, Slack, Step, has_next_obs};
use super::simulator::Simulator;
use super::tabular::TabularTask;
use crate::domain::{Transition, place_of_largest};
use crate::random::Streams;

/// How many states that round to the same observation are tried. A step that ends just at a wall, or
/// just at the edge of a terminal, may go either way.
const VARIANTS: usize = 32;

/// Gives a dataset's rows their states, and checks that they reproduce the logged steps.
pub struct ObservedStates<'a> {
    task: &'a CompiledTask,
    simulator: Box<dyn Simulator>,
    /// Values may be off by this, times one plus their size.
    tolerance: f64,
    rows: usize,
    wrong: Misses,
}

impl<'a> ObservedStates<'a> {
    pub fn new(task: &'a CompiledTask, tolerance: f64) -> Self {
        Self {
            task,
            simulator: task.simulator(),
            tolerance,
            rows: 0,
            wrong: Misses::default(),
        }
    }

    /// The state is of no use until [`Self::finish`] has accepted the rows.
    pub fn complete(&mut self, row: &mut Transition) -> Result<()> {
        let state = self.task.state_of(&row.obs);
        row.state = state.context("this task's observations do not show its state")?;
        let checked = match self.task.tabular() {
            Some(task) => self.check_possible(task, row),
            None => self.check_repeated(row),
        };
        if let Err(cause) = checked {
            self.wrong.add(self.rows, row, &cause.to_string());
        }
        self.rows += 1;
        Ok(())
    }

    /// Returns what to tell the user.
    pub fn finish(self) -> Result<String> {
        let rows = self.rows;
        let tolerance = self.tolerance;
        ensure!(
            self.wrong.rows == 0,
            "{} of {rows} logged steps are not steps of {} to the `tolerance` of {tolerance}, so values from them \
             would not be true. The first is {}",
            self.wrong.rows,
            self.task.name,
            self.wrong.first
        );
        Ok(format!(
            "all {rows} logged steps are steps of the task, to the tolerance of {tolerance}"
        ))
    }

    fn check_repeated(&mut self, row: &Transition) -> Result<()> {
        let Some(cause) = self.difference_from(&row.state, row)? else {
            return Ok(());
        };
        let rounding = 2.0 * f64::from(f32::EPSILON);
        let mut stream = Streams::new("variants of an observed state", &[]).stream(0);
        for _ in 0..VARIANTS {
            let mut state = row.state.clone();
            for value in &mut state {
                *value *= 1.0 + stream.between(-rounding, rounding);
            }
            if self.difference_from(&state, row)?.is_none() {
                return Ok(());
            }
        }
        bail!(cause)
    }

    fn difference_from(&mut self, state: &[f64], row: &Transition) -> Result<Option<String>> {
        self.simulator.restore(state);
        let ours = Step::take(&mut *self.simulator, &row.action)?;
        Ok(ours.difference(row, self.tolerance, &no_slack(row.obs.len())))
    }

    /// The step must be one of those that the MDP gives a chance.
    fn check_possible(&self, task: &TabularTask, row: &Transition) -> Result<()> {
        let state = row.obs[0] as usize;
        let action = place_of_largest(&row.action);
        let next = row.next_obs[0] as usize;
        let mut cause = None;
        for branch in task.required_branches(state, action)? {
            // Where an episode went as it ended does not bear on any value.
            let is_end = row.terminal && branch.terminal;
            if branch.next != next && has_next_obs(row) && !is_end {
                continue;
            }
            let ours = Step {
                next_obs: Vec::new(),
                reward: branch.reward,
                terminal: branch.terminal,
            };
            cause = ours.difference(row, self.tolerance, &no_slack(0));
            if cause.is_none() {
                return Ok(());
            }
        }
        Err(anyhow!(cause.unwrap_or_else(|| {
            let pair = task.describe(state, action);
            format!("{pair} never leads to `{}`", task.states[next])
        })))
    }
}

fn no_slack(compared_observations: usize) -> Slack {
    Slack {
        next_obs: vec![0.0; compared_observations],
        reward: 0.0,
        terminal_may_differ: false,
    }
}
