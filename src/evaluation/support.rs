//! Discrete actions that a target takes and the logs never show.
//!
//! Weights that are divided by their sum hide these: they give the value of another policy, which
//! takes the logged actions in their place.

use crate::domain::{ActionSpace, Distribution, Gap, Logs, ObsColumns, States, place_of_largest};

/// Chances in f32 add up to 1 no better than this.
const ROUNDING: f64 = 1e-4;

pub struct Unsupported {
    /// At each row, the target's chance of such an action.
    pub chances: Vec<f64>,
    /// The first observation at which that chance is largest.
    obs: Vec<f32>,
    cause: Cause,
}

enum Cause {
    /// No row has the action with this label.
    Nowhere(String),
    /// No row of this state has it.
    NotHere(String),
    /// The target's chances add up to less than 1.
    NoAction,
}

impl Unsupported {
    /// Where states are finite, an action must be logged in the state where it is taken.
    pub fn find(
        logs: &Logs,
        actions: &Distribution,
        space: &ActionSpace,
        explain_gap: impl Fn(&[f32]) -> Option<Gap>,
    ) -> Option<Self> {
        let labels = space.labels.as_ref()?;
        let states = States::of(logs);
        let state_of = |row: usize| states.as_ref().map_or(0, |states| states.of_row[row]);
        let count = states.as_ref().map_or(1, States::count);
        let mut is_logged = vec![vec![false; space.width()]; count];
        for row in 0..logs.rows() {
            is_logged[state_of(row)][place_of_largest(logs.action(row))] = true;
        }

        let target = actions.parameters();
        let mut chances = Vec::with_capacity(logs.rows());
        let mut worst = 0;
        for row in 0..logs.rows() {
            let mut chance = 1.0;
            for (&own, &is_logged) in target.row(row).iter().zip(&is_logged[state_of(row)]) {
                if is_logged {
                    chance -= f64::from(own);
                }
            }
            chances.push(if chance > ROUNDING { chance } else { 0.0 });
            if chances[row] > chances[worst] {
                worst = row;
            }
        }
        if chances[worst] == 0.0 {
            return None;
        }

        let mut unlogged = target.row(worst).to_vec();
        for (chance, &is_logged) in unlogged.iter_mut().zip(&is_logged[state_of(worst)]) {
            if is_logged {
                *chance = 0.0;
            }
        }
        let action = place_of_largest(&unlogged);
        let label = labels.0[action].clone();
        let cause = match explain_gap(logs.obs(worst)) {
            Some(Gap::UnknownAction(label)) => Cause::Nowhere(label),
            _ if unlogged[action] == 0.0 => Cause::NoAction,
            _ if is_logged.iter().any(|state| state[action]) => Cause::NotHere(label),
            _ => Cause::Nowhere(label),
        };
        Some(Self {
            chances,
            obs: logs.obs(worst).to_vec(),
            cause,
        })
    }

    pub fn describe(&self, columns: &ObsColumns) -> String {
        let obs = columns.describe(&self.obs);
        match &self.cause {
            Cause::Nowhere(label) => {
                format!("the target takes the action `{label}`, which the logs never show")
            }
            Cause::NotHere(label) => {
                format!(
                    "the target takes the action `{label}` at {obs}, where the logs never show it"
                )
            }
            Cause::NoAction => format!("the target's chances at {obs} add up to less than 1"),
        }
    }
}
