//! An exact action-value function over finitely many states.

use super::labels::place_of_largest;
use super::states::StateIndex;

pub struct ValueTable {
    pub states: StateIndex,
    pub actions: usize,
    /// Q of each state and action, with 1, 2, 3, … steps left. The last entry holds for any more.
    pub by_steps_left: Vec<Vec<f32>>,
}

impl ValueTable {
    /// Of [s, a]. A state that is not in the table is taken to be like the others, on average.
    pub(super) fn value(&self, pair: &[f32], steps_left: usize) -> f64 {
        let (obs, action) = pair.split_at(pair.len() - self.actions);
        let action = place_of_largest(action);
        let q = &self.by_steps_left[steps_left.clamp(1, self.by_steps_left.len()) - 1];
        match self.states.find(obs) {
            Some(state) => q[state * self.actions + action].into(),
            None => {
                let sum: f64 = q[action..]
                    .iter()
                    .step_by(self.actions)
                    .map(|&it| f64::from(it))
                    .sum();
                sum / self.states.obs.rows() as f64
            }
        }
    }
}
