//! How a policy's file holds a perceptron, an ONNX graph or a table.

use anyhow::{Context, Result, bail, ensure};

use crate::domain::{Normalization, Perceptron, PolicyTable, constant_log_std};
use crate::formats::onnx::OnnxGraph;
use crate::formats::tensors::TensorFile;
use crate::nn::{Activation, Layer, Matrix, Weights};

pub const GRAPH: &str = "onnx.graph";
pub const TABLE_STATES: &str = "table.states";
pub const LOG_STD_LAYER: [&str; 2] = ["log_std.weight", "log_std.bias"];

pub fn put_perceptron(file: &mut TensorFile, perceptron: &Perceptron) {
    file.put_weights("", &perceptron.weights);
    let activation = match perceptron.activation {
        Activation::Relu => "relu",
        Activation::Tanh => "tanh",
    };
    file.set_field("activation", activation);
    if let Some(clip) = perceptron.output_clip {
        file.set_field("output_clip", clip);
    }
    put_normalization(file, perceptron.normalization.as_ref());
    match &perceptron.log_std {
        Some(layer) if layer.weight.iter().all(|&weight| weight == 0.0) => {
            file.put_list("log_std", &layer.bias);
        }
        Some(layer) => {
            let [weight, bias] = LOG_STD_LAYER;
            file.put(weight, &[layer.outputs(), layer.inputs()], &layer.weight);
            file.put_list(bias, &layer.bias);
        }
        None => {}
    }
}

pub fn perceptron(file: &TensorFile) -> Result<Perceptron> {
    let weights = file.weights("")?;
    let activations = [("relu", Activation::Relu), ("tanh", Activation::Tanh)];
    let activation = file.choice("activation", &activations)?;
    let output_clip = file.optional_field::<f32>("output_clip")?;
    ensure!(
        output_clip.is_none_or(|clip| clip > 0.0),
        "`output_clip` must be positive"
    );
    Ok(Perceptron {
        activation: activation.context("its metadata has no `activation`")?,
        output_clip,
        normalization: normalization(file, weights.inputs())?,
        log_std: log_std(file, &weights)?,
        weights,
    })
}

fn log_std(file: &TensorFile, weights: &Weights) -> Result<Option<Layer>> {
    let layer = match (file.shape("log_std"), file.shape(LOG_STD_LAYER[0])) {
        (None, None) => return Ok(None),
        (Some(_), None) => constant_log_std(weights, file.values("log_std")?),
        (None, Some(_)) => file.named_layers(&["log_std".into()])?.layers.remove(0),
        (Some(_), Some(_)) => bail!("it has both `log_std` and `log_std.weight`"),
    };
    let last = &weights.layers[weights.layers.len() - 1];
    ensure!(
        layer.bias.len() == last.bias.len() && layer.weight.len() == last.weight.len(),
        "its `log_std` must have the shape of its last layer, or a value for each output"
    );
    Ok(Some(layer))
}

fn put_normalization(file: &mut TensorFile, normalization: Option<&Normalization>) {
    if let Some(Normalization { mean, std, clip }) = normalization {
        file.put_list("obs_mean", mean);
        file.put_list("obs_std", std);
        if let Some(clip) = clip {
            file.set_field("obs_clip", clip);
        }
    }
}

fn normalization(file: &TensorFile, width: usize) -> Result<Option<Normalization>> {
    let clip = file.optional_field::<f32>("obs_clip")?;
    if file.shape("obs_mean").is_none() && file.shape("obs_std").is_none() {
        ensure!(
            clip.is_none_or(|clip| clip == f32::INFINITY),
            "it has `obs_clip` without `obs_mean` and `obs_std`"
        );
        return Ok(None);
    }
    let mean = file.values::<f64>("obs_mean")?;
    let std = file.values::<f64>("obs_std")?;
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

pub fn put_table(file: &mut TensorFile, table: &PolicyTable) {
    for (name, matrix) in [
        (TABLE_STATES, &table.states),
        ("table.actions", &table.actions),
    ] {
        file.put(name, &[matrix.rows(), matrix.cols()], &matrix.values());
    }
    file.set_field("columns", &table.columns);
    if let Some(error) = table.guess_error {
        file.set_field("guess_error", error);
    }
}

pub fn table(file: &TensorFile) -> Result<PolicyTable> {
    let matrix = |name: &str| match file.shape(name) {
        Some(&[rows, cols]) if rows * cols > 0 => {
            Ok(Matrix::from_values(rows, cols, &file.values(name)?))
        }
        _ => bail!("its `{name}` is not a matrix"),
    };
    let table = PolicyTable {
        columns: file.field("columns")?,
        states: matrix(TABLE_STATES)?,
        actions: matrix("table.actions")?,
        guess_error: file.optional_field("guess_error")?,
    };
    ensure!(
        table.states.rows() == table.actions.rows() && table.states.cols() == table.columns.0.len(),
        "its `columns`, `table.states` and `table.actions` do not fit each other"
    );
    Ok(table)
}

pub fn put_graph(file: &mut TensorFile, graph: &OnnxGraph) {
    file.put_list(GRAPH, &graph.bytes);
    file.set_field("onnx_inputs", graph.inputs);
    file.set_field("onnx_actions", graph.actions);
    file.set_field("onnx_batches", graph.takes_batches);
    put_normalization(file, graph.normalization.as_ref());
}

pub fn graph(file: &TensorFile) -> Result<OnnxGraph> {
    let inputs = file.field("onnx_inputs")?;
    Ok(OnnxGraph {
        bytes: file.values(GRAPH)?,
        inputs,
        actions: file.field("onnx_actions")?,
        takes_batches: file.field("onnx_batches")?,
        normalization: normalization(file, inputs)?,
    })
}
