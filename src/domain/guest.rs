//! A policy that has its own order of actions and columns, fitted to those of some logs or a task.

use anyhow::Result;

use super::distribution::Distribution;
use super::labels::ActionLabels;
use super::policy::{Actions, Gap, Policy};
use super::space::ActionSpace;
use crate::nn::Matrix;
use crate::random::Stream;

/// What a policy is handed for one column of the host's observation.
#[derive(Clone, Debug, PartialEq)]
pub enum Feed {
    AsItIs,
    /// A number for each category.
    Numbers(Vec<f32>),
    /// A number becomes its place in this list.
    Places(Vec<f32>),
    /// A number says which of so many inputs is 1.
    StateNumber(usize),
    /// So many inputs, and which of them is 1 for each category.
    OneHot {
        width: usize,
        places: Vec<usize>,
    },
}

impl Feed {
    /// A value that no table has a row for.
    pub const UNLISTED: f32 = f32::MIN_POSITIVE;

    pub fn width(&self) -> usize {
        match self {
            Self::OneHot { width, .. } | Self::StateNumber(width) => *width,
            _ => 1,
        }
    }

    /// Says whether the policy has an input for this value.
    fn write(&self, value: f32, inputs: &mut [f32]) -> bool {
        let category = |count: usize| (value as usize).min(count - 1);
        match self {
            Self::AsItIs => inputs[0] = value,
            Self::Numbers(numbers) => inputs[0] = numbers[category(numbers.len())],
            Self::Places(numbers) => {
                let place = numbers.iter().position(|&number| number == value);
                inputs[0] = place.map_or(Self::UNLISTED, |place| place as f32);
            }
            Self::StateNumber(width) => {
                if value.fract() != 0.0 || !(0.0..*width as f32).contains(&value) {
                    return false;
                }
                inputs[value as usize] = 1.0;
            }
            Self::OneHot { places, .. } => inputs[places[category(places.len())]] = 1.0,
        }
        true
    }
}

pub struct Fitting {
    /// In the order of the policy's inputs: a column of the host, and how it is fed.
    pub inputs: Vec<(usize, Feed)>,
    /// The host's discrete actions, and the place among them of each of the policy's.
    pub actions: Option<(ActionLabels, Vec<Option<usize>>)>,
}

pub struct Guest {
    policy: Box<dyn Policy>,
    inputs: Vec<(usize, Feed)>,
    places: Vec<Option<usize>>,
    space: ActionSpace,
}

impl Guest {
    /// A policy that fits as it is comes back unwrapped.
    pub fn fit(policy: Box<dyn Policy>, fitting: Fitting) -> Box<dyn Policy> {
        let Fitting { inputs, actions } = fitting;
        let (space, places) = match actions {
            Some((labels, places)) => (ActionSpace::discrete(labels), places),
            None => (policy.action_space().clone(), Vec::new()),
        };
        let mut numbered = inputs.iter().enumerate();
        let takes_obs = numbered.all(|(place, input)| *input == (place, Feed::AsItIs));
        if takes_obs && space.labels == policy.action_space().labels {
            return policy;
        }
        Box::new(Self {
            policy,
            inputs,
            places,
            space,
        })
    }

    /// The policy's inputs, and the rows that it has none for.
    fn fed(&self, obs: &Matrix) -> (Matrix, Vec<usize>) {
        let width = self.inputs.iter().map(|(_, feed)| feed.width()).sum();
        let mut inputs = Matrix::zeros(obs.rows(), width);
        let mut unknown = Vec::new();
        for row in 0..obs.rows() {
            let mut next = 0;
            for (column, feed) in &self.inputs {
                if !feed.write(obs.row(row)[*column], &mut inputs.row_mut(row)[next..]) {
                    unknown.push(row);
                }
                next += feed.width();
            }
        }
        (inputs, unknown)
    }
}

impl Policy for Guest {
    fn action_space(&self) -> &ActionSpace {
        &self.space
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        if !self.space.is_discrete() {
            return self.policy.act(&self.fed(obs).0, stream, actions);
        }
        actions.draw_from(&self.distribution(obs)?, stream);
        Ok(())
    }

    fn distribution(&self, obs: &Matrix) -> Result<Distribution> {
        let (inputs, unknown) = self.fed(obs);
        let own = match self.policy.distribution(&inputs)? {
            Distribution::Categorical(own) => own,
            continuous => return Ok(continuous),
        };
        let mut chances = Matrix::zeros(obs.rows(), self.space.width());
        for row in 0..obs.rows() {
            for (chance, place) in own.row(row).iter().zip(&self.places) {
                if let Some(place) = *place {
                    chances.row_mut(row)[place] += chance;
                }
            }
        }
        for row in unknown {
            chances.row_mut(row).fill(0.0);
        }
        Ok(Distribution::Categorical(chances))
    }

    fn explain_gap(&self, obs: &[f32]) -> Option<Gap> {
        let (inputs, unknown) = self.fed(&Matrix::from_values(1, obs.len(), obs));
        if !unknown.is_empty() {
            return Some(Gap::UnlistedState);
        }
        if let Some(gap) = self.policy.explain_gap(inputs.row(0)) {
            return Some(gap);
        }
        let labels = self.policy.action_space().labels.as_ref()?;
        let distribution = self.policy.distribution(&inputs).ok()?;
        let chances = distribution.parameters().row(0);
        let unknown =
            (0..chances.len()).filter(|&it| self.places[it].is_none() && chances[it] > 0.0);
        let likeliest =
            unknown.max_by(|&first, &second| chances[first].total_cmp(&chances[second]))?;
        Some(Gap::UnknownAction(labels.0[likeliest].clone()))
    }

    fn guess_error(&self) -> f64 {
        self.policy.guess_error()
    }
}
