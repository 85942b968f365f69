//! A policy that is a function of the program which runs the study, as one written in Python is.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::distribution::Distribution;
use super::head::SUM_TOLERANCE;
use super::labels::{ActionLabels, ObsColumns, label_number, place_of, place_of_largest};
use super::policy::{Actions, Gap, Policy};
use super::space::ActionSpace;
use crate::nn::Matrix;
use crate::random::Stream;

/// It is given a batch of observations, and what their columns are. Any thread may call it.
pub type Function = Arc<dyn Fn(&Matrix, &ObsColumns) -> Result<Reply> + Send + Sync>;

/// What a function returns for a batch. Its values run row by row.
pub enum Reply {
    /// For each observation: a continuous action, the number that names a discrete one, or the probability of each.
    Numbers { shape: Vec<usize>, values: Vec<f64> },
    /// A discrete action for each observation.
    Labels(Vec<String>),
    /// For each observation, the probabilities of these actions.
    Chances {
        labels: Vec<String>,
        values: Vec<f64>,
    },
}

pub struct FunctionPolicy {
    pub name: String,
    pub function: Function,
    pub columns: ObsColumns,
    pub space: ActionSpace,
    /// The actions that its numbers and its columns of probabilities stand for, if the user has said.
    pub labels: Option<ActionLabels>,
    /// Whether the bounds are limits. Otherwise they only give the scale of the actions.
    pub clips: bool,
    /// Whether it takes the likeliest action of each row of probabilities.
    pub takes_mode: bool,
}

/// The probabilities of some actions, which need not be the logs', row by row.
struct Chances {
    labels: Vec<String>,
    values: Vec<f64>,
}

impl Chances {
    fn certain(chosen: Vec<String>) -> Self {
        let mut labels = chosen.clone();
        labels.sort();
        labels.dedup();
        let mut values = Vec::new();
        for own in &chosen {
            values.extend(labels.iter().map(|label| f64::from(label == own)));
        }
        Self { labels, values }
    }

    fn rows(&self) -> impl Iterator<Item = &[f64]> {
        self.values.chunks_exact(self.labels.len())
    }
}

/// The width of a reply that has a row for each of so many observations. Dimensions of length 1 do not count.
fn width_of(shape: &[usize], rows: usize) -> Option<usize> {
    let (&first, rest) = shape.split_first()?;
    let is_flat = rest.iter().filter(|&&length| length != 1).count() <= 1;
    (first == rows && is_flat).then(|| rest.iter().product())
}

impl FunctionPolicy {
    fn blame(&self, cause: anyhow::Error) -> anyhow::Error {
        anyhow!("the function `{}` {cause}", self.name)
    }

    fn continuous(&self, obs: &Matrix, reply: Reply) -> Result<Matrix> {
        let rows = obs.rows();
        let width = self.space.width();
        let Reply::Numbers { shape, values } = reply else {
            bail!(
                "returned labels, but the logs' actions are continuous: return numbers of shape [rows, {width}]"
            );
        };
        ensure!(
            width_of(&shape, rows) == Some(width),
            "returned the shape {shape:?} for a batch of {rows} observations: return [{rows}, {width}], an action for each"
        );
        let mut actions = Matrix::zeros(rows, width);
        for (row, values) in values.chunks_exact(width).enumerate() {
            for ((action, &value), bounds) in actions
                .row_mut(row)
                .iter_mut()
                .zip(values)
                .zip(&self.space.bounds)
            {
                *action = value as f32;
                ensure!(
                    action.is_finite(),
                    "returned {value} for the observation {}: return finite actions, also beyond the logged states",
                    self.columns.describe(obs.row(row))
                );
                if self.clips {
                    *action = bounds.clip(*action);
                }
            }
        }
        Ok(actions)
    }

    /// The actions that a row of unnamed probabilities is about. Numbered ones keep their numbers, though the logs
    /// lack some of them.
    fn labels_of_columns(&self, width: usize, known: &ActionLabels) -> Result<Vec<String>> {
        if let Some(given) = &self.labels {
            ensure!(
                width == given.0.len(),
                "returned {width} probabilities in a row, but its `labels` are {given}"
            );
            return Ok(given.0.clone());
        }
        let numbered = ActionLabels::numbered(width);
        if known
            .0
            .iter()
            .all(|label| place_of(label, &numbered.0).is_some())
        {
            return Ok(numbered.0);
        }
        let numbers: Option<Vec<_>> = known.0.iter().map(|label| label_number(label)).collect();
        ensure!(
            numbers.is_some_and(|numbers| numbers.len() == width && numbers.is_sorted()),
            "returned {width} numbers in a row, and nothing shows which of the actions {known} each is the probability \
             of: return them by name, as in a dict or a frame, or give their order, as in `labels: {known}`"
        );
        Ok(known.0.clone())
    }

    fn label_of_number(&self, number: f64, known: &ActionLabels) -> Result<String> {
        let label = number.to_string();
        if let Some(given) = &self.labels {
            let place = ActionLabels::numbered(given.0.len()).position(&label);
            let place = place.with_context(|| {
                format!("returned {label}, which is no place in its `labels`, {given}")
            })?;
            return Ok(given.0[place].clone());
        }
        let are_numbers = known.0.iter().all(|own| label_number(own).is_some());
        ensure!(
            place_of(&label, &known.0).is_some() || are_numbers && number.fract() == 0.0,
            "returned {label}, but the logs' actions are {known}: return one of those for each observation, or a row \
             of probabilities"
        );
        Ok(label)
    }

    fn chances(&self, obs: &Matrix, reply: Reply, known: &ActionLabels) -> Result<Chances> {
        let rows = obs.rows();
        let chances = match reply {
            Reply::Labels(chosen) => Chances::certain(chosen),
            Reply::Chances { labels, values } => Chances { labels, values },
            Reply::Numbers { shape, values } => match width_of(&shape, rows) {
                Some(1) => {
                    let chosen = values.into_iter().map(|it| self.label_of_number(it, known));
                    Chances::certain(chosen.collect::<Result<_>>()?)
                }
                Some(width) => {
                    let labels = self.labels_of_columns(width, known)?;
                    Chances { labels, values }
                }
                None => bail!(
                    "returned the shape {shape:?} for a batch of {rows} observations: return [{rows}] for actions, or \
                     [{rows}, {}] for their probabilities",
                    known.0.len()
                ),
            },
        };
        let returned = chances.values.len() / chances.labels.len().max(1);
        ensure!(
            returned == rows && !chances.labels.is_empty(),
            "returned {returned} rows for a batch of {rows} observations: return one for each"
        );
        for (row, values) in chances.rows().enumerate() {
            let sum: f64 = values.iter().sum();
            ensure!(
                values.iter().all(|&it| it >= 0.0) && (sum - 1.0).abs() <= SUM_TOLERANCE.into(),
                "returned {values:?} for the observation {}, which are not probabilities that add up to 1. If they \
                 are values or logits, return their argmax or softmax",
                self.columns.describe(obs.row(row))
            );
        }
        Ok(chances)
    }

    fn ask_for_chances(&self, obs: &Matrix, known: &ActionLabels) -> Result<Chances> {
        let reply = (self.function)(obs, &self.columns)?;
        let mut chances = self
            .chances(obs, reply, known)
            .map_err(|it| self.blame(it))?;
        for values in chances.values.chunks_exact_mut(chances.labels.len()) {
            if self.takes_mode {
                let rounded: Vec<_> = values.iter().map(|&it| it as f32).collect();
                values.fill(0.0);
                values[place_of_largest(&rounded)] = 1.0;
            }
            let sum: f64 = values.iter().sum();
            for value in values {
                *value /= sum;
            }
        }
        Ok(chances)
    }
}

impl Policy for FunctionPolicy {
    fn action_space(&self) -> &ActionSpace {
        &self.space
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        actions.draw_from(&self.distribution(obs)?, stream);
        Ok(())
    }

    fn distribution(&self, obs: &Matrix) -> Result<Distribution> {
        let mut parameters = Matrix::zeros(obs.rows(), self.space.width());
        let Some(known) = &self.space.labels else {
            if obs.rows() > 0 {
                let reply = (self.function)(obs, &self.columns)?;
                parameters = self.continuous(obs, reply).map_err(|it| self.blame(it))?;
            }
            return Ok(Distribution::Certain(parameters));
        };
        if obs.rows() > 0 {
            let chances = self.ask_for_chances(obs, known)?;
            let places: Vec<_> = chances
                .labels
                .iter()
                .map(|it| place_of(it, &known.0))
                .collect();
            for (row, values) in chances.rows().enumerate() {
                for (place, &value) in places.iter().zip(values) {
                    if let Some(place) = *place {
                        parameters.row_mut(row)[place] += value as f32;
                    }
                }
            }
        }
        Ok(Distribution::Categorical(parameters))
    }

    fn explain_gap(&self, obs: &[f32]) -> Option<Gap> {
        let known = self.space.labels.as_ref()?;
        let chances = self
            .ask_for_chances(&Matrix::from_values(1, obs.len(), obs), known)
            .ok()?;
        let mut taken = chances.labels.into_iter().zip(chances.values);
        let (label, _) =
            taken.find(|(label, chance)| *chance > 0.0 && place_of(label, &known.0).is_none())?;
        Some(Gap::UnknownAction(label))
    }
}
