//! When an episode ends.
//!
//! Most tasks end when one observation passes a threshold. Such a rule can be read off the logs
//! exactly, and holds far from them, where a classifier would go by whatever else was usual at a
//! fall. The terminals that no threshold explains are left to the networks, as a chance.

use crate::domain::Logs;

/// A threshold is believed if unrelated terminals would fit it less often than this.
const COINCIDENCE: f64 = 0.01;

/// An episode ends when `sign` × this observation is above `limit`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub column: usize,
    pub sign: f32,
    pub limit: f32,
}

impl Threshold {
    fn excess(self, obs: &[f32]) -> f32 {
        self.sign * obs[self.column] - self.limit
    }

    pub fn is_passed(self, obs: &[f32]) -> bool {
        self.excess(obs) > 0.0
    }
}

pub struct Terminals {
    pub thresholds: Vec<Threshold>,
    /// The terminal rows that pass none of them.
    pub unexplained: Vec<usize>,
}

impl Terminals {
    /// Takes the threshold that explains the most terminals, again and again.
    pub fn of(logs: &Logs) -> Self {
        let mut unexplained: Vec<_> = (0..logs.rows()).filter(|&row| logs.terminal[row]).collect();
        let mut thresholds = Vec::new();
        let candidates = edges_of_survival(logs);
        let survivors = (logs.rows() - unexplained.len()) as f64;
        loop {
            let excesses = |edge: &Threshold| {
                let all = unexplained
                    .iter()
                    .map(|&row| edge.excess(logs.next_obs.row(row)));
                all.filter(|&excess| excess > 0.0).collect::<Vec<_>>()
            };
            // Among equals the first wins, since positions come before velocities.
            let Some(&best) = candidates
                .iter()
                .rev()
                .max_by_key(|edge| excesses(edge).len())
            else {
                break;
            };
            let explained = excesses(&best);
            let base_rate = unexplained.len() as f64 / (survivors + unexplained.len() as f64);
            let by_chance = candidates.len() as f64 * libm::pow(base_rate, explained.len() as f64);
            if by_chance > COINCIDENCE {
                break;
            }
            let nearest = explained.into_iter().fold(f32::MAX, f32::min);
            unexplained.retain(|&row| !best.is_passed(logs.next_obs.row(row)));
            thresholds.push(Threshold {
                limit: best.limit + nearest / 2.0,
                ..best
            });
        }
        Self {
            thresholds,
            unexplained,
        }
    }
}

/// For each observation, the most and the least that it was in an episode that went on.
fn edges_of_survival(logs: &Logs) -> Vec<Threshold> {
    let mut edges = Vec::new();
    for column in 0..logs.obs_width() {
        for sign in [-1.0, 1.0] {
            edges.push(Threshold {
                column,
                sign,
                limit: f32::MIN,
            });
        }
    }
    for row in (0..logs.rows()).filter(|&row| !logs.terminal[row]) {
        let obs = logs.next_obs.row(row);
        for edge in &mut edges {
            edge.limit = edge.limit.max(edge.sign * obs[edge.column]);
        }
    }
    edges
}
