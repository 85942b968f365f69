//! Where the logs' behaviour never takes an action that it takes elsewhere.
//!
//! If only the severely ill were ever treated, any model will carry the treatment's effect over to the
//! others, and no ensemble can know that to be wrong.

use anyhow::Result;

use crate::domain::{Distribution, Logs};
use crate::evaluation::statistics::mean_of;
use crate::formats::tensors::TensorFile;
use crate::nn::Matrix;

/// An estimated chance gets no nearer to 0 than about this.
const LEAST_CHANCE: f64 = 0.004;
/// An action whose chance would give it fewer rows than this in all the logs is as good as untried.
const FEWEST_ROWS: f64 = 30.0;

/// The behaviour's estimated chance of each discrete action, at some logged rows.
pub struct Habits {
    pub rows: Vec<usize>,
    pub chances: Matrix,
    /// The log chance of the logged action, at every row.
    pub logp: Vec<f64>,
}

impl Habits {
    /// A target's mean chance of an untried action. `target` has a row for each logged one.
    pub fn untried_share(&self, logs: &Logs, target: &Distribution) -> f64 {
        let rare = LEAST_CHANCE.max(FEWEST_ROWS / logs.rows() as f64).min(0.05);
        mean_of(self.rows.iter().enumerate().map(|(index, &row)| {
            let chances = target
                .parameters()
                .row(row)
                .iter()
                .zip(self.chances.row(index));
            let untried = |(&own, &usual): (&f32, &f32)| {
                f64::from(own) * (1.0 - f64::from(usual) / rare).max(0.0)
            };
            chances.map(untried).sum()
        }))
    }

    pub fn put_in(&self, file: &mut TensorFile) {
        let rows: Vec<_> = self.rows.iter().map(|&row| row as f64).collect();
        file.put_list("behavior_rows", &rows);
        file.put_list("behavior_logp", &self.logp);
        file.put(
            "behavior_chances",
            &[rows.len(), self.chances.cols()],
            &self.chances.values(),
        );
    }

    pub fn from_tensors(file: &TensorFile) -> Result<Option<Self>> {
        let Some(&[rows, actions]) = file.shape("behavior_chances") else {
            return Ok(None);
        };
        Ok(Some(Self {
            rows: file
                .values::<f64>("behavior_rows")?
                .iter()
                .map(|&row| row as usize)
                .collect(),
            logp: file.values("behavior_logp")?,
            chances: Matrix::from_values(rows, actions, &file.values("behavior_chances")?),
        }))
    }
}
