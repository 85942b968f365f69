//! States that another tool logged, as `qpos` and `qvel` alone. They serve only if they lead where the log says.
//!
//! Those two leave out the solver's warm start and the position that a reward is measured from, and are often rounded
//! to f32. So even a flawless log has a few rows that do not repeat closely. Two causes are accepted:
//!
//! - The step is sensitive: other warm starts and roundings move its result about as far as the log lies from it.
//! - The task's reward depends on a position that lags behind `qpos`, by most in a hard impact. Such rows must be rare,
//!   since a log of another reward function would miss in many.

use anyhow::{Result, anyhow, bail};

use super::logged_step::{Misses, Slack, Step};
use super::mujoco_simulator::MujocoSimulator;
use super::mujoco_task::{MujocoTask, Rules};
use super::simulator::Simulator;
use crate::domain::Transition;
use crate::random::{Stream, Streams};

/// What a lagging position may add to the error of any reward, and to that of a rare one. Of an ant's steps, about one
/// in ten thousand passes the first.
const USUAL_LAG: f64 = 0.1;
const LARGEST_LAG: f64 = 1.0;
/// How many other warm starts and roundings show whether a step is sensitive.
const VARIANTS: usize = 32;
/// How much further than the furthest of those the log may lie.
const SPREADS: f64 = 3.0;

/// Completes the states of a dataset's rows, and checks that they reproduce the logged steps.
pub struct LoggedStates<'a> {
    task: &'a MujocoTask,
    simulator: MujocoSimulator,
    /// Values may be off by this, times one plus their size.
    tolerance: f64,
    rows: usize,
    wrong: Misses,
    lagging: Misses,
    sensitive_rows: usize,
}

impl<'a> LoggedStates<'a> {
    pub fn new(task: &'a MujocoTask, tolerance: f64) -> Self {
        Self {
            task,
            simulator: MujocoSimulator::new(task),
            tolerance,
            rows: 0,
            wrong: Misses::default(),
            lagging: Misses::default(),
            sensitive_rows: 0,
        }
    }

    /// Gives the row a whole state. It is of no use until [`Self::finish`] has accepted the rows.
    pub fn complete(&mut self, row: &mut Transition) {
        let logged_state = std::mem::take(&mut row.state);
        self.simulator.place(&logged_state);
        row.state = self.simulator.save();
        if let Err(cause) = self.check(row, &logged_state) {
            self.wrong.add(self.rows, row, &cause.to_string());
        }
        self.rows += 1;
    }

    /// Returns what to tell the user.
    pub fn finish(self) -> Result<String> {
        let Self {
            rows, tolerance, ..
        } = self;
        // The two spare rows are for small datasets, where a share means little.
        let most_lagging = (rows / 100 + 2).min(rows / 10);
        let are_lagging_rare = self.lagging.rows <= most_lagging;
        if self.wrong.rows > 0 || !are_lagging_rare {
            let first = if self.wrong.rows > 0 {
                &self.wrong.first
            } else {
                &self.lagging.first
            };
            bail!(
                "`qpos` and `qvel` do not reproduce {} of {rows} logged steps in {} to the `tolerance` of {tolerance}, \
                 so values from them would not be true. The first is {first}",
                self.wrong.rows + self.lagging.rows,
                self.task.name
            );
        }
        Ok(match self.lagging.rows + self.sensitive_rows {
            0 => format!(
                "`qpos` and `qvel` reproduce all {rows} logged steps to the tolerance of {tolerance}"
            ),
            excused => format!(
                "`qpos` and `qvel` reproduce {} of {rows} logged steps to the tolerance of {tolerance}, and the \
                 other {excused} as closely as those columns allow",
                rows - excused
            ),
        })
    }

    /// The simulator must be in the row's state.
    fn check(&mut self, row: &Transition, logged_state: &[f64]) -> Result<()> {
        let ours = Step::take(&mut self.simulator, &row.action)?;
        let lags =
            matches!(self.task.rules, Rules::Gymnasium(rules) if rules.carries_a_lagging_value());
        let mut slack = Slack {
            next_obs: vec![0.0; self.compared_observations(row)],
            reward: if lags { USUAL_LAG } else { 0.0 },
            terminal_may_differ: false,
        };
        let Some(cause) = ours.difference(row, self.tolerance, &slack) else {
            return Ok(());
        };
        if lags {
            slack.reward = LARGEST_LAG;
            if ours.difference(row, self.tolerance, &slack).is_none() {
                self.lagging.add(self.rows, row, &cause);
                return Ok(());
            }
        }
        // Once the dataset is certain to be refused, the variants would only cost time.
        if self.wrong.rows == 0 {
            self.widen_by_sensitivity(&mut slack, &ours, logged_state, &row.action)?;
            if ours.difference(row, self.tolerance, &slack).is_none() {
                self.sensitive_rows += 1;
                return Ok(());
            }
        }
        Err(anyhow!(cause))
    }

    fn compared_observations(&self, row: &Transition) -> usize {
        match self.task.rules {
            // Only the positions, which leave out x and y.
            Rules::Gymnasium(rules) if rules.solver_stops_early() => {
                self.task.mujoco.nq() as usize - 2
            }
            _ => row.next_obs.len(),
        }
    }

    fn widen_by_sensitivity(
        &mut self,
        slack: &mut Slack,
        ours: &Step,
        logged_state: &[f64],
        action: &[f32],
    ) -> Result<()> {
        let mut stream = Streams::new("variants of a logged state", &[]).stream(0);
        let lag = slack.reward;
        for _ in 0..VARIANTS {
            self.place_variant(logged_state, &mut stream);
            let variant = Step::take(&mut self.simulator, action)?;
            for (index, slack) in slack.next_obs.iter_mut().enumerate() {
                *slack =
                    slack.max(SPREADS * (variant.next_obs[index] - ours.next_obs[index]).abs());
            }
            slack.reward = slack
                .reward
                .max(lag + SPREADS * (variant.reward - ours.reward).abs());
            slack.terminal_may_differ |= variant.terminal != ours.terminal;
        }
        Ok(())
    }

    /// A state that might have been logged as this one, after some earlier action.
    fn place_variant(&mut self, logged_state: &[f64], stream: &mut Stream) {
        let rounding = 2.0 * f64::from(f32::EPSILON);
        let mut state = logged_state.to_vec();
        for value in &mut state {
            *value *= 1.0 + stream.between(-rounding, rounding);
        }
        let mut earlier_action = Vec::new();
        for bounds in self.task.action_bounds() {
            earlier_action.push(stream.between(bounds.low.into(), bounds.high.into()) as f32);
        }
        self.simulator.place(&state);
        self.simulator.warm_start_from(&earlier_action);
    }
}
