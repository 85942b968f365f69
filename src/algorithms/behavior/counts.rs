//! Discrete actions in finitely many states.
//!
//! ```text
//! b(a | s) = (n(s, a) + α p(a)) / (n(s) + α)
//! ```
//!
//! The counts leave out the row's own episode, and p is the action's share of all other rows.

use std::ops::Range;

use super::folds::groups;
use super::probabilities::{Calibration, Probabilities};
use crate::domain::{Logs, States, place_of_largest};

/// The values of α, of which the one with the best held-out likelihood is taken.
const SMOOTHINGS: [f64; 9] = [0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e4];

struct Counts<'a> {
    state_of_row: &'a [usize],
    action_of_row: Vec<usize>,
    of_pair: Vec<Vec<f64>>,
    of_state: Vec<f64>,
    /// Each starts at a half, so that no action is impossible.
    of_action: Vec<f64>,
    total: f64,
}

impl Counts<'_> {
    fn add(&mut self, rows: Range<usize>, sign: f64) {
        for row in rows {
            let state = self.state_of_row[row];
            let action = self.action_of_row[row];
            self.of_pair[state][action] += sign;
            self.of_state[state] += sign;
            self.of_action[action] += sign;
            self.total += sign;
        }
    }

    fn chance(&self, row: usize, action: usize, smoothing: f64) -> f64 {
        let state = self.state_of_row[row];
        let overall = self.of_action[action] / self.total;
        (self.of_pair[state][action] + smoothing * overall) / (self.of_state[state] + smoothing)
    }

    fn log_chance_of_logged(&self, row: usize, smoothing: f64) -> f64 {
        libm::log(self.chance(row, self.action_of_row[row], smoothing))
    }

    /// Hands `visit` each row, while its group is left out.
    fn hold_out(&mut self, groups: &[Range<usize>], mut visit: impl FnMut(&Self, usize)) {
        for rows in groups {
            self.add(rows.clone(), -1.0);
            for row in rows.clone() {
                visit(self, row);
            }
            self.add(rows.clone(), 1.0);
        }
    }
}

pub fn estimate(logs: &Logs, states: &States) -> Probabilities {
    let actions = logs.action(0).len();
    let action_of = |row| place_of_largest(logs.action(row));
    let mut counts = Counts {
        state_of_row: &states.of_row,
        action_of_row: (0..logs.rows()).map(action_of).collect(),
        of_pair: vec![vec![0.0; actions]; states.count()],
        of_state: vec![0.0; states.count()],
        of_action: vec![0.5; actions],
        total: 0.5 * actions as f64,
    };
    counts.add(0..logs.rows(), 1.0);
    let groups = groups(logs);

    let mut likelihoods = SMOOTHINGS.map(|smoothing| (0.0, smoothing));
    counts.hold_out(&groups, |counts, row| {
        for (likelihood, smoothing) in &mut likelihoods {
            *likelihood += counts.log_chance_of_logged(row, *smoothing);
        }
    });
    likelihoods.sort_by(|first, second| second.0.total_cmp(&first.0));
    let (_, smoothing) = likelihoods[0];

    let mut logp = Vec::with_capacity(logs.rows());
    let mut calibration = Calibration::default();
    counts.hold_out(&groups, |counts, row| {
        logp.push(counts.log_chance_of_logged(row, smoothing));
        for action in 0..actions {
            let chance = counts.chance(row, action, smoothing);
            calibration.record(chance, action == counts.action_of_row[row]);
        }
    });
    Probabilities {
        model: "counts",
        logp,
        calibration,
    }
}
