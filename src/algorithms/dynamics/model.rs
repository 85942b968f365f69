//! A trained ensemble, and its tensors.

use anyhow::Result;

use super::discrete::Discrete;
use super::linear::Linear;
use super::terminals::Threshold;
use crate::algorithms::behavior::Habits;
use crate::algorithms::scaling::Scaling;
use crate::formats::tensors::TensorFile;
use crate::nn::{Activation, Frozen, Matrix, Weights};

/// What held-out rows showed of the members' errors.
#[derive(Default)]
pub struct Calibration {
    /// For each observation, how much of its error is the task's own noise, from 0 to 1.
    pub noise_shares: Vec<f32>,
    /// Errors of held-out rows, each over its expected size. Noise is drawn from whole rows, which
    /// keeps its shape and what its columns have in common.
    pub errors: Matrix,
    /// The mean of `MemberEnv::disagreements`.
    pub usual_disagreement: f64,
    /// As a share of the observations' spread.
    pub one_step_error: f64,
}

pub struct Dynamics {
    /// For discrete actions, where the models had none to learn from.
    pub habits: Option<Habits>,
    pub(super) linear: Linear,
    pub(super) weights: Vec<Weights>,
    pub(super) thresholds: Vec<Threshold>,
    pub(super) discrete: Discrete,
    pub(super) logit_offset: Option<f32>,
    /// The least and the most that each observation and the reward were in the logs.
    pub(super) lows: Vec<f32>,
    pub(super) highs: Vec<f32>,
    pub(super) calibration: Calibration,
    pub(super) linear_layer: Frozen,
    pub(super) members: Vec<Frozen>,
}

impl Dynamics {
    pub fn members(&self) -> usize {
        self.members.len()
    }

    pub fn usual_disagreement(&self) -> f64 {
        self.calibration.usual_disagreement
    }

    /// Of a hidden layer.
    pub fn width(&self) -> usize {
        self.weights[0].layers[0].outputs()
    }

    /// Whether they miss even one held-out step by a tenth of the observations' spread.
    pub fn are_poor(&self) -> bool {
        self.calibration.one_step_error > 0.1
    }

    pub fn to_tensors(&self) -> TensorFile {
        let mut file = TensorFile::default();
        file.put_list("input_mean", &self.linear.inputs.mean);
        file.put_list("input_factor", &self.linear.inputs.factor);
        file.put_weights("linear.", &self.linear.weights);
        file.put_list("units", &self.linear.units);
        file.put_list("spreads", &self.linear.spreads);
        file.put_list("lows", &self.lows);
        file.put_list("highs", &self.highs);
        for (index, weights) in self.weights.iter().enumerate() {
            file.put_weights(&format!("members.{index}."), weights);
        }
        let rules = self
            .thresholds
            .iter()
            .flat_map(|it| [it.column as f32, it.sign, it.limit]);
        file.put(
            "thresholds",
            &[self.thresholds.len(), 3],
            &rules.collect::<Vec<_>>(),
        );
        self.discrete.put_in(&mut file);
        if let Some(habits) = &self.habits {
            habits.put_in(&mut file);
        }
        file.put_list("logit_offset", self.logit_offset.as_slice());
        let Calibration {
            noise_shares,
            errors,
            one_step_error,
            usual_disagreement,
        } = &self.calibration;
        file.put_list("noise_shares", noise_shares);
        file.put("errors", &[errors.rows(), errors.cols()], &errors.values());
        file.set_field("one_step_error", one_step_error);
        file.set_field("usual_disagreement", usual_disagreement);
        file
    }

    pub fn from_tensors(file: &TensorFile) -> Result<Self> {
        let linear = Linear {
            inputs: Scaling {
                mean: file.values("input_mean")?,
                factor: file.values("input_factor")?,
            },
            weights: file.weights("linear.")?,
            units: file.values("units")?,
            spreads: file.values("spreads")?,
        };
        let mut thresholds = Vec::new();
        for &[column, sign, limit] in file.values::<f32>("thresholds")?.as_chunks().0 {
            thresholds.push(Threshold {
                column: column as usize,
                sign,
                limit,
            });
        }
        let noise_shares: Vec<f32> = file.values("noise_shares")?;
        let errors = file.values("errors")?;
        let weights = file.members("")?;
        Ok(Self {
            thresholds,
            habits: Habits::from_tensors(file)?,
            discrete: Discrete::from_tensors(file)?,
            logit_offset: file.values("logit_offset")?.pop(),
            lows: file.values("lows")?,
            highs: file.values("highs")?,
            calibration: Calibration {
                errors: Matrix::from_values(
                    errors.len() / noise_shares.len(),
                    noise_shares.len(),
                    &errors,
                ),
                noise_shares,
                one_step_error: file.field("one_step_error")?,
                usual_disagreement: file.field("usual_disagreement")?,
            },
            linear_layer: Frozen::new(&linear.weights, Activation::Relu),
            members: weights.iter().map(Frozen::residual).collect(),
            linear,
            weights,
        })
    }
}
