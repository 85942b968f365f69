//! Long transitions of the target in a learned model.
//!
//! FQE must guess Q at every (s′, π(s′)), where the data has nothing, and each wrong guess is added
//! up over 1 / (1 − γ) steps. A model instead carries each logged transition on under the target for
//! several steps, which gives fewer guesses, and training rows at the places where they are made.

use anyhow::Result;
use rayon::prelude::*;

use crate::algorithms::trainer::Checkpoints;
use crate::domain::{Distribution, Env, Episodes, Logs, Policy, Rollout};
use crate::nn::Matrix;
use crate::random::Streams;

/// Rows that are rolled out side by side.
const BATCH: usize = 240;
/// One batch in `LONG_ROLLOUT_EVERY` is followed for `FURTHER_TRANSITIONS` more transitions, which
/// reach the target's own states.
const LONG_ROLLOUT_EVERY: usize = 4;
const FURTHER_TRANSITIONS: usize = 4;

/// The rewards of these transitions are discounted sums.
pub struct Imagined {
    pub logs: Logs,
    /// One draw each, if the target samples.
    pub next_actions: Distribution,
    /// The steps in each.
    pub span: usize,
}

struct Rows {
    logs: Logs,
    next_actions: Matrix,
}

impl Rows {
    fn push(
        &mut self,
        pair: &[f32],
        reward: f64,
        next_obs: &[f32],
        next_action: &[f32],
        terminal: bool,
    ) {
        self.logs.pairs.push_row().copy_from_slice(pair);
        self.logs.reward.push(reward);
        self.logs.next_obs.push_row().copy_from_slice(next_obs);
        self.next_actions.push_row().copy_from_slice(next_action);
        self.logs.terminal.push(terminal);
    }
}

pub struct Imagination<'a> {
    pub logs: &'a Logs,
    pub policy: &'a dyn Policy,
    pub gamma: f64,
    pub span: usize,
    pub checkpoints: &'a dyn Checkpoints,
}

impl Imagination<'_> {
    /// One transition starts from each of up to `most_starts` logged rows, and some go on from where
    /// they end. `env` gives the model for a batch.
    pub fn run<E: Env>(
        &self,
        most_starts: usize,
        env: impl Fn(usize) -> E + Sync,
    ) -> Result<Imagined> {
        let batches = self.logs.rows().div_ceil(BATCH);
        let chosen: Vec<_> = (0..batches.min(most_starts.div_ceil(BATCH))).collect();
        let mut all = self.empty();
        // A few at a time, so that the transitions are not held twice.
        for some in chosen.chunks(64) {
            let parts = some
                .par_iter()
                .map(|&batch| self.batch(batch, batches, env(batch)));
            for Rows { logs, next_actions } in parts.collect::<Result<Vec<_>>>()? {
                for row in 0..logs.rows() {
                    let next_obs = logs.next_obs.row(row);
                    all.push(
                        logs.pairs.row(row),
                        logs.reward[row],
                        next_obs,
                        next_actions.row(row),
                        logs.terminal[row],
                    );
                }
            }
        }
        Ok(Imagined {
            logs: all.logs,
            next_actions: Distribution::Certain(all.next_actions),
            span: self.span,
        })
    }

    fn empty(&self) -> Rows {
        Rows {
            logs: Logs {
                pairs: Matrix::zeros(0, self.logs.pairs.cols()),
                next_obs: Matrix::zeros(0, self.logs.obs_width()),
                ..Logs::default()
            },
            next_actions: Matrix::zeros(0, self.policy.action_space().width()),
        }
    }

    fn batch(&self, batch: usize, batches: usize, env: impl Env) -> Result<Rows> {
        self.checkpoints.pause()?;
        let logs = self.logs;
        // Far-apart rows, so that the long rollouts are spread over all episodes.
        let rows: Vec<_> = (batch..logs.rows()).step_by(batches).collect();
        let stream = Streams::new("imagined steps", &[]).stream(batch as u64);
        let mut rollout = Rollout::new(env, self.policy, logs.next_obs.select(&rows), stream)?;
        rollout.episodes.ended = rows.iter().map(|&row| logs.terminal[row]).collect();
        let mut starts = logs.pairs.select(&rows);
        let mut returns: Vec<_> = rows.iter().map(|&row| logs.reward[row]).collect();
        let mut running: Vec<_> = (0..rows.len()).collect();
        let mut imagined = self.empty();

        let is_long = batch.is_multiple_of(LONG_ROLLOUT_EVERY);
        for transition in 0..=if is_long { FURTHER_TRANSITIONS } else { 0 } {
            // The first step of the first transition is the logged one.
            for step in usize::from(transition == 0)..self.span {
                rollout.step()?;
                let discount = libm::pow(self.gamma, step as f64);
                for (sum, reward) in returns.iter_mut().zip(&rollout.episodes.rewards) {
                    *sum += discount * reward;
                }
            }
            let Episodes { obs, ended, .. } = &rollout.episodes;
            for &episode in &running {
                let action = rollout.actions.values.row(episode);
                imagined.push(
                    starts.row(episode),
                    returns[episode],
                    obs.row(episode),
                    action,
                    ended[episode],
                );
                rollout.write_pair(episode, starts.row_mut(episode));
            }
            running.retain(|&episode| !ended[episode]);
            returns.fill(0.0);
        }
        Ok(imagined)
    }
}
