//! Networks in safetensors files, under PyTorch's names.

use anyhow::{Result, bail, ensure};

use super::tensors::TensorFile;
use crate::nn::{Layer, NetworkState, Weights};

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
}
