//! The next actions that stand for a target's in one batch.

use crate::domain::Distribution;
use crate::nn::Matrix;
use crate::random::Stream;

/// Up to so many discrete actions, a pass over each costs less than the noise of drawing would.
const MOST_SUMMED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expectation {
    /// The target has only one.
    OneAction,
    /// Every discrete action, by its chance.
    Sum,
    /// Two independent draws, afresh in each batch.
    TwoDraws,
}

impl Expectation {
    pub fn over(actions: &Distribution) -> Self {
        match actions {
            _ if actions.is_deterministic() => Self::OneAction,
            Distribution::Categorical(_) if actions.width() <= MOST_SUMMED => Self::Sum,
            _ => Self::TwoDraws,
        }
    }

    /// The next actions of each row.
    pub fn count(self, actions: &Distribution) -> usize {
        match self {
            Self::OneAction => 1,
            Self::Sum => actions.width(),
            Self::TwoDraws => 2,
        }
    }

    /// Appends the weight of each of a row's next actions, and the action itself if it was drawn.
    pub(super) fn choose(
        self,
        actions: &Distribution,
        row: usize,
        stream: &mut Stream,
        weights: &mut Vec<f64>,
        drawn: &mut Matrix,
    ) {
        match self {
            Self::OneAction => weights.push(1.0),
            Self::Sum => weights.extend(
                actions
                    .parameters()
                    .row(row)
                    .iter()
                    .map(|&it| f64::from(it)),
            ),
            Self::TwoDraws => {
                for _ in 0..2 {
                    weights.push(0.5);
                    actions.draw(row, stream, drawn.push_row());
                }
            }
        }
    }
}
