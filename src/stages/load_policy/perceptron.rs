//! What a file may leave open about a perceptron: its activation, and what its inputs were.

use std::path::Path;

use super::parameters::LoadPolicy;
use crate::domain::{Normalization, Perceptron};
use crate::formats::import::policy::inputs::{self, Evidence};
use crate::formats::import::policy::{self, Found, TrainedOn};
use crate::kind::Refusal;
use crate::nn::Activation;
use crate::sim::Task;

impl LoadPolicy {
    /// Adds to `remarks` what the user should know.
    pub(super) fn perceptron(
        &self,
        found: &Found,
        vecnormalize: Option<&Path>,
        task: Option<Task>,
        remarks: &mut Vec<String>,
    ) -> Result<Perceptron, Refusal> {
        let mut perceptron = Perceptron {
            weights: found.weights.clone(),
            activation: self.activation(found)?,
            output_clip: found.output_clip,
            normalization: self.normalization(found, vecnormalize, task)?,
            log_std: found.log_std.clone(),
        };
        if found.trained_on == TrainedOn::Unclear
            && vecnormalize.is_none()
            && self.raw_observations != Some(true)
        {
            remarks.push("its file does not show whether it was trained with `VecNormalize`, and none is applied".into());
        }
        if let Some(task) = task {
            remarks.extend(self.fit_former_observation(&mut perceptron, found, task)?);
        }
        Ok(perceptron)
    }

    fn activation(&self, found: &Found) -> Result<Activation, Refusal> {
        match (self.activation, found.activation) {
            (Some(given), Some(stored)) if given != stored && !found.activation_is_customary => {
                Err(self.refusal("activation", "it stores another activation", "remove `activation`"))
            }
            (Some(activation), _) | (None, Some(activation)) => Ok(activation),
            (None, None) => Err(self.refusal(
                "path",
                "it does not store its activation",
                "add `activation: relu` (as sfujim/TD3 has it) or `activation: tanh`, and `expect_return` to check",
            )),
        }
    }

    fn normalization(
        &self,
        found: &Found,
        vecnormalize: Option<&Path>,
        task: Option<Task>,
    ) -> Result<Option<Normalization>, Refusal> {
        let Some(path) = vecnormalize else {
            if self.raw_observations != Some(true) {
                self.refuse_missing_statistics(found, task)?;
            }
            return Ok(found.normalization.clone());
        };
        let refusal = |cause: &str, help| self.refusal("vecnormalize", cause, help);
        if found.normalization.is_some() {
            return Err(refusal(
                "it has its own statistics",
                "remove `vecnormalize`",
            ));
        }
        let statistics = self.statistics(path, found.weights.inputs())?;
        if statistics.is_some() && found.trained_on == TrainedOn::Raw {
            return Err(refusal(
                "it was trained on raw observations, which `vecnormalize` would normalise",
                "remove `vecnormalize`",
            ));
        }
        Ok(statistics)
    }

    /// Those in the file `vecnormalize`, for a network with so many inputs.
    pub(super) fn statistics(
        &self,
        path: &Path,
        inputs: usize,
    ) -> Result<Option<Normalization>, Refusal> {
        let statistics = policy::read_vecnormalize(path).map_err(|error| {
            let message = format!("cannot use `vecnormalize`: {error:#}");
            Refusal::new(
                "vecnormalize",
                message,
                "give the file of `VecNormalize.save`",
            )
        })?;
        match statistics.as_ref().map(|statistics| statistics.mean.len()) {
            Some(width) if width != inputs => {
                let cause = format!("it takes {inputs} inputs, but `vecnormalize` has {width}");
                let help = "give the file that was saved with this model";
                Err(self.refusal("vecnormalize", cause, help))
            }
            _ => Ok(statistics),
        }
    }

    fn refuse_missing_statistics(&self, found: &Found, task: Option<Task>) -> Result<(), Refusal> {
        const CAUSE: &str =
            "it was trained with `VecNormalize`, whose statistics are in a file of their own";
        match (found.trained_on, task) {
            (TrainedOn::Normalized, _) => Err(self.refusal(
                "path",
                CAUSE,
                "add `vecnormalize: PATH`, or `raw_observations: true` if you are sure that it was not",
            )),
            (TrainedOn::MaybeNormalized, _) => Err(self.refusal(
                "path",
                CAUSE,
                "add `vecnormalize: PATH`, or `raw_observations: true` if only rewards were normalised",
            )),
            (_, Some(task)) if found.has_float32_space && !found.head.is_discrete() && !task.has_float32_observations() => Err(self.refusal(
                "path",
                format!(
                    "its observations were float32 and those of {task} are float64, so a wrapper changed them, as \
                     Gymnasium's `NormalizeObservation` does"
                ),
                "add `raw_observations: true` if the wrapper only changed their type",
            )),
            _ => Ok(()),
        }
    }

    /// Fits a policy for an older version of the task to this one's observations. Returns what to tell the user.
    fn fit_former_observation(
        &self,
        policy: &mut Perceptron,
        found: &Found,
        task: Task,
    ) -> Result<Option<String>, Refusal> {
        let width = policy.weights.inputs();
        let Some(former) = task
            .former_observation()
            .filter(|former| former.width == width)
        else {
            return Ok(None);
        };
        let evidence = inputs::evidence(
            policy,
            &found.last_inputs,
            &former.contact_forces,
            &former.world_forces,
        );
        let all_forces = former.world_forces.start..former.contact_forces.end;
        let observes_forces = task == former.observed_by;
        let (unused, reason) = match evidence {
            Evidence::NotZero(_) if observes_forces => {
                (former.world_forces, "they are always zero")
            }
            Evidence::NotZero(source) => {
                let cause = format!(
                    "{source} show that it was trained with contact forces, which {task} does not observe"
                );
                return Err(self.refusal(
                    "env",
                    cause,
                    &format!("use `env: {}`", former.observed_by),
                ));
            }
            Evidence::Zero | Evidence::Nothing if observes_forces => {
                let cause = format!(
                    "nothing shows that it was trained with contact forces, which {task} observes"
                );
                return Err(self.refusal(
                    "env",
                    cause,
                    &format!("use `env: {}`", former.omitted_by),
                ));
            }
            Evidence::Zero => (
                all_forces,
                "its statistics show that they were zero in training",
            ),
            Evidence::Nothing => (
                all_forces,
                "its weights for them look untrained, as if they had always been zero",
            ),
        };
        let remark = format!(
            "{} of its {width} inputs are forces that {task} does not observe: {reason}",
            unused.len()
        );
        inputs::remove(policy, unused);
        Ok(Some(remark))
    }
}
