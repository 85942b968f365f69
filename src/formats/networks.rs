//! Networks and policies in safetensors files, under PyTorch's names.

use anyhow::{Result, bail, ensure};

use super::tensors::TensorFile;
use crate::domain::{Bounds, Normalization, PolicyWeights, Squash};
use crate::nn::{Activation, Layer, NetworkState, Weights};

impl TensorFile {
    /// Stores `{prefix}layers.N.weight` and `{prefix}layers.N.bias`.
    pub fn put_weights(&mut self, prefix: &str, weights: &Weights) {
        for (index, layer) in weights.layers.iter().enumerate() {
            self.put(
                &format!("{prefix}layers.{index}.weight"),
                &[layer.outputs(), layer.inputs()],
                &layer.weight,
            );
            self.put_list(&format!("{prefix}layers.{index}.bias"), &layer.bias);
        }
    }

    pub fn weights(&self, prefix: &str) -> Result<Weights> {
        let names = (0..)
            .map(|index| format!("{prefix}layers.{index}"))
            .enumerate();
        let names = names.take_while(|(index, name)| {
            *index == 0 || self.shape(&format!("{name}.weight")).is_some()
        });
        self.named_layers(&names.map(|(_, name)| name).collect::<Vec<_>>())
    }

    /// The network of `NAME.weight` and `NAME.bias`, for each name in turn.
    pub fn named_layers(&self, names: &[String]) -> Result<Weights> {
        ensure!(!names.is_empty(), "it has no layers");
        let mut layers: Vec<Layer> = Vec::new();
        for name in names {
            let [weight, bias] = ["weight", "bias"].map(|part| format!("{name}.{part}"));
            let layer = Layer {
                weight: self.values(&weight)?,
                bias: self.values(&bias)?,
            };
            let shapes = (
                self.shape(&weight).unwrap_or_default(),
                self.shape(&bias).unwrap_or_default(),
            );
            ensure!(
                matches!(shapes, (&[outputs, inputs], &[biases]) if outputs == biases && outputs * inputs > 0),
                "`{weight}` is {:?} and `{bias}` is {:?}, not [outputs, inputs] and [outputs]",
                shapes.0,
                shapes.1
            );
            if let Some(below) = layers
                .last()
                .filter(|below| below.outputs() != layer.inputs())
            {
                bail!(
                    "`{weight}` takes {} inputs, but the layer before it has {} outputs",
                    layer.inputs(),
                    below.outputs()
                );
            }
            layers.push(layer);
        }
        Ok(Weights { layers })
    }

    /// The networks whose mean is a snapshot's value. There are several, as `{prefix}members.N.`, only in an ensemble.
    pub fn members(&self, prefix: &str) -> Result<Vec<Weights>> {
        let members = (0..).map_while(|index| {
            self.optional_weights(&format!("{prefix}members.{index}."))
                .transpose()
        });
        let members = members.collect::<Result<Vec<_>>>()?;
        Ok(if members.is_empty() {
            vec![self.weights(prefix)?]
        } else {
            members
        })
    }

    pub fn optional_weights(&self, prefix: &str) -> Result<Option<Weights>> {
        self.shape(&format!("{prefix}layers.0.weight"))
            .map(|_| self.weights(prefix))
            .transpose()
    }

    /// Stores a network and, under `{prefix}target.`, its target network.
    pub fn put_network(&mut self, prefix: &str, state: &NetworkState) {
        self.put_weights(prefix, &state.weights);
        if let Some(target) = &state.target {
            self.put_weights(&format!("{prefix}target."), target);
        }
    }

    /// Stores all that training needs to go on.
    pub fn put_state(&mut self, prefix: &str, state: &NetworkState) {
        self.put_network(prefix, state);
        self.put_weights(&format!("{prefix}first_moment."), &state.first_moment);
        self.put_weights(&format!("{prefix}second_moment."), &state.second_moment);
        self.set_field(&format!("{prefix}adam_steps"), state.adam_steps);
    }

    pub fn state(&self, prefix: &str) -> Result<NetworkState> {
        Ok(NetworkState {
            weights: self.weights(prefix)?,
            target: self.optional_weights(&format!("{prefix}target."))?,
            first_moment: self.weights(&format!("{prefix}first_moment."))?,
            second_moment: self.weights(&format!("{prefix}second_moment."))?,
            adam_steps: self.field(&format!("{prefix}adam_steps"))?,
        })
    }

    pub fn from_policy(env: &str, policy: &PolicyWeights) -> Self {
        let mut file = Self::default();
        file.put_weights("", &policy.weights);
        file.set_field("env", env);
        file.set_field(
            "activation",
            if policy.activation == Activation::Relu {
                "relu"
            } else {
                "tanh"
            },
        );
        file.set_field(
            "output",
            if policy.output == Squash::Tanh {
                "tanh"
            } else {
                "clip"
            },
        );
        if let Some(clip) = policy.output_clip {
            file.set_field("output_clip", clip);
        }
        if let Some(Normalization { mean, std, clip }) = &policy.normalization {
            file.put_list("obs_mean", mean);
            file.put_list("obs_std", std);
            if let Some(clip) = clip {
                file.set_field("obs_clip", clip);
            }
        }
        file
    }

    /// Refuses a file with anything that the policy would not use, since it would then act differently.
    pub fn policy(&self) -> Result<PolicyWeights> {
        let weights = self.weights("")?;
        let activation = match self.field::<String>("activation")?.as_str() {
            "relu" => Activation::Relu,
            "tanh" => Activation::Tanh,
            other => bail!("its `activation` is `{other}`, not `relu` or `tanh`"),
        };
        let output = match self.field::<String>("output")?.as_str() {
            "tanh" => Squash::Tanh,
            "clip" => Squash::Clip,
            other => bail!("its `output` is `{other}`, not `tanh` or `clip`"),
        };
        let normalization = self.normalization(weights.inputs())?;
        let output_clip = self
            .metadata
            .contains_key("output_clip")
            .then(|| self.field::<f32>("output_clip"))
            .transpose()?;
        ensure!(
            output_clip.is_none_or(|clip| clip > 0.0),
            "`output_clip` must be positive"
        );
        let policy = PolicyWeights {
            weights,
            activation,
            output,
            output_clip,
            normalization,
        };
        let used = Self::from_policy("", &policy);
        for name in self
            .names()
            .filter(|name| !["action_low", "action_high", "task.model"].contains(name))
        {
            ensure!(
                used.shape(name).is_some(),
                "it has a tensor `{name}`, which is no part of a policy"
            );
            ensure!(
                self.values::<f32>(name)?
                    .iter()
                    .all(|value| value.is_finite()),
                "`{name}` holds NaN or infinity"
            );
        }
        Ok(policy)
    }

    /// For a policy whose task is not one of Gymnasium's.
    pub fn put_bounds(&mut self, bounds: &[Bounds]) {
        self.put_list(
            "action_low",
            &bounds.iter().map(|it| it.low).collect::<Vec<_>>(),
        );
        self.put_list(
            "action_high",
            &bounds.iter().map(|it| it.high).collect::<Vec<_>>(),
        );
    }

    pub fn bounds(&self) -> Result<Option<Vec<Bounds>>> {
        if self.shape("action_low").is_none() && self.shape("action_high").is_none() {
            return Ok(None);
        }
        let low = self.values::<f32>("action_low")?;
        let high = self.values::<f32>("action_high")?;
        let actions = self.weights("")?.outputs();
        let fits = [low.len(), high.len()] == [actions; 2]
            && low.iter().zip(&high).all(|(low, high)| low < high);
        ensure!(
            fits,
            "`action_low` and `action_high` must give a range for each of {actions} actions"
        );
        Ok(Some(
            low.into_iter()
                .zip(high)
                .map(|(low, high)| Bounds { low, high })
                .collect(),
        ))
    }

    fn normalization(&self, width: usize) -> Result<Option<Normalization>> {
        let clip = self
            .metadata
            .contains_key("obs_clip")
            .then(|| self.field::<f32>("obs_clip"))
            .transpose()?;
        if self.shape("obs_mean").is_none() && self.shape("obs_std").is_none() {
            ensure!(
                clip.is_none_or(|clip| clip == f32::INFINITY),
                "it has `obs_clip` without `obs_mean` and `obs_std`"
            );
            return Ok(None);
        }
        let mean = self.values::<f64>("obs_mean")?;
        let std = self.values::<f64>("obs_std")?;
        ensure!(
            mean.len() == width && std.len() == width,
            "`obs_mean` and `obs_std` must have {width} values each"
        );
        ensure!(
            std.iter().all(|&it| it > 0.0) && clip.is_none_or(|it| it > 0.0),
            "`obs_std` and `obs_clip` must be positive"
        );
        Ok(Some(Normalization { mean, std, clip }))
    }
}
