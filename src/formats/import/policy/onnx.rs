//! ONNX models. One is cut down to the output that acts, and tried out.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::{
    DataLocation, Dimension, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto,
};

use super::layouts::listed;
use super::protobuf::parse_model;
use crate::formats::onnx::{OnnxBody, OnnxGraph};

/// Operators that leave the meaning of their first input as it is.
const RESHAPING: [&str; 6] = [
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Cast",
];
const TRIAL_ROWS: usize = 7;

pub struct FoundGraph {
    /// Its `actions` is the width of its output.
    pub graph: OnnxGraph,
    pub ending: Ending,
}

/// What the last step of a graph shows of its output.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// With the number of actions, if it is an `ArgMax`.
    Index(Option<usize>),
    Softmax,
    LogSoftmax,
    Tanh,
    Other,
}

fn parse(bytes: &[u8]) -> Result<ModelProto> {
    const DAMAGED: &str = "it is not a whole ONNX model";
    let model = parse_model(bytes).context(DAMAGED)?;
    // A file that is cut short may still parse, but lacks this, which comes after the graph.
    ensure!(!model.opset_import.is_empty(), DAMAGED);
    Ok(model)
}

fn graph_of(model: &mut ModelProto) -> Result<&mut GraphProto> {
    model.graph.as_mut().context("it holds no graph")
}

fn external_field<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    let mut entries = tensor.external_data.iter();
    entries
        .find(|entry| entry.key.as_deref() == Some(key))?
        .value
        .as_deref()
}

/// The file beside the model that holds its weights, as PyTorch writes one by default.
pub fn weights_file(path: &Path, bytes: &[u8]) -> Result<Option<PathBuf>> {
    let mut model = parse(bytes)?;
    let tensors = graph_of(&mut model)?.initializer.iter();
    let names: BTreeSet<_> = tensors
        .filter_map(|it| external_field(it, "location"))
        .collect();
    let Some(&name) = names.first() else {
        return Ok(None);
    };
    ensure!(
        names.len() == 1 && Path::new(name).file_name() == Some(name.as_ref()),
        "its weights are not in one file beside it: export it with `external_data=False`"
    );
    let weights = path.with_file_name(name);
    ensure!(
        weights.is_file(),
        "its weights are in `{name:.100}`, which is not beside it: copy that too, or export it with `external_data=False`"
    );
    Ok(Some(weights))
}

pub fn read(bytes: &[u8], weights: &[u8], output_name: Option<&str>) -> Result<FoundGraph> {
    let mut model = parse(bytes)?;
    let graph = graph_of(&mut model)?;
    let output = acting_output(graph, output_name)?;
    keep_only(graph, &output);
    refuse_chance(graph)?;
    take_in_weights(graph, weights)?;
    let has_batch_axis = free_batch_axis(graph)?;
    let last = last_step(graph, &output);
    let operator = last
        .and_then(|node| node.op_type.clone())
        .unwrap_or_default();
    let operand = last.and_then(|node| node.input.first().cloned());

    let bytes = model.write_buf()?;
    let trial = Trial::of(&bytes, has_batch_axis)?;
    let ending = match (operator.as_str(), operand) {
        ("ArgMax", Some(scores)) => {
            keep_only(graph_of(&mut model)?, &scores);
            Ending::Index(Some(Trial::of(&model.write_buf()?, false)?.outputs))
        }
        _ if trial.gives_integers => Ending::Index(None),
        ("Softmax", _) => Ending::Softmax,
        ("LogSoftmax", _) => Ending::LogSoftmax,
        ("Tanh", _) => Ending::Tanh,
        _ => Ending::Other,
    };
    ensure!(
        trial.outputs == 1 || !matches!(ending, Ending::Index(_)),
        "it gives {} whole numbers for an observation, and only one can name an action",
        trial.outputs
    );
    let graph = OnnxGraph {
        bytes,
        inputs: trial.inputs,
        actions: trial.outputs,
        takes_batches: trial.takes_batches,
        normalization: None,
    };
    Ok(FoundGraph { graph, ending })
}

fn name(value: &ValueInfoProto) -> &str {
    value.name.as_deref().unwrap_or_default()
}

fn axes(value: &ValueInfoProto) -> Option<&[Dimension]> {
    let tensor = value.r#type.as_ref()?.tensor_type.as_ref()?;
    Some(&tensor.shape.as_ref()?.dim)
}

fn acting_output(graph: &GraphProto, given: Option<&str>) -> Result<String> {
    let names: Vec<_> = graph.output.iter().map(name).collect();
    let is_action = |name: &&str| ["action", "actions"].contains(&name.to_lowercase().as_str());
    let chosen = match (given, &graph.output[..]) {
        (Some(given), _) => names.iter().copied().find(|&name| name == given),
        (None, [only]) => Some(name(only)),
        // Stable-Baselines3's policies give an action, a value and a log probability.
        (None, [action, value, log_probability])
            if !names.iter().any(is_action)
                && axes(value)
                    .is_some_and(|axes| matches!(axes, [_, it] if it.dim_value == Some(1)))
                && axes(log_probability).is_some_and(|axes| axes.len() == 1) =>
        {
            Some(name(action))
        }
        (None, _) => names.iter().copied().find(is_action),
    };
    chosen.map(String::from).with_context(|| {
        format!(
            "its outputs are {}: say which one acts with `output_name: NAME`",
            listed(names.iter())
        )
    })
}

/// The node's inputs, and what the branches of an `If` or a `Loop` read.
fn add_reads(node: &NodeProto, needed: &mut HashSet<String>) {
    needed.extend(node.input.iter().cloned());
    for branch in node.attribute.iter().filter_map(|it| it.g.as_ref()) {
        needed.extend(branch.output.iter().map(|it| name(it).to_owned()));
        for inner in &branch.node {
            add_reads(inner, needed);
        }
    }
}

/// Makes `output` the only one, and drops all that it does not depend on, such as a critic.
fn keep_only(graph: &mut GraphProto, output: &str) {
    let mut needed = HashSet::from([output.to_owned()]);
    // A node comes after those that it reads.
    graph.node.reverse();
    graph.node.retain(|node| {
        let is_needed = node.output.iter().any(|name| needed.contains(name));
        if is_needed {
            add_reads(node, &mut needed);
            // An empty name stands for an operand that is left out.
            needed.remove("");
        }
        is_needed
    });
    graph.node.reverse();
    graph
        .initializer
        .retain(|it| needed.remove(it.name.as_deref().unwrap_or_default()));
    graph.input.retain(|input| needed.contains(name(input)));
    graph.value_info.clear();
    graph.output = vec![ValueInfoProto {
        name: Some(output.into()),
        r#type: None,
    }];
}

fn refuse_chance(graph: &GraphProto) -> Result<()> {
    for operator in graph.node.iter().filter_map(|node| node.op_type.as_deref()) {
        ensure!(
            !operator.starts_with("Random") && !["Multinomial", "Bernoulli"].contains(&operator),
            "it draws random numbers (`{operator:.60}`), so its results could not be repeated. Export its deterministic \
             action, or its logits and say `actions: sample`"
        );
    }
    Ok(())
}

fn take_in_weights(graph: &mut GraphProto, weights: &[u8]) -> Result<()> {
    let mut room = weights.len();
    for tensor in &mut graph.initializer {
        if tensor.data_location != Some(DataLocation::EXTERNAL) {
            continue;
        }
        let number = |key| {
            external_field(tensor, key)
                .map(str::parse::<usize>)
                .transpose()
        };
        let rest = weights
            .get(number("offset")?.unwrap_or(0)..)
            .unwrap_or_default();
        let length = number("length")?.unwrap_or(rest.len());
        let bytes = rest.get(..length).filter(|_| length <= room);
        let bytes = bytes.context("the file of its weights is cut short, or is another model's")?;
        room -= length;
        tensor.raw_data = Some(RefCell::new(bytes.to_vec()));
        tensor.external_data.clear();
        tensor.data_location = None;
    }
    Ok(())
}

/// Exporters fix the batch at the size of their example, though most graphs work for any. Returns
/// whether the input has such an axis: one with only a long axis is a single observation.
fn free_batch_axis(graph: &mut GraphProto) -> Result<bool> {
    let [input] = &mut graph.input[..] else {
        bail!(
            "its action depends on {} inputs ({}), and only one can be fed: join the observation into one tensor, \
             and leave out any recurrent state",
            graph.input.len(),
            listed(graph.input.iter().map(name))
        );
    };
    let tensor = input.r#type.as_mut().and_then(|it| it.tensor_type.as_mut());
    let shape = tensor.and_then(|it| it.shape.as_mut());
    match &mut shape.context("its input has no shape")?.dim[..] {
        [] => Ok(false),
        [only] if only.dim_value.is_some_and(|length| length > 1) => Ok(false),
        [first, ..] => {
            first.dim_value = None;
            first.dim_param = Some("batch".into());
            Ok(true)
        }
    }
}

fn last_step<'a>(graph: &'a GraphProto, output: &'a str) -> Option<&'a NodeProto> {
    let mut value = output;
    for node in graph.node.iter().rev() {
        if node.output.iter().any(|name| name == value) {
            if !RESHAPING.contains(&node.op_type.as_deref()?) {
                return Some(node);
            }
            value = node.input.first()?;
        }
    }
    None
}

/// What running a graph on a few made-up observations shows.
struct Trial {
    inputs: usize,
    outputs: usize,
    gives_integers: bool,
    takes_batches: bool,
}

impl Trial {
    fn of(bytes: &[u8], has_batch_axis: bool) -> Result<Self> {
        let body = OnnxBody::load(bytes.to_vec()).context("it cannot be run")?;
        let inputs = body.inputs();
        let made_up = |place: usize| match body.takes_integers() {
            true => (place % 2) as f32,
            false => libm::sinf(place as f32 * 12.9),
        };
        let obs: Vec<_> = (0..TRIAL_ROWS * inputs).map(made_up).collect();
        let (first, gives_integers) = body
            .run(1, &obs[..inputs])
            .context("it fails on one observation, so export it with a batch of 1")?;
        ensure!(!first.is_empty(), "its output is empty");
        let singly = body.run_singly(&obs)?;
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-5 * (1.0 + a.abs());
        let agrees = |batch: Vec<f32>| {
            batch.len() == singly.len() && batch.iter().zip(&singly).all(is_close)
        };
        Ok(Self {
            inputs,
            outputs: first.len(),
            gives_integers,
            takes_batches: has_batch_axis
                && body
                    .run(TRIAL_ROWS, &obs)
                    .is_ok_and(|(batch, _)| agrees(batch)),
        })
    }
}
