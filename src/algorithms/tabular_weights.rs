//! A target in the MDP that counting the logs gives: its marginal weights, and its episodes.

use anyhow::Result;

use super::empirical::{EmpiricalMdp, Solution, Unlogged};
use crate::domain::{Discounting, Logs};
use crate::evaluation::estimates::NOTABLE_SHARE;
use crate::evaluation::marginal::MarginalWeights;
use crate::evaluation::risk::{Risk, Statistic, last_step_that_counts};
use crate::evaluation::statistics::Interval;
use crate::evaluation::target::TargetPairs;
use crate::nn::Matrix;
use crate::random::{Stream, Streams};

const RESAMPLES: u64 = 100;
const EPISODES: usize = 50_000;
/// A resample's own noise only widens the bounds, so it gets fewer.
const EPISODES_OF_A_RESAMPLE: usize = 5000;
/// Long episodes are fewer: a tenth at least, and no more than take this many steps for each.
const STEPS_FOR_EACH: usize = 100;

type Pause<'a> = &'a dyn Fn() -> Result<()>;

pub struct CountedTarget<'a> {
    logs: &'a Logs,
    mdp: EmpiricalMdp,
    discounting: Discounting,
    /// Of each action in each state. Where the target takes an action without rows, it acts as the logs do.
    chances: Matrix,
    /// Its chance of such an action, in each state.
    unlogged: Vec<f64>,
}

/// What episodes are drawn from.
struct Pools {
    /// The rows of each pair.
    rows: Vec<Vec<usize>>,
    /// The first state of each episode.
    starts: Vec<usize>,
}

impl Pools {
    fn resampled(&self, stream: &mut Stream) -> Self {
        let mut resample = |pool: &Vec<usize>| -> Vec<_> {
            let draws = pool.iter().map(|_| pool[stream.below(pool.len())]);
            draws.collect()
        };
        Self {
            starts: resample(&self.starts),
            rows: self.rows.iter().map(resample).collect(),
        }
    }
}

impl<'a> CountedTarget<'a> {
    /// If actions are discrete and states are finite.
    pub fn of(pairs: &TargetPairs<'a>, discounting: Discounting) -> Option<Self> {
        let logs = pairs.logs;
        pairs.space.labels.as_ref()?;
        let mdp = EmpiricalMdp::of(logs)?;
        let mut sums = vec![0.0; mdp.counts.len()];
        for (row, &state) in mdp.states.of_row.iter().enumerate() {
            for (pair, &chance) in mdp.pairs_of(state).zip(pairs.actions.parameters().row(row)) {
                if mdp.counts[pair] > 0.0 {
                    sums[pair] += f64::from(chance);
                }
            }
        }
        let mut chances = Matrix::zeros(mdp.states.count(), mdp.actions);
        let mut unlogged = vec![1.0; mdp.states.count()];
        for (state, unlogged) in unlogged.iter_mut().enumerate() {
            let visits: f64 = mdp.counts[mdp.pairs_of(state)].iter().sum();
            if visits == 0.0 {
                continue;
            }
            *unlogged -= sums[mdp.pairs_of(state)].iter().sum::<f64>() / visits;
            for (pair, chance) in mdp.pairs_of(state).zip(chances.row_mut(state)) {
                *chance = ((sums[pair] + *unlogged * mdp.counts[pair]) / visits).max(0.0) as f32;
            }
        }
        Some(Self {
            logs,
            mdp,
            discounting,
            chances,
            unlogged,
        })
    }

    pub fn marginal_weights(&self, pause: Pause) -> Result<MarginalWeights> {
        let mdp = &self.mdp;
        let unlogged = Unlogged::LikeItsState;
        let solution = Solution::new(mdp, &self.chances, self.discounting, unlogged, pause)?;
        let mut total = vec![0.0; mdp.states.count()];
        let mut last = total.clone();
        solution.follow(pause, |time, masses| {
            for (sum, mass) in total.iter_mut().zip(masses) {
                *sum += mass;
            }
            if self.discounting.horizon.steps() == Some(time + 1) {
                last = masses.to_vec();
            }
        })?;
        let of_rows = |masses: &[f64]| {
            let weight = |row: usize| {
                let state = mdp.states.of_row[row];
                let pair = mdp.pair_of_row(self.logs, row);
                let chance = self.chances.row(state)[pair % mdp.actions];
                masses[state] * f64::from(chance) / mdp.counts[pair]
            };
            (0..self.logs.rows()).map(weight).collect()
        };
        let met = total.iter().zip(&self.unlogged);
        let met: f64 = met.map(|(mass, chance)| mass * chance).sum();
        let warning =
            || format!("an episode of the target takes {met:.3} steps that the logs lack");
        Ok(MarginalWeights {
            total: of_rows(&total),
            last: of_rows(&last),
            warning: (met > NOTABLE_SHARE).then(warning),
        })
    }

    /// Each step of an episode is a logged row of its state and action. The bounds come from resampling
    /// the rows of each pair, so they are left out if there is a `warning`.
    pub fn risks(
        &self,
        statistics: &[Statistic],
        warning: Option<String>,
        seed: u64,
        pause: Pause,
    ) -> Result<Vec<Risk>> {
        let mut pools = Pools {
            rows: vec![Vec::new(); self.mdp.counts.len()],
            starts: Vec::new(),
        };
        for row in 0..self.logs.rows() {
            pools.rows[self.mdp.pair_of_row(self.logs, row)].push(row);
            if self.logs.step[row] == 0 {
                pools.starts.push(self.mdp.states.of_row[row]);
            }
        }
        let streams = Streams::new("empirical episodes", &[seed]);
        let returns = self.returns(&pools, EPISODES, &mut streams.stream(0));
        let weights = self.marginal_weights(pause)?;
        let warning = warning.or(weights.warning.clone());
        let mut resamples = vec![Vec::new(); statistics.len()];
        for resample in (1..=RESAMPLES).filter(|_| warning.is_none()) {
            pause()?;
            let stream = &mut streams.stream(resample);
            let returns = self.returns(&pools.resampled(stream), EPISODES_OF_A_RESAMPLE, stream);
            for (values, statistic) in resamples.iter_mut().zip(statistics) {
                values.push(statistic.of(&returns));
            }
        }
        let risk = |(statistic, resampled): (&Statistic, Vec<f64>)| Risk {
            value: Some(statistic.of(&returns)),
            bounds: warning.is_none().then(|| Interval::middle_95(resampled)),
            effective_episodes: weights.effective_episodes(pools.starts.len()),
            warning: warning.clone().unwrap_or_default(),
        };
        Ok(statistics.iter().zip(resamples).map(risk).collect())
    }

    /// In order, each with a weight of 1.
    fn returns(&self, pools: &Pools, episodes: usize, stream: &mut Stream) -> Vec<(f64, f64)> {
        let most_steps = last_step_that_counts(self.discounting);
        let mut returns = Vec::new();
        let mut steps = 0;
        while returns.len() < episodes
            && (returns.len() < episodes / 10 || steps < episodes * STEPS_FOR_EACH)
        {
            let mut state = pools.starts[stream.below(pools.starts.len())];
            let mut discount = 1.0;
            let mut sum = 0.0;
            for _ in 0..most_steps {
                let Some(action) = stream.pick(self.chances.row(state)) else {
                    break;
                };
                let rows = &pools.rows[state * self.mdp.actions + action];
                let row = rows[stream.below(rows.len())];
                sum += discount * self.logs.reward[row];
                discount *= self.discounting.gamma;
                steps += 1;
                match self.mdp.states.of_next[row] {
                    Some(next) => state = next,
                    None => break,
                }
            }
            returns.push((sum, 1.0));
        }
        returns.sort_by(|first, second| first.0.total_cmp(&second.0));
        returns
    }
}
