//! Whether the logs can tell what a policy's actions do.
//!
//! Where the logged actions follow from the state, or never vary, no model can tell their effect from
//! the state's, and all models may agree on the same wrong answer.

use crate::algorithms::ridge::ridge;
use crate::algorithms::scaling::Scaling;
use crate::domain::{ActionSpace, Distribution, Logs};
use crate::evaluation::linear::solve;
use crate::evaluation::statistics::mean_of;
use crate::nn::{Activation, Frozen, Matrix};
use crate::random::Streams;

const MOST_ROWS: usize = 10_000;
/// Actions that differ by less than this share of the action bound count as the same.
const RESOLUTION: f64 = 1e-3;

/// How far the policy's actions are from a linear fit of the logged ones, by Mahalanobis's distance.
/// For the logged actions themselves it is 1. `targets` is the policy at each row.
pub fn action_surprise(logs: &Logs, targets: &Distribution, space: &ActionSpace) -> f64 {
    let rows: Vec<_> = (0..logs.rows())
        .step_by(logs.rows().div_ceil(MOST_ROWS))
        .collect();
    let (obs, actions) = logs.obs_and_actions(&rows);
    let obs = Scaling::of_matrix(&obs).applied_to(obs);
    let mut buffers = Vec::new();
    let usual = Frozen::new(&ridge(&obs, &actions), Activation::Relu).forward(&obs, &mut buffers);

    let width = space.width();
    let second_moment = |actions: &Matrix, first: usize, second: usize| {
        let residual = |index: usize, component: usize| {
            let action = actions.row(index)[component];
            f64::from((action - usual.row(index)[component]) / space.bounds[component].half_width())
        };
        mean_of((0..rows.len()).map(|index| residual(index, first) * residual(index, second)))
    };
    let mut drawn = Matrix::zeros(rows.len(), width);
    let mut stream = Streams::new("action surprise", &[]).stream(0);
    for (index, &row) in rows.iter().enumerate() {
        targets.draw(row, &mut stream, drawn.row_mut(index));
    }
    let mut equations = Vec::new();
    for first in 0..width {
        let mut equation = Vec::new();
        for actions in [&actions, &drawn] {
            equation.extend((0..width).map(|second| second_moment(actions, first, second)));
        }
        equation[first] += RESOLUTION * RESOLUTION;
        equations.push(equation);
    }
    let ratios = solve(equations);
    mean_of((0..width).map(|component| ratios[component][component])).sqrt()
}
